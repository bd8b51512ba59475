"""Scores against a table of observations, in which each observation counts once."""

import logging
import zlib
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from weatherzoo.data.assembly.annotations import Holding, Origin, with_holding, with_origin
from weatherzoo.data.assembly.lazy import lazy_maps
from weatherzoo.data.forecasts.events import Event
from weatherzoo.data.forecasts.ground import ground_of, report_unknown_ground, warming
from weatherzoo.data.summary import describe_times
from weatherzoo.domain.area import Area, contains
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.interpolation import Corners, corners_of, covered
from weatherzoo.domain.task import Channel, by_variable
from weatherzoo.domain.variables import accumulation_hours
from weatherzoo.errors import WeatherZooError
from weatherzoo.scoring.comparison import Cases, Comparison
from weatherzoo.scoring.formulas import Array, Terms, Values, library_of, score_terms
from weatherzoo.scoring.regions import Region, Regions, places_in
from weatherzoo.scoring.rows import Scores
from weatherzoo.scoring.tally import Key, Tally
from weatherzoo.tables.observations import T2M
from weatherzoo.tables.reports import Observations

log = logging.getLogger(__name__)

COUNT = "observations"
PERSISTED = "persisted"  # The number of observations whose persistence is known.


class _Series(NamedTuple):
    """One channel's observations, in the order of the valid times for which they count."""

    times: np.ndarray
    sites: np.ndarray  # Positions in the arrays of `Stations`.
    values: np.ndarray  # float32, as forecasts and thresholds are, so that 1 mm is at least 1 mm.


