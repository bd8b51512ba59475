"""List all that the data lacks for a run in one refusal, each thing with the key to set."""

import shlex
from collections.abc import Iterable, Sequence

import numpy as np
import xarray as xr

from weatherzoo.data.forcings import is_solar
from weatherzoo.data.physics.regrid import box_of
from weatherzoo.data.summary import (
    both_names,
    describe_holdings,
    describe_times,
    holdings,
    levels_held,
)
from weatherzoo.data.supply import missing_channels, provide, why_left_out
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, Role, Task, by_variable, parse_channel
from weatherzoo.domain.times import HOUR, within
from weatherzoo.domain.variables import is_column, short_name
from weatherzoo.errors import WeatherZooError
from weatherzoo.training.config.schema import Config
from weatherzoo.training.config.tasks import describe_task


def refuse_lacking_fields(config: Config, data: xr.Dataset, task: Task, grid: Grid) -> None:
    """If the data lacks any field of `task`, refuse it, and say what else it lacks too.

    Those other faults, of the grid and the times, are otherwise found by later checks.
    """
    needed = [*task.channels, *task.forcing]
    data = provide(data, [name for name in by_variable(needed) if not is_column(name)])
    surface = [channel for channel in task.prognostic if channel.level is None]
    stored_forcings = [channel for channel in task.forcing if not is_solar(channel)]
    problems = [
        *_field_problems(data, task, "surface", surface),
        *_upper_air_problems(config, data, task),
        *_field_problems(data, task, "diagnostic", task.diagnostic),
        *_field_problems(data, task, "forcing", stored_forcings),
        *_static_problems(data, task),
    ]
    if not problems:
        return
    if config.start_from and not config.adapt:
        problems.append("These are the parent's fields, and only --adapt can leave any out.")
    if not (config.data.regrid or box_of(Grid.of(data), grid)):
        problems.append(f"The data is on {Grid.of(data)}, but {grid} is needed. Pass --regrid.")
    problems += _time_problems(config, data, task)
    lines = ["The data does not fit:", *problems, describe_holdings(data)]
    raise WeatherZooError("\n  - ".join(lines)) from None


def _field_problems(
    data: xr.Dataset, task: Task, key: str, channels: Sequence[Channel]
) -> list[str]:
    """Describe which of `channels` are missing, with the value of `task.<key>` that has none."""
    lacking = _lacking(data, channels)
    if not lacking:
        return []
    listed = task.having(Role(key)) if key in ("diagnostic", "forcing") else channels
    words = getattr(describe_task(task), key)
    kept = [word for word, channel in zip(words, listed, strict=True) if channel not in lacking]
    return [_problem(data, lacking, key, map(short_name, kept))]


def _upper_air_problems(config: Config, data: xr.Dataset, task: Task) -> list[str]:
    """Describe the missing upper-air variables under `task.upper`, and levels under `task.levels`.

    A channel that `task.upper` names with its level, such as z500, belongs to `task.upper`.
    """
    channels = [channel for channel in task.prognostic if channel.level is not None]
    lacking = _lacking(data, channels)
    if not lacking:
        return []
    words = config.task.upper or describe_task(task).upper or ()
    named = {word: parse_channel(word, task.upper) for word in words}
    held = {name for name in task.upper if name in data and "level" in data[name].dims}
    kept = [word for word in words if named[word].variable in held and named[word] not in lacking]
    on_levels = [named[word].variable for word in kept if named[word].level is None]
    of_levels = [channel for channel in lacking if channel.variable in on_levels]
    of_names = [channel for channel in lacking if channel not in of_levels]

    problems = []
    if of_names:
        problems.append(_problem(data, of_names, "upper", map(short_name, kept)))
    if of_levels:
        shared = set.intersection(*(set(levels_held(data[name]).tolist()) for name in on_levels))
        levels = sorted(shared.intersection(task.levels) or shared)
        problems.append(_problem(data, of_levels, "levels", map("{:g}".format, levels)))
    return problems


def _static_problems(data: xr.Dataset, task: Task) -> list[str]:
    held = holdings(data).static
    absent = [channel.variable for channel in task.static if channel not in held]
    if not absent:
        return []
    kept = [short_name(channel.variable) for channel in task.static if channel in held]
    sentences = [f"Missing static fields: {', '.join(map(both_names, absent))}."]
    return [" ".join([*sentences, *why_left_out(data, absent), _advice("static", kept)])]


def _time_problems(config: Config, data: xr.Dataset, task: Task) -> list[str]:
    times = data.time.values if "time" in data.dims else np.array([], "datetime64[ns]")
    problems = [
        f"data.{key} ({period}) holds no sample. Set it to a period within the data's times."
        for key, period in (("train", config.data.train), ("valid", config.data.valid))
        if period and not within(times, [period]).any()
    ]
    if not np.isin(times + task.step_hours * HOUR, times).any():
        problems.append(f"No two times are {task.step_hours} h apart. Set task.step to fit them.")
    return [*problems, f"The data has {describe_times(times)}."] if problems else []


def _lacking(data: xr.Dataset, channels: Sequence[Channel]) -> list[Channel]:
    if not missing_channels(data, channels):
        return []
    return [channel for channel in channels if missing_channels(data, [channel])]


def _problem(data: xr.Dataset, lacking: list[Channel], key: str, kept: Iterable[str]) -> str:
    *sentences, _holdings = missing_channels(data, lacking)
    return " ".join([*sentences, _advice(key, kept)])


def _advice(key: str, kept: Iterable[str]) -> str:
    setting = f"task.{key}=[{','.join(kept)}]"
    return f"To train without them: --set {shlex.quote(setting)}"
