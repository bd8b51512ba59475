"""Calibration, Brier scores, scores for each initial time, and differences between forecasts."""

import csv
import io
import json
import operator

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
    a_year_earlier,
    row,
)
from weatherzoo import WeatherZooError, climatology, score
from weatherzoo.domain.grid import Grid
from weatherzoo.plotting.curves import plot_scores
from weatherzoo.scoring import bootstrap
from weatherzoo.scoring.text import scores_table

AREAS = WEIGHTS.assign_coords(latitude=TRUTH.latitude)


def at_6h(data):
    return data[T2M].isel({LEAD: 1}).astype(float)


def synthetic(members, width):
    """The truth is one more draw from the members' distribution, if `width` is 1."""
    random, data = np.random.default_rng(5), make_data(Grid.globe(37, 72), 21)[[T2M]]
    centre = 280 + random.normal(0, 3, data[T2M].shape)
    truth = data.copy(data={T2M: centre + random.normal(size=centre.shape)})
    draws = centre[1:, None] + width * random.normal(size=(20, members, 37, 72))
    forecast = data.isel(time=slice(20)).expand_dims(number=members, axis=1).copy(data={T2M: draws})
    return forecast.assign_coords({LEAD: 6 * HOUR, "number": range(members)}), truth


@pytest.mark.parametrize("members", [2, 9])
def test_an_ensemble_that_is_calibrated_by_construction(members):
    found = score(*synthetic(members, 1), threshold="t2m>280").squeeze()
    assert found.spread_skill == pytest.approx(1, abs=0.015)
    assert found.rank_histogram == pytest.approx([1 / (members + 1)] * (members + 1), abs=0.008)
    assert found.crps == pytest.approx(np.pi**-0.5, abs=0.01)  # of a standard normal distribution
    # Two draws, correlated by 0.9, differ in sign with a chance of arccos(0.9) / π.
    assert found.brier == pytest.approx(np.arccos(0.9) / (2 * np.pi), abs=0.003)
    assert found.frequency == pytest.approx(0.5, abs=0.01)


def test_one_that_is_too_sure_of_itself_is_found_out():
    found = score(*synthetic(9, 0.5)).squeeze()
    assert found.spread_skill == pytest.approx(0.5 * (10 / 9 / (1 + 0.25 / 9)) ** 0.5, abs=0.01)
    assert min(found.rank_histogram[::9]) > 2 * max(found.rank_histogram[1:9])


@pytest.mark.parametrize(("text", "relation"), [(">", operator.gt), (">=", operator.ge)])
def test_ranks_and_brier_against_the_scores_package_with_ties(text, relation):
    found = row(score(ENSEMBLE.round(), TRUTH.round(), threshold=f"t2m{text}282"))
    members, truth = at_6h(ENSEMBLE.round()), at_6h(PERFECT.round())
    ranks = scores.probability.rank_histogram(members, truth, "number", weights=AREAS)
    assert found.rank_histogram == pytest.approx(ranks.values, abs=1e-6)
    brier = scores.probability.brier_score_for_ensemble(
        members,
        truth,
        "number",
        282,
        weights=AREAS,
        event_threshold_operator=relation,
    )
    assert found.brier == pytest.approx(brier.item(), abs=1e-6)
    held = relation(PERFECT[T2M].round().isel({LEAD: 0}), 282) != relation(truth, 282)
    assert found.persistence_brier == pytest.approx(float(held.weighted(AREAS).mean()), abs=1e-6)


def test_a_threshold_may_be_in_the_units_of_charts():
    events = ["msl < 1000.01 hPa", "t850>-11.15C", "z500>=560.9dam"]
    table = score(FORECAST, TRUTH, threshold=events)
    plain = score(FORECAST, TRUTH, threshold=["msl<100001", "t850>262", "z500>=55005.5"])
    np.testing.assert_allclose(table.brier, plain.brier)
    wrong = (FORECAST[MSL] < 100_001) != (PERFECT[MSL] < 100_001)
    expected = float(wrong.isel({LEAD: 1}).weighted(AREAS).mean())
    assert row(table, MSL).brier == pytest.approx(expected, abs=1e-6)
    assert row(table, MSL).threshold == "msl < 1000.01 hPa"
    assert np.isnan(row(table, "temperature", level=500).brier)


@pytest.mark.parametrize(
    ("threshold", "message"),
    [
        ("msl<980", "980 Pa is beyond any weather"),
        ("msl<980K", "does not convert"),
        ("t>280", "needs a level"),
        ("msl=98000", "not a threshold"),
        ("t2m>280", "not scored"),
        (["msl<99000", "msl<98000"], "two thresholds"),
    ],
)
def test_thresholds_that_are_refused(threshold, message):
    with pytest.raises(WeatherZooError, match=message):
        score(FORECAST, TRUTH, threshold=threshold, variables="msl,t")


def test_climatology_stands_beside_persistence():
    mean = TRUTH.mean("time")
    expected = scores.continuous.rmse(mean[T2M], at_6h(PERFECT), weights=AREAS)
    assert row(score(FORECAST, TRUTH, climatology=mean)).climatology_rmse == pytest.approx(
        float(expected), 1e-5
    )


def test_each_initial_time_is_scored_as_if_alone():
    table = score(ENSEMBLE, TRUTH, variables="t", by_init=True, threshold="t850>262")
    for index, time in enumerate(ENSEMBLE.time.values):
        alone = score(ENSEMBLE.isel(time=[index]), TRUTH, variables="t", threshold="t850>262")
        own = table[table.init == time].drop(columns="init").reset_index(drop=True)
        assert (
            own.drop(columns="rank_histogram")
            .round(9)
            .equals(alone.drop(columns="rank_histogram").round(9))
        )
        np.testing.assert_allclose([*own.rank_histogram], [*alone.rank_histogram])


