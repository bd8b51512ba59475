"""Find the standard deviations of the errors of the background and of the observations."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from weatherzoo.arguments import Names, as_words
from weatherzoo.assimilation.observing import maps_of, named
from weatherzoo.data.plausibility import to_era5
from weatherzoo.domain.task import Channel
from weatherzoo.domain.units import conversion
from weatherzoo.domain.variables import era5_units
from weatherzoo.errors import WeatherZooError, abridged
from weatherzoo.forecaster.base import Forecaster
from weatherzoo.tables.observations import levels_around

# Such as {"msl": 100}, {"msl": "1hPa"} or "msl=100,t=1".
Sizes: TypeAlias = Mapping[str, float | str] | Names

OBSERVED_SHARE = 0.2  # of a day's change: 1 hPa of pressure, as a station on a coarse grid has
# A background's error: its share of a day's change, and the hours for which it lasts.
OF_A_FORECAST, OF_AN_ANALYSIS = (1.0, 96), (OBSERVED_SHARE, 24)


def daily_changes(
    model: Forecaster, channels: Sequence[Channel], start: Tensor, stepped: Tensor
) -> np.ndarray:
    """Estimate how much each stored or derived channel changes in a day, in ERA5's units.

    A step's change adds up as in a random walk, to at most the field's own spread. Where the model
    has no statistics of it, it is measured between the states `start` and `stepped`.
    """
    own, known = model.task.channels, model.statistics
    growth = math.sqrt(24 / model.task.step_hours)

    def change(channel: Channel) -> float:
        if channel in own and known and known.change_std is not None:
            at = own.index(channel)
            return min(growth * known.change_std[at], known.std[at]) * to_era5(own[at]).scale
        if channel in model.task.diagnostic:  # The start has no value of it.
            return _distance(model, channel, torch.zeros_like(start), stepped)
        return growth * _distance(model, channel, start, stepped)

    return _between_levels(change, channels, own)


def distances(
    model: Forecaster, channels: Sequence[Channel], state: Tensor, other: Tensor
) -> np.ndarray:
    """Measure the root-mean-square difference of two states in each stored or derived channel."""
    own = model.task.channels
    return _between_levels(lambda channel: _distance(model, channel, state, other), channels, own)


def _distance(model: Forecaster, channel: Channel, state: Tensor, other: Tensor) -> float:
    first, second = (maps_of(model, [channel], maps) for maps in (state, other))
    return float((second - first).square().nanmean().sqrt())


def _between_levels(
    size: Callable[[Channel], float], channels: Sequence[Channel], own: list[Channel]
) -> np.ndarray:
    """Find each channel's `size`, interpolated if it lies between the model's `own` levels."""
    around = (levels_around(channel, own).items() for channel in channels)
    return np.array([sum(share * size(level) for level, share in near) for near in around])


def parse_sizes(given: Sizes | None, channels: Sequence[Channel], option: str) -> np.ndarray:
    """Read a size for each channel, in ERA5's units, or else NaN. `z500` goes before `z`."""
    pairs = given.items() if isinstance(given, Mapping) else map(_split, as_words(given))
    sizes, problems = np.full(len(channels), np.nan), []
    for word, size in sorted(pairs, key=lambda pair: -len(named(pair[0], channels))):
        if not (meant := named(word, channels)):
            problems.append(f"{option} names '{word}', but takes only {abridged(channels)}.")
        for channel in meant:
            sizes[channels.index(channel)] = _size(f"{option} {word}", str(size), channel)
    if problems:
        raise WeatherZooError(" ".join(problems))
    return sizes


def _split(word: str) -> tuple[str, str]:
    name, _, size = word.partition("=")
    return name, size


def _size(label: str, text: str, channel: Channel) -> float:
    """Read one size such as `100` or `1hPa`, in ERA5's units. `label` names it in an error."""
    units = era5_units(channel.variable) or channel.units
    if match := re.fullmatch(r"(\d*\.?\d+(?:e[-+]?\d+)?)\.? *(.*)", text.strip(), re.IGNORECASE):
        unit = conversion(match[2] or units, units)
        if unit and 0 < float(match[1]) < math.inf:
            return float(match[1]) * unit.scale
    in_units = f" in {units}" if units else ""
    raise WeatherZooError(
        f"{label} must be a size above 0{in_units}, not '{text}'. Write it "
        "like msl=100 or msl=1hPa."
    )
