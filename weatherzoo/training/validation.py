"""Score a model on the validation period, beside persistence."""

import math
from contextlib import closing
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch

from weatherzoo.domain.headlines import choose_headlines
from weatherzoo.domain.times import HOUR
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.runtime.processes import Processes
from weatherzoo.training.dataset.samples import Samples, make_batch, read_frames
from weatherzoo.training.loader import read_ahead
from weatherzoo.training.losses import FULL_INFLATION_HOURS, takes_log_variance
from weatherzoo.training.objective import Loss, next_state, predict_step, share_with_values
from weatherzoo.training.plan import Plan
from weatherzoo.training.schedule import Draw, TrainingSchedule

CHANNELS_SHOWN = 6
TINY = 1e-12  # keeps the ratio of a constant channel finite
INFLATION_CELLS = 2**23  # grid cells to score in each period, within limits of 8 to 64 samples


class Validation(NamedTuple):
    """A model's scores on validation samples, at the lead `training.valid_lead`.

    Each RMSE is weighted by area, and an ensemble's is that of its mean. A loss that takes the
    predicted deviation is always that of the first step, since the deviation holds only there.
    """

    valid_loss: float
    valid_rmse: float  # over all channels, in normalised units
    persistence_rmse: float  # likewise
    valid_samples: int
    by_channel: dict[str, tuple[float, float]]  # the RMSE and persistence's, in the channel's units

    def summary(self) -> dict[str, float]:
        """Return the scores that are single numbers, by their columns in `metrics.csv`."""
        return {name: value for name, value in self._asdict().items() if name != "by_channel"}


def _loss_step(plan: Plan) -> int:
    """Return the step of a validation rollout, counted from 0, at which the loss is taken."""
    return 0 if takes_log_variance(plan.config.loss.name) else plan.valid.steps - 1


def criterion(scores: Validation, plan: Plan) -> float:
    """Return the score by which the best model is chosen.

    It is the loss, unless that is taken at an earlier lead than the RMSE, which is then used.
    """
    return scores.valid_loss if _loss_step(plan) == plan.valid.steps - 1 else scores.valid_rmse


