from itertools import accumulate

import numpy as np
import pytest
import torch

import weatherzoo
from tests.forecaster.tiny import PRESSURE, SMALL, STATISTICS, TIME, make
from tests.tasks import task_of
from weatherzoo.domain.grid import Grid
from weatherzoo.forecaster.base import Statistics
from weatherzoo.forecaster.card import Card, PanguConfig
from weatherzoo.forecaster.torch_forecaster import TorchForecaster


def always_give(forecaster, value):
    torch.nn.init.zeros_(forecaster.network.recover_surface.weight)
    torch.nn.init.constant_(forecaster.network.recover_surface.bias, value)
    return forecaster


def test_the_surface_neighbours_the_lowest_level():
    levels = (50, 250, 500, 850, 1000)
    task = task_of(6, ("2m_temperature",), ("temperature",), levels)
    forecaster = make(task, None, patch=(1, 1, 1))
    state = torch.randn(1, 1, 6, 5, 8, requires_grad=True)
    # One unshifted block a stage: only the pair in the surface's own window can reach it.
    forecaster(state, TIME)[:, 0].sum().backward()
    felt = [str(c) for c, g in zip(task.channels, state.grad[0, 0], strict=True) if g.any()]
    assert felt == ["t2m", "t1000"]


@pytest.mark.parametrize(("residual", "expected"), [(False, 101500), (True, 99100)])
def test_outputs_are_in_physical_units(residual, expected):
    forecaster = always_give(make(residual=residual), 0.5)
    assert (forecaster(torch.full((1, 1, 1, 5, 8), 99000.0), TIME) == expected).all()


def test_a_merged_surface_shares_the_lowest_levels_token():
    task = task_of(6, ("2m_temperature",), ("temperature",), (250, 500, 850))
    forecaster = make(task, None, patch=(1, 1, 1), window=(1, 2, 4), merge_surface=True)
    state = torch.randn(1, 1, 4, 5, 8, requires_grad=True)
    forecaster(state, TIME)[:, 0].sum().backward()
    felt = [str(c) for c, g in zip(task.channels, state.grad[0, 0], strict=True) if g.any()]
    assert felt == ["t2m", "t850"]
    assert forecaster.network.token_map("stage1.0.attention").level.tolist() == [0, 2, 1, 0]


@pytest.mark.parametrize(("memory", "left"), [(0.8, 800), (0.999, 987.6)])
def test_a_relaxed_model_starts_from_damped_persistence(tmp_path, memory, left):
    """Red noise about a sloping mean. The slowest decay is exp(-6 h / 20 days) in a step."""
    random, mean_state = np.random.default_rng(0), 1e5 + 100 * np.arange(40.0).reshape(1, 5, 8)
    shocks = random.normal(0, 300, (4000, 1, 5, 8))
    series = mean_state + list(accumulate(shocks, lambda anomaly, shock: memory * anomaly + shock))
    moments = series.mean(), series.std(), np.diff(series, axis=0).std()
    model = PanguConfig(**SMALL, residual=True, mean_state=True, relax=True)
    card = Card(model=model, task=PRESSURE, grid=Grid.globe(5, 8))
    forecaster = TorchForecaster(card, Statistics(*np.array(moments)[:, None]), None, mean_state)
    always_give(forecaster, 0).save(tmp_path / "model.safetensors")
    state = torch.tensor(mean_state + 1000, dtype=torch.float32)[None, None]
    ahead = weatherzoo.load(tmp_path / "model.safetensors", device="cpu")(state, TIME)
    np.testing.assert_allclose(ahead.detach()[0], mean_state + left, atol=5)


def test_relaxing_needs_a_mean_state():
    with pytest.raises(ValueError, match="relax needs residual and mean_state"):
        make(residual=True, relax=True)


def test_bfloat16_does_not_round_the_state():
    forecaster = always_give(make(residual=True), 0)
    forecaster.precision = "bfloat16"
    out = forecaster(torch.full((1, 1, 1, 5, 8), 101123.0), TIME)
    assert out.dtype == torch.float32
    assert (out == 101123).all()


def test_context_holds_static_fields_latitude_and_local_time():
    task = task_of(6, PRESSURE.surface, static=("land_sea_mask", "soil_type"))
    static = np.stack([np.tile([0.0, 1.0], (5, 4)), np.full((5, 8), 3.0)])
    context = make(task, static=static, clock=("day",)).context(TIME)[0]
    land, soil, sin_latitude, _, sin_hour, cos_hour = context
    assert land[0].tolist() == [-1, 1] * 4
    assert not soil.any()
    assert sin_latitude[:, 0].tolist() == pytest.approx([1, 0.5**0.5, 0, -(0.5**0.5), -1])
    # At 06 UTC it is 06 in Greenwich, noon at 90°E and midnight at 90°W.
    assert [sin_hour[2, 0], cos_hour[2, 2], cos_hour[2, 6]] == pytest.approx([1, -1, 1])


def test_the_mean_state_goes_in_normalised():
    model = PanguConfig(**SMALL, mean_state=True)
    card = Card(model=model, task=PRESSURE, grid=Grid.globe(5, 8))
    mean_state = np.broadcast_to(101000 + 500 * np.arange(8), (1, 5, 8))
    context = TorchForecaster(card, STATISTICS, mean_state=mean_state).context(TIME)
    assert context[0, 0, 2].tolist() == [0, 0.5, 1, 1.5, 2, 2.5, 3, 3.5]
