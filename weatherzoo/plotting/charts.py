"""How a field is shown: its title, its units, and its values in those units."""

import re
from typing import NamedTuple

import numpy as np

from weatherzoo.domain.task import Channel
from weatherzoo.domain.variables import DEVIATION, short_name

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_EXPONENT = re.compile(r"(?:(?<=[A-Za-z])|(?<=\b10)(?=-)|\*\*|\^)(-?\d)\b")


class Chart(NamedTuple):
    title: str
    units: str
    scale: float = 1
    offset: float = 0
    palette: str = "plain"
    contours: float | None = None


def chart(name: str) -> Chart | None:
    return {
        "z": Chart("Geopotential height", "dam", 1 / 98.0665, contours=6),
        "msl": Chart("Mean sea level pressure", "hPa", 0.01, palette="pressure", contours=4),
        "t": Chart("Temperature", "°C", offset=-273.15, palette="heat"),
        "t2m": Chart("2 m temperature", "°C", offset=-273.15, palette="heat"),
        "q": Chart("Specific humidity", "g kg-1", 1000, palette="moisture"),
        "u": Chart("Eastward wind", "m s-1", palette="signed"),
        "v": Chart("Northward wind", "m s-1", palette="signed"),
        "u10": Chart("10 m eastward wind", "m s-1", palette="signed"),
        "v10": Chart("10 m northward wind", "m s-1", palette="signed"),
        "vo": Chart("Relative vorticity", "10-5 s-1", 1e5, palette="signed"),
    }.get(short_name(name))


def chart_of(channel: Channel, units: str, is_deviation: bool = False) -> Chart:
    """The usual chart of a channel. An unknown variable keeps its name and its `units`."""
    name = channel.variable.removesuffix(DEVIATION) if is_deviation else channel.variable
    usual = chart(name) or Chart(name, units)
    where = "" if channel.level is None else f" at {channel.level:g} hPa"
    usual = usual._replace(title=usual.title + where)
    return of_differences(usual, "amount", ": one-step deviation") if is_deviation else usual


def of_differences(usual: Chart, palette: str, note: str = "") -> Chart:
    """For an error or a spread, to which a unit's zero point does not apply."""
    return Chart(usual.title + note, usual.units, usual.scale, palette=palette)


def convert(values: np.ndarray, shown: Chart) -> np.ndarray:
    return values * shown.scale + shown.offset


def typeset(units: str) -> str:
    """With superscripts: m s-1 and m s**-1 become m s⁻¹."""
    return _EXPONENT.sub(lambda match: match[1].translate(_SUPERSCRIPTS), units)
