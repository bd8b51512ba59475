"""The layers between a U-Net's stages: downsampling, upsampling and the join of a skip."""

from collections.abc import Sequence

import torch
from einops import rearrange
from torch import Tensor, nn

from weatherzoo.layers.conventions import Style
from weatherzoo.layers.patches import count_cells, crop, pad
from weatherzoo.layers.tuning.compiling import compilable
from weatherzoo.layers.tuning.pieces import Recomputable, by_rows, recomputed
from weatherzoo.layers.tuning.products import Linear


def halved(resolution: Sequence[int]) -> tuple[int, ...]:
    """Return the resolution after `Down`: half the rows and columns, rounded up."""
    return (*resolution[:-2], *count_cells(resolution[-2:], (2, 2)))


class Down(Recomputable):
    """Merge 2 × 2 tokens of width `dim` into one of twice the width."""

    def __init__(self, dim: int, style: Style) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(4 * dim, style.epsilon)
        self.linear = Linear(4 * dim, 2 * dim, bias=False)
        self.style = style

    @compilable
    @recomputed
    def forward(self, x: Tensor) -> Tensor:
        x = pad(x, (2, 2), self.style, longitude_axis=-2)
        return self._merge(rearrange(x, "... (lat i) (lon j) dim -> ... lat lon i j dim", i=2, j=2))

    @by_rows(axis=-5, to_axis=-3)
    def _merge(self, x: Tensor) -> Tensor:
        return self.linear(self.norm(rearrange(x, "... lat lon i j dim -> ... lat lon (i j dim)")))


class Up(Recomputable):
    """Split each token of width 2 × `dim` into 2 × 2 tokens of width `dim`.

    The result is cropped to `resolution`, the grid that `Down` started from. With `mix`, a linear
    layer follows the norm.
    """

    def __init__(self, dim: int, resolution: Sequence[int], style: Style, mix: bool = True) -> None:
        super().__init__()
        self.expand = Linear(2 * dim, 4 * dim, bias=False)
        self.norm = nn.LayerNorm(dim, style.epsilon)
        self.mix = Linear(dim, dim, bias=False) if mix else None
        self.grid, self.style = tuple(resolution[-2:]), style

    @compilable
    def forward(self, x: Tensor) -> Tensor:
        x = rearrange(self._split(x), "... lat i lon dim -> ... (lat i) lon dim")
        return crop(x, self.grid, self.style, longitude_axis=-2).contiguous()

    @by_rows(axis=-3, to_axis=-4)
    @recomputed
    def _split(self, x: Tensor) -> Tensor:
        x = rearrange(self.expand(x), "... lat lon (i j dim) -> ... lat i (lon j) dim", i=2, j=2)
        return self.norm(x) if self.mix is None else self.mix(self.norm(x))


class JoinSkip(Recomputable):
    """Concatenate tokens and their skip connection, each of width `dim`, and project to `dim`."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.linear = Linear(2 * dim, dim)

    @compilable
    @by_rows(axis=-3, to_axis=-3)
    @recomputed
    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.linear(torch.cat([x, skip], -1))