class Stations:
    """The stations' reports that can verify a forecast: on its grid, and near its valid times."""

    def __init__(
        self,
        table: Observations,
        channels: list[Channel],
        grid: Grid,
        area: Area | None,
        times: np.ndarray,
        tolerance: np.timedelta64,
    ) -> None:
        """Choose the reports. `times` are the forecast's initial and valid times, in order."""
        self.label, self.grid = table.label, grid
        table.refuse_faults(channels)
        reports, sites = table.reports, table.reports.sites
        inside = np.arange(len(sites.latitude))
        if area is not None:
            inside = inside[contains(area, sites.latitude, sites.longitude)]
            if not len(inside):
                raise WeatherZooError(f"{table.label} has no place in the area {area} (N,W,S,E).")
        inside = inside[covered(grid, sites.latitude[inside], sites.longitude[inside])]
        self.latitude, self.longitude = sites.latitude[inside], sites.longitude[inside] % 360
        self.elevation = sites.elevation[inside]
        self.corners = corners_of(grid, np.c_[self.latitude, self.longitude])
        position = np.full(len(sites.latitude), -1, np.int32)
        position[inside] = np.arange(len(inside))

        self.series: dict[Channel, _Series] = {}
        is_offered, is_used = np.zeros((2, len(reports.times)), bool)
        for channel in filter(table.values.__contains__, channels):
            found = table.nearest(channel, times, tolerance)
            is_offered[table.values[channel].index] = is_used[found.reports] = True
            site_positions = position[reports.site[found.reports]]
            series = found.times, site_positions, found.values.astype(np.float32)
            self.series[channel] = _Series._make(column[site_positions >= 0] for column in series)
        _report_unmatched(table.label, reports.times, is_offered, is_used, times, tolerance)

    def as_analyses(self, attrs: dict) -> xr.Dataset:
        """Describe the reports as a Dataset of empty maps, at the times that have any report.

        That lets `match` treat a table's fields and times just as it treats gridded truth.
        """
        levels = sorted({channel.level for channel in self.series if channel.level is not None})
        series_times = [pd.unique(series.times) for series in self.series.values()]
        times = np.unique(np.concatenate([np.empty(0, "datetime64[ns]"), *series_times]))
        axes = {"time": times} | ({"level": np.array(levels)} if levels else {})
        data = xr.Dataset(coords=axes | self.grid.coordinates(), attrs=attrs)
        left_out = {}
        for name, its_levels in by_variable(self.series).items():
            labels = {"time": times} if None in its_levels else axes
            held = xr.DataArray(np.zeros([*map(len, labels.values())], bool), labels, [*labels])
            for level in its_levels:
                seen = pd.unique(self.series[Channel(name, level)].times)
                at = () if level is None else (levels.index(level),)
                held.values[np.searchsorted(times, seen), *at] = True
            if held.any():
                dims, shape = (*labels, "latitude", "longitude"), (*held.shape, *self.grid.shape)
                maps = lazy_maps(dims, shape, partial(_empty, self.grid), prod(self.grid.shape))
                data[name] = with_holding(maps, Holding(held))
            elif hours := accumulation_hours(name):
                left_out[name] = (
                    f"no gauge's reports add up to the {hours} h before a valid time. A column tp "
                    "is one hour's sum, and tp06 six hours'."
                )
        return with_origin(data, Origin(left_out=left_out))

    def observed(self, time: np.datetime64, channel: Channel) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices and values of the sites that report a channel at a valid time."""
        times, sites, values = self.series[channel]
        first, stop = (np.searchsorted(times, time, side) for side in ("left", "right"))
        return sites[first:stop], values[first:stop]


def _report_unmatched(
    label: str,
    reported: np.ndarray,
    is_offered: np.ndarray,
    is_used: np.ndarray,
    valid: np.ndarray,
    tolerance: np.timedelta64,
) -> None:
    """Warn of the reports that lie between valid times, and refuse a table of only such reports."""
    minutes = f"{tolerance / np.timedelta64(1, 'm'):g} min"
    if is_offered.any() and not is_used.any():
        raise WeatherZooError(
            f"{label} has none of the times at which the forecast is valid, within {minutes} "
            f"(--tolerance). The forecast has {describe_times(valid)}, and the table "
            f"{describe_times(np.unique(reported[is_offered]))}."
        )
    is_between = is_offered & ~is_used & (reported >= valid[0]) & (reported <= valid[-1])
    if is_between.any():
        notice = "%d reports are left out: none is its station's nearest within %s of a valid time."
        log.warning(notice, is_between.sum(), minutes)


def _empty(grid: Grid, *positions: np.ndarray) -> np.ndarray:
    """Make maps of zeros, with a leading axis for each array of positions."""
    return np.zeros([*map(len, positions), *grid.shape], np.float32)


@dataclass
class StationComparison(Comparison):
    """One channel of the forecasts, matched with the stations' reports.

    In its `Cases`, `truth` is an empty map, and `initial` is the forecast's lead 0.
    """

    stations: Stations
    ground: np.ndarray | None = None  # Surface geopotential, for a forecast that carries none.

    def __post_init__(self) -> None:
        super().__post_init__()
        self.has_initial[:] = False
        self.warming = self._warming()

    def _warming(self) -> dict[str, np.ndarray]:
        """Compute each forecast's correction of 2 m temperature to the sites' heights, in K."""
        stations = self.stations
        if self.channels != [T2M] or np.isnan(stations.elevation).all():
            return {}
        carried = {label: ground_of(forecast) for label, forecast in self.forecasts.items()}
        known = [ground for ground in (self.ground, *carried.values()) if ground is not None]
        if not known:
            report_unknown_ground(stations.label)
            return {}
        # The forecasts share a grid, so one that lacks a ground takes another's.
        grounds = {
            label: known[0] if ground is None else ground for label, ground in carried.items()
        }
        return {
            label: warming(ground, stations.corners, stations.elevation)
            for label, ground in grounds.items()
        }

    def _truth_at(self, times: np.ndarray) -> np.ndarray:
        if self.checksums is not None:
            self.checksums |= dict.fromkeys(times, 0)  # the whole table is in the recipe
        return _empty(self.stations.grid, times, np.arange(1))

    def values(self, cases: Cases, case: int) -> tuple[np.ndarray, dict[str, Values]]:
        """Return the sites that verify the case at this index, and each forecast's values there."""
        stations, start, channel = self.stations, cases.starts[case], self.channels[0]
        sites, observed = stations.observed(self.valid[start, cases.lead], channel)
        corners = Corners._make(column[sites] for column in stations.corners)
        if self.is_masked:  # Masked cells give way to their neighbours.
            weights = corners.weights * ~self.mask[0, corners.rows, corners.columns]
            is_open = weights.any(1)
            weights = weights[is_open] / weights[is_open].sum(1, keepdims=True)
            corners = Corners(corners.rows[is_open], corners.columns[is_open], weights)
            sites, observed = sites[is_open], observed[is_open]

        def at_sites(maps: Array, label: str) -> np.ndarray:
            values = _interpolate(maps[case : case + 1], corners)
            return values + self.warming[label][sites] if self.warming else values

        # Persistence holds what the station observed at first, or else the forecast's lead 0.
        first, truth = next(iter(self.forecasts)), observed[None, None]
        initial = truth
        if self.main.leads[cases.lead]:
            earlier, held = stations.observed(self.main.times[start], channel)
            held = np.append(held, np.float32("nan"))[pd.Index(earlier).get_indexer(sites)]
            initial = np.where(np.isnan(held), at_sites(cases.initial, first), held)
        climate = None if cases.climate is None else at_sites(cases.climate, first)
        return sites, {
            label: Values(at_sites(members, label), truth, initial, climate)
            for label, members in cases.members.items()
        }


