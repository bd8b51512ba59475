"""The observation operator H: what tables and gridded data have in common.

A window's states are (channel, latitude, longitude) tensors at its start and after each step.
"""

from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from weatherzoo.arguments import Names, as_words
from weatherzoo.data.physics.derived import derive
from weatherzoo.domain.task import Channel, by_variable, parse_channel
from weatherzoo.domain.variables import quantity
from weatherzoo.errors import WeatherZooError, abridged
from weatherzoo.forecaster.base import Forecaster
from weatherzoo.forecaster.conversion import in_era5_units


class Window(Protocol):
    """One window's observations. Each array has an entry for each observed channel."""

    used: np.ndarray
    rejected: np.ndarray
    weights: np.ndarray  # how many independent observations those that are used are worth

    def screen(self, background: Sequence[Tensor], expected: np.ndarray) -> None:
        """Reject gross errors. `expected` is the standard deviation of a usual departure."""

    def squares(self, states: Iterable[Tensor]) -> Tensor:
        """Sum the weighted squared departures of each observed channel, in ERA5's units."""


class Evidence(Protocol):
    """All the observations. `times` are the first window's start, and the end of every step."""

    label: str
    channels: list[Channel]
    is_outcome: bool  # whether it is the known weather after an analysis, which needs little change
    checksum: int

    def window(self, steps: slice) -> Window:
        """Take the observations after the first of `times[steps]`, up to and including the last."""


def maps_of(model: Forecaster, channels: Sequence[Channel], state: Tensor) -> Tensor:
    """Take some stored or derived channels from a state, in ERA5's units."""
    own = model.task.channels
    state = in_era5_units(state, own)
    if set(channels) <= set(own):  # The gradient of each gather is a whole state, so take just one.
        return state[[own.index(channel) for channel in channels]]
    return torch.stack([derive(channel, own, state, model.grid) for channel in channels])


def named(word: str, channels: Sequence[Channel]) -> list[Channel]:
    """List the channels that a word such as `msl`, `z` or `z500` means."""
    meant = parse_channel(word, by_variable(channel for channel in channels if channel.level))
    return [
        channel
        for channel in channels
        if meant.variable in (channel.variable, quantity(channel.variable))
        and meant.level in (None, channel.level)
    ]


def chosen(variables: Names | None, channels: list[Channel], label: str) -> list[Channel]:
    """List the channels that `variables` name. `label` names the observations in an error."""
    if variables is None:
        return channels
    if absent := [word for word in as_words(variables) or [""] if not named(word, channels)]:
        raise WeatherZooError(
            f"--variables names '{', '.join(absent)}', but {label} and the model share only "
            f"{abridged(channels) or 'nothing'}."
        )
    return [
        channel
        for channel in channels
        if any(named(word, [channel]) for word in as_words(variables))
    ]
