"""What a forecast holds beside its fields: deviations, the land, its origin and CF's attributes."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr

from tests.forecasting.fakes import (
    MSL,
    REGION,
    START,
    T2M,
    Fake,
    failing_at,
    make_data,
)
from tests.forecasting.networks import CHANGE, LAND, STD, fengwu
from weatherzoo import WeatherZooError, load, rollout
from weatherzoo.forecaster.checkpoint import save_checkpoint

DATA = make_data()


@pytest.mark.parametrize(("residual", "scale"), [(False, STD), (True, CHANGE)])
def test_the_deviation_is_that_of_each_step_in_physical_units(monkeypatch, residual, scale):
    model, variances = fengwu(residual=residual), iter([4.0, 0.25])

    def network(state, *_):
        return 0 * state[:, 0], torch.full_like(state[:, 0], np.log(next(variances)))

    monkeypatch.setattr(model.network, "forward", network)
    forecast = rollout(model, DATA, START, lead="12h", deviation=True, levels=850)
    found = forecast.isel(time=0, level=0, latitude=1, longitude=2)
    for name, channel in {MSL: 0, T2M: 1, "geopotential": 3, "temperature": 5}.items():
        assert found[f"{name}_std"].values == pytest.approx(scale[channel] * np.array([0, 2, 0.5]))


def test_the_deviation_leaves_the_mean_alone_and_is_zero_on_a_copied_rim():
    model, data = fengwu(REGION, np.zeros(REGION.shape)), make_data(REGION)
    plain, both = (
        rollout(model, data, START, lead="12h", boundary=True, deviation=on) for on in (False, True)
    )
    xr.testing.assert_equal(both[list(plain)], plain)
    assert np.array_equal(both[f"{MSL}_std"][0, 1] > 0, np.pad(np.ones((8, 10)), 1))


@pytest.mark.parametrize("model", [Fake(), fengwu(log_variance=False)])
def test_a_model_without_the_head_is_refused(model):
    with pytest.raises(WeatherZooError, match="log_variance=true"):
        rollout(model, DATA, lead="6h", deviation=True)


@pytest.mark.parametrize("name", ["f.nc", "f.zarr"])
def test_every_command_reads_a_file_with_deviations_and_land(cli, tmp_path, name):
    data, out, model = tmp_path / "data.nc", tmp_path / name, tmp_path / "run/model.safetensors"
    low = (DATA.latitude == 0) & (DATA.longitude == 90)
    DATA.assign({MSL: DATA[MSL] - 900 * low}).to_netcdf(data)
    save_checkpoint(fengwu(), model)
    options = "--init", "2020-01-01", "--lead", "6h", "--deviation", "--out", out
    assert cli("rollout", data, "--model", model.parent, *options).status == 0

    scored = cli("score", out, data, "--json")
    assert {row["variable"] for row in json.loads(scored.out)} == set(DATA)
    assert "Warning" not in scored.err
    assert cli("track", out, "--start", "0,90", "--out", tmp_path / "t.csv").status == 0
    digest = hashlib.sha256(model.read_bytes()).hexdigest()
    assert f"run/model.safetensors sha256:{digest}" in cli("inspect", out).out
    with xr.open_dataset(out) as stored:
        assert "land_sea_mask" in stored.coords
        np.testing.assert_array_equal(stored.land_sea_mask, LAND)


def test_the_digest_is_of_the_weights_that_were_loaded(tmp_path):
    save_checkpoint(fengwu(), path := tmp_path / "a.safetensors")
    model, digest = load(path), hashlib.sha256(path.read_bytes()).hexdigest()
    save_checkpoint(fengwu(), path)
    assert rollout(model, DATA, lead="6h").checkpoint == f"a.safetensors sha256:{digest}"
    assert "checkpoint" not in rollout(fengwu(), DATA, lead="6h").attrs


def test_an_onnx_file_is_recorded_too_but_gives_no_deviation():
    pytest.importorskip("onnxruntime")
    model = load(path := Path(__file__).parents[2] / "fixtures" / "export_v1.onnx")
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    assert model.checkpoint == f"export_v1.onnx sha256:{digest}"
    with pytest.raises(WeatherZooError, match="not an ONNX file"):
        rollout(model, make_data(model.grid), lead="6h", deviation=True)


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_the_datas_land_serves_too_and_outlives_a_blow_up(tmp_path, suffix):
    data = DATA.assign(lsm=(("latitude", "longitude"), LAND))
    with pytest.raises(WeatherZooError, match="non-finite"):
        options = {"lead": "1d", "area": "45,-45,0,45", "out": tmp_path / f"a{suffix}"}
        rollout(failing_at(6), data, START, **options)
    with xr.open_dataset(tmp_path / f"a.incomplete{suffix}") as kept:
        np.testing.assert_array_equal(kept.coords["land_sea_mask"], LAND[1:3, [7, 0, 1]])


def test_the_attributes_that_cf_asks_for(tmp_path):
    rollout(fengwu(), DATA, lead="6h", members=2, deviation=True, out=tmp_path / "f.nc").close()
    with xr.open_dataset(tmp_path / "f.nc", decode_cf=False) as raw:
        assert {"Conventions", "title", "history", "source"} <= raw.attrs.keys()
        for name, variable in raw.variables.items():
            assert {"standard_name", "units"} <= variable.attrs.keys(), name
            assert ("_FillValue" in variable.attrs) == (name not in raw.dims), name
        assert raw.time.units_metadata == "leap_seconds: none"
        mean, std = raw[T2M], raw[raw[T2M].ancillary_variables]
        assert mean.standard_name == "air_temperature"
        assert mean.units_metadata == "temperature: on_scale"
        assert std.standard_name == "air_temperature standard_error"
        assert (std.units, std.units_metadata) == ("K", "temperature: difference")
