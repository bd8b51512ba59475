"""The record of how a result was made, on its way through restarts, analyses and folders."""

from dataclasses import fields

import pytest
import xarray as xr

import weatherzoo
from tests.forecasting.fakes import HOUR, START, T2M, Fake, make_data
from weatherzoo import WeatherZooError, evaluate, open_era5, rollout, score
from weatherzoo.data.provenance import Provenance

DATA = make_data()
WARMER = xr.ones_like(DATA[[T2M]].isel(time=0, drop=True))
PERIOD = "2019-01-01T00:00/2019-02-01T00:00"


def test_every_field_is_read_as_it_was_written():
    record = Provenance(
        **{
            field.name: ("a/b", "c") if field.default == () else f"{field.name}, in words; more"
            for field in fields(Provenance)
        }
    )
    assert Provenance.read(record.attributes()) == record
    assert set(record.facts()) == {field.name for field in fields(Provenance)} - {"recipe"}


@pytest.mark.parametrize("opened", [False, True])
def test_a_restart_keeps_what_the_earlier_run_saw_and_suffered(tmp_path, cli, opened):
    first = rollout(Fake(), DATA, START, lead="12h", increment=WARMER, allow_unphysical=True)
    first.assign_attrs(trained_on=PERIOD, future_inputs="sst").to_netcdf(tmp_path / "first.nc")
    source = open_era5(tmp_path / "first.nc") if opened else tmp_path / "first.nc"
    rollout(Fake(), source, lead="6h", out=tmp_path / "second.nc").close()
    third = rollout(Fake(), tmp_path / "second.nc", lead="6h")
    assert (third.trained_on, third.future_inputs) == (PERIOD, "sst")
    assert "increment" in third.interventions and third.unphysical and third.earlier_models
    assert "increment" in cli("inspect", tmp_path / "second.nc").out
    with pytest.raises(WeatherZooError, match="`truth`"):
        evaluate(Fake(), source, START, lead="6h")
    assert evaluate(Fake(), source, START, lead="6h", truth=DATA).rmse.max() == pytest.approx(1)


def write(folder, name, init=START, data=DATA, **options):
    rollout(Fake(), data, init, out=folder / name, **{"lead": "12h"} | options).close()


def test_jobs_that_share_out_a_hindcast_are_one_forecast(tmp_path):
    write(tmp_path, "{init}.nc")
    write(tmp_path, "{init}.nc", START + 12 * HOUR, lead="18h")
    assert score(tmp_path, DATA, variables="t2m").cases.tolist() == [2, 2, 2, 1]


@pytest.mark.parametrize(
    ("options", "cause"), [({"increment": WARMER}, "interventions"), ({"members": 2}, "members")]
)
def test_different_runs_are_not(tmp_path, options, cause):
    write(tmp_path, "a.nc")
    write(tmp_path, "b.zarr", START + 12 * HOUR, **options)
    with pytest.raises(
        WeatherZooError, match=f"a.nc and .*b.zarr are from different runs.*{cause}"
    ):
        score(tmp_path, DATA)


def test_nor_does_a_run_from_other_data_fill_in_later_leads(tmp_path):
    write(tmp_path / "old", "f{lead}.nc", data=DATA + 1)
    write(tmp_path, "f{lead}.nc", lead="6h")
    with pytest.raises(WeatherZooError, match="differ in the data's values"):
        score([*tmp_path.glob("*.nc"), tmp_path / "old/f012.nc"], DATA)


def test_analyses_are_scored_as_lead_0_and_are_not_the_default_truth(tmp_path):
    seen = weatherzoo.point("sample", [(50, 0), (40, 200)], variables="msl").drop(columns="init")
    options = {"observations": seen, "window": "6h", "iterations": 1, "out": tmp_path / "an.nc"}
    analyses = weatherzoo.assimilate("sample", "sample", "2026-02-02", **options)
    rows = score(tmp_path / "an.nc", "sample", variables="msl", by_init=True)
    name = "mean_sea_level_pressure"
    error = abs(analyses[name] - open_era5("sample")[name]).max(["latitude", "longitude"])
    assert rows.init.tolist() == list(analyses.indexes["time"]) and not rows.lead_hours.any()
    assert ((rows.rmse > 0) & (rows.rmse < error.values)).all()
    with pytest.raises(WeatherZooError, match="`truth`"):
        evaluate("sample", analyses, "2026-02-02", lead="6h")


def test_a_truth_that_a_model_made_is_called_so(caplog):
    forecast = rollout(Fake(), DATA, START, lead="6h")
    score(forecast, DATA)
    assert "comes from a model" not in caplog.text
    score(forecast, rollout(Fake(gain=2), DATA, START, lead="6h"))
    assert "comes from a model" in caplog.text


@pytest.mark.parametrize("version", ["3", 3.0, "three"])
def test_a_format_version_that_a_tool_has_rewritten(version):
    forecast = rollout(Fake(), DATA, START, lead="6h").assign_attrs(format_version=version)
    if version == "three":
        with pytest.raises(WeatherZooError, match="version 'three'"):
            score(forecast, DATA)
    else:
        assert not score(forecast, DATA).rmse.any()
