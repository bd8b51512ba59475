import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.evaluation.test_metrics import ENSEMBLE, FORECAST, TRUTH
from tests.forecasting.fakes import T2M
from weatherzoo import WeatherZooError, score
from weatherzoo.evaluation.cyclones import read_tracks
from weatherzoo.plotting.curves import plot_scores, plot_training
from weatherzoo.plotting.maps import draw_maps
from weatherzoo.plotting.scenes import read_scenes


def test_a_map_shows_forecast_truth_and_error_at_the_valid_time(tmp_path):
    scenes = read_scenes(FORECAST, [TRUTH], variable="t", level=850, init="2020-01-01T06")
    figure = draw_maps(scenes, tmp_path / "a.png")
    meshes = [axes.collections[0] for axes in figure.axes if axes.get_title()]
    said, seen = FORECAST.temperature.values[1, 2, 1], TRUTH.temperature.values[3, 1]
    np.testing.assert_array_equal([one.get_array() for one in meshes], [said, seen, said - seen])
    assert figure.axes[0].axis() == (-22.5, 337.5, -90, 90)
    assert meshes[0].get_clim() == meshes[1].get_clim()
    assert meshes[0].colorbar.ax.get_xlabel() == "K"
    assert figure.get_suptitle() == "t850 at 2020-01-01T18:00 UTC, 12 h from 2020-01-01T06:00"


def test_an_animation_has_a_frame_for_each_lead_and_tracks_on_top(tmp_path):
    scenes = read_scenes(ENSEMBLE, variable="t2m", area="45,-90,-45,90", animate=True)
    np.testing.assert_allclose(scenes.values[:, 0, 2], ENSEMBLE[T2M][0, :, :, 1, 0].mean("number"))
    tracks = pd.DataFrame({"init": "a", "latitude": [10, 12], "longitude": [358, 2]})
    tracks.assign(time=["2020-01-01T06", "2020-01-01T12"]).to_csv(tmp_path / "t.csv")
    figure = draw_maps(scenes, tmp_path / "a.gif", read_tracks(tmp_path / "t.csv"))
    assert figure.axes[0].lines[1].get_xydata().tolist() == [[362, 12]]
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[358, 10], [362, 12]]
    with Image.open(tmp_path / "a.gif") as picture:
        assert picture.n_frames == 3


def test_analyses_are_drawn_too_and_names_stay_text(tmp_path):
    data = TRUTH[[T2M]].rename({T2M: r"$\nonsense$"})
    figure = draw_maps(read_scenes(data, init="2020-01-02"), tmp_path / "a.png")
    assert figure.get_suptitle() == r"$\nonsense$ at 2020-01-02T00:00 UTC"
    np.testing.assert_array_equal(figure.axes[0].collections[0].get_array(), TRUTH[T2M][4])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"lead": "7h"}, "6 h, 12 h"), ({"init": "2021"}, "3 times"), ({"variable": "q"}, "only")],
)
def test_refusals(options, message):
    with pytest.raises(WeatherZooError, match=message):
        read_scenes(FORECAST, **options)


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