def _interpolate(maps: Array, corners: Corners) -> np.ndarray:
    """Interpolate maps to places, as (…, place) in NumPy.

    Only the cells around the places are copied from a GPU.
    """
    xp, total = library_of(maps), np.zeros((*maps.shape[:-2], len(corners.rows)))
    for *cell, weights in zip(*(column.T for column in corners), strict=True):
        values = maps[..., *(xp.asarray(index, device=maps.device) for index in cell)]
        total += weights * (values if xp is np else values.cpu().numpy())
    return total.astype(np.float32)


class StationScores(Scores):
    """Scores at stations. The tally holds each case's sums over its observations, with a count."""

    def __init__(
        self,
        comparisons: list[Comparison],
        regions: Regions,
        events: dict[Channel, Event],
        by_init: bool,
    ) -> None:
        self._at_stations = [
            comparison for comparison in comparisons if isinstance(comparison, StationComparison)
        ]
        self._stations = stations = self._at_stations[0].stations
        self._inside = places_in(regions, stations.latitude, stations.longitude)
        super().__init__(comparisons, dict.fromkeys(self._inside, Region()), events, by_init)

    def deciding(self) -> dict[str, object]:
        stations = self._stations
        arrays = [stations.latitude, stations.longitude]
        arrays += [column for series in stations.series.values() for column in series]
        arrays += [
            kelvin for comparison in self._at_stations for kelvin in comparison.warming.values()
        ]
        checksums = [zlib.crc32(array.tobytes()) for array in arrays]
        return super().deciding() | {"the observations": checksums}

    def add(self, tally: Tally, comparison: int, cases: Cases) -> None:
        tally.blank.update((start, cases.lead) for start in cases.blank.tolist())
        for case in range(len(cases.starts)):
            sites, forecasts = self._at_stations[comparison].values(cases, case)
            for region, inside in self._inside.items():
                if not inside[sites].any():
                    continue
                for label, values in forecasts.items():
                    sums = _sums(values, inside[sites], self._events[comparison])
                    key = Key(comparison, region, cases.is_trained_on, cases.lead, label)
                    tally.add(key, cases.starts[[case]], sums)

    def _each_case(self, tally: Tally, key: Key) -> tuple[np.ndarray, Terms]:
        starts, sums = tally.each(key)
        if not self.by_init:  # Divide by the mean count, so that each observation weighs the same.
            sums |= {name: sums[name].mean(keepdims=True) for name in (COUNT, PERSISTED)}
        return starts, _means_of(sums)

    def _means(self, tally: Tally, key: Key) -> tuple[int, Terms]:
        cases, sums = tally.means(key)
        return cases, _means_of(sums)

    def _columns(self, tally: Tally, key: Key) -> dict[str, np.ndarray]:
        columns, (cases, means) = super()._columns(tally, key), tally.means(key)
        counts = tally.each(key)[1][COUNT].T if self.by_init else cases * means[COUNT][None]
        if counts.sum() < 2 * cases:  # One place has no pattern to correlate.
            correlations = [name for name in columns if name.startswith("acc")]
            columns |= {name: np.full_like(columns[name], np.nan) for name in correlations}
        return columns | {COUNT: counts.round().astype(int)}


def _sums(values: Values, is_chosen: np.ndarray, events: list[Event | None]) -> Terms:
    """Sum each term of the scores over the chosen sites, and add the numbers of observations."""
    values = Values._make(None if part is None else part[..., is_chosen] for part in values)
    # A gauge that was silent at the initial time adds nothing to persistence's sums, or its count.
    is_persisted, count = ~np.isnan(values.initial), is_chosen.sum()
    values = values._replace(initial=np.where(is_persisted, values.initial, values.truth))
    terms = score_terms(values, np.full(count, 1 / count), events)
    counts = {COUNT: np.full((1, 1), count), PERSISTED: is_persisted.sum(-1)}
    return {name: term * count for name, term in terms.items()} | counts


def _means_of(sums: Terms) -> Terms:
    """Turn the result of `_sums` into means. Where there is no observation, the mean is NaN."""
    counts = {name: np.where(sums[name], sums[name], np.nan) for name in (COUNT, PERSISTED)}
    return {
        name: (total.T / counts[PERSISTED if name.startswith("persistence") else COUNT].T).T
        for name, total in sums.items()
        if name not in counts
    }
