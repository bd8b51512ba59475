"""Every format of the last release, frozen with the results that the release gave for it.

The model reads cloud cover in per cent and sea surface temperature in °C, and says neither.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import weatherzoo
from tests.training.helpers import assert_ends_as_unbroken
from weatherzoo import WeatherZooError, migrations, rollout, score
from weatherzoo.domain.task import AS_IMPORTED
from weatherzoo.interop.earth2studio.stepper import Stepper

FROZEN = Path(__file__).parent / "fixtures/release_2"
ERA5, INIT = FROZEN / "era5.nc", "2020-01-05"
RENAMED = {
    "tcc": "total_cloud_cover",
    "sst": "sea_surface_temperature",
    "d2m": "2m_dewpoint_temperature",
}


@pytest.fixture(scope="module")
def released():
    return xr.load_dataset(FROZEN / "forecast.nc", decode_timedelta=True).rename(RENAMED)


def in_era5_units():
    data = xr.load_dataset(ERA5)
    return data.assign(
        tcc=(data.tcc / 100).assign_attrs(units="(0 - 1)"),
        sst=(data.sst + 273.15).assign_attrs(units="K"),
    )


@pytest.mark.parametrize("model", ["model.safetensors", "export.onnx"])
@pytest.mark.parametrize("data", [lambda: ERA5, in_era5_units])
def test_a_model_forecasts_as_it_did_whatever_the_units_of_the_data(released, model, data):
    forecast = rollout(FROZEN / model, data(), INIT, lead="12h")
    assert set(forecast) == set(released)
    for name, field in released.items():
        np.testing.assert_allclose(forecast[name], field, rtol=1e-6, atol=1e-4 * float(field.std()))
    assert forecast.total_cloud_cover.units == "%"
    assert forecast.trained_on.startswith("2020-01-01T00:00/2020-01-04T17:59")


def test_a_migrated_model_is_saved_in_the_newest_format(tmp_path):
    model = weatherzoo.load(FROZEN / "model.safetensors")
    model.save(tmp_path / "new.safetensors")
    again = weatherzoo.load(tmp_path / "new.safetensors")
    assert again.card == model.card and again.card.format_version == migrations.VERSIONS["card"]
    units = {str(one): one.units for one in again.task.table}
    assert [units[name] for name in ("tcc", "sst", "d2m", "stl1")] == ["%", "degC", "K", ""]


def test_a_forecast_and_a_climatology_score_as_they_did():
    rows = score(
        FROZEN / "forecast.nc", ERA5, climatology=FROZEN / "climatology.nc", variables="msl,tcc,sst"
    )
    released = pd.read_csv(FROZEN / "scores.csv").replace({"variable": RENAMED})
    scale = np.where(released.variable == "total_cloud_cover", 100, 1)
    assert rows.variable.tolist() == released.variable.tolist()
    for column in ("rmse", "bias", "persistence_rmse", "climatology_rmse"):
        np.testing.assert_allclose(rows[column] * scale, released[column], rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(rows.acc, released.acc, atol=1e-4)


@pytest.mark.parametrize(("name", "variables"), [("zarr", "tcc,t500"), ("grib2", "msl,t,d2m,tp")])
def test_the_other_formats_score_as_netcdf_does(name, variables):
    ours, theirs = (
        score(FROZEN / f"forecast.{one}", ERA5, variables=variables).query("lead_hours > 0")
        for one in (name, "nc")
    )
    key = ["variable", "level", "lead_hours"]
    np.testing.assert_allclose(ours.sort_values(key).rmse, theirs.sort_values(key).rmse, rtol=1e-3)


def test_a_climatology_knows_the_weather_that_it_holds():
    forecast = rollout(FROZEN / "model.safetensors", ERA5, "2020-01-03", lead="6h")
    with pytest.raises(WeatherZooError, match="holds much of the weather"):
        score(forecast, ERA5, climatology=FROZEN / "climatology.nc", variables="msl")


@pytest.mark.parametrize("name", ["training", "tuning"])
def test_a_run_ends_as_it_would_have(tmp_path, name):
    """The first was not mirrored, because of d2m. The second has noise and no loss for it, and
    left out the periods and the loss that a new run would take from its parent.
    """
    run = shutil.copytree(FROZEN, tmp_path / "frozen") / name
    config = run / "config.yaml"
    if name == "tuning":
        config = {
            "model": {"noise": 4},
            "training": {"steps": 6, "batch_size": 2, "checkpoint_every": 2},
        }
    more = {"start_from": "gone", "adapt": True} if name == "tuning" else {}
    weatherzoo.train(config, ERA5, out=run, resume=True, device="cpu", **more)
    assert_ends_as_unbroken(run)


def test_statistics_in_other_units_give_the_model_that_a_pass_over_the_data_does(tmp_path):
    settings = {"training.steps": 0, "task.bounds": None}
    models = [
        weatherzoo.train(FROZEN / "training/config.yaml", ERA5, out=tmp_path / str(n), settings=one)
        for n, one in enumerate(
            [settings, settings | {"data.statistics": FROZEN / "statistics.nc"}]
        )
    ]
    for name in ("mean", "std", "change_std", "mean_state", "forcing_mean"):
        np.testing.assert_allclose(*(getattr(model, name) for model in models), rtol=1e-4)
    assert models[1].mean[models[1].task.names.index("tcc")] < 1


def test_an_import_does_not_know_its_change_or_its_masks_units():
    model = weatherzoo.load(FROZEN / "imported.safetensors")
    assert model.statistics.change_std is None and model.land_sea_mask is None
    assert {one.units for one in model.task.static} == {AS_IMPORTED}


@pytest.mark.parametrize(
    ("name", "mean", "std", "units"),
    [
        ("tcc", 0.6, 0.35, "1"),
        ("siconc", 4, 18, "%"),
        ("skt", 288, 20, "K"),
        ("skt", -5, 12, "degC"),
        ("skt", 59, 30, "degF"),
        ("tp", 1e-4, 1.5e-3, "m"),
        ("tp", 0.01, 0.1, "mm"),
        ("tp24", 3e-3, 2e-2, "m"),
        ("tp24", 3, 7, "mm"),
        ("tp", 0, 1, "m"),  # a constant field, which was given a spread of 1
    ],
)
def test_units_are_told_from_the_statistics(name, mean, std, units):
    card = {"format_version": 2, "task": {"step_hours": 6, "surface": [name]}}
    constants = {"mean": np.array([mean]), "std": np.array([std])}
    assert migrations.lift_card(card, constants.get, "")["task"]["table"][0]["units"] == units


def test_a_model_that_was_trained_under_cdos_names_gets_the_long_ones():
    task = {"step_hours": 6, "surface": ["var167", "SSTK"], "upper": ["var129"], "levels": [500]}
    card = migrations.lift_card({"format_version": 1, "task": task}, {}.get, "")
    names = [row["variable"] for row in card["task"]["table"]]
    assert names == ["2m_temperature", "sea_surface_temperature", "geopotential"]


def test_earth2studio_gives_and_gets_era5s_units(released):
    model, data = weatherzoo.load(FROZEN / "model.safetensors"), weatherzoo.open_era5(ERA5)
    stepper, start = Stepper(model, data), np.array([INIT], "datetime64[ns]")
    frames = data.sel(time=slice("2020-01-04T18", "2020-01-05T00"))
    maps = [
        frames[one.variable].sel({} if one.level is None else {"level": one.level}).values
        for one in model.task.prognostic
    ]
    x = torch.from_numpy(np.stack(maps, 1))[None]
    stepper.check_start(x, start)
    cover = stepper.advance(x, start, 0)[0, 0, model.task.names.index("tcc")]
    np.testing.assert_allclose(100 * cover, released.total_cloud_cover[0, 1], atol=1e-3)


def test_a_sum_that_was_unknown_keeps_the_hour_and_the_units_that_it_was_trained_on():
    task = {"step_hours": 6, "surface": ["ssrd", "slp", "cp"], "diagnostic": [["cp", None]]}
    constants = {"mean": np.array([190, 1011, 0.06]), "std": np.array([280, 12, 0.3])}
    rows = migrations.lift_card({"format_version": 2, "task": task}, constants.get, "")
    assert [(row["variable"], row["units"]) for row in rows["task"]["table"]] == [
        ("surface_solar_radiation_downwards", "W m-2"),
        ("slp", ""),
        ("convective_precipitation_1hr", "mm"),
    ]


def test_frozen_analyses_still_open_and_say_what_they_have_seen():
    path, model = FROZEN.parent / "analyses_v1.nc", FROZEN / "model.safetensors"
    forecast, stored = rollout(model, path, INIT, lead="6h"), xr.load_dataset(path)
    np.testing.assert_allclose(forecast.temperature[0], stored.temperature[-2:], rtol=1e-6)
    assert "assimilated observations" in forecast.future_inputs


def test_the_frozen_grib_of_version_3_scores_as_its_forecast(released):
    pytest.importorskip("eccodes")
    ours, theirs = (
        score(one, ERA5, variables="msl") for one in (FROZEN.parent / "forecast_v3.grib2", released)
    )
    pd.testing.assert_frame_equal(ours[["rmse", "cases"]], theirs[["rmse", "cases"]], atol=0.1)
