"""Bring maps and tables from the parent's grid to the adapted model's."""

import numpy as np
import torch
from torch import Tensor

from weatherzoo.data.physics.regrid import regridder
from weatherzoo.domain.grid import TOLERANCE, Grid
from weatherzoo.errors import WeatherZooError
from weatherzoo.models.roles import OnTokens


def move_maps(maps: Tensor, old: Grid, new: Grid, name: str = "") -> Tensor:
    """Regrid maps (..., latitude, longitude). Points that both grids have keep their values.

    `name` is the variable, which decides the method: soil types, for example, are not averaged.
    """
    if old.matches(new):
        return maps
    return torch.from_numpy(regridder(old, new, name)(maps.numpy()))


def token_shares(old: OnTokens, before: Grid, new: OnTokens, after: Grid) -> tuple[Tensor, Tensor]:
    """Return the weights that interpolate linearly from the old tokens' centres to the new.

    The first matrix is (new row, old row), and the second (new column, old column). A new token
    beyond the old ones takes the outermost, except in longitude on a global grid, which wraps.
    """
    south = -_degrees(before.latitude, old.rows), -_degrees(after.latitude, new.rows)
    theirs, ours = _degrees(before.longitude, old.columns), _degrees(after.longitude, new.columns)
    west = theirs.mean() - 180
    return _shares(*south), _shares(theirs, (ours - west) % 360 + west, before.wraps)


def _degrees(coordinates: tuple[float, ...], cells: np.ndarray) -> np.ndarray:
    """Convert fractional cell indices to degrees, extrapolating past the last cell."""
    last = len(coordinates) - 1
    spacing = coordinates[last] - coordinates[last - 1] if last else 1e-6
    return np.interp(cells, range(last + 1), coordinates) + spacing * (cells - last).clip(0)


def _shares(old: np.ndarray, new: np.ndarray, wraps: bool = False) -> Tensor:
    """Return the matrix (new, old) of linear interpolation between two sets of coordinates."""
    shares = [np.interp(new, old, unit, period=360 if wraps else None) for unit in np.eye(len(old))]
    # Rounding lets a token keep its vector exactly, also where a file rounded the coordinates.
    return torch.tensor(np.stack(shares, 1).round(3), dtype=torch.float32)


def covers(old: Grid, new: Grid) -> bool:
    """Tell whether maps on the `old` grid can be regridded to the whole of the `new` one."""
    try:
        return old.matches(new) or bool(regridder(old, new, ""))
    except WeatherZooError:
        return False


def is_cut_out(old: Grid, new: Grid) -> bool:
    """Tell whether `new` has the same points as `old`, or as a box within it."""
    rows = abs(np.subtract.outer(new.latitude, old.latitude))
    columns = abs((np.subtract.outer(new.longitude, old.longitude) + 180) % 360 - 180)
    return all(
        gaps.min(1).max() <= TOLERANCE and (np.diff(gaps.argmin(1)) % gaps.shape[1] == 1).all()
        for gaps in (rows, columns)
    )
