"""Work through a grid in pieces, so that no temporary tensor is the size of the grid.

On a CPU a piece stays in the cache. On a GPU it is large enough to keep the device busy.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from weatherzoo.layers.partition import Partition, Windows
from weatherzoo.layers.tuning.gather import take
from weatherzoo.layers.tuning.hooks import accepts_pieces
from weatherzoo.layers.tuning.memory import return_freed_memory
from weatherzoo.layers.tuning.threads import count_workers, share_out

# The most values (batch × tokens × width) in a piece, unless a single row of windows has more.
CPU_PIECE = 2**19
GPU_PIECE = 2**24
LARGE_GRID = 2**25  # values; from here on, a CPU's memory matters more than its page faults


class Recomputable(nn.Module):
    """A layer that can keep only its input in training, and redo its work in the backward pass."""

    recompute = False


def attend_by_windows(attention: Any, x: Tensor) -> Tensor:
    """`attention.attend` on the grid `x`, a few rows of windows at a time."""
    out = by_windows(attention, attention.partition, attention.attend, x, overwrite=False)
    return attention.attend(x, attention.partition.windows()) if out is None else out


def recomputed(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`recomputing`, as a decorator of a layer's method."""

    @wraps(method)
    def run(layer: Recomputable, *inputs: Tensor) -> Tensor:
        return recomputing(layer, method)(layer, *inputs)

    return run


def by_rows(axis: int, to_axis: int) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    """Run a layer's method on a few rows of latitude at a time.

    Each row along `axis` of its arguments must alone give one row along `to_axis` of its result.
    """

    def decorate(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
        @wraps(method)
        def in_pieces(layer: nn.Module, *grids: Tensor) -> Tensor:
            rows = grids[0].shape[axis]
            heights = [piece.stop - piece.start for piece in _cut(layer, grids, rows)]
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


def _cut(layer: nn.Module, grids: Sequence[Tensor], rows: int, workers: int = 1) -> list[slice]:
    """Cut the `rows` rows of the grids into even pieces, or none if they should stay whole."""
    # A compiler or an exporter would unroll the loop over pieces into a huge graph.
    if torch.compiler.is_compiling():
        return []
    limit = CPU_PIECE if grids[0].device.type == "cpu" else GPU_PIECE
    height = max(1, rows * limit // max(1, sum(grid.numel() for grid in grids)))
    count = min(rows, workers * math.ceil(rows / height / workers))
    if count == 1 or not accepts_pieces(layer):
        return []
    return [slice(rows * at // count, rows * (at + 1) // count) for at in range(count)]


def recomputing(layer: Recomputable, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`function`, keeping only its arguments for the backward pass if the layer is set to."""
    if layer.recompute and torch.is_grad_enabled():
        return lambda *inputs: checkpoint(function, *inputs, use_reentrant=False)
    return function


def by_windows(
    layer: nn.Module,
    partition: Partition,
    function: Callable[[Tensor, Windows], Tensor],
    x: Tensor,
    overwrite: bool,
) -> Tensor | None:
    """Map each piece's (batch, token, dim) to the same shape, and put the grid together again.

    The result is None if the grid should stay whole.
    """
    workers = count_workers(layer, x, partition.types)
    if not (pieces := _cut(layer, [x], partition.types, workers)):
        return None
    tokens = x.flatten(1, -2)
    if torch.is_grad_enabled():
        # One gather for all pieces. The backward pass of each gather fills a whole grid.
        sizes = [len(partition.tokens(types)) for types in pieces]
        parts = take(tokens, partition.by_type).split(sizes, 1)
        joined = torch.cat(list(map(function, parts, map(partition.windows, pieces))), 1)
        if x.device.type == "cpu" and x.numel() >= LARGE_GRID:
            return_freed_memory()
            if joined.requires_grad:
                joined.register_hook(return_freed_memory)
        return take(joined, partition.rank).view(x.shape)

    # No piece reads another's tokens, so results can take the place of inputs. Under autocast,
    # their type is known only from the first of them.
    outputs = {x.dtype: tokens} if overwrite else {}

    def write(types: slice) -> torch.dtype:
        members = partition.tokens(types)
        result = function(take(tokens, members), partition.windows(types))
        if result.dtype not in outputs:
            outputs.setdefault(result.dtype, result.new_empty(tokens.shape))
        outputs[result.dtype].index_copy_(1, members.long(), result)
        return result.dtype

    return outputs[share_out(write, pieces, workers)[0]].view(x.shape)