@torch.no_grad()
def validate(
    forecaster: TorchForecaster, loss: Loss, schedule: TrainingSchedule, count: int
) -> tuple[Validation, str]:
    """Score a model on `count` validation samples, spread evenly over the period.

    The processes share the samples. Returns the scores, and a line about them for the log.
    """
    plan, processes, channels = schedule.plan, schedule.processes, forecaster.task.channels
    mine = [(2 * place + 1) * len(plan.valid) // (2 * count) for place in processes.share(count)]
    passes = schedule.split([plan.valid[index] for index in mine])
    indices, members = iter(mine), plan.config.loss.ensemble_size
    areas = forecaster.mean.new_tensor(forecaster.grid.area_weights())
    shares = share_with_values(forecaster, areas)
    # Sums stay on the device until the end, so that the host never waits for it.
    losses, squares = [areas.new_zeros(1)], [areas.new_zeros(3, len(channels))]
    forecaster.eval()
    # A rollout is read one step at a time, so that memory does not grow with its lead.
    steps, hours = plan.valid.steps, forecaster.task.step_hours
    rollouts = [
        [
            [sample._replace(time=sample.time + step * hours * HOUR, steps=1) for sample in samples]
            for step in range(steps)
        ]
        for samples in passes
    ]
    with closing(read_ahead(plan, chain(*rollouts), forecaster.device)) as read:
        for rollout in rollouts:
            draws = (schedule.random(Draw.VALIDATION_NOISE, next(indices)) for _ in rollout[0])
            noise = schedule.noise(forecaster, steps, draws)
            for step, samples in enumerate(rollout):
                batch = make_batch(forecaster, samples, next(read))
                batch = batch._replace(noise=None if noise is None else noise[:, step : step + 1])
                if not step:
                    state, initial = batch.state, batch.state[:, -1]
                prediction, target = predict_step(forecaster, batch, 0, state), batch.targets[:, 0]
                if step == _loss_step(plan):
                    losses.append(loss(prediction, target, batch.gaps, step).sum()[None])
                if step + 1 < steps:
                    state = next_state(state, prediction)
            forecasts = prediction.mean if members else prediction.mean[None]
            mean = forecasts.mean(0)
            # The forecast's error, persistence's error, and the members' spread about their mean.
            errors = (mean - target, initial - target, forecasts - mean)
            rows = [forecaster.rules.fill_masked(error, 0).square().mean(-1) for error in errors]
            rows[2] = rows[2].mean(0)
            squares.append((torch.stack(rows) * areas).mean(-1).sum(1) / shares)

    mean_loss, mean_squares = (
        processes.sum(torch.stack(parts).cpu().double().sum(0).numpy()) / count
        for parts in (losses, squares)
    )
    rmse, persistence_rmse, deviation = np.sqrt(mean_squares.mean(1)).tolist()
    errors_by_channel = (np.sqrt(mean_squares[:2]) * forecaster.statistics.std).T.tolist()
    by_channel = dict(zip(forecaster.task.names, map(tuple, errors_by_channel), strict=True))
    scores = Validation(mean_loss.item(), rmse, persistence_rmse, count, by_channel)
    line = _describe(scores, lead_hours=steps * hours if steps > 1 else None)
    if members:
        # The factor makes the ratio 1 for a calibrated ensemble of any size.
        ratio = ((members + 1) / (members - 1)) ** 0.5 * deviation / rmse
        line += f"; spread-skill ratio {ratio:.2f}"
    return scores, line


def shortfall(scores: Validation) -> str | None:
    """Say where a model's RMSE is above persistence's: overall, or else in headline fields.

    Returns None if it is above in neither.
    """
    errors = {"the normalised RMSE": (scores.valid_rmse, scores.persistence_rmse)}
    for name in choose_headlines(list(scores.by_channel), CHANNELS_SHOWN):
        errors[f"the RMSE of {name}"] = scores.by_channel[name]
    for name, (ours, persistence) in errors.items():
        # A field that never changes cannot be forecast better, and a NaN is always worse.
        if math.isnan(ours) or ours > persistence > 0:
            return f"{name} is {ours:.4g}, against {persistence:.4g}"
    return None


def _describe(scores: Validation, lead_hours: int | None) -> str:
    """Put the loss and the RMSE of the headline fields in one line."""
    shown = ", ".join(
        "{} {:.4g} ({:.4g})".format(name, *scores.by_channel[name])
        for name in choose_headlines(list(scores.by_channel), CHANNELS_SHOWN)
    )
    lead = f" at {lead_hours} h" if lead_hours else ""
    return (
        f"validation loss {scores.valid_loss:.4g}; RMSE{lead} (persistence): "
        f"normalised {scores.valid_rmse:.3g} ({scores.persistence_rmse:.3g}), {shown}"
    )


@torch.no_grad()
def measure_inflation(forecaster: TorchForecaster, plan: Plan, processes: Processes) -> np.ndarray:
    """Measure how much larger a model's 24 h RMSE is on validation days than on training days.

    The CRPS teaches a spread that fits the error on training days, so it must aim wider by this
    factor. Each RMSE is divided by persistence's, since a few days may be unusually calm or stormy.
    Returns a factor from 1 to 2 for each channel.
    """
    task, cache, periods = plan.card.task, plan.cache, (plan.held_out, plan.period)
    count = min(max(INFLATION_CELLS // math.prod(plan.card.grid.shape), 8), 64)
    longest = range(math.ceil(FULL_INFLATION_HOURS / task.step_hours), 0, -1)
    steps = next(n for n in longest if all(len(Samples(cache, period, n)) for period in periods))
    areas = forecaster.mean.new_tensor(forecaster.grid.area_weights())

    def relative_error(period: np.ndarray) -> np.ndarray:
        samples, squares = Samples(cache, period, steps), np.zeros((2, len(task.channels)))
        chosen = np.unique(np.linspace(0, len(samples) - 1, count).astype(int))
        for index in chosen[processes.share(len(chosen))]:
            sample = [samples[index]]
            batch = make_batch(forecaster, sample, read_frames(cache, sample).to(forecaster.device))
            state = batch.state
            for step in range(steps):
                state = next_state(state, predict_step(forecaster, batch, step, state))
            errors = torch.cat([state[:, -1], batch.state[:, -1]]) - batch.targets[:, -1]
            squares += (
                (forecaster.rules.fill_masked(errors, 0).square().mean(-1) @ areas).cpu().numpy()
            )
        ours, persistence = processes.sum(squares) + TINY
        return np.sqrt(ours / persistence)

    with forecaster.evaluating():
        new, seen = map(relative_error, periods)
    return (new / seen).clip(1, 2).round(2)
