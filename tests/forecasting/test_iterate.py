"""`iterate`, and the Python forms of a model."""

import inspect
from dataclasses import fields

import pytest
import torch
import xarray as xr

from tests.forecasting.fakes import START, T2M, Fake, make_data, make_task
from tests.forecasting.networks import fengwu
from weatherzoo import WeatherZooError, evaluate, rollout
from weatherzoo.cli import evaluation_commands, forecast_commands
from weatherzoo.forecasting import batches
from weatherzoo.forecasting.options import Options
from weatherzoo.forecasting.rollouts import iterate

DATA = make_data()
LEAD = "prediction_timedelta"


@pytest.mark.parametrize("members", [None, 3])
def test_each_dataset_is_that_lead_of_the_rollout(monkeypatch, members):
    monkeypatch.setattr(batches, "MAX_BATCH", 2)
    models, init = [Fake(), Fake(make_task(24), gain=10)], "2020-01-01/2020-01-01T12/6h"
    options = {"lead": "36h", "every": "12h", "members": members, "variables": "t2m,z850"}
    whole = rollout(models, DATA, init, **options)
    steps = list(iterate(models, DATA, init, **options))
    assert len(steps) == 4
    for position, step in enumerate(steps):
        xr.testing.assert_identical(step, whole.isel({LEAD: position}))


def test_a_lead_is_computed_only_when_it_is_asked_for():
    model = Fake()
    steps = iterate(model, DATA, START, lead="3000d")
    for calls in range(3):
        next(steps)
        assert len(model.calls) == calls


def test_the_caller_keeps_its_gradients_and_its_training_mode():
    model = Fake().train()
    for step in iterate(model, DATA, START, lead="12h"):
        assert torch.is_grad_enabled() and not torch.is_inference_mode_enabled()
        assert model.training
        assert torch.from_numpy(step[T2M].values).requires_grad_().sum().grad_fn


def test_changing_a_dataset_leaves_the_next_alone():
    steps = iterate(Fake(), DATA, START, lead="6h")
    next(steps)[T2M].values[:] = 0
    assert next(steps)[T2M][0, 0, 0] == 281


def test_mistakes_are_refused_at_the_call():
    with pytest.raises(WeatherZooError, match="7 h"):
        iterate(Fake(), DATA, lead="7h")
    with pytest.raises(TypeError, match="membres"):
        iterate(Fake(), DATA, lead="6h", membres=2)


@pytest.mark.parametrize("function", [rollout, iterate, evaluate])
def test_each_option_is_a_documented_keyword_with_one_type_and_default(function):
    keywords = inspect.signature(function).parameters
    assert all(f"\n        {name}: " in function.__doc__ for name in keywords)
    for option in fields(Options)[2:]:
        keyword = keywords[option.name]
        assert (keyword.annotation, keyword.default) == (option.type, option.default)


@pytest.mark.parametrize(
    ("command", "absent"),
    [(forecast_commands.rollout, set()), (evaluation_commands.score, {"deviation"})],
)
def test_the_commands_have_every_option_but_the_hook(command, absent):
    options = {option.name for option in fields(Options)}
    assert options - {*inspect.signature(command).parameters} == {"intervene", *absent}


def test_a_path_serves_as_a_model_and_takes_a_precision(tmp_path):
    (model := fengwu()).save(path := tmp_path / "m.safetensors")
    expected = rollout(model, DATA, lead="6h")
    xr.testing.assert_equal(rollout(path, DATA, lead="6h", device="cpu"), expected)
    *_, last = iterate([str(path)], DATA, lead="6h", precision="bfloat16")
    assert 0 < abs(last[T2M] - expected[T2M].isel({LEAD: 1})).max() < 0.1
    with pytest.raises(WeatherZooError, match="no xpu device"):
        rollout(path, DATA, lead="6h", device="xpu")


def test_drop_path_is_off_whatever_a_training_loop_left_on():
    model = fengwu(drop_path=0.9)
    expected = rollout(model, DATA, lead="12h")
    xr.testing.assert_equal(rollout(model.train(), DATA, lead="12h"), expected)
