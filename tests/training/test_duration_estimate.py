"""A dry run's duration, on a clock that advances by a known cost for each piece of work."""

import pytest

from tests.training.helpers import REPLAY, before_step, interrupt
from weatherzoo.training import duration_estimate, job
from weatherzoo.training.duration_estimate import format_duration
from weatherzoo.training.learner import Learner
from weatherzoo.training.objective import Loss

RUN = (
    "training.steps=100",
    "training.checkpoint_every=10",
    "training.batch_size=6",
    "training.micro_batch=2",
    "training.multi_step={0.8: 3}",
)


@pytest.fixture
def clock(monkeypatch):
    """A model step takes 0.1 s for each sample, and an update 0.05 s."""
    now, loss, update = [0.0], Loss.__call__, Learner.update

    def timed_loss(self, prediction, target, *more):
        now[0] += 0.1 * len(target)
        return loss(self, prediction, target, *more)

    def timed_update(self, *arguments, **keywords):
        now[0] += 0.05
        update(self, *arguments, **keywords)

    monkeypatch.setattr(Loss, "__call__", timed_loss)
    monkeypatch.setattr(Learner, "update", timed_update)
    monkeypatch.setattr(duration_estimate, "monotonic", lambda: now[0])


def test_the_parts_add_up_to_the_work_of_the_whole_run(train, tmp_path, clock):
    report = train(*RUN, "--dry-run").out
    assert "80 steps at 0.65 s each: 52 s" in report
    assert "20 steps on 3 chained model steps at 1.85 s each: 37 s" in report
    assert "validation: 3 s" in report  # ten times, on three samples
    assert "timed steps: 92 s" in report and not (tmp_path / "run").exists()


def test_processes_share_the_work(train, clock, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "3")
    report = train(*RUN, "--dry-run").out
    assert "80 steps at 0.25 s each" in report and "among 3 processes" in report


def test_slow_steps_are_timed_once_and_longer_ones_scaled(train, clock, monkeypatch):
    monkeypatch.setattr(duration_estimate, "TIMED_SECONDS", 0)
    monkeypatch.setattr(duration_estimate, "PATIENCE_SECONDS", 0)
    assert "timed steps: 92 s" in train(*RUN, "--dry-run").out
    assert duration_estimate.monotonic() == pytest.approx(0.25 + 0.2)  # a step and a validation


def test_a_stopped_run_has_only_its_remaining_steps_and_is_left_as_it_is(
    train, tmp_path, monkeypatch
):
    before_step(monkeypatch, 5, interrupt)
    train(*REPLAY, status=130)
    files = {file: file.read_bytes() for file in (tmp_path / "run").rglob("*.*")}
    report = train(*REPLAY, "--resume", "--dry-run").out
    assert "  2 steps at" in report and "reading" not in report
    assert files == {file: file.read_bytes() for file in (tmp_path / "run").rglob("*.*")}


def test_a_pass_that_would_take_minutes_is_not_timed(train, monkeypatch):
    monkeypatch.setattr(job, "MOST_TIMED_FLOPS", 1e5)
    assert "No step was timed" in train("--dry-run").out


@pytest.mark.parametrize(
    ("seconds", "text"), [(0.25, "0.25 s"), (450, "7.5 minutes"), (259_200, "3.0 days")]
)
def test_durations_are_written_in_a_fitting_unit(seconds, text):
    assert format_duration(seconds) == text
