"""Augmentation by the symmetries of a rotating globe: turning it, and swapping north for south."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from weatherzoo.domain.grid import TOLERANCE
from weatherzoo.domain.task import Channel
from weatherzoo.domain.variables import identify, lookup
from weatherzoo.forecaster.card import Card
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.training.fine_tuning import has_own_maps
from weatherzoo.training.transfer import send


def obstacle_to_turning(card: Card) -> str | None:
    if not card.grid.wraps:
        return "The grid is regional"
    return "The model has built-in maps" if has_own_maps(card) else None


def obstacle_to_mirroring(card: Card) -> str | None:
    latitude = np.array(card.grid.latitude)
    if not np.allclose(latitude, -latitude[::-1], 0, TOLERANCE):
        return "The grid is not symmetric about the equator"
    task = card.task
    # Runs of the first release were not mirrored if they forecast a variable that `lookup` lacks,
    # and they must resume as they began.
    special = {*task.diagnostic, *task.forcing, *task.masked}
    for field in (*task.channels, *task.forcing):
        if not (identify if field in special else lookup)(field.variable):
            return f"It is not known whether {field.variable} changes sign in a mirror"
        if field in task.masked and _changes_sign(field):
            return f"The masked field {field} would change sign in a mirror"
    return obstacle_to_turning(card)


def mirror_states(states: Tensor, forecaster: TorchForecaster) -> Tensor:
    """Normalised (..., channel, latitude, longitude), with north and south swapped."""
    return _reverse(states.flip(-2), forecaster.task.channels, -forecaster.mean / forecaster.std)


def mirror_context(context: Tensor, forecaster: TorchForecaster) -> Tensor:
    """The latitude maps move with the rest, so the model still knows which hemisphere it sees."""
    task, kinds = forecaster.task, [one.kind for one in forecaster.card.context]
    mirrored = context.flip(-2)
    if "mean" in kinds:
        means = slice(kinds.index("mean"), kinds.index("mean") + len(task.channels))
        mirrored[:, means] = mirror_states(context[:, means], forecaster)
    if "forcing" in kinds:
        zero = -forecaster.forcing_mean / forecaster.forcing_std
        maps = mirrored.narrow(1, kinds.index("forcing"), kinds.count("forcing"))
        maps.copy_(_reverse(maps, task.forcing * (task.frames + 1), zero.repeat(task.frames + 1)))
    return mirrored


def _reverse(maps: Tensor, fields: Sequence[Channel], zero: Tensor) -> Tensor:
    """Northward becomes southward, and anticlockwise clockwise. `zero` is a normalised 0."""
    if not any(odd := [_changes_sign(field) for field in fields]):
        return maps
    is_odd = send(torch.tensor(odd), maps.device)[:, None, None]
    return torch.where(is_odd, 2 * zero[:, None, None] - maps, maps)


def _changes_sign(field: Channel) -> bool:
    return (variable := identify(field.variable)) is not None and variable.changes_sign
