"""Regrid between latitude-longitude grids, with one small matrix of weights for each axis."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from math import prod

import numpy as np
import xarray as xr

from weatherzoo.data.assembly.annotations import holding_of, with_holding
from weatherzoo.data.assembly.lazy import as_slice, lazy_maps
from weatherzoo.data.physics.masks import placeholder_points
from weatherzoo.domain.area import Cut, corners, cut
from weatherzoo.domain.grid import TOLERANCE, Grid, cell_edges
from weatherzoo.domain.variable_table import LAND
from weatherzoo.domain.variables import long_name, lookup
from weatherzoo.errors import WeatherZooError

# The largest fraction of land in a cell that keeps a sea field. It is a little over half, so that
# rounding cannot decide for a cell that is exactly half land.
MOST_LAND = 0.501


def regrid(data: xr.Dataset, grid: Grid) -> xr.Dataset:
    """Regrid a canonical dataset lazily.

    If the new grid is a box of the data's own points, that box is cut out. Otherwise each axis is
    averaged by area where the new grid is coarser, and interpolated linearly where it is not. Soil
    type takes the nearest value, accumulations are always averaged, and sea fields use only the
    points that have a value.
    """
    source = Grid.of(data)
    coords = {"latitude": list(grid.latitude), "longitude": list(grid.longitude)}
    if source.matches(grid):
        return data.assign_coords(coords)
    if box := box_of(source, grid):
        return data.isel(latitude=box.rows, longitude=box.columns).assign_coords(coords)
    result = data.drop_dims(list(coords)).assign_coords(coords)
    for name, field in data.data_vars.items():
        if set(coords) <= set(field.dims):
            old = field.variable.transpose(..., *coords)
            land = data.variables[LAND] if LAND in data else None
            read = partial(_read, old, regridder(source, grid, str(name)), land)
            cells = max(prod(source.shape), prod(grid.shape))
            new = lazy_maps(old.dims, old.shape[:-2] + grid.shape, read, cells)
            new.attrs = field.attrs
            result[name] = with_holding(new, holding_of(old))
    return result


def box_of(source: Grid, grid: Grid) -> Cut | None:
    """Locate `grid` within `source`. Return None unless it is a box of `source`'s own points."""
    with suppress(WeatherZooError):
        if (box := cut(source, None if source.matches(grid) else corners(grid))).grid.matches(grid):
            return box
    return None


@dataclass(frozen=True)
class Regridder:
    """The weights that take one kind of variable from an old grid to a new one."""

    rows: np.ndarray  # (new, old + 2): the old grid gets an extra row for each pole
    columns: np.ndarray  # (new, old)
    pole: np.ndarray | None  # (new, new): from an outer row to the pole beside it
    is_at_sea: bool

    def __call__(self, maps: np.ndarray, land: np.ndarray | None = None) -> np.ndarray:
        """Regrid maps (…, latitude, longitude), and return them as float32.

        `land` is the old grid's land-sea mask. It keeps the values that a sea field has over land
        out of the coastal cells.
        """
        result = np.empty((*maps.shape[:-2], len(self.rows), len(self.columns)), np.float32)
        for index in np.ndindex(maps.shape[:-2]):
            gaps = ~np.isfinite(values := maps[index])
            result[index] = self._without(values, gaps, MOST_LAND if self.is_at_sea else 0.0)
            if self.is_at_sea and not gaps.any():
                # The land's values are placeholders, and stay only in cells that have no sea.
                dry = placeholder_points(values) | (False if land is None else land > 0.5)
                sea = self._without(values, dry, 1 - 1e-6)
                np.copyto(result[index], sea, "same_kind", ~np.isnan(sea))
        return result

    def _without(self, values: np.ndarray, gaps: np.ndarray, most_missing: float) -> np.ndarray:
        """Regrid one map from its points outside `gaps`.

        A new cell is NaN if more than the fraction `most_missing` of its weight lies in the gaps.
        """
        # Zero times NaN is NaN, so one gap would spread over the whole map.
        result = self._apply(np.where(gaps, 0, values))
        if gaps.any():
            missing = abs(self._apply(gaps))
            result /= np.where(missing > most_missing, np.nan, 1 - missing)
        return result

    def _apply(self, values: np.ndarray) -> np.ndarray:
        """Multiply one map by the weights of both axes, after adding a row for each pole."""
        values = values.astype(np.float64)
        poles = values[[0, -1]] if self.pole is None else values[[0, -1]] @ self.pole
        values = np.concatenate([poles[:1], values, poles[1:]])
        return np.linalg.multi_dot([self.rows, values, self.columns.T])


def _read(
    old: xr.Variable, change: Regridder, land: xr.Variable | None, *positions: np.ndarray
) -> np.ndarray:
    """Read a variable at some positions on its old grid, and regrid it."""
    mask = land.values if land is not None and change.is_at_sea else None
    return change(old[tuple(map(as_slice, positions))].values, mask)


def regridder(source: Grid, target: Grid, name: str) -> Regridder:
    """Return the `Regridder` that suits the named variable, from one grid to another."""
    known, kind = lookup(name), "scalar"
    if known is not None and known.is_accumulated:
        kind = "amount"
    elif known is not None and known.is_categorical:
        kind = "category"
    elif long_name(name).endswith("component_of_wind"):
        kind = "wind"
    elif known is not None and known.is_at_sea:
        kind = "sea"
    return _regridder(source, target, kind)


