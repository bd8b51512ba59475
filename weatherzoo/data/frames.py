"""Read a task's channels from a canonical dataset, as checked arrays on a model's grid."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from math import prod

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from weatherzoo.data.assembly.annotations import coverage_of
from weatherzoo.data.assembly.lazy import borrow
from weatherzoo.data.physics import regrid as regridding
from weatherzoo.data.physics.masks import (
    are_few,
    common_mask,
    fill_from_neighbours,
    may_lie_below_ground,
    placeholder_points,
)
from weatherzoo.data.plausibility import check_values, is_sound
from weatherzoo.data.summary import (
    both_names,
    describe_holdings,
    describe_times,
    names_by_kind,
)
from weatherzoo.data.supply import missing_channels, provide, unit_for, unit_problems, why_left_out
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, Task, by_variable
from weatherzoo.domain.times import format_time
from weatherzoo.domain.units import SAME
from weatherzoo.domain.variable_table import SST
from weatherzoo.domain.variables import is_basic, is_column
from weatherzoo.errors import WeatherZooError, abridged, refuse
from weatherzoo.runtime.reading import READERS
from weatherzoo.text import describe_levels

log = logging.getLogger(__name__)

# A mask is surveyed at so many times, or at fewer if they have more cells than this together.
SURVEY_TIMES, SURVEY_CELLS = 512, 2**26
THREAD_VALUES = 2**22  # from so many values on, the variables are read side by side

Mask = Mapping[Channel, np.ndarray]  # bool (latitude, longitude), true where there is no value
Targets = Mapping[Channel, np.ndarray]  # (time, latitude, longitude), to be filled


class ChannelReader:
    """Reads some channels at any times, converts their units, and checks their values.

    `times` are those at which every channel has data. `Frames` and `Forcings` build on this.
    """

    def __init__(
        self,
        data: xr.Dataset,
        channels: Sequence[Channel],
        grid: Grid,
        regrid: bool = False,
        mask: Mask | None = None,
    ) -> None:
        """Prepare to read some channels from a canonical dataset.

        The values come in each channel's units or, if it has none, in the data's.
        """
        self.channels, self.grid = list(channels), grid
        self._masked = [channel for channel in channels if channel.masked]
        self._mask: dict[Channel, np.ndarray] | None = None
        self._is_fixed = self._has_filled = False
        if mask is not None:
            self.fix_mask(mask)
        self._levels: dict[str, list] = by_variable(channels)
        box = regridding.box_of(Grid.of(data), grid)
        if regrid and not box:
            data = regridding.regrid(data, grid)
        # A total over whatever levels there are is not the column that a model was trained on.
        data = provide(data, [name for name in self._levels if not is_column(name)])
        problems = missing_channels(data, channels) or unit_problems(data, channels)
        if not (regrid or box):
            problems.append(
                f"The data is on {Grid.of(data)}, but {grid} is needed. "
                "Give data on that grid, or pass --regrid."
            )
        refuse("The data does not fit", problems)
        self._data = data = _own_members(regridding.regrid(data[list(self._levels)], grid))
        self.members: np.ndarray | None = data.number.values if "number" in data.dims else None

        self.units = {name: str(data[name].attrs.get("units", "")) for name in self._levels}
        self._conversions = {channel: unit_for(data, channel) or SAME for channel in channels}
        self._axis = data.time.values.astype("datetime64[ns]")
        self._complete = {name: self._complete_times(name) for name in self._levels}
        self.times: np.ndarray = self._axis[np.all(list(self._complete.values()), axis=0)]
        if not len(self.times):
            refuse("The variables have no time in common", self._ranges(list(self._levels)))

    def _positions(self, levels: Sequence) -> Sequence | np.ndarray:
        """The positions of some levels along the data's axis. Empty for a surface field."""
        return (
            [] if None in levels else np.searchsorted(self._data.variables["level"].values, levels)
        )

    def _complete_times(self, name: str) -> np.ndarray:
        """For each time of the data, whether a variable has all its levels and members."""
        coverage = coverage_of(self._data[name])
        coverage = coverage.isel(level=self._positions(self._levels[name]), missing_dims="ignore")
        return coverage.all([dim for dim in coverage.dims if dim != "time"]).values

    def _ranges(self, names: Sequence[str]) -> list[str]:
        """A sentence for each variable, with the times at which it is complete."""
        scope = "" if self.members is None else " for all members"
        return [
            f"{name} has {describe_times(self._axis[self._complete[name]])}{scope}"
            + (
                ""
                if None in self._levels[name]
                else f" on all of {describe_levels(self._levels[name])}"
            )
            for name in names
        ]

    def covers(self, times: ArrayLike) -> np.ndarray:
        """For each time, whether every channel has data."""
        times = as_times(times)
        return self.times[np.searchsorted(self.times, times).clip(max=len(self.times) - 1)] == times

    def require(self, times: ArrayLike) -> None:
        """Refuse times at which some channel has no data."""
        if not len(absent := np.unique(as_times(times)[~self.covers(times)])):
            return
        listed = abridged(map(format_time, absent), 5)
        message = f"The data lacks {listed}. It has {describe_times(self.times)}"
        partly = np.isin(self._axis, absent)
        lacking = [name for name in self._levels if not self._complete[name][partly].all()]
        refuse(f"{message}, since", self._ranges(lacking))
        raise WeatherZooError(f"{message}.")

    @property
    def mask(self) -> dict[Channel, np.ndarray]:
        """Where each masked channel is NaN: as fixed, or else as at the data's first time."""
        if self._mask is None:
            self._mask = self.find_mask(self.times[:1])
        return self._mask

    def fix_mask(self, mask: Mask) -> None:
        """Set the masks: later reads have NaN at exactly these points, as a model needs.

        A map's few other gaps take their neighbours' values.
        """
        nowhere = np.zeros(self.grid.shape, bool)
        self._mask = {
            channel: np.asarray(mask.get(channel, nowhere), bool) for channel in self._masked
        }
        self._is_fixed = True

    def find_mask(self, times: ArrayLike, below_ground: bool = False) -> dict[Channel, np.ndarray]:
        """Find the points at which each masked channel is NaN, from a sample of these times.

        With `below_ground`, the lower levels may be empty under high ground. Such a mask differs
        at every time, so all of the times are read.
        """
        times = np.unique(as_times(times)[self.covers(times)])
        cells = prod(self.grid.shape)
        count = min(len(times), SURVEY_TIMES, max(2, SURVEY_CELLS // cells))
        spread = times[np.linspace(0, len(times) - 1, count).astype(int)]
        member = None if self.members is None else self.members[0]

        def gaps(channel: Channel, when: np.ndarray) -> Iterator[np.ndarray]:
            for block in np.array_split(when, 1 + len(when) * cells // 2**23):
                maps = np.empty((len(block), *self.grid.shape), np.float32)
                self._copy({channel: maps}, block, member)
                yield from np.isnan(maps)

        masks = {}
        for channel in self._masked:
            may_move = below_ground and may_lie_below_ground(channel)
            points = common_mask(gaps(channel, times if may_move else spread), may_move)
            masks[channel] = np.zeros(self.grid.shape, bool) if points is None else points
        return masks

    def read(self, times: ArrayLike, member: int | None = None) -> np.ndarray:
        """Read float32 maps (time, channel, latitude, longitude). `member` is one of `members`."""
        times = as_times(times)
        maps = np.empty((len(times), len(self.channels), *self.grid.shape), np.float32)
        self._fill(dict(zip(self.channels, maps.swapaxes(0, 1), strict=True)), times, member)
        return maps

    def _fill(self, maps: Targets, times: np.ndarray, member: int | None) -> None:
        """Read the values into `maps`, and refuse gaps and impossible values."""
        self.require(times)
        if suspects := self._copy(maps, times, member):
            allowed = {channel: self._fit(maps[channel], channel) for channel in self._masked}
            whose = "" if self.members is None else f" in member {member}"
            when = [f" at {format_time(time)}{whose}" for time in times]
            check_values(
                np.stack([maps[channel] for channel in suspects], 1), suspects, when, allowed
            )

    def _fit(self, maps: np.ndarray, channel: Channel) -> np.ndarray:
        """Bring a channel's maps into line with its mask, and return where they may be NaN."""
        if not (self._is_fixed or np.isnan(maps).any()):
            return np.zeros(self.grid.shape, bool)  # so that no map is read to find a mask
        mask = allowed = self.mask[channel]
        for values in maps:
            if (stray := np.isnan(values) & ~mask).any() and are_few(stray, mask):
                if not self._is_fixed:
                    allowed = allowed | stray
                    continue
                if not self._has_filled:
                    self._has_filled = True
                    notice = (
                        "%s lacks %d points outside its mask, which take their neighbours' values."
                    )
                    log.warning(notice, channel, stray.sum())
                values[mask] = np.nan
                fill_from_neighbours(values, stray)
        if self._is_fixed:
            maps[:, mask] = np.nan
        return allowed

    def _copy(self, maps: Targets, times: np.ndarray, member: int | None) -> list[Channel]:
        """Copy the values into `maps`. Returns the channels that have a mask, or look unsound."""
        selection: dict = {"time": np.searchsorted(self._axis, times)}
        if self.members is not None:
            if member not in self.members:
                raise WeatherZooError(
                    f"The data is an ensemble. Choose one of its members, {self.members.tolist()}."
                )
            selection["number"] = self.members.tolist().index(member)

        def copy(name: str, levels: list) -> list[Channel]:
            wanted = selection | {"level": self._positions(levels)}
            values = borrow(self._data.variables[name].isel(wanted, missing_dims="ignore"))
            channels, suspects = [channel for channel in maps if channel.variable == name], []
            for at, channel in enumerate(channels):
                own, unit = maps[channel], self._conversions[channel]
                own[:] = values[:, at] if values.ndim == 4 else values
                if channel.masked and name == SST:
                    for sea in own:
                        sea[placeholder_points(sea)] = np.nan
                if not unit.is_identity:
                    own[:] = unit.convert(own)
                # Check now, while the processor's cache still has the values.
                has_mask = channel.masked and self._is_fixed and self.mask[channel].any()
                if has_mask or not is_sound(channel, own):
                    suspects.append(channel)
            return suspects

        fields = by_variable(maps)
        is_large = len(fields) > 1 and sum(own.size for own in maps.values()) >= THREAD_VALUES
        with ThreadPoolExecutor(READERS, "weatherzoo-variable") as pool:
            found = (pool.map if is_large else map)(copy, fields, fields.values())
            suspects = {channel for channels in found for channel in channels}
        return [channel for channel in maps if channel in suspects]


def _own_members(data: xr.Dataset) -> xr.Dataset:
    """Drop the members that none of these variables has. A lone member loses its axis."""
    if "number" not in data.dims:
        return data
    coverages = [coverage_of(field) for field in data.values()]
    held = np.any([coverage.any(set(coverage.dims) - {"number"}) for coverage in coverages], axis=0)
    return data if held.all() else data.isel(number=np.flatnonzero(held).squeeze())


def as_times(times: ArrayLike) -> np.ndarray:
    """One time or several, as a flat array of datetime64[ns]."""
    return np.asarray(times, "datetime64[ns]").ravel()


class Frames(ChannelReader):
    """Reads a task's states from the result of `open_era5`. It can be pickled for a worker.

    `times` are those at which every channel has data, and `members` the `number` values, if any.
    The task's static fields are only looked for by `static`, since a model carries its own, and
    its forcings are read by `Forcings`.

    A `grid` that is a box within the data's is cut out. Any other needs `regrid`. Without
    `diagnostics`, as for an initial state, those channels are not looked for and read as NaN.
    `mask` is a model's own; by default the task's masked channels keep that of their first time.
    """

    def __init__(
        self,
        data: xr.Dataset,
        task: Task,
        grid: Grid | None = None,
        regrid: bool = False,
        *,
        diagnostics: bool = True,
        mask: Mask | None = None,
    ) -> None:
        channels = task.channels if diagnostics else task.prognostic
        super().__init__(data, channels, grid or Grid.of(data), regrid, mask)
        self.task, names = task, list(by_variable(task.static))
        held = [name for name in names if name in names_by_kind(data)["static"]]
        self._static = regridding.regrid(data[held], self.grid) if held else xr.Dataset()
        self._explanation = " ".join([*why_left_out(data, names), describe_holdings(data)])

    def read(
        self, times: ArrayLike, member: int | None = None, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Read float32 states (time, channel, latitude, longitude), into `out` if that is given.

        `member` is one of `members`.
        """
        times, channels = as_times(times), self.task.channels
        if out is None:
            out = np.empty((len(times), len(channels), *self.grid.shape), np.float32)
        maps = dict(zip(channels, out.swapaxes(0, 1), strict=True))
        self._fill({channel: maps.pop(channel) for channel in self.channels}, times, member)
        for unread in maps.values():
            unread[:] = np.nan
        return out

    def require_static(self) -> None:
        """Refuse data that lacks any of the task's static fields."""
        names = by_variable(self.task.static)
        if absent := [both_names(name) for name in names if name not in self._static]:
            raise WeatherZooError(
                f"Missing static fields: {', '.join(absent)}. {self._explanation}"
            )
        refuse("The data does not fit", unit_problems(self._static, self.task.static))

    def static(self) -> np.ndarray:
        """Read the task's static fields as float32 (field, latitude, longitude)."""
        self.require_static()
        maps = np.empty((len(self.task.static), *self.grid.shape), np.float32)
        for values, channel in zip(maps, self.task.static, strict=True):
            unit = unit_for(self._static, channel) or SAME
            values[:] = unit.convert(self._static[channel.variable].values)
        check_values(maps[None], self.task.static, [""])
        return maps


def variables_of(task: Task) -> list[str]:
    """The variables that a forecast reads, in the form that `open_era5` takes as `needed`."""
    return list(by_variable([*task.prognostic, *task.forcing]))


def with_masks(
    data: xr.Dataset, task: Task, grid: Grid | None = None, regrid: bool = False
) -> Task:
    """Return the task with each channel marked as masked whose first map has NaN."""
    masked: list[Channel] = []
    for name, levels in by_variable([*task.channels, *task.forcing]).items():
        if not is_basic(name):
            channels = [Channel(name, level, masked=True) for level in levels]
            with suppress(WeatherZooError):  # `Frames` and `Forcings` report all faults together
                reader = ChannelReader(data, channels, grid or Grid.of(data), regrid)
                masked += [channel for channel, points in reader.mask.items() if points.any()]
    return task.with_table(replace(channel, masked=channel in masked) for channel in task.table)
