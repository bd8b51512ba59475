"""The smallest forecaster, with random weights."""

import numpy as np
import torch

from tests.tasks import task_of
from weatherzoo.domain.grid import Grid
from weatherzoo.forecaster.base import Statistics
from weatherzoo.forecaster.card import Card, PanguConfig
from weatherzoo.forecaster.torch_forecaster import TorchForecaster

SMALL = {"dim": 8, "heads": (1, 1, 1, 1), "depths": (1, 1, 1, 1), "window": (2, 2, 4)}
PRESSURE = task_of(6, surface=("mean_sea_level_pressure",))
STATISTICS = Statistics(np.array([101000.0]), np.array([1000.0]), np.array([200.0]))
TIME = torch.tensor([np.datetime64("2026-02-01T06", "s").astype(int)])


def make(task=PRESSURE, statistics=STATISTICS, static=None, **options):
    card = Card(model=PanguConfig(**SMALL | options), task=task, grid=Grid.globe(5, 8))
    return TorchForecaster(card, statistics, static).eval()
