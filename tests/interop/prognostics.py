"""Small models, and their data as Earth2Studio lays it out, with the names written by hand."""

from pathlib import Path

import numpy as np
import torch
import xarray as xr

import weatherzoo
from tests.tasks import task_of
from weatherzoo.data.synthetic import synthetic_atmosphere
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel
from weatherzoo.forecaster.base import Statistics
from weatherzoo.forecaster.card import Card, FengWuConfig, PanguConfig
from weatherzoo.forecaster.torch_forecaster import TorchForecaster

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
    task = task_of(step, tuple(SURFACE.values()), ("geopotential",), (500.0, 850.0), frames=frames)
    mean, std = (how(stacked(data).values, (0, 2, 3)) for how in (np.mean, np.std))
    torch.manual_seed(0)
    card = Card(model=CONFIGS[name], task=task, grid=Grid.of(data))
    model = TorchForecaster(card, Statistics(mean, std, std / 4))
    for parameter in model.parameters():
        parameter.detach().add_(0.2 * torch.randn_like(parameter))
    return model.eval()


LAND = torch.arange(9 * 22).reshape(9, 22) % 7 == 0


class _Convolution(weatherzoo.models.Network):
    def __init__(self, fields, *, noise: int = 0):
        super().__init__(fields, log_variance=False)
        self.noise_shape = (noise,) if noise else ()
        inputs = fields.frames * fields.channels + fields.context
        self.layer = torch.nn.Conv2d(inputs, fields.channels, 3, padding=1)

    def advance(self, state, context, noise=None):
        scale = 1 if noise is None else 1 + noise.mean(1)[:, None, None, None] / 4
        return (self.layer(torch.cat([state.flatten(1, 2), context], 1)) * scale)[:, None]


weatherzoo.register_model("export-test")(_Convolution)


def with_every_kind(noise=0):
    """Forcings, a bounded diagnostic, masked fields and single channels, in a user's network."""
    sst, rain, ice = map(Channel, ("sst", "total_precipitation_6hr", "siconc"))
    task = task_of(
        6,
        (SURFACE["msl"], sst.variable, rain.variable),
        ("geopotential", "temperature"),
        (500.0, 850.0),
        frames=2,
        omitted=(Channel("geopotential", 850.0), Channel("temperature", 500.0)),
        diagnostic=(rain,),
        forcing=(Channel("tisr"), ice),
        masked=(sst, ice),
        bounds=((rain, 0, None),),
    )
    mean, std = np.float32([[101_000, 290, 1e-4, 54_000, 275], [1000, 10, 1e-3, 3000, 15]])
    centre, spread = np.float32([[1e6, 0.2], [1e6, 0.3]])
    torch.manual_seed(0)
    model, symmetries = {"name": "export-test", "noise": noise}, ("roll", "mirror") if noise else ()
    return TorchForecaster(
        Card(model=model, task=task, grid=Grid.of(DATA), symmetries=symmetries),
        Statistics(mean, std, std),
        forcing_statistics=Statistics(centre, spread, spread),
        missing=np.stack([LAND, LAND]),
    ).eval()


def data_of_every_kind():
    wave = (DATA[SURFACE["msl"]] - 101_000).drop_attrs() / 1000
    sea = xr.DataArray(~LAND.numpy(), dims=("latitude", "longitude"))
    return DATA.assign(sst=(290 + wave).where(sea), siconc=(np.sin(wave) ** 2).where(sea))


def stacked_kinds(data):
    fields = {
        "msl": data[SURFACE["msl"]],
        "sst": data.get("sst", data.get("sea_surface_temperature")),
        "tp06": data.get("total_precipitation_6hr"),
        "z500": data.geopotential.sel(level=500, drop=True),
        "t850": data.temperature.sel(level=850, drop=True),
    }
    array = xr.Dataset({name: one for name, one in fields.items() if one is not None})
    array = array.to_dataarray(name="fields").rename(latitude="lat", longitude="lon")
    return array.transpose(..., "variable", "lat", "lon")


def frozen_export():
    return weatherzoo.load(Path(__file__).parents[1] / "fixtures/export_v1.onnx")


def assert_is_rollout(values, model, steps, data=DATA):
    """`values` is (time, lead_time, variable, lat, lon), from TIMES."""
    forecast = weatherzoo.rollout(model, data, TIMES, lead=steps * model.task.step_hours * HOUR)
    expected = stacked(forecast).values
    assert values.shape == expected.shape
    assert abs((values - expected) / model.statistics.std[:, None, None]).max() < 1e-4
