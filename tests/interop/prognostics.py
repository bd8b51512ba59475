"""Small models, and their data as Earth2Studio lays it out, with the names written by hand."""

from pathlib import Path

import numpy as np
import torch
import xarray as xr

import weatherzoo
from weatherzoo.data.synthetic import synthetic_atmosphere
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Task
from weatherzoo.forecaster.card import Card, FengWuConfig, PanguConfig
from weatherzoo.forecaster.torch_forecaster import Statistics, TorchForecaster

HOUR = np.timedelta64(1, "h")
TIMES = np.array(["2020-01-01T12", "2020-01-01T18"], "datetime64[ns]")
SURFACE = {"msl": "mean_sea_level_pressure", "u10m": "10m_u_component_of_wind"}
UPPER = {"z500": 500, "z850": 850}
NAMES = [*SURFACE, *UPPER]
DATA = synthetic_atmosphere(9, 22, 4, (500, 850))

_SIZES = {"dim": 4, "window": (2, 2, 4), "clock": ("day", "year"), "residual": True}
CONFIGS = {
    "pangu": PanguConfig(heads=(1, 1, 1, 1), depths=(2, 1, 1, 1), patch=(2, 2, 2), **_SIZES),
    "fengwu": FengWuConfig(heads=(1, 1), depths=(1, 1, 1), patch=(2, 2), **_SIZES),
}


def stacked(data):
    """A dataset or forecast of ours as one array, (…, variable, lat, lon)."""
    fields = [data[name] for name in SURFACE.values()]
    fields += [data.geopotential.sel(level=level, drop=True) for level in UPPER.values()]
    array = xr.concat(fields, xr.Variable("variable", NAMES), combine_attrs="drop")
    array = array.assign_coords(longitude=array.longitude % 360).rename("fields")
    return array.rename(latitude="lat", longitude="lon").transpose(..., "variable", "lat", "lon")


def make_model(name="pangu", frames=2, step=6, data=DATA):
    """Random weights, large enough for a wrong frame or time to show."""
    task = Task(step, tuple(SURFACE.values()), ("geopotential",), (500.0, 850.0), frames=frames)
    mean, std = (how(stacked(data).values, (0, 2, 3)) for how in (np.mean, np.std))
    torch.manual_seed(0)
    card = Card(model=CONFIGS[name], task=task, grid=Grid.of(data))
    model = TorchForecaster(card, Statistics(mean, std, std / 4))
    for parameter in model.parameters():
        parameter.detach().add_(0.2 * torch.randn_like(parameter))
    return model.eval()


def frozen_export():
    return weatherzoo.load(Path(__file__).parents[1] / "fixtures/export_v1.onnx")


def assert_is_rollout(values, model, steps, data=DATA):
    """`values` is (time, lead_time, variable, lat, lon), from TIMES."""
    forecast = weatherzoo.rollout(model, data, TIMES, lead=steps * model.task.step_hours * HOUR)
    expected = stacked(forecast).values
    assert values.shape == expected.shape
    assert abs((values - expected) / model.statistics.std[:, None, None]).max() < 1e-4
