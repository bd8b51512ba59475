"""Read a table of observations as a model's or a forecast's channels, and a table of places."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd

from weatherzoo.data.physics.derived import can_derive
from weatherzoo.domain.limits import Level, is_outside, looks_like_fill, records_of
from weatherzoo.domain.task import Channel
from weatherzoo.domain.variable_table import GRAVITY, GROUND
from weatherzoo.domain.variables import accumulation_hours, is_column, is_upper
from weatherzoo.errors import WeatherZooError, abridged
from weatherzoo.tables.csv_files import TableLike, is_table, read_table
from weatherzoo.tables.fields import SATURATION, Field, fields_in, level_column, levels_in_hpa
from weatherzoo.tables.headers import Heading
from weatherzoo.tables.reports import Fault, Observations, Reports
from weatherzoo.tables.supplied import (
    HUMIDITY,
    column_levels,
    part_of_column,
    sources_of,
    with_era5_humidity,
    with_supplied,
)
from weatherzoo.tables.table import Table
from weatherzoo.tables.timestamps import has_time, read_times
from weatherzoo.tables.values import checked_values, describe_outliers

log = logging.getLogger(__name__)

PLACE = ["latitude", "longitude"]
KEYS = ["time", *PLACE]
T2M = Channel("2m_temperature")
LEVEL_TOLERANCE = 0.05  # hPa


def open_observations(given: TableLike) -> Table:
    """Load a table of observations, without interpreting its cells yet."""
    return read_table(given, KEYS)


def variables_in(table: Table) -> list[str]:
    """List the long names of the variables that a table seems to have."""
    return list(dict.fromkeys(field.channel.variable for field in fields_in(table)))


def read_observations(
    given: TableLike | Table,
    channels: Collection[Channel],
    like: Mapping | None = None,
    assimilating: bool = False,
) -> Observations:
    """Read what a table has of some channels, or of fields that can be derived from them.

    A channel that the table lacks is summed or derived from its columns, as in the forecast whose
    attributes are `like`. Fill values count as empty cells. Impossible values are left out, and
    the caller decides whether to refuse them.

    If the caller is `assimilating`, values between the channels' levels are read too, and nothing
    is derived from a value that can itself be assimilated, since it would count twice.
    """
    table = given if isinstance(given, Table) else open_observations(given)
    return _Reader(table, list(channels), like or {}, assimilating).read()


@dataclass
class _Reader:
    """Carries out `read_observations`: chooses the fields, reads them, and derives the rest."""

    table: Table
    channels: list[Channel]
    like: Mapping
    assimilating: bool

    def __post_init__(self) -> None:
        self.levels = np.unique([channel.level for channel in self.channels if channel.level])
        self.upper = {channel.variable for channel in self.channels if channel.level}
        # Only `point` writes initial times, and its values are a forecast's.
        self.is_forecast = "init" in self.table

    def read(self) -> Observations:
        table, all_fields = self.table, fields_in(self.table, self.channels)
        offered = list(dict.fromkeys(chain.from_iterable(map(self._channels_of, all_fields))))
        usable = [channel for channel in offered if self._is_usable(channel)]
        sources = self._sources(offered)
        needed = {*usable, *(part for parts in sources.values() for part in parts)}
        humid_levels = [channel.level for channel in needed if channel.variable == HUMIDITY]
        needed |= {Channel("temperature", level) for level in humid_levels}
        fields = [field for field in all_fields if needed.intersection(self._channels_of(field))]
        if not (usable or sources):
            raise WeatherZooError(self._why_nothing(all_fields))
        self._refuse_twins(fields)

        found = with_supplied(self._read_fields(fields, needed), sources)
        kept = {*usable, *sources}
        values = {channel: found.values[channel] for channel in found.values if channel in kept}
        faults = dict(found.faults)
        if not faults and not any(map(len, found.values.values())):
            names = abridged(dict.fromkeys(field.name for field in fields))
            raise WeatherZooError(f"{table.label} has no value of {names} that can be used.")
        for channel in values:
            if is_column(channel.variable) and not (channel in sources or self.is_forecast):
                levels = column_levels(channel, self.channels, self.like)
                if fault := part_of_column(table.label, channel, levels):
                    faults[channel] = fault
        read = {field.name for field in fields}
        unused = [field.name for field in all_fields if field.name not in {field.column, *read}]
        truths = [name for name in table.header if name.endswith("_truth")]
        table.report_unused(unused, expected=["init", "number", SATURATION, *truths])
        return replace(found, values=values, faults=faults)

    @cached_property
    def _level_column(self) -> Heading | None:
        return level_column(self.table)

    def _has_row_levels(self, field: Field) -> bool:
        """Whether a field's level is given in each row, and not in its name."""
        variable = field.channel.variable
        is_aloft = is_upper(variable) or variable in self.upper
        return is_aloft and field.channel.level is None and self._level_column is not None

    def _channels_of(self, field: Field) -> list[Channel]:
        """List the channels of which a field may hold values."""
        if self._has_row_levels(field):
            return [replace(field.channel, level=level) for level in self.levels.tolist()]
        return [field.channel]

    def _is_usable(self, channel: Channel) -> bool:
        """Tell whether the model or forecast can be compared with observations of a channel."""
        if self.assimilating:
            return bool(levels_around(channel, self.channels))
        return can_derive(channel, self.channels)

    def _sources(self, offered: list[Channel]) -> dict[Channel, list[Channel]]:
        """Map each channel that must be summed or derived to the offered channels that it needs."""
        found = {}
        totals = [channel for channel in offered if is_column(channel.variable)]
        for channel in dict.fromkeys([*self.channels, *filter(self._is_usable, totals)]):
            levels = column_levels(channel, self.channels, self.like)
            parts = sources_of(channel, offered, levels)
            if parts and not (self.assimilating and self._is_usable(parts[0])):
                found[channel] = parts
        return found

    def _why_nothing(self, fields: list[Field]) -> str:
        """Write the message for a table that has none of the wanted channels."""
        names = abridged(dict.fromkeys(field.name for field in fields))
        return (
            f"{self.table.label} has no column for {abridged(self.channels)}"
            + (f", only {names}" if names else "")
            + ". Name the columns like msl, t2m [degC] or z500, as with "
            "pandas.read_csv(FILE).rename(columns={'tmpf': 't2m [degF]'})."
        )

    def _refuse_twins(self, fields: list[Field]) -> None:
        """Refuse two columns for one channel."""
        seen: dict[Channel, str] = {}
        for field in fields:
            if seen.setdefault(field.channel, field.column) != field.column:
                twins = f"{seen[field.channel]} and {field.column}"
                raise WeatherZooError(f"{self.table.label} has {twins}, the same. Keep one.")

    def _read_rows(self, fields: list[Field]) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return each row's time, place and station, and the numbers in the fields' columns."""
        table, columns = self.table, [field.column for field in fields]
        for column in {field.column for field in fields if field.rows is not None}:
            # A long table's other variables may be words, such as the present weather.
            is_read = np.zeros(len(table.cells), bool)
            for field in fields:
                is_read[field.rows] |= field.column == column
            cells = table.cells.assign(**{column: table.cells[column].where(is_read)})
            table = replace(table, cells=cells)
        if any(field.channel == T2M for field in fields):
            columns.append("elevation")
        if self._level_column and any(map(self._has_row_levels, fields)):
            columns.append(self._level_column.name)
        gauges = [field.column for field in fields if accumulation_hours(field.channel.variable)]
        numbers = table.numbers(*PLACE, *columns, with_trace=gauges)
        rows = _positions(table, numbers).assign(time=read_times(table).time)
        return rows, numbers

    def _read_fields(self, fields: list[Field], needed: set[Channel]) -> Observations:
        """Read the fields' values of the `needed` channels, each report once."""
        rows, numbers = self._read_rows(fields)
        hpa = None
        if self._level_column and self._level_column.name in numbers:
            written = numbers[self._level_column.name].to_numpy()
            hpa = levels_in_hpa(self.table, self._level_column, written)
        placing = _Placing(self.table, rows, hpa, self.levels, self.assimilating)
        del rows

        pieces: dict[Channel, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
        faults: dict[Channel, Fault] = {}
        for field in fields:
            for channel, reports, values, fault in self._read_field(field, numbers, placing):
                if channel in needed:
                    pieces[channel].append((reports, values))
                    if fault and (fault.is_general or channel not in faults):
                        faults[channel] = fault
        if placing.lacks_level.any():
            notice = "%s: %d rows have no level or lie on other levels, and are left out."
            log.warning(notice, self.table.label, placing.lacks_level.sum())
        values_once = self._once_each(placing.reports, pieces)
        found = Observations(self.table.label, placing.reports, values_once, faults)
        return self._with_era5_humidity(found, placing.report, placing.report_aloft)

    def _read_field(
        self, field: Field, numbers: pd.DataFrame, placing: "_Placing"
    ) -> Iterator[tuple[Channel, np.ndarray, np.ndarray, Fault | None]]:
        """Yield each of a field's channels, with its reports, its valid values, and any fault."""
        label, written = self.table.label, numbers[field.column].to_numpy()
        rows = np.flatnonzero((placing.report >= 0) & ~np.isnan(written))
        if field.rows is not None:
            rows = rows[np.isin(rows, field.rows, kind="table")]
        level: Level = field.channel.level
        has_row_levels = self._has_row_levels(field)
        if has_row_levels:
            placing.lacks_level[rows[placing.report_aloft[rows] < 0]] = True
            rows = rows[~np.isnan(placing.hpa[rows])]
            level = placing.hpa[rows]
        reports = (placing.report_aloft if has_row_levels else placing.report)[rows]
        values, is_impossible, wrong_units = checked_values(
            label, field, written[rows], level, self.is_forecast
        )
        for channel in self._channels_of(field):
            is_own = (reports >= 0) & ~np.isnan(values)
            if has_row_levels:
                is_own &= placing.nearest_level[rows] == channel.level
                if not is_own.any():
                    continue
            is_good, is_bad, fault = is_own & ~is_impossible, is_own & is_impossible, None
            if wrong_units:
                fault = Fault(wrong_units, is_general=True)
            elif is_bad.any():
                row_numbers = self.table.cells.index[rows[is_bad]]
                message = describe_outliers(label, channel, row_numbers, values[is_bad][0])
                fault = Fault(message, is_general=False, reports=reports[is_bad])
            yield channel, reports[is_good], values[is_good], fault

    def _once_each(
        self, reports: Reports, pieces: dict[Channel, list[tuple[np.ndarray, np.ndarray]]]
    ) -> dict[Channel, pd.Series]:
        """Join each channel's pieces of reports and values, and merge the repeats."""
        values, repeats = {}, 0
        for channel in list(pieces):
            owners, own = map(np.concatenate, zip(*pieces.pop(channel), strict=True))
            values[channel] = reports.once_each(owners, own)
            repeats += len(own) - len(values[channel])
        if repeats:
            notice = "%s: %d values repeat a report. Each report counts once, by its mean."
            log.warning(notice, self.table.label, repeats)
        return values

    def _with_era5_humidity(self, found: Observations, *row_reports: np.ndarray) -> Observations:
        """Convert relative humidity from saturation over water to ERA5's definition.

        It is left as it is in a forecast's table, and where the column `humidity_over` says ice.
        """
        if not any(channel.variable == HUMIDITY for channel in found.values):
            return found
        is_over_water = np.full(len(found.reports.times), not self.is_forecast)
        if SATURATION in self.table:
            words = self.table.text(SATURATION).fillna("water").str.lower()
            self.table.require(words.isin(["water", "ice"]), SATURATION, "is not water or ice")
            for report in row_reports:
                is_over_water[report[report >= 0]] = (words == "water").to_numpy()[report >= 0]
        found, lost = with_era5_humidity(found, is_over_water)
        if lost:
            notice = "%s: %d humidities over water lack a temperature, and are left out."
            log.warning(notice, found.label, lost)
        return found


class _Placing:
    """Assigns each of a table's rows to a report, or to -1 if the row is left out.

    `report` applies to the fields whose names give their level, and `report_aloft` to those at the
    row's own level, `hpa`. Such a row that lies between the `levels` is a report of its own, which
    is kept only if `with_between` is set.
    """

    def __init__(
        self,
        table: Table,
        rows: pd.DataFrame,
        hpa: np.ndarray | None,
        levels: np.ndarray,
        with_between: bool,
    ) -> None:
        is_placed = _is_placed(table, rows, KEYS)
        placed = rows if is_placed.all() else rows[is_placed]
        self.lacks_level = np.zeros(len(rows), bool)
        self.report = self.report_aloft = np.full(len(rows), -1)
        if hpa is None:
            self.reports, self.report[is_placed] = Reports.of_rows(placed)
            return
        midpoints = np.sqrt(levels[:-1] * levels[1:])  # Halfway in the logarithm of pressure.
        self.hpa, self.nearest_level = hpa, levels[np.searchsorted(midpoints, hpa)]
        is_on_level = abs(hpa - self.nearest_level) <= LEVEL_TOLERANCE
        is_between = is_placed & ~is_on_level & (hpa > levels[0]) & (hpa < levels[-1])
        is_between &= with_between
        between = rows[is_between].assign(pressure=hpa[is_between])
        self.reports, numbers = Reports.of_rows(pd.concat([placed, between]))
        self.report[is_placed] = numbers[: len(placed)]
        self.report_aloft = np.where(is_on_level, self.report, -1)
        self.report_aloft[is_between] = numbers[len(placed) :]


def held_levels(variable: str, channels: Collection[Channel]) -> list[float]:
    """List the levels, ascending, on which some channels hold a variable or can derive it."""
    levels = sorted({channel.level for channel in channels if channel.level})
    return [level for level in levels if can_derive(Channel(variable, level), channels)]


def levels_around(channel: Channel, channels: Collection[Channel]) -> dict[Channel, float]:
    """Return the channels and weights that interpolate to a channel, linearly in log pressure.

    A channel that is held, or can be derived, has the weight 1. The result is empty if the channel
    lies outside the levels.
    """
    if can_derive(channel, channels):
        return {channel: 1}
    held, hpa = held_levels(channel.variable, channels), channel.level
    if hpa is None or not held or not held[0] < hpa < held[-1]:
        return {}
    above, below = (
        max(level for level in held if level < hpa),
        min(level for level in held if level > hpa),
    )
    share = np.log(hpa / above) / np.log(below / above)
    return {Channel(channel.variable, above): 1 - share, Channel(channel.variable, below): share}


def _positions(table: Table, numbers: pd.DataFrame) -> pd.DataFrame:
    """Return each row's `latitude` and `longitude`, and any `station` and `elevation` in metres."""
    rows = numbers[PLACE].copy(deep=False)
    if "station" in table:
        rows.insert(0, "station", table.text("station"))
    if "elevation" in numbers:
        written = numbers["elevation"]
        metres = written * table.unit("elevation", "m", "m").scale
        is_impossible = is_outside(GRAVITY * metres, records_of(GROUND))
        is_fill = (is_impossible | (written <= -999)) & looks_like_fill(written.to_numpy())
        problem = "is no height of the ground. State the units in the header, like elevation [ft]"
        table.require(is_fill | ~is_impossible, "elevation", problem)
        rows["elevation"] = metres.mask(is_fill)
    return rows


def _is_placed(table: Table, rows: pd.DataFrame, keys: list[str]) -> np.ndarray:
    """Mark the rows that have a value in all the columns `keys`, and warn of the others."""
    is_placed = np.all([rows[key].notna() for key in keys], 0)
    if not is_placed.any():
        raise WeatherZooError(f"{table.label} has no row with all of {', '.join(keys)}.")
    if not is_placed.all():
        lost = table.cells[~is_placed]
        is_blank = lost.map(lambda cell: pd.isna(cell) or not str(cell).strip()).all(axis=1)
        if not is_blank.all():
            notice = "%s: left out for lack of a %s: row %s."
            log.warning(notice, table.label, " or ".join(keys), abridged(lost.index[~is_blank]))
    table.require_degrees(rows.loc[is_placed, PLACE])
    return is_placed


def read_places(given: TableLike) -> pd.DataFrame:
    """Read a table's distinct places: `latitude`, `longitude`, and any `station` or `elevation`."""
    table = read_table(given, PLACE, ["station", "elevation"])
    places = _positions(table, table.numbers(*PLACE, "elevation"))
    places = places[_is_placed(table, places, PLACE)]
    if not has_time(table.header):  # A table of observations gets its notice when it is the truth.
        table.report_unused()
    return places.drop_duplicates()


def table_among(truth: Sequence) -> TableLike | None:
    """Return the table of observations among the sources of truth, or None if there is none."""
    tables = list(filter(is_table, truth))
    if len(tables) > 1:
        raise WeatherZooError(
            "The truth is one table of observations. Join several with pandas.concat."
        )
    return tables[0] if tables else None
