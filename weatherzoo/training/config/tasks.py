"""From a config's `task` section to a `Task`, and back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import xarray as xr

from weatherzoo.data.summary import levels_held, names_by_kind
from weatherzoo.domain.task import Bound, Channel, Task, parse_channel
from weatherzoo.domain.variables import (
    accumulated_name,
    accumulation_hours,
    identify,
    is_same_variable,
    lookup,
    short_name,
)
from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.training.config.schema import TaskConfig

MAX_FIELDS = 4096  # FengWu has 189

Value = TypeVar("Value")


def fields_in(data: xr.Dataset) -> Task:
    """All that a canonical dataset offers, as a task whose step means nothing."""
    found = {kind: tuple(sorted(names)) for kind, names in names_by_kind(data).items()}
    upper = [
        Channel(name, float(level))
        for name in found["upper-air"]
        for level in levels_held(data[name])
    ]
    return _with_channels(
        Task(1, static=found["static"]), [*map(Channel, found["surface"]), *upper]
    )


def resolve_task(wanted: TaskConfig, offered: Task, parent: Task | None = None) -> Task:
    """What `wanted` leaves out is the parent's or, without one, all that is `offered`.

    Whether the data has the result, and which of its fields are masked, is not looked into.
    """
    given = wanted.given()
    inherited = describe_task(parent, for_any_step=True).given() if parent else {}
    if not inherited.get("levels"):
        inherited.pop("levels", None)
    config = TaskConfig.model_validate(inherited | given)
    reader = _Reader(offered, parent)
    words = {key: getattr(config, key) or () for key in ("upper", "diagnostic", "forcing")}
    named = {key: [reader.channel(word) for word in words[key]] for key in words}
    upper = named["upper"] if config.upper is not None else [*map(Channel, offered.upper)]
    if config.upper is None and config.levels == ():
        upper = []
    layered = {*(one.variable for one in upper), *reader.upper}

    def on_levels(channels: list[Channel]) -> list[Channel]:
        bare = [one.variable for one in channels if one.level is None and one.variable in layered]
        levels = _levels_of(bare, config.levels, offered)
        return [
            Channel(variable, level)
            for variable, own in channels
            for level in (levels[variable] if own is None and variable in layered else [own])
        ]

    forcing = on_levels(named["forcing"])
    diagnostic = on_levels([_over_the_step(one, config.step_hours) for one in named["diagnostic"]])
    surface = [Channel(reader.spelling(name)) for name in config.surface or ()]
    surface = surface if config.surface is not None else [*map(Channel, offered.surface)]
    state = [*surface, *on_levels(upper)]
    if (count := len(state) + len(diagnostic) + len(forcing)) > MAX_FIELDS:
        raise WeatherZooError(f"The task has {count:,} fields, and the limit is {MAX_FIELDS:,}.")

    # A field that is named for one role leaves the lists that it was only in by default.
    by_default = [one for one in state if ("upper" if one.level else "surface") not in given]
    state = [one for one in state if not (one in by_default and _is_among(one, forcing))]
    if "forcing" not in given:
        forcing = [one for one in forcing if one not in (*state, *diagnostic)]
    if "diagnostic" not in given:
        diagnostic = [one for one in diagnostic if one not in (*state, *forcing)]
    channels = [*(one for one in state if not _is_among(one, diagnostic)), *diagnostic]
    # The parent's variables keep their order, since FengWu pairs its modalities by position.
    order = [*parent.surface, *parent.upper] if parent else []
    channels.sort(key=lambda one: [*order, one.variable].index(one.variable))

    if not channels:
        raise WeatherZooError("There is nothing to forecast: no surface or upper-air variable.")
    problems = [f"{one} is both forecast and a forcing" for one in forcing if one in channels]
    repeated = {one for each in (channels, forcing) for one in each if each.count(one) > 1}
    problems += [f"{one} is given twice" for one in sorted(map(str, repeated))]
    if len(channels) == len(diagnostic):
        problems.append("every field is a diagnostic, so the model would have no state to read")
    refuse("The task cannot be used", problems)

    static = offered.static if config.static is None else config.static
    task = _with_channels(Task(config.step_hours, static=static, frames=config.frames), channels)
    diagnostic = [one for one in task.channels if one in diagnostic]
    task = replace(task, diagnostic=tuple(diagnostic), forcing=tuple(forcing))
    if strays := unmatched(given.get("bounds", {}), task):
        raise WeatherZooError(
            f"task.bounds names {', '.join(strays)}, but the model forecasts "
            f"{', '.join(task.names)}."
        )
    bounds = values_by_channel(config.bounds or {}, task)
    return replace(task, bounds=tuple(Bound(one, *sides) for one, sides in bounds.items()))


def describe_task(task: Task, for_any_step: bool = False) -> TaskConfig:
    """The section that resolves to `task`, whatever the data has.

    With `for_any_step`, a sum over the model's step is named so that it follows another step.
    """

    def word(channel: Channel) -> str:
        variable, level = channel
        if level is not None:
            is_plain = lookup(variable) and not identify(str(channel))
            return str(channel) if is_plain else f"{variable}_{level:g}hPa"
        follows_step = (
            channel in task.diagnostic and accumulation_hours(variable) == task.step_hours
        )
        known = identify(variable)
        return known.name if known and for_any_step and follows_step else variable

    upper: list[str] = []
    for name in task.upper:
        channels = [one for one in task.prognostic if one.variable == name]
        upper += [name] if len(channels) == len(task.levels) else map(word, channels)
    values: dict[str, Any] = {
        "surface": [one.variable for one in task.prognostic if one.level is None],
        "upper": upper,
        "diagnostic": [*map(word, task.diagnostic)],
        "forcing": [*map(word, task.forcing)],
        "bounds": {word(channel): sides for channel, *sides in task.bounds},
    }
    step, frames = f"{task.step_hours}h", task.frames
    return TaskConfig(step=step, frames=frames, levels=task.levels, static=task.static, **values)


def values_by_channel(values: Mapping[str, Value], task: Task) -> dict[Channel, Value]:
    """Spread values by name over the channels. One for `z500` wins over one for `z`."""
    surface = [*map(Channel, task.surface)]
    named = [
        (
            Channel(word) if _is_among(Channel(word), surface) else parse_channel(word, task.upper),
            value,
        )
        for word, value in values.items()
    ]
    named.sort(key=lambda entry: entry[0].level is not None)
    return {
        channel: value
        for channel in task.channels
        for (name, level), value in named
        if _is_among(channel, [Channel(name, level or channel.level)])
    }


def unmatched(words: Iterable[str], task: Task) -> list[str]:
    """The names that mean none of the task's channels."""
    return [short_name(word) for word in words if not values_by_channel({word: 1}, task)]


