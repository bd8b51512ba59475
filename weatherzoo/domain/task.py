"""What a model reads and forecasts: one table of channels, in one order."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import astuple, dataclass, field, replace
from enum import StrEnum
from typing import Self

from weatherzoo.domain.variable_table import VARIABLES
from weatherzoo.domain.variables import era5_units, long_name, lookup, short_name

# The units of a map that came with imported weights. No data can stand in for such a map.
AS_IMPORTED = "as imported"

LevelsByVariable = dict[str, list[float | None]]  # a surface field's only level is None


class Role(StrEnum):
    PROGNOSTIC = "prognostic"  # read and forecast
    DIAGNOSTIC = "diagnostic"  # forecast and never read, such as rain
    FORCING = "forcing"  # given at the input times and the target time, such as sunlight
    STATIC = "static"  # given, and the same at all times


@dataclass(frozen=True)
class Channel:
    """One map, known by its variable's long name and its level in hPa.

    The other columns say how a task uses the map. Comparisons pass over them, so that
    `Channel("geopotential", 500)` finds its row in any task.
    """

    variable: str
    level: float | None = None
    role: Role = field(default=Role.PROGNOSTIC, compare=False)
    units: str = field(default="", compare=False)  # a task fills in ERA5's
    # The range of the forecast, in `units`. None leaves that side open.
    bounds: tuple[float | None, float | None] = field(default=(None, None), compare=False)
    # NaN at fixed points, as sea surface temperature is on land.
    masked: bool = field(default=False, compare=False)

    @property
    def is_forecast(self) -> bool:
        return self.role in (Role.PROGNOSTIC, Role.DIAGNOSTIC)

    def __str__(self) -> str:
        return short_name(self.variable) + ("" if self.level is None else f"{self.level:g}")


@dataclass(frozen=True, eq=False)
class Task:
    """A step, the number of input frames one step apart, and the table of all channels.

    The table is put in order: the surface fields that are forecast, then each upper-air variable
    by ascending pressure, then the forcings, then the static fields.
    """

    step_hours: int
    table: tuple[Channel, ...]
    frames: int = 1

    def __post_init__(self) -> None:
        if repeated := [str(one) for one, uses in Counter(self.table).items() if uses > 1]:
            raise ValueError(f"{', '.join(repeated)}: given twice")
        aloft = by_variable(one for one in self.table if one.is_forecast and one.level is not None)
        rank = {name: position for position, name in enumerate(aloft, 1)}

        def place(channel: Channel) -> tuple[int, int, float]:
            if not channel.is_forecast:
                return 1 + (channel.role == Role.STATIC), 0, 0
            return (
                (0, 0, 0) if channel.level is None else (0, rank[channel.variable], channel.level)
            )

        rows = (replace(one, units=one.units or era5_units(one.variable)) for one in self.table)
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
        """The task that has each upper-air variable on each level. Names may be short."""
        table = [Channel(long_name(name)) for name in surface]
        table += [Channel(long_name(name), float(level)) for name in upper for level in levels]
        table += [Channel(long_name(name), role=Role.STATIC) for name in static]
        return cls(step_hours, tuple(table), frames)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Task) and astuple(self) == astuple(other)

    def __hash__(self) -> int:
        return hash((self.step_hours, self.table, self.frames))

    def with_table(self, table: Iterable[Channel]) -> Self:
        return replace(self, table=tuple(table))

    def having(self, role: Role) -> list[Channel]:
        return [channel for channel in self.table if channel.role == role]

    @property
    def channels(self) -> list[Channel]:
        """The state's channels: the same going in and coming out, so that steps chain."""
        return [channel for channel in self.table if channel.is_forecast]

    @property
    def prognostic(self) -> list[Channel]:
        """The channels that an initial state must have."""
        return self.having(Role.PROGNOSTIC)

    @property
    def diagnostic(self) -> list[Channel]:
        return self.having(Role.DIAGNOSTIC)

    @property
    def forcing(self) -> list[Channel]:
        return self.having(Role.FORCING)

    @property
    def static(self) -> list[Channel]:
        return self.having(Role.STATIC)

    @property
    def masked(self) -> list[Channel]:
        """Grouped by variable, which is the order of a model's masks."""
        masked = [channel for channel in self.table if channel.masked]
        return [one for name in by_variable(masked) for one in masked if one.variable == name]

    @property
    def bounded(self) -> list[Channel]:
        return [channel for channel in self.table if channel.bounds != (None, None)]

    @property
    def surface(self) -> tuple[str, ...]:
        """The state's variables that have no level."""
        return tuple(one.variable for one in self.channels if one.level is None)

    @property
    def upper(self) -> tuple[str, ...]:
        """The state's variables on pressure levels."""
        return tuple(by_variable(one for one in self.channels if one.level is not None))

    @property
    def levels(self) -> tuple[float, ...]:
        """The levels of any of the state's variables, in hPa, ascending."""
        return tuple(sorted({one.level for one in self.channels if one.level is not None}))

    @property
    def padded_channels(self) -> list[Channel]:
        """`channels` as a network takes them, with every upper-air variable on every level."""
        return Task.of(self.step_hours, self.surface, self.upper, self.levels).channels

    @property
    def names(self) -> list[str]:
        """A short name for each of `channels`, such as `msl` or `z500`. No two are alike."""
        return channel_names(self.channels)


def by_variable(channels: Iterable[Channel]) -> LevelsByVariable:
    """Each variable's levels, in the order given."""
    levels: LevelsByVariable = {}
    for channel in channels:
        levels.setdefault(channel.variable, []).append(channel.level)
    return levels


def ingredients_of(channel: Channel, channels: Collection[Channel]) -> list[Channel]:
    """What a channel is derived from, by variable and level. Empty if `channels` lack any of it.

    A column's total may need a humidity that is not among them, but is derived in its turn.
    """
    known = lookup(channel.variable)
    if known is None or (known.kind == "upper") != (channel.level is not None):
        return []
    levels: Sequence[float | None] = known.ingredient_levels or [channel.level]
    if known.is_column:
        moist = {Channel("specific_humidity", one.level) for one in channels}
        channels = [*channels, *(one for one in moist if ingredients_of(one, channels))]
        held = (
            {one.level for one in channels if one.variable == name} for name in known.ingredients
        )
        levels = sorted(filter(None, set.intersection(*held)))
    parts = [Channel(name, level) for name in known.ingredients for level in levels]
    return parts if len(levels) > known.is_column and set(parts) <= set(channels) else []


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
