import pytest

from tests.evaluation.cases import FORECAST, TRUTH
from tests.forecasting.fakes import T2M
from weatherzoo import WeatherZooError, score
from weatherzoo.plotting.curves import plot_scores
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
    loss, _ = plot_training(tmp_path, tmp_path / "a.png").axes
    assert [line.get_xydata().tolist() for line in loss.lines] == [[[1, 9], [2, 7]], [[2, 8]]]
    file.write_text("a,b\n1,2\n")
    with pytest.raises(WeatherZooError, match="not a training run's"):
        plot_training(tmp_path, tmp_path / "b.png")
