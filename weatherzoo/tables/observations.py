"""A table of observations, with its columns as channels in ERA5's units."""

import logging
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from weatherzoo.data.physics.derived import can_derive
from weatherzoo.domain.task import Channel, by_variable, parse_channel
from weatherzoo.domain.units import SAME, Unit, conversion, unit_of
from weatherzoo.domain.variables import accumulation_hours, era5_units, lookup, quantity
from weatherzoo.errors import Problems, WeatherZooError, abridged
from weatherzoo.tables.csv_files import Table, TableLike, is_table, read_table

log = logging.getLogger(__name__)

KEYS = ["time", "latitude", "longitude"]
LABELS = ["station", "init", "number"]  # as `point` writes them

_NINES = [*(10.0**digits - 1 for digits in range(2, 10)), 99.9, 99.99, 999.9, 999.99, 9999.9]
FILL_VALUES = [*_NINES, 9999.99, 99999.9, 32767, 32768]  # with either sign
HUGE = 1e19  # netCDF's and GrADS's fill values lie beyond


@dataclass(frozen=True)
class Observations:
    """Each array has an entry for each row of the table."""

    label: str  # the table's name in messages
    rows: np.ndarray  # as a spreadsheet numbers them
    times: np.ndarray  # datetime64[ns], UTC
    latitude: np.ndarray
    longitude: np.ndarray  # degrees east, from -360 to 360
    station: np.ndarray | None  # text, or NaN for an empty cell
    values: dict[Channel, np.ndarray]  # float64 in ERA5's units; NaN where nothing was observed

    def is_impossible(self, channel: Channel) -> np.ndarray:
        """For each row, whether its value lies beyond any weather."""
        return _is_impossible(channel, self.values[channel])

    def refuse_impossible(self, channels: Collection[Channel]) -> None:
        problems = Problems()
        for channel in channels:
            with problems:
                if len(wrong := np.flatnonzero(self.is_impossible(channel))):
                    raise WeatherZooError(
                        f"{self.label}, row {abridged(self.rows[wrong], 5)}: "
                        f"{self.values[channel][wrong[0]]:g} {era5_units(channel.variable)} is "
                        f"beyond any weather's {channel}. Empty such cells, or state the units in "
                        "the header, like t2m [degC] or msl [hPa]."
                    )
        problems.refuse("The observations have values that cannot be used")


def read_observations(
    given: TableLike | Table,
    channels: Collection[Channel] | None = None,
    between_levels: bool = False,
) -> Observations:
    """A CSV file or DataFrame with `time`, `latitude`, `longitude` and a column for each channel.

    With a model's or a forecast's `channels`, only columns that those hold or that can be derived
    from them are read, and a variable that no table knows is converted to its channel's units.
    With `between_levels`, so are those on a level between two of theirs.
    A fill value, such as -9999, counts as an empty cell. Other impossible values are kept.
    """
    table = given if isinstance(given, Table) else read_table(given, KEYS)
    columns = _channels_in(table, channels, between_levels)
    numbers = table.numbers("latitude", "longitude", *columns).join(table.times("time"))
    numbers = _placed(table, numbers, KEYS)

    values = {}
    for name, channel in columns.items():
        written = numbers[name].to_numpy()
        converted = _unit(table, name, channel).convert(written)
        if (is_fill := _is_fill(channel, written, converted)).any():
            notice = "%s: %d fill values in %s, such as %g, count as empty cells."
            log.warning(notice, table.label, is_fill.sum(), name, written[is_fill][0])
        values[channel] = np.where(is_fill, np.nan, converted)
    station = table.text("station").loc[numbers.index].to_numpy() if "station" in table else None
    times, latitude, longitude = (numbers[name].to_numpy() for name in KEYS)
    rows = numbers.index.to_numpy()
    return Observations(table.label, rows, times, latitude, longitude, station, values)


def levels_around(channel: Channel, channels: Collection[Channel]) -> dict[Channel, float]:
    """What gives a channel: itself, or its shares of the nearest levels, in log pressure."""
    if can_derive(channel, channels) or (hpa := channel.level) is None:
        return {channel: 1} if can_derive(channel, channels) else {}
    levels = {one.level for one in channels if one.level}
    held = [level for level in levels if can_derive(Channel(channel.variable, level), channels)]
    if not held or not min(held) < hpa < max(held):
        return {}
    above, below = max(at for at in held if at < hpa), min(at for at in held if at > hpa)
    share = np.log(hpa / above) / np.log(below / above)
    return {Channel(channel.variable, above): 1 - share, Channel(channel.variable, below): share}


