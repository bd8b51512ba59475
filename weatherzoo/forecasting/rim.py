"""The outer cells of a regional grid, through which the weather flows in."""

import numpy as np

from weatherzoo.domain.grid import TOLERANCE, Grid
from weatherzoo.errors import WeatherZooError


def rim(grid: Grid) -> np.ndarray:
    """True within a tenth of the shorter side from each open edge. A globe has no such edge."""
    width = max(1, round(min(grid.shape) / 10))
    mask = np.zeros(grid.shape, bool)
    north, south = grid.latitude_edges()[[0, -1]]
    mask[:width] |= north < 90 - TOLERANCE
    mask[-width:] |= south > -90 + TOLERANCE
    if not grid.wraps:
        mask[:, :width] = mask[:, -width:] = True
    return mask


def check_boundary(grid: Grid) -> None:
    """Refuse a grid on which taking the rim from the data makes no sense."""
    if not rim(grid).any():
        raise WeatherZooError("The model is global, so it has no rim. Leave out --boundary.")
    if rim(grid).all():
        raise WeatherZooError(f"The grid {grid} is all rim. Leave out --boundary.")


def interior(grid: Grid) -> str:
    """The area inside the rim, as N,W,S,E."""
    inside = ~rim(grid)
    latitude = np.array(grid.latitude)[inside.any(1)]
    longitude = np.array(grid.longitude)[inside.any(0)]
    corners = latitude[0], longitude[0], latitude[-1], longitude[-1]
    return ",".join(f"{corner:.7g}" for corner in corners)
