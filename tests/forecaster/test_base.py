"""The methods that a researcher calls on a model."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from torch import nn

import weatherzoo
from weatherzoo import WeatherZooError
from weatherzoo.forecaster.card import Card
from weatherzoo.forecaster.torch_forecaster import TorchForecaster

MSL = "mean_sea_level_pressure"
INIT = "2026-02-01T06"
SECONDS = int(datetime(2026, 2, 1, 6, tzinfo=UTC).timestamp())


@pytest.fixture(scope="module")
def era5():
    return weatherzoo.open_era5("sample")


@pytest.fixture
def model():
    return weatherzoo.load("sample").requires_grad_(False)


def test_inputs_are_the_frames_before_each_time(model, era5):
    state, time = model.inputs(era5, ["2026-02-03", INIT])
    assert time.tolist() == [SECONDS + 42 * 3600, SECONDS]
    np.testing.assert_array_equal(state[1, :, 0], era5[MSL].sel(time=["2026-02-01T00", INIT]))
    np.testing.assert_array_equal(state[0, 1, 1], era5.vorticity.sel(time="2026-02-03T00")[0])
    with pytest.raises(WeatherZooError, match="lacks 2026-01-31T12"):
        model.inputs(era5, "2026-01-31T18")


def test_unroll_gives_the_rollout(model, era5):
    forecast = weatherzoo.rollout(model, era5, INIT, lead="18h").isel(time=0)
    for step, ahead in enumerate(model.unroll(*model.inputs(era5, INIT), steps=3), 1):
        fields = model.to_dataset(ahead).isel(batch=0)
        expected = forecast.isel(prediction_timedelta=step, drop=True).drop_vars("time")
        xr.testing.assert_allclose(fields, expected, rtol=1e-6, atol=1e-9)
    assert step == 3


def test_the_gradient_through_two_steps_is_the_finite_difference(model, era5):
    model.double()
    state, time = model.inputs(era5, INIT)
    state = state.double()

    def london(state):
        *_, last = model.unroll(state, time, steps=2)
        return last[0, 0, 15, 0]

    (gradient,) = torch.autograd.grad(london(state.requires_grad_()), state)
    nudge = torch.zeros_like(state)
    nudge[0, 1, 0, 14:17, -3:] = 1  # Pa, west of the edge of the grid
    with torch.no_grad():
        difference = (london(state + nudge) - london(state - nudge)) / 2
    assert abs(difference) > 0.01
    assert (gradient * nudge).sum().item() == pytest.approx(difference.item(), rel=1e-4)


def test_every_form_of_a_time_gives_one_forecast(model, era5):
    state, time = model.inputs(era5, INIT)
    expected = model(state, time)
    assert not torch.equal(expected, model(state, time + 6 * 3600))
    for form in (
        INIT,
        SECONDS,
        [SECONDS],
        datetime(2026, 2, 1, 6),
        pd.Timestamp("2026-02-01T07+01:00"),
        pd.DatetimeIndex([INIT]),
        np.array([INIT], "datetime64[ns]"),
        era5.time.sel(time=INIT),
    ):
        assert torch.equal(model(state, form), expected), form


@pytest.mark.parametrize("factor", [10**3, 10**6, 10**9, float("nan")])
def test_a_time_that_cannot_be_in_seconds_is_refused(model, era5, factor):
    state, time = model.inputs(era5, INIT)
    with pytest.raises(WeatherZooError, match="cannot be in seconds"):
        model(state, time * factor)


def test_to_dataset_takes_any_leading_axes(model, era5):
    state, _ = model.inputs(era5, INIT)
    assert model.to_dataset(state)[MSL].dims == ("batch", "frame", "latitude", "longitude")
    point = model.to_dataset(state[0, 1]).sel(level=850, latitude=60, longitude=340)
    assert point.vorticity == era5.vorticity.sel(time=INIT, level=850, latitude=60, longitude=340)
    with pytest.raises(WeatherZooError, match="Expected the shape"):
        model.to_dataset(state[..., :-1])


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.network.recover_surface.bias.data.add_(1),
        lambda model: model.std.mul_(2),
        lambda model: setattr(model.network, "down", nn.Sequential(model.network.down)),
        lambda model: model.network.up.register_forward_hook(lambda *arguments: 2 * arguments[2]),
    ],
)
def test_a_changed_model_no_longer_claims_its_file(model, era5, change):
    assert "sha256:" in weatherzoo.rollout(model, era5, lead="6h").checkpoint
    change(model)
    assert "checkpoint" not in weatherzoo.rollout(model, era5, lead="6h").attrs


def test_save_keeps_what_a_users_own_loop_learned(model, era5, tmp_path):
    state, time = model.inputs(era5, INIT)
    before = model(state, time)
    optimizer = torch.optim.SGD(model.requires_grad_().parameters(), 1e-3)
    model.normalise(model(state, time)).square().mean().backward()
    optimizer.step()
    model.save(path := tmp_path / "copy.safetensors")
    with torch.no_grad():
        after = weatherzoo.load(path)(state, time)
        assert torch.equal(after, model(state, time))
    assert not torch.equal(after, before)
    with pytest.raises(WeatherZooError, match="exists"):
        model.save(path)


def test_only_the_legacy_mask_cuts_london_off_from_the_atlantic(model, era5):
    state, time = model.inputs(era5, INIT)
    for one, feels in ((model, True), (model.with_legacy_mask(), False)):
        (gradient,) = torch.autograd.grad(one(state.requires_grad_(), time)[0, 0, 15, 0], state)
        assert gradient[..., -8:].any() == feels
        assert gradient[..., 1:8].any()


def test_attention_lies_on_the_points_window(model, era5):
    inputs = model.inputs(era5, INIT)
    weights = model.attention(*inputs, layer="stage1.1.attention", at=(51.5, -0.1))
    # Tokens are 4 × 4 cells, and the shifted windows of 5 × 6 tokens begin at token (2, -3).
    seen = weights.sum(["batch", "head", "channel"]) > 0
    assert set(weights.longitude.values[seen.any("latitude")]) == set(np.arange(-30, 30, 2.5) % 360)
    assert weights.latitude.values[seen.any("longitude")].tolist() == list(np.arange(70, 20, -2.5))
    np.testing.assert_allclose(weights.sum(["channel", "latitude", "longitude"]) / 16, 1, 1e-5)
    cut = model.with_legacy_mask().attention(*inputs, layer="stage1.1.attention", at=(51.5, -0.1))
    assert not cut.sel(longitude=slice(180, 360)).any()
    with pytest.raises(WeatherZooError, match=r"They are stage1\.0\.attention, "):
        model.attention(*inputs, layer="stage9", at=(0, 0))


def test_attention_in_a_branch_of_fengwu_shows_only_its_channels(era5):
    sizes = {"name": "fengwu", "dim": 4, "heads": (1, 1), "depths": (1, 1, 1), "window": (2, 2, 2)}
    sample = weatherzoo.load("sample")
    model = TorchForecaster(Card(model=sizes, task=sample.task, grid=sample.grid))
    state = torch.randn(1, 2, 2, 73, 144)
    for layer, channels in {"branches.1.stage1.0": ["vo850"], "fuser.0": ["msl", "vo850"]}.items():
        weights = model.attention(state, INIT, layer=f"{layer}.attention", at=(0, 90))
        assert weights.channel.values.tolist() == channels
        assert weights.sel(latitude=0, longitude=90).all()
