"""Read and test events such as `msl<980hPa`, in which a field passes a threshold."""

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
    """One channel's passing of a threshold."""

    channel: Channel
    relation: str
    threshold: float  # in the forecast's units
    text: str  # such as "msl < 980 hPa"

    def happens(self, maps: np.ndarray) -> np.ndarray:
        """Mark the values that pass the threshold, which is rounded as they are."""
        return _RELATIONS[self.relation](maps, float(np.float32(self.threshold)))


def field_in(text: str) -> str:
    """Return the name of the field in an event's text."""
    return _parts(text)[0]


def _parts(text: str) -> tuple[str, ...]:
    """Split an event's text into its field, relation, number and units."""
    if not (match := _EVENT.fullmatch(text.strip())):
        raise WeatherZooError(
            f"'{text}' is not a threshold. Write it like 'msl<980hPa' or 't850>280', in quotes."
        )
    return match.groups()


def parse_event(text: str, forecast: Forecast) -> Event:
    """Read an event. Its threshold is in the forecast's units, unless others follow it."""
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
