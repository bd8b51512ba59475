"""Turn a config's `task` section into a `Task`, and a `Task` back into such a section."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from weatherzoo.domain.task import Channel, Role, Task, parse_channel
from weatherzoo.domain.variables import (
    accumulated_name,
    accumulation_hours,
    canonical_name,
    era5_units,
    lookup,
    natural_bounds,
    quantity,
    short_name,
    stated_hours,
)
from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.training.config.schema import TaskConfig

MAX_FIELDS = 4096  # FengWu has 189
UNBOUNDED = (None, None)

Value = TypeVar("Value")
Bounds = tuple[float | None, float | None]


def resolve_task(
    wanted: TaskConfig, offered: Task, parent: Task | None = None, resumed: Task | None = None
) -> Task:
    """Build the task that a config's section asks for.

    This does not check that the data has the channels, nor find which of them are masked.

    Args:
        wanted: The section.
        offered: All that the data has. Without a parent, it fills in what `wanted` leaves out.
        parent: The task of the model to start from, which fills in what `wanted` leaves out.
        resumed: The task of a run that goes on. Its unbounded channels stay unbounded.
    """
    given = wanted.given()
    inherited = describe_task(parent, for_any_step=True).given() if parent else {}
    if not inherited.get("levels"):
        inherited.pop("levels", None)
    config = TaskConfig.model_validate(inherited | given)
    reader = _Reader(offered, parent)
    words = {key: getattr(config, key) or () for key in ("upper", "diagnostic", "forcing")}
    words["upper"] = tuple(
        canonical_name(w, True) if accumulation_hours(w) else w for w in words["upper"]
    )
    named = {key: [reader.channel(word) for word in words[key]] for key in words}
    upper = named["upper"] if config.upper is not None else [*map(Channel, offered.upper)]
    if config.upper is None and config.levels == ():
        upper = []
    layered = {*(channel.variable for channel in upper), *reader.upper}

    def on_levels(channels: list[Channel]) -> list[Channel]:
        bare = [
            channel.variable
            for channel in channels
            if channel.level is None and channel.variable in layered
        ]
        levels = _levels_of(bare, config.levels, offered)
        expanded = []
        for channel in channels:
            if channel.variable in bare and channel.level is None:
                expanded += [Channel(channel.variable, level) for level in levels[channel.variable]]
            else:
                expanded.append(Channel(channel.variable, channel.level))
        return expanded

    forcing = on_levels(named["forcing"])
    diagnostic = on_levels(
        [_over_the_step(channel, config.step_hours) for channel in named["diagnostic"]]
    )
    surface = [*map(Channel, offered.surface if config.surface is None else config.surface)]
    static = offered.static if config.static is None else [*map(Channel, config.static)]
    state = [*surface, *on_levels(upper)]
    if (count := len(state) + len(diagnostic) + len(forcing)) > MAX_FIELDS:
        raise WeatherZooError(f"The task has {count:,} fields, and the limit is {MAX_FIELDS:,}.")

    # A field that is named for one role leaves the lists that it was only in by default.
    by_default = [
        channel for channel in state if ("upper" if channel.level else "surface") not in given
    ]
    state = [
        channel for channel in state if not (channel in by_default and _is_among(channel, forcing))
    ]
    if "forcing" not in given:
        forcing = [channel for channel in forcing if channel not in (*state, *diagnostic)]
    if "diagnostic" not in given:
        diagnostic = [channel for channel in diagnostic if channel not in (*state, *forcing)]
    channels = [*(channel for channel in state if not _is_among(channel, diagnostic)), *diagnostic]
    # The parent's variables keep their order, since FengWu pairs its modalities by position.
    order = [*parent.surface, *parent.upper] if parent else []
    channels.sort(key=lambda channel: [*order, channel.variable].index(channel.variable))

    if not channels:
        raise WeatherZooError("There is nothing to forecast: no surface or upper-air variable.")
    problems = [
        f"{channel} is both forecast and a forcing" for channel in forcing if channel in channels
    ]
    groups = channels + static, forcing + static
    repeated = {channel for group in groups for channel in group if group.count(channel) > 1}
    problems += [f"{name} is given twice" for name in sorted(map(str, repeated))]
    if len(channels) == len(diagnostic):
        problems.append("every field is a diagnostic, so the model would have no state to read")
    refuse("The task cannot be used", problems)

    roles = dict.fromkeys(channels, Role.PROGNOSTIC) | dict.fromkeys(diagnostic, Role.DIAGNOSTIC)
    roles |= dict.fromkeys(forcing, Role.FORCING) | dict.fromkeys(static, Role.STATIC)
    # The parent's weights work in its units, whatever the data's are.
    units = {channel.variable: channel.units for channel in offered.table}
    if parent:
        units |= {channel.variable: channel.units for channel in parent.table if channel.units}
    table = (
        Channel(channel.variable, channel.level, role, units.get(channel.variable, ""))
        for channel, role in roles.items()
    )
    task = Task(config.step_hours, tuple(table), config.frames)
    return _with_bounds(task, given.get("bounds", {}), inherited.get("bounds", {}), resumed)


def _with_bounds(
    task: Task, given: Mapping[str, Bounds], inherited: Mapping[str, Bounds], resumed: Task | None
) -> Task:
    """Give each channel the config's bounds, or else the parent's, or else its natural ones."""
    if strays := unmatched(given, task):
        raise WeatherZooError(
            f"task.bounds names {', '.join(strays)}, but the model forecasts "
            f"{', '.join(task.names)}."
        )
    bounds = {channel: _default_bounds(channel) for channel in task.channels}
    bounds |= values_by_channel(inherited, task)
    if resumed is not None:
        bounds |= {channel: UNBOUNDED for channel in resumed.table if channel.bounds == UNBOUNDED}
    bounds |= values_by_channel(given, task)
    return task.with_table(
        replace(channel, bounds=bounds.get(channel, UNBOUNDED)) for channel in task.table
    )


def _default_bounds(channel: Channel) -> Bounds:
    """The natural bounds of a channel's variable, unless a parent holds it in other units."""
    if channel.units != era5_units(channel.variable):
        return UNBOUNDED
    return natural_bounds(channel.variable)


