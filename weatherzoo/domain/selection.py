"""The part of a forecast that is written, scored or drawn."""

from weatherzoo.arguments import Levels, Names, as_words
from weatherzoo.domain.area import Area, cut
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, Task, by_variable, ingredients_of, parse_channel
from weatherzoo.domain.variables import DEVIATION, long_name, lookup, quantity, short_name
from weatherzoo.errors import refuse


class Selection:
    """The channels and cells that the options `variables`, `levels` and `area` choose.

    Each option defaults to all that there is. A name with a level, such as `z700`, chooses that one
    channel. A name without one, such as `z`, is taken on all of `levels`.

    Attributes:
        channels: The chosen channels, in the task's order.
        variables: The long names of the variables that occur in `channels`.
        upper: Those of `variables` that lie on pressure levels.
        levels: The pressure levels that occur in `channels`, in hPa, ascending.
        rows: The chosen rows of the original grid.
        columns: The chosen columns of the original grid.
        grid: The grid of the chosen cells.
    """

    def __init__(
        self,
        task: Task,
        grid: Grid,
        variables: Names | None = None,
        levels: Levels | None = None,
        area: Area | None = None,
    ) -> None:
        problems: list[str] = []
        on_levels = _on_levels(task, levels, problems)
        chosen = set(on_levels)
        if variables is not None:
            named = {word: _named(word, task, on_levels) for word in as_words(variables) or [""]}
            chosen = {channel for channels in named.values() for channel in channels or ()}
            if absent := [word for word, channels in named.items() if channels is None]:
                hints = "".join(map(_ingredients_hint, absent))
                lack = f"It has no variable {_quoted(absent)}, only {_holdings(task)}.{hints}"
                problems.insert(0, lack)
            elif not problems and (empty := [word for word in named if not named[word]]):
                problems.append(f"It has {_quoted(empty)} on none of those levels.")
        refuse("The forecast lacks what was asked for", problems)

        self.channels = [channel for channel in task.channels if channel in chosen]
        self.variables = list(dict.fromkeys(channel.variable for channel in self.channels))
        self.upper = [name for name in self.variables if name in task.upper]
        self.levels = sorted(
            {channel.level for channel in self.channels if channel.level is not None}
        )
        self.rows, self.columns, self.grid = cut(grid, area)


def with_derivable(task: Task, variables: Names | None) -> Task:
    """Add to a task the requested variables that it lacks but can derive, such as `ws10`."""
    held = task.channels
    named = [parse_channel(word).variable for word in as_words(variables or ())]
    lacking = [name for name in dict.fromkeys(named) if name not in by_variable(task.table)]
    possible = (Channel(name, level) for name in lacking for level in (None, *task.levels))
    derivable = [channel for channel in possible if ingredients_of(channel, held)]
    return task.with_table([*task.table, *derivable])


def _ingredients_hint(word: str) -> str:
    """Say which fields a derived variable needs. For any other variable, return no text."""
    if not (known := lookup(parse_channel(word).variable)) or not known.ingredients:
        return ""
    where = ""
    if known.ingredient_levels:
        where = f" at {' and '.join(map(str, known.ingredient_levels))} hPa"
    elif known.is_column:
        where = " at several levels"
    return f" {word} is derived from {', '.join(map(short_name, known.ingredients))}{where}."


def _on_levels(task: Task, levels: Levels | None, problems: list[str]) -> list[Channel]:
    """Return the surface channels and those on `levels`. Add any absent level to `problems`."""
    if levels is None:
        return task.channels
    asked = [_level_name(word) for word in as_words(levels) or [""]]
    names = [f"{level:g}" for level in task.levels]
    if absent := [name for name in asked if name not in names]:
        have = f"only {', '.join(names)} hPa" if names else "nor any other"
        problems.append(f"It has no level {_quoted(absent)}, {have}.")
    return [
        channel
        for channel in task.channels
        if channel.level is None or f"{channel.level:g}" in asked
    ]


def _named(word: str, task: Task, on_levels: list[Channel]) -> list[Channel] | None:
    """Return the channels that a name stands for, or None if the task has no such variable."""
    held = [*task.surface, *task.upper]
    field = word.removesuffix(DEVIATION)
    suffix = word[len(field) :]
    variables = (
        [name for name in held if name == word]
        or [name for name in held if name == long_name(field) + suffix]
        # `tp` names no period, so it also means a model's rain over its step.
        or [name for name in held if quantity(name) == long_name(word)]
    )
    if variables and (word in held or word not in task.names):
        return [channel for channel in on_levels if channel.variable in variables]
    if word in task.names:
        return [task.channels[task.names.index(word)]]
    named = parse_channel(field, task.upper)
    channel = Channel(named.variable + suffix, named.level)
    return [channel] if channel in task.channels else None


def _holdings(task: Task) -> str:
    """List a task's variables and levels, for a message."""
    if task.channels != task.padded_channels:
        return ", ".join(task.names)
    levels = f" at {', '.join(f'{level:g}' for level in task.levels)} hPa" if task.upper else ""
    return ", ".join(map(short_name, task.surface + task.upper)) + levels


def _level_name(word: str) -> str:
    try:
        return f"{float(word):g}"
    except ValueError:
        return word


def _quoted(words: list[str]) -> str:
    return ", ".join(f"'{word}'" for word in words)
