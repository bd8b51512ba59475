"""`train --dry-run`: the checks of a real run, and its size worked out without building it."""

import math
import os
from pathlib import Path

import torch

from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.layers.earth_attention import EarthAttention
from weatherzoo.runtime.devices import PRECISIONS
from weatherzoo.training.config.schema import GB, Config
from weatherzoo.training.plan import Plan
from weatherzoo.training.run import check_run
from weatherzoo.training.state.folder import RunFolder


def describe_run(
    config: Config, out: Path, *, precision: str, resume: bool, overwrite: bool
) -> str:
    processes = int(os.environ.get("WORLD_SIZE", 1))
    saved = RunFolder(out).check(config, resume, overwrite)
    plan, _ = check_run(config, saved, precision, processes)
    cache, training = plan.cache, plan.config.training
    cache.read(plan.period[:1], cache.members[0])
    with torch.device("meta"):
        forecaster = TorchForecaster(plan.card)

    parameters = sum(parameter.numel() for parameter in forecaster.parameters())
    weights, averages = 4 * parameters, int(training.average > 0)
    batch = min(training.micro_batch or math.inf, math.ceil(training.batch_size / processes))
    frames = min(cache.capacity, len(plan.times) * len(cache.members))
    memory = {
        "weights, gradients and optimiser": weights * (4 + averages),
        f"activations of {batch} samples": _activation_bytes(forecaster, plan, batch, precision),
        "frame cache, on the host": frames * cache.frame_bytes,
    }
    disk = {
        # The last and the best weights, and two resume states while one replaces the other.
        "checkpoints": weights * (2 + 2 * (3 + averages)),
        "replay buffer": plan.replay_bytes * processes,
    }
    epochs = training.steps * training.batch_size / len(plan.train[1])
    lines = [
        f"Model: {forecaster.description}, {parameters:,} parameters",
        f"Grid: {plan.card.grid}, {len(plan.card.task.channels)} channels",
        f"Training: {len(plan.train[1]):,} samples in {plan.config.data.train}",
        f"Validation: {len(plan.valid):,} samples in {plan.config.data.valid}",
        f"Steps: {training.steps:,} of {training.batch_size} samples, {epochs:,.1f} epochs",
    ]
    for heading, sizes in (("memory in each process", memory), ("disk", disk)):
        lines.append(f"Estimated {heading}: {sum(sizes.values()) / GB:,.2f} GB")
        lines += [f"  {name}: {size / GB:,.2f} GB" for name, size in sizes.items()]
    return "\n".join(lines)


def _activation_bytes(
    forecaster: TorchForecaster, plan: Plan, batch: float, precision: str
) -> float:
    """What the forward passes keep for the backward one."""
    model, steps, width = plan.card.model, max(plan.train), PRECISIONS[precision].itemsize
    inputs, blocks = [], []
    for layer in forecaster.modules():
        if isinstance(layer, EarthAttention):
            values = batch * math.prod(layer.layout.resolution) * layer.dim
            bias = layer.layout.types * layer.heads * layer.places**2
            inputs.append(4 * values)
            # Two inputs of layer norms; their outputs, query, key, value and the attention's
            # output; and the MLP's hidden layer around the GELU, which a CPU mostly redoes.
            blocks.append(2 * inputs[-1] + width * (values * (6 + 2 * model.mlp_ratio) + bias))
    recompute = plan.config.training.recompute_activations
    network = steps * sum(inputs) + max(blocks) if recompute else steps * sum(blocks)
    # Copies of the state on its way in, and of the output on its way through the loss.
    copies = 3 * plan.card.task.frames + (12 if model.log_variance else 5)
    return network + max(blocks) + steps * batch * copies * plan.cache.frame_bytes
