"""Group observations into reports by station and time, sum them, and match them to valid times."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from weatherzoo.domain.sphere import kilometres, to_vectors
from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import epoch_seconds
from weatherzoo.domain.variables import accumulation_hours
from weatherzoo.errors import Problems, WeatherZooError

PLACE_STEP = 1e-4  # Degrees. Positions are rounded to this, which is about 10 m.
# Two reports under one name are one station's if they lie this close, or a ship could sail between.
SAME_STATION_KM, SHIP_KM_PER_SECOND = 3, 0.015
MAX_NAMESAKES = 4  # Where more stations share a name, the others are known by their positions.
GAUGE_JITTER = 180  # Seconds by which a gauge may report early or late from one hour to the next.
SUM_SHIFT = 1 / 6  # The share of its period by which a sum may end before or after a valid time.


class Sites(NamedTuple):
    """The distinct pairs of a station and a position. A ship has many; stations may share one."""

    latitude: np.ndarray
    longitude: np.ndarray  # Degrees east, from -360 to 360.
    elevation: np.ndarray  # Metres, or NaN.
    place: np.ndarray  # A number for each distinct position.
    station: np.ndarray  # A number for each distinct name, or -1 for no name.


@dataclass(frozen=True)
class Reports:
    """The place and time of each distinct report in a table. Each array has an entry for each."""

    sites: Sites
    site: np.ndarray  # Positions in `sites`.
    times: np.ndarray  # datetime64[ns], in UTC.
    pressure: np.ndarray | None = None  # In hPa for a report between levels, and else NaN.

    @classmethod
    def of_rows(cls, rows: pd.DataFrame) -> tuple[Self, np.ndarray]:
        """Find the distinct reports among some rows. Also return the index of each row's report.

        The columns are `time`, `latitude`, `longitude`, and any of `station`, `elevation` and
        `pressure`.
        """
        latitude, longitude = rows.latitude.to_numpy(), rows.longitude.to_numpy()
        place = place_numbers(latitude, longitude)
        station = np.broadcast_to(-1, len(rows))
        if "station" in rows:
            station = pd.factorize(rows.station, size_hint=1)[0].astype(np.int32)
        elevation = rows["elevation"].to_numpy() if "elevation" in rows else None
        place = place.astype(np.int32)
        site = _numbered(place, station, elevation).astype(np.int32)
        if elevation is None:
            elevation = np.broadcast_to(np.nan, len(rows))
        first = _first_of_each(site)
        sites = Sites(
            latitude=latitude[first],
            longitude=longitude[first],
            elevation=elevation[first],
            place=place[first],
            station=station[first],
        )

        times = rows.time.to_numpy()
        pressure = rows["pressure"].to_numpy() if "pressure" in rows else None
        report = _numbered(site, times, pressure)
        first = _first_of_each(report)
        pressure = None if pressure is None else pressure[first]
        return cls(sites, site[first], times[first], pressure), report

    @cached_property
    def seconds(self) -> np.ndarray:
        """The times, in seconds since 1970."""
        return epoch_seconds(self.times)

    def once_each(self, reports: np.ndarray, values: np.ndarray) -> pd.Series:
        """Merge rows that repeat a report, and return one value for each, by the report's index.

        Repeats that disagree give their mean. Merged feeds may have one report under two names,
        or at slightly different positions, and those count once too.
        """
        if len(reports) and np.bincount(reports).max() > 1:
            pairs = pd.DataFrame({"report": reports, "value": values}).drop_duplicates()
            means = pairs.groupby("report").value.mean()
            reports, values = means.index.to_numpy(), means.to_numpy()
        has_shared_places = self.sites.place.max() + 1 < len(self.sites.place)
        if len(reports) and (has_shared_places or self._has_moving_stations):
            pressure = None if self.pressure is None else self.pressure[reports]
            moments = _numbered(self.times[reports], pressure)
            places = self.sites.place[self.site[reports]]
            kept = _first_of_each(_numbered(places, moments, values))
            kept = kept[self.is_first_of_station(reports[kept], moments[kept])]
            reports, values = reports[kept], values[kept]
        return pd.Series(values, reports, copy=False)

    @cached_property
    def _has_moving_stations(self) -> bool:
        named = self.sites.station[self.sites.station >= 0]
        return len(named) > 0 and named.max() + 1 < len(named)

    def is_first_of_station(self, reports: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Mark the reports whose station has no earlier entry in the same group.

        A name alone does not identify a station, since many ships are called SHIP. The reports
        must also lie close together.
        """
        sites = self.site[reports]
        is_first = ~pd.Index(_numbered(sites, groups)).duplicated()
        if not self._has_moving_stations:
            return is_first
        stations = self.sites.station[sites]
        unsettled = np.flatnonzero(is_first & (stations >= 0))
        for _ in range(MAX_NAMESAKES):  # Each round settles one station of each name and group.
            if not len(unsettled):
                break
            alike = _numbered(stations[unsettled], groups[unsettled])
            first = unsettled[_first_of_each(alike)[alike]]
            unsettled, first = unsettled[unsettled != first], first[unsettled != first]
            pair = reports[unsettled], reports[first]
            sailing = SHIP_KM_PER_SECOND * abs(self.seconds[pair[0]] - self.seconds[pair[1]])
            is_same = kilometres(*map(self._vectors, pair)) <= SAME_STATION_KM + sailing
            is_first[unsettled[is_same]] = False
            unsettled = unsettled[~is_same]
        return is_first

    def _vectors(self, reports: np.ndarray) -> np.ndarray:
        sites = self.site[reports]
        return to_vectors(self.sites.latitude[sites], self.sites.longitude[sites])

    def summed(self, terms: pd.Series, hours: int, count: int) -> pd.Series:
        """Add up `count` consecutive amounts of a rain gauge, each of which covers `hours`.

        A report gets a total only if none of the amounts that lead up to it is missing.
        """
        reports = terms.index.to_numpy()
        # One number orders the reports by site and time. 2³⁵ seconds are over a thousand years.
        keys = (self.site[reports].astype(np.int64) << 35) + self.seconds[reports]
        order = keys.argsort()
        keys, reports, values = keys[order], reports[order], terms.to_numpy()[order]
        index, ends, totals = pd.Index(keys), np.arange(len(keys)), values
        for back in range(1, count):
            wanted = keys[ends] - back * hours * 3600
            found = index.get_indexer(wanted, "nearest", tolerance=GAUGE_JITTER)
            ends, totals = ends[found >= 0], (totals + values[found])[found >= 0]
        return pd.Series(totals, reports[ends])


