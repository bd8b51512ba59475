"""Estimate a run's memory and disk without building it, for `--dry-run` and to refuse in time."""

import logging
import math

import torch

from weatherzoo.errors import WeatherZooError, for_caller
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.layers.block import Block
from weatherzoo.layers.tuning.pieces import piece_size
from weatherzoo.runtime.devices import PRECISIONS, can_pin
from weatherzoo.runtime.memory import memory_of
from weatherzoo.training.config.schema import GB
from weatherzoo.training.loader import pass_bytes, read_ahead_bytes, samples_in_a_pass
from weatherzoo.training.plan import Plan

log = logging.getLogger(__name__)

# The estimate is rough, so only a run that is this far over the memory is refused.
MARGIN = 1.5
PROGRAM_BYTES = 5 * 10**8  # Python and the libraries, with PyTorch's build for the CPU
HOST = torch.device("cpu")


class Estimate:
    """The bytes that a run needs. Its text is the first part of a dry run's report.

    Attributes:
        memory: For the device, and for the host if that is another, what one process holds there.
        disk: What the training folder holds.
    """

    def __init__(
        self, plan: Plan, model: TorchForecaster, device: torch.device, processes: int
    ) -> None:
        """Estimate the memory that a run needs, without allocating it.

        `model` is the model on the meta device, with its adapters and frozen weights.
        """
        self.plan, self.model, self.device = plan, model, device
        cache, training = plan.cache, plan.config.training
        self.parameters = sum(weight.numel() for weight in model.parameters())
        self.trained = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
        copies = 2 if training.average else 1
        weights, moments = 4 * self.parameters, 2 * 4 * self.trained
        self.disk = {
            # The last and the best weights, and two resume states while one replaces the other.
            "checkpoints": (2 + training.keep) * weights + 2 * (copies * weights + moments),
            "replay buffer": plan.replay_bytes * processes,
        }

        self.samples = samples_in_a_pass(training, processes)
        self.weights = copies * weights + 4 * self.trained + moments
        self.saved = copies * weights + moments
        self.frames = min(cache.capacity, len(plan.times) * len(cache.members))
        self.memory = self._memory(self.samples)

    @property
    def fits(self) -> bool:
        return self._load(self.memory) <= 1

    @property
    def pass_flops(self) -> float:
        """The operations in the blocks' matrix products, for one pass of one model step."""
        flops = 0
        for block in self.model.modules():
            if isinstance(block, Block):
                layer, hidden = block.attention, block.mlp_in.out_features
                matrices = 4 * layer.dim**2 + 2 * layer.dim * hidden
                flops += 6 * matrices * math.prod(layer.layout.resolution)
        return flops * self.samples * (self.plan.config.loss.ensemble_size or 1)

    def require_room(self) -> None:
        """Refuse a run that cannot fit in memory, and warn of one that may not."""
        if self._load(self.memory) > MARGIN:
            raise WeatherZooError(self._verdict())
        if not self.fits:
            log.warning("%s", for_caller(self._verdict()))

    def _memory(self, samples: int) -> dict[torch.device, dict[str, float]]:
        """Itemise the memory in each place, for passes of this many samples."""
        plan, is_apart = self.plan, can_pin(self.device)
        is_known = any(isinstance(layer, Block) for layer in self.model.modules())
        scope = "" if is_known else ", without those inside this network"
        on_device: dict[str, float] = {"weights, gradients and optimiser": self.weights}
        on_host: dict[str, float] = {"Python and its libraries": PROGRAM_BYTES}
        if plan.config.training.steps:
            activations = _activation_bytes(self.model, plan, samples, self.device)
            on_device[f"activations of a pass of {samples}{scope}"] = activations
            on_host["frame cache"] = self.frames * plan.cache.frame_bytes
            on_host["frames read ahead"] = read_ahead_bytes(plan, samples, pinned=is_apart)
        # A save copies the state to the host. On a CPU, the copy reuses the activations' memory.
        reused = 0 if is_apart else sum(on_device.values()) - self.weights
        if self.saved > reused:
            on_host["a copy for saving"] = self.saved - reused
        if not is_apart:
            return {self.device: on_device | on_host}
        on_device["the next pass's frames"] = pass_bytes(plan, samples, max(plan.train), False)
        return {self.device: on_device, HOST: on_host}

    @staticmethod
    def _load(memory: dict[torch.device, dict[str, float]]) -> float:
        """Return what is needed over what there is, in the place where that is highest."""
        return max(sum(sizes.values()) / memory_of(place) for place, sizes in memory.items())

    def _verdict(self) -> str:
        needs = "; ".join(
            f"it needs about {_size(sum(sizes.values()))}, "
            f"and {place} has {_size(memory_of(place))}"
            for place, sizes in self.memory.items()
        )
        if self.fits:
            return f"The run should fit: {needs}."
        verb = "cannot" if self._load(self.memory) > MARGIN else "may not"
        return f"The run {verb} fit: {needs}. {self._advice()}."

    def _advice(self) -> str:
        if self.weights > memory_of(self.device):
            return f"The model has {self.parameters:,} parameters: choose smaller sizes"
        uncached = {place: sizes | {"frame cache": 0} for place, sizes in self.memory.items()}
        if self._load(uncached) <= 1:
            return "Lower data.cache_gb"
        samples = self.samples // 2
        while samples and self._load(self._memory(samples)) > 1:
            samples //= 2
        if samples:
            return f"Lower training.batch_size, or set training.micro_batch to {samples} or less"
        return (
            "Try training.micro_batch=1, training.recompute_activations=true, --precision "
            "bfloat16, fewer steps in training.multi_step, lower data.cache_gb and data.workers, "
            "or a smaller model"
        )

    def __str__(self) -> str:
        plan, data, training = self.plan, self.plan.config.data, self.plan.config.training
        epochs = training.steps * training.batch_size / len(plan.train[1])
        trained = ""
        if self.trained < self.parameters:
            trained = f", of which {self.trained:,} are trained"
        lines = [
            f"Model: {self.model.description}, {self.parameters:,} parameters{trained}",
            f"Grid: {plan.card.grid}, {len(plan.card.task.channels)} channels",
            f"Training: {len(plan.train[1]):,} samples in {data.train}",
            f"Validation: {len(plan.valid):,} samples in {data.valid}",
            f"Steps: {training.steps:,} of {training.batch_size} samples, {epochs:,.1f} epochs",
        ]
        sections = {
            f"memory in each process{f', on {place}' if len(self.memory) > 1 else ''}": sizes
            for place, sizes in self.memory.items()
        }
        for heading, sizes in (sections | {"disk": dict(self.disk)}).items():
            lines.append(f"Estimated {heading}: {_size(sum(sizes.values()))}")
            lines += [f"  {name}: {_size(size)}" for name, size in sizes.items()]
        return "\n".join([*lines, for_caller(self._verdict())])


def _size(size: float) -> str:
    return f"{size / GB:,.2f} GB"


def _activation_bytes(
    forecaster: TorchForecaster, plan: Plan, samples: int, device: torch.device
) -> float:
    """Estimate the activations that autograd stores for a pass, and the backward pass's own."""
    training, task = plan.config.training, plan.card.task
    batch = samples * (plan.config.loss.ensemble_size or 1)
    steps, width = max(plan.train), PRECISIONS[training.precision].itemsize
    piece = math.inf if training.compile else piece_size(device, training.recompute_activations)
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
