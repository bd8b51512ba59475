"""Interpolate bilinearly from a grid to places, such as stations."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from weatherzoo.domain.grid import TOLERANCE, Grid
from weatherzoo.errors import WeatherZooError, refuse

log = logging.getLogger(__name__)


class Corners(NamedTuple):
    """The four grid points round each place, and their weights. Each array is (place, 4)."""

    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray


def covered(grid: Grid, latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    """Tell which of a table's places the grid covers. Warn if some are outside, refuse if all."""
    if not (inside := covers(grid, latitude, longitude)).any():
        raise WeatherZooError(f"The grid is {grid}, and all of the table's places lie outside it.")
    if not inside.all():
        outside = len(np.unique((latitude + 1j * longitude)[~inside]))
        log.warning("%d of the table's places lie outside %s, and are left out.", outside, grid)
    return inside


def covers(grid: Grid, latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    """Tell for each latitude and longitude whether it can be interpolated from the grid."""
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
    """Return the longitudes, and the grid's columns, in degrees east of the first column.

    On a global grid, the first column is repeated at 360°.
    """
    west = grid.longitude[0]
    along = np.array(grid.longitude) - west
    if grid.wraps:
        along = np.append(along, 360)
    return (longitude - west + TOLERANCE) % 360 - TOLERANCE, along


def corners_of(grid: Grid, places: Sequence[tuple[float, float]] | np.ndarray) -> Corners:
    """Find the points and weights that interpolate bilinearly to each (latitude, longitude).

    A global grid is interpolated across its seam. A place outside the grid is refused.
    """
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
    """Return the two indices round each value on an ascending axis, and their weights."""
    index = np.interp(values, axis, np.arange(len(axis))).round(6)
    share = index % 1
    return np.c_[np.floor(index), np.ceil(index)].astype(int), np.c_[1 - share, share]
