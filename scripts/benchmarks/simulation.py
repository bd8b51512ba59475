"""Simulate a GPU's peak memory, by running the networks on tensors that have no values.

It counts tensors alone. CUDA's context and its allocator's unused space come on top.
"""

import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from scripts.benchmarks.work import Ledger, as_on_cuda
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Task
from weatherzoo.domain.variables import STANDARD_LEVELS
from weatherzoo.forecaster.card import Card
from weatherzoo.forecaster.sizing import meta_model
from weatherzoo.layers.conventions import PUBLISHED_PANGU
from weatherzoo.loading.published.pangu_weights import SIZES
from weatherzoo.models import FengWu, Fields, Network, Pangu, ReleasedFengWu
from weatherzoo.training.config.schema import LoraConfig, TrainingConfig
from weatherzoo.training.trainable import choose_trainable

GRID = (721, 1440)
GPU_BYTES = 80 * 10**9


class MemoryLedger(Ledger):
    """Notes each storage that an operator returns, and the most bytes that were alive at once."""

    def __init__(self) -> None:
        super().__init__()
        self.alive: set[int] = set()
        self.total = self.peak = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        outputs = result if isinstance(result, tuple | list) else [result]
        for tensor in outputs:
            if isinstance(tensor, Tensor) and tensor.is_meta:
                self.note(tensor.untyped_storage())
        return result

    def note(self, storage: torch.UntypedStorage) -> None:
        if id(storage) not in self.alive:
            self.alive.add(id(storage))
            self.total += storage.nbytes()
            self.peak = max(self.peak, self.total)
            weakref.finalize(storage, self._forget, id(storage), storage.nbytes())

    def _forget(self, identity: int, size: int) -> None:
        self.alive.remove(identity)
        self.total -= size


def peak_bytes(network: Network, trains: bool) -> int:
    """Simulate the peak memory of a forward pass or, if `trains`, of a training step.

    The training step uses recomputation, an L1 loss and AdamW.
    """
    fields = network.fields
    network.train(trains).recompute_activations(trains)
    with (
        as_on_cuda("float32"),
        MemoryLedger() as ledger,
        torch.set_grad_enabled(trains),
    ):
        network.to_empty(device="meta")
        state = torch.empty(1, fields.frames, fields.channels, *fields.grid, device="meta")
        context = torch.empty(1, fields.context, *fields.grid, device="meta")
        trained = [weight for weight in network.parameters() if trains and weight.requires_grad]
        moments = [torch.empty(2, *weight.shape, device="meta") for weight in trained]
        prediction = network(state, context)
        if trains:
            (prediction[0] - state[:, -1]).abs().mean().backward()
        del moments  # AdamW holds these throughout
    return ledger.peak


def unroll_bytes(steps: int) -> int:
    """Simulate the peak memory of the published Pangu-Weather's gradient through some steps."""
    task = Task.of(6, ["msl", "u10", "v10", "t2m"], "zqtuv", STANDARD_LEVELS)
    card = Card(model=SIZES, conventions=PUBLISHED_PANGU, task=task, grid=Grid.globe(*GRID))
    model = meta_model(card).eval()
    with (
        as_on_cuda("float32"),
        patch("weatherzoo.forecaster.recomputation.memory_of", lambda _: GPU_BYTES),
        MemoryLedger() as ledger,
    ):
        model.to_empty(device="meta")
        state = torch.empty(1, 1, len(task.channels), *GRID, device="meta", requires_grad=True)
        states = list(model.unroll(state, 0, steps))
        states[-1].mean().backward()
    return ledger.peak


def simulated_memory(_: Path) -> Iterator[str]:
    with torch.device("meta"):
        networks = {
            "Pangu-Weather": Pangu(Fields(GRID, context=3)),
            "FengWu at 37 levels": FengWu(Fields(GRID, levels=37, frames=2), log_variance=True),
            "The released FengWu": ReleasedFengWu(Fields(GRID, frames=2)),
        }
    for name, network in networks.items():
        forward, step = (peak_bytes(network, trains) / 1e9 for trains in (False, True))
        network.zero_grad()
        choose_trainable(network, TrainingConfig(lora=LoraConfig()))
        yield (
            f"{name} at 0.25°, simulated GPU: forward {forward:.2f} GB, training {step:.2f} GB, "
            f"with LoRA {peak_bytes(network, trains=True) / 1e9:.2f} GB"
        )
    for steps in (1, 20):
        size = unroll_bytes(steps) / 1e9
        yield f"The published Pangu-Weather's gradient through {steps} steps: {size:.2f} GB"
