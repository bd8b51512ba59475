"""Work out which variable each column of a table holds or, in a long table, each group of rows."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from weatherzoo.data.physics.derived import can_derive
from weatherzoo.domain.other_names import ALOFT, SURFACE, by_standard_name, wgrib2_meaning
from weatherzoo.domain.task import Channel, by_variable, parse_channel
from weatherzoo.domain.units import conversion
from weatherzoo.domain.variable_table import CDO_NAMES, HEIGHT_NAMES
from weatherzoo.domain.variables import (
    accumulation_hours,
    are_model_levels,
    era5_units,
    long_name,
    lookup,
)
from weatherzoo.errors import WeatherZooError
from weatherzoo.tables.headers import Heading, read_heading, splits
from weatherzoo.tables.table import INDEX, Table
from weatherzoo.tables.timestamps import TIME_COLUMNS

SATURATION = "humidity_over"  # A column that says whether relative humidity is over water or ice.
LEVELS = ("level", "pressure_level", "plev", "lev", "isobaricinhpa")
PRESSURES = ("pressure", "pres", "air_pressure")  # A sounding's levels, or a station's pressure.
# The columns of a long table.
VARIABLE_COLUMNS = ("variable", "element", "parameter")
VALUE_COLUMNS = ("observation", "value")
UNIT_COLUMNS = ("units", "unit")
_NO_FIELDS = {"latitude", "longitude", "elevation", "station", "init", "number", INDEX, SATURATION}
_NO_FIELDS |= {*TIME_COLUMNS, *LEVELS, *UNIT_COLUMNS}

ABOVE_ALL_STATIONS = 500  # hPa. A column `pressure` that reaches this holds levels.


class Field(NamedTuple):
    """The values of one variable that a table has in one unit."""

    name: str  # What the table calls it.
    column: str
    rows: np.ndarray | None  # Positions in the table, or None for all its rows.
    channel: Channel  # An upper-air variable has no level if its name has none.
    units: str  # Empty if neither the table nor the name, such as `gh500`, states them.


def fields_in(table: Table, channels: Collection[Channel] = ()) -> list[Field]:
    """List every column, or group of rows in a long table, that may hold a weather variable.

    The `channels` of a model or a forecast settle ambiguous names, such as `u100`.
    """
    found = list(_written_fields(table))
    names = [heading.name for heading, _, _ in found]
    fields = []
    for heading, column, rows in found:
        channel, units = _meaning(heading, names, channels)
        fields.append(Field(heading.name, column, rows, channel, units))
    return fields


def _first_of(table: Table, names: Collection[str]) -> str | None:
    """Return the first of these names that is a column of the table, or None."""
    return next((name for name in names if name in table), None)


def _written_fields(table: Table) -> Iterator[tuple[Heading, str, np.ndarray | None]]:
    """Yield each field's heading, column and rows. A field in several units is split by unit."""
    columns = [name for name in table.cells if name not in _NO_FIELDS]
    columns = [name for name in columns if not name.endswith("_truth")]  # `point` writes those.
    variables, values = _first_of(table, VARIABLE_COLUMNS), _first_of(table, VALUE_COLUMNS)
    if variables and values:
        columns = [name for name in columns if name not in (variables, values)]
        for (word, units), rows in _groups(table, variables, _first_of(table, UNIT_COLUMNS)):
            name, in_name = read_heading(word or "(no name)")
            stated = units or in_name or table.units.get(values, "")
            yield Heading(name or word or "(no name)", stated), values, rows
    known = [name for name in columns if lookup(_usual(name, ())[0].variable)]
    for name in columns:
        own = [f"{name}_{word}" for word in UNIT_COLUMNS]
        unit_column = _first_of(table, [*own, *UNIT_COLUMNS] if known == [name] else own)
        if unit_column is None or (variables and values):
            yield Heading(name, table.units.get(name, "")), name, None
            continue
        for (units, _), rows in _groups(table, unit_column, None):
            yield Heading(name, units or table.units.get(name, "")), name, rows


def _groups(table: Table, first: str, second: str | None) -> Iterator[tuple[tuple, np.ndarray]]:
    """Group the rows by their words in two columns. Yield each pair with its rows' positions."""
    words = pd.DataFrame({0: table.text(first), 1: table.text(second) if second else ""})
    return iter(words.fillna("").groupby([0, 1], sort=False).indices.items())


