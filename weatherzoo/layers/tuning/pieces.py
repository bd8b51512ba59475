"""Work through a grid in pieces, so that no temporary tensor is the size of the grid.

On a CPU a piece stays in the cache. On a GPU a piece is large enough to keep the device busy.
"""

import ctypes
import math
import platform
from collections.abc import Callable, Iterable, Sequence
from functools import partial, wraps
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from weatherzoo.layers.partition import Partition, Piece, Windows
from weatherzoo.layers.tuning.compiling import Compilable
from weatherzoo.layers.tuning.hooks import accepts_pieces, is_tunable
from weatherzoo.layers.tuning.threads import count_workers, share_out

# The most values (batch × tokens × width) in a piece, unless a single row of windows has more.
CPU_PIECE = 2**19
GPU_PIECE = 2**26
LARGE_GRID = 2**25  # values; from here on, a CPU's memory matters more than its page faults
IS_GLIBC = platform.libc_ver()[0] == "glibc"

Function = Callable[..., Tensor]


class Recomputable(Compilable):
    """A layer that can keep only its input in training, and redo its work in the backward pass."""

    recompute = False


def piece_size(device: torch.device, recomputes: bool) -> int:
    """Return the most values in a piece. Whoever recomputes activations is short of memory."""
    if device.type == "cpu":
        return CPU_PIECE
    return GPU_PIECE // 4 if recomputes else GPU_PIECE


def run_block(block: Any, equations: Function, x: Tensor, overwrite: bool) -> Tensor:
    """Apply a block's `equations` to the grid, a few rows of windows at a time.

    All of a block but the attention acts on each token alone, so a piece can pass through the
    whole block. With `overwrite`, the result may take the place of `x`.
    """
    equations = _recomputing(block, equations)
    if not is_tunable(block.attention):
        return equations(x)
    block.attention.check_shape(x)
    return _by_windows(block, block.attention.partition, equations, x, overwrite)


def by_windows(forward: Function) -> Function:
    """Run an attention layer's `forward(x, windows)` on a few rows of windows at a time."""

    @wraps(forward)
    def in_pieces(layer: Any, x: Tensor, windows: Windows | None = None) -> Tensor:
        if windows is not None:  # `x` is a piece already
            return forward(layer, x, windows)
        layer.check_shape(x)
        return _by_windows(layer, layer.partition, partial(forward, layer), x, overwrite=False)

    return in_pieces


def in_sequence(blocks: Iterable[nn.Module], x: Tensor, **options: Tensor) -> Tensor:
    """Call each block on the result of the one before, and reuse that tensor where it is safe."""
    is_private = False  # no caller or hook can hold a reference to `x`
    for block in blocks:
        is_unseen = is_tunable(block) and accepts_pieces(block)
        x = block(x, overwrite=True, **options) if is_private and is_unseen else block(x, **options)
        is_private = is_unseen
    return x


def unless_dropped(branch: Function, kept: Tensor | None, modules: Sequence[nn.Module]) -> Function:
    """Return a residual branch, or a cheap substitute if drop path removes it for all samples.

    `modules` are those that the branch calls. Only a CPU gets a substitute, since a GPU would have
    to stop for `kept` to be read.
    """
    if kept is None or kept.device.type != "cpu" or torch.compiler.is_compiling() or kept.any():
        return branch
    if not all(is_tunable(part) for module in modules for part in module.modules()):
        return branch
    # The parameters still need their gradient of zero, which an optimiser tells apart from none.
    return lambda x, *_: x + sum(p.sum() for module in modules for p in module.parameters())


def recomputed(method: Function) -> Function:
    """Keep only a method's arguments for the backward pass, if its layer is set to `recompute`."""

    @wraps(method)
    def run(layer: Recomputable, *inputs: Tensor) -> Tensor:
        return _recomputing(layer, method)(layer, *inputs)

    return run


