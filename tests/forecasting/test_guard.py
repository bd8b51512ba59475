"""A forecast stops where it could no longer be read as input."""

import numpy as np
import pytest
import torch
import xarray as xr

from tests.forecasting.fakes import START, T2M, Fake, make_data, make_task
from weatherzoo import WeatherZooError, evaluate, rollout
from weatherzoo.domain.grid import Grid
from weatherzoo.forecasting import guard


def heating(grid, change=50):
    """One cell of t2m changes by so many K a step."""

    def rule(state, _):
        result = state[:, -1].clone()
        result[:, 1, 2, 3] += change
        return result

    return Fake(rule=rule, grid=grid)


@pytest.mark.parametrize("large", [1, 10**6])
@pytest.mark.parametrize(("change", "lead"), [(50, 12), (-50, 18)])
def test_it_stops_at_the_first_lead_past_a_limit(tmp_path, monkeypatch, large, change, lead):
    monkeypatch.setattr(guard, "LARGE_MAP_CELLS", large)
    model, out = heating(Grid.globe(5, 8), change), tmp_path / "f.nc"
    with pytest.raises(WeatherZooError, match=f"unphysical at a lead of {lead} h, in t2m.*allow_"):
        rollout(model, make_data(), START, lead="24h", members=2, perturbation=0, out=out)
    assert not out.exists()
    assert xr.load_dataset(tmp_path / "f.incomplete.nc")[T2M].shape[1] == lead // 6
    with pytest.raises(WeatherZooError, match="unphysical"):
        evaluate(model, make_data(), START, lead="24h")


def test_it_may_be_allowed_which_is_recorded_and_said_once(caplog):
    model = heating(Grid.globe(5, 8))
    forecast = rollout(model, make_data(), START, lead="24h", allow_unphysical=True)
    assert forecast[T2M].max() > 480 and "limits" in forecast.unphysical
    assert caplog.text.count("turned unphysical") == 1
    assert "unphysical" not in rollout(model, make_data(), START, lead="6h").attrs


def test_an_intervention_at_the_last_step_is_checked_too():
    with pytest.raises(WeatherZooError, match="unphysical at a lead of 6 h"):
        rollout(Fake(), make_data(), START, lead="6h", intervene=lambda state, _: state + 200)


def test_slightly_negative_humidity_is_sound():
    data = make_data().assign(q=lambda data: data.temperature * 0 + 1e-4)
    task = make_task(surface=(), upper=("specific_humidity",))
    model = Fake(task, rule=lambda state, _: torch.full_like(state[:, 0], -2e-3))
    assert np.allclose(rollout(model, data, lead="6h").specific_humidity[:, 1], -2e-3)
