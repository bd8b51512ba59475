"""Maps on the parent's grid, brought to the new one."""

import numpy as np
import torch
from torch import Tensor

from weatherzoo.data.physics.regrid import regridder
from weatherzoo.domain.grid import TOLERANCE, Grid
from weatherzoo.errors import WeatherZooError
from weatherzoo.models.roles import OnTokens


def move_maps(maps: Tensor, old: Grid, new: Grid, name: str = "") -> Tensor:
    """(..., latitude, longitude). Points that both grids have keep their values."""
    if old.matches(new):
        return maps
    return torch.from_numpy(regridder(old, new, name)(maps.numpy()))


def token_shares(old: OnTokens, before: Grid, new: OnTokens, after: Grid) -> tuple[Tensor, Tensor]:
    """Linear interpolation between tokens' centres: (new row, old row), and the same for columns.

    Beyond the old tokens the outermost one stands in, but a global longitude goes round.
    """
    south = -_degrees(before.latitude, old.rows), -_degrees(after.latitude, new.rows)
    theirs, ours = _degrees(before.longitude, old.columns), _degrees(after.longitude, new.columns)
    west = theirs.mean() - 180
    return _shares(*south), _shares(theirs, (ours - west) % 360 + west, before.wraps)


def _degrees(coordinates: tuple[float, ...], cells: np.ndarray) -> np.ndarray:
    """At indices with fractions, which go on at the last spacing past the last cell."""
    last = len(coordinates) - 1
    spacing = coordinates[last] - coordinates[last - 1] if last else 1e-6
    return np.interp(cells, range(last + 1), coordinates) + spacing * (cells - last).clip(0)


def _shares(old: np.ndarray, new: np.ndarray, wraps: bool = False) -> Tensor:
    shares = [np.interp(new, old, one, period=360 if wraps else None) for one in np.eye(len(old))]
    # Rounding lets a token keep its vector exactly, also where a file rounded the coordinates.
    return torch.tensor(np.stack(shares, 1).round(3), dtype=torch.float32)


def covers(old: Grid, new: Grid) -> bool:
    try:
        return old.matches(new) or bool(regridder(old, new, ""))
    except WeatherZooError:
        return False


def is_cut_out(old: Grid, new: Grid) -> bool:
    """Whether `new` is the whole or a box of `old`."""
    rows = abs(np.subtract.outer(new.latitude, old.latitude))
    columns = abs((np.subtract.outer(new.longitude, old.longitude) + 180) % 360 - 180)
    return all(
        gaps.min(1).max() <= TOLERANCE and (np.diff(gaps.argmin(1)) % gaps.shape[1] == 1).all()
        for gaps in (rows, columns)
    )
