import numpy as np
import pandas as pd
import pytest

import weatherzoo
from tests.forecasting.fakes import T2M
from tests.scoring.cases import FORECAST, TRUTH
from weatherzoo import WeatherZooError, score
from weatherzoo.plotting.curves import plot_scores
from weatherzoo.plotting.scorecards import plot_scorecard


def test_error_is_drawn_beside_persistence(tmp_path):
    scores = score(FORECAST[[T2M]], TRUTH)
    (axes,) = plot_scores(scores, tmp_path / "a.png").axes
    assert [list(line.get_ydata()) for line in axes.lines] == [
        *(list(scores.rmse), list(scores.persistence_rmse))
    ]
    assert (axes.get_title(), axes.get_ylabel()) == ("t2m", "K")


def test_long_leads_are_ticked_in_days(tmp_path):
    scores = score(FORECAST[[T2M]], TRUTH).assign(lead_hours=[0, 480, 960])
    (axes,) = plot_scores(scores, tmp_path / "a.png").axes
    ticks = {one.get_position()[0]: one.get_text() for one in axes.get_xticklabels()}
    assert (ticks[240], ticks[960], axes.get_xlabel()) == ("10", "40", "lead (days)")


def test_a_scorecard_has_each_change_in_per_cent_and_frames_the_significant(tmp_path):
    rows = [
        (T2M, 6, 9, -1, -2, -0.5),
        (T2M, 12, 22, 2, -1, 5),
        ("mean_sea_level_pressure", 6, 150, 50, np.nan, np.nan),
        ("mean_sea_level_pressure", 12, 101, 1, 0.5, 1.5),
    ]
    names = [f"rmse_difference{end}" for end in ("", "_low", "_high")]
    second = pd.DataFrame(rows, columns=["variable", "lead_hours", "rmse", *names])
    second = second.assign(forecast="b", level=np.nan, trained_on=False)
    second = second.assign(acc=0.95, **{name.replace("rmse", "acc"): 0.15 for name in names})
    scores = pd.concat([second.assign(forecast="a", rmse_difference=np.nan), second])
    scores.attrs = {"synthetic": True}
    rmse, acc, _ = plot_scorecard(scores.reset_index(), tmp_path / "a.png").axes
    np.testing.assert_allclose(rmse.images[0].get_array(), [[-10, 10], [50, 1]])
    np.testing.assert_allclose(acc.images[0].get_array(), -75)  # 1 − ACC falls from 0.2 to 0.05
    framed = [path.vertices[:4].mean(0) for path in rmse.collections[0].get_paths()]
    np.testing.assert_allclose(framed, [[0, 0], [1, 1]], atol=1e-9)
    assert [one.get_text() for one in rmse.get_yticklabels()] == ["t2m", "msl"]


def test_scores_are_drawn_alike_from_python_and_from_their_csv(tmp_path):
    forecast = weatherzoo.rollout("sample-ensemble", "sample", "2026-02-02", lead="12h", members=3)
    scores = weatherzoo.score(forecast, "sample", variables="msl")
    scores.to_csv(tmp_path / "scores.csv", index=False)
    for table in (scores, pd.read_csv(tmp_path / "scores.csv")):
        errors, _, ranks = weatherzoo.plot_scores(table).axes
        np.testing.assert_allclose(errors.lines[0].get_ydata(), scores.rmse)
        assert errors.get_ylabel() == "Pa"
        assert ranks.patches[0].get_data().values.sum() == pytest.approx(4)
    with pytest.raises(WeatherZooError, match="lacks forecast, rmse_difference"):
        weatherzoo.plot_scorecard(scores)
    with pytest.raises(WeatherZooError, match=r"result of weatherzoo\.spectra"):
        weatherzoo.plot_spectra(scores)
    with pytest.raises(WeatherZooError, match="must end in"):
        weatherzoo.plot_scores(scores, tmp_path / "scores.csv", overwrite=True)
