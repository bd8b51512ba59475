"""The fields that a model is given at every step, and does not forecast."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from weatherzoo.data.channels import ChannelReader, Mask, Times, as_times, list_times
from weatherzoo.data.frames import holds
from weatherzoo.data.solar import solar_radiation
from weatherzoo.data.summary import describe_times
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, Task
from weatherzoo.domain.variable_table import SOLAR
from weatherzoo.domain.variables import (
    accumulated_name,
    accumulation_hours,
    identify,
)
from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.runtime.problems import Problems

Held = Mapping[str, np.datetime64]  # by variable, the time from which it keeps its value


class Forcings:
    """Reads a task's forcings, in ERA5's units, from the result of `open_era5`.

    Solar radiation is computed wherever the data lacks it. The arguments are those of `Frames`;
    with a `grid`, `data` may be None.
    """

    def __init__(
        self,
        data: xr.Dataset | None,
        task: Task,
        grid: Grid | None = None,
        regrid: bool = False,
        mask: Mask | None = None,
    ) -> None:
        data = xr.Dataset() if data is None else data
        self.channels, self.grid = list(task.forcing), grid or Grid.of(data)
        # One reader for each, since they may cover different times.
        self._readers: dict[Channel, ChannelReader] = {}
        problems = Problems()
        for channel in self.channels:
            if _is_solar(channel) and not holds(data, _as_sum(channel)):
                continue
            with problems:
                if not data:
                    raise WeatherZooError(f"The forcing {channel} cannot be computed. Give data.")
                reader = ChannelReader(data, [channel], self.grid, regrid, task.masked, mask, True)
                self._readers[channel] = reader
        problems.refuse("The forcings cannot be read")

    @property
    def mask(self) -> dict[Channel, np.ndarray]:
        """For each masked forcing, bool (latitude, longitude), true where it is NaN."""
        return {key: points for one in self._readers.values() for key, points in one.mask.items()}

    def describe(self) -> list[str]:
        """A sentence on where each forcing comes from, and so how far a forecast can go."""
        return [
            f"The forcing {channel} is computed wherever the data lacks it."
            if _is_solar(channel)
            else f"The forcing {channel} has {describe_times(self._readers[channel].times)}. "
            f"A forecast beyond them needs --persist {channel.variable}."
            for channel in self.channels
        ]

    def covers(self, times: Times) -> np.ndarray:
        """For each time, whether every forcing is known."""
        covered = np.ones(len(as_times(times)), bool)
        for channel, reader in self._readers.items():
            covered &= _is_solar(channel) | reader.covers(times)
        return covered

    def require(self, times: Times, held: Held | None = None) -> None:
        """Refuse times at which some forcing is not known."""
        problems = []
        for channel, reader in self._readers.items():
            wanted = _held_back(times, channel, held)
            if not _is_solar(channel) and len(absent := np.unique(wanted[~reader.covers(wanted)])):
                remedy = f" To hold it at its initial value, pass --persist {channel.variable}."
                problems.append(
                    f"{channel} lacks {list_times(absent)}. It has {describe_times(reader.times)}."
                    + (remedy if absent[0] > wanted.min() else "")
                )
        refuse("A forcing is not known at every time that is needed", problems)

    def read(self, times: Times, member: int | None = None, held: Held | None = None) -> np.ndarray:
        """float32 (time, forcing, latitude, longitude)."""
        self.require(times, held)
        maps = np.empty((len(as_times(times)), len(self.channels), *self.grid.shape), np.float32)
        for index, channel in enumerate(self.channels):
            wanted, reader = _held_back(times, channel, held), self._readers.get(channel)
            stored = reader.covers(wanted) if reader else np.zeros(len(wanted), bool)
            if reader and stored.any():
                maps[stored, index] = reader.read(wanted[stored], member)[:, 0]
            if not stored.all():
                hours = accumulation_hours(channel.variable) or 1
                maps[~stored, index] = solar_radiation(wanted[~stored], self.grid, hours)
        return maps


def _is_solar(channel: Channel) -> bool:
    return identify(channel.variable) is identify(SOLAR)


def _as_sum(channel: Channel) -> Channel:
    return Channel(accumulated_name(channel.variable, accumulation_hours(channel.variable) or 1))


def _held_back(times: Times, channel: Channel, held: Held | None) -> np.ndarray:
    since = (held or {}).get(channel.variable)
    return as_times(times) if since is None else np.minimum(as_times(times), since)
