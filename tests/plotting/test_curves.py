import numpy as np
import pandas as pd
import pytest

import weatherzoo
from tests.forecasting.fakes import T2M
from tests.scoring.cases import FORECAST, TRUTH
from weatherzoo import WeatherZooError, score
from weatherzoo.plotting.curves import plot_scores
from weatherzoo.plotting.scorecards import plot_scorecard
from weatherzoo.plotting.training import plot_training


def test_error_is_drawn_beside_persistence(tmp_path):
    scores = score(FORECAST[[T2M]], TRUTH)
    (axes,) = plot_scores(scores, tmp_path / "a.png").axes
    assert [list(line.get_ydata()) for line in axes.lines] == [
        *(list(scores.rmse), list(scores.persistence_rmse))
    ]
    assert (axes.get_title(), axes.get_ylabel()) == ("t2m", "K")


def test_training_curves(tmp_path):
    file = tmp_path / "metrics.csv"
    file.write_text("step,loss,valid_loss,valid_rmse,persistence_rmse\n1,9,,,\n2,7,8,0.5,0.6\n")
    loss, _ = plot_training([tmp_path], tmp_path / "a.png").axes
    assert [line.get_xydata().tolist() for line in loss.lines] == [[[1, 9], [2, 7]], [[2, 8]]]
    file.write_text("a,b\n1,2\n")
    with pytest.raises(WeatherZooError, match="not a training run's"):
        plot_training([tmp_path], tmp_path / "b.png")


def test_several_runs_have_their_own_colours_and_say_their_leads(tmp_path):
    for name, rmse in (("a", 0.5), ("b", "inf")):
        (tmp_path / name).mkdir()
        rows = f"step,loss,valid_loss,valid_rmse,persistence_rmse\n0,,8,0.7,1\n1,7,8,{rmse},1\n"
        (tmp_path / name / "metrics.csv").write_text(rows)
    (tmp_path / "b/config.yaml").write_text("training:\n  valid_lead: 72h\n")
    figure = plot_training([tmp_path / "a", tmp_path / "b"], tmp_path / "a.png")
    first, _, second, _ = figure.axes[1].lines
    assert (list(first.get_ydata()), list(second.get_ydata())) == ([0.7, 0.5], [0.7])
    assert first.get_color() != second.get_color()
    assert [text.get_text() for text in figure.legends[0].texts] == ["a", "b at 72 h"]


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
