"""A tiny network with random weights, for the data of `fakes.make_data`."""

import numpy as np

from tests.forecasting.fakes import GLOBE, make_task
from tests.tasks import changed
from weatherzoo.forecaster.base import Statistics
from weatherzoo.forecaster.card import Card, FengWuConfig
from weatherzoo.forecaster.torch_forecaster import TorchForecaster

LAND = np.float32(np.arange(40).reshape(5, 8) % 3 == 0)
MEAN = np.array([100_000.0, 280, 55_000, 14_000, 240, 260])
STD, CHANGE = np.array([500.0, 9, 700, 400, 7, 8]), np.array([200.0, 3, 100, 50, 1, 2])


def fengwu(grid=GLOBE, land=LAND, **settings):
    sizes = {"dim": 4, "patch": (2, 2), "depths": (1, 1, 1), "heads": (1, 1), "window": (2, 2, 2)}
    task = changed(make_task(), static=("soil_type", "land_sea_mask"))
    config = FengWuConfig(**sizes | {"log_variance": True, "residual": True} | settings)
    card = Card(model=config, task=task, grid=grid)
    return TorchForecaster(card, Statistics(MEAN, STD, CHANGE), np.stack([land + 2, land])).eval()
