"""Curves of training runs."""

from pathlib import Path

import pandas as pd
import pytest

import weatherzoo
from tests.training.helpers import atmosphere
from weatherzoo import WeatherZooError
from weatherzoo.plotting.training import plot_training

FIXTURES = Path(__file__).parents[1] / "fixtures"
METRICS = """\
step,loss,valid_loss,valid_rmse,persistence_rmse,seconds,valid_samples,replay_loss
1,9,,,,0.5,,
2,,8,0.5,0.6,1.5,2,20
3,7,6,0.4,0.7,4,10,
"""
NAMES = "msl", "u10", "z500", "z850", "t850", "u10hPa", "dust300"


@pytest.fixture
def run(tmp_path):
    """A folder in which each channel's RMSE is its place in `NAMES` plus a tenth of the step."""
    (tmp_path / "metrics.csv").write_text(METRICS)
    lines = [
        f"{step},{name},{place + step / 10},50"
        for step in (2, 3)
        for place, name in enumerate(NAMES)
    ]
    header = "step,channel,rmse,persistence_rmse"
    (tmp_path / "validation.csv").write_text("\n".join([header, *lines, ""]))
    return tmp_path


def curves(axes):
    return {line.get_label(): line.get_xydata().tolist() for line in axes.lines}


def titles(figure):
    return [axes.get_title().removesuffix(" RMSE") for axes in figure.axes[2:]]


def test_the_loss_and_two_headline_fields_are_drawn_by_default(run):
    figure = plot_training(run)
    assert curves(figure.axes[0]) == {
        "training": [[1, 9], [3, 7]],
        "replayed steps": [[2, 20]],
        "validation": [[2, 8], [3, 6]],
        "on a few samples": [[2, 8]],
    }
    assert titles(figure) == ["z500", "t850"]
    assert curves(figure.axes[3])["model"] == [[2, 4.2], [3, 4.3]]


def test_any_channel_is_drawn_against_seconds(run):
    figure = plot_training(run, variables="z850", against="seconds")
    assert curves(figure.axes[0])["training"] == [[0.5, 9], [4, 7]]
    assert curves(figure.axes[2])["model"] == [[1.5, 3.2], [4, 3.3]]
    assert curves(figure.axes[2])["persistence"] == [[1.5, 50], [4, 50]]


@pytest.mark.parametrize(
    ("words", "names"),
    [
        ("geopotential", ["z500", "z850"]),
        ("u10,u", ["u10", "u10hPa"]),
        (["mean_sea_level_pressure", "dust"], ["msl", "dust300"]),
    ],
)
def test_variables_are_named_as_elsewhere(run, words, names):
    assert titles(plot_training(run, variables=words)) == names


def test_the_command_takes_the_same_options(cli, run):
    command = "plot", "training", run, "--out", run / "curves.svg", "--against", "seconds"
    assert cli(*command).status == 0 and "z850" not in (run / "curves.svg").read_text()
    assert cli(*command, "--variables", "z850", "--overwrite").status == 0
    assert "z850 RMSE" in (run / "curves.svg").read_text()


def test_refusals(run):
    with pytest.raises(WeatherZooError, match=r"(?s)have the channels msl.*- z300"):
        plot_training(run, variables="z300,msl")
    (run / "metrics.csv").write_text("a,b\n1,2\n")
    with pytest.raises(WeatherZooError, match="not a training run's"):
        plot_training(run)


@pytest.mark.parametrize(
    "name", ["training_v1", "training_v2", "release_2/tuning", "release_3/replaying"]
)
def test_a_folder_of_each_release_is_drawn(name):
    loss, _ = plot_training(FIXTURES / name).axes
    stored = pd.read_csv(FIXTURES / name / "metrics.csv").dropna(subset="loss")
    assert curves(loss)["training"] == stored[["step", "loss"]].to_numpy().tolist()
    for options, message in ({"against": "seconds"}, "seconds"), ({"variables": "msl"}, "channel"):
        with pytest.raises(WeatherZooError, match=message):
            plot_training(FIXTURES / name, **options)


def test_several_runs_have_their_own_colours_and_say_their_leads(tmp_path):
    for name, rmse in (("a", 0.5), ("b", "inf")):
        (tmp_path / name).mkdir()
        rows = f"step,loss,valid_loss,valid_rmse,persistence_rmse\n0,,8,0.7,1\n1,7,8,{rmse},1\n"
        (tmp_path / name / "metrics.csv").write_text(rows)
    (tmp_path / "a/config.yaml").write_text("# valid_lead: 48h\ntraining: {valid_lead: null}")
    (tmp_path / "b/config.yaml").write_text("training:\n  valid_lead: 3d\n")
    figure = plot_training([tmp_path / "a", tmp_path / "b"], tmp_path / "a.png")
    first, _, second, _ = figure.axes[1].lines
    assert (list(first.get_ydata()), list(second.get_ydata())) == ([0.7, 0.5], [0.7])
    assert first.get_color() != second.get_color()
    assert [text.get_text() for text in figure.legends[0].texts] == ["a", "b at 72 h"]


def test_a_real_runs_channels_have_their_units(tmp_path):
    config = {"model": {"name": "pangu", "dim": 8, "heads": [1] * 4, "depths": [1] * 4}}
    weatherzoo.train(config, atmosphere(), out=tmp_path, settings={"training.steps": 1})
    figure = plot_training(tmp_path)
    assert [axes.get_ylabel() for axes in figure.axes[2:]] == ["K", "Pa"]
