"""Fit gradients through many steps in memory, by recomputing steps in the backward pass."""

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

# The share of the device's memory that activations may take. The caller needs the rest.
SHARE = 1 / 4
# How many copies of its tokens a block with the usual MLP keeps for the backward pass.
TOKEN_COPIES = 17
# A guess at how many copies of the state a network without blocks keeps. Pangu keeps about 160.
STATE_COPIES = 200


class Recomputation:
    """Calls a model for the steps of one `unroll`, with activation checkpointing where needed.

    If the activations of all the steps do not fit in memory, each step keeps only its input and is
    run again in the backward pass. If not even one step's fit, the same is done for each block in
    it. `wish` forces the checkpointing of steps on or off.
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
        modes = {(layer, "training"): layer.training for layer in self._model.modules()}
        if self._by_block:
            for layer in self._model.modules():
                if isinstance(layer, Recomputable):
                    modes[layer, "recompute"] = True
        return checkpoint(_setting(modes)(step), *frames, use_reentrant=False)

    @contextmanager
    def keeping(self, state: Tensor) -> Iterator[Tensor]:
        """Yield the next step's input, protected from in-place changes that the caller makes.

        Normally this is a copy of `state`. When steps are recomputed, copies would double the
        memory that is kept, so `state` itself is yielded and an in-place change is refused.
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
    """Estimate the bytes of activations that one step keeps for the backward pass."""
    layers = [module.attention for module in model.modules() if isinstance(module, Block)]
    values = sum(math.prod(layer.layout.resolution) * layer.dim for layer in layers)
    return 4 * (TOKEN_COPIES * len(state) * values or STATE_COPIES * state.numel())


@contextmanager
def _setting(modes: dict[tuple[nn.Module, str], bool]) -> Iterator[None]:
    """Set attributes of layers for the duration of a block, and then restore them."""
    before = {key: getattr(*key) for key in modes}
    try:
        for (layer, name), value in modes.items():
            setattr(layer, name, value)
        yield
    finally:
        for (layer, name), value in before.items():
            setattr(layer, name, value)
