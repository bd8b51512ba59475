"""A field's passing of a threshold, as in `msl<980hPa`."""

import operator
import re
from typing import NamedTuple

import numpy as np

from weatherzoo.data.forecasts.forecast import Forecast
from weatherzoo.domain.selection import Selection
from weatherzoo.domain.task import Channel
from weatherzoo.domain.units import conversion
from weatherzoo.domain.variables import lookup
from weatherzoo.errors import WeatherZooError

_RELATIONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_EVENT = re.compile(r"([^<>]+?) *([<>]=?) *([-+]?\d*\.?\d+(?:[eE][-+]?\d+)?) *(.*)")


class Event(NamedTuple):
    channel: Channel
    relation: str
    threshold: float  # in the forecast's units
    text: str  # such as "msl < 980 hPa"

    def happens(self, maps: np.ndarray) -> np.ndarray:
        return _RELATIONS[self.relation](maps, float(np.float32(self.threshold)))


def field_in(text: str) -> str:
    return _parts(text)[0]


def _parts(text: str) -> tuple[str, ...]:
    if not (match := _EVENT.fullmatch(text.strip())):
        raise WeatherZooError(
            f"'{text}' is not a threshold. Write it like 'msl<980hPa' or 't850>280', in quotes."
        )
    return match.groups()


def parse_event(text: str, forecast: Forecast) -> Event:
    """The threshold is in the forecast's units, unless others follow it."""
    word, relation, number, given = _parts(text)
    channel, *others = forecast.without_omitted(
        Selection(forecast.task, forecast.grid, [word]).channels
    )
    if others:
        raise WeatherZooError(f"The threshold '{text}' needs a level, as in {channel}.")

    own, threshold = forecast.units(channel.variable), float(number)
    if given and given != own:
        if (way := conversion(given, own)) is None:
            raise WeatherZooError(f"The threshold '{text}' does not convert to {word}'s '{own}'.")
        threshold = threshold * way.scale + way.offset
    # 980 taken for Pa would never be passed, and every forecast of that would be perfect.
    if (known := lookup(channel.variable)) and not known.limits[0] <= threshold <= known.limits[1]:
        raise WeatherZooError(
            f"{number} {given or own} is beyond any weather's {word}. "
            "Write the units after the number, as in 'msl<980hPa'."
        )
    return Event(channel, relation, threshold, f"{word} {relation} {number} {given or own}".strip())
