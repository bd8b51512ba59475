"""Embed patches of fields as tokens, and recover fields from tokens.

A flat grid is handled as a volume of one level.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from weatherzoo.layers.conventions import Style
from weatherzoo.layers.tuning.compiling import compilable
from weatherzoo.layers.tuning.pieces import Recomputable, by_rows, recomputed
from weatherzoo.layers.tuning.products import Linear, linear


class _PatchProjection(Recomputable):
    """A linear map between patches and tokens.

    It is not an `nn.Linear`, because adapters such as LoRA would then mistake its input for tokens.
    """

    def __init__(self, inputs: int, outputs: int, patch: Sequence[int], style: Style) -> None:
        super().__init__()
        start = Linear(inputs, outputs)
        self.weight, self.bias = start.weight, start.bias
        self.patch, self.style, self.is_flat = tuple(patch), style, len(patch) == 2
        self.extents = dict(zip("kij", (1, *patch)[-3:], strict=True))  # levels, rows, columns


class PatchEmbedding(_PatchProjection):
    """Cut fields into patches, and project each patch to a token of width `dim`.

    It takes one or more stacks ``(batch, field, *grid)`` with `fields` fields in all, and returns
    ``(batch, *tokens, dim)``.
    """

    def __init__(self, fields: int, dim: int, patch: Sequence[int], style: Style) -> None:
        super().__init__(fields * math.prod(patch), dim, patch, style)

    @compilable
    @recomputed
    def forward(self, *parts: Tensor) -> Tensor:
        x = pad(torch.cat(parts, 1) if len(parts) > 1 else parts[0], self.patch, self.style)
        patches = rearrange(
            x.unsqueeze(2) if self.is_flat else x,
            "batch field (level k) (lat i) (lon j) -> batch level lat lon field k i j",
            **self.extents,
        )
        tokens = self._embed(patches)
        return tokens.squeeze(1) if self.is_flat else tokens

    @by_rows(axis=2, to_axis=2)
    def _embed(self, patches: Tensor) -> Tensor:
        values = rearrange(patches, "... field k i j -> ... (field k i j)")
        return linear(values, self.weight, self.bias)


class PatchRecovery(_PatchProjection):
    """Project each token to a patch of values, and join the patches into fields.

    It takes one or more grids ``(batch, *tokens, width)`` whose widths add up to `dim`, and returns
    ``(batch, field, *grid)``.
    """

    def __init__(
        self, dim: int, fields: int, patch: Sequence[int], grid: Sequence[int], style: Style
    ) -> None:
        super().__init__(dim, fields * math.prod(patch), patch, style)
        self.fields, self.grid = fields, tuple(grid)

    @compilable
    def forward(self, *parts: Tensor) -> Tensor:
        x = rearrange(
            self._recover(*(part.unsqueeze(1) if self.is_flat else part for part in parts)),
            "batch field level k lat i lon j -> batch field (level k) (lat i) (lon j)",
        )
        return crop(x.squeeze(2) if self.is_flat else x, self.grid, self.style)

    @by_rows(axis=2, to_axis=4)
    @recomputed
    def _recover(self, *parts: Tensor) -> Tensor:
        return rearrange(
            linear(torch.cat(parts, -1), self.weight, self.bias),
            "batch level lat lon (field k i j) -> batch field level k lat i lon j",
            **self.extents,
        )


class OverlappingEmbedding(_PatchProjection):
    """Embed patches of a flat grid as tokens, where each patch includes the next one's first row.

    A grid from pole to pole, such as 721 rows, then needs no padding. This is a convolution, but it
    is written as a matrix product because cuDNN's convolution would round to TF32.
    """

    def __init__(self, fields: int, dim: int, patch: Sequence[int], style: Style) -> None:
        self.kernel = (patch[0] + 1, patch[1])
        super().__init__(fields * math.prod(self.kernel), dim, patch, style)

    @compilable
    @recomputed
    def forward(self, *parts: Tensor) -> Tensor:
        x = pad(torch.cat(parts, 1), self.patch[1:], self.style)
        rows, _ = count_overlapping(x.shape[-2:], self.patch)
        if missing := rows * self.patch[0] + 1 - x.shape[-2]:
            x = F.pad(x, (0, 0, 0, missing))
        patches = F.unfold(x, self.kernel, stride=self.patch)
        values = rearrange(patches, "batch value (lat lon) -> batch lat lon value", lat=rows)
        return linear(values.contiguous(), self.weight, self.bias)


class OverlappingRecovery(_PatchProjection):
    """Recover fields (batch, field, lat, lon) from tokens (batch, lat, lon, dim).

    The patches overlap as in `OverlappingEmbedding`. A row that two share gets their sum.
    """

    def __init__(
        self, dim: int, fields: int, patch: Sequence[int], grid: Sequence[int], style: Style
    ) -> None:
        self.kernel, self.grid = (patch[0] + 1, patch[1]), tuple(grid)
        super().__init__(dim, fields * math.prod(self.kernel), patch, style)
        self.bias = nn.Parameter(torch.zeros(fields))

    @compilable
    @recomputed
    def forward(self, x: Tensor) -> Tensor:
        covered = x.shape[1] * self.patch[0] + 1, x.shape[2] * self.patch[1]
        patches = rearrange(linear(x, self.weight), "batch lat lon value -> batch value (lat lon)")
        maps = F.fold(patches, covered, self.kernel, stride=self.patch) + self.bias[:, None, None]
        return crop(maps[:, :, : self.grid[0]], self.grid[1:], self.style)


def count_overlapping(grid: Sequence[int], patch: Sequence[int]) -> tuple[int, ...]:
    """Return the rows and columns of tokens that `OverlappingEmbedding` makes of a grid."""
    return count_cells((max(1, grid[0] - 1), grid[1]), patch)


def count_cells(shape: Sequence[int], cell: Sequence[int]) -> tuple[int, ...]:
    """Return how many cells of size `cell` cover each axis of `shape`, rounded up."""
    return tuple(-(-size // extent) for size, extent in zip(shape, cell, strict=True))


def pad(x: Tensor, cell: Sequence[int], style: Style, longitude_axis: int = -1) -> Tensor:
    """Pad a tensor's grid axes up to whole multiples of `cell`, by the style's convention.

    The last grid axis is `longitude_axis`, which must be negative.
    """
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
    """Remove the padding that `pad` added, so that the grid axes have the size `shape` again."""
    for back, size in enumerate(reversed(shape)):
        axis = longitude_axis - back
        x = x.narrow(axis, style.conventions.margins(size, x.shape[axis])[0], size)
    return x
