"""What a model forecasts, and the one order in which its fields become channels."""

from dataclasses import dataclass
from typing import NamedTuple

from weatherzoo.domain.variables import short_name


class Channel(NamedTuple):
    variable: str
    level: float | None = None

    def __str__(self) -> str:
        return short_name(self.variable) + ("" if self.level is None else f"{self.level:g}")


@dataclass(frozen=True)
class Task:
    """Variables by their long names; levels in hPa, ascending; input frames one step apart."""

    step_hours: int
    surface: tuple[str, ...] = ()
    upper: tuple[str, ...] = ()
    levels: tuple[float, ...] = ()
    static: tuple[str, ...] = ()
    frames: int = 1

    def __post_init__(self) -> None:
        if list(self.levels) != sorted(set(self.levels)):
            raise ValueError(f"levels must ascend, but are {self.levels}")

    @property
    def channels(self) -> list[Channel]:
        """The surface fields, then each upper-air variable on all its levels."""
        return [Channel(name) for name in self.surface] + [
            Channel(name, level) for name in self.upper for level in self.levels
        ]
