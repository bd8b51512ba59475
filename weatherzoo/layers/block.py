"""The transformer block, and a stage of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from weatherzoo.layers.conventions import NATIVE, Conventions
from weatherzoo.layers.earth_attention import EarthAttention
from weatherzoo.layers.kernels import Linear, mlp, works_in_pieces
from weatherzoo.layers.partition import Piece


@dataclass(frozen=True)
class Style:
    """What all the layers of a network have in common."""

    window: tuple[int, ...]  # a 2D stage takes the last two axes
    mlp_ratio: int = 4
    wrap_longitude: bool = True
    conventions: Conventions = NATIVE

    def window_and_shift(self, resolution: Sequence[int]) -> tuple[Sequence[int], Sequence[int]]:
        rank = len(resolution)
        if self.conventions.shift:
            return self.window[-rank:], self.conventions.shift[-rank:]
        window = list(map(min, self.window[-rank:], resolution))
        # A shift would only split an axis that has ends and fits into one window.
        shift = [w // 2 if w < size else 0 for w, size in zip(window, resolution, strict=True)]
        if self.wrap_longitude:
            shift[-1] = window[-1] // 2
        return window, shift


class Block(nn.Module):
    """Attention, then an MLP, each as a residual branch."""

    def __init__(self, attention: EarthAttention, mlp_ratio: int, drop_path: float) -> None:
        super().__init__()
        dim = attention.dim
        self.attention, self.attention_norm = attention, nn.LayerNorm(dim)
        self.mlp_in = Linear(dim, mlp_ratio * dim)
        self.mlp_out = Linear(mlp_ratio * dim, dim)
        self.mlp_norm = nn.LayerNorm(dim)
        self.drop_path = drop_path

    def forward(self, x: Tensor, overwrite: bool = False) -> Tensor:
        keep = None
        if self.training and self.drop_path:
            draws = torch.rand(2, x.shape[0], 1, 1, device=x.device)
            keep = (draws >= self.drop_path).to(x.dtype) / (1 - self.drop_path)
        # All but the attention works token by token, so it can run while a piece is in cache.
        return self.attention.over_windows(x, partial(self._branches, keep=keep), overwrite)

    def _branches(self, slots: Tensor, piece: Piece, keep: Tensor | None) -> Tensor:
        def add(x: Tensor, branch: Tensor, number: int) -> Tensor:
            return x + (branch if keep is None else keep[number] * branch)

        x = piece.select_queries(slots)
        if self.attention.layout.conventions.norm == "before":
            x = add(x, self.attention.attend(self.attention_norm(slots), piece), 0)
            return add(x, mlp(self.mlp_norm(x), self.mlp_in, self.mlp_out), 1)
        x = add(x, self.attention_norm(self.attention.attend(slots, piece)), 0)
        return add(x, self.mlp_norm(mlp(x, self.mlp_in, self.mlp_out)), 1)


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
        self.recompute = False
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
            self.append(Block(attention, style.mlp_ratio, drop_path))

    def forward(self, x: Tensor) -> Tensor:
        recompute = self.recompute and torch.is_grad_enabled()
        # What passes between blocks is ours to overwrite, unless a hook may have kept it.
        unseen = works_in_pieces(x) and not any(
            block._forward_hooks or block._forward_pre_hooks for block in self
        )
        for number, block in enumerate(self):
            if recompute:
                x = checkpoint(block, x, use_reentrant=False)
            else:
                x = block(x, overwrite=unseen and number > 0)
        return x
