"""What a model forecasts, and the one order in which its fields become channels."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from weatherzoo.domain.variable_table import VARIABLES
from weatherzoo.domain.variables import long_name, lookup, short_name


class Channel(NamedTuple):
    variable: str
    level: float | None = None

    def __str__(self) -> str:
        return short_name(self.variable) + ("" if self.level is None else f"{self.level:g}")


class Bound(NamedTuple):
    """The range of a forecast channel, in physical units. None leaves that side open."""

    channel: Channel
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Task:
    """Variables by their long names; levels in hPa, ascending; input frames one step apart.

    The state has the same `channels` going in and coming out, so that steps can be chained.
    """

    step_hours: int
    surface: tuple[str, ...] = ()
    upper: tuple[str, ...] = ()
    levels: tuple[float, ...] = ()
    static: tuple[str, ...] = ()
    frames: int = 1
    # Pairs of `upper` and `levels` that are not channels: [z500, t850] omits z850 and t500.
    omitted: tuple[Channel, ...] = ()
    # Channels that are forecast and never read, such as rain.
    diagnostic: tuple[Channel, ...] = ()
    # Fields beside the state, given at the input times and the target time, such as sunlight.
    forcing: tuple[Channel, ...] = ()
    # Channels and forcings that are NaN at fixed points, as sea surface temperature is on land.
    masked: tuple[Channel, ...] = ()
    bounds: tuple[Bound, ...] = ()

    def __post_init__(self) -> None:
        if list(self.levels) != sorted(set(self.levels)):
            raise ValueError(f"levels must ascend, but are {self.levels}")
        channels = set(self.channels)
        strays = {
            "omitted, but not on the levels": set(self.omitted) - set(self.slots),
            "diagnostic, but not forecast": set(self.diagnostic) - channels,
            "both forecast and a forcing": set(self.forcing) & channels,
            "masked, but not in the task": set(self.masked) - channels - set(self.forcing),
            "bounded, but not forecast": {bound.channel for bound in self.bounds} - channels,
        }
        for fault, found in strays.items():
            if found:
                raise ValueError(f"{', '.join(sorted(map(str, found)))}: {fault}")

    @property
    def slots(self) -> list[Channel]:
        """The fields of a network, which takes every upper-air variable on every level."""
        return [Channel(name) for name in self.surface] + [
            Channel(name, level) for name in self.upper for level in self.levels
        ]

    @property
    def channels(self) -> list[Channel]:
        """The surface fields, then each upper-air variable on its levels."""
        omitted = set(self.omitted)
        return [channel for channel in self.slots if channel not in omitted]

    @property
    def prognostic(self) -> list[Channel]:
        """The channels that an initial state must have."""
        return [channel for channel in self.channels if channel not in self.diagnostic]

    @property
    def names(self) -> list[str]:
        """A short name for each channel, such as `msl` or `z500`. No two are alike."""
        return channel_names(self.channels)


def channel_names(channels: Sequence[Channel]) -> list[str]:
    """Short names. Beside the 10 m wind `u10`, the wind at 10 hPa becomes `u10hPa`."""
    uses = Counter(map(str, set(channels)))
    return [
        f"{channel}hPa" if channel.level is not None and uses[str(channel)] > 1 else str(channel)
        for channel in channels
    ]


def parse_channel(word: str, upper: Collection[str] = ()) -> Channel:
    """A name as users type it: `msl`, `z500`, `u10hPa`, or `t` with no level.

    `upper` names upper-air variables beyond the known ones. `u10` is always the 10 m wind.
    """
    if not lookup(word) and word not in upper:
        known = [one for one in VARIABLES if one.kind == "upper"]
        names = [*upper, *(name for one in known for name in (one.name, *one.aliases.split()))]
        for name in sorted(names, key=len, reverse=True):
            pattern = re.escape(name) + r"_?(\d+(?:\.\d+)?)(?:hPa)?"
            if match := re.fullmatch(pattern, word, re.IGNORECASE):
                return Channel(long_name(name), float(match[1]))
    return Channel(long_name(word))
