"""How pictures show fields, units, times and places."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from weatherzoo.data.forecasts.forecast import Forecast
from weatherzoo.domain.task import Channel
from weatherzoo.domain.units import conversion
from weatherzoo.domain.variable_table import Chart
from weatherzoo.domain.variables import DEVIATION, accumulation_hours, era5_units, lookup

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_EXPONENT = re.compile(r"(?:(?<=[A-Za-z])|(?<=\b10)(?=-)|\*\*|\^)(-?\d)\b")


def chart_of(forecast: Forecast, channel: Channel) -> Chart:
    """Return the title, units and colours with which pictures show a forecast's channel."""
    return chart_for(replace(channel, units=forecast.units(channel.variable)))


def chart_for(channel: Channel) -> Chart:
    """Return the title, units and colours for a channel that is stored in `channel.units`."""
    is_deviation = channel.variable.endswith(DEVIATION)
    usual = _usual_chart(channel.variable.removesuffix(DEVIATION), channel.units)
    where = "" if channel.level is None else f" at {channel.level:g} hPa"
    usual = usual._replace(title=usual.title + where)
    return of_differences(usual, ": one-step deviation") if is_deviation else usual


def _usual_chart(name: str, stored_units: str) -> Chart:
    """Look up a variable's chart style. Unknown variables and units are shown as stored."""
    variable = lookup(name)
    way = variable and conversion(stored_units or era5_units(name), variable.units)
    if not (variable and (chart := variable.chart) and way):
        return Chart(name, stored_units)
    period = f" in {hours} h" if (hours := accumulation_hours(name)) else ""
    scale, offset = chart.scale * way.scale, chart.scale * way.offset + chart.offset
    return chart._replace(title=chart.title + period, scale=scale, offset=offset)


def of_differences(usual: Chart, note: str = "") -> Chart:
    """Adapt a chart style to an error or a spread, which is scaled but takes no unit offset."""
    return Chart(usual.title + note, usual.units, usual.scale)


def signed(chart: Chart, note: str = "") -> Chart:
    """Adapt a chart style to differences of either sign, with colours centred on zero."""
    return of_differences(chart, note)._replace(palette="signed")


def convert(values: np.ndarray, shown: Chart) -> np.ndarray:
    """Convert values from their stored units to the chart's, such as Pa to hPa."""
    return values * shown.scale + shown.offset


def format_moment(time: np.datetime64) -> str:
    return f"{pd.Timestamp(time):%Y-%m-%d %H:%M} UTC"


def typeset(text: str) -> str:
    """Write a unit's exponents as superscripts: `m s-1` and `m s**-1` become m s⁻¹."""
    return _EXPONENT.sub(lambda match: match[1].translate(_SUPERSCRIPTS), text)


def format_longitude(angle: float) -> str:
    return _degrees(180 - (180 - angle) % 360, "WE")


def format_latitude(angle: float) -> str:
    return _degrees(angle, "SN")


def _degrees(angle: float, sides: str) -> str:
    angle = round(angle, 4)
    return f"{abs(angle):g}°" + (sides[int(angle > 0)] if angle % 180 else "")
