import numpy as np
import pytest
import torch

from weatherzoo import WeatherZooError
from weatherzoo.data.physics.derived import FORMULAS, can_derive, derive
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, Task, parse_channel
from weatherzoo.domain.variable_table import VARIABLES

GRID, RADIUS, G = Grid.globe(91, 180), 6371229, 9.80665
LEVELS = (300, 500, 850, 1000)
CHANNELS = Task.of(6, ["u10", "v10", "u100", "v100"], "zqtuv", LEVELS).channels
NAMES = ["ws10", "ws100", "ws850", "r850", "vo850", "d850", "thickness", "tcwv", "ivt"]
NORTH, EAST = np.deg2rad(np.meshgrid(GRID.latitude, GRID.longitude, indexing="ij"))


def state_of(**fields):
    """A field's value is a map, or a function of the level."""
    state = np.zeros((len(CHANNELS), *GRID.shape))
    for at, one in enumerate(CHANNELS):
        value = fields.get(str(one)) if one.level is None else fields.get(str(one)[0])
        state[at] = value(one.level) if callable(value) else 0 if value is None else value
    return state


def derived(name, state):
    return derive(parse_channel(name), CHANNELS, state, GRID)


def test_each_row_with_ingredients_has_a_formula():
    assert set(FORMULAS) == {one.name for one in VARIABLES if one.ingredients}


def test_values_that_are_worked_out_by_hand():
    state = state_of(u10=3, v10=-4, u=5, v=12, t=293.15, q=lambda hpa: hpa * 1e-5, z=lambda p: -p)
    water = 1e-7 * (1e5**2 - 3e4**2) / 2 / G  # the integral of q = 1e-7 p, which is linear
    # 8.5 g/kg at 850 hPa is a vapour pressure of 1155.6 Pa. At 20 °C, tables give 2339 Pa.
    expected = {"ws10": 5, "ws850": 13, "thickness": 500 / G, "tcwv": water, "ivt": 13 * water}
    for name, value in expected.items():
        np.testing.assert_allclose(derived(name, state), value, 1e-12)
    np.testing.assert_allclose(derived("r850", state), 100 * 1155.6 / 2339, 2e-3)


def test_vorticity_and_divergence_of_an_analytic_flow_poles_and_seam_included():
    # A rotation about a tilted axis, and the gradient of the potential sin(lat) + cos(lat) sin(lon)
    u = 20 * np.cos(NORTH) - 7 * np.sin(NORTH) * np.cos(EAST) + 3 * np.cos(EAST)
    v = 7 * np.sin(EAST) + 3 * (np.cos(NORTH) - np.sin(NORTH) * np.sin(EAST))
    expected = {
        "vo850": 2 * (20 * np.sin(NORTH) + 7 * np.cos(NORTH) * np.cos(EAST)),
        "d850": -6 * (np.sin(NORTH) + np.cos(NORTH) * np.sin(EAST)),
    }
    for name, value in expected.items():
        np.testing.assert_allclose(derived(name, state_of(u=u, v=v)) * RADIUS, value, atol=0.2)


@pytest.mark.parametrize("name", NAMES)
def test_tensors_give_the_same_with_finite_gradients_at_calm(name):
    noise = np.random.default_rng(0).normal(size=(2, len(CHANNELS), *GRID.shape))
    state = state_of(t=260, q=0.004) + noise * state_of(t=15, q=0.001, u=9, v=9, u10=5, z=99)
    state[1] = state_of(t=260)
    tensor = torch.tensor(state, dtype=torch.float32, requires_grad=True)
    found, expected = derived(name, tensor), derived(name, state)
    assert found.dtype == torch.float32 and found.shape == (2, *GRID.shape)
    np.testing.assert_allclose(found.detach(), expected, atol=1e-5 * abs(expected).max())
    found.sum().backward()
    assert tensor.grad.isfinite().all()
    assert derived(name, tensor.to("meta")).is_meta


@pytest.mark.parametrize("name", NAMES)
def test_gradients_are_those_of_the_values(name):
    grid, channel = Grid.globe(4, 4), parse_channel(name)
    noise = torch.rand(len(CHANNELS), 4, 4, generator=torch.Generator().manual_seed(0))
    scale = 1e7 if name in ("vo850", "d850") else 1
    state = torch.tensor(state_of(t=260)[:, :4, :4] + noise.numpy(), requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda one: scale * derive(channel, CHANNELS, one, grid), state, fast_mode=True
    )


def test_what_lacks_an_ingredient_cannot_be_derived():
    channels = Task.of(6, ["u10"], "zquv", [500]).channels
    asked = [*NAMES, "u10", "ws500", "vo500", "ws", "air"]
    found = [name for name in asked if can_derive(parse_channel(name), channels)]
    assert found == ["u10", "ws500", "vo500"]
    assert not can_derive(Channel("vorticity", 500), channels, Grid((1, 0), (0,)))
    with pytest.raises(WeatherZooError, match="tcwv cannot be derived from u10, z500"):
        derive(parse_channel("tcwv"), channels, np.zeros((5, *GRID.shape)), GRID)
