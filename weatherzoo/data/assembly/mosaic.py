"""Put one variable together from its stored fields, by their labels and never by position."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from math import prod

import numpy as np
import xarray as xr

from weatherzoo.data.assembly.annotations import Holding, with_holding
from weatherzoo.data.assembly.lazy import as_slice, lazy_maps
from weatherzoo.data.physics.regrid import regridder
from weatherzoo.data.readers.stored import AXES, StoredField
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import LEAD, format_time
from weatherzoo.domain.variables import lookup
from weatherzoo.errors import WeatherZooError

# So many cells of a variable's overlaps are compared on opening, and the rest when they are read.
PROBE_CELLS = 2**21
_ONLY = np.zeros(1, int)  # This is the one position along an axis that a variable lacks.


class Mosaic:
    """Reads the maps of one variable, wherever each of them is stored."""

    def __init__(
        self,
        fields: list[StoredField],
        labels: dict[str, np.ndarray],
        grid: Grid,
        lands: Sequence[StoredField] = (),
    ) -> None:
        """Note which field holds which maps.

        Args:
            fields: What each source holds of the variable.
            labels: Ascending labels along those of `AXES` that the variable has. A forecast has its
                leads after its initial times.
            grid: The grid to which the maps are brought.
            lands: The data's land-sea masks, for regridding the sea's fields.
        """
        # Where fields overlap, the most precise gives the value, whatever the order of the files.
        self.fields = sorted(fields, key=lambda field: (_packing(field), field.source))
        self.name, self.labels, self.grid, self.lands = fields[0].name, labels, grid, lands
        self.axes = [labels.get(axis, _ONLY) for axis in AXES]
        self.held = [
            [field.labels.get(axis, _ONLY) if axis in labels else _ONLY for axis in AXES]
            for field in self.fields
        ]
        if LEAD in labels:  # Each lead of each initial time is a step, numbered in order.
            self.axes[0] = np.arange(len(labels["time"]) * len(labels[LEAD]))
            for field, held in zip(self.fields, self.held, strict=True):
                run = np.searchsorted(labels["time"], field.labels["time"] - field.leads)
                held[0] = run * len(labels[LEAD]) + np.searchsorted(labels[LEAD], field.leads)
        self.spans = np.array([(times.min(), times.max()) for times, _, _ in self.held])
        self.masks = [_mask(field) for field in self.fields]
        self._orders: dict[int, list[np.ndarray]] = {}
        for source in {id(field.grid): field.grid for field in fields}.values():
            if not source.matches(grid):
                regridder(source, grid, self.name)  # This refuses what would fail later.

    def variable(self) -> xr.Variable:
        """Make the lazy variable, annotated with the maps that it lacks."""
        shape = (*map(len, self.labels.values()), *self.grid.shape)
        cells = max(prod(self.grid.shape), *(prod(field.grid.shape) for field in self.fields))
        dims = [*self.labels, "latitude", "longitude"]
        read_cells = self.read if self._can_read_cells() else None
        variable = lazy_maps(dims, shape, self.read, cells, read_cells)
        coverage = None
        if not self._is_whole():
            covered = (self._counts > 0).reshape(shape[:-2])
            coverage = xr.DataArray(covered, self.labels, list(self.labels))
        hours = None
        sums = [field.hours for field in self.fields if field.hours is not None]
        if sums and not lookup(self.name):
            periods = np.unique(np.concatenate(sums))
            hours = int(periods[0]) if len(periods) == 1 else 0
        return with_holding(variable, Holding(coverage, hours))

    def _can_read_cells(self) -> bool:
        """Tell whether parts of maps can be read. Regridding and comparing need whole ones."""
        grids = {id(field.grid): field.grid for field in self.fields}.values()
        if not all(grid.matches(self.grid) for grid in grids):
            return False
        if not all(field.loads_boxes for field in self.fields):
            return False
        return (len(self.fields) == 1 and self._is_whole()) or self._counts.max() <= 1

    def _is_whole(self) -> bool:
        """Tell whether the first field has every map, without counting a million times."""
        times, *others = self.held[0]
        same = map(np.array_equal, [times, *map(np.sort, others)], self.axes)
        return self.masks[0] is None and all(same)

    @cached_property
    def _counts(self) -> np.ndarray:
        """How many fields hold each map: (time, member, level)."""
        counts = np.zeros([*map(len, self.axes)], np.uint16)
        for held, mask in zip(self.held, self.masks, strict=True):
            counts[np.ix_(*map(np.searchsorted, self.axes, held))] += True if mask is None else mask
        return counts

    def probe_overlaps(self) -> None:
        """Compare a spread of the maps that several files hold, to refuse a mix-up early."""
        if len({field.source for field in self.fields}) == 1:
            return
        are_runs = all(field.starts is not None for field in self.fields)
        if LEAD not in self.labels and are_runs and any(field.has_leads for field in self.fields):
            return  # Two forecasts differ at most times, but may agree at the ones that are read.
        repeated = self._counts > 1
        if repeated.any():
            _, member, level = np.unravel_index(repeated.argmax(), repeated.shape)
            times = np.flatnonzero(repeated[:, member, level])
            count = min(len(times), max(1, PROBE_CELLS // prod(self.grid.shape)), 64)
            spread = times[np.linspace(0, len(times) - 1, count).astype(int)]
            self._assemble([spread, np.array([member]), np.array([level])])

    def read(self, *positions: np.ndarray) -> np.ndarray:
        """Read the maps at ascending positions along the variable's axes; NaN where it has none.

        Positions of rows and of columns may follow, if the variable `_can_read_cells`.
        """
        positions, cells = positions[: len(self.labels)], positions[len(self.labels) :]
        given = dict(zip(self.labels, positions, strict=True))
        if LEAD in given:
            given["time"] = (given["time"][:, None] * len(self.labels[LEAD]) + given[LEAD]).ravel()
        maps = self._assemble([given.get(axis, _ONLY) for axis in AXES], cells)
        return maps.reshape(*map(len, positions), *maps.shape[-2:])

    def _assemble(
        self, positions: list[np.ndarray], cells: Sequence[np.ndarray] = ()
    ) -> np.ndarray:
        """Put together (time, member, level, row, column), from each field that has a part."""
        wanted = [axis[at] for axis, at in zip(self.axes, positions, strict=True)]
        shape = (*map(len, wanted), *(map(len, cells) if cells else self.grid.shape))
        given_by: dict[tuple, tuple[StoredField, int]] = {}  # a field, and the position of a time
        starts = np.searchsorted(wanted[0], self.spans[:, 0])
        stops = np.searchsorted(wanted[0], self.spans[:, 1], "right")
        indices = np.flatnonzero(starts < stops).tolist()
        result = np.empty(shape, np.float32)
        for index in indices:
            held, places = self._locate(index, wanted)
            if not all(map(len, held)):
                continue
            field, mask = self.fields[index], self.masks[index]
            maps = field.read_cells(*held, *cells) if cells else self._maps(index, held)
            is_there = np.ones(maps.shape[:3], bool) if mask is None else mask[np.ix_(*held)]
            is_all = maps.shape == shape and all(len({*at}) == len(at) for at in places)
            if is_all and len(indices) == 1 and is_there.all():  # No copy is needed.
                times, members, levels = (as_slice(np.argsort(at)) for at in places)
                return maps[times][:, members][:, :, levels]
            for time, member, height in np.argwhere(is_there).tolist():
                place = places[0][time], places[1][member], places[2][height]
                values = maps[time, member, height]
                source = field, held[0][time]
                if place not in given_by:
                    result[place], given_by[place] = values, source
                else:
                    level = wanted[2][place[2]] if "level" in self.labels else None
                    pair = given_by[place], source
                    _compare(result[place], values, pair, Channel(self.name, level))
                    np.copyto(result[place], values, where=np.isnan(result[place]))
        for place in set(np.ndindex(result.shape[:3])) - given_by.keys():
            result[place] = np.nan
        return result

    def _locate(self, index: int, wanted: list[np.ndarray]) -> Iterator[tuple[np.ndarray, ...]]:
        """Return a field's positions of the wanted labels by axis, and their places among those."""
        if index not in self._orders:
            self._orders[index] = [np.argsort(labels, kind="stable") for labels in self.held[index]]
        return zip(*map(_matches, self.held[index], self._orders[index], wanted), strict=True)

    def _maps(self, index: int, held: Sequence[np.ndarray]) -> np.ndarray:
        """Read a field's maps at these positions, and bring them to the grid."""
        field = self.fields[index]
        maps = field.read(*held)
        if not field.grid.matches(self.grid):
            change = regridder(field.grid, self.grid, self.name)
            lands = [
                land for land in self.lands if change.is_at_sea and land.grid.matches(field.grid)
            ]
            maps = change(maps, lands[0].read(_ONLY, _ONLY, _ONLY)[0, 0, 0] if lands else None)
        return maps


