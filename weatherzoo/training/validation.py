"""One step ahead on the validation period, beside persistence."""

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
    losses, squares = np.zeros(1), np.zeros((2, len(channels)))
    forecaster.eval()
    for samples, frames in zip(passes, read_ahead(plan, passes), strict=True):
        state, targets, context = make_batch(forecaster, samples, frames)
        prediction = forecaster.predict(state, context[:, 0])
        losses += loss(prediction, targets[:, 0]).sum().item()
        for total, guess in zip(squares, (prediction.mean, state[:, -1]), strict=True):
            rows = (guess - targets[:, 0]).square().mean(-1)
            total += (rows * areas).mean(-1).sum(0).cpu().numpy()

    losses, squares = (processes.sum(sums) / len(plan.valid) for sums in (losses, squares))
    scores = Validation(losses.item(), *np.sqrt(squares.mean(1)).tolist())
    ours, persistence = np.sqrt(squares) * forecaster.statistics.std
    shown = ", ".join(
        f"{channel} {ours[index]:.4g} ({persistence[index]:.4g})"
        for index, channel in enumerate(channels[:CHANNELS_SHOWN])
    )
    return scores, (
        f"validation loss {scores.valid_loss:.4g}; RMSE (persistence): "
        f"normalised {scores.valid_rmse:.3g} ({scores.persistence_rmse:.3g}), {shown}"
    )
