"""What a rollout takes from its data: values in the model's units, and never its own output."""

import numpy as np
import pytest
import torch
import xarray as xr

import weatherzoo
from tests.forecasting.fakes import HOUR, MSL, REGION, START, T2M, Fake, make_data
from tests.forecasting.networks import fengwu
from weatherzoo import WeatherZooError, open_era5, rollout
from weatherzoo.data.synthetic import synthetic_atmosphere
from weatherzoo.domain.area import cut

BASE = synthetic_atmosphere(5, 8, 8, (850,), extra=["sst"])
WAVE = (BASE[MSL] - 101_200) / 900
# For each role, a variable of the table and one that is not: its values and units, and the same in
# other units.
FIELDS = {
    "tcc": (0.5 + WAVE / 10, "(0 - 1)", lambda x: 100 * x, "%"),
    "swh": (3 + WAVE / 2, "m", lambda x: 100 * x, "cm"),
    "sst": (BASE.sst, "K", lambda x: x - 273.15, "degC"),
    "stl1": (10 + WAVE, "degC", lambda x: 1.8 * x + 32, "degF"),
    "skt": (285 + WAVE, "K", lambda x: x - 273.15, "Celsius"),
    "blh": (0.8 + WAVE / 10, "km", lambda x: 1000 * x, "m"),
    "lsm": (BASE.land_sea_mask, "1", lambda x: 100 * x, "%"),
    "sdor": (300 * BASE.soil_type, "m", lambda x: x / 1000, "km"),
}
USUAL = BASE[[MSL]].assign({name: x.assign_attrs(units=u) for name, (x, u, *_) in FIELDS.items()})
OTHER = BASE[[MSL]].assign(
    {name: f(x).assign_attrs(units=u) for name, (x, _, f, u) in FIELDS.items()}
)
CONFIG = {
    "model": {"name": "pangu", "dim": 8, "heads": [1] * 4, "depths": [1] * 4, "window": [2, 2, 4]},
    "task": {"forcing": "sst,stl1", "diagnostic": "skt,blh"},
    "training": {"steps": 1, "batch_size": 1},
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return weatherzoo.train(CONFIG, USUAL, out=tmp_path_factory.mktemp("run"))


def test_the_card_has_era5s_units_for_known_variables_and_the_datas_for_others(tmp_path):
    task = weatherzoo.train(CONFIG, OTHER, out=tmp_path).task
    assert {str(one): one.units for one in task.table} == {
        **{"msl": "Pa", "tcc": "1", "sst": "K", "skt": "K", "lsm": "1"},
        **{"swh": "cm", "stl1": "degF", "blh": "m", "sdor": "km"},
    }


def test_the_same_weather_in_other_units_gives_the_same_forecast_and_scores(model):
    usual, other = (rollout(model, data, START, lead="12h") for data in (USUAL, OTHER))
    xr.testing.assert_allclose(other, usual, rtol=1e-5)
    assert (other.swh.units, other.blh.units, other.total_cloud_cover.units) == ("m", "km", "1")
    scores = [weatherzoo.score(usual, data).rmse for data in (USUAL, OTHER)]
    np.testing.assert_allclose(*scores, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("adapt", [False, True])
def test_and_fine_tunes_to_the_same_model(model, tmp_path, adapt):
    """On another grid, an adapted model takes its static fields from the data."""
    config = {"training": {"steps": 0}, "task": {"step": "12h"} if adapt else {}}
    columns = {"longitude": slice(None, None, 1 + adapt)}
    usual, other = (
        weatherzoo.train(config, data.isel(columns), out=out, start_from=model, adapt=adapt)
        for data, out in ((USUAL, tmp_path / "a"), (OTHER, tmp_path / "b"))
    )
    assert other.task == usual.task
    torch.testing.assert_close(other.state_dict(), usual.state_dict(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["tcc", "swh", "sst", "stl1"])
def test_other_units_that_are_not_declared_are_refused(model, name):
    with pytest.raises(WeatherZooError, match=f"{name} .*runs from"):
        rollout(model, USUAL.assign({name: OTHER[name].drop_attrs()}), START, lead="6h")


@pytest.mark.parametrize("name", ["swh", "sst", "stl1"])
def test_units_of_something_else_are_refused(model, name):
    with pytest.raises(WeatherZooError, match=f"(?s){name}.*'Pa'"):
        rollout(model, USUAL.assign({name: USUAL[name].assign_attrs(units="Pa")}), START, lead="6h")


def test_known_variables_have_one_name_whatever_the_datas():
    for name in ("sst", "SST", "sstk", "var34", "sea_surface_temperature"):
        assert list(open_era5(OTHER.sst.rename(name))) == ["sea_surface_temperature"]


def test_hooks_run_with_the_deviation_and_their_result_is_used():
    model = fengwu()
    plain = rollout(model, make_data(), lead="6h", deviation=True)
    model.register_forward_hook(lambda _, __, state: state + 1)
    hooked = rollout(model, make_data(), lead="6h", deviation=True)
    np.testing.assert_allclose(hooked[T2M][:, 1], plain[T2M][:, 1] + 1)
    xr.testing.assert_equal(hooked[f"{T2M}_std"], plain[f"{T2M}_std"])


@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".grib2"])
def test_an_earlier_forecast_beside_the_data_is_not_the_next_initial_state(tmp_path, suffix):
    make_data(steps=2).to_netcdf(tmp_path / "era5.nc")
    first = rollout(Fake(gain=3), tmp_path, lead="12h", out=tmp_path / f"f{suffix}").load()
    second = rollout(Fake(gain=3), sorted(tmp_path.iterdir()), lead="12h")
    xr.testing.assert_allclose(second, first)
    assert rollout(Fake(), tmp_path / f"f{suffix}", lead="6h").time == START + 18 * HOUR


def test_a_forecast_on_a_larger_grid_gives_the_rim_and_not_the_initial_state(tmp_path):
    data, box = make_data(REGION, steps=2), cut(REGION, "59,356,52,365").grid
    data.to_netcdf(tmp_path / "era5.nc")
    outer = tmp_path / "outer.nc"
    rollout(Fake(grid=REGION, gain=5), data, START, lead="18h", out=outer).close()
    files = sorted(tmp_path.iterdir())
    with pytest.raises(WeatherZooError, match=r"could come from .*outer\.nc.* `boundary_from`"):
        rollout(Fake(grid=box), files, START, lead="6h", boundary=True)
    with pytest.raises(WeatherZooError, match=r"needs its rim .* runs of 18 h"):
        rollout(Fake(grid=box), files[0], lead="18h", boundary_from=outer)
    forecast = rollout(Fake(grid=box, gain=2), files[0], lead="12h", boundary_from=outer)
    # The data ends at the initial time, so only the forecast beside it can be the rim.
    unnamed = rollout(Fake(grid=box, gain=2), files, lead="12h", boundary=True)
    xr.testing.assert_identical(unnamed, forecast)
    gained = (forecast[T2M] - data[T2M][0].drop_vars("time"))[0]
    assert gained[:, 0, 0].values.tolist() == [1, 10, 15]
    assert gained[:, 3, 3].values.tolist() == [1, 3, 5]
    assert "future_inputs" not in forecast.attrs and "outer.nc" in forecast.boundary


BOX = cut(REGION, "59,356,52,365").grid


def rim_of(forecast):
    """What the corner of each forecast has gained on the first analysis, by lead."""
    return (
        (forecast[T2M][..., 0, 0] - make_data(REGION)[T2M][0, 1, 1].item()).values.round(2).tolist()
    )


def test_the_rim_is_from_the_newest_run_that_was_known_with_all_that_it_has_seen(tmp_path):
    data = make_data(REGION)
    runs = rollout(Fake(grid=REGION, gain=5), data, data.time.values[[0, 2]], lead="18h")
    seen = {"trained_on": "2019-01-01T00:00/2019-02-01T00:00", "future_inputs": "sst"}
    runs.assign_attrs(seen).to_netcdf(outer := tmp_path / "outer.nc")
    box = data.isel(latitude=slice(1, 9), longitude=slice(1, 11))
    forecast = rollout(Fake(grid=BOX), box, data.time.values[1:3], lead="12h", boundary_from=outer)
    assert rim_of(forecast) == [[1, 10, 15], [2, 7, 12]]
    assert seen.items() <= forecast.attrs.items()


@pytest.mark.parametrize("is_forecast", [True, False])
def test_anyones_coarser_data_gives_the_rim_of_a_regional_analysis(tmp_path, is_forecast):
    coarse = (make_data(REGION, steps=3) + 20).isel(latitude=[0, 3, 6, 9], longitude=[0, 5, 11])
    for step in range(3):
        part = coarse.isel(time=[step])
        part = part.assign_coords(init_time=START) if is_forecast else part
        part.to_netcdf(tmp_path / f"{step}.nc")
    analysis = make_data(REGION, steps=1).isel(latitude=slice(1, 9), longitude=slice(1, 11))
    forecast = rollout(Fake(grid=BOX), analysis, lead="12h", boundary_from=tmp_path, regrid=True)
    assert rim_of(forecast) == [[0, 21, 22]]
    if is_forecast:
        beside = rollout(
            Fake(grid=BOX), [analysis, tmp_path], lead="12h", boundary=True, regrid=True
        )
        xr.testing.assert_equal(beside, forecast)
    assert forecast.attrs.get("future_inputs") == (None if is_forecast else "the rim")


def test_the_nudged_box_is_from_the_data_and_the_rim_from_its_own_source():
    data = make_data(REGION)
    options = {"lead": "6h", "boundary_from": data + 20, "nudge": "56,360,55,361"}
    forecast = rollout(Fake(grid=BOX, gain=5), data, START, **options)
    gained = (forecast[T2M][0, 1] - data[T2M][0].drop_vars("time")).sel
    at = [(59, 356), (56, 360), (57, 358)]
    assert [gained(latitude=y, longitude=x).item() for y, x in at] == [21, 1, 5]
    assert forecast.future_inputs == "the rim, the nudged box"