def _placed(table: Table, numbers: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The rows that have all the `keys`."""
    if (kept := numbers.dropna(subset=keys)).empty:
        raise WeatherZooError(f"{table.label} has no row with all of {', '.join(keys)}.")
    if len(lost := numbers.dropna(how="all").index.difference(kept.index)):
        notice = "%s: left out for lack of a %s: row %s."
        log.warning(notice, table.label, " or ".join(keys), abridged(lost))
    table.require_degrees(kept)
    return kept


def read_places(given: TableLike) -> pd.DataFrame:
    """The distinct rows of a table's `station`, if it has one, `latitude` and `longitude`."""
    table = read_table(given, KEYS[1:], ["station"])
    places = _placed(table, table.numbers(*KEYS[1:]), KEYS[1:])
    if "station" in table:
        places.insert(0, "station", table.text("station"))
    return places.drop_duplicates()


def table_among(truth: Sequence) -> TableLike | None:
    """The table of observations, if that is what the truth is."""
    if (tables := list(filter(is_table, truth))) and len(truth) > 1:
        raise WeatherZooError("The truth is one table of observations, or gridded data alone.")
    return tables[0] if tables else None


def _channels_in(
    table: Table, channels: Collection[Channel] | None, between_levels: bool
) -> dict[str, Channel]:
    names = [name for name in table.cells if name not in (*KEYS, *LABELS)]
    names = [name for name in names if not name.endswith("_truth")]
    meant = {name: _meaning(name, names, channels or ()) for name in names}
    if channels is None:
        found = {name: one for name, one in meant.items() if lookup(one.variable)}
        for name in (name for name in names if name not in found):
            with suppress(WeatherZooError):  # words, such as a country
                table.numbers(name)
                found[name] = meant[name]
    else:
        is_usable = levels_around if between_levels else can_derive
        found = {name: one for name, one in meant.items() if is_usable(one, channels)}
    if not found:
        raise WeatherZooError(
            f"{table.label} has no column for {abridged(channels or ['a variable'])}"
            + (f", only {abridged(names)}" if names else "")
            + ". Name the columns like msl, t2m [degC] or z500."
        )
    if unused := [name for name in names if name not in found]:
        log.warning("%s: the columns %s are not used.", table.label, abridged(unused))
    for channel in found.values():
        if len(alike := [name for name in found if found[name] == channel]) > 1:
            raise WeatherZooError(f"{table.label} has {' and '.join(alike)}, the same. Keep one.")
    return found


def _meaning(name: str, names: list[str], channels: Collection[Channel]) -> Channel:
    """The channel of a column, whose name is in lower case, beside the columns `names`."""
    upper = by_variable(one for one in channels if one.level is not None)
    channel = parse_channel(name, upper)
    if not lookup(channel.variable):
        spellings = ("_".join(str(one).lower().split()) for one in channels)
        return dict(zip(spellings, channels, strict=True)).get(name, channel)
    if re.fullmatch("(u|v|ws)100?", name) and not can_derive(channel, channels):
        # `point` calls the wind at 100 hPa u100 if the forecast has none at 100 m.
        aloft, others = parse_channel(f"{name}hPa"), [*map(parse_channel, names)]
        kin = [one for one in others if one.level == aloft.level or one.variable == aloft.variable]
        if kin and aloft not in kin and (can_derive(aloft, channels) or aloft.level == 100):
            return aloft
    return channel


def _unit(table: Table, name: str, channel: Channel) -> Unit:
    declared, wanted = table.units.get(name, ""), era5_units(channel.variable) or channel.units
    if not declared:  # `gh500` is a height
        return unit_of(re.sub(r"_?[\d.]+(hpa)?$", "", name), "") if channel.level else SAME
    hours = accumulation_hours(channel.variable)
    if (unit := conversion(declared, wanted, hours) if wanted else SAME) is None:
        raise WeatherZooError(
            f"{table.label} has {name} in '{declared}', which cannot be converted to the {wanted} "
            f"of {quantity(channel.variable)}."
        )
    return unit


def _is_impossible(channel: Channel, values: np.ndarray) -> np.ndarray:
    least, most = known.limits if (known := lookup(channel.variable)) else (-np.inf, np.inf)
    return (values < least) | (values > most)


def _is_fill(channel: Channel, written: np.ndarray, converted: np.ndarray) -> np.ndarray:
    """999.9 hPa and 99.9% are weather. 999.9 mm of rain and -99.9 °C are not."""
    is_usual = era5_units(channel.variable) in ("Pa", "m2 s-2") or channel.variable == "thickness"
    is_weather = (written > 0) & ((written < 100) | is_usual) & ~_is_impossible(channel, converted)
    size = np.abs(written)
    looks_like = np.isin(size.clip(max=HUGE).astype(np.float32), np.array(FILL_VALUES, np.float32))
    return (looks_like & ~is_weather) | (size > HUGE)
