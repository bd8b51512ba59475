"""Bilinear interpolation from a grid to places."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from weatherzoo.domain.grid import TOLERANCE, Grid
from weatherzoo.errors import WeatherZooError, refuse

log = logging.getLogger(__name__)


class Corners(NamedTuple):
    """The cells round each place. Each array is (place, 4)."""

    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray


def covered(grid: Grid, latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    """As `covers`, for a table's rows. Those outside the grid are reported, to be left out."""
    if not (inside := covers(grid, latitude, longitude)).any():
        raise WeatherZooError(f"The grid is {grid}, and all of the table's places lie outside it.")
    if not inside.all():
        outside = len(np.unique((latitude + 1j * longitude)[~inside]))
        log.warning("%d of the table's places lie outside %s, and are left out.", outside, grid)
    return inside


def covers(grid: Grid, latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    """For each place, whether the grid has cells round it."""
    eastward, along = _from_the_west(grid, longitude)
    # Between a global grid's outer row and the pole, that row is all there is.
    north, south = (
        edge if abs(edge) == 90 else row
        for edge, row in zip(
            grid.latitude_edges()[[0, -1]], np.take(grid.latitude, [0, -1]), strict=True
        )
    )
    inside = (eastward <= along[-1] + TOLERANCE) & (latitude <= north + TOLERANCE)
    return inside & (latitude >= south - TOLERANCE)


def _from_the_west(grid: Grid, longitude: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Degrees east of the first column: of some longitudes, and of the columns."""
    west = grid.longitude[0]
    along = np.append(grid.longitude, [west + 360] * grid.wraps) - west
    return (longitude - west + TOLERANCE) % 360 - TOLERANCE, along


def corners_of(grid: Grid, places: Sequence[tuple[float, float]] | np.ndarray) -> Corners:
    """For bilinear interpolation, which goes across the seam of a global grid."""
    latitude, longitude = np.array(places).T
    outside = ~covers(grid, latitude, longitude)
    refuse(
        f"The grid is {grid}, and these places (latitude first) lie outside it",
        [f"{place[0]:g},{place[1]:g}" for place in np.array(places)[outside]],
    )
    eastward, along = _from_the_west(grid, longitude)
    rows, row_weights = _neighbours(-latitude, -np.array(grid.latitude))
    columns, column_weights = _neighbours(eastward, along)
    return Corners(
        rows.repeat(2, 1),
        np.tile(columns % len(grid.longitude), 2),
        row_weights.repeat(2, 1) * np.tile(column_weights, 2),
    )


def _neighbours(values: np.ndarray, axis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two indices round each value on an ascending axis, and their weights."""
    index = np.interp(values, axis, np.arange(len(axis))).round(6)
    share = index % 1
    return np.c_[np.floor(index), np.ceil(index)].astype(int), np.c_[1 - share, share]
