"""Several forecasts in one table."""

import json

import numpy as np
import pytest

from tests.forecasting.fakes import MSL, T2M, make_data
from tests.scoring.cases import (
    ENSEMBLE,
    FORECAST,
    LEAD,
    TRUTH,
    assert_same,
    perfect,
    row,
)
from weatherzoo import WeatherZooError, score
from weatherzoo.domain.grid import Grid
from weatherzoo.plotting.curves import plot_scores


def own(table, number):
    rows = table[table.forecast == f"forecast {number}"]
    rows = rows.drop(columns=["forecast", *rows.filter(like="_difference")])
    return rows.dropna(axis=1, how="all")


def test_all_are_scored_on_the_cases_that_all_have(caplog):
    first = FORECAST.isel(time=[0, 1])
    second = ENSEMBLE.drop_vars(MSL).isel({"time": [1, 2], LEAD: [0, 2], "level": [1]})
    table = score(first, TRUTH, compare=second)
    shared = {"time": [1], LEAD: [0, 2], "level": [1]}
    for number, forecast in enumerate((FORECAST, ENSEMBLE), 1):
        assert_same(own(table, number), score(forecast.drop_vars(MSL).isel(shared), TRUTH))
    assert "forecast 2 lacks them: msl, z500, t500" in caplog.text
    assert "is scored: only 2020-01-01T06:00; 2 leads up to 12 h" in caplog.text


def test_a_step_that_one_never_wrote_is_left_out_of_all():
    broken = FORECAST.copy(deep=True)
    broken[T2M][0, 1] = np.nan
    found = row(score(FORECAST + 1, TRUTH, compare=[broken, FORECAST]))
    expected = row(score(FORECAST.isel(time=[1, 2]), TRUTH)).bias
    assert list(found.bias) == pytest.approx([expected + 1, expected, expected], abs=1e-4)


def test_others_are_cut_or_regridded_to_the_first():
    box = FORECAST.sel(latitude=[45, 0], longitude=[315, 0]).assign_coords(longitude=[315, 360])
    table = score(box, TRUTH, compare=FORECAST)
    assert_same(own(table, 2), own(table, 1))
    fine, level = 0 * perfect(make_data(Grid.globe(9, 16)))[[T2M]] + 283, 0 * TRUTH[[T2M]] + 280
    with pytest.raises(WeatherZooError, match=r"forecast 2 on 9 × 16.*regrid=True"):
        score(FORECAST[[T2M]], level, compare=fine)
    found = row(score(FORECAST[[T2M]], level, compare=fine, regrid=True))
    assert found.rmse.iloc[1] == pytest.approx(3, 1e-4)


@pytest.mark.parametrize("other", [FORECAST.isel(time=[2]), FORECAST.isel({LEAD: [0]})])
def test_forecasts_with_nothing_in_common_are_refused(other):
    with pytest.raises(WeatherZooError, match="share no initial time, or no lead"):
        score(FORECAST.isel(time=[0]), TRUTH, compare=other)


def test_files_of_one_name_are_told_apart(cli, tmp_path):
    paths = [tmp_path / folder / "f.nc" for folder in "abc"]
    for path, data in zip(paths, (FORECAST, ENSEMBLE, TRUTH), strict=True):
        path.parent.mkdir()
        data[[T2M]].to_netcdf(path)
    rows = json.loads(cli("score", paths[0], paths[2], "--compare", paths[1], "--json").out)
    assert [one["forecast"] for one in rows[:2]] == list(map(str, paths[:2]))
    assert [one["crps"] is None for one in rows[:2]] == [True, False]
    assert "--compare" in cli("score", paths[1], paths[0], paths[2]).err
    assert "given twice" in cli("score", paths[0], paths[2], "--compare", paths[0]).err


def test_one_plot_holds_them_all(tmp_path):
    table = score(FORECAST[[T2M]], TRUTH, compare=ENSEMBLE, region="tropics,global")
    tropics = plot_scores(table).axes[0]
    lines = {line.get_label(): list(line.get_ydata()) for line in tropics.lines}
    first, second = (own(table[table.region == "tropics"], number) for number in (1, 2))
    assert tropics.get_title() == "t2m, tropics"
    assert lines == {
        "forecast 1, RMSE": list(first.rmse),
        "forecast 2, RMSE": list(second.rmse),
        "forecast 2, CRPS": list(second.crps),
        "forecast 2, spread": list(second.spread),
        "persistence": list(first.persistence_rmse),
    }
