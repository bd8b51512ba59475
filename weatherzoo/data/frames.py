"""A task's view of a canonical dataset: its channels as arrays, checked on the way."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from weatherzoo.data import regrid as regridding
from weatherzoo.data.mosaic import coverage_of
from weatherzoo.data.plausibility import check_values
from weatherzoo.data.summary import (
    both_names,
    describe_levels,
    describe_times,
    levels_held,
    names_by_kind,
)
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, Task
from weatherzoo.domain.times import format_time
from weatherzoo.errors import WeatherZooError, refuse


class Frames:
    """Reads a task's channels from the result of `open_era5`. It can be pickled for a worker.

    `times` are those at which every channel has data, and `members` the `number` values, if any.
    The task's static fields are only looked for by `static`, since a model carries its own.
    """

    def __init__(
        self, data: xr.Dataset, task: Task, grid: Grid | None = None, regrid: bool = False
    ) -> None:
        self.task, self.grid = task, grid or Grid.of(data)
        problems = missing_fields(data, task)
        if not (regrid or Grid.of(data).matches(self.grid)):
            problems.append(
                f"The data is on {Grid.of(data)}, but {self.grid} is needed. "
                "Give data on that grid, or pass --regrid."
            )
        refuse("The data does not fit", problems)

        self._names = (*task.surface, *task.upper)
        self._holdings = _holdings(data)
        data = data[[name for name in (*self._names, *task.static) if name in data]]
        self._data = data = regridding.regrid(data, self.grid)
        self._levels = data.indexes["level"].get_indexer(task.levels) if task.upper else []
        self.members: np.ndarray | None = data.number.values if "number" in data.dims else None

        self._axis = data.time.values.astype("datetime64[ns]")
        self._complete = {name: self._complete_times(data[name]) for name in self._names}
        self.times: np.ndarray = self._axis[np.all(list(self._complete.values()), axis=0)]
        if not len(self.times):
            refuse("The variables have no time in common", self._ranges(self._names))

    def _complete_times(self, field: xr.DataArray) -> np.ndarray:
        coverage = coverage_of(field).isel(level=self._levels, missing_dims="ignore")
        return coverage.all([dim for dim in coverage.dims if dim != "time"]).values

    def _ranges(self, names: Sequence[str]) -> list[str]:
        scope = "" if self.members is None else " for all members"
        return [
            f"{name} has {describe_times(self._axis[self._complete[name]])}{scope}"
            + (f" on all of {describe_levels(self.task.levels)}" if name in self.task.upper else "")
            for name in names
        ]

    def require(self, times: Sequence | np.ndarray) -> None:
        """Refuse times at which some channel has no data."""
        times = np.asarray(times, "datetime64[ns]").ravel()
        nearest = self.times[np.searchsorted(self.times, times).clip(max=len(self.times) - 1)]
        if not len(absent := np.unique(times[nearest != times])):
            return
        listed = ", ".join(map(format_time, absent[:5]))
        listed += f" and {len(absent) - 5:,} more times" if len(absent) > 5 else ""
        message = f"The data lacks {listed}. It has {describe_times(self.times)}"
        partly = np.isin(self._axis, absent)
        lacking = [name for name in self._names if not self._complete[name][partly].all()]
        refuse(f"{message}, since", self._ranges(lacking))
        raise WeatherZooError(f"{message}.")

    def read(self, times: Sequence | np.ndarray, member: int | None = None) -> np.ndarray:
        """float32 (time, channel, latitude, longitude). `member` is one of `members`."""
        times = np.asarray(times, "datetime64[ns]").ravel()
        self.require(times)
        selection = {"time": np.searchsorted(self._axis, times), "level": self._levels}
        if self.members is not None:
            if member not in self.members:
                raise WeatherZooError(
                    f"The data is an ensemble. Choose one of its members, {self.members.tolist()}."
                )
            selection["number"] = self.members.tolist().index(member)

        channels = self.task.channels
        state = np.empty((len(times), len(channels), *self.grid.shape), np.float32)
        start = 0
        for name in self._names:
            maps = self._data.variables[name].isel(selection, missing_dims="ignore").values
            maps = maps if maps.ndim == 4 else maps[:, None]
            state[:, start : start + maps.shape[1]] = maps
            start += maps.shape[1]
        whose = "" if self.members is None else f" in member {member}"
        check_values(state, channels, [f" at {format_time(time)}{whose}" for time in times])
        return state

    def require_static(self) -> None:
        """Refuse data that lacks any of the task's static fields."""
        held = names_by_kind(self._data)["static"]
        if absent := [both_names(name) for name in self.task.static if name not in held]:
            raise WeatherZooError(f"Missing static fields: {', '.join(absent)}. {self._holdings}")

    def static(self) -> np.ndarray:
        """float32 (field, latitude, longitude)."""
        self.require_static()
        names = self.task.static
        maps = np.array([self._data[name].values for name in names], np.float32)
        maps = maps.reshape(len(names), *self.grid.shape)
        check_values(maps[None], [Channel(name) for name in names], [""], static=True)
        return maps


def missing_fields(data: xr.Dataset, task: Task) -> list[str]:
    """Each of the task's variables and levels that the data lacks, and then what it has."""
    problems, kinds = [], names_by_kind(data)
    for kind, names in (("surface", task.surface), ("upper-air", task.upper)):
        if absent := [both_names(name) for name in names if name not in kinds[kind]]:
            where = f", at {describe_levels(task.levels)}" if kind == "upper-air" else ""
            problems.append(f"Missing {kind} variables: {', '.join(absent)}{where}.")
    by_levels: dict[tuple, list[str]] = {}
    for name in task.upper:
        if name in kinds["upper-air"]:
            held = tuple(levels_held(data[name]))
            by_levels.setdefault(held, []).append(both_names(name))
    for held, group in by_levels.items():
        if levels := [level for level in task.levels if level not in held]:
            problems.append(
                f"Missing levels of {', '.join(group)}: {describe_levels(levels)}. "
                f"The data has {describe_levels(held)}."
            )
    return [*problems, _holdings(data)] if problems else []


def _holdings(data: xr.Dataset) -> str:
    kinds = names_by_kind(data).items()
    held = "; ".join(f"{', '.join(names)} ({kind})" for kind, names in kinds if names)
    return f"The data has {held}."
