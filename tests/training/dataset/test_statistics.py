import signal
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from tests.training.helpers import assert_close_runs, atmosphere, plan_for
from tests.training.launch import finish
from weatherzoo.data.frames import Frames
from weatherzoo.training.dataset.statistics import Sums
from weatherzoo.training.statistics_job import statistics

MAPS = "model.mean_state=true"
FIXTURE = Path(__file__).parents[2] / "fixtures/statistics_v1.nc"


def assert_right(result):
    data = atmosphere().isel(time=slice(27))
    values = np.concatenate([data.mean_sea_level_pressure.values[:, None], data.temperature], 1)
    values = values.astype(np.float64)
    assert result.channel.values.tolist() == ["msl", "t500", "t850"]
    np.testing.assert_allclose(result["mean"], values.mean((0, 2, 3)), 1e-12)
    np.testing.assert_allclose(result["std"], values.std((0, 2, 3)), 1e-12)
    np.testing.assert_allclose(result.change_std, np.diff(values, axis=0).std((0, 2, 3)), 1e-12)
    np.testing.assert_allclose(result.mean_state, values.mean(0), 1e-7)


@pytest.fixture(scope="module")
def stats(config, tmp_path_factory):
    path = tmp_path_factory.mktemp("statistics") / "stats.nc"
    statistics(config, out=path, settings=[MAPS])
    return path


@pytest.fixture
def frames_read(monkeypatch):
    times, read = [], Frames.read
    monkeypatch.setattr(
        Frames, "read", lambda self, at, *rest: times.extend(at) or read(self, at, *rest)
    )
    return times


def test_the_file_is_right_and_alone(stats):
    assert_right(xr.load_dataset(stats))
    assert list(stats.parent.iterdir()) == [stats]


def test_training_from_the_file_is_the_same_and_starts_at_once(train, stats, tmp_path, frames_read):
    short = [MAPS, "training.steps=1", "training.batch_size=1"]
    train(*short, f"data.statistics={stats}")
    assert len(set(frames_read)) <= 1 + 3 + 5  # the first, one sample's, and validation's
    train(*short, out="measured")
    assert_close_runs(tmp_path / "run", tmp_path / "measured")


def test_a_bad_frame_is_found_when_it_is_read(train, stats, tmp_path):
    data = atmosphere()
    data.temperature[28, 0, 0, 0] = np.nan
    data.to_netcdf(tmp_path / "holed.nc")
    error = train(tmp_path / "holed.nc", f"data.statistics={stats}", status=2).err
    assert "2020-01-08T00" in error and "Nothing has been saved" in error


def test_an_interrupted_pass_resumes_on_two_processes(cli, config, tmp_path, monkeypatch):
    add, out = Sums.add, tmp_path / "stats.nc"

    def interrupted(self, times):
        for index in add(self, times):
            if index == 9:
                signal.raise_signal(signal.SIGTERM)
            yield index

    command = ["statistics", config, "--out", out]
    with monkeypatch.context() as patch:
        patch.setattr(Sums, "add", interrupted)
        stopped = cli(*command, "--set", MAPS)
        assert stopped.status == 143 and "--resume" in stopped.err and not out.exists()
        assert "--resume" in cli(*command, "--set", MAPS).err
        assert (
            "differs in the step"
            in cli(*command, "--set", MAPS, "--set=task.step=12h", "--resume").err
        )
        assert "17 of 27 times left" in cli(*command, "--set", MAPS, "--resume").err
    finish(config, out, [MAPS], processes=2, command="statistics")
    assert_right(xr.load_dataset(out))
    assert xr.load_dataset(out).frames_read == 27
    assert "finished already" in cli(*command, "--set", MAPS, "--resume").err
    assert "differs in the mean state" in cli(*command, "--resume").err


def test_a_sample_reads_its_times_and_the_ones_before(config, stats, tmp_path, frames_read):
    sampled = statistics(config, out=tmp_path / "few.nc", sample=5)
    assert sampled.frames_read == 5 and len(set(frames_read)) <= 11
    for name in ("mean", "std", "change_std"):
        np.testing.assert_allclose(sampled[name], xr.load_dataset(stats)[name], 0.15)


@pytest.mark.parametrize(
    ("change", "override", "message"),
    [
        (lambda stats: stats.isel(channel=[0, 1]), MAPS, "it lacks t850"),
        (lambda stats: stats, "task.step=12h", "over 6 h, but task.step is 12 h"),
        (lambda stats: stats.drop_vars("mean_state"), MAPS, "no maps"),
        (lambda stats: stats.assign(std=0 * stats["std"]), MAPS, "damaged"),
        (lambda stats: stats.assign(mean=stats["mean"] / 100), MAPS, "far outside"),
        (lambda stats: stats.assign_attrs(format_version=3), MAPS, "Upgrade weatherzoo"),
        (lambda _: atmosphere(), MAPS, "holds no statistics"),
    ],
)
def test_statistics_that_do_not_fit_are_refused(train, stats, tmp_path, change, override, message):
    change(xr.load_dataset(stats)).to_netcdf(tmp_path / "other.nc")
    assert message in train(f"data.statistics={tmp_path / 'other.nc'}", override, status=2).err


def test_the_output_may_not_replace_the_data(cli, config, era5):
    assert "also an input" in cli("statistics", config, "--out", era5, "--overwrite").err


def test_a_file_of_format_1_opens_and_may_hold_more_than_is_needed(config):
    climate = plan_for(config, MAPS, "task.levels=850", f"data.statistics={FIXTURE}").climate
    held = xr.load_dataset(FIXTURE).sel(channel=["msl", "t850"])
    np.testing.assert_array_equal(
        climate.statistics, held[["mean", "std", "change_std"]].to_array()
    )
    np.testing.assert_array_equal(climate.maps, held.mean_state)