def test_differences_are_from_the_first_forecast_and_paired():
    # The error differs hugely from day to day, but the second forecast's is always 1% larger.
    truth = make_data(steps=49)[[T2M]]
    error = xr.DataArray(np.random.default_rng(0).uniform(1, 9, 48), dims="time")
    exact = truth.isel(time=slice(1, None)).assign_coords({"time": truth.time[:-1], LEAD: 6 * HOUR})
    table = score(exact + error, truth, compare=exact + 1.01 * error)
    first, second = (one for _, one in table.iterrows())
    assert np.isnan(first.rmse_difference)
    assert second.rmse_difference == pytest.approx(0.01 * float((error**2).mean()) ** 0.5, 1e-3)
    assert 0 < second.rmse_difference_low < second.rmse_difference < second.rmse_difference_high
    assert f"[{second.rmse_difference_low:#.4g}, " in scores_table(table)
    # One day's error is nearly all there is, so the interval is wide. Yet no RMSE is below 0.
    wild = exact + error.where(error == error.max(), 0.01)
    first, second = (one for _, one in score(wild, truth, compare=exact + 0.01).iterrows())
    assert second.rmse_difference_low == pytest.approx(-first.rmse)

    single, ensemble = (one for _, one in row(score(FORECAST, TRUTH, compare=ENSEMBLE)).iterrows())
    assert ensemble.crps_difference == pytest.approx(ensemble.crps - single.mae)


@pytest.mark.parametrize(
    ("count", "correlation", "least", "most"),
    [(25, 0, 0.95, 0.995), (25, 0.5, 0.92, 0.98), (100, 0.5, 0.9, 0.98)],
)
def test_intervals_cover_the_truth_when_neighbouring_days_are_alike(
    count, correlation, least, most
):
    """Of 1,000 daily series whose true difference is 0, about 95% should say that it may be.

    Long blocks are more than independent days need, so there a short period errs on the wide side.
    """
    series = np.random.default_rng(1).normal(size=(count + 20, 1000))
    for day in range(1, len(series)):
        series[day] += correlation * series[day - 1]
    times = START + 24 * HOUR * np.arange(count)
    _, low, high = bootstrap.difference(series[20:], 0 * series[20:], np.positive, times, 24 * HOUR)
    assert least < ((low < 0) & (high > 0)).mean() < most


@pytest.mark.parametrize(
    ("count", "hours", "lead", "has_interval"),
    [
        *((1, 24, 6, False), (4, 6, 6, False), (47, 6, 6, False), (48, 6, 6, True)),
        *((12, 24, 72, True), (12, 24, 240, False), (3, 720, 6, False), (4, 720, 6, True)),
    ],
)
def test_an_interval_needs_two_spells_of_weather(count, hours, lead, has_interval):
    terms, times = np.arange(count)[:, None] + 1.0, START + hours * HOUR * np.arange(count)
    found, *ends = bootstrap.interval(np.positive, [terms], times, lead * HOUR)
    assert found == (count + 1) / 2 and (np.isfinite(ends) == has_interval).all()


def test_the_command_prints_and_draws_them_all(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, data in {"f.nc": FORECAST, "e.nc": ENSEMBLE, "t.nc": TRUTH}.items():
        data[[T2M]].to_netcdf(name)
    climatology(a_year_earlier(TRUTH[[T2M]]), "c.nc").close()
    options = {"compare": "e.nc", "climatology": "c.nc", "threshold": "t2m>282"}
    table = score("f.nc", "t.nc", **options)
    last, own = table.iloc[-1], table[table.forecast == "e.nc"]
    asked = "score", "f.nc", "t.nc", *(f"--{key}={value}" for key, value in options.items())

    exact_start = FORECAST.where(FORECAST[LEAD] > 0 * HOUR, PERFECT)
    assert "Differences from forecast 1" in scores_table(score(exact_start, "t.nc", compare="e.nc"))
    assert json.loads(cli(*asked, "--json").out)[-1] == last.replace(np.nan, None).to_dict()
    *_, written = csv.DictReader(io.StringIO(cli(*asked, "--csv").out))
    assert json.loads(written["rank_histogram"]) == last.rank_histogram
    text = cli(*asked, "--scorecard", "card.png").out
    assert "too few days for a confidence interval" in text and (tmp_path / "card.png").exists()
    assert "needs --compare" in cli(*asked[:3], "--scorecard", "other.png").err
    assert f"{last.brier:#.4g}" in text and f"{last.spread_skill:#.4g}" in text
    by_init = json.loads(cli(*asked, "--json", "--by-init", "--plot", "b.png").out)
    assert by_init[-1]["init"] == "2020-01-01T12:00:00"

    errors, acc, difference, ratio, ranks, brier = plot_scores(table, tmp_path / "a.png").axes
    assert list(errors.lines[-1].get_ydata()) == list(own.climatology_rmse)
    assert list(acc.lines[1].get_ydata()) == list(own.acc)
    assert list(difference.lines[0].get_ydata()) == list(own.rmse_difference)
    assert list(ratio.lines[1].get_ydata()) == list(own.spread_skill[1:])
    assert list(ranks.patches[0].get_data().values / 5) == pytest.approx(last.rank_histogram)
    assert list(brier.lines[1].get_ydata()) == list(own.brier)
