"""A task's view of a canonical dataset: its states and static fields, as checked arrays."""

from contextlib import suppress

import numpy as np
import xarray as xr

from weatherzoo.data import regrid as regridding
from weatherzoo.data.channels import (
    ChannelReader,
    Mask,
    Times,
    missing_channels,
    provide,
    why_left_out,
)
from weatherzoo.data.plausibility import check_values
from weatherzoo.data.summary import both_names, describe_holdings, names_by_kind
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, Task
from weatherzoo.domain.variables import lookup
from weatherzoo.errors import WeatherZooError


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
        super().__init__(data, channels, grid or Grid.of(data), regrid, task.masked, mask)
        self.task, self._advise = task, not (task.diagnostic or task.omitted)
        static = provide(data, task.static)
        held = [name for name in task.static if name in names_by_kind(static)["static"]]
        self._static = regridding.regrid(static[held], self.grid) if held else xr.Dataset()
        self._explanation = " ".join([*why_left_out(static, task.static), describe_holdings(data)])

    def read(self, times: Times, member: int | None = None) -> np.ndarray:
        """float32 (time, channel, latitude, longitude). `member` is one of `members`."""
        maps, channels = super().read(times, member), self.task.channels
        if len(channels) == len(self.channels):
            return maps
        state = np.full((len(maps), len(channels), *self.grid.shape), np.nan, np.float32)
        state[:, [channels.index(channel) for channel in self.channels]] = maps
        return state

    def require_static(self) -> None:
        """Refuse data that lacks any of the task's static fields."""
        if absent := [both_names(name) for name in self.task.static if name not in self._static]:
            raise WeatherZooError(
                f"Missing static fields: {', '.join(absent)}. {self._explanation}"
            )

    def static(self) -> np.ndarray:
        """float32 (field, latitude, longitude)."""
        self.require_static()
        names = self.task.static
        maps = np.array([self._static[name].values for name in names], np.float32)
        maps = maps.reshape(len(names), *self.grid.shape)
        check_values(maps[None], [Channel(name) for name in names], [""], static=True)
        return maps


def variables_of(task: Task) -> list[str]:
    """What a forecast reads, as `open_era5` takes it for `needed`."""
    return list(dict.fromkeys(name for name, _ in (*task.prognostic, *task.forcing)))


def holds(data: xr.Dataset, channel: Channel) -> bool:
    """Whether the data has a channel at some time, under any name, or can derive or sum it."""
    return not missing_channels(provide(data, [channel.variable]), [channel])


def find_masked(
    data: xr.Dataset, task: Task, grid: Grid | None = None, regrid: bool = False
) -> tuple[Channel, ...]:
    """The channels and forcings that are NaN at some points of their first map, for `task.masked`.

    The table's variables, such as temperature, have a value everywhere, so they are never masked.
    """
    masked: list[Channel] = []
    wanted = (*task.channels, *task.forcing)
    for name in dict.fromkeys(name for name, _ in wanted if not lookup(name)):
        channels = [channel for channel in wanted if channel.variable == name]
        with suppress(WeatherZooError):  # `Frames` and `Forcings` report all such faults together
            masked += ChannelReader(data, channels, grid or Grid.of(data), regrid).first_gaps()
    return tuple(masked)