def describe_task(task: Task, for_any_step: bool = False) -> TaskConfig:
    """Return the config section that resolves to `task`, whatever the data has.

    With `for_any_step`, a sum over the model's step is named without its hours, such as `tp`, so
    that it follows a change of step.
    """

    def word(channel: Channel) -> str:
        variable, level = channel.variable, channel.level
        if level is not None:
            is_plain = lookup(variable) and not lookup(str(channel))
            return str(channel) if is_plain else f"{variable}_{level:g}hPa"
        is_step_sum = channel.role == Role.DIAGNOSTIC and stated_hours(variable) == task.step_hours
        return quantity(variable) if for_any_step and is_step_sum else variable

    upper: list[str] = []
    for name in task.upper:
        channels = [channel for channel in task.prognostic if channel.variable == name]
        upper += [name] if len(channels) == len(task.levels) else map(word, channels)
    values: dict[str, Any] = {
        "surface": [channel.variable for channel in task.prognostic if channel.level is None],
        "upper": upper,
        "diagnostic": [*map(word, task.diagnostic)],
        "forcing": [*map(word, task.forcing)],
        # A channel without its natural bounds is listed too, or it would gain them.
        "bounds": {
            word(channel): channel.bounds
            for channel in task.channels
            if channel.bounds != UNBOUNDED or _default_bounds(channel) != UNBOUNDED
        },
        "static": [channel.variable for channel in task.static],
    }
    step, frames = f"{task.step_hours}h", task.frames
    return TaskConfig(step=step, frames=frames, levels=task.levels, **values)


def values_by_channel(values: Mapping[str, Value], task: Task) -> dict[Channel, Value]:
    """Give each channel the value of its name or variable. One for `z500` wins over one for `z`."""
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
        for key, value in named
        if _is_among(channel, [Channel(key.variable, key.level or channel.level)])
    }


def unmatched(words: Iterable[str], task: Task) -> list[str]:
    """Return the short names of those `words` that mean none of the task's channels."""
    return [short_name(word) for word in words if not values_by_channel({word: 1}, task)]


class _Reader:
    """Tells a config's surface variables from its upper-air ones, as the data and the parent do."""

    def __init__(self, offered: Task, parent: Task | None) -> None:
        tasks = [parent, offered] if parent else [offered]
        channels = [channel for task in tasks for channel in (*task.channels, *task.forcing)]
        self.surface = [channel.variable for channel in channels if channel.level is None]
        self.upper = {channel.variable for channel in channels if channel.level is not None}

    def channel(self, word: str) -> Channel:
        known = lookup(word)
        if known and known.kind == "upper":
            self.upper.add(known.name)
        if word in self.surface or (known and known.kind == "surface"):
            return Channel(word)
        return parse_channel(word, self.upper)


def _levels_of(
    variables: list[str], wanted: tuple[float, ...] | None, offered: Task
) -> Mapping[str, Sequence[float]]:
    """Choose each variable's levels: those `wanted`, or else those that all share, or its own."""
    own = {
        name: [
            channel.level
            for channel in offered.channels
            if channel.variable == name and channel.level
        ]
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
    """Name an accumulated output by its period, which is the model's step unless it is stated.

    So the output `tp` is all the rain of a step, and not that of the last hour, as in ERA5.
    """
    if not accumulation_hours(channel.variable):
        return channel
    return Channel(accumulated_name(channel.variable, stated_hours(channel.variable) or step_hours))


def _is_among(channel: Channel, others: Iterable[Channel]) -> bool:
    """Return whether a channel is one of `others`. A plain `tp` matches a sum over any period."""
    known, period = quantity(channel.variable), stated_hours(channel.variable)
    return any(
        (channel.level, known) == (other.level, quantity(other.variable))
        and (not period or stated_hours(other.variable) in (None, period))
        for other in others
    )
