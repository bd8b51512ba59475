"""The transformer block, a stage of blocks, and the layer that adds an ensemble's noise."""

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

# The initial size of what noise adds. It is not zero, since the CRPS would have no gradient there.
FIRST_SPREAD = 0.02
PICKS = 8  # how many entries of the noise vector each token reads

Norm = Callable[[Tensor], Tensor]


@tunable
class Block(Recomputable):
    """A transformer block: Earth attention and then an MLP, each as a residual branch.

    It maps tokens (batch, ..., dim) on the attention's grid to the same shape. If `noise` is not
    zero, the block also takes a random vector of that size for each sample; see `BlockNoise`.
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
        """Apply the block to tokens `x`. `noise` is (batch, size).

        With `overwrite`, the result may be written into the memory of `x`.
        """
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
        """Add the attention and MLP branches to `x`, scaled by the drop-path factors `kept`."""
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
        """Apply the two linear layers, with a GELU between them, to each token."""
        return self.mlp_out(F.gelu(self.mlp_in(x)))

    def _with_noise(self, x: Tensor, noise: Tensor | None) -> tuple[Tensor, Norm, Norm]:
        """Apply an ensemble's noise. Return the new tokens and the two modulated layer norms."""
        if noise is None:
            return x, self.attention_norm, self.mlp_norm
        x, changes = self.noise(x, noise)
        first, second = changes.unbind(1)
        return x, _modulated(self.attention_norm, first), _modulated(self.mlp_norm, second)

    def _draw_drop_path(self, x: Tensor) -> Sequence[Tensor | None]:
        """Draw each sample's drop-path factor for both branches: 0 if dropped, and 1 on average."""
        if not (self.training and self.drop_path):
            return None, None
        is_kept = torch.rand(2, x.shape[0], device=x.device) >= self.drop_path
        return (is_kept.to(x.dtype) / (1 - self.drop_path)).unbind()


class Stage(nn.ModuleList):
    """A sequence of blocks on one grid of tokens. Every second block shifts its windows.

    There is one block for each rate in `drop_paths`. With `whole_grid`, all the tokens form one
    window, which does not shift.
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
    """Feeds an ensemble's noise, one standard normal vector for each member, into a block.

    The vector scales and shifts both layer norms. With the norms alone, a short fine-tuning learns
    to move whole fields up and down, which scores well at each point but is not realistic weather.
    So each horizontal position of tokens also reads a few entries of the vector, and adds a spatial
    pattern to the block's input. No layer has a bias, so zero noise leaves the block unchanged.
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
        """Return the tokens plus the noise's pattern, and the changes (batch, norm, 2 × dim)."""
        picked = torch.cat([noise, -noise], 1).index_select(1, self.picks.flatten())
        levels = [1] * (x.ndim - 4)
        pattern = self.to_tokens(picked.unflatten(1, (*levels, *self.picks.shape)))
        # At unit length, the vector moves the norms as fast in training whatever its size.
        changes = self.to_norms(noise / noise.shape[1] ** 0.5)
        return x + pattern, changes.unflatten(1, (2, -1))


def _modulated(norm: Norm, scale_and_shift: Tensor) -> Norm:
    """Wrap a layer norm so that its result is scaled and shifted by values (batch, 2 × dim)."""

    def modulated_norm(x: Tensor) -> Tensor:
        x = norm(x)
        scale, shift = _for_each_token(scale_and_shift, x).chunk(2, -1)
        return x + (x * scale + shift)  # in bfloat16, 1 + scale would round a small scale away

    return modulated_norm


def _drop(branch: Tensor, kept: Tensor | None) -> Tensor:
    """Multiply a branch's result by each sample's drop-path factor, if there is one."""
    return branch if kept is None else _for_each_token(kept[:, None], branch) * branch


def _for_each_token(values: Tensor, x: Tensor) -> Tensor:
    """Reshape (batch, width) to (batch, 1, ..., width), so that it broadcasts against `x`."""
    return values.unflatten(1, (*[1] * (x.ndim - 2), -1))
