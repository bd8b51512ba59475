"""One step ahead on the validation period, beside persistence."""

from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch

from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.training.dataset.samples import make_batch
from weatherzoo.training.loader import read_ahead
from weatherzoo.training.objective import Loss, predict_step, share_with_values
from weatherzoo.training.schedule import Draw, TrainingSchedule

CHANNELS_SHOWN = 4


class Validation(NamedTuple):
    """RMSE is weighted by area, and taken over all channels in normalised units.

    An ensemble's is that of its mean.
    """

    valid_loss: float
    valid_rmse: float
    persistence_rmse: float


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
    with closing(read_ahead(plan, passes, forecaster.device)) as read:
        for samples, frames in zip(passes, read, strict=True):
            draws = (schedule.random(Draw.VALIDATION_NOISE, next(indices)) for _ in samples)
            noise = schedule.noise(forecaster, 1, draws)
            batch = make_batch(forecaster, samples, frames)._replace(noise=noise)
            prediction, target = (
                predict_step(forecaster, batch, 0, batch.state),
                batch.targets[:, 0],
            )
            losses.append(loss(prediction, target, batch.gaps).sum()[None])
            forecasts = prediction.mean if members else prediction.mean[None]
            mean = forecasts.mean(0)
            # Of the forecast, of persistence, and of the members from their mean.
            errors = (mean - target, batch.state[:, -1] - target, forecasts - mean)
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
    return scores, (
        f"validation loss {scores.valid_loss:.4g}; RMSE (persistence): "
        f"normalised {scores.valid_rmse:.3g} ({scores.persistence_rmse:.3g}), {shown}"
    )