class _Reader:
    """Reads a config's names as the parent or the data spells them."""

    def __init__(self, offered: Task, parent: Task | None) -> None:
        tasks = [parent, offered] if parent else [offered]
        channels = [one for task in tasks for one in (*task.slots, *task.forcing)]
        self.surface = [one.variable for one in channels if one.level is None]
        self.upper = {one.variable for one in channels if one.level is not None}

    def spelling(self, name: str) -> str:
        if name in self.surface:
            return name
        return next((one for one in self.surface if is_same_variable(one, name)), name)

    def channel(self, word: str) -> Channel:
        known = identify(word)
        if known and known.kind == "upper":
            self.upper.add(known.name)
        if word in self.surface or (known and known.kind == "surface"):
            return Channel(self.spelling(word))
        return parse_channel(word, self.upper)


def _levels_of(
    variables: list[str], wanted: tuple[float, ...] | None, offered: Task
) -> Mapping[str, Sequence[float]]:
    """The levels that are wanted, or that all the variables share, or else each one's own."""
    own = {
        name: [level for one, level in offered.channels if one == name and level]
        for name in variables
    }
    held = [set(levels) for levels in own.values() if levels]
    shared = wanted if wanted is not None else sorted(set.intersection(*held)) if held else []
    levels = {name: shared or (own[name] if wanted is None else []) for name in variables}
    if lacking := [short_name(name) for name in variables if not levels[name]]:
        raise WeatherZooError(
            f"There is no level for {', '.join(lacking)}. The upper-air variables at hand are: "
            f"{', '.join(map(short_name, offered.upper)) or 'none'}. "
            "Set task.upper and task.levels."
        )
    return levels


def _over_the_step(channel: Channel, step_hours: int) -> Channel:
    """As an output, `tp` means all the rain of a step, and not the last hour's that ERA5 holds."""
    if not accumulation_hours(channel.variable):
        return channel
    return Channel(accumulated_name(channel.variable, _period(channel.variable) or step_hours))


def _period(name: str) -> int | None:
    """The hours of a sum whose name gives them, as `tp06` does and `tp` does not."""
    return accumulation_hours(name) if any(map(str.isdigit, name)) else None


def _is_among(channel: Channel, others: Iterable[Channel]) -> bool:
    """Another name for a variable counts, and `tp` stands for its sum over any period."""
    known, period = identify(channel.variable) or channel.variable, _period(channel.variable)
    return any(
        (channel.level, known) == (level, identify(name) or name)
        and (not period or _period(name) in (None, period))
        for name, level in others
    )


def _with_channels(task: Task, channels: Sequence[Channel]) -> Task:
    task = replace(
        task,
        surface=tuple(name for name, level in channels if level is None),
        upper=tuple(dict.fromkeys(name for name, level in channels if level is not None)),
        levels=tuple(sorted({level for _, level in channels if level is not None})),
    )
    return replace(task, omitted=tuple(one for one in task.slots if one not in channels))
