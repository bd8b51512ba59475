"""The part of a forecast that is written, scored or drawn."""

from collections.abc import Iterable

from weatherzoo.domain.area import Area, cut
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Task
from weatherzoo.domain.variables import DEVIATION, long_name, short_name
from weatherzoo.errors import refuse

Names = str | Iterable[str]
Levels = str | float | Iterable[float]


class Selection:
    """Variables, levels and an area; each defaults to all that there is."""

    def __init__(
        self,
        task: Task,
        grid: Grid,
        variables: Names | None = None,
        levels: Levels | None = None,
        area: Area | None = None,
    ) -> None:
        self.variables = [*task.surface, *task.upper]
        self.levels = list(task.levels)
        problems = []
        if variables is not None:
            asked = [
                word if word in self.variables else _long_name(word) for word in _words(variables)
            ]
            if absent := [name for name in asked if name not in self.variables]:
                have = ", ".join(map(short_name, self.variables))
                problems.append(f"It has no variable {_quoted(absent)}, only {have}.")
            self.variables = [name for name in self.variables if name in asked]
        if levels is not None:
            asked = [_level_name(word) for word in _words(levels)]
            names = [f"{level:g}" for level in task.levels]
            if absent := [name for name in asked if name not in names]:
                have = f"only {', '.join(names)} hPa" if names else "nor any other"
                problems.append(f"It has no level {_quoted(absent)}, {have}.")
            self.levels = [level for level in task.levels if f"{level:g}" in asked]
        refuse("The forecast lacks what was asked for", problems)

        self.upper = [name for name in self.variables if name in task.upper]
        self.rows, self.columns, self.grid = cut(grid, area)


def _words(items: Names | Levels) -> list[str]:
    if isinstance(items, str):
        return items.replace(",", " ").split() or [""]
    return [str(item) for item in (items if isinstance(items, Iterable) else [items])] or [""]


def _long_name(word: str) -> str:
    field = word.removesuffix(DEVIATION)
    return long_name(field) + word[len(field) :]


def _level_name(word: str) -> str:
    try:
        return f"{float(word):g}"
    except ValueError:
        return word


def _quoted(words: list[str]) -> str:
    return ", ".join(f"'{word}'" for word in words)
