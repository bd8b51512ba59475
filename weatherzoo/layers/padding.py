"""Pad a grid until it divides into cells, and crop it back."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from weatherzoo.layers.style import Style


def count_cells(shape: Sequence[int], cell: Sequence[int]) -> tuple[int, ...]:
    return tuple(-(-size // extent) for size, extent in zip(shape, cell, strict=True))


def pad(x: Tensor, cell: Sequence[int], style: Style, longitude_axis: int = -1) -> Tensor:
    """Pad the `len(cell)` axes that end with `longitude_axis`, which counts from the back."""
    margins = [
        style.conventions.margins(x.shape[longitude_axis - back], extent)
        for back, extent in enumerate(reversed(cell))
    ]
    if style.wrap_longitude and style.conventions.padding == "wrap" and margins[0][1]:
        columns = x.shape[longitude_axis]
        first = torch.arange(margins[0][1], device=x.device) % columns
        x = torch.cat([x, x.index_select(longitude_axis, first)], longitude_axis)
        margins[0] = (0, 0)
    amounts = [0, 0] * (-1 - longitude_axis) + [side for margin in margins for side in margin]
    return F.pad(x, amounts) if any(amounts) else x


def crop(x: Tensor, shape: Sequence[int], style: Style, longitude_axis: int = -1) -> Tensor:
    """Undo `pad`."""
    for back, size in enumerate(reversed(shape)):
        axis = longitude_axis - back
        x = x.narrow(axis, style.conventions.margins(size, x.shape[axis])[0], size)
    return x
