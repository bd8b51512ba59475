"""What training minimises: a registered loss with its weights, over one model step or several."""

from collections.abc import Mapping
from functools import partial

import torch
from einops import rearrange
from torch import Tensor, nn

from weatherzoo.domain.task import Task
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.torch_forecaster import Prediction, TorchForecaster
from weatherzoo.training.config.schema import LossConfig
from weatherzoo.training.config.tasks import values_by_channel
from weatherzoo.training.dataset.samples import Batch
from weatherzoo.training.losses import LOSSES, supplied_arguments


class Loss:
    """A config's loss, with its weights by channel and by area, on a model's device."""

    def __init__(self, config: LossConfig, forecaster: TorchForecaster) -> None:
        self.name, self.supplied = config.name, supplied_arguments(config.name)
        task, device = forecaster.task, forecaster.device
        self.step_hours, self.step_power = task.step_hours, config.power_of_steps
        options = config.options
        if isinstance(options.get("inflation"), dict):
            factors = _by_channel(options["inflation"], task)
            options["inflation"] = factors[:, None, None].to(device)
        self.function = partial(LOSSES[config.name], **options)

        channel_weights = _channel_weights(config, task)
        areas = torch.tensor(forecaster.grid.area_weights(), dtype=torch.float32)
        rows = areas if config.area_weights else torch.ones_like(areas)
        self.weights = (channel_weights[:, None] * rows / len(rows)).to(device)
        # A masked field counts as much as a whole one.
        self.weights /= share_with_values(forecaster, rows)[:, None]
        unit = (forecaster.change_std / forecaster.std)[:, None, None]
        self.unit = unit if config.scale_by_change else None

    def __call__(
        self, prediction: Prediction, target: Tensor, gaps: Tensor | None = None, step: int = 0
    ) -> Tensor:
        """Return the loss of each sample, (batch,), for normalised (batch, channel, lat, lon).

        An ensemble's prediction has its members on a first axis. The points at which `gaps` is
        true do not count. `step` is the prediction's place in its chain of steps, from 0.
        """
        mean, log_variance = prediction
        if self.unit is not None:
            mean, target = mean / self.unit, target / self.unit
            log_variance = None if log_variance is None else log_variance - 2 * self.unit.log()
        known = {"log_variance": log_variance, "lead_hours": (step + 1) * self.step_hours}
        cells = self.function(mean, target, **{key: known[key] for key in self.supplied})
        shape = getattr(cells, "shape", ())
        if shape != target.shape:
            raise WeatherZooError(
                f"The loss '{self.name}' must return a value for each cell, in the shape "
                f"{tuple(target.shape)}, but gives {tuple(shape)}. Leave out its mean or sum; "
                "torch's own losses take reduction='none'."
            )
        if gaps is not None:
            cells = cells.masked_fill(gaps, 0)
        return (cells.mean(-1) * self.weights).sum((1, 2))


def _channel_weights(config: LossConfig, task: Task) -> Tensor:
    """Return each channel's weight in the loss, from `loss.weights` and `loss.surface_weight`."""
    weights = _by_channel(config.weights, task)
    if config.surface_weight is None:
        return weights / len(weights)
    surface = len(task.surface)
    weights[:surface] *= config.surface_weight / max(surface, 1)
    weights[surface:] /= max(len(weights) - surface, 1)
    return weights


def _by_channel(factors: Mapping[str, float], task: Task) -> Tensor:
    """Return a factor for each channel, (channel,), which is 1 for those that are not named."""
    chosen = values_by_channel(factors, task)
    return torch.tensor([float(chosen.get(channel, 1)) for channel in task.channels])


def share_with_values(forecaster: TorchForecaster, rows: Tensor) -> Tensor:
    """Return the share of the grid at which each channel is not masked, weighted by `rows`."""
    task, shares = forecaster.task, torch.ones_like(forecaster.mean)
    for channel, missing in zip(task.masked, forecaster.rules.missing, strict=True):
        if channel in task.channels:
            present = (~missing).float().mean(-1) * rows.to(shares.device)
            shares[task.channels.index(channel)] = present.mean()
    return shares


class Objective(nn.Module):
    """Rolls a batch out and returns its losses, in the one forward pass that DDP expects."""

    def __init__(self, forecaster: TorchForecaster, loss: Loss) -> None:
        super().__init__()
        self.network, self.loss = forecaster.network, loss
        self.predict = partial(predict_step, forecaster)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return each sample's loss, averaged over its steps, and the frames that would follow.

        For an ensemble, those frames are the first member's.
        """
        state, losses = batch.state, []
        for step, target in enumerate(batch.targets.unbind(1)):
            prediction = self.predict(batch, step, state)
            losses.append(self.loss(prediction, target, batch.gaps, step))
            state = next_state(state, prediction)
        weights = 1 / torch.arange(1, len(losses) + 1, device=state.device) ** self.loss.step_power
        first_member = state if batch.noise is None else state[0]
        by_sample = (torch.stack(losses, 1) * weights).sum(1) / weights.sum()
        if batch.weights is not None:
            by_sample = by_sample * batch.weights
        return by_sample, first_member.detach()


def next_state(state: Tensor, prediction: Prediction) -> Tensor:
    """Drop the oldest frame and append the prediction. Each member goes on from its own."""
    ahead = prediction.mean.unsqueeze(-4)
    return torch.cat([state[..., 1:, :, :, :].expand(*ahead.shape[:-4], -1, -1, -1, -1), ahead], -4)


def predict_step(forecaster: TorchForecaster, batch: Batch, step: int, state: Tensor) -> Prediction:
    """Predict one of a batch's steps from `state`. An ensemble's members get a first axis."""
    context, gaps = batch.context[:, step], None if batch.gaps is None else batch.gaps[:, None]
    if batch.noise is None:
        return forecaster.predict(state, context, gaps=gaps)
    members = batch.noise.shape[2]
    noise = rearrange(batch.noise[:, step], "batch member ... -> (member batch) ...")
    state = state.expand(members, -1, -1, -1, -1, -1).flatten(0, 1)
    context = context.repeat(members, 1, 1, 1)
    gaps = None if gaps is None else gaps.repeat(members, 1, 1, 1, 1)
    mean, log_variance = forecaster.predict(state, context, noise, gaps)
    log_variance = None if log_variance is None else log_variance.unflatten(0, (members, -1))
    return Prediction(mean.unflatten(0, (members, -1)), log_variance)
