"""A short run validates often enough for a curve, at little cost."""

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import weatherzoo
from tests.training.helpers import atmosphere, plan_for
from tests.training.test_validation import kept, script
from weatherzoo.forecaster.checkpoint import read_card
from weatherzoo.training import validation_schedule
from weatherzoo.training.validation_schedule import ValidationSchedule

SHORT = "training.steps=8", "training.checkpoint_every=500", "training.batch_size=1"
VALID = "data.valid=2020-01-06/2020-01-08"  # ten samples


@pytest.fixture
def costly(monkeypatch):
    """Treat the small grid like a large one, on which no validation is free."""
    monkeypatch.setattr(validation_schedule, "FREE_VALUES", 0)


@pytest.mark.parametrize(
    ("steps", "every", "lead"), [(37, 500, 1), (200, 250, 1), (1900, 950, 1), (600, 500, 4)]
)
def test_a_short_run_has_a_curve_for_a_few_percent(config, costly, steps, every, lead):
    settings = f"training.steps={steps}", f"training.checkpoint_every={every}"
    plan = plan_for(config, *settings, VALID, f"training.valid_lead={6 * lead}h")
    schedule = ValidationSchedule(plan)
    counts = {step: schedule.samples(step) for step in range(1, steps + 1)}
    validated = [step for step in counts if counts[step]]
    assert 10 <= len(validated) <= 20 and max(np.diff([0, *validated])) <= steps / 10 + 1
    saves = {*range(every, steps, every), steps}
    assert {counts[step] for step in saves} == {len(plan.valid)}
    forward_passes = lead * sum(counts[step] for step in validated if step not in saves)
    assert forward_passes <= 0.03 * (3 * steps * 4)


def test_a_long_run_validates_only_when_it_saves(config):
    plan = plan_for(config, "training.steps=2500", "training.checkpoint_every=250")
    schedule = ValidationSchedule(plan)
    assert [*filter(schedule.samples, range(1, 2501))] == [*range(250, 2501, 250)]


def test_a_few_samples_give_their_own_score_and_change_nothing_else(
    train, tmp_path, monkeypatch, costly
):
    train(*SHORT, VALID, "training.checkpoint_every=1", "training.keep=8", out="every")
    script(monkeypatch, valid_loss=[1, 1, 1, 2])
    assert "Step 4, on 1 of 10 samples" in train(*SHORT, VALID).err
    metrics = pd.read_csv(tmp_path / "run/metrics.csv", index_col="step")
    assert metrics.valid_samples.dropna().to_dict() == {2: 1, 4: 1, 6: 1, 8: 10}
    assert read_card(tmp_path / "run/best.safetensors").origin["steps"] == "8 of 8"
    weights = [load_file(tmp_path / name / "model.safetensors") for name in ("run", "every")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)

    model, data = tmp_path / "every/step-000000004.safetensors", atmosphere()
    forecast = weatherzoo.rollout(model, data, "2020-01-07T00", lead="6h")  # the middle sample
    expected = weatherzoo.score(forecast, data).query("lead_hours == 6").rmse
    found = pd.read_csv(tmp_path / "run/validation.csv").query("step == 4").rmse
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_a_whole_validation_between_saves_may_be_the_best(train, tmp_path, monkeypatch):
    script(monkeypatch, valid_loss=[3, 1, 2, 2])
    train(*SHORT, "training.keep=3")
    assert read_card(tmp_path / "run/best.safetensors").origin["steps"] == "4 of 8"
    assert kept(tmp_path / "run") == ["8 of 8"]
