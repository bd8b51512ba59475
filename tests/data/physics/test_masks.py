"""Fill values, placeholders, and masks that differ from time to time or from source to source."""

import numpy as np
import pytest
import xarray as xr

import weatherzoo
from tests.data.weather import HOUR, MSL, T2M, weather
from tests.tasks import task_of
from weatherzoo import WeatherZooError, climatology, open_era5, rollout, score
from weatherzoo.data.frames import Frames
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import LEAD

SST = "sea_surface_temperature"
FINE = weather(8, latitude=np.linspace(90, -90, 13), longitude=np.arange(24) * 15.0)
LAND = (abs(FINE.latitude) < 50) & (abs(FINE.longitude - 90) < 40)
SEA = FINE[[MSL]].assign(sst=(FINE[T2M] + 10).where(~LAND).assign_attrs(units="K"))
TINY = {"name": "pangu", "dim": 8, "heads": [1] * 4, "depths": [1] * 4, "window": [2, 2, 4]}
CONFIG = {"model": TINY, "training": {"steps": 1, "batch_size": 1}}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return weatherzoo.train(CONFIG, SEA, out=tmp_path_factory.mktemp("run"))


@pytest.mark.parametrize(
    ("name", "fill"), [("sst", 0), ("sst", -9999), ("stl1", 0), ("stl1", -999.9), ("stl1", 1e20)]
)
def test_a_fill_value_is_never_weather(name, fill):
    filled = SEA.sst.fillna(fill).rename(name)
    (read,) = open_era5(filled).values()
    np.testing.assert_array_equal(read, SEA.sst)
    assert not filled.isnull().any()


def test_weather_that_equals_a_fill_value_stays():
    hpa = (FINE[MSL] - FINE[MSL].min(["latitude", "longitude"])) / 100 + 999
    anomaly = (hpa - 999).rename("anomaly").assign_attrs(units="K")
    assert open_era5(hpa.assign_attrs(units="hPa"), anomaly).notnull().to_array().all()


def test_regridding_does_not_dilute_a_fill_value():
    holed = FINE[T2M].copy()
    holed[0, 6, 6] = 0
    data = open_era5(holed, grid=Grid.globe(4, 6))
    with pytest.raises(WeatherZooError, match=r"t2m.*fill value"):
        Frames(data, task_of(6, (T2M,))).read(data.time)


@pytest.mark.parametrize(("value", "has_mask"), [(273.16, False), (273.15, False), (310, True)])
def test_a_placeholder_does_not_leak_into_the_coast(value, has_mask):
    grid, given = Grid.globe(7, 10), SEA.fillna(value)
    given = given.assign(lsm=LAND.astype(float)) if has_mask else given
    expected = open_era5(SEA, grid=grid)[SST]
    for frames in (
        Frames(open_era5(given, grid=grid), task_of(6, (SST,))),
        Frames(open_era5(given), task_of(6, (SST,)), grid, regrid=True),
    ):
        found = np.where(expected.isnull(), np.nan, frames.read(SEA.time)[:, 0])
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_few_points_of_another_coast_take_their_neighbours_values(model, caplog):
    other = SEA.fillna(273.16)
    other.sst[:, 6, 9] = 273.16
    start = rollout(model, other, lead="6h")[SST][0, 0]
    assert start[6, 9] == pytest.approx(float(SEA.sst[-1, 5:8, 9:11].sum() - SEA.sst[-1, 6, 9]) / 5)
    np.testing.assert_array_equal(start.isnull(), LAND)
    assert "sst lacks 1 points" in caplog.text


@pytest.mark.parametrize("task", [{}, {"forcing": "sst"}])
def test_a_mask_that_changes_by_a_few_points_trains_without_them_and_resumes(tmp_path, task):
    data, ever = SEA.fillna(273.16).copy(deep=True), LAND.values.copy()
    data.sst[3, 6, 20] = data.sst[5:, 2, 2] = 273.16
    ever[6, 20] = ever[2, 2] = True
    for resume in (False, True):
        trained = weatherzoo.train(CONFIG | {"task": task}, data, out=tmp_path, resume=resume)
        np.testing.assert_array_equal(trained.mask[Channel(SST)], ever)


def test_points_that_the_forecast_or_the_truth_lacks_are_left_out_of_the_score():
    steps = SEA[["sst"]].isel(time=[2, 3, 4]) + 1
    forecast = steps.rename(time=LEAD).assign_coords({LEAD: HOUR * np.array([0, 6, 12])})
    forecast = forecast.assign_coords(time=SEA.time.values[2])
    holed = SEA.copy(deep=True)
    holed.sst[3, 6, 20] = np.nan
    climate = climatology(holed.assign_coords(time=SEA.time - 365 * 24 * HOUR), variables="sst")
    assert (climate[SST].isnull() == LAND).sum() == 4 * (LAND.size - 1)
    for truth in (SEA.fillna(300), holed):
        np.testing.assert_allclose(score(forecast, truth, climatology=climate).rmse, 1, rtol=1e-4)
    np.testing.assert_allclose(score(forecast.fillna(273.16), SEA.fillna(300)).rmse, 1, rtol=1e-4)


@pytest.mark.parametrize("has_parent", [False, True])
def test_observed_rain_on_its_own_grid_is_a_target_as_far_as_it_reaches(
    model, tmp_path, has_parent
):
    grid = {"latitude": np.arange(-57.5, 60, 5), "longitude": np.arange(-177.5, 180, 5)}
    observed = weather(8, **grid)[T2M]
    rain = (0 * observed + observed.time.dt.hour).rename("tp06").assign_attrs(units="mm")
    config = CONFIG | {"task": {"diagnostic": "tp"}}
    options = {"start_from": model, "adapt": True} if has_parent else {}
    trained = weatherzoo.train(config, SEA, rain, out=tmp_path, regrid=True, **options)
    beyond = trained.mask[Channel("total_precipitation_6hr")]
    assert (
        beyond.all(1).tolist() == beyond.any(1).tolist() == (abs(SEA.latitude) > 50).values.tolist()
    )
    forecast = rollout(trained, SEA, SEA.time.values[0], lead="6h", variables="tp")
    rows = score(xr.ones_like(forecast) * 0.01 + 0 * forecast, rain.to_dataset(), regrid=True)
    assert rows.bias.tolist() == pytest.approx([0.004])
