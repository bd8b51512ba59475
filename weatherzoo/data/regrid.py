"""From one latitude-longitude grid to another, with one small matrix of weights for each axis."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from math import prod

import numpy as np
import xarray as xr

from weatherzoo.data.annotations import holding_of, with_holding
from weatherzoo.data.lazy import as_slice, lazy_maps
from weatherzoo.domain.area import Cut, corners, cut
from weatherzoo.domain.grid import TOLERANCE, Grid
from weatherzoo.domain.variables import long_name, lookup
from weatherzoo.errors import WeatherZooError

MOST_LAND = 0.501  # of a cell that has a sea field; a little over half, so rounding cannot decide


def regrid(data: xr.Dataset, grid: Grid) -> xr.Dataset:
    """A canonical dataset on another grid, lazily.

    A box of the data's own points is cut out. Otherwise each axis is averaged by area where the
    new grid is coarser, and interpolated linearly where it is not. Soil type takes the nearest
    value, accumulations are always averaged, and sea fields use the points that have a value.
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
            read = partial(_read, old, regridder(source, grid, str(name)))
            cells = max(prod(source.shape), prod(grid.shape))
            new = lazy_maps(old.dims, old.shape[:-2] + grid.shape, read, cells)
            new.attrs = field.attrs
            result[name] = with_holding(new, holding_of(old))
    return result


def box_of(source: Grid, grid: Grid) -> Cut | None:
    """Where `grid` lies within `source`, if its points are a box of that grid's own."""
    with suppress(WeatherZooError):
        if (box := cut(source, None if source.matches(grid) else corners(grid))).grid.matches(grid):
            return box
    return None


@dataclass(frozen=True)
class Regridder:
    rows: np.ndarray  # (new, old), the old with a row added for each pole
    columns: np.ndarray  # (new, old)
    pole: np.ndarray | None  # (new, new): from an outer row to the pole beside it
    most_missing: float  # the share of a new cell that may be NaN, with the rest giving its value

    def __call__(self, maps: np.ndarray) -> np.ndarray:
        result = np.empty((*maps.shape[:-2], len(self.rows), len(self.columns)), np.float32)
        for index in np.ndindex(maps.shape[:-2]):
            gaps = ~np.isfinite(maps[index])
            # Zero times NaN is NaN, so one gap would spread over the whole map.
            result[index] = self._apply(np.where(gaps, 0, maps[index]))
            if gaps.any():
                missing = abs(self._apply(gaps))
                result[index] /= np.where(missing > self.most_missing, np.nan, 1 - missing)
        return result

    def _apply(self, values: np.ndarray) -> np.ndarray:
        values = values.astype(np.float64)
        poles = values[[0, -1]] if self.pole is None else values[[0, -1]] @ self.pole
        values = np.concatenate([poles[:1], values, poles[1:]])
        return np.linalg.multi_dot([self.rows, values, self.columns.T])


def _read(old: xr.Variable, regrid_maps: Regridder, *positions: np.ndarray) -> np.ndarray:
    return regrid_maps(old[tuple(map(as_slice, positions))].values)


def regridder(source: Grid, target: Grid, name: str) -> Regridder:
    """The way to take the named variable from one grid to the other."""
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
    """Whether no axis of `source` is coarser than that of `target`."""
    axes = (source.latitude, target.latitude), (source.longitude, target.longitude)
    return not any(_coarser(old, new) for old, new in axes)


@lru_cache(maxsize=8)
def _regridder(source: Grid, target: Grid, kind: str) -> Regridder:
    rows = _row_weights(source, target, kind)
    columns = _column_weights(source, target, kind)
    if rows is None or columns is None:
        raise WeatherZooError(
            f"The data is on {source}, which does not cover {target}. "
            "Regridding does not extrapolate: give data for the whole area."
        )
    pole = None
    if kind != "category" and rows[:, [0, -1]].any():
        # A scalar has one value at a pole. One wind there has components that go round as a wave.
        angle = np.deg2rad(np.subtract.outer(source.longitude, source.longitude))
        pole = (2 * np.cos(angle) if kind == "wind" else np.ones_like(angle)) / len(angle)
    return Regridder(rows, columns, pole, MOST_LAND if kind == "sea" else 0)


