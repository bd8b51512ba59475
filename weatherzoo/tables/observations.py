"""Read a table of observations as a model's or a forecast's channels, and a table of places."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from weatherzoo.data.physics.derived import can_derive
from weatherzoo.domain.limits import is_outside, looks_like_fill, records_of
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
    """Load a table of observations, whose cells are not read yet."""
    return read_table(given, KEYS)


def variables_in(table: Table) -> list[str]:
    """The long names of the variables that a table seems to have."""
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
        table, every = self.table, fields_in(self.table, self.channels)
        offered = list(dict.fromkeys(c for field in every for c in self._channels_of(field)))
        usable = [channel for channel in offered if self._is_usable(channel)]
        sources = self._sources(offered)
        needed = {*usable, *(part for parts in sources.values() for part in parts)}
        needed |= {Channel("temperature", c.level) for c in needed if c.variable == HUMIDITY}
        fields = [field for field in every if needed.intersection(self._channels_of(field))]
        if not (usable or sources):
            raise WeatherZooError(self._why_nothing(every))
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
        unused = [field.name for field in every if field.name not in {field.column, *read}]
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
        if self._has_row_levels(field):
            return [replace(field.channel, level=level) for level in self.levels.tolist()]
        return [field.channel]

    def _is_usable(self, channel: Channel) -> bool:
        if self.assimilating:
            return bool(levels_around(channel, self.channels))
        return can_derive(channel, self.channels)

    def _sources(self, offered: list[Channel]) -> dict[Channel, list[Channel]]:
        """The channels to sum or derive from those that the table offers, with their sources."""
        found = {}
        totals = [channel for channel in offered if is_column(channel.variable)]
        for channel in dict.fromkeys([*self.channels, *filter(self._is_usable, totals)]):
            levels = column_levels(channel, self.channels, self.like)
            parts = sources_of(channel, offered, levels)
            if parts and not (self.assimilating and self._is_usable(parts[0])):
                found[channel] = parts
        return found

    def _why_nothing(self, fields: list[Field]) -> str:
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
        """Each row's time, place and station; and the numbers in the fields' columns."""
        table, columns = self.table, [field.column for field in fields]
        for column in {field.column for field in fields if field.rows is not None}:
            # A long table's other variables may be words, such as the present weather.
            is_read = np.zeros(len(table.cells), bool)
            is_read[np.concatenate([f.rows for f in fields if f.column == column])] = True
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
        table = self.table
        rows, numbers = self._read_rows(fields)
        is_placed = _is_placed(table, rows, KEYS)
        hpa = nearest = None
        if self._level_column and self._level_column.name in numbers:
            hpa = levels_in_hpa(table, self._level_column, numbers[self._level_column.name].values)
            nearest = self.levels[np.searchsorted(_midpoints(self.levels), hpa)]
        reports, report, report_aloft = self._reports(rows, is_placed, hpa, nearest)
        del rows

        pieces: dict[Channel, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
        faults: dict[Channel, Fault] = {}
        is_unlevelled = np.zeros(len(report), bool)
        for field in fields:
            written = numbers[field.column].to_numpy()
            at = np.flatnonzero(is_placed & ~np.isnan(written))
            if field.rows is not None:
                at = at[np.isin(at, field.rows, kind="table")]
            level, owners = field.channel.level, report
            if has_row_levels := self._has_row_levels(field):
                assert hpa is not None
                is_unlevelled[at[report_aloft[at] < 0]] = True
                at, owners = at[~np.isnan(hpa[at])], report_aloft
                level = hpa[at]
            checked = checked_values(table.label, field, written[at], level, self.is_forecast)
            for channel in filter(needed.__contains__, self._channels_of(field)):
                is_own = (owners[at] >= 0) & ~np.isnan(checked.values)
                if has_row_levels:
                    assert nearest is not None
                    is_own &= nearest[at] == channel.level
                    if not is_own.any():
                        continue
                is_good, is_bad = is_own & ~checked.is_impossible, is_own & checked.is_impossible
                pieces[channel].append((owners[at[is_good]], checked.values[is_good]))
                if checked.wrong_units:
                    faults[channel] = Fault(checked.wrong_units, is_general=True)
                elif is_bad.any():
                    numbered, first = table.cells.index[at[is_bad]], checked.values[is_bad][0]
                    message = describe_outliers(table.label, channel, numbered, first)
                    faults.setdefault(channel, Fault(message, False, owners[at[is_bad]]))
        if is_unlevelled.any():
            notice = "%s: %d rows have no level or lie on other levels, and are left out."
            log.warning(notice, table.label, is_unlevelled.sum())
        found = Observations(table.label, reports, self._once_each(reports, pieces), faults)
        return self._with_era5_humidity(found, report, report_aloft)

    def _reports(
        self,
        rows: pd.DataFrame,
        is_placed: np.ndarray,
        hpa: np.ndarray | None,
        nearest: np.ndarray | None,
    ) -> tuple[Reports, np.ndarray, np.ndarray]:
        """The distinct reports, and each row's: for its fields at a named level, and at its own.

        A row between the levels is a report of its own. -1 stands for a row that is left out.
        """
        placed = rows if is_placed.all() else rows[is_placed]
        count, report = len(placed), np.full(len(rows), -1)
        if hpa is None or nearest is None:
            reports, report[is_placed] = Reports.of_rows(placed)
            return reports, report, report
        is_on_level = abs(hpa - nearest) <= LEVEL_TOLERANCE
        is_between = is_placed & ~is_on_level & (hpa > self.levels[0]) & (hpa < self.levels[-1])
        is_between &= self.assimilating
        between = rows[is_between].assign(pressure=hpa[is_between])
        reports, numbers = Reports.of_rows(pd.concat([placed, between]))
        report[is_placed] = numbers[:count]
        report_aloft = np.where(is_on_level, report, -1)
        report_aloft[is_between] = numbers[count:]
        return reports, report, report_aloft

    def _once_each(
        self, reports: Reports, pieces: dict[Channel, list[tuple[np.ndarray, np.ndarray]]]
    ) -> dict[Channel, pd.Series]:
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
        """Reported humidity is over water, unless the table says otherwise or is a forecast's."""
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


