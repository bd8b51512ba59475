from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from tests.forecasting.fakes import HOUR, START, T2M, make_data
from tests.scoring.cases import (
    BY_DAY,
    FORECAST,
    LEAD,
    MEAN,
    PERFECT,
    TRUTH,
    WEIGHTS,
    a_year_earlier,
    noisy,
    row,
)
from weatherzoo import WeatherZooError, score
from weatherzoo.scoring import climatologies
from weatherzoo.scoring.climatologies import climatology


def acc(climate):
    anomaly, true_anomaly = (
        (one[T2M] - climate[T2M]).isel({LEAD: 2}) for one in (FORECAST, PERFECT)
    )

    def total(maps):
        return (maps.astype(float) * WEIGHTS).sum(["latitude", "longitude"])

    return float(
        (total(anomaly * true_anomaly) / np.sqrt(total(anomaly**2) * total(true_anomaly**2))).mean()
    )


@pytest.mark.parametrize("dropped", [[], ["hour"], ["dayofyear"], ["hour", "dayofyear"]])
def test_acc_is_uncentred_and_averaged_over_initial_times(dropped):
    climate = BY_DAY.isel(dict.fromkeys(dropped, 0), drop=True)
    valid = (FORECAST.time + FORECAST[LEAD]).dt
    at_valid = climate.sel(
        {axis: getattr(valid, axis) for axis in {"hour", "dayofyear"} - {*dropped}}
    )
    theirs = climate.sortby("latitude").transpose(..., "longitude", "latitude")
    found = row(score(FORECAST, TRUTH, climatology=theirs), lead=12).acc
    assert found == pytest.approx(acc(at_valid), abs=1e-5)


@pytest.mark.parametrize(
    ("climate", "message"),
    [
        (TRUTH, "not a climatology"),
        (BY_DAY.sel(level=[500]), "lacks z850"),
        (BY_DAY.sel(hour=[0, 12]), "06:00 on day 1"),
    ],
)
def test_refusals(climate, message):
    with pytest.raises(WeatherZooError, match=message):
        score(FORECAST, TRUTH, climatology=climate)


def test_a_short_period_gives_its_mean_for_each_hour(tmp_path):
    expected = TRUTH.isel(time=slice(8)).groupby("time.hour").mean()
    for out in (None, tmp_path / "c.nc"):
        with climatology(TRUTH, out, time="2020-01-01/2020-01-02") as made:
            xr.testing.assert_allclose(made, expected)
    with pytest.raises(WeatherZooError, match="empty"):
        climatology(TRUTH, time="2021/2022")


@pytest.mark.parametrize("name", ["c.nc", "c.zarr"])
def test_years_give_a_running_mean_that_wraps_round_new_year(tmp_path, monkeypatch, name):
    monkeypatch.setattr(climatologies, "SUM_VALUES", 1)
    data = MEAN[["temperature", T2M]].isel(latitude=[0, 1], longitude=[0, 1])
    data = noisy(data.expand_dims(time=START + 24 * HOUR * np.arange(500)), 4)
    climatology(data, tmp_path / name).close()
    apart = abs(data.time.dt.dayofyear - 5)
    expected = data.weighted((30 - np.minimum(apart, 366 - apart)).clip(0)).mean("time")
    with xr.open_dataset(tmp_path / name) as made:
        xr.testing.assert_allclose(made.sel(hour=0, dayofyear=5, drop=True), expected, rtol=1e-6)


def test_a_file_of_version_1_still_serves():
    path = Path(__file__).parents[1] / "fixtures" / "climatology_v1.nc"
    hourly = make_data().groupby("time.hour").mean()
    others = map(a_year_earlier, (FORECAST, TRUTH))
    found = row(score(*others, climatology=path, variables="t2m"), lead=12).acc
    valid = FORECAST.time + FORECAST[LEAD]
    assert found == pytest.approx(acc(hourly.sel(hour=valid.dt.hour)), abs=1e-5)


def seasonal_acc(period, day):
    """The ACC of a forecast that knows only the seasonal cycle, and has noise of its own."""
    days = np.arange("2019-01-01", "2020-12-31", dtype="M8[D]").astype("M8[ns]")
    data = make_data(steps=len(days))[[T2M]].assign_coords(time=days)
    noise = np.random.default_rng(0).normal(size=data[T2M].shape)
    data[T2M].values = 280 + noise - 10 * np.cos(np.arange(len(days)) / 58.1)[:, None, None]
    forecast = data.sel(time=[day]).expand_dims({LEAD: [np.timedelta64(48 * HOUR, "ns")]}, 1)
    return score(forecast, data, climatology=climatology(data, time=period)).acc.item()


def test_a_part_of_a_year_serves_the_days_that_it_covers():
    assert abs(seasonal_acc("2019-01-01/2019-08-31", "2020-07-01")) < 0.4


@pytest.mark.parametrize("period", ["2019-01-01/2019-02-28", "2019-01-01/2019-05-15"])
def test_and_no_other_season(period):
    with pytest.raises(WeatherZooError, match="season"):
        seasonal_acc(period, "2020-07-01")
