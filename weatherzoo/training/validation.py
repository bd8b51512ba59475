"""One step ahead on the validation period, beside persistence."""

from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch

from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.training.dataset.samples import make_batch
from weatherzoo.training.loader import read_ahead
from weatherzoo.training.losses import Loss
from weatherzoo.training.schedule import TrainingSchedule

CHANNELS_SHOWN = 4


class Validation(NamedTuple):
    """RMSE is weighted by area, and taken over all channels in normalised units."""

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
    areas = forecaster.mean.new_tensor(forecaster.grid.area_weights())
    # Sums stay on the device until the end, so that the host never waits for it.
    losses, squares = [areas.new_zeros(1)], [areas.new_zeros(2, len(channels))]
    forecaster.eval()
    with closing(read_ahead(plan, passes, forecaster.device)) as read:
        for samples, frames in zip(passes, read, strict=True):
            state, targets, context = make_batch(forecaster, samples, frames)
            prediction = forecaster.predict(state, context[:, 0])
            losses.append(loss(prediction, targets[:, 0]).sum()[None])
            rows = [
                (guess - targets[:, 0]).square().mean(-1)
                for guess in (prediction.mean, state[:, -1])
            ]
            squares.append((torch.stack(rows) * areas).mean(-1).sum(1))

    mean_loss, mean_squares = (
        processes.sum(torch.stack(parts).cpu().double().sum(0).numpy()) / len(plan.valid)
        for parts in (losses, squares)
    )
    scores = Validation(mean_loss.item(), *np.sqrt(mean_squares.mean(1)).tolist())
    ours, persistence = np.sqrt(mean_squares) * forecaster.statistics.std
    shown = ", ".join(
        f"{channel} {ours[index]:.4g} ({persistence[index]:.4g})"
        for index, channel in enumerate(channels[:CHANNELS_SHOWN])
    )
    return scores, (
        f"validation loss {scores.valid_loss:.4g}; RMSE (persistence): "
        f"normalised {scores.valid_rmse:.3g} ({scores.persistence_rmse:.3g}), {shown}"
    )