class Fault(NamedTuple):
    """What is wrong with some of a channel's values, which have been left out."""

    message: str
    is_general: bool  # It concerns the whole column, as wrong units do.
    reports: np.ndarray = np.empty(0, int)  # Those whose value is impossible.


class Matches(NamedTuple):
    """The reports that were matched to some valid times, ordered by those times."""

    times: np.ndarray  # The valid times, and not the reports' own.
    reports: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Observations:
    """A table's values as channels, in ERA5's units."""

    label: str  # The table's name in messages.
    reports: Reports
    values: dict[Channel, pd.Series]  # float64 with no NaN, indexed by positions in `reports`.
    faults: dict[Channel, Fault] = field(default_factory=dict)

    def refuse_faults(self, channels: Collection[Channel], only_general: bool = False) -> None:
        """Refuse the table if any of these channels has wrong units or impossible values.

        With `only_general`, single impossible values are tolerated.
        """
        faults = [self.faults[channel] for channel in channels if channel in self.faults]
        messages = [fault.message for fault in faults if fault.is_general or not only_general]
        problems = Problems()
        for message in dict.fromkeys(messages):
            with problems:
                raise WeatherZooError(message)
        problems.refuse("The observations have values that cannot be used")

    def nearest(self, channel: Channel, times: np.ndarray, tolerance: np.timedelta64) -> Matches:
        """Find each station's nearest report, within `tolerance`, to each of some sorted times.

        A report counts for one time only. Of two that are as near, the earlier report is taken.
        A sum must end near enough to cover most of its period.
        """
        reports, values = self.values[channel].index.to_numpy(), self.values[channel].to_numpy()
        reach = float(tolerance / np.timedelta64(1, "s"))
        if hours := accumulation_hours(channel.variable):
            reach = min(reach, SUM_SHIFT * hours * 3600)
        valid, own = epoch_seconds(times), self.reports.seconds[reports]
        step = np.searchsorted((valid[:-1] + valid[1:]) / 2, own, "right")
        late = own - valid[step]
        near = np.flatnonzero(abs(late) <= reach)
        near = near[np.lexsort([2 * abs(late[near]) + (late[near] > 0), step[near]])]
        if late[near].any():
            near = near[self.reports.is_first_of_station(reports[near], step[near])]
        return Matches(times[step[near]], reports[near], values[near])


def place_numbers(latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    """Number the distinct positions from 0, in the order of their first appearance."""
    around = round(360 / PLACE_STEP)
    north = np.round(latitude / PLACE_STEP).astype(np.int64)
    east = np.round(longitude / PLACE_STEP).astype(np.int64) % around
    return _numbered(north * around + east)


def _numbered(*columns: np.ndarray | None) -> np.ndarray:
    """Number the distinct rows of some columns from 0, in the order of their first appearance."""
    first, *others = (column for column in columns if column is not None)
    numbers = _codes(first)
    for column in others:
        codes = _codes(column)
        if codes.any():
            numbers = _codes(numbers * (codes.max() + 1) + codes)
    return numbers


def _codes(values: np.ndarray) -> np.ndarray:
    """Number the distinct values from 0. NaN is a value like any other."""
    if values.dtype == np.int64 and np.diff(np.sort(values)).all():
        return np.arange(len(values))  # Sorting takes far less memory than a large hash table.
    return pd.factorize(values, use_na_sentinel=False, size_hint=1)[0]


def _first_of_each(numbers: np.ndarray) -> np.ndarray:
    """Return the index at which each number first appears, in a result of `_numbered`."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))
