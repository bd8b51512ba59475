import os
import random
import time
from datetime import timedelta
from functools import partial

import pytest
from torch.distributed.distributed_c10d import _set_pg_timeout

from tests.training.helpers import REPLAY, assert_close_runs, assert_same_run, rows
from tests.training.launch import exit_codes, finish, launched
from weatherzoo.layers.tuning import compiling
from weatherzoo.training.dataset.cache import FrameCache
from weatherzoo.training.dataset.statistics import Sums
from weatherzoo.training.learner import Learner
from weatherzoo.training.state.folder import RunFolder
from weatherzoo.training.state.resume import read_record

STEPS = 20
# Large enough for PyTorch to split the work, and the bias's gradient too, among threads.
WIDE = [
    "training.batch_size=2",
    "model.dim=40",
    "model.heads=[5, 1, 1, 1]",
    "model.patch=[2, 1, 1]",
    "model.window=[2, 8, 8]",
]


def wait_for_step(step, out, workers):
    while not (out / "metrics.csv").exists() or len(rows(out)) < step:
        assert all(worker.is_alive() for worker in workers)
        time.sleep(0.005)


@pytest.mark.parametrize(
    ("overrides", "processes", "threads"),
    [
        (["training.multi_step={0.5: 2}", "optimizer.name=muon", "model.mean_state=true"], 1, 1),
        (REPLAY, 1, 1),
        (REPLAY, 2, 1),
        ([], 3, 1),
        (WIDE, 1, 8),
    ],
    ids=["alone", "replay", "two processes", "three processes", "eight threads"],
)
def test_a_killed_run_resumes_bit_for_bit(config, tmp_path, overrides, processes, threads):
    settings, out = ([*overrides, f"training.steps={STEPS}"], processes, threads), tmp_path / "cut"
    chance = random.Random(str(settings))
    finish(config, tmp_path / "whole", *settings)
    with launched(config, out, *settings) as workers:
        wait_for_step(chance.randint(3, 5), out, workers)
        time.sleep(chance.uniform(0, 0.03))
    assert 0 < read_record(out / "resume.safetensors").step < STEPS
    finish(config, out, *settings)
    assert_same_run(out, tmp_path / "whole")
    assert not list(out.rglob(".unfinished-*"))


def test_two_processes_equal_one(train, config, tmp_path):
    # Five samples a step, and three for validation: neither divides evenly.
    overrides = ["model.drop_path=0", "training.batch_size=5", "model.mean_state=true"]
    train(*overrides)
    finish(config, tmp_path / "two", [*overrides, "training.micro_batch=2"], processes=2)
    assert_close_runs(tmp_path / "two", tmp_path / "run")


def _note_graphs_in(folder):
    """Have this process run its traced graphs as they are, and leave a file to say so."""

    def backend(graph, _):
        (folder / f"compiled-{os.environ['RANK']}").touch()
        return graph

    compiling.BACKEND = backend


def test_two_compiled_processes_equal_one_that_is_not(train, config, tmp_path):
    overrides = ["model.drop_path=0", "training.batch_size=2"]
    train(*overrides)
    overrides += ["training.compile=true", "training.recompute_activations=true"]
    finish(config, tmp_path / "two", overrides, 2, setup=partial(_note_graphs_in, tmp_path))
    assert sorted(path.name for path in tmp_path.glob("compiled-*")) == ["compiled-0", "compiled-1"]
    assert_close_runs(tmp_path / "two", tmp_path / "run")


def test_a_signal_to_one_process_stops_all(config, tmp_path):
    overrides = ["training.steps=10000", "training.checkpoint_every=10000"]
    with launched(config, tmp_path, overrides, processes=2) as workers:
        wait_for_step(1, tmp_path, workers)
        workers[1].terminate()
        assert exit_codes(workers) == [143, 143]
    assert read_record(tmp_path / "resume.safetensors").step == len(rows(tmp_path))


def read_slowly():
    """The first process would wait only a second for the other, which takes longer to read."""
    is_first = os.environ["RANK"] == "0"

    def before(owner, name, action):
        real = getattr(owner, name)
        setattr(owner, name, lambda *given, **options: action() or real(*given, **options))

    def read():
        return _set_pg_timeout(timedelta(seconds=1)) if is_first else time.sleep(1.5)

    for owner, name in (Sums, "add"), (FrameCache, "scan"), (FrameCache, "fill"):
        before(owner, name, read)
    for owner, name in (Sums, "climate"), (Learner, "__init__"), (RunFolder, "prepare"):
        before(owner, name, lambda: _set_pg_timeout(timedelta(minutes=5)))


def test_a_slow_reader_is_waited_for_beyond_the_usual_timeout(config, tmp_path):
    finish(config, tmp_path, ["training.steps=1"], processes=2, setup=read_slowly)
    assert len(rows(tmp_path)) == 1