def by_rows(axis: int, to_axis: int) -> Callable[[Function], Function]:
    """Run a layer's method on a few rows of latitude at a time.

    Each row along `axis` of its arguments must alone give one row along `to_axis` of its result.
    """

    def decorate(method: Function) -> Function:
        @wraps(method)
        def in_pieces(layer: nn.Module, *grids: Tensor) -> Tensor:
            rows = grids[0].shape[axis]
            heights = [stop - start for start, stop in pairwise(_borders(layer, grids, rows))]
            if not heights:
                return method(layer, *grids)
            results = map(partial(method, layer), *(grid.split(heights, axis) for grid in grids))
            return concatenate(results, to_axis, rows)

        return in_pieces

    return decorate


def concatenate(parts: Iterable[Tensor], axis: int, size: int) -> Tensor:
    """Concatenate parts to `size` along `axis`. In inference, one part exists at a time."""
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


def _borders(layer: nn.Module, grids: Sequence[Tensor], rows: int, workers: int = 1) -> list[int]:
    """The borders that cut `rows` rows into even pieces, or none if the grids should stay whole."""
    # A compiler or an exporter would unroll the loop over pieces into a huge graph.
    if torch.compiler.is_compiling():
        return []
    recomputes = getattr(layer, "recompute", False) and torch.is_grad_enabled()
    limit = piece_size(grids[0].device, recomputes)
    height = max(1, rows * limit // max(1, sum(grid.numel() for grid in grids)))
    count = min(rows, workers * math.ceil(rows / height / workers))
    if count == 1 or not accepts_pieces(layer):
        return []
    return [rows * at // count for at in range(count + 1)]


def _recomputing(layer: Recomputable, function: Function) -> Function:
    if not (layer.recompute and torch.is_grad_enabled()):
        return function
    if torch.compiler.is_compiling():  # the graph itself holds what is to be redone
        return partial(checkpoint, function, use_reentrant=False)

    def as_at_first(*inputs: Any) -> Tensor:
        """Restore the first pass's `recompute` setting, so that the work is redone alike."""
        setting, layer.recompute = layer.recompute, True
        try:
            return function(*inputs)
        finally:
            layer.recompute = setting

    return partial(checkpoint, as_at_first, use_reentrant=False)


def _by_windows(
    layer: nn.Module, partition: Partition, function: Function, x: Tensor, overwrite: bool
) -> Tensor:
    """Map each piece's (batch, token, dim) to the same shape, and put the grid together again."""
    workers = count_workers(layer, x, partition.types)
    borders = _borders(layer, [x], partition.types, workers)
    if not borders:
        return function(x)
    tokens, pieces = x.flatten(1, -2), partition.pieces(borders)
    if torch.is_grad_enabled():
        # One gather for all pieces. The backward pass of each gather fills a whole grid.
        by_type, inverse = partition.order_by_type()
        parts = tokens.index_select(1, by_type).split([len(piece.tokens) for piece in pieces], 1)
        joined = torch.cat(list(map(function, parts, [piece.windows for piece in pieces])), 1)
        if x.device.type == "cpu" and x.numel() >= LARGE_GRID:
            _return_freed_memory()
            if joined.requires_grad:
                joined.register_hook(_return_freed_memory)
        return joined.index_select(1, inverse).view(x.shape)

    # No piece reads another's tokens, so results can take the place of inputs. Under autocast,
    # the type of the results is known only from the first.
    outputs = {x.dtype: tokens} if overwrite else {}

    def write(piece: Piece) -> torch.dtype:
        result = function(tokens.index_select(1, piece.tokens), piece.windows)
        if result.dtype not in outputs:
            outputs.setdefault(result.dtype, result.new_empty(tokens.shape))
        outputs[result.dtype].index_copy_(1, piece.tokens, result)
        return result.dtype

    return outputs[share_out(write, pieces, workers)[0]].view(x.shape)


def keep_freed_memory() -> None:
    """Stop glibc from handing activations back after each step, only to fault them in again.

    The setting holds for the whole process, so only the training loop asks for it.
    """
    if IS_GLIBC:
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)


def _return_freed_memory(*_: object) -> None:
    """Hand back the holes that a grid's pieces leave in the heap, where no whole grid fits."""
    if IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
