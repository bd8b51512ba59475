"""Models and data with forcings, diagnostics, masked fields, bounds and single channels."""

import numpy as np
import torch

from tests.forecasting.fakes import GLOBE, T2M, Fake, make_data
from tests.tasks import task_of
from weatherzoo.domain.task import Channel
from weatherzoo.forecaster.base import Statistics
from weatherzoo.forecaster.card import Card, FengWuConfig
from weatherzoo.forecaster.torch_forecaster import TorchForecaster

SST, SOLAR = "sea_surface_temperature", "toa_incident_solar_radiation"
LAND = np.arange(40).reshape(5, 8) % 3 == 0
DATA = make_data().assign({SST: (make_data()[T2M] + 5).where(~LAND).assign_attrs(units="K")})


class Rainy(Fake):
    """It rains h mm in the hour that ends h hours after `START`, whatever the step."""

    def __init__(self, step=6, frames=1, grid=GLOBE):
        rain = Channel(f"total_precipitation_{step}hr")
        task = task_of(step, (rain.variable, T2M), frames=frames, diagnostic=(rain,))
        super().__init__(task, grid=grid)

    def step(self, state, time, forcing, noise):
        self.calls.append(time.tolist())
        hours = (time - 1577836800)[:, None] // 3600 + torch.arange(self.task.step_hours) + 1
        result = state[:, -1] + self.task.step_hours**2 / 100
        result[:, 0] = hours.sum(1)[:, None, None] / 1000
        return result


class Forced(Fake):
    """Keeps the forcings that it is given."""

    def __init__(self, step=6, frames=1, forcing=(SST,)):
        masked = (Channel(SST),) if SST in forcing else ()
        forcing = tuple(map(Channel, forcing))
        super().__init__(task_of(step, (T2M,), frames=frames, forcing=forcing, masked=masked))

    @property
    def mask(self):
        return dict.fromkeys(self.task.masked, LAND)

    def step(self, state, time, forcing, noise):
        self.calls.append(forcing.numpy())
        return state[:, -1] + 1


def every_kind():
    rain, sst = Channel("total_precipitation_6hr"), Channel(SST)
    task = task_of(
        *(6, (T2M, SST, rain.variable), ("geopotential", "temperature"), (500.0, 850.0)),
        omitted=(Channel("geopotential", 850.0), Channel("temperature", 500.0)),
        diagnostic=(rain,),
        forcing=(Channel(SOLAR),),
        masked=(sst,),
        bounds=((rain, 0, None),),
    )
    torch.manual_seed(0)
    sizes = {"dim": 4, "patch": (2, 2), "depths": (1, 1, 1), "heads": (1, 1), "window": (2, 2, 2)}
    card = Card(model=FengWuConfig(**sizes, log_variance=True), task=task, grid=GLOBE)
    mean, std = np.array([280, 285, 0, 55_000, 260.0]), np.array([9, 9, 0.01, 700, 8])
    sun = Statistics(*np.full((3, 1), 1e6))
    return TorchForecaster(
        card, Statistics(mean, std, std), forcing_statistics=sun, missing=LAND[None]
    )
