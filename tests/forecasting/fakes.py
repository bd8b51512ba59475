"""Forecasters and data whose values tell where they came from."""

import numpy as np
import torch
import xarray as xr

from tests.tasks import task_of
from weatherzoo.domain.grid import Grid
from weatherzoo.forecaster.base import Forecaster, Statistics

START = np.datetime64("2020-01-01T00", "ns")
HOUR = np.timedelta64(1, "h")
GLOBE = Grid.globe(5, 8)
REGION = Grid(tuple(np.arange(60.0, 50, -1).tolist()), tuple(np.arange(355.0, 367).tolist()))
MSL, T2M = "mean_sea_level_pressure", "2m_temperature"


def make_task(step=6, frames=1, surface=(MSL, T2M), upper=("geopotential", "temperature")):
    return task_of(step, surface, upper, (500.0, 850.0) if upper else (), frames=frames)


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


class Fake(Forecaster):
    """Adds `gain` to the newest frame, or applies `rule` to all of them."""

    statistics, description, checkpoint = None, "fake", ""

    def __init__(self, task=None, gain=1, rule=None, grid=GLOBE, statistics=None):
        super().__init__()
        self.task, self.grid, self.statistics = task or make_task(), grid, statistics
        self.gain, self.rule, self.calls = gain, rule, []

    def step(self, state, time, forcing, noise):
        assert torch.is_inference_mode_enabled() and not self.training
        self.calls.append(time.tolist())
        return self.rule(state, time) if self.rule else state[:, -1] + self.gain


def failing_at(hours):
    def rule(state, time):
        result = state[:, 0] + 1
        result[time == 1577836800 + 3600 * hours, 1, 2, 2] = np.inf
        return result

    return Fake(rule=rule)


MEAN = np.array([100_000, 280, 55_000, 14_000, 240, 260], np.float32)
STD = np.array([1000, 20, 3000, 1000, 10, 15], np.float32)
STATISTICS = Statistics(MEAN, STD, STD)
