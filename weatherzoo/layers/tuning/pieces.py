"""Work through a grid in pieces, so that no temporary tensor is the size of the grid.

On a CPU a piece stays in the cache. On a GPU it is large enough to keep the device busy.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from weatherzoo.layers.partition import Partition, Windows
from weatherzoo.layers.tuning.gather import take
from weatherzoo.layers.tuning.hooks import accepts_pieces, is_stock

# The most values (batch × tokens × width) in a piece, unless a single row of windows has more.
CPU_PIECE = 2**20
GPU_PIECE = 2**24

Attend = Callable[[Tensor], Tensor]


class Recomputable(nn.Module):
    """A layer that can keep only its input in training, and redo its work in the backward pass."""

    recompute = False


def attend_by_windows(attention: Any, x: Tensor) -> Tensor:
    """`attention.attend` on the grid `x`, a few rows of windows at a time."""
    partition = attention.partition
    if pieces := _cut(attention, x, partition.types):
        return _over_pieces(attention.attend, x, partition, pieces)
    return attention.attend(x, partition.windows())


def block_by_windows(
    block: Any, branches: Callable[[Tensor, Attend], Tensor], x: Tensor, overwrite: bool
) -> Tensor:
    """`branches(x, block.attention)`, a few rows of windows at a time.

    All of a block but the attention acts on each token alone, so a piece can pass through the
    whole block at once.
    """
    attention, run = block.attention, _recomputing(block, branches)
    if is_stock(attention) and (pieces := _cut(block, x, attention.partition.types)):
        attention.check_shape(x)
        return _over_pieces(
            lambda tokens, windows: run(tokens, partial(attention.attend, windows=windows)),
            x,
            attention.partition,
            pieces,
            overwrite,
        )
    return run(x, attention)


def in_sequence(blocks: Iterable[nn.Module], x: Tensor, **options: Tensor) -> Tensor:
    """Call each block on the result of the one before, and reuse that tensor where it is safe."""
    is_private = False  # no caller or hook can hold a reference to `x`
    for block in blocks:
        is_unseen = is_stock(block) and accepts_pieces(block)
        x = block(x, overwrite=True, **options) if is_private and is_unseen else block(x, **options)
        is_private = is_unseen
    return x


def recomputed(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """If the layer is set to `recompute`, keep only this method's arguments for training."""

    @wraps(method)
    def run(layer: Recomputable, *inputs: Tensor) -> Tensor:
        return _recomputing(layer, method)(layer, *inputs)

    return run


def by_rows(axis: int, to_axis: int) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    """Run a layer's method on a few rows of latitude at a time.

    Each row along `axis` of its arguments must alone give one row along `to_axis` of its result.
    """

    def decorate(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
        @wraps(method)
        def in_pieces(layer: nn.Module, *grids: Tensor) -> Tensor:
            rows = grids[0].shape[axis]
            heights = [piece.stop - piece.start for piece in _cut(layer, grids[0], rows)]
            if not heights:
                return method(layer, *grids)
            results = map(partial(method, layer), *(grid.split(heights, axis) for grid in grids))
            return concatenate(results, to_axis, rows)

        return in_pieces

    return decorate


def concatenate(parts: Iterable[Tensor], axis: int, size: int) -> Tensor:
    """`torch.cat` to `size` along `axis`. In inference, only one part exists at a time."""
    if torch.is_grad_enabled() or torch.compiler.is_compiling():
        return torch.cat(list(parts), axis)
    out, filled = None, 0
    for part in parts:
        if out is None:
            shape = list(part.shape)
            shape[axis] = size
            out = part.new_empty(shape)
        out.narrow(axis, filled, part.shape[axis]).copy_(part)
        filled += part.shape[axis]
        del part
    assert out is not None and filled == size
    return out


def _cut(layer: nn.Module, x: Tensor, rows: int) -> list[slice]:
    """Cut the `rows` rows of `x` into pieces. There are none if the grid should stay whole."""
    # A compiler or an exporter would unroll the loop over pieces into a huge graph.
    if torch.compiler.is_compiling():
        return []
    limit = CPU_PIECE if x.device.type == "cpu" else GPU_PIECE
    height = max(1, rows * limit // max(1, x.numel()))
    if height >= rows or not accepts_pieces(layer):
        return []
    return [slice(first, min(first + height, rows)) for first in range(0, rows, height)]


def _recomputing(layer: Recomputable, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    if layer.recompute and torch.is_grad_enabled():
        return lambda *inputs: checkpoint(function, *inputs, use_reentrant=False)
    return function


def _over_pieces(
    function: Callable[[Tensor, Windows], Tensor],
    x: Tensor,
    partition: Partition,
    pieces: Sequence[slice],
    overwrite: bool = False,
) -> Tensor:
    """Map each piece's (batch, token, dim) to the same shape, and put the grid together again."""
    tokens = x.flatten(1, -2)
    if torch.is_grad_enabled():
        # One gather for all pieces. The backward pass of each gather fills a whole grid.
        sizes = [len(partition.tokens(types)) for types in pieces]
        parts = take(tokens, partition.by_type).split(sizes, 1)
        joined = torch.cat(list(map(function, parts, map(partition.windows, pieces))), 1)
        return take(joined, partition.rank).view(x.shape)

    out = None
    for types in pieces:
        members = partition.tokens(types)
        result = function(take(tokens, members), partition.windows(types))
        if out is None:
            # No piece reads another's tokens, so results can take the place of inputs.
            in_place = overwrite and result.dtype == x.dtype
            out = tokens if in_place else result.new_empty(tokens.shape)
        out.index_copy_(1, members, result)
    assert out is not None
    return out.view(x.shape)
