"""What a run records: metrics.csv, validation.csv, the log's lines and `on_log`."""

import itertools
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import weatherzoo
from tests.training.helpers import REPLAY, atmosphere, before_step, interrupt, rows
from weatherzoo import WeatherZooError
from weatherzoo.data.synthetic import synthetic_atmosphere
from weatherzoo.training import loop
from weatherzoo.training.state.logs import Logs
from weatherzoo.training.validation import Validation

RELEASED = Path(__file__).parents[2] / "fixtures" / "release_3"


def test_each_channels_rmse_is_what_a_rollout_scores(train, tmp_path):
    train("training.valid_lead=12h", "data.valid=2020-01-07/2020-01-08")
    table, data = pd.read_csv(tmp_path / "run/validation.csv"), atmosphere()
    assert list(table) == ["step", "channel", "rmse", "persistence_rmse"]
    channels = ["msl", "t500", "t850"]
    assert list(zip(table.step, table.channel, strict=True)) == [
        *itertools.product([2, 4, 6], channels)
    ]
    starts = "2020-01-06T18/2020-01-07T18/6h"
    forecast = weatherzoo.rollout(tmp_path / "run", data, starts, lead="12h")
    scores = weatherzoo.score(forecast, data).query("lead_hours == 12")
    columns = ["rmse", "persistence_rmse"]
    np.testing.assert_allclose(table.query("step == 6")[columns], scores[columns], rtol=1e-4)


def test_the_log_shows_the_headline_fields(train, tmp_path):
    data = synthetic_atmosphere(rows=8, columns=16, steps=12, levels=(300, 500, 700, 850))
    data.to_netcdf(tmp_path / "full.nc")
    line = train(tmp_path / "full.nc", "training.steps=1").err.partition("normalised")[2]
    shown = dict(re.findall(r", (\w+) (\S+) \(", " ".join(line.split())))
    assert list(shown) == ["z500", "t850", "q700", "t2m", "msl", "u10"]
    stored = pd.read_csv(tmp_path / "run/validation.csv", index_col="channel").rmse
    assert [*map(float, shown.values())] == pytest.approx(stored[list(shown)].tolist(), 1e-3)


def test_seconds_go_on_after_a_stop_and_leave_out_the_pause(train, tmp_path, monkeypatch):
    def start_clock(at):
        monkeypatch.setattr(loop, "monotonic", itertools.count(at, 10).__next__)

    before_step(monkeypatch, 4, interrupt)  # step 3 is taken, but not saved
    start_clock(0)
    train(status=130)
    start_clock(5000)
    train("--resume")
    assert pd.read_csv(tmp_path / "run/metrics.csv").seconds.tolist() == [10, 20, 30, 40, 50, 60]


def test_replayed_steps_have_a_column_of_their_own(train, tmp_path):
    train(*REPLAY)
    table = pd.read_csv(tmp_path / "run/metrics.csv")
    # One batch of four fills half the buffer. Two replays then go before each real step.
    assert table.step[table.loss.notna()].tolist() == [1, 4]
    assert table.step[table.replay_loss.notna()].tolist() == [2, 3, 5, 6]


def test_a_tracker_is_given_what_the_files_hold(config, tmp_path):
    calls = {}
    weatherzoo.train(config, out=tmp_path, device="cpu", on_log=calls.__setitem__)
    metrics = pd.read_csv(tmp_path / "metrics.csv", index_col="step")
    channels = pd.read_csv(tmp_path / "validation.csv")
    assert list(calls) == [1, 2, 3, 4, 5, 6]
    for step, values in calls.items():
        expected = metrics.loc[step].dropna().to_dict()
        for row in channels[channels.step == step].itertuples():
            expected[f"rmse_{row.channel}"] = row.rmse
            expected[f"persistence_rmse_{row.channel}"] = row.persistence_rmse
        assert values == pytest.approx(expected, 1e-6)
        assert {type(value) for value in values.values()} == {float}


def test_a_tracker_that_fails_does_not_cost_the_checkpoint(config, tmp_path):
    def fail(step, values):
        if "valid_loss" in values:
            raise ConnectionError("no route")

    with pytest.raises(WeatherZooError, match=r"no route.*checkpoint is of step 2"):
        weatherzoo.train(config, out=tmp_path, device="cpu", on_log=fail)
    with pytest.raises(WeatherZooError, match="on_log"):
        weatherzoo.train(config, out=tmp_path, overwrite=True, on_log="wandb")
    assert len(rows(tmp_path)) == 2


def test_an_older_folder_gains_the_new_columns_and_keeps_its_rows(tmp_path):
    run = shutil.copytree(RELEASED / "training", tmp_path / "run")
    before = pd.read_csv(run / "metrics.csv").query("step <= 4")
    # As a spreadsheet saves it, with a byte-order mark.
    before.to_csv(run / "metrics.csv", index=False, encoding="utf-8-sig", lineterminator="\r\n")
    weatherzoo.train(run / "config.yaml", RELEASED / "era5.nc", out=run, resume=True, device="cpu")
    after = pd.read_csv(run / "metrics.csv")
    pd.testing.assert_frame_equal(after.iloc[:4, : before.shape[1]], before)
    assert after.seconds.notna().tolist() == [False] * 4 + [True] * 2
    assert set(pd.read_csv(run / "validation.csv").step) == {6}


@pytest.mark.parametrize("option", ["--resume", "--overwrite"])
def test_a_users_own_validation_table_is_never_touched(train, tmp_path, option):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/validation.csv").write_text("variable,rmse\nmsl,80\n")
    assert "Move it away" in train(option, status=2).err
    assert (tmp_path / "run/validation.csv").read_text() == "variable,rmse\nmsl,80\n"


def test_a_channels_name_stays_text(tmp_path):
    logs = Logs(tmp_path / "metrics.csv", tmp_path / "validation.csv", None, 0)
    logs.add(1, {}, Validation(1, 1, 1, 1, {"=SUM(1,2)": (0.5, 2)}))
    logs.close()
    assert (tmp_path / "validation.csv").read_text().splitlines()[1] == '1,"\'=SUM(1,2)",0.5,2'


def test_the_precision_is_stored_and_the_option_wins(train, cli, tmp_path):
    steps = "training.steps=1", "training.batch_size=1"
    assert "in bfloat16" in train(*steps, "training.precision=tf32", "--precision", "bfloat16").err
    again = cli("train", tmp_path / "run/config.yaml", "--out", tmp_path / "again")
    assert "in bfloat16" in again.err
