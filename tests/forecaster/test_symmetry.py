"""An ensemble's members each view the globe in their own way."""

import numpy as np
import pytest
import torch

import weatherzoo
from tests.tasks import task_of
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel
from weatherzoo.forecaster.base import Statistics
from weatherzoo.forecaster.card import Card
from weatherzoo.forecaster.symmetry import GlobeView
from weatherzoo.forecaster.torch_forecaster import TorchForecaster

NORTHWARD = "10m_v_component_of_wind"
GRID = Grid.globe(3, 4)
MARK = np.arange(12, dtype=np.float32).reshape(3, 4) / 10
SIGNS = np.array([1, -1])[:, None, None]


@weatherzoo.register_model("marker")
class Marker(weatherzoo.models.Network):
    """Predicts the same map whatever it is given, and so shows where it believes it is."""

    noise_shape = (2,)

    def __init__(self, fields):
        super().__init__(fields, log_variance=True)

    def advance(self, state, context, noise):
        self.given = state, context
        return torch.from_numpy(MARK).expand(len(state), 2, self.fields.channels, -1, -1)


def make(symmetries, task=None, climate=None):
    task = task or task_of(6, ("msl", NORTHWARD))
    model = {"name": "marker", "residual": True, "mean_state": climate is not None}
    card = Card(model=model, task=task, grid=GRID, symmetries=symmetries)
    ones = np.ones(2)
    return TorchForecaster(card, Statistics(3 * ones, 2 * ones, ones), mean_state=climate)


@pytest.mark.parametrize(
    ("symmetries", "noise", "shift", "is_mirrored"),
    [
        (("roll", "mirror"), 0, 0, False),
        (("roll", "mirror"), 2.5 / 8, 1, False),
        (("roll", "mirror"), 3.5 / 8, 1, True),
        (("roll", "mirror"), -0.5 / 8, 3, True),
        (("roll",), 3.5 / 8, 1, False),
        (("mirror",), 3.5 / 8, 0, True),
        ((), 3.5 / 8, 0, False),
    ],
)
def test_the_network_sees_the_view_and_the_forecast_comes_back(
    tmp_path, symmetries, noise, shift, is_mirrored
):
    state, climate = np.random.default_rng(0).normal(size=(2, 2, 3, 4)).astype(np.float32)
    make(symmetries, climate=climate).save(tmp_path / "model")
    model = weatherzoo.load(tmp_path / "model")
    noises = torch.tensor([[0, 1], [noise, 1]], dtype=torch.float32)
    states = torch.from_numpy(state).expand(2, 1, -1, -1, -1)
    ahead, deviation = model.with_deviation(states, 0, noise=noises)

    def mirror(maps):
        return SIGNS * maps[..., ::-1, :] if is_mirrored else maps

    for seen, maps in zip(model.network.given, (state, climate), strict=True):
        expected = (np.roll(mirror(maps), shift, -1) - 3) / 2
        np.testing.assert_allclose(seen[1].squeeze(0), expected, atol=1e-6)
    np.testing.assert_allclose(ahead[0], state + MARK, atol=1e-5)
    np.testing.assert_allclose(ahead[1], state + mirror(np.roll(MARK, -shift, -1)), atol=1e-5)
    expected = abs(mirror(np.roll(deviation[0], -shift, -1)))
    np.testing.assert_allclose(deviation[1], expected, rtol=1e-6)


def test_a_diagnostic_is_not_read_in_a_mirror_either():
    model = make(("mirror",), task_of(6, ("msl", NORTHWARD), diagnostic=(Channel(NORTHWARD),)))
    model(torch.ones(1, 1, 2, 3, 4), 0, noise=torch.tensor([[1.5 / 8, 0]]))
    assert not model.network.given[0][0, 0, 1].any()


def test_all_views_are_equally_likely():
    noise = torch.randn(80_000, 1, generator=torch.Generator().manual_seed(0))
    view = GlobeView.drawn(noise, ("roll", "mirror"), columns=4)
    counts = torch.bincount(view.shift + 4 * view.is_mirrored)
    assert counts.tolist() == pytest.approx([10_000] * 8, abs=400)  # four standard deviations
