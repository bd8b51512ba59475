"""One variable put together from its stored fields, by their labels and never by position."""

from collections.abc import Iterator
from functools import cached_property
from math import prod

import numpy as np
import xarray as xr

from weatherzoo.data.annotations import Holding, with_holding
from weatherzoo.data.lazy import lazy_maps
from weatherzoo.data.readers.stored import AXES, StoredField
from weatherzoo.data.regrid import regridder
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import format_time
from weatherzoo.errors import WeatherZooError

# So many cells of a variable's overlaps are compared on opening, and the rest when they are read.
PROBE_CELLS = 2**21
_ONLY = np.zeros(1, int)  # the one position along an axis that a variable lacks


class Mosaic:
    """The maps of one variable, wherever each of them is stored."""

    def __init__(
        self, fields: list[StoredField], labels: dict[str, np.ndarray], grid: Grid
    ) -> None:
        """`labels` are ascending, along those of AXES that the variable has."""
        # Where fields overlap, the most precise gives the value, whatever the order of the files.
        self.fields = sorted(fields, key=lambda field: (_packing(field), field.source))
        self.name, self.labels, self.grid = fields[0].name, labels, grid
        self.axes = [labels.get(axis, _ONLY) for axis in AXES]
        self.held = [
            [field.labels.get(axis, _ONLY) if axis in labels else _ONLY for axis in AXES]
            for field in self.fields
        ]
        self.spans = np.array([(times.min(), times.max()) for times, _, _ in self.held])
        self.masks = [_mask(field) for field in self.fields]
        for source in {id(field.grid): field.grid for field in fields}.values():
            if not source.matches(grid):
                regridder(source, grid, self.name)  # refuses now what it could not do later

    def variable(self) -> xr.Variable:
        """The lazy variable, annotated with the maps that it lacks and the hours that each sums."""
        shape = (*map(len, self.labels.values()), *self.grid.shape)
        cells = max(prod(self.grid.shape), *(prod(one.grid.shape) for one in self.fields))
        variable = lazy_maps([*self.labels, "latitude", "longitude"], shape, self.read, cells)
        coverage = None
        if not self._is_whole():
            covered = (self._counts > 0).reshape(shape[:-2])
            coverage = xr.DataArray(covered, self.labels, list(self.labels))
        hours = self._hours() if any(field.hours is not None for field in self.fields) else None
        return with_holding(variable, Holding(coverage, hours))

    def _hours(self) -> xr.DataArray:
        """For an accumulation, the hours that each time's map covers: 0 where sources differ."""
        hours = np.full(len(self.axes[0]), -1)
        for field in self.fields:
            at = np.searchsorted(self.axes[0], field.labels["time"])
            own = 1 if field.hours is None else field.hours
            hours[at] = np.where((hours[at] < 0) | (hours[at] == own), own, 0)
        return xr.DataArray(hours.clip(0), {"time": self.axes[0]})

    def _is_whole(self) -> bool:
        """Whether one field has it all: a short cut for stores of a million times."""
        same = map(np.array_equal, self.held[0], self.axes)
        return self.masks[0] is None and all(same)

    @cached_property
    def _counts(self) -> np.ndarray:
        """How many fields hold each map."""
        counts = np.zeros([*map(len, self.axes)], np.uint16)
        for held, mask in zip(self.held, self.masks, strict=True):
            counts[np.ix_(*map(np.searchsorted, self.axes, held))] += True if mask is None else mask
        return counts

    def probe_overlaps(self) -> None:
        """Compare a spread of the maps that several files hold, to refuse a mix-up early."""
        if len({field.source for field in self.fields}) == 1:
            return
        repeated = self._counts > 1
        if repeated.any():
            _, member, level = np.unravel_index(repeated.argmax(), repeated.shape)
            times = np.flatnonzero(repeated[:, member, level])
            count = min(len(times), max(1, PROBE_CELLS // prod(self.grid.shape)), 64)
            spread = times[np.linspace(0, len(times) - 1, count).astype(int)]
            self._assemble([spread, np.array([member]), np.array([level])])

    def read(self, *positions: np.ndarray) -> np.ndarray:
        """The maps at ascending positions along the variable's axes; NaN where it has none."""
        given = dict(zip(self.labels, positions, strict=True))
        maps = self._assemble([given.get(axis, _ONLY) for axis in AXES])
        return maps.reshape(*map(len, positions), *self.grid.shape)

    def _assemble(self, positions: list[np.ndarray]) -> np.ndarray:
        wanted = [axis[at] for axis, at in zip(self.axes, positions, strict=True)]
        result = np.empty((*map(len, wanted), *self.grid.shape), np.float32)
        given_by = np.full(result.shape[:3], -1)
        starts = np.searchsorted(wanted[0], self.spans[:, 0])
        stops = np.searchsorted(wanted[0], self.spans[:, 1], "right")
        for index in np.flatnonzero(starts < stops).tolist():
            for place, values in self._maps(index, wanted):
                if given_by[place] < 0:
                    result[place], given_by[place] = values, index
                else:
                    at = {
                        axis: wanted[n][place[n]]
                        for n, axis in enumerate(AXES)
                        if axis in self.labels
                    }
                    pair = self.fields[given_by[place]], self.fields[index]
                    self._compare(result[place], values, pair, at)
                    np.copyto(result[place], values, where=np.isnan(result[place]))
        result[given_by < 0] = np.nan
        return result

    def _maps(self, index: int, wanted: list[np.ndarray]) -> Iterator[tuple[tuple, np.ndarray]]:
        """Each wanted map that a field holds, with its place among the wanted."""
        field, mask = self.fields[index], self.masks[index]
        held, places = [], []
        for labels, along in zip(self.held[index], wanted, strict=True):
            nearest = np.searchsorted(along, labels).clip(max=len(along) - 1)
            held.append(np.flatnonzero(along[nearest] == labels))
            places.append(nearest[held[-1]])
            if not len(held[-1]):
                return
        maps = field.read(*held)
        if not field.grid.matches(self.grid):
            maps = regridder(field.grid, self.grid, self.name)(maps)
        for t, m, z in np.ndindex(maps.shape[:3]):
            if mask is None or mask[held[0][t], held[1][m], held[2][z]]:
                yield (places[0][t], places[1][m], places[2][z]), maps[t, m, z]

    def _compare(
        self, first: np.ndarray, second: np.ndarray, pair: tuple[StoredField, StoredField], at: dict
    ) -> None:
        both = np.isfinite(first) & np.isfinite(second)
        if not both.any():
            return
        first, second = first[both], second[both]
        # A float file of ERA5 still carries the 16-bit packing of the GRIB it was made from.
        rounding = np.ptp(first) / 2**15 + np.abs(first).max() * 1e-6
        if (difference := np.abs(first - second).max()) <= sum(map(_packing, pair)) + rounding:
            return
        when = f" at {format_time(at['time'])}" if "time" in at else ""
        where = f"{pair[0]} and {pair[1]} disagree"
        if str(pair[0]) == str(pair[1]):
            where = f"{pair[0]} has two maps that disagree"
        raise WeatherZooError(
            f"{where} about {Channel(self.name, at.get('level'))}{when}, by up to "
            f"{difference:.4g}. Give only one of them."
        )


def _packing(field: StoredField) -> float:
    return field.packing * field.unit.scale


def _mask(field: StoredField) -> np.ndarray | None:
    """Which maps are real, in a field of a dataset that was put together before."""
    if (coverage := field.coverage) is None:
        return None
    shared = {axis: labels for axis, labels in field.labels.items() if axis in coverage.dims}
    coverage = coverage.any([axis for axis in coverage.dims if axis not in shared])
    coverage = coverage.reindex(shared, fill_value=True)
    mask = coverage.expand_dims([axis for axis in AXES if axis not in shared]).transpose(*AXES)
    return np.broadcast_to(mask.values, [len(field.labels.get(axis, _ONLY)) for axis in AXES])