def _matches(
    labels: np.ndarray, order: np.ndarray, wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ascending positions of the wanted labels, and their places among the wanted."""
    first, stop = (
        np.searchsorted(labels, wanted, "left", order),
        np.searchsorted(labels, wanted, "right", order),
    )
    places = np.repeat(np.arange(len(wanted)), stop - first)
    held = order[np.arange(len(places)) + (stop - (stop - first).cumsum())[places]]
    return np.sort(held), places[held.argsort()]


def _compare(
    first: np.ndarray,
    second: np.ndarray,
    pair: tuple[tuple[StoredField, int], ...],
    channel: Channel,
) -> None:
    """Refuse two maps that differ by more than their packing. `pair` has their fields and times."""
    both = np.isfinite(first) & np.isfinite(second)
    if not both.any():
        return
    first, second = first[both], second[both]
    # A float file of ERA5 still carries the 16-bit packing of the GRIB it was made from.
    rounding = np.ptp(first) / 2**15 + np.abs(first).max() * 1e-6
    packing = sum(_packing(field) for field, _ in pair)
    if (difference := np.abs(first - second).max()) <= packing + rounding:
        return
    (field, time), _ = pair
    when = f" at {format_time(field.labels['time'][time])}" if "time" in field.labels else ""
    are_runs = any(field.has_leads for field, _ in pair)
    source, other = (
        f"{field} (the forecast from {format_time(field.starts[time])})"
        if field.starts is not None and are_runs
        else str(field)
        for field, time in pair
    )
    where = f"{source} and {other} disagree"
    if source == other:
        where = f"{source} has two maps that disagree"
    raise WeatherZooError(
        f"{where} about {channel}{when}, by up to {difference:.4g}. Give only one of them."
    )


def _packing(field: StoredField) -> float:
    """Return the step between the values that a field's file can hold, in ERA5's units."""
    return field.packing * field.unit.scale


def _mask(field: StoredField) -> np.ndarray | None:
    """Mark the maps (time, member, level) that are real, in a dataset that was assembled before."""
    if (coverage := field.coverage) is None:
        return None
    shared = {axis: labels for axis, labels in field.labels.items() if axis in coverage.dims}
    coverage = coverage.any([axis for axis in coverage.dims if axis not in shared])
    coverage = coverage.reindex(shared, fill_value=True)
    mask = coverage.expand_dims([axis for axis in AXES if axis not in shared]).transpose(*AXES)
    return np.broadcast_to(mask.values, [len(field.labels.get(axis, _ONLY)) for axis in AXES])
