"""A user's own network and loss."""

from unittest.mock import patch

import pytest
import torch
from torch import nn

from tests.training.helpers import assert_same_run, before_step, interrupt
from weatherzoo import WeatherZooError
from weatherzoo.forecaster.checkpoint import load_checkpoint
from weatherzoo.models import Network
from weatherzoo.models.registry import MODELS, register_model
from weatherzoo.training.config.schema import TrainingConfig
from weatherzoo.training.losses import LOSSES, register_loss
from weatherzoo.training.trainable import choose_trainable


class Small(Network):
    def __init__(self, fields, *, width: int = 4):
        super().__init__(fields)
        self.first = nn.Conv2d(fields.frames * fields.channels, width, 3, padding=1)
        self.norm, self.last = nn.BatchNorm2d(width), nn.Conv2d(width, fields.channels, 1)
        self.unused, self.fixed = nn.Linear(2, 2), nn.Linear(2, 2).requires_grad_(False)

    def advance(self, state, context):
        return self.last(self.norm(self.first(state.flatten(1, 2))))[:, None]


def power(prediction, target, *, exponent: float = 1.5):
    return (prediction - target).abs() ** exponent


@pytest.fixture(autouse=True)
def registered():
    with patch.dict(MODELS._items), patch.dict(LOSSES._items):
        register_model("small")(Small)
        register_loss("power")(power)
        yield


def test_they_train_with_muon_and_resume(train, tmp_path, monkeypatch):
    settings = ["model={name: small, width: 5}", "loss.name=power", "optimizer.name=muon"]
    assert "without those inside this network" in train(*settings, "--dry-run").out
    train(*settings, out="whole")
    before_step(monkeypatch, 4, interrupt)
    train(*settings, status=130)
    train(*settings, "--resume")
    assert_same_run(tmp_path / "run", tmp_path / "whole")
    network = load_checkpoint(tmp_path / "run").network
    assert network.first.out_channels == 5
    assert network.norm.num_batches_tracked == 6  # the average of the weights has the buffers too

    del LOSSES._items["power"]
    assert "no loss named 'power'" in train(settings[0], "--resume", status=2).err


def test_a_loss_gets_its_options_and_the_same_weights_as_ours(train, tmp_path):
    shared = ["training.steps=2", "loss.area_weights=true", "loss.scale_by_change=true"]
    train(*shared, "loss.name=power", "loss.exponent=1")
    train(*shared, "loss.name=l1", out="ours")
    assert_same_run(tmp_path / "run", tmp_path / "ours")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["loss.name=hubber"], "no loss named 'hubber', only l1, mse, nll, crps, "),
        (["loss={name: power, exponnent: 2}"], "Did you mean loss.exponent?"),
        (["loss={name: power, exponent: high}"], "loss.exponent: should be a valid number"),
        (["model={name: small, widht: 2}"], "Did you mean model.width?"),
        (["model.name=smal"], "model.name: There is no model named 'smal'"),
        (["loss.name=nll"], "needs model.log_variance"),
        (["loss.name=reduced"], "must return a value for each cell"),
    ],
)
def test_refusals(train, overrides, message):
    register_loss("reduced")(lambda prediction, target: nn.functional.l1_loss(prediction, target))
    assert message in train(*overrides, status=2).err


def test_an_installed_packages_loss_is_found(train, tmp_path, monkeypatch):
    (tmp_path / "their_loss.py").write_text("def quartic(ours, truth): return (ours - truth) ** 4")
    (about := tmp_path / "their_loss-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: their-loss\nVersion: 1")
    (about / "entry_points.txt").write_text("[weatherzoo.losses]\nquartic = their_loss:quartic")
    monkeypatch.syspath_prepend(tmp_path)
    train("loss.name=quartic", "training.steps=1")
    assert load_checkpoint(tmp_path / "run").history[-1].loss["name"] == "quartic"


@pytest.mark.parametrize("loss", ["l1", "mse", "nll"])
def test_a_deviation_that_the_loss_leaves_untrained_is_announced(train, tmp_path, loss):
    messages = train("model.log_variance=true", f"loss.name={loss}", "training.steps=1").err
    assert ("does not train model.log_variance" in messages) == (loss != "nll")
    model = load_checkpoint(tmp_path / "run")
    if loss == "nll":
        assert (model.with_deviation(torch.ones(1, 2, 3, 8, 16), 0)[1] > 0).all()
    else:
        with pytest.raises(WeatherZooError, match="untrained"):
            model.check_deviation()


def test_a_deviation_that_is_added_and_never_trained_is_refused(train, tmp_path):
    train("training.steps=0", out="parent")
    train("--from", tmp_path / "parent", "--adapt", "model.log_variance=true", "training.steps=0")
    with pytest.raises(WeatherZooError, match="untrained"):
        load_checkpoint(tmp_path / "run").check_deviation()


def test_lora_is_refused_on_a_weight_that_two_layers_share():
    network = torch.nn.ModuleDict({name: torch.nn.Linear(4, 4) for name in ("one", "two", "own")})
    network.two.weight = network.one.weight
    with pytest.raises(WeatherZooError, match=r"(?s)several layers share.*- one$"):
        choose_trainable(network, TrainingConfig(lora={"rank": 2, "targets": ["one", "own"]}))
