"""A run's memory is one figure in each place, and includes the frames that are held."""

import re

import torch

from tests.training.helpers import plan_for
from weatherzoo.forecaster.sizing import meta_model
from weatherzoo.training import loader, size_estimate
from weatherzoo.training.size_estimate import Estimate

CPU, GPU = torch.device("cpu"), torch.device("cuda")
FRAME = 3 * 8 * 16 * 4  # bytes
SETTINGS = "data.workers=2", "training.batch_size=4", "training.multi_step={0.5: 4}"


def test_the_report_and_the_verdict_give_the_same_figure(train):
    report = train("--dry-run", "training.batch_size=1000", "training.micro_batch=500").out
    total, *parts = map(float, re.findall(r"([\d.]+) GB", report.split("Estimated")[1]))
    assert f"it needs about {total:.2f} GB" in report
    assert abs(total - sum(parts)) < 0.03 and "frame cache" in report and "read ahead" in report


def test_the_cache_and_the_read_ahead_are_counted(config):
    plan = plan_for(config, *SETTINGS)
    (memory,) = Estimate(plan, meta_model(plan.card), CPU, 1).memory.values()
    assert memory["frame cache"] == 30 * FRAME
    # Three passes each of training, with 2 + 4 frames a sample, and of validation, with 2 + 1.
    assert memory["frames read ahead"] == 3 * 4 * (6 + 3) * FRAME


def test_pinned_blocks_count_as_powers_of_two(config, monkeypatch):
    plan = plan_for(config, *SETTINGS)
    memory = Estimate(plan, meta_model(plan.card), GPU, 1).memory
    # Passes of 18,432 and 36,864 bytes pin 32 and 64 KiB, and validation's 32 KiB again.
    assert memory[CPU]["frames read ahead"] == 4 * (32 + 64 + 32) * 1024
    assert "frame cache" not in memory[GPU]

    uncached = plan_for(config, *SETTINGS[1:], "data.cache_gb=0")
    monkeypatch.setattr(loader, "READERS", 4)
    monkeypatch.setattr(loader, "memory_of", lambda: 16 * 4 * 36_864)
    assert [loader.count_workers(uncached, pinned) for pinned in (False, True)] == [4, 2]


def test_a_cache_that_does_not_fit_is_named_as_the_cause(config, monkeypatch):
    plan = plan_for(config)
    estimate = Estimate(plan, meta_model(plan.card), CPU, 1)
    room = sum(estimate.memory[CPU].values()) - 1
    monkeypatch.setattr(size_estimate, "memory_of", lambda _: room)
    assert str(estimate).endswith("Lower data.cache_gb.")
