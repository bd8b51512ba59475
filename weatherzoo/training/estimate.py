"""The size of a run, worked out without building it: for `--dry-run`, and to refuse in time."""

import logging
import math

import torch
from rich.filesize import decimal

from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.layers.block import Block
from weatherzoo.runtime.memory import memory_of
from weatherzoo.runtime.precision import PRECISIONS
from weatherzoo.training.config.schema import GB
from weatherzoo.training.plan import Plan

log = logging.getLogger(__name__)

# The estimate is rough, so only a run that is this far over the device's memory is refused.
MARGIN = 1.5


class Estimate:
    """All sizes are in bytes, and memory is that of one process. Its text is the dry run's."""

    def __init__(self, plan: Plan, device: torch.device, precision: str, processes: int) -> None:
        self.plan, self.device = plan, device
        cache, training = plan.cache, plan.config.training
        with torch.device("meta"):
            self.outline = TorchForecaster(plan.card)
        self.parameters = sum(parameter.numel() for parameter in self.outline.parameters())
        weights, averages = 4 * self.parameters, int(training.average > 0)

        share = math.ceil(training.batch_size / processes)
        self.samples = min(training.micro_batch or share, share)
        self.weights = weights * (4 + averages)
        self.per_sample = _activation_bytes(self.outline, plan, 1, precision)
        self.activations = _activation_bytes(self.outline, plan, self.samples, precision)
        frames = min(cache.capacity, len(plan.times) * len(cache.members))
        self.cache = frames * cache.frame_bytes
        self.disk = {
            # The last and the best weights, and two resume states while one replaces the other.
            "checkpoints": weights * (2 + 2 * (3 + averages)),
            "replay buffer": plan.replay_bytes * processes,
        }

    def require_room(self) -> None:
        if self._load > MARGIN:
            raise WeatherZooError(self._verdict())
        if self._load > 1:
            log.warning("%s", self._verdict())

    @property
    def _load(self) -> float:
        return (self.weights + self.activations) / memory_of(self.device)

    def _verdict(self) -> str:
        needed, room = self.weights + self.activations, memory_of(self.device)
        sizes = f"it needs about {decimal(int(needed))}, and {self.device} has {decimal(room)}"
        if needed <= room:
            return f"The run should fit: {sizes}."
        if (fitting := int((room - self.weights) / self.per_sample / MARGIN)) > 0:
            advice = f"Lower training.batch_size, or set training.micro_batch to {fitting} or less"
        elif self.weights > room:
            advice = f"The model has {self.parameters:,} parameters: choose smaller sizes"
        else:
            advice = (
                "Try training.micro_batch=1, training.recompute_activations=true, "
                "--precision bfloat16, fewer steps in training.multi_step, or a smaller model"
            )
        return f"The run {'cannot' if self._load > MARGIN else 'may not'} fit: {sizes}. {advice}."

    def __str__(self) -> str:
        plan, data, training = self.plan, self.plan.config.data, self.plan.config.training
        epochs = training.steps * training.batch_size / len(plan.train[1])
        lines = [
            f"Model: {self.outline.description}, {self.parameters:,} parameters",
            f"Grid: {plan.card.grid}, {len(plan.card.task.channels)} channels",
            f"Training: {len(plan.train[1]):,} samples in {data.train}",
            f"Validation: {len(plan.valid):,} samples in {data.valid}",
            f"Steps: {training.steps:,} of {training.batch_size} samples, {epochs:,.1f} epochs",
        ]
        is_known = any(isinstance(layer, Block) for layer in self.outline.modules())
        scope = "" if is_known else ", without those inside this network"
        memory = {
            "weights, gradients and optimiser": self.weights,
            f"activations of {self.samples} samples{scope}": self.activations,
            "frame cache, on the host": self.cache,
        }
        for heading, sizes in (("memory in each process", memory), ("disk", self.disk)):
            lines.append(f"Estimated {heading}: {sum(sizes.values()) / GB:,.2f} GB")
            lines += [f"  {name}: {size / GB:,.2f} GB" for name, size in sizes.items()]
        return "\n".join([*lines, self._verdict()])


def _activation_bytes(
    forecaster: TorchForecaster, plan: Plan, batch: float, precision: str
) -> float:
    """What the forward passes keep for the backward one."""
    steps, width = max(plan.train), PRECISIONS[precision].itemsize
    inputs, blocks = [0.0], [0.0]
    for block in forecaster.modules():
        if isinstance(block, Block):
            layer, hidden = block.attention, block.mlp_in.out_features / block.attention.dim
            values = batch * math.prod(layer.layout.resolution) * layer.dim
            bias = layer.layout.types * layer.heads * layer.places**2
            inputs.append(4 * values)
            # Two inputs of layer norms; their outputs, query, key, value and the attention's
            # output; and the MLP's hidden layer around the GELU, which a CPU mostly redoes.
            blocks.append(2 * inputs[-1] + width * (values * (6 + 2 * hidden) + bias))
    recompute = plan.config.training.recompute_activations
    network = steps * sum(inputs) + max(blocks) if recompute else steps * sum(blocks)
    # Copies of the state on its way in, and of the output on its way through the loss.
    copies = 3 * plan.card.task.frames + (12 if forecaster.network.moments > 1 else 5)
    return network + max(blocks) + steps * batch * copies * plan.cache.frame_bytes
