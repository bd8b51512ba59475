"""How a model does on the validation period: beside persistence, and beside its training period."""

import math
from contextlib import closing
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch

from weatherzoo.domain.times import HOUR
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.runtime.processes import Processes
from weatherzoo.training.dataset.samples import Samples, make_batch, read_frames
from weatherzoo.training.loader import read_ahead
from weatherzoo.training.losses import FULL_INFLATION_HOURS, takes_log_variance
from weatherzoo.training.objective import Loss, next_state, predict_step, share_with_values
from weatherzoo.training.plan import Plan
from weatherzoo.training.schedule import Draw, TrainingSchedule

CHANNELS_SHOWN = 4
TINY = 1e-12  # keeps the ratio of a constant channel finite
INFLATION_CELLS = 2**23  # in all the samples of one period, of which there are 8 to 64


class Validation(NamedTuple):
    """RMSE is weighted by area, and taken over all channels in normalised units.

    An ensemble's is that of its mean. All are at `training.valid_lead`, but for a loss of the
    predicted deviation, which holds for one step only.
    """

    valid_loss: float
    valid_rmse: float
    persistence_rmse: float


def _loss_step(plan: Plan) -> int:
    """The step of a validation rollout, from 0, at which the loss is taken."""
    return 0 if takes_log_variance(plan.config.loss.name) else plan.valid.steps - 1


def criterion(scores: Validation, plan: Plan) -> float:
    """What chooses the best model: the loss at the validation's lead, or else the RMSE there."""
    return scores.valid_loss if _loss_step(plan) == plan.valid.steps - 1 else scores.valid_rmse


@torch.no_grad()
def validate(
    forecaster: TorchForecaster, loss: Loss, schedule: TrainingSchedule
) -> tuple[Validation, str]:
    """The scores, with each sample counted once, and a line about them in physical units."""
    plan, processes, channels = schedule.plan, schedule.processes, forecaster.task.channels
    passes = schedule.split([plan.valid[index] for index in processes.share(len(plan.valid))])
    indices, members = iter(processes.share(len(plan.valid))), plan.config.loss.ensemble_size
    areas = forecaster.mean.new_tensor(forecaster.grid.area_weights())
    shares = share_with_values(forecaster, areas)
    # Sums stay on the device until the end, so that the host never waits for it.
    losses, squares = [areas.new_zeros(1)], [areas.new_zeros(3, len(channels))]
    forecaster.eval()
    # A rollout is read one step at a time, so that memory does not grow with its lead.
    steps, hours = plan.valid.steps, forecaster.task.step_hours
    legs = [
        [
            [one._replace(time=one.time + step * hours * HOUR, steps=1) for one in samples]
            for step in range(steps)
        ]
        for samples in passes
    ]
    with closing(read_ahead(plan, chain(*legs), forecaster.device)) as read:
        for rollout in legs:
            draws = (schedule.random(Draw.VALIDATION_NOISE, next(indices)) for _ in rollout[0])
            noise = schedule.noise(forecaster, steps, draws)
            for step, samples in enumerate(rollout):
                batch = make_batch(forecaster, samples, next(read))
                batch = batch._replace(noise=None if noise is None else noise[:, step : step + 1])
                if not step:
                    state, held = batch.state, batch.state[:, -1]
                prediction, target = predict_step(forecaster, batch, 0, state), batch.targets[:, 0]
                if step == _loss_step(plan):
                    losses.append(loss(prediction, target, batch.gaps, step).sum()[None])
                if step + 1 < steps:
                    state = next_state(state, prediction)
            forecasts = prediction.mean if members else prediction.mean[None]
            mean = forecasts.mean(0)
            # Of the forecast, of persistence, and of the members from their mean.
            errors = (mean - target, held - target, forecasts - mean)
            rows = [forecaster.rules.fill_masked(error, 0).square().mean(-1) for error in errors]
            rows[2] = rows[2].mean(0)
            squares.append((torch.stack(rows) * areas).mean(-1).sum(1) / shares)

    mean_loss, mean_squares = (
        processes.sum(torch.stack(parts).cpu().double().sum(0).numpy()) / len(plan.valid)
        for parts in (losses, squares)
    )
    rmse, persistence_rmse, deviation = np.sqrt(mean_squares.mean(1)).tolist()
    scores = Validation(mean_loss.item(), rmse, persistence_rmse)
    ours, persistence = np.sqrt(mean_squares[:2]) * forecaster.statistics.std
    shown = ", ".join(
        f"{name} {ours[index]:.4g} ({persistence[index]:.4g})"
        for index, name in enumerate(forecaster.task.names[:CHANNELS_SHOWN])
    )
    if members:  # the factor makes it 1 for a calibrated ensemble of any size
        shown += (
            f"; spread-skill ratio {((members + 1) / (members - 1)) ** 0.5 * deviation / rmse:.2f}"
        )
    lead = f" at {steps * hours} h" * (steps > 1)
    return scores, (
        f"validation loss {scores.valid_loss:.4g}; RMSE{lead} (persistence): "
        f"normalised {scores.valid_rmse:.3g} ({scores.persistence_rmse:.3g}), {shown}"
    )


@torch.no_grad()
def measure_inflation(forecaster: TorchForecaster, plan: Plan, processes: Processes) -> np.ndarray:
    """By channel, a model's 24 h RMSE in the validation period over that in the training period.

    The CRPS teaches a spread that fits the smaller error, so it must aim wider by this factor.
    Each RMSE is taken over persistence's, since a few days of validation may be calm or stormy.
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
