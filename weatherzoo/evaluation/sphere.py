"""Positions, distances, means and extremes on the sphere."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from weatherzoo.domain.grid import Grid
from weatherzoo.errors import WeatherZooError

RADIUS_KM = 6371

Position = str | Sequence[float]  # latitude and longitude, in degrees


def parse_position(position: Position) -> tuple[float, float]:
    try:
        parts = position.split(",") if isinstance(position, str) else position
        latitude, longitude = map(float, parts)
        if abs(latitude) <= 90 and abs(longitude) <= 360:
            return latitude, longitude
    except (ValueError, TypeError):
        pass
    raise WeatherZooError(
        f"'{position}' is not a position. Write latitude,longitude, like -17,120."
    )


def distances(grid: Grid, latitude: float, longitude: float) -> np.ndarray:
    """Each cell's great-circle distance from a point, in km."""
    rows, point = np.deg2rad(grid.latitude)[:, None], np.deg2rad(latitude)
    apart = np.deg2rad(np.subtract(grid.longitude, longitude))
    cosine = np.sin(rows) * np.sin(point) + np.cos(rows) * np.cos(point) * np.cos(apart)
    return RADIUS_KM * np.arccos(cosine.clip(-1, 1))


def area_mean(values: np.ndarray, grid: Grid) -> float:
    """A map's mean, weighted by area, over the cells that have a value."""
    weights = grid.area_weights()[:, None] * ~np.isnan(values)
    return np.nansum(weights * values) / weights.sum() if weights.any() else np.nan


def local_maxima(values: np.ndarray, grid: Grid) -> np.ndarray:
    """True where none of the eight neighbours is higher, and one is lower. Edges never count."""
    padded = np.pad(_widen(values, grid), [(1, 1), (0, 0)], constant_values=np.nan)
    rows, columns = values.shape
    highest, flat = np.ones(values.shape, bool), np.ones(values.shape, bool)
    for down, along in product(range(3), repeat=2):
        neighbour = padded[down : down + rows, along : along + columns]
        highest &= values >= neighbour
        flat &= values == neighbour
    return highest & ~flat


def _widen(values: np.ndarray, grid: Grid) -> np.ndarray:
    """With one more column on each side: the neighbour round the globe, or else NaN."""
    if grid.wraps:
        return np.pad(values, [(0, 0), (1, 1)], "wrap")
    return np.pad(values, [(0, 0), (1, 1)], constant_values=np.nan)
