"""One variable put together from its pieces, by their labels and never by position."""

from collections.abc import Iterator
from math import prod

import numpy as np
import xarray as xr

from weatherzoo.data.lazy import lazy_maps
from weatherzoo.data.readers.stored import AXES, StoredField
from weatherzoo.data.regrid import regridder
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import format_time
from weatherzoo.errors import WeatherZooError

PROBE_CELLS = 2**21  # of a variable's overlaps, compared at once; the rest when they are read
_ONLY = np.zeros(1, int)


class Mosaic:
    def __init__(
        self, pieces: list[StoredField], labels: dict[str, np.ndarray], grid: Grid
    ) -> None:
        """`labels` are ascending, along those of AXES that the variable has."""
        # Where pieces overlap, the most precise gives the value, whatever the order of the files.
        self.pieces = sorted(pieces, key=lambda piece: (_packing(piece), piece.source))
        self.name, self.labels, self.grid = pieces[0].name, labels, grid
        self.axes = [labels.get(axis, _ONLY) for axis in AXES]
        self.held = [
            [piece.labels.get(axis, _ONLY) if axis in labels else _ONLY for axis in AXES]
            for piece in self.pieces
        ]
        self.spans = np.array([(times.min(), times.max()) for times, _, _ in self.held])
        self.masks = [_mask(piece) for piece in self.pieces]
        for source in {id(piece.grid): piece.grid for piece in pieces}.values():
            if not source.matches(grid):
                regridder(source, grid, self.name)  # refuses now what it could not do later

    def variable(self) -> xr.Variable:
        """The lazy variable. If it lacks some maps, `encoding["coverage"]` says which."""
        shape = (*map(len, self.labels.values()), *self.grid.shape)
        cells = max(prod(self.grid.shape), *(prod(one.grid.shape) for one in self.pieces))
        variable = lazy_maps([*self.labels, "latitude", "longitude"], shape, self.read, cells)
        if not self._is_whole() and not (covered := self._counts() > 0).all():
            coverage = xr.DataArray(covered.reshape(shape[:-2]), self.labels, list(self.labels))
            variable.encoding["coverage"] = coverage
        return variable

    def _is_whole(self) -> bool:
        """Whether one piece has it all: a short cut for stores of a million times."""
        same = map(np.array_equal, self.held[0], self.axes)
        return self.masks[0] is None and all(same)

    def _counts(self) -> np.ndarray:
        """How many pieces hold each map."""
        counts = np.zeros([*map(len, self.axes)], np.uint16)
        for held, mask in zip(self.held, self.masks, strict=True):
            counts[np.ix_(*map(np.searchsorted, self.axes, held))] += True if mask is None else mask
        return counts

    def probe_overlaps(self) -> None:
        """Compare a spread of the maps that several files hold, to refuse a mix-up early."""
        if len({piece.source for piece in self.pieces}) == 1:
            return
        repeated = self._counts() > 1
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
        giver = np.full(result.shape[:3], -1)
        starts = np.searchsorted(wanted[0], self.spans[:, 0])
        stops = np.searchsorted(wanted[0], self.spans[:, 1], "right")
        for index in np.flatnonzero(starts < stops).tolist():
            for place, values in self._maps(index, wanted):
                if giver[place] < 0:
                    result[place], giver[place] = values, index
                else:
                    at = {
                        axis: wanted[n][place[n]]
                        for n, axis in enumerate(AXES)
                        if axis in self.labels
                    }
                    pair = self.pieces[giver[place]], self.pieces[index]
                    self._compare(result[place], values, pair, at)
                    np.copyto(result[place], values, where=np.isnan(result[place]))
        result[giver < 0] = np.nan
        return result

    def _maps(self, index: int, wanted: list[np.ndarray]) -> Iterator[tuple[tuple, np.ndarray]]:
        """Each wanted map that a piece holds, with its place among the wanted."""
        piece, mask = self.pieces[index], self.masks[index]
        held, places = [], []
        for labels, along in zip(self.held[index], wanted, strict=True):
            nearest = np.searchsorted(along, labels).clip(max=len(along) - 1)
            held.append(np.flatnonzero(along[nearest] == labels))
            places.append(nearest[held[-1]])
            if not len(held[-1]):
                return
        maps = piece.read(*held)
        if not piece.grid.matches(self.grid):
            maps = regridder(piece.grid, self.grid, self.name)(maps)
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


def _packing(piece: StoredField) -> float:
    return piece.packing * piece.unit.scale


def _mask(piece: StoredField) -> np.ndarray | None:
    """Which maps are real, in a piece of a dataset that was put together before."""
    if (coverage := piece.coverage) is None:
        return None
    shared = {axis: labels for axis, labels in piece.labels.items() if axis in coverage.dims}
    coverage = coverage.any([axis for axis in coverage.dims if axis not in shared])
    coverage = coverage.reindex(shared, fill_value=True)
    mask = coverage.expand_dims([axis for axis in AXES if axis not in shared]).transpose(*AXES)
    return np.broadcast_to(mask.values, [len(piece.labels.get(axis, _ONLY)) for axis in AXES])


def coverage_of(field: xr.DataArray) -> xr.DataArray:
    """Where a variable of a canonical dataset has a map, along its time, number and level."""
    labels = {axis: field[axis].values for axis in AXES if axis in field.dims}
    whole = xr.DataArray(np.broadcast_to(True, [*map(len, labels.values())]), labels, list(labels))
    if (coverage := field.encoding.get("coverage")) is None:
        return whole
    # The dataset may have been cut down since, even to a single label.
    known = {axis: np.atleast_1d(field[axis]) for axis in coverage.dims if axis in field.coords}
    coverage = coverage.reindex(known, fill_value=True)
    return whole & coverage.any([axis for axis in coverage.dims if axis not in labels])
