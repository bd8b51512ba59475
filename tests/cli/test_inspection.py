from pathlib import Path

import pytest
import xarray as xr

from weatherzoo.data.synthetic import synthetic_atmosphere

RUN = Path(__file__).parents[1] / "fixtures/training_v1"


def test_check_fails_unless_the_model_can_start(cli, tmp_path):
    assert cli("inspect", RUN / "era5.nc", "--for", RUN, "--check").status == 0
    with xr.open_dataset(RUN / "era5.nc") as data:
        name = next(iter(data))
        data.rename({name: "other"}).to_netcdf(short := tmp_path / "short.nc")
    told, checked = (cli("inspect", short, "--for", RUN, *flag) for flag in ([], ["--check"]))
    assert (told.status, checked.status) == (0, 2)
    assert "Missing" in told.out and "Missing" in checked.err and name in checked.err
    assert "--check needs --for" in cli("inspect", short, "--check").err


def test_a_published_model_is_not_downloaded(cli, monkeypatch):
    monkeypatch.setattr("weatherzoo.loading.opening.ensure_cached", pytest.fail)
    told = cli("inspect", "sample", "--for", "pangu-weather-24h")
    assert told.status == 0 and "721 × 1440" in told.out and "Missing upper-air" in told.out


def test_a_model_is_known_by_its_name_but_sample_is_data(cli):
    assert "noise 32" in cli("inspect", "sample-ensemble").out
    assert "not downloaded, 24 h step" in cli("inspect", "pangu-weather-24h").out
    assert cli("inspect", "sample").out.startswith("Data in sample")


def test_a_model_with_a_forcing_a_diagnostic_and_a_mask(cli, tmp_path):
    data = synthetic_atmosphere(9, 16, 6, [500], extra=["sst", "tp06"])
    data.to_netcdf(whole := tmp_path / "whole.nc")
    data.drop_vars("tp06").to_netcdf(dry := tmp_path / "dry.nc")
    data.drop_vars(["sst", "mean_sea_level_pressure"]).to_netcdf(short := tmp_path / "short.nc")
    task = "task={surface: [msl], upper: [], forcing: [tisr, sst], diagnostic: [tp]}"
    run = tmp_path / "run"
    cli("train", "pangu-tiny", whole, "--set", task, "--set=training.steps=0", "--out", run)

    told = " ".join(cli("inspect", run).out.split())
    assert "forcing tisr, sst diagnostic tp06 masked sst" in told
    fits = cli("inspect", dry, "--for", run, "--check")
    assert fits.status == 0 and "tisr is computed" in fits.out and "--persist sst" in fits.out
    refused = cli("inspect", short, "--for", run, "--check").err
    assert "variables: mean_sea_level_pressure (msl)" in refused and "(sst)" in refused
