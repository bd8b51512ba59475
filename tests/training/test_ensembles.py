"""Training on the CRPS."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from tests.training.helpers import (
    REPLAY,
    assert_close_runs,
    assert_same_run,
    before_step,
    interrupt,
    plan_for,
    rows,
)
from tests.training.launch import finish
from weatherzoo.forecaster.checkpoint import load_checkpoint
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.training import loop
from weatherzoo.training.dataset.samples import Batch
from weatherzoo.training.losses import almost_fair_crps, register_loss
from weatherzoo.training.objective import Loss, Objective

CRPS = ["model.noise=3", "model.drop_path=0", "loss={name: crps, members: 3}", "training.steps=4"]
CHAINED = "training.multi_step={0.5: 2}"


def test_the_crps_lies_between_the_fair_and_the_plain_one():
    members, truth = torch.tensor([[1.0], [2.0], [6.0]]), torch.tensor([3.0])
    # The plain CRPS integrates (F - H)²: 1/9 from 1 to 2, 4/9 up to 3, and 1/9 up to 6.
    plain, fair = 8 / 9, 2 - (1 + 5 + 4) / 6
    for alpha in (0, 0.95, 1):
        value = almost_fair_crps(members, truth, members=3, alpha=alpha)
        assert value.item() == pytest.approx(alpha * fair + (1 - alpha) * plain)


@pytest.mark.parametrize(
    ("inflation", "lead", "best"), [(0.8, 24, 0.8), (1, 6, 1), (1.4, 6, 1.1), (1.4, 72, 1.4)]
)
def test_the_best_spread_is_the_error_times_the_inflation_at_that_lead(inflation, lead, best):
    truth, *members = torch.randn(3, 200_000, generator=torch.Generator().manual_seed(0))
    spreads = torch.arange(0.5, 2, 0.05)
    options = {"alpha": 1, "inflation": inflation, "lead_hours": lead}
    losses = [
        almost_fair_crps(spread * torch.stack(members), truth, **options).mean()
        for spread in spreads
    ]
    assert spreads[torch.stack(losses).argmin()] == pytest.approx(best, abs=0.03)


def test_each_member_goes_on_from_its_own_prediction_with_its_own_noise(config):
    torch.manual_seed(0)
    plan = plan_for(config, *CRPS, "loss.inflation=1.4")
    model = TorchForecaster(plan.card).eval()
    for parameter in model.parameters():
        parameter.data.add_(0.1 * torch.randn_like(parameter))
    state, targets = torch.randn(2, 2, 2, 3, 8, 16)
    context, noise = torch.randn(2, 2, 5, 8, 16), torch.randn(2, 2, 3, *model.noise_shape)
    paths = []
    for member in range(3):
        first = model.predict(state, context[:, 0], noise[:, 0, member]).mean
        frames = torch.stack([state[:, 1], first], 1)
        second = model.predict(frames, context[:, 1], noise[:, 1, member]).mean
        paths.append(torch.stack([first, second], 1))
    at_6_h, at_12_h = (
        almost_fair_crps(torch.stack(paths), targets, members=3, inflation=then).mean((2, 3, 4))
        for then in (1.1, 1.2)
    )
    objective = Objective(model, Loss(plan.config.loss, model))
    losses, end = objective(Batch(state, targets, context, noise=noise))
    torch.testing.assert_close((losses, end), ((2 * at_6_h[:, 0] + at_12_h[:, 1]) / 3, paths[0]))
    assert (paths[0] - paths[1]).abs().mean() > 1e-3


def test_no_noise_is_used_twice(train, monkeypatch):
    drawn, forward = [], loop.Objective.forward
    monkeypatch.setattr(
        loop.Objective,
        "forward",
        lambda self, batch: drawn.append(batch.noise) or forward(self, batch),
    )
    assert "spread-skill ratio" in train(*CRPS, CHAINED, "training.micro_batch=3").err
    values = torch.cat([one.flatten() for one in drawn])
    assert len(values.unique()) == len(values) == 6 * 4 * 3 * 3  # steps, samples, members, noise
    assert values.std().item() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("how", [[CHAINED], REPLAY], ids=["steps", "replay"])
def test_a_run_resumes_bit_for_bit(train, tmp_path, monkeypatch, how):
    train(*CRPS, *how, out="whole")
    before_step(monkeypatch, 4, interrupt)
    train(*CRPS, *how, status=130)
    train(*CRPS, *how, "--resume")
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def register_smooth_loss():
    @register_loss("smooth")
    def members_squared_error(prediction, target, members: int = 3):
        return (prediction - target).square().mean(0)


def test_two_processes_draw_the_noise_of_one(config, tmp_path):
    # These runs round differently, and the CRPS's gradient jumps where two members tie.
    settings = [*CRPS, CHAINED, "loss.name=smooth"]
    finish(config, tmp_path / "one", settings, setup=register_smooth_loss)
    settings.append("training.micro_batch=1")
    finish(config, tmp_path / "two", settings, processes=2, setup=register_smooth_loss)
    assert_close_runs(tmp_path / "two", tmp_path / "one")


def test_two_processes_train_on_the_crps_as_one_does(config, tmp_path):
    # Two samples, taken one at a time, give the same sum in either order.
    settings = [*CRPS, CHAINED, "training.batch_size=2", "training.micro_batch=1"]
    finish(config, tmp_path / "one", settings)
    finish(config, tmp_path / "two", settings, processes=2)
    assert_same_run(tmp_path / "two", tmp_path / "one")
    assert np.isfinite(float(rows(tmp_path / "one")[-1]["valid_loss"]))


def test_a_model_section_without_a_name_changes_the_parents(train, tmp_path):
    train("training.steps=0", out="parent")
    start = ["--from", tmp_path / "parent", "model={noise: 3}", "loss.name=crps"]
    assert "without --adapt" in train(*start, status=2).err
    assert "model.name is missing" in train(*start[2:], status=2).err
    assert "Did you mean model.noise?" in train(*start, "model.nose=1", status=2).err
    assert "model.drop_path=0" in train(*start, "--adapt", "training.steps=1").err
    model = load_checkpoint(tmp_path / "run").card.model
    assert (model.name, model.dim, model.noise, model.residual) == ("pangu", 8, 3, True)


def test_lora_trains_the_noises_weights_whole_and_at_their_own_rate(train, tmp_path):
    train("training.steps=0", out="parent")
    start = ["--from", tmp_path / "parent", "--adapt", *CRPS, "training.lora={rank: 1}"]
    rates = "optimizer={learning_rate: 1e-3, new_learning_rate: 2e-2}"
    train(*start, "training.steps=0", out="adapted")
    train(*start, rates, "training.steps=1")
    before, after = (
        load_file(tmp_path / name / "model.safetensors") for name in ("adapted", "run")
    )
    moved = {
        name.split(".", 3)[3]: (after[name] - before[name]).abs().max().item()
        for name in before
        if name.startswith("network.stage4.0.") and not after[name].equal(before[name])
    }
    assert moved.keys() == {
        "noise.to_norms.weight",
        "noise.to_tokens.weight",
        "attention.qkv.weight",
        "attention.out.weight",
    }
    # Adam's first step is the learning rate itself, and LoRA's other factor is under 1.
    assert moved["noise.to_tokens.weight"] == pytest.approx(2e-2, 0.01)
    assert 1e-4 < moved["attention.qkv.weight"] < 1e-3


def test_members_use_the_symmetries_of_their_training_while_they_apply(train, tmp_path):
    def symmetries(*settings, out="run"):
        train(*settings, "training.steps=0", "--overwrite", out=out)
        return load_checkpoint(tmp_path / out).card.symmetries

    assert symmetries() == ()
    assert symmetries(*CRPS, "training.mirror=false") == ("roll",)
    assert symmetries(*CRPS, out="parent") == ("roll", "mirror")
    start = ["--from", tmp_path / "parent", *CRPS, "training.roll=false", "training.mirror=false"]
    assert symmetries(*start) == ("roll", "mirror")
    assert symmetries(*start, "--adapt", "data.area=[70, 0, -70, 180]") == ()


def test_a_loss_and_a_model_that_do_not_go_together(train):
    assert "needs a model with noise" in train("loss.name=crps", status=2).err
    assert "cannot train the model's noise" in train("model.noise=3", status=2).err


def test_the_preset_makes_an_ensemble_of_its_parent(train, cli, era5, tmp_path):
    train("training.steps=0", out="parent")
    options = ["--from", tmp_path / "parent", "--adapt", "--set=training.steps=2"]
    result = cli("train", "ensemble-tiny", era5, "--out", tmp_path / "run", *options)
    assert result.status == 0, result.err
    model = load_checkpoint(tmp_path / "run")
    assert model.noise_shape and model.history[-1].loss["name"] == "crps"
