"""Forecasters and data whose values tell where they came from."""

from dataclasses import dataclass, field

import numpy as np
import torch
import xarray as xr

from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Task

START = np.datetime64("2020-01-01T00", "ns")
HOUR = np.timedelta64(1, "h")
GLOBE = Grid.globe(5, 8)
REGION = Grid(tuple(np.arange(60.0, 50, -1).tolist()), tuple(np.arange(355.0, 367).tolist()))
MSL, T2M = "mean_sea_level_pressure", "2m_temperature"


def make_task(step=6, frames=1, surface=(MSL, T2M), upper=("geopotential", "temperature")):
    return Task(step, surface, upper, (500.0, 850.0) if upper else (), frames=frames)


def make_data(grid=GLOBE, steps=9):
    """Every value is different, and each field grows by 1 every 6 h."""
    cells = np.arange(np.prod(grid.shape)).reshape(grid.shape) / 128
    flat = np.float32(np.arange(steps)[:, None, None] + cells)
    dims = ("time", "level", "latitude", "longitude")
    return xr.Dataset(
        {
            MSL: (("time", *dims[2:]), flat + 100_000),
            T2M: (("time", *dims[2:]), flat + 280),
            "geopotential": (dims, np.stack([flat + 55_000, flat + 14_000], 1)),
            "temperature": (dims, np.stack([flat + 240, flat + 260], 1)),
        },
        {
            "time": START + 6 * HOUR * np.arange(steps),
            "level": [500.0, 850.0],
            "latitude": list(grid.latitude),
            "longitude": list(grid.longitude),
        },
    )


@dataclass
class Fake:
    """Adds `gain` to the newest frame, or applies `rule` to all of them."""

    task: Task = field(default_factory=make_task)
    gain: float = 1
    rule: object = None
    grid: Grid = GLOBE
    statistics: object = None
    description: str = "fake"
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    calls: list = field(default_factory=list)

    def __call__(self, state, time):
        assert torch.is_inference_mode_enabled()
        assert state.shape[1:] == (self.task.frames, len(self.task.channels), *self.grid.shape)
        self.calls.append(time.tolist())
        return self.rule(state, time) if self.rule else state[:, -1] + self.gain
