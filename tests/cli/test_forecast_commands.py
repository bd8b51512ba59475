"""What the command does with the mistakes that users make."""

import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
import xarray as xr

from tests.forecasting.fakes import GLOBE, MSL, T2M, make_data
from tests.forecasting.networks import LAND, fengwu
from tests.runtime.disks import disk_of
from weatherzoo import load, rollout
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import AS_IMPORTED
from weatherzoo.forecaster.torch_forecaster import TorchForecaster

DATA = make_data()


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    """`rollout` in a folder that holds `m.safetensors` and `era5/data.nc`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "era5").mkdir()
    DATA.to_netcdf("era5/data.nc")
    fengwu().save("m.safetensors")

    def run(out, *options, data="era5", model="m.safetensors"):
        return cli("rollout", data, "--model", model, "--lead", "12h", "--out", out, *options)

    return run


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("out", "data", "model"),
    [
        ("era5/data.nc", "era5", "m.safetensors"),
        ("era5/data.nc", "era5/*.nc", "m.safetensors"),
        ("all.zarr", "all.zarr/era5", "m.safetensors"),
        ("all.zarr", "era5", "all.zarr/m.safetensors"),
    ],
)
def test_an_output_never_destroys_an_input(run, tmp_path, out, data, model):
    DATA.to_zarr("all.zarr", group="era5", zarr_format=2)
    fengwu().save("all.zarr/m.safetensors")
    before = contents(tmp_path)
    result = run(out, "--overwrite", data=data, model=model)
    assert result.status == 2 and "input" in result.err
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["f.nc", "f.grib2"])
def test_a_full_disk_gives_one_message_and_leaves_nothing(run, tmp_path, name):
    if name == "f.grib2":
        pytest.importorskip("eccodes")
    grid = Grid.globe(30, 60)
    make_data(grid, 1).to_netcdf("large.nc")
    fengwu(grid, np.zeros(grid.shape)).save("large.safetensors")
    before = contents(tmp_path)
    with disk_of(60_000):
        result = run(name, data="large.nc", model="large.safetensors")
    assert result.status == 2 and f"Cannot write {name}" in result.err
    assert contents(tmp_path) == before


def test_five_centuries_of_initial_times_are_refused(run, tmp_path):
    result = run("f.nc", "--init", "1700/2250/1h")
    assert result.status == 2 and "limit" in result.err
    assert not (tmp_path / "f.nc").exists()


def test_single_channels_are_written_and_the_other_levels_are_nan(run):
    assert run("f.nc", "--variables", "z500,t850,msl").status == 0
    whole = rollout("m.safetensors", DATA, lead="12h")
    with xr.open_dataset("f.nc") as part:
        assert set(part) == {MSL, "geopotential", "temperature"}
        for name, level, other in [("geopotential", 500, 850), ("temperature", 850, 500)]:
            xr.testing.assert_equal(part[name].sel(level=level), whole[name].sel(level=level))
            assert part[name].sel(level=other).isnull().all()
    assert "'z700', only" in run("g.nc", "--variables", "z700,t850").err


def test_a_map_that_is_no_land_sea_mask_does_not_replace_the_datas():
    data = DATA.assign(lsm=(("latitude", "longitude"), LAND))
    model = fengwu(land=np.linspace(-7.8, 6.5, 40).reshape(GLOBE.shape))
    model.task = model.task.with_table(
        replace(one, units=AS_IMPORTED) if one in model.task.static else one
        for one in model.task.table
    )
    np.testing.assert_array_equal(rollout(model, data, lead="6h").land_sea_mask, LAND)
    assert "land_sea_mask" not in rollout(model, DATA, lead="6h").coords


def test_an_untrained_deviation_is_refused(run):
    model = fengwu()
    model.card = model.card.model_copy(update={"has_trained_variance": False})
    model.save("l1.safetensors")
    result = run("f.nc", "--deviation", model="l1.safetensors")
    assert result.status == 2 and "untrained" in result.err


def test_a_model_changed_in_memory_does_not_pass_for_its_file(run):
    model = load("m.safetensors")
    assert "sha256" in rollout(model, DATA, lead="6h").checkpoint
    with torch.no_grad():
        next(model.parameters()).add_(1)
    assert "checkpoint" not in rollout(model, DATA, lead="6h").attrs


@pytest.mark.parametrize("name", ["f.nc", "f.zarr"])
def test_sigterm_leaves_nothing(run, tmp_path, monkeypatch, name):
    before = sorted(tmp_path.iterdir())
    monkeypatch.setattr(TorchForecaster, "step", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert run(name).status == 143
    assert sorted(tmp_path.iterdir()) == before


def test_the_forecast_says_where_its_initial_state_came_from(run):
    DATA.assign_attrs(institution="A weather service").to_netcdf("analysis.nc")
    assert run("f.nc", data="analysis.nc").status == 0
    with xr.open_dataset("f.nc") as forecast:
        assert forecast.initial_state == "analysis.nc (A weather service)"
        assert forecast[T2M].notnull().all()
