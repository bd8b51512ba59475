"""Scores against a table of observations, in which each observation counts once."""

import logging
import zlib
from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np
import pandas as pd
import xarray as xr

from weatherzoo.data.assembly.annotations import Holding, with_holding
from weatherzoo.data.assembly.lazy import lazy_maps
from weatherzoo.data.forecasts.events import Event
from weatherzoo.domain.area import Area, contains
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.interpolation import Corners, corners_of, covered
from weatherzoo.domain.task import Channel, by_variable
from weatherzoo.errors import WeatherZooError
from weatherzoo.scoring.comparison import Cases, Comparison
from weatherzoo.scoring.formulas import Array, Terms, Values, library_of, score_terms
from weatherzoo.scoring.regions import Region, Regions, places_in
from weatherzoo.scoring.rows import Scores
from weatherzoo.scoring.tally import Key, Tally
from weatherzoo.tables.observations import Observations

log = logging.getLogger(__name__)

COUNT = "observations"


class Stations:
    """The observations that lie on a grid and in an area, in time order."""

    def __init__(
        self, table: Observations, channels: list[Channel], grid: Grid, area: Area | None
    ) -> None:
        self.grid, wanted = grid, [one for one in channels if one in table.values]
        table.refuse_impossible(wanted)
        rows = np.argsort(table.times, kind="stable")
        if area is not None:
            rows = rows[contains(area, table.latitude[rows], table.longitude[rows])]
            if not len(rows):
                raise WeatherZooError(f"{table.label} has no place in the area {area} (N,W,S,E).")
        rows = rows[covered(grid, table.latitude[rows], table.longitude[rows])]
        self.times = table.times[rows]
        # float32, as the forecast and the thresholds are, so that 1 mm is no less than 1 mm.
        self.values = {one: table.values[one][rows].astype(np.float32) for one in wanted}
        spots = table.latitude[rows] + 1j * (table.longitude[rows] % 360).round(6)
        self.place, distinct = pd.factorize(spots)  # each row's index in the places
        self.latitude, self.longitude = distinct.real, distinct.imag
        self.corners = corners_of(grid, np.c_[self.latitude, self.longitude])

    def as_analyses(self, attrs: dict) -> xr.Dataset:
        """Empty maps wherever something was observed, to be matched as any truth is."""
        levels = sorted({one.level for one in self.values if one.level is not None})
        axes = {"time": np.unique(self.times)} | ({"level": np.array(levels)} if levels else {})
        data = xr.Dataset(coords=axes | self.grid.coordinates(), attrs=attrs)
        for name, own in by_variable(self.values).items():
            labels = {"time": axes["time"]} if None in own else axes
            held = xr.DataArray(np.zeros([*map(len, labels.values())], bool), labels, [*labels])
            for level in own:
                seen = self.times[~np.isnan(self.values[Channel(name, level)])]
                at = () if level is None else (levels.index(level),)
                held.values[np.searchsorted(axes["time"], seen), *at] = True
            if held.any():
                dims, shape = (*labels, "latitude", "longitude"), (*held.shape, *self.grid.shape)
                maps = lazy_maps(dims, shape, partial(_empty, self.grid), prod(self.grid.shape))
                data[name] = with_holding(maps, Holding(held))
        return data

    def rows_at(self, time: np.datetime64, channel: Channel) -> np.ndarray:
        """The rows that have a value."""
        first, stop = (np.searchsorted(self.times, time, side) for side in ("left", "right"))
        return first + np.flatnonzero(~np.isnan(self.values[channel][first:stop]))


def _empty(grid: Grid, *positions: np.ndarray) -> np.ndarray:
    return np.zeros([*map(len, positions), *grid.shape], np.float32)


