"""The fields that a model is given at every step, and does not forecast."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from weatherzoo.data.frames import ChannelReader, Mask, as_times
from weatherzoo.data.physics.solar import solar_radiation
from weatherzoo.data.summary import describe_times
from weatherzoo.data.supply import holds
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, Task
from weatherzoo.domain.times import format_time
from weatherzoo.domain.variable_table import SOLAR
from weatherzoo.domain.variables import (
    accumulated_name,
    accumulation_hours,
    quantity,
    short_name,
)
from weatherzoo.errors import Problems, WeatherZooError, abridged, refuse

Held = Mapping[str, np.datetime64]  # by variable, the time from which it keeps its value


class Forcings:
    """Reads a task's forcings from the result of `open_era5`.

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
        # Each forcing has its own reader, since they may cover different times.
        self._readers: dict[Channel, ChannelReader] = {}
        problems = Problems()
        for channel in self.channels:
            stored = _as_sum(channel) if accumulation_hours(channel.variable) else channel
            if is_solar(channel) and not holds(data, stored):
                continue
            with problems:
                if not data:
                    raise WeatherZooError(f"The forcing {channel} cannot be computed. Give data.")
                self._readers[channel] = ChannelReader(data, [stored], self.grid, regrid)
        problems.refuse("The forcings cannot be read")
        if mask is not None:
            self.fix_mask(mask)

    @property
    def mask(self) -> dict[Channel, np.ndarray]:
        """For each masked forcing, bool (latitude, longitude), true where it is NaN."""
        return {
            channel: points
            for channel, reader in self._readers.items()
            for points in reader.mask.values()
        }

    def find_mask(self, times: ArrayLike) -> dict[Channel, np.ndarray]:
        """Find where each masked forcing is ever NaN, in a survey of these times."""
        return {
            channel: points
            for channel, reader in self._readers.items()
            for points in reader.find_mask(times).values()
        }

    def fix_mask(self, mask: Mask) -> None:
        """Make each masked forcing NaN at exactly the mask's points in all later reads."""
        for channel, reader in self._readers.items():
            reader.fix_mask({reader.channels[0]: mask[channel]} if channel in mask else {})

    def describe(self) -> list[str]:
        """Say where each forcing comes from, and so how far a forecast can go."""
        return [
            f"The forcing {channel} is computed wherever the data lacks it."
            if is_solar(channel)
            else f"The forcing {channel} has {describe_times(self._readers[channel].times)}. "
            f"A forecast beyond them needs --persist {short_name(channel.variable)}."
            for channel in self.channels
        ]

    def covers(self, times: ArrayLike) -> np.ndarray:
        """Tell for each time whether every forcing is known."""
        covered = np.ones(len(as_times(times)), bool)
        for channel, reader in self._readers.items():
            covered &= is_solar(channel) | reader.covers(times)
        return covered

    def require(self, times: ArrayLike, held: Held | None = None) -> None:
        """Refuse times at which some forcing is not known.

        A rollout passes `held`, the time from which each persisted forcing keeps its value.
        """
        problems = []
        for channel, reader in self._readers.items():
            wanted = _held_back(times, channel, held)
            if not is_solar(channel) and len(absent := np.unique(wanted[~reader.covers(wanted)])):
                name, listed = short_name(channel.variable), abridged(map(format_time, absent), 5)
                remedy = f" To hold it at its initial value, pass --persist {name}."
                problems.append(
                    f"{channel} lacks {listed}. It has {describe_times(reader.times)}."
                    + (remedy if held is not None and absent[0] > wanted.min() else "")
                )
        refuse("A forcing is not known at every time that is needed", problems)

    def read(
        self, times: ArrayLike, member: int | None = None, held: Held | None = None
    ) -> np.ndarray:
        """Read or compute the forcings as float32 (time, forcing, latitude, longitude)."""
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


def is_solar(channel: Channel) -> bool:
    """Tell whether a forcing is solar radiation, which can be computed from time and place."""
    return quantity(channel.variable) == SOLAR


def _as_sum(channel: Channel) -> Channel:
    """Name an accumulated channel with its period, as the data's variable is named."""
    hours = accumulation_hours(channel.variable) or 1
    return replace(channel, variable=accumulated_name(channel.variable, hours))


def _held_back(times: ArrayLike, channel: Channel, held: Held | None) -> np.ndarray:
    """Return the times at which to read a forcing. A persisted one stops at its time in `held`."""
    since = (held or {}).get(channel.variable)
    return as_times(times) if since is None else np.minimum(as_times(times), since)
