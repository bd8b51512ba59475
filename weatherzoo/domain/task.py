"""What a model reads and forecasts: one table of channels, in one order."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import astuple, dataclass, field, replace
from enum import StrEnum
from typing import Self

from weatherzoo.domain.variable_table import VARIABLES
from weatherzoo.domain.variables import era5_units, long_name, lookup, short_name
from weatherzoo.text import describe_levels, fact_table

# The units of a map that came with imported weights. No data can stand in for such a map.
AS_IMPORTED = "as imported"

LevelsByVariable = dict[str, list[float | None]]  # a surface field's only level is None


class Role(StrEnum):
    """How a model uses a channel: whether it reads it, forecasts it, or both."""

    PROGNOSTIC = "prognostic"  # read and forecast
    DIAGNOSTIC = "diagnostic"  # forecast and never read, such as rain
    FORCING = "forcing"  # given at the input times and the target time, such as sunlight
    STATIC = "static"  # given, and the same at all times


@dataclass(frozen=True)
class Channel:
    """One two-dimensional field, such as geopotential at 500 hPa, and how a task uses it.

    Two channels are equal if their variable and level are, so `Channel("geopotential", 500)` finds
    its row in any task. `str(channel)` is its short name, such as `z500`.

    Attributes:
        variable: The variable's long name, such as `geopotential`.
        level: The pressure level in hPa, or None for a surface field.
        role: Whether the channel is prognostic, diagnostic, a forcing or static.
        units: The units in which the model reads and writes it. A task fills in ERA5's.
        bounds: The least and greatest value of a forecast, in `units`. None leaves a side open.
        masked: Whether it is NaN at fixed points, as sea surface temperature is on land.
    """

    variable: str
    level: float | None = None
    role: Role = field(default=Role.PROGNOSTIC, compare=False)
    units: str = field(default="", compare=False)
    bounds: tuple[float | None, float | None] = field(default=(None, None), compare=False)
    masked: bool = field(default=False, compare=False)

    @property
    def is_forecast(self) -> bool:
        """Whether the model outputs this channel, so that it is part of the state."""
        return self.role in (Role.PROGNOSTIC, Role.DIAGNOSTIC)

    def __str__(self) -> str:
        return short_name(self.variable) + ("" if self.level is None else f"{self.level:g}")


@dataclass(frozen=True, eq=False, repr=False)
class Task:
    """What a model reads and forecasts, and how far ahead.

    Attributes:
        step_hours: The hours by which one call of the model advances the state.
        table: All channels. They are sorted into the forecast surface fields, each upper-air
            variable by ascending pressure, the forcings, and the static fields.
        frames: The number of input states, which lie one step apart.
    """

    step_hours: int
    table: tuple[Channel, ...]
    frames: int = 1

    def __post_init__(self) -> None:
        if repeated := [str(channel) for channel, uses in Counter(self.table).items() if uses > 1]:
            raise ValueError(f"{', '.join(repeated)}: given twice")
        aloft = by_variable(
            channel for channel in self.table if channel.is_forecast and channel.level is not None
        )
        rank = {name: position for position, name in enumerate(aloft, 1)}

        def place(channel: Channel) -> tuple[int, int, float]:
            if channel.role == Role.STATIC:
                return 2, 0, 0
            if channel.role == Role.FORCING:
                return 1, 0, 0
            if channel.level is None:
                return 0, 0, 0
            return 0, rank[channel.variable], channel.level

        rows = (
            replace(channel, units=channel.units or era5_units(channel.variable))
            for channel in self.table
        )
        object.__setattr__(self, "table", tuple(sorted(rows, key=place)))

    @classmethod
    def of(
        cls,
        step_hours: int,
        surface: Iterable[str] = (),
        upper: Iterable[str] = (),
        levels: Collection[float] = (),
        static: Iterable[str] = (),
        frames: int = 1,
    ) -> Self:
        """Make a task with every upper-air variable on every level, in hPa. Names may be short."""
        table = [Channel(long_name(name)) for name in surface]
        table += [Channel(long_name(name), float(level)) for name in upper for level in levels]
        table += [Channel(long_name(name), role=Role.STATIC) for name in static]
        return cls(step_hours, tuple(table), frames)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Task) and astuple(self) == astuple(other)

    def __hash__(self) -> int:
        return hash((self.step_hours, self.table, self.frames))

    def __repr__(self) -> str:
        return fact_table({"step": f"{self.step_hours} h", **self.facts()})

    def facts(self) -> dict[str, str]:
        """Describe the frames and channels, by heading. What the task has none of is empty."""

        def listed(channels: Sequence[Channel]) -> str:
            return ", ".join(channel_names(channels))

        absent = [channel for channel in self.padded_channels if channel not in self.channels]
        unusual_units = [
            f"{short_name(channel.variable)} in {channel.units}"
            for channel in self.table
            if channel.units not in (era5_units(channel.variable), AS_IMPORTED)
        ]
        return {
            "frames": str(self.frames),
            "surface": ", ".join(map(short_name, self.surface)),
            "upper air": ", ".join(map(short_name, self.upper)),
            "levels": describe_levels(self.levels) if self.upper else "",
            "without": listed(absent),
            "static": listed(self.static),
            "forcing": listed(self.forcing),
            "diagnostic": listed(self.diagnostic),
            "masked": listed(self.masked),
            "bounded": listed(self.bounded),
            "units": ", ".join(dict.fromkeys(unusual_units)),
        }

    def with_table(self, table: Iterable[Channel]) -> Self:
        """Return a copy of the task that has other channels."""
        return replace(self, table=tuple(table))

    def having(self, role: Role) -> list[Channel]:
        """Return the channels that have a role, in the table's order."""
        return [channel for channel in self.table if channel.role == role]

    @property
    def channels(self) -> list[Channel]:
        """The channels of the state, in the order of a tensor's channel axis, in and out."""
        return [channel for channel in self.table if channel.is_forecast]

    @property
    def prognostic(self) -> list[Channel]:
        """The channels that are both read and forecast, which an initial state must have."""
        return self.having(Role.PROGNOSTIC)

    @property
    def diagnostic(self) -> list[Channel]:
        """The channels that are forecast but never read, such as rain."""
        return self.having(Role.DIAGNOSTIC)

    @property
    def forcing(self) -> list[Channel]:
        """The channels that are given at every step and never forecast, such as sunlight."""
        return self.having(Role.FORCING)

    @property
    def static(self) -> list[Channel]:
        """The channels that are the same at all times, such as the land-sea mask."""
        return self.having(Role.STATIC)

    @property
    def masked(self) -> list[Channel]:
        """The channels that are NaN at fixed points, grouped by variable like a model's masks."""
        masked = [channel for channel in self.table if channel.masked]
        return [
            channel
            for name in by_variable(masked)
            for channel in masked
            if channel.variable == name
        ]

    @property
    def bounded(self) -> list[Channel]:
        """The channels whose forecasts are kept within bounds."""
        return [channel for channel in self.table if channel.bounds != (None, None)]

    @property
    def surface(self) -> tuple[str, ...]:
        """The long names of the state's variables that have no level."""
        return tuple(channel.variable for channel in self.channels if channel.level is None)

    @property
    def upper(self) -> tuple[str, ...]:
        """The long names of the state's variables on pressure levels."""
        return tuple(by_variable(channel for channel in self.channels if channel.level is not None))

    @property
    def levels(self) -> tuple[float, ...]:
        """The levels of any of the state's variables, in hPa, ascending."""
        return tuple(
            sorted({channel.level for channel in self.channels if channel.level is not None})
        )

    @property
    def padded_channels(self) -> list[Channel]:
        """The channels as a network takes them: every upper-air variable on every level."""
        return Task.of(self.step_hours, self.surface, self.upper, self.levels).channels

    @property
    def names(self) -> list[str]:
        """A short name for each of `channels`, such as `msl` or `z500`. No two are alike."""
        return channel_names(self.channels)


