"""Pick tokens by index, on all of a CPU's threads."""

import torch
from torch import Tensor


def take(tokens: Tensor, index: Tensor) -> Tensor:
    """`tokens[:, index]`, of (batch, token, dim), with a backward pass that is repeatable."""
    flat = index.flatten()
    if tokens.device.type != "cpu" or torch.compiler.is_compiling() or not tokens.is_contiguous():
        return tokens.index_select(1, flat).unflatten(1, index.shape)
    # `index_select` uses several threads only along the first axis.
    batch, count, dim = tokens.shape
    rows = flat + count * torch.arange(batch, device=flat.device)[:, None]
    return tokens.flatten(0, 1).index_select(0, rows.flatten()).view(batch, *index.shape, dim)
