"""Maps on the parent's grid, brought to the new one."""

import numpy as np
import torch
from torch import Tensor

from weatherzoo.data.regrid import regridder
from weatherzoo.domain.grid import TOLERANCE, Grid
from weatherzoo.errors import WeatherZooError


def move_maps(maps: Tensor, old: Grid, new: Grid, name: str = "") -> Tensor:
    """(..., latitude, longitude). Points that both grids have keep their values."""
    if old.matches(new):
        return maps
    return torch.from_numpy(regridder(old, new, name)(maps.numpy()))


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
