"""From fields to tokens and back. A flat grid is handled as a volume of one level."""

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

    Adapters such as LoRA would take the input of an `nn.Linear` for tokens, so this class is none.
    """

    def __init__(self, inputs: int, outputs: int, patch: Sequence[int], style: Style) -> None:
        super().__init__()
        start = Linear(inputs, outputs)
        self.weight, self.bias = start.weight, start.bias
        self.patch, self.style, self.is_flat = tuple(patch), style, len(patch) == 2
        self.extents = dict(zip("kij", (1, *patch)[-3:], strict=True))  # levels, rows, columns


class PatchEmbedding(_PatchProjection):
    """Stacks (batch, field, *grid) that make up `fields` together -> (batch, *tokens, dim)."""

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
    """Token grids (batch, *tokens, width) that make up `dim` together -> (batch, field, *grid)."""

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
    """As `PatchEmbedding` on a flat grid, but a patch also takes the first row of the next.

    So a grid from pole to pole, whose rows are one more than a round number, needs no padding.
    This is a convolution, which is written out because cuDNN's would round to TF32.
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
    """Tokens (batch, lat, lon, dim) -> (batch, field, *grid). Shared rows get two patches' sum."""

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
    """The rows and columns of tokens that `OverlappingEmbedding` gives."""
    return count_cells((max(1, grid[0] - 1), grid[1]), patch)


def count_cells(shape: Sequence[int], cell: Sequence[int]) -> tuple[int, ...]:
    """How many cells cover each axis, the last one perhaps with padding."""
    return tuple(-(-size // extent) for size, extent in zip(shape, cell, strict=True))


def pad(x: Tensor, cell: Sequence[int], style: Style, longitude_axis: int = -1) -> Tensor:
    """Pad to whole cells the axes that end with `longitude_axis`, which counts from the back."""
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
