"""`unroll` gives the same gradients, whatever it keeps."""

import numpy as np
import pytest
import torch

import weatherzoo
from tests.forecasting.fakes import START
from tests.forecasting.kinds import DATA, every_kind
from weatherzoo.forecaster import recomputation
from weatherzoo.layers.tuning import products


def gradients(model, state, time, **options):
    """Of the state and of the weights, and how often the model ran."""
    calls, state = [], state.clone().requires_grad_()
    with model.register_forward_pre_hook(lambda *_: calls.append(1)):
        torch.manual_seed(0)
        with model.evaluating() if options.pop("evaluating", False) else torch.enable_grad():
            loss = sum(
                one.nan_to_num().square().mean() for one in model.unroll(state, time, 2, **options)
            )
        return torch.autograd.grad(loss, [state, *model.parameters()], allow_unused=True), len(
            calls
        )


@pytest.mark.parametrize("case", ["noise", "drop path", "evaluating"])
def test_the_gradients_are_the_same_when_there_is_no_room(monkeypatch, case):
    if case == "noise":
        monkeypatch.setattr(products, "_is_wide_on_cpu", lambda *_: True)  # as at full size
        model = weatherzoo.load("sample-ensemble")
        inputs = model.inputs("sample", "2026-02-01")
    else:
        model = every_kind().train()
        inputs = model.inputs(DATA, START)
        for block in (one for one in model.modules() if hasattr(one, "drop_path")):
            block.drop_path = 0.5
    expected, calls = gradients(model, *inputs, evaluating=case == "evaluating")
    assert calls == 2 and expected[0].any()
    monkeypatch.setattr(recomputation, "memory_of", lambda _: 1)
    found, calls = gradients(model, *inputs, evaluating=case == "evaluating")
    assert calls == 4 and not any(getattr(one, "recompute", False) for one in model.modules())
    for ours, theirs in zip(found, expected, strict=True):
        if theirs is not None:
            torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4 * float(theirs.abs().max()))


def test_a_state_that_the_caller_changes_never_reaches_the_next_step():
    model = every_kind().eval()
    inputs = model.inputs(DATA, START)
    *_, expected = model.unroll(*inputs, 2)
    steps = model.unroll(*inputs, 2)
    next(steps).zero_()
    torch.testing.assert_close(next(steps), expected, equal_nan=True)
    steps = model.unroll(*inputs, 2, recompute=True)
    next(steps).zero_()
    with pytest.raises(weatherzoo.WeatherZooError, match="changed in place"):
        next(steps)


def test_gradients_flow_through_an_intervention():
    model, times = every_kind(), []
    state, time = model.inputs(DATA, START)
    shift = torch.zeros((), requires_grad=True)

    def hook(state, time):
        times.extend(time)
        return state + shift

    first, _ = model.unroll(state, time, 2, intervene=hook, recompute=True)
    assert torch.autograd.grad(first[0, 0].mean(), shift)[0] == pytest.approx(1)
    assert times == [START + np.timedelta64(hours, "h") for hours in (6, 12)]
