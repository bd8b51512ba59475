"""The size of a run, worked out without building it: for `--dry-run`, and to refuse in time."""

import logging
import math
from functools import partial

import torch
from rich.filesize import decimal

from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.layers.block import Block
from weatherzoo.layers.tuning.pieces import CPU_PIECE, GPU_PIECE
from weatherzoo.runtime.devices import PRECISIONS
from weatherzoo.runtime.memory import memory_of
from weatherzoo.training.config.schema import GB
from weatherzoo.training.plan import Plan

log = logging.getLogger(__name__)

# The estimate is rough, so only a run that is this far over the device's memory is refused.
MARGIN = 1.5


class Estimate:
    """All sizes are in bytes, and memory is that of one process. Its text is the dry run's."""

    def __init__(
        self,
        plan: Plan,
        model: TorchForecaster,
        device: torch.device,
        precision: str,
        processes: int,
    ) -> None:
        """`model` is the model on the meta device, with its adapters and frozen weights."""
        self.plan, self.model, self.device = plan, model, device
        cache, training = plan.cache, plan.config.training
        self.parameters = sum(one.numel() for one in model.parameters())
        self.trained = sum(one.numel() for one in model.parameters() if one.requires_grad)
        copies = 2 if training.average else 1
        weights, moments = 4 * self.parameters, 2 * 4 * self.trained

        share = math.ceil(training.batch_size / processes)
        self.samples = min(training.micro_batch or share, share)
        self.weights = copies * weights + 4 * self.trained + moments
        activations = partial(_activation_bytes, model, plan, precision=precision, device=device)
        self.per_sample = activations(1)
        self.activations = activations(self.samples) if training.steps else 0
        frames = min(cache.capacity, len(plan.times) * len(cache.members))
        self.cache = frames * cache.frame_bytes
        self.disk = {
            # The last and the best weights, and two resume states while one replaces the other.
            "checkpoints": (2 + plan.config.training.keep) * weights
            + 2 * (copies * weights + moments),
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
            f"Model: {self.model.description}, {self.parameters:,} parameters"
            + (
                f", of which {self.trained:,} are trained" if self.trained < self.parameters else ""
            ),
            f"Grid: {plan.card.grid}, {len(plan.card.task.channels)} channels",
            f"Training: {len(plan.train[1]):,} samples in {data.train}",
            f"Validation: {len(plan.valid):,} samples in {data.valid}",
            f"Steps: {training.steps:,} of {training.batch_size} samples, {epochs:,.1f} epochs",
        ]
        is_known = any(isinstance(layer, Block) for layer in self.model.modules())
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
    forecaster: TorchForecaster, plan: Plan, samples: int, precision: str, device: torch.device
) -> float:
    """What the forward passes keep for the backward one, and what that one has in hand."""
    training, task = plan.config.training, plan.card.task
    batch = samples * (plan.config.loss.ensemble_size or 1)
    steps, width = max(plan.train), PRECISIONS[precision].itemsize
    piece = math.inf if training.compile else CPU_PIECE if device.type == "cpu" else GPU_PIECE
    kept = in_hand = largest = 0.0
    # Autograd keeps nothing before the first weight that is trained.
    is_kept = steps > 1
    for block in forecaster.network.modules():
        own = block.parameters(recurse=isinstance(block, Block))
        is_kept = is_kept or any(parameter.requires_grad for parameter in own)
        if isinstance(block, Block) and is_kept:
            layer, hidden = block.attention, block.mlp_in.out_features / block.attention.dim
            values = batch * math.prod(layer.layout.resolution) * layer.dim
            bias = 0 if layer.rotary else layer.layout.types * layer.heads * layer.places**2
            # Two inputs of layer norms; their outputs, query, key, value and the attention's
            # output; and the MLP's hidden layer around the GELU, which a CPU mostly redoes.
            whole = 2 * 4 * values + width * (values * (7 + 2 * hidden) + bias)
            kept += 4 * values if training.recompute_activations else whole
            share = 1 if layer.layout.types == 1 else min(1, piece / values)
            in_hand = max(in_hand, whole * share)
            largest = max(largest, 4 * values)
    # Resampling and recovery keep four token grids, and the backward pass has three in hand.
    network = steps * (kept + 4 * largest) + in_hand + 3 * largest
    # Copies of the state on its way in, and of the output on its way through the loss.
    copies = 2 * task.frames + (10 if forecaster.network.moments > 1 else 4)
    return network + steps * batch * copies * plan.cache.frame_bytes