def _meaning(
    heading: Heading, names: list[str], channels: Collection[Channel]
) -> tuple[Channel, str]:
    """Interpret a heading as a channel and its units. `names` are all the table's fields."""
    name, units = heading
    for channel in channels:  # A model may have a variable of its own under any name.
        if not lookup(channel.variable) and "_".join(str(channel).lower().split()) == name:
            return channel, units
    channel, implied = _usual(name, channels)
    if not lookup(channel.variable) and channel.level is None and not units:
        for stem, suffix in splits(name):
            meant = _usual(stem, channels)[0]
            hours = accumulation_hours(meant.variable)
            if lookup(meant.variable) and conversion(suffix, era5_units(meant.variable), hours):
                return meant, suffix
    if re.fullmatch("(u|v|ws)100?", name) and not can_derive(channel, channels):
        # `point` calls the wind at 100 hPa u100 if the forecast has none at 100 m.
        aloft, others = parse_channel(f"{name}hPa"), map(parse_channel, names)
        kin = [
            other
            for other in others
            if other.level == aloft.level or other.variable == aloft.variable
        ]
        if kin and aloft not in kin and (can_derive(aloft, channels) or aloft.level == 100):
            return aloft, units
    elif re.fullmatch("[uv]100?", name) and f"{name}m" in names:  # As Earth2Studio has them.
        return parse_channel(f"{name}hPa"), units
    return channel, units or implied


def _usual(name: str, channels: Collection[Channel]) -> tuple[Channel, str]:
    """Translate a name from any known tool to a channel, and to any units that it implies."""
    upper = by_variable(channel for channel in channels if channel.level is not None)
    channel = parse_channel(name, upper)
    word, level = re.sub(r"_?[\d.]+(hpa)?$", "", name), channel.level
    if not lookup(channel.variable) and level is None:
        usual = CDO_NAMES.get(name) or SURFACE.get(name) or ALOFT.get(name)
        usual = usual or by_standard_name(name, True, None) or by_standard_name(name, False, 2)
        if in_name := wgrib2_meaning(name):
            usual, level = in_name
        elif word in ALOFT and not usual:
            hpa = parse_channel(ALOFT[word] + name.removeprefix(word)).level
            if hpa and hpa >= 50:  # `tmp2` and `uwnd10` are near the ground.
                usual, level = ALOFT[word], hpa
        if usual and not accumulation_hours(usual):  # Only ERA5's names stand for ERA5's one hour.
            word, channel = usual, Channel(long_name(usual), level)
    return channel, "m" if word in HEIGHT_NAMES else ""


def level_column(table: Table) -> Heading | None:
    """Find the column that gives each row's pressure level, as in a sounding, with its units."""
    for column in table.cells:
        for name, units in [Heading(column, table.units.get(column, "")), *splits(column)]:
            is_pressure = not units or conversion(units, "Pa")
            if name in LEVELS and (name == column or is_pressure):
                return Heading(column, units)
            if name in PRESSURES and is_pressure and _spans_levels(table, column, units):
                return Heading(column, units)
    return None


def _spans_levels(table: Table, column: str, units: str) -> bool:
    """Tell whether a column of pressures holds levels, and not the stations' own pressure."""
    written = pd.to_numeric(pd.Series(table.cells[column].unique()), errors="coerce").to_numpy()
    hpa = _in_hpa(written.astype(float), units)
    hpa = hpa[(hpa > 120) & (hpa <= 1100)]  # Smaller numbers may be in other units, such as kPa.
    are_round = (hpa % 25 == 0).all() and (hpa <= 925).any()
    return bool(are_round or (hpa <= ABOVE_ALL_STATIONS).any())


def _in_hpa(written: np.ndarray, units: str) -> np.ndarray:
    """Convert pressures to hPa. With no `units`, a median above 1100 is taken to mean Pa."""
    positive = written[written > 0]
    usual = "Pa" if positive.size and np.median(positive) > 1100 else "hPa"
    unit = conversion(units or usual, "Pa")
    assert unit is not None
    return written * unit.scale / 100


def levels_in_hpa(table: Table, column: Heading, written: np.ndarray) -> np.ndarray:
    """Convert the numbers of the `level_column` to hPa. A fill value becomes NaN."""
    if column.units and not conversion(column.units, "Pa"):
        raise WeatherZooError(
            f"{table.label} has {column.name} in '{column.units}'. Give pressure levels, in hPa."
        )
    hpa = _in_hpa(written, column.units)
    hpa = np.where((hpa > 0) & (hpa <= 1100), hpa, np.nan)
    if not column.units and column.name in ("level", "lev") and are_model_levels(hpa[hpa > 0]):
        raise WeatherZooError(
            f"{table.label} seems to have model levels in {column.name}. Give pressure levels, and "
            "name the column level [hPa]."
        )
    return hpa