def by_variable(channels: Iterable[Channel]) -> LevelsByVariable:
    """Group channels by variable: each long name maps to its levels, in the order given."""
    levels: LevelsByVariable = {}
    for channel in channels:
        levels.setdefault(channel.variable, []).append(channel.level)
    return levels


def ingredients_of(channel: Channel, channels: Collection[Channel]) -> list[Channel]:
    """Return the channels from which `channel` is derived, or none if `channels` lack any of them.

    A column integral takes every level that its ingredients share, and needs at least two. Its
    specific humidity may itself be derived from `channels`.
    """
    known = lookup(channel.variable)
    if known is None or (known.kind == "upper") != (channel.level is not None):
        return []
    levels: Sequence[float | None] = known.ingredient_levels or [channel.level]
    if known.is_column:
        moist = {Channel("specific_humidity", other.level) for other in channels}
        channels = [*channels, *(other for other in moist if ingredients_of(other, channels))]
        held = (
            {other.level for other in channels if other.variable == name}
            for name in known.ingredients
        )
        levels = sorted(filter(None, set.intersection(*held)))
        if len(levels) < 2:
            return []
    parts = [Channel(name, level) for name in known.ingredients for level in levels]
    return parts if set(parts) <= set(channels) else []


def channel_names(channels: Sequence[Channel]) -> list[str]:
    """Return a distinct short name for each channel, such as `msl` or `z500`.

    The wind at 10 hPa becomes `u10hPa` if the 10 m wind `u10` is among the channels too.
    """
    uses = Counter(map(str, set(channels)))
    return [
        f"{channel}hPa" if channel.level is not None and uses[str(channel)] > 1 else str(channel)
        for channel in channels
    ]


def parse_channel(word: str, upper: Collection[str] = ()) -> Channel:
    """Read a channel's name as users type it: `msl`, `z500`, `u10hPa`, or `t` with no level.

    `upper` names upper-air variables beyond the known ones. `u10` is always the 10 m wind.
    """
    if not lookup(word) and word not in upper:
        names = list(upper)
        for variable in VARIABLES:
            if variable.kind == "upper":
                names += [variable.name, *variable.aliases.split()]
        for name in sorted(names, key=len, reverse=True):
            pattern = re.escape(name) + r"_?(\d+(?:\.\d+)?)(?:hPa)?"
            if match := re.fullmatch(pattern, word, re.IGNORECASE):
                return Channel(long_name(name), float(match[1]))
    return Channel(long_name(word))
