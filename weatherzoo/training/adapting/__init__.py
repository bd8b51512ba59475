"""Carrying a trained model over to another task or grid."""

from dataclasses import dataclass

import torch

from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.torch_forecaster import TorchForecaster


@dataclass(frozen=True)
class Report:
    """Its text tells the user what was kept, what was interpolated and what is new."""

    text: str
    new: tuple[str, ...] = ()  # the network's parameters that hold values the parent lacks

    def __str__(self) -> str:
        return self.text


@torch.no_grad()
def adapt(parent: TorchForecaster, child: TorchForecaster) -> Report:
    """Fill `child` in from `parent`, which is left as it is.

    The child comes with fresh weights, and with the statistics, mean state and static fields of
    its own data. A static field that only the parent has is NaN.
    """
    ours, theirs = child.card, parent.card
    if (
        (ours.task.slots, ours.fields, ours.context, ours.task.masked)
        != (theirs.task.slots, theirs.fields, theirs.context, theirs.task.masked)
        or ours.task.channels != theirs.task.channels
        or not ours.grid.matches(theirs.grid)
    ):
        raise WeatherZooError("Weights cannot be carried over to other fields or another grid.")
    child.load_state_dict(parent.state_dict())
    return Report("Every weight and statistic is kept.")
