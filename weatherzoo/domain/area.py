"""A box of latitudes and longitudes, and the part of a grid that lies in it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from weatherzoo.domain.grid import TOLERANCE, Grid
from weatherzoo.errors import WeatherZooError

Area = str | Sequence[float]


class Cut(NamedTuple):
    """The rows and columns of a grid that lie in a box, and the grid that they form."""

    rows: slice
    columns: slice | np.ndarray  # an array only where the box crosses the edge of a global grid
    grid: Grid


def cut(grid: Grid, area: Area | None) -> Cut:
    """Select the cells of a grid that lie in the box `N,W,S,E`, edges included.

    The box runs east from W, across 0° if need be. With no area, the whole grid is selected.
    """
    if area is None:
        return Cut(slice(None), slice(None), grid)
    north, west, south, east = parse_area(area)
    latitude, longitude = np.array(grid.latitude), np.array(grid.longitude)
    rows = np.flatnonzero((latitude <= north + TOLERANCE) & (latitude >= south - TOLERANCE))
    eastward = (longitude - west + TOLERANCE) % 360
    columns = np.flatnonzero(eastward <= _width(west, east) + 2 * TOLERANCE)
    if not (len(rows) and len(columns)):
        raise WeatherZooError(f"The area {area} (N,W,S,E) holds no point of the grid {grid}.")
    band = slice(rows[0], rows[-1] + 1)
    span: slice | np.ndarray = slice(columns[0], columns[-1] + 1)
    if (np.diff(columns) > 1).any():
        if not grid.wraps:
            raise WeatherZooError(
                f"The area {area} (N,W,S,E) cuts the grid {grid} in two. Are W and E swapped?"
            )
        span = columns[np.argsort(eastward[columns])]
    kept = longitude[span]
    kept = np.where(kept < kept[0], kept + 360, kept) - 360 * (kept[0] // 360)
    return Cut(band, span, Grid(tuple(latitude[band].tolist()), tuple(kept.tolist())))


def cells_in(grid: Grid, area: Area) -> np.ndarray:
    """Return a mask of shape (latitude, longitude) that is true for the cells in the box."""
    return contains(area, np.array(grid.latitude)[:, None], np.array(grid.longitude))


def format_area(area: Area) -> str:
    """Write a box as the text `N,W,S,E`."""
    return ",".join(f"{degrees:.7g}" for degrees in parse_area(area))


def _width(west: float, east: float) -> float:
    """Return the degrees of longitude from the western edge eastward to the eastern one."""
    return east - west if east >= west else (east - west) % 360


def contains(area: Area, latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    """Tell for each latitude and longitude whether it lies in the box or on its edge."""
    north, west, south, east = parse_area(area)
    is_between = (longitude - west + TOLERANCE) % 360 <= _width(west, east) + 2 * TOLERANCE
    return is_between & (latitude <= north + TOLERANCE) & (latitude >= south - TOLERANCE)


def enclosing(grid: Grid, area: Area) -> Area:
    """Widen a box by one cell, so that every place in it can be interpolated from the grid."""
    north, west, south, east = parse_area(area)
    rows, columns = (
        np.abs(np.diff(axis)).max(initial=0) - 3 * TOLERANCE
        for axis in (grid.latitude, grid.longitude)
    )
    east = west + _width(west, east) + columns
    return min(north + rows, 90), west - columns, max(south - rows, -90), east


def parse_area(area: Area) -> tuple[float, float, float, float]:
    """Read a box from text or four numbers, as north, west, south and east in degrees."""
    try:
        north, west, south, east = map(float, area.split(",") if isinstance(area, str) else area)
        if -90 <= south <= north <= 90 and abs(west) <= 720 and abs(east) <= 720:
            return north, west, south, east
    except (ValueError, TypeError):
        pass
    raise WeatherZooError(
        f"'{area}' is not an area. Write north,west,south,east in degrees, like 72,-25,34,45."
    )


def corners(grid: Grid) -> tuple[float, float, float, float]:
    """Return the box that a grid's points span, as north, west, south and east in degrees."""
    return grid.latitude[0], grid.longitude[0], grid.latitude[-1], grid.longitude[-1]


def rim(grid: Grid) -> np.ndarray:
    """Return a mask (latitude, longitude) of the cells that a regional model takes from outside.

    The rim is a tenth of the grid's shorter side wide, and runs along each edge that is neither a
    pole nor joined to the opposite edge. A global grid therefore has no rim.
    """
    width = max(1, round(min(grid.shape) / 10))
    mask = np.zeros(grid.shape, bool)
    north, south = grid.latitude_edges()[[0, -1]]
    mask[:width] |= north < 90 - TOLERANCE
    mask[-width:] |= south > -90 + TOLERANCE
    if not grid.wraps:
        mask[:, :width] = mask[:, -width:] = True
    return mask


def interior(grid: Grid) -> str:
    """Return the box inside a regional grid's rim, as the text `N,W,S,E`."""
    inside = ~rim(grid)
    latitude = np.array(grid.latitude)[inside.any(1)]
    longitude = np.array(grid.longitude)[inside.any(0)]
    return format_area((latitude[0], longitude[0], latitude[-1], longitude[-1]))
