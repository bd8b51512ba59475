"""Run a block's equations, and a stage's blocks, with as little time and memory as will do."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from weatherzoo.layers.partition import Windows
from weatherzoo.layers.tuning import products
from weatherzoo.layers.tuning.hooks import accepts_pieces, is_stock
from weatherzoo.layers.tuning.pieces import by_windows, recomputing

Layer = Callable[[Tensor], Tensor]


def run_block(
    block: Any,
    equations: Callable[[Tensor, Layer, Layer], Tensor],
    x: Tensor,
    kept: Sequence[Tensor | None],
    overwrite: bool,
) -> Tensor:
    """`equations(x, attention, mlp)`, a few rows of windows at a time.

    All of a block but the attention acts on each token alone, so a piece can pass through the
    whole block at once. `kept` has each branch's drop-path factors.
    """
    attention, first, second = block.attention, block.mlp_in, block.mlp_out
    mlp: Layer = partial(products.mlp, first=first, second=second, keep_hidden=block.recompute)
    mlp = _stand_in(kept[1], first, second) or mlp
    no_attention, run = _stand_in(kept[0], attention), recomputing(block, equations)

    def on_piece(tokens: Tensor, windows: Windows) -> Tensor:
        return run(tokens, no_attention or partial(attention.attend, windows=windows), mlp)

    out = None
    if is_stock(attention):
        attention.check_shape(x)
        out = by_windows(block, attention.partition, on_piece, x, overwrite)
    return run(x, no_attention or attention, mlp) if out is None else out


def in_sequence(blocks: Iterable[nn.Module], x: Tensor, **options: Tensor) -> Tensor:
    """Call each block on the result of the one before, and reuse that tensor where it is safe."""
    is_private = False  # no caller or hook can hold a reference to `x`
    for block in blocks:
        is_unseen = is_stock(block) and accepts_pieces(block)
        x = block(x, overwrite=True, **options) if is_private and is_unseen else block(x, **options)
        is_private = is_unseen
    return x


def _stand_in(kept: Tensor | None, *modules: nn.Module) -> Layer | None:
    """A cheap substitute for a branch's modules, if drop-path will multiply it all by zero.

    Only a CPU gets one, since a GPU would have to stop for `kept` to be read.
    """
    if kept is None or kept.device.type != "cpu" or torch.compiler.is_compiling() or kept.any():
        return None
    if not all(is_stock(part) for module in modules for part in module.modules()):
        return None
    # The parameters still need their gradient of zero, which an optimiser tells apart from none.
    return lambda x: x + sum(p.sum() for module in modules for p in module.parameters())
