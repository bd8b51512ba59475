"""Augmentation by the symmetries of a rotating globe: turning it, and swapping north for south."""

import numpy as np
import torch
from torch import Tensor

from weatherzoo.domain.grid import TOLERANCE
from weatherzoo.domain.variables import lookup
from weatherzoo.forecaster.card import Card
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.training.fine_tuning import has_own_maps

# Northward wind becomes southward, and anticlockwise becomes clockwise.
CHANGE_SIGN = {"v_component_of_wind", "10m_v_component_of_wind", "vorticity"}


def obstacle_to_turning(card: Card) -> str | None:
    if not card.grid.wraps:
        return "The grid is regional"
    return "The model has built-in maps" if has_own_maps(card) else None


def obstacle_to_mirroring(card: Card) -> str | None:
    latitude = np.array(card.grid.latitude)
    if not np.allclose(latitude, -latitude[::-1], 0, TOLERANCE):
        return "The grid is not symmetric about the equator"
    if unknown := [name for name in card.task.surface + card.task.upper if not lookup(name)]:
        return f"It is not known whether {unknown[0]} changes sign in a mirror"
    return obstacle_to_turning(card)


def mirror_states(states: Tensor, forecaster: TorchForecaster) -> Tensor:
    """Normalised (..., channel, latitude, longitude), with north and south swapped."""
    odd = torch.tensor([channel.variable in CHANGE_SIGN for channel in forecaster.task.channels])
    odd = odd.to(states.device, non_blocking=True)[:, None, None]
    zero = (-forecaster.mean / forecaster.std)[:, None, None]
    states = states.flip(-2)
    return torch.where(odd, 2 * zero - states, states)


def mirror_context(context: Tensor, forecaster: TorchForecaster) -> Tensor:
    """The latitude maps move with the rest, so the model still knows which hemisphere it sees."""
    task = forecaster.task
    mirrored = context.flip(-2)
    if forecaster.card.model.mean_state:
        means = slice(len(task.static), len(task.static) + len(task.channels))
        mirrored[:, means] = mirror_states(context[:, means], forecaster)
    return mirrored
