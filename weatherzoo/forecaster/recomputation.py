"""Gradients through many steps that fit in memory, by redoing work in the backward pass."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from weatherzoo.errors import WeatherZooError
from weatherzoo.layers.block import Block
from weatherzoo.layers.tuning.pieces import Recomputable
from weatherzoo.runtime.memory import memory_of

SHARE = 1 / 4  # of the device's memory, for activations; the caller needs the rest
TOKEN_COPIES = 17  # of its tokens, that a block with the usual MLP keeps for the backward pass
STATE_COPIES = 200  # a guess for a network without blocks; Pangu-Weather keeps about 160


class Recomputation:
    """Calls a model for the steps of one `unroll`.

    If the steps' activations do not fit, each step keeps only its input. If not even one step's
    fit, the same is done for each block within it.
    """

    def __init__(self, model: nn.Module, state: Tensor, steps: int, wish: bool | None) -> None:
        room, size = SHARE * memory_of(state.device), _activation_bytes(model, state)
        self._model, self._by_block = model, size > room
        self._by_step = steps * size > room if wish is None else wish

    def __call__(
        self, time: Tensor, forcing: Tensor | None, noise: Tensor | None, *frames: Tensor
    ) -> Tensor:
        def step(*frames: Tensor) -> Tensor:
            return self._model(torch.stack(frames, 1), time, forcing, noise)

        if not self._is_on:
            return step(*frames)
        # The backward pass may come after `evaluating` has ended, and must redo the same work.
        modes = {(one, "training"): one.training for one in self._model.modules()}
        for layer in self._model.modules() if self._by_block else ():
            modes |= {(layer, "recompute"): True} if isinstance(layer, Recomputable) else {}
        return checkpoint(_setting(modes)(step), *frames, use_reentrant=False)

    @contextmanager
    def keeping(self, state: Tensor) -> Iterator[Tensor]:
        """The next step's input, safe from what the caller does to `state` within the block.

        A copy of each state would double what recomputing keeps, so then a change is refused.
        """
        if not self._is_on:
            yield state.clone()
            return
        version = state._version
        yield state
        if state._version != version:
            raise WeatherZooError(
                "A state from unroll was changed in place, but the next step needs it. Change a "
                ".clone(), or pass intervene."
            )

    @property
    def _is_on(self) -> bool:
        return self._by_step and torch.is_grad_enabled()


def _activation_bytes(model: nn.Module, state: Tensor) -> int:
    """Roughly what one step keeps for the backward pass."""
    layers = [one.attention for one in model.modules() if isinstance(one, Block)]
    values = sum(math.prod(layer.layout.resolution) * layer.dim for layer in layers)
    return 4 * (TOKEN_COPIES * len(state) * values or STATE_COPIES * state.numel())


@contextmanager
def _setting(modes: dict[tuple[nn.Module, str], bool]) -> Iterator[None]:
    before = {key: getattr(*key) for key in modes}
    try:
        for (layer, name), value in modes.items():
            setattr(layer, name, value)
        yield
    finally:
        for (layer, name), value in before.items():
            setattr(layer, name, value)
