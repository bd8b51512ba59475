import csv

import pandas as pd
import torch
from safetensors.torch import load_file

from weatherzoo.data.synthetic import synthetic_atmosphere
from weatherzoo.training import loop
from weatherzoo.training.checks import check_plan
from weatherzoo.training.config.reading import load_config
from weatherzoo.training.plan import make_plan

CONFIG = """
model: {name: pangu, dim: 8, heads: [1, 1, 1, 1], depths: [1, 1, 1, 1], patch: [2, 2, 2],
        window: [2, 2, 4], mlp_ratio: 1, residual: true, clock: [day]}
task: {frames: 2}
data: {paths: era5.nc}
optimizer: {learning_rate: 3e-3, weight_decay: 0.1, clip: 1}
training: {steps: 6, batch_size: 4, checkpoint_every: 2, roll: true, mirror: true, average: 0.9}
"""
REPLAY = ["replay.size=6", "replay.ratio=2"]


def atmosphere(steps=30):
    """Three channels and one static field, every 6 h from 2020-01-01."""
    data = synthetic_atmosphere(rows=8, columns=16, steps=steps, levels=(500, 850))
    return data[["mean_sea_level_pressure", "temperature", "land_sea_mask"]]


def plan_for(config, *overrides, paths=()):
    plan = make_plan(load_config(config, overrides, paths))
    check_plan(plan, processes=1, is_new=True)
    return plan


def before_step(monkeypatch, number, action):
    backward = loop.backward

    def hooked(objective, loader, step):
        if step + 1 == number:
            monkeypatch.undo()
            action(objective)
        return backward(objective, loader, step)

    monkeypatch.setattr(loop, "backward", hooked)


def interrupt(_):
    raise KeyboardInterrupt


def rows(folder, name="metrics.csv"):
    """A log's rows, without the time, which differs from run to run."""
    with (folder / name).open() as file:
        return [
            {column: row[column] for column in row if column != "seconds"}
            for row in csv.DictReader(file)
        ]


def assert_ends_as_unbroken(folder):
    """Compare a frozen run that was resumed with its `whole.csv`, which has fewer columns."""
    ours, unbroken = (pd.read_csv(folder / name) for name in ("metrics.csv", "whole.csv"))
    if "replay_loss" not in unbroken:
        ours["loss"] = ours.loss.fillna(ours.replay_loss)
    pd.testing.assert_frame_equal(ours[unbroken.columns], unbroken, rtol=1e-4)


def assert_same_run(one, other):
    """Bit for bit."""
    for name in ("model", "best", "resume"):
        ours, theirs = (load_file(folder / f"{name}.safetensors") for folder in (one, other))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    for name in ("metrics.csv", "validation.csv"):
        assert rows(one, name) == rows(other, name)


def assert_close_runs(one, other):
    """To rounding. Adam turns a gradient that is only rounding into a step, so allow for a few.

    The loss must be smooth. At a kink, as in L1 or the CRPS, the last bit picks a gradient's sign.
    """
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (one, other))
    for name in ours:
        loose = 1e-3 if name.endswith("qkv.bias") else 2e-5
        # As mappings, so that a failure gives both the name and the size of the difference.
        torch.testing.assert_close({name: ours[name]}, {name: theirs[name]}, rtol=1e-6, atol=loose)
    for ours, theirs in zip(rows(one), rows(other), strict=True):
        for name in ours:
            a, b = float(ours[name] or 0), float(theirs[name] or 0)
            assert abs(a - b) <= 1e-4 * abs(b), name
