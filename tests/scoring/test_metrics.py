import numpy as np
import pytest
import scores
import xarray as xr

from tests.forecasting.fakes import HOUR, MSL, START, T2M, make_data
from tests.scoring.cases import (
    ENSEMBLE,
    FORECAST,
    LEAD,
    PERFECT,
    TRUTH,
    WEIGHTS,
    assert_same,
    perfect,
    row,
)
from weatherzoo import WeatherZooError, score
from weatherzoo.domain.grid import Grid
from weatherzoo.scoring import comparison, matching


def test_the_root_comes_after_the_mean_over_times():
    truth = make_data()
    forecast = perfect(truth, 2) + xr.DataArray(np.float32([1, -3]), dims="time")
    found = row(score(forecast, truth))
    assert list(found.index) == [
        *("variable", "level", "lead_hours", "rmse", "bias", "mae", "persistence_rmse"),
        *("cases", "trained_on"),
    ]
    assert list(found[3:]) == pytest.approx([5**0.5, -1, 2, 1, 2, False])


def test_rows_count_by_their_area():
    forecast = PERFECT + np.float32(PERFECT.latitude == 45)[:, None]
    assert row(score(forecast, TRUTH)).bias == pytest.approx(1.352990 / 5, rel=1e-4)


@pytest.mark.parametrize("room", [1, 2**21])
def test_against_the_scores_package(monkeypatch, room):
    monkeypatch.setattr(comparison, "BLOCK_VALUES", room)
    monkeypatch.setattr(matching, "GROUP_VALUES", room)
    table = score(ENSEMBLE, TRUTH)
    assert len(table) == 6 * 3
    for _, found in table.iterrows():
        where = {LEAD: found.lead_hours * HOUR} | (
            {"level": found.level} if found.level > 0 else {}
        )
        members, truth = (
            one[found.variable].sel(where).astype(float) for one in (ENSEMBLE, PERFECT)
        )
        held = PERFECT[found.variable].sel(where | {LEAD: 0 * HOUR}).astype(float)
        mean, weights = members.mean("number"), WEIGHTS.assign_coords(latitude=TRUTH.latitude)
        expected = {
            "rmse": scores.continuous.rmse(mean, truth, weights=weights),
            "bias": scores.continuous.additive_bias(mean, truth, weights=weights),
            "mae": scores.continuous.mae(mean, truth, weights=weights),
            "persistence_rmse": scores.continuous.rmse(held, truth, weights=weights),
            "crps": scores.probability.crps_for_ensemble(
                members, truth, "number", method="fair", weights=weights
            ),
            "spread": members.var("number", ddof=1).weighted(weights).mean() ** 0.5,
        }
        for name, value in expected.items():
            assert found[name] == pytest.approx(float(value), abs=1e-5), name


def test_another_writers_layout_gives_the_same_scores(tmp_path):
    theirs = ENSEMBLE.assign_coords(longitude=(ENSEMBLE.longitude + 180) % 360 - 180)
    theirs = theirs.sortby(["longitude", "latitude"]).transpose(..., "longitude", "latitude")
    theirs = theirs.isel({"level": [1, 0], LEAD: [2, 0, 1], "time": [1, 2, 0]})
    theirs[T2M] = (theirs[T2M].astype(float) - 273.15).assign_attrs(units="degC")
    theirs = theirs.rename({"number": "realization", T2M: "t2m", "geopotential": "z"})
    theirs = theirs.assign_coords(valid_time=theirs.time + theirs[LEAD])
    theirs.to_netcdf(tmp_path / "theirs.nc")
    assert_same(score(tmp_path / "theirs.nc", TRUTH), score(ENSEMBLE, TRUTH))


def test_a_forecast_cut_down_to_scalars():
    one = FORECAST[["temperature"]].isel({"time": 1, LEAD: 2, "level": 1})
    table = score(one, TRUTH)
    expected = row(score(FORECAST.isel(time=[1]), TRUTH), "temperature", 12, 850)
    assert table.squeeze().to_dict() == pytest.approx(expected.to_dict(), nan_ok=True)


def test_a_box_across_greenwich_is_scored_against_the_whole_globe():
    box = {"latitude": [45, 0], "longitude": [315, 0, 45]}
    part = FORECAST.sel(box).assign_coords(longitude=[315, 360, 405])
    error = (FORECAST - PERFECT)[T2M].sel(box).isel({LEAD: 1})
    assert row(score(part, TRUTH)).bias == pytest.approx(
        float(error.weighted(WEIGHTS[1:3]).mean()), 1e-4
    )
    assert_same(score(FORECAST, TRUTH, area="45,-45,0,45"), score(part, TRUTH))


