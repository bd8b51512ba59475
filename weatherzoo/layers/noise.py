"""How an ensemble's noise, one standard normal vector for each member, enters a block."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from weatherzoo.layers.tuning.products import Linear

START = 0.02  # the first spread of what noise adds; the CRPS has no gradient at zero
PICKS = 8  # how many entries of the vector each token reads


class BlockNoise(nn.Module):
    """The vector scales and shifts both layer norms, and adds a pattern to the block's input.

    With the norms alone, a short fine-tune learns to move whole fields up and down, which scores
    well at each point but is no weather. So each row and column of tokens also reads a few entries
    of its own. No layer has a bias, so that zero noise leaves the block as it was.
    """

    picks: Tensor  # (row, column, pick): an index into the vector followed by its negative

    def __init__(self, size: int, dim: int, resolution: Sequence[int]) -> None:
        super().__init__()
        self.to_norms = Linear(size, 4 * dim, bias=False)
        self.to_tokens = Linear(PICKS, dim, bias=False)
        nn.init.normal_(self.to_norms.weight, std=START)
        nn.init.normal_(self.to_tokens.weight, std=START / PICKS**0.5)
        # Checkpoints depend on these, and NumPy promises never to change `RandomState`.
        picks = np.random.RandomState(0).randint(2 * size, size=(*resolution[-2:], PICKS))
        self.register_buffer("picks", torch.from_numpy(picks), persistent=False)

    def forward(self, x: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The tokens with their pattern, and (batch, norm, 2 × dim) for `modulated`."""
        picked = torch.cat([noise, -noise], 1).index_select(1, self.picks.flatten())
        levels = [1] * (x.ndim - 4)
        pattern = self.to_tokens(picked.unflatten(1, (*levels, *self.picks.shape)))
        # At unit length, the vector moves the norms as fast in training whatever its size.
        changes = self.to_norms(noise / noise.shape[1] ** 0.5)
        return x + pattern, changes.unflatten(1, (2, -1))


def modulated(
    norm: Callable[[Tensor], Tensor], scale_and_shift: Tensor
) -> Callable[[Tensor], Tensor]:
    """A layer norm whose result is scaled and shifted by (batch, 2 × dim)."""

    def modulated_norm(x: Tensor) -> Tensor:
        x = norm(x)
        scale, shift = for_each_token(scale_and_shift, x).chunk(2, -1)
        return x + (x * scale + shift)  # in bfloat16, 1 + scale would round a small scale away

    return modulated_norm


def for_each_token(values: Tensor, x: Tensor) -> Tensor:
    """(batch, width) -> (batch, 1, ..., width), with as many axes as `x`."""
    return values.unflatten(1, (*[1] * (x.ndim - 2), -1))