def _row_weights(source: Grid, target: Grid, kind: str) -> np.ndarray | None:
    # Negated, so that they ascend.
    old, new = -np.array(source.latitude), -np.array(target.latitude)
    old_edges, new_edges = -source.latitude_edges(), -target.latitude_edges()
    ends = old[[0, -1]]
    # The rows stop short of a pole by at most one step, as on a Gaussian grid or Aurora's.
    next_rows = np.pad(old, 1, mode="reflect", reflect_type="odd")[[0, -1]]
    beside_pole = source.wraps & (abs(next_rows) > 90 - TOLERANCE) & (abs(ends) < 90)
    ends = np.where(beside_pole, [-90, 90], ends)
    if new[0] < ends[0] - TOLERANCE or new[-1] > ends[1] + TOLERANCE:
        return None
    beyond_cells = (
        new_edges[1] <= old_edges[0] + TOLERANCE or new_edges[-2] >= old_edges[-1] - TOLERANCE
    )
    if _averages(kind, target.latitude, source.latitude) and not beyond_cells:
        areas = _overlaps(np.sin(np.deg2rad(old_edges)), np.sin(np.deg2rad(new_edges)))
        return np.pad(areas, [(0, 0), (1, 1)])
    ends = np.where(
        beside_pole, ends, ends + np.array([-1, 1])
    )  # where there is no pole, a row that gets no weight
    return _interpolation(np.concatenate([ends[:1], old, ends[1:]]), new, kind == "category")


def _column_weights(source: Grid, target: Grid, kind: str) -> np.ndarray | None:
    old, new = np.array(source.longitude), np.array(target.longitude)
    new = new - (new[0] - old[0] + TOLERANCE) // 360 * 360
    if source.wraps:
        old = np.concatenate([old + turn for turn in (-360, 0, 360, 720)])
    if new[-1] > old[-1] + TOLERANCE:
        return None
    if _averages(kind, target.longitude, source.longitude):
        weights = _overlaps(_edges(old), _edges(new))
    else:
        weights = _interpolation(old, new, kind == "category")
    return weights.reshape(len(new), -1, len(source.longitude)).sum(1)


def _averages(kind: str, new: tuple[float, ...], old: tuple[float, ...]) -> bool:
    if kind == "amount" and min(len(new), len(old)) > 1:
        return True  # so that the total over any area is kept
    return kind != "category" and _coarser(new, old)


def _coarser(one: tuple[float, ...], other: tuple[float, ...]) -> bool:
    if min(len(one), len(other)) < 2:
        return False
    return bool(np.ptp(one) / (len(one) - 1) > 1.01 * np.ptp(other) / (len(other) - 1))


def _edges(centres: np.ndarray) -> np.ndarray:
    extended = np.pad(centres, 1, mode="reflect", reflect_type="odd")
    return (extended[1:] + extended[:-1]) / 2


def _overlaps(old_edges: np.ndarray, new_edges: np.ndarray) -> np.ndarray:
    """The share of each new cell that each old cell takes up."""
    lengths = np.diff(np.clip(old_edges, new_edges[:-1, None], new_edges[1:, None]))
    return lengths / lengths.sum(1, keepdims=True)


def _interpolation(old: np.ndarray, new: np.ndarray, nearest: bool) -> np.ndarray:
    position = np.interp(new, old, np.arange(len(old)))
    closest = np.floor(position + 0.5).astype(int)
    position = np.where(nearest | (abs(old[closest] - new) <= TOLERANCE), closest, position)
    return np.maximum(1 - abs(position[:, None] - np.arange(len(old))), 0)