def test_another_grid_needs_regrid():
    fine = make_data(Grid.globe(9, 16))
    fine = fine.map(lambda field: xr.zeros_like(field) + field[..., :1, :1].values)
    forecast = perfect(fine.isel(latitude=slice(0, None, 2), longitude=slice(0, None, 2))) + 2
    with pytest.raises(WeatherZooError, match=r"5 × 8.*9 × 16.*regrid=True"):
        score(forecast, fine)
    assert row(score(forecast, fine, regrid=True)).rmse == pytest.approx(2)


def test_times_that_the_truth_lacks_are_left_out_and_counted(caplog):
    table = score(FORECAST, TRUTH.isel(time=slice(4)))
    assert "1 of the forecast's 9 steps" in caplog.text
    assert row(table, lead=12).equals(row(score(FORECAST.isel(time=[0, 1]), TRUTH), lead=12))
    assert row(table).equals(row(score(FORECAST, TRUTH)))


def test_without_the_initial_truth_persistence_holds_lead_0(caplog):
    later = TRUTH.isel(time=slice(1, None))
    assert row(score(PERFECT, later)).equals(row(score(PERFECT, TRUTH)))
    assert "own initial state" in caplog.text
    assert np.isnan(row(score(PERFECT.isel({LEAD: [1]}), later)).persistence_rmse)


def test_fields_that_the_truth_lacks_are_named(caplog):
    table = score(FORECAST, TRUTH[[MSL, "temperature"]].sel(level=[850]))
    assert set(table.variable) == {MSL, "temperature"}
    assert "t2m, z, t500" in caplog.text


def test_steps_never_written_are_left_out_but_a_hole_is_refused(caplog):
    forecast = FORECAST.copy(deep=True)
    forecast[T2M][2, 1] = np.nan
    assert row(score(forecast, TRUTH)).equals(row(score(FORECAST.isel(time=[0, 1]), TRUTH)))
    assert "1 of the forecast's steps hold only NaN" in caplog.text
    table = score(forecast, TRUTH)
    assert [row(table).cases, row(table, lead=12).cases, row(table, MSL).cases] == [2, 3, 3]
    forecast.temperature[1, 2, 1, 0, :2] = np.inf
    with pytest.raises(WeatherZooError, match=r"2 NaN.*t850.*lead of 12 h from 2020-01-01T06:00"):
        score(forecast, TRUTH)


def test_a_copied_rim_is_left_out():
    forecast = FORECAST.assign_attrs(boundary_interior="45,45,-45,270")
    inside = score(FORECAST, TRUTH, area="45,45,-45,270")
    assert not np.allclose(inside.rmse, score(FORECAST, TRUTH).rmse, 1e-3)
    assert_same(score(forecast, TRUTH), inside)
    both = score(FORECAST + 0, TRUTH, compare=forecast)
    np.testing.assert_allclose(both.rmse, inside.rmse.repeat(2), 1e-6)
    north = score(FORECAST, TRUTH, area="45,45,0,270")
    assert_same(score(forecast, TRUTH, area="90,0,0,360"), north)
    np.testing.assert_allclose(score(forecast, TRUTH, region="90,0,0,360").rmse, north.rmse, 1e-6)
    with pytest.raises(WeatherZooError, match="lies in the forecast's rim"):
        score(forecast, TRUTH, area="90,0,90,360")


@pytest.mark.parametrize(
    ("forecast", "truth", "message"),
    [
        (TRUTH, FORECAST, "not a forecast"),
        (FORECAST.isel(time=[0]), TRUTH.sel(time=[START]), "none of the times"),
        (FORECAST[[MSL]], TRUTH[[T2M]], r"none of the forecast's fields \(msl\), only t2m"),
        (FORECAST, TRUTH.isel(latitude=[1, 2]), "`area`"),
        (FORECAST.assign_coords({LEAD: [0, 6, 12]}), TRUTH, "durations"),
        (FORECAST, TRUTH.assign({MSL: TRUTH[MSL] / 100}), "hPa"),
    ],
)
def test_refusals(forecast, truth, message):
    with pytest.raises(WeatherZooError, match=message):
        score(forecast, truth)
