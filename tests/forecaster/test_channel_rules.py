"""Kinds of variable, seen through a network that shows what it was given."""

import numpy as np
import pytest
import torch

import weatherzoo
from tests.tasks import task_of
from weatherzoo import WeatherZooError
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel
from weatherzoo.forecaster.base import Statistics
from weatherzoo.forecaster.card import Card
from weatherzoo.forecaster.torch_forecaster import TorchForecaster

RAIN, SEA, ICE, SUN = map(Channel, ("total_precipitation_6hr", "sst", "siconc", "tisr"))
GRID = Grid.globe(3, 4)
LAND = np.eye(3, 4, dtype=bool)


@weatherzoo.register_model("echo")
class Echo(weatherzoo.models.Network):
    def __init__(self, fields, *, gain: float = 1):
        super().__init__(fields)
        self.gain = torch.nn.Parameter(torch.tensor(gain))

    def advance(self, state, context):
        self.given = state, context
        return self.gain * state[:, -1:] + self.gain - 1


def make(task, gain=1, **arrays):
    card = Card(model={"name": "echo", "gain": gain}, task=task, grid=GRID)
    ones = np.ones(len(task.channels))
    return TorchForecaster(card, Statistics(0.3 * ones, 0.7 * ones, ones), **arrays)


def test_single_channels_take_their_own_slots():
    z, t = "geopotential", "temperature"
    task = task_of(6, (), (z, t), (500, 850), omitted=(Channel(z, 850), Channel(t, 500)))
    model = make(task)
    state = torch.tensor([1.0, 1.7])[:, None, None].expand(1, 1, 2, 3, 4)
    torch.testing.assert_close(model(state, 0), state[:, 0])
    assert model.network.given[0][0, 0, :, 0, 0].tolist() == pytest.approx([1, 0, 0, 2])
    fields = model.to_dataset(state[0, 0]).isel(latitude=0, longitude=0)
    np.testing.assert_allclose(fields.to_array(), [[1, np.nan], [np.nan, 1.7]], rtol=1e-6)


@pytest.mark.parametrize(("gain", "expected"), [(-5, 0), (2, 1), (9, 1.5)])
def test_a_diagnostic_is_never_read_and_keeps_its_bounds(gain, expected):
    task = task_of(6, (RAIN.variable,), diagnostic=(RAIN,), bounds=((RAIN, 0, 1.5),))
    for given in (np.nan, 7.0):
        rain = make(task, gain)(torch.full((1, 1, 1, 3, 4), given), 0)
        torch.testing.assert_close(rain, torch.full_like(rain, expected))
        assert rain.min() >= 0


def test_masked_points_are_filled_on_the_way_in_and_nan_on_the_way_out(tmp_path):
    task = task_of(6, ("msl", SEA.variable), forcing=(ICE,), masked=(SEA, ICE))
    make(task, missing=np.stack([LAND, ~LAND])).save(tmp_path / "m")
    model = weatherzoo.load(tmp_path / "m")
    state, forcing = torch.ones(1, 1, 2, 3, 4), torch.full((1, 2, 1, 3, 4), 3.0)
    state[0, 0, 1, LAND], forcing[0, :, 0, ~LAND] = torch.nan, torch.nan
    ahead = model(state, 0, forcing)
    assert not ahead[0, 0].isnan().any()
    np.testing.assert_array_equal(ahead[0, 1].isnan(), LAND)
    np.testing.assert_array_equal(model.network.given[1][0], [3 * LAND] * 2)
    ahead.nansum().backward()
    assert model.network.gain.grad.isfinite()


def test_unroll_moves_along_the_forcings():
    model = make(task_of(6, ("msl",), frames=2, forcing=(ICE,)))
    state = torch.ones(1, 2, 1, 3, 4)
    forcing = torch.arange(4.0)[:, None, None, None].expand(1, 4, 1, 3, 4)
    seen = [model.network.given[1][0, :, 0, 0].tolist() for _ in model.unroll(state, 0, 2, forcing)]
    assert seen == [[0, 1, 2], [1, 2, 3]]
    with pytest.raises(WeatherZooError, match="forcings at 5 times"):
        next(model.unroll(state, 0, 3, forcing))
    with pytest.raises(WeatherZooError, match=r"model\.forcing\(data, time\)"):
        model(state, 0)


def test_sunlight_needs_no_data():
    model = make(task_of(12, ("msl",), forcing=(SUN,)))
    model(torch.ones(1, 1, 1, 3, 4), "2026-03-21T00")
    midnight, noon = model.network.given[1][0, :, 1, 0]  # on the equator at Greenwich
    assert midnight == 0
    assert noon == pytest.approx(1361 * 3600, rel=0.03)
