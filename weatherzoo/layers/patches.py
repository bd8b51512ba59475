"""From fields to tokens and back, in 2D and 3D. A patch is flattened as (field, *cell)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from weatherzoo.layers.block import Style
from weatherzoo.layers.kernels import Linear, by_rows
from weatherzoo.layers.padding import count_cells, crop, pad


class PatchEmbedding(Linear):
    """(batch, field, *grid) -> (batch, *tokens, dim)."""

    def __init__(self, fields: int, dim: int, patch: Sequence[int], style: Style) -> None:
        super().__init__(fields * math.prod(patch), dim)
        self.patch, self.style = tuple(patch), style

    def forward(self, x: Tensor) -> Tensor:
        x = pad(x, self.patch, self.style)
        rank = len(self.patch)
        for axis, extent in enumerate(self.patch):
            x = x.unflatten(2 + 2 * axis, (-1, extent))
        tokens, cells = range(2, 2 + 2 * rank, 2), range(3, 2 + 2 * rank, 2)
        patches = x.permute(0, *tokens, 1, *cells)
        return by_rows(self._embed, patches, axis=rank - 1, to_axis=-3)

    def _embed(self, patches: Tensor) -> Tensor:
        return super().forward(patches.flatten(1 + len(self.patch)))


class PatchRecovery(Linear):
    """Token grids (batch, *tokens, width) that make up `dim` together -> (batch, field, *grid)."""

    def __init__(
        self, dim: int, fields: int, patch: Sequence[int], grid: Sequence[int], style: Style
    ) -> None:
        super().__init__(dim, fields * math.prod(patch))
        self.fields, self.patch, self.grid, self.style = fields, tuple(patch), tuple(grid), style
        counts = count_cells(grid, patch)
        self.padded = [count * extent for count, extent in zip(counts, patch, strict=True)]

    def forward(self, *parts: Tensor) -> Tensor:
        x = by_rows(self._recover, *parts, axis=-3, to_axis=-4)
        return crop(x.reshape(-1, self.fields, *self.padded), self.grid, self.style)

    def _recover(self, *parts: Tensor) -> Tensor:
        rank = len(self.patch)
        x = super().forward(torch.cat(parts, -1)).unflatten(-1, (self.fields, *self.patch))
        token_then_cell = [
            axis for token in range(1, 1 + rank) for axis in (token, token + rank + 1)
        ]
        return x.permute(0, 1 + rank, *token_then_cell)
