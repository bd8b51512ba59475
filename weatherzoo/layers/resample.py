"""Halve and double a token grid's rows and columns, whatever axes come before them."""

from collections.abc import Sequence

from einops import rearrange
from torch import Tensor, nn

from weatherzoo.layers.block import Style
from weatherzoo.layers.kernels import Linear, by_rows
from weatherzoo.layers.padding import count_cells, crop, pad


def halved(resolution: Sequence[int]) -> tuple[int, ...]:
    return (*resolution[:-2], *count_cells(resolution[-2:], (2, 2)))


class Down(nn.Module):
    """Merge 2 × 2 tokens of width `dim` into one of twice the width."""

    def __init__(self, dim: int, style: Style) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(4 * dim)
        self.linear = Linear(4 * dim, 2 * dim, bias=False)
        self.style = style

    def forward(self, x: Tensor) -> Tensor:
        x = pad(x, (2, 2), self.style, longitude_axis=-2)
        x = rearrange(x, "... (lat i) (lon j) dim -> ... lat lon i j dim", i=2, j=2)
        return by_rows(lambda x: self.linear(self.norm(x.flatten(-3))), x, axis=-5, to_axis=-3)


class Up(nn.Module):
    """Split each token into 2 × 2 of width `dim`, on the grid that `Down` started from."""

    def __init__(self, dim: int, resolution: Sequence[int], style: Style) -> None:
        super().__init__()
        self.expand = Linear(2 * dim, 4 * dim, bias=False)
        self.norm = nn.LayerNorm(dim)
        self.mix = Linear(dim, dim, bias=False)
        self.grid, self.style = tuple(resolution[-2:]), style

    def forward(self, x: Tensor) -> Tensor:
        x = by_rows(self._split, x, axis=-3, to_axis=-4).flatten(-4, -3)
        return crop(x, self.grid, self.style, longitude_axis=-2).contiguous()

    def _split(self, x: Tensor) -> Tensor:
        x = rearrange(self.expand(x), "... lat lon (i j dim) -> ... lat i (lon j) dim", i=2, j=2)
        return self.mix(self.norm(x))