def _midpoints(levels: np.ndarray) -> np.ndarray:
    """The pressures that lie halfway between ascending levels, in log pressure."""
    return np.sqrt(levels[:-1] * levels[1:])


def held_levels(variable: str, channels: Collection[Channel]) -> list[float]:
    """The ascending levels on which some channels hold a variable, or can derive it."""
    levels = sorted({channel.level for channel in channels if channel.level})
    return [level for level in levels if can_derive(Channel(variable, level), channels)]


def levels_around(channel: Channel, channels: Collection[Channel]) -> dict[Channel, float]:
    """What gives a channel: itself, or its shares of the nearest levels, in log pressure."""
    if can_derive(channel, channels):
        return {channel: 1}
    held, hpa = held_levels(channel.variable, channels), channel.level
    if hpa is None or not held or not held[0] < hpa < held[-1]:
        return {}
    above, below = max(at for at in held if at < hpa), min(at for at in held if at > hpa)
    share = np.log(hpa / above) / np.log(below / above)
    return {Channel(channel.variable, above): 1 - share, Channel(channel.variable, below): share}


def _positions(table: Table, numbers: pd.DataFrame) -> pd.DataFrame:
    """Each row's `station`, `latitude`, `longitude` and `elevation` in metres, if it has them."""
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
    """For each row, whether it has all the `keys`. The others are named in a notice."""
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
    """The distinct rows of a table's `latitude`, `longitude`, and any `station` and `elevation`."""
    table = read_table(given, PLACE, ["station", "elevation"])
    places = _positions(table, table.numbers(*PLACE, "elevation"))
    places = places[_is_placed(table, places, PLACE)]
    if not has_time(table.header):  # A table of observations gets its notice when it is the truth.
        table.report_unused()
    return places.drop_duplicates()


def table_among(truth: Sequence) -> TableLike | None:
    """The table of observations, if that is what the truth is."""
    tables = list(filter(is_table, truth))
    if len(tables) > 1:
        raise WeatherZooError(
            "The truth is one table of observations. Join several with pandas.concat."
        )
    return tables[0] if tables else None
