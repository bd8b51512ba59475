"""The transformer block, and a stage of them."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from weatherzoo.layers.earth_attention import EarthAttention
from weatherzoo.layers.noise import BlockNoise, for_each_token, modulated
from weatherzoo.layers.style import Style
from weatherzoo.layers.tuning.blocks import Layer, in_sequence, run_block
from weatherzoo.layers.tuning.pieces import Recomputable
from weatherzoo.layers.tuning.products import Linear


class Block(Recomputable):
    """Attention, then an MLP, each as a residual branch, on (batch, *resolution, dim).

    With `noise`, it takes a vector of that size for each sample; see `BlockNoise`.
    """

    def __init__(
        self, attention: EarthAttention, mlp_ratio: int, drop_path: float, noise: int = 0
    ) -> None:
        super().__init__()
        dim = attention.dim
        self.attention, self.attention_norm = attention, nn.LayerNorm(dim)
        self.mlp_in = Linear(dim, mlp_ratio * dim)
        self.mlp_out = Linear(mlp_ratio * dim, dim)
        self.mlp_norm = nn.LayerNorm(dim)
        self.drop_path = drop_path
        self.norm_first = attention.layout.conventions.norm == "before"
        if noise:
            self.noise = BlockNoise(noise, dim, attention.layout.resolution)

    def forward(self, x: Tensor, overwrite: bool = False, noise: Tensor | None = None) -> Tensor:
        """`noise` is (batch, size). With `overwrite`, the result may take the place of `x`."""
        norms: list[Layer] = [self.attention_norm, self.mlp_norm]
        if noise is not None:
            x, changes = self.noise(x, noise)
            norms = list(map(modulated, norms, changes.unbind(1)))
        kept = self._draw_drop_path(x)
        return run_block(self, partial(self._equations, norms, kept), x, kept, overwrite)

    def _equations(
        self,
        norms: Sequence[Layer],
        kept: Sequence[Tensor | None],
        x: Tensor,
        attention: Layer,
        mlp: Layer,
    ) -> Tensor:
        """`attention` does what `self.attention` does, and `mlp(x)` is mlp_out(gelu(mlp_in(x)))."""
        if self.norm_first:
            x = x + _drop(attention(norms[0](x)), kept[0])
            return x + _drop(mlp(norms[1](x)), kept[1])
        x = x + _drop(norms[0](attention(x)), kept[0])
        return x + _drop(norms[1](mlp(x)), kept[1])

    def _draw_drop_path(self, x: Tensor) -> Sequence[Tensor | None]:
        """For each branch, a factor for each sample: zero if dropped, and one on average."""
        if not (self.training and self.drop_path):
            return None, None
        is_kept = torch.rand(2, x.shape[0], device=x.device) >= self.drop_path
        return (is_kept.to(x.dtype) / (1 - self.drop_path)).unbind()


def _drop(branch: Tensor, kept: Tensor | None) -> Tensor:
    return branch if kept is None else for_each_token(kept[:, None], branch) * branch


class Stage(nn.ModuleList):
    """One block for each drop-path rate. Every second one shifts its windows."""

    def __init__(
        self,
        dim: int,
        heads: int,
        resolution: Sequence[int],
        drop_paths: Sequence[float],
        style: Style,
    ) -> None:
        super().__init__()
        window, shift = style.window_and_shift(resolution)
        for number, drop_path in enumerate(drop_paths):
            attention = EarthAttention(
                dim,
                heads,
                resolution,
                window,
                shift if number % 2 else None,
                style.wrap_longitude,
                conventions=style.conventions,
            )
            self.append(Block(attention, style.mlp_ratio, drop_path, style.noise))

    def forward(self, x: Tensor, noise: Tensor | None = None) -> Tensor:
        return in_sequence(self, x) if noise is None else in_sequence(self, x, noise=noise)