@dataclass
class StationComparison(Comparison):
    """Of one channel. Its cases' `truth` is empty, and their `initial` is the forecast's own."""

    stations: Stations

    def __post_init__(self) -> None:
        super().__post_init__()
        self.has_initial[:] = False

    def _truth_at(self, times: np.ndarray) -> np.ndarray:
        if self.checksums is not None:
            self.checksums |= dict.fromkeys(times, 0)  # the whole table is in the recipe
        return _empty(self.stations.grid, times, np.arange(1))

    def values(self, cases: Cases, at: int) -> tuple[np.ndarray, dict[str, Values]]:
        """The places that verify one of the cases, and each forecast's values there."""
        stations, start, channel = self.stations, cases.starts[at], self.channels[0]
        rows = stations.rows_at(self.valid[start, cases.lead], channel)
        corners = Corners._make(one[stations.place[rows]] for one in stations.corners)
        weights = corners.weights * ~self.mask[0, corners.rows, corners.columns]
        is_open = weights.any(1)  # masked cells give way to their neighbours
        rows, weights = rows[is_open], weights[is_open] / weights[is_open].sum(1, keepdims=True)
        corners = Corners(corners.rows[is_open], corners.columns[is_open], weights)
        places = stations.place[rows]

        # Persistence holds what was observed at the place, or else the forecast's lead 0.
        earlier = stations.rows_at(self.main.times[start], channel)
        seen, whose = np.unique_inverse(stations.place[earlier])
        held = np.bincount(whose, stations.values[channel][earlier]) / np.bincount(whose)
        initial = np.append(held, np.nan)[pd.Index(seen).get_indexer(places)].astype(np.float32)
        truth = stations.values[channel][None, None, rows]
        initial = np.where(np.isnan(initial), _at(cases.initial[at : at + 1], corners), initial)
        initial = initial if self.main.leads[cases.lead] else truth
        climate = None if cases.climate is None else _at(cases.climate[at : at + 1], corners)
        return places, {
            label: Values(_at(members[at : at + 1], corners), truth, initial, climate)
            for label, members in cases.members.items()
        }


def _at(maps: Array, corners: Corners) -> np.ndarray:
    """(…, place) on the host. Only the cells round the places leave a device."""
    xp, total = library_of(maps), np.zeros((*maps.shape[:-2], len(corners.rows)))
    for *cell, weights in zip(*(one.T for one in corners), strict=True):
        values = maps[..., *(xp.asarray(one, device=maps.device) for one in cell)]
        total += weights * (values if xp is np else values.cpu().numpy())
    return total.astype(np.float32)


class StationScores(Scores):
    """The tally holds each case's sums over its observations, and their count."""

    def __init__(
        self,
        comparisons: list[Comparison],
        regions: Regions,
        events: dict[Channel, Event],
        by_init: bool,
    ) -> None:
        self._each = [one for one in comparisons if isinstance(one, StationComparison)]
        self._stations = stations = self._each[0].stations
        self._inside = places_in(regions, stations.latitude, stations.longitude)
        super().__init__(comparisons, dict.fromkeys(self._inside, Region()), events, by_init)
        valid = comparisons[0].valid
        between = (stations.times >= valid.min()) & (stations.times <= valid.max())
        if unused := (between & ~np.isin(stations.times, valid)).sum():
            log.warning("%d rows lie between the forecast's valid times, and are left out.", unused)

    def deciding(self) -> dict[str, object]:
        own = self._stations
        arrays = own.times.view(int), own.place, own.latitude, own.longitude, *own.values.values()
        return super().deciding() | {"the observations": [zlib.crc32(a.tobytes()) for a in arrays]}

    def add(self, tally: Tally, comparison: int, cases: Cases) -> None:
        tally.blank.update((start, cases.lead) for start in cases.blank.tolist())
        for at in range(len(cases.starts)):
            places, forecasts = self._each[comparison].values(cases, at)
            for region, inside in self._inside.items():
                count = (chosen := inside[places]).sum()
                for label, values in forecasts.items() if count else ():
                    part = Values._make(None if one is None else one[..., chosen] for one in values)
                    terms = score_terms(part, np.full(count, 1 / count), self._events[comparison])
                    sums = {name: term * count for name, term in terms.items()}
                    key = Key(comparison, region, cases.is_trained_on, cases.lead, label)
                    tally.add(key, cases.starts[[at]], sums | {COUNT: np.full((1, 1), count)})

    def _each_case(self, tally: Tally, key: Key) -> tuple[np.ndarray, Terms]:
        starts, sums = tally.each(key)
        counts = sums.pop(COUNT)
        # Over the mean count, the cases' terms have the mean of all the observations.
        return starts, _over(sums, counts if self.by_init else counts.mean(keepdims=True))

    def _means(self, tally: Tally, key: Key) -> tuple[int, Terms]:
        cases, sums = tally.means(key)
        return cases, _over(sums, sums.pop(COUNT))

    def _columns(self, tally: Tally, key: Key) -> dict[str, np.ndarray]:
        columns, (cases, means) = super()._columns(tally, key), tally.means(key)
        counts = tally.each(key)[1][COUNT].T if self.by_init else cases * means[COUNT][None]
        for name in columns if counts.sum() < 2 * cases else ():
            if name.startswith("acc"):  # one place has no pattern to correlate
                columns[name] = np.full_like(columns[name], np.nan)
        return columns | {COUNT: counts.round().astype(int)}


def _over(sums: Terms, counts: np.ndarray) -> Terms:
    return {name: (one.T / counts.T).T for name, one in sums.items()}
