"""From fields to tokens and back. A flat grid is handled as a volume of one level."""

import math
from collections.abc import Sequence

import torch
from einops import rearrange
from torch import Tensor

from weatherzoo.layers.padding import crop, pad
from weatherzoo.layers.style import Style
from weatherzoo.layers.tuning.pieces import Recomputable, by_rows, recomputed
from weatherzoo.layers.tuning.products import Linear, linear


class _PatchProjection(Recomputable):
    """A linear map between patches and tokens.

    It is not an `nn.Linear`, since adapters such as LoRA would take its input for one of tokens.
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
