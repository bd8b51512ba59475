"""The transformer block, with an ensemble's noise, and a stage of blocks."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from weatherzoo.layers.conventions import Style
from weatherzoo.layers.earth_attention import EarthAttention
from weatherzoo.layers.partition import Windows
from weatherzoo.layers.tuning.fusing import UNFUSED, Fusion, compilable_block
from weatherzoo.layers.tuning.hooks import tunable
from weatherzoo.layers.tuning.pieces import Recomputable, in_sequence, run_block, unless_dropped
from weatherzoo.layers.tuning.products import Linear, recomputed_mlp

FIRST_SPREAD = 0.02  # of what noise adds before training; the CRPS has no gradient at zero
PICKS = 8  # how many entries of the noise vector each token reads

Norm = Callable[[Tensor], Tensor]


@tunable
class Block(Recomputable):
    """Attention, then an MLP, each as a residual branch, on (batch, *resolution, dim).

    With `noise`, the block takes a vector of that size for each sample; see `BlockNoise`.
    """

    def __init__(
        self,
        attention: EarthAttention,
        mlp_ratio: int,
        drop_path: float,
        noise: int = 0,
        epsilon: float = 1e-5,
    ) -> None:
        super().__init__()
        dim = attention.dim
        self.attention, self.attention_norm = attention, nn.LayerNorm(dim, epsilon)
        self.mlp_in = Linear(dim, mlp_ratio * dim)
        self.mlp_out = Linear(mlp_ratio * dim, dim)
        self.mlp_norm = nn.LayerNorm(dim, epsilon)
        self.drop_path = drop_path
        self.norm_first = attention.layout.conventions.norm == "before"
        if noise:
            self.noise = BlockNoise(noise, dim, attention.layout.resolution)

    def forward(self, x: Tensor, overwrite: bool = False, noise: Tensor | None = None) -> Tensor:
        """`noise` is (batch, size). With `overwrite`, the result may take the place of `x`."""
        # Drawing outside any compiled code gives the same random numbers with and without it.
        return self._add_branches(x, noise, self._draw_drop_path(x), overwrite)

    @compilable_block
    def _add_branches(
        self,
        x: Tensor,
        noise: Tensor | None,
        kept: Sequence[Tensor | None],
        overwrite: bool,
        fusion: Fusion = UNFUSED,
    ) -> Tensor:
        x, attention_norm, mlp_norm = self._with_noise(x, noise)
        attention, mlp = fusion.branches(self)
        attention = unless_dropped(attention, kept[0], [self.attention])
        mlp = unless_dropped(mlp, kept[1], [self.mlp_in, self.mlp_out])

        def equations(x: Tensor, *windows: Windows) -> Tensor:
            if self.norm_first:
                x = x + _drop(attention(attention_norm(x), *windows), kept[0])
                return x + _drop(mlp(mlp_norm(x)), kept[1])
            x = x + _drop(attention_norm(attention(x, *windows)), kept[0])
            return x + _drop(mlp_norm(mlp(x)), kept[1])

        return run_block(self, equations, x, overwrite)

    @recomputed_mlp
    def mlp(self, x: Tensor) -> Tensor:
        return self.mlp_out(F.gelu(self.mlp_in(x)))

    def _with_noise(self, x: Tensor, noise: Tensor | None) -> tuple[Tensor, Norm, Norm]:
        """The tokens and the two layer norms, as one member of an ensemble sees them."""
        if noise is None:
            return x, self.attention_norm, self.mlp_norm
        x, changes = self.noise(x, noise)
        first, second = changes.unbind(1)
        return x, _modulated(self.attention_norm, first), _modulated(self.mlp_norm, second)

    def _draw_drop_path(self, x: Tensor) -> Sequence[Tensor | None]:
        """For each branch, a factor for each sample: zero if dropped, and one on average."""
        if not (self.training and self.drop_path):
            return None, None
        is_kept = torch.rand(2, x.shape[0], device=x.device) >= self.drop_path
        return (is_kept.to(x.dtype) / (1 - self.drop_path)).unbind()


class Stage(nn.ModuleList):
    """One block for each drop-path rate. Every second block shifts its windows.

    With `whole_grid`, all the tokens form one window, which does not shift.
    """

    def __init__(
        self,
        dim: int,
        heads: int,
        resolution: Sequence[int],
        drop_paths: Sequence[float],
        style: Style,
        whole_grid: bool = False,
    ) -> None:
        super().__init__()
        window, shift = (resolution, None) if whole_grid else style.window_and_shift(resolution)
        for number, drop_path in enumerate(drop_paths):
            attention = EarthAttention(
                dim,
                heads,
                resolution,
                window,
                shift if number % 2 else None,
                style.wrap_longitude,
                conventions=style.conventions,
                rotary=style.rotary,
            )
            self.append(Block(attention, style.mlp_ratio, drop_path, style.noise, style.epsilon))

    def forward(self, x: Tensor, noise: Tensor | None = None) -> Tensor:
        return in_sequence(self, x) if noise is None else in_sequence(self, x, noise=noise)


@tunable
class BlockNoise(nn.Module):
    """How an ensemble's noise, one standard normal vector for each member, enters a block.

    The vector scales and shifts both layer norms. With the norms alone, a short fine-tune learns
    to move whole fields up and down, which scores well at each point but is no weather. So each
    row and column of tokens also reads a few entries of its own, and adds a pattern to the block's
    input. No layer has a bias, so that zero noise leaves the block as it was.
    """

    picks: Tensor  # (row, column, pick): an index into the vector followed by its negative

    def __init__(self, size: int, dim: int, resolution: Sequence[int]) -> None:
        super().__init__()
        self.to_norms = Linear(size, 4 * dim, bias=False)
        self.to_tokens = Linear(PICKS, dim, bias=False)
        nn.init.normal_(self.to_norms.weight, std=FIRST_SPREAD)
        nn.init.normal_(self.to_tokens.weight, std=FIRST_SPREAD / PICKS**0.5)
        # Checkpoints depend on the picks, and NumPy promises never to change `RandomState`.
        picks = np.random.RandomState(0).randint(2 * size, size=(*resolution[-2:], PICKS))
        self.register_buffer("picks", torch.from_numpy(picks), persistent=False)

    def forward(self, x: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The tokens with their pattern, and the norms' changes as (batch, norm, 2 × dim)."""
        picked = torch.cat([noise, -noise], 1).index_select(1, self.picks.flatten())
        levels = [1] * (x.ndim - 4)
        pattern = self.to_tokens(picked.unflatten(1, (*levels, *self.picks.shape)))
        # At unit length, the vector moves the norms as fast in training whatever its size.
        changes = self.to_norms(noise / noise.shape[1] ** 0.5)
        return x + pattern, changes.unflatten(1, (2, -1))


def _modulated(norm: Norm, scale_and_shift: Tensor) -> Norm:
    """A layer norm whose result is scaled and shifted by (batch, 2 × dim)."""

    def modulated_norm(x: Tensor) -> Tensor:
        x = norm(x)
        scale, shift = _for_each_token(scale_and_shift, x).chunk(2, -1)
        return x + (x * scale + shift)  # in bfloat16, 1 + scale would round a small scale away

    return modulated_norm


def _drop(branch: Tensor, kept: Tensor | None) -> Tensor:
    return branch if kept is None else _for_each_token(kept[:, None], branch) * branch


def _for_each_token(values: Tensor, x: Tensor) -> Tensor:
    """(batch, width) -> (batch, 1, ..., width), with as many axes as `x`."""
    return values.unflatten(1, (*[1] * (x.ndim - 2), -1))