def is_finer(source: Grid, target: Grid) -> bool:
    """Tell whether `source` is at least as fine as `target` along both axes."""
    axes = (source.latitude, target.latitude), (source.longitude, target.longitude)
    return not any(_coarser(old, new) for old, new in axes)


@lru_cache(maxsize=8)
def _regridder(source: Grid, target: Grid, kind: str) -> Regridder:
    """Compute the weights for one kind of variable, or refuse a target that is not covered."""
    rows = _row_weights(source, target, kind)
    columns = _column_weights(source, target, kind)
    # Observed rain often ends at some latitude, and is masked beyond. Other fields must be whole.
    beyond = [np.isnan(weights).any(1) for weights in (rows, columns)]
    if any(is_beyond.all() if kind == "amount" else is_beyond.any() for is_beyond in beyond):
        raise WeatherZooError(
            f"The data is on {source}, which does not cover {target}. "
            "Regridding does not extrapolate: give data for the whole area."
        )
    pole = None
    if kind != "category" and (rows[:, [0, -1]] > 0).any():
        # A scalar has one value at a pole. A wind's components there vary as a wave in longitude.
        angle = np.deg2rad(np.subtract.outer(source.longitude, source.longitude))
        pole = (2 * np.cos(angle) if kind == "wind" else np.ones_like(angle)) / len(angle)
    return Regridder(rows, columns, pole, kind == "sea")


def _row_weights(source: Grid, target: Grid, kind: str) -> np.ndarray:
    """Compute the weights (new row, old row + 2 poles). A new row outside the old grid is NaN."""
    # The latitudes are negated, so that they ascend.
    old, new = -np.array(source.latitude), -np.array(target.latitude)
    old_edges, new_edges = -source.latitude_edges(), -target.latitude_edges()
    ends = old[[0, -1]]
    # The rows stop short of a pole by at most one step, as on a Gaussian grid or Aurora's.
    next_rows = np.pad(old, 1, mode="reflect", reflect_type="odd")[[0, -1]]
    beside_pole = source.wraps & (abs(next_rows) > 90 - TOLERANCE) & (abs(ends) < 90)
    ends = np.where(beside_pole, [-90, 90], ends)
    inside = (new >= ends[0] - TOLERANCE) & (new <= ends[1] + TOLERANCE)
    beyond_cells = (new_edges[1:] <= old_edges[0] + TOLERANCE) | (
        new_edges[:-1] >= old_edges[-1] - TOLERANCE
    )
    if _averages(kind, target.latitude, source.latitude) and not beyond_cells[inside].any():
        old_sines, new_sines = np.sin(np.deg2rad(old_edges)), np.sin(np.deg2rad(new_edges))
        areas = _overlaps(old_sines, new_sines[:-1], new_sines[1:])
        return np.where(inside[:, None], np.pad(areas, [(0, 0), (1, 1)]), np.nan)
    # Where there is no pole, the added row lies outside the grid and gets no weight.
    ends = np.where(beside_pole, ends, ends + np.array([-1, 1]))
    weights = _interpolation(np.concatenate([ends[:1], old, ends[1:]]), new, kind == "category")
    return np.where(inside[:, None], weights, np.nan)


def _column_weights(source: Grid, target: Grid, kind: str) -> np.ndarray:
    """Compute the weights (new column, old column). A new column outside the old grid is NaN."""
    old, new = np.array(source.longitude), np.array(target.longitude)
    edges = cell_edges(new)
    # Each new column is turned to lie east of the first old one, with its edges.
    turns = (new - old[0] + TOLERANCE) // 360 * 360
    new, west, east = new - turns, edges[:-1] - turns, edges[1:] - turns
    if source.wraps:
        old = np.concatenate([old + turn for turn in (-360, 0, 360)])
    if _averages(kind, target.longitude, source.longitude):
        weights = _overlaps(cell_edges(old), west, east)
    else:
        weights = _interpolation(old, new, kind == "category")
    weights[new > old[-1] + TOLERANCE] = np.nan
    return weights.reshape(len(new), -1, len(source.longitude)).sum(1)


def _averages(kind: str, new: tuple[float, ...], old: tuple[float, ...]) -> bool:
    """Tell whether an axis is averaged by area, and not interpolated, for this kind of variable."""
    if kind == "amount" and min(len(new), len(old)) > 1:
        return True  # so that the total over any area is kept
    return kind != "category" and _coarser(new, old)


def _coarser(axis: tuple[float, ...], other: tuple[float, ...]) -> bool:
    """Tell whether an axis's mean spacing is more than 1% wider than the other's."""
    if min(len(axis), len(other)) < 2:
        return False
    return bool(np.ptp(axis) / (len(axis) - 1) > 1.01 * np.ptp(other) / (len(other) - 1))


def _overlaps(old_edges: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the fraction of each new cell that each old cell takes up, as (new, old)."""
    lengths = np.diff(np.clip(old_edges, starts[:, None], ends[:, None]))
    return lengths / lengths.sum(1, keepdims=True).clip(1e-300)


def _interpolation(old: np.ndarray, new: np.ndarray, nearest: bool) -> np.ndarray:
    """Return the weights (new, old) of linear interpolation, or of the nearest neighbour."""
    position = np.interp(new, old, np.arange(len(old)))
    closest = np.floor(position + 0.5).astype(int)
    position = np.where(nearest | (abs(old[closest] - new) <= TOLERANCE), closest, position)
    return np.maximum(1 - abs(position[:, None] - np.arange(len(old))), 0)
