import weakref

import numpy as np
import pytest
import torch
import xarray as xr

from tests.forecasting.fakes import (
    HOUR,
    MSL,
    REGION,
    START,
    STATISTICS,
    T2M,
    Fake,
    make_data,
    make_task,
)
from weatherzoo import WeatherZooError, rollout
from weatherzoo.domain.grid import Grid
from weatherzoo.forecasting import batches

DATA = make_data()


def gains(forecast, name=T2M):
    """What was added since lead 0, at one point."""
    field = forecast[name][0, ..., 0, 0]
    return (field - field[0]).values.tolist()


def test_a_perfect_model_gives_the_data_at_each_valid_time(monkeypatch):
    monkeypatch.setattr(batches, "MAX_BATCH", 2)
    model = Fake()
    forecast = rollout(model, DATA, ["2020-01-01T12", "2020-01-01/2020-01-01T06/6h"], lead="1d")
    assert forecast.geopotential.dims == (
        *("time", "prediction_timedelta", "level", "latitude", "longitude"),
    )
    assert list(forecast.time.values) == list(START + HOUR * np.array([0, 6, 12]))
    assert list(forecast.prediction_timedelta.values / HOUR) == [0, 6, 12, 18, 24]
    truth = DATA.sel(time=forecast.time + forecast.prediction_timedelta)
    for name in DATA:
        assert forecast[name].dtype == np.float32
        np.testing.assert_array_equal(forecast[name], truth[name])
    assert [len(call) for call in model.calls] == [2] * 4 + [1] * 4


def test_the_clock_is_that_of_the_newest_frame():
    model = Fake(make_task(frames=2))
    rollout(model, DATA, "2020-01-01T06", lead="12h")
    assert model.calls == [[1577836800 + 6 * 3600], [1577836800 + 12 * 3600]]


def test_the_longest_model_goes_first():
    forecast = rollout([Fake(), Fake(make_task(24), gain=10)], DATA, START, lead="54h")
    assert gains(forecast) == [0, 1, 2, 3, 10, 11, 12, 13, 20, 21]


@pytest.mark.parametrize("frames", [2, 3])
def test_after_a_longer_step_a_model_goes_on_with_its_own_tendency(frames):
    """It extrapolates 1 a step. The daily model adds 10, and that is no tendency of 7 a step."""

    def extrapolate(state, _):
        return state[:, -1] + (state[:, -1] - state[:, 0]) / (frames - 1)

    models = [Fake(make_task(frames=frames), rule=extrapolate), Fake(make_task(24), gain=10)]
    forecast = rollout(models, DATA, "2020-01-01T12", lead="60h")
    assert gains(forecast) == [0, 1, 2, 3, 10, 11, 12, 13, 20, 21, 22]
    assert len(models[0].calls) == 8 + 2


def test_that_tendency_includes_what_is_done_to_the_forecast():
    """Alone, the model would gain 2, 3, 4, ... a step, as each step's forcing adds to its trend."""
    trend = Fake(make_task(frames=2), rule=lambda state, _: 2 * state[:, 1] - state[:, 0])
    options = {"lead": "30h", "intervene": lambda state, _: state + 1}
    forecast = rollout([trend, Fake(make_task(24), gain=10)], DATA, "2020-01-01T06", **options)
    assert gains(forecast) == [0, 2, 5, 9, 11, 11 + 6]


def test_models_may_order_their_channels_differently():
    ramp = torch.arange(6.0)[:, None, None]
    task = make_task(24, surface=(T2M, MSL), upper=("temperature", "geopotential"))
    first = Fake(make_task(surface=(MSL, T2M)))
    other = Fake(task, rule=lambda state, _: 2 * state[:, 0] + ramp)
    forecast = rollout([first, other], DATA, START, lead="24h", every="24h", allow_unphysical=True)
    added = forecast.isel(prediction_timedelta=1) - 2 * forecast.isel(prediction_timedelta=0)
    added = added.isel(time=0, latitude=0, longitude=0)
    assert [added[name].values.tolist() for name in task.surface + task.upper] == [
        *(0, 1, [2, 3], [4, 5])
    ]


@pytest.mark.parametrize(("frames", "most"), [(1, 2), (2, 5)])
def test_states_that_are_no_longer_needed_are_let_go(frames, most):
    made, alive = [], []

    def rule(state, _):
        alive.append(sum(storage() is not None for storage in made))
        result = state[:, -1] + 0
        made.append(weakref.ref(result.untyped_storage()))
        return result

    models = [Fake(make_task(step, frames), rule=rule) for step in (6, 24)]
    rollout(models, DATA, lead="30d")
    assert 0 < max(alive) <= most


def test_the_default_start_is_the_last_with_all_its_frames():
    gappy = DATA.isel(time=[0, 1, 2, 5])
    assert rollout(Fake(), gappy, lead="6h").time == START + 30 * HOUR
    assert rollout(Fake(make_task(frames=2)), gappy, lead="6h").time == START + 12 * HOUR


def test_an_absent_earlier_frame_is_named():
    with pytest.raises(WeatherZooError, match="2019-12-31T18"):
        rollout(Fake(make_task(frames=2)), DATA, START, lead="6h")


def test_every_initial_frame_is_checked_before_the_first_call(monkeypatch):
    monkeypatch.setattr(batches, "MAX_BATCH", 1)
    data, model = DATA.copy(deep=True), Fake()
    data[T2M][4, 1, 1] = np.nan
    with pytest.raises(WeatherZooError, match="2020-01-02T00"):
        rollout(model, data, "2020-01-01/2020-01-02/24h", lead="6h")
    assert not model.calls


def test_height_in_place_of_geopotential_is_refused():
    with pytest.raises(WeatherZooError, match="z500"):
        data = DATA.assign(geopotential=DATA.geopotential / 9.80665)
        rollout(Fake(statistics=STATISTICS), data, lead="6h")


def test_models_that_do_not_fit_together():
    odd = Fake(make_task(surface=(MSL,)), grid=REGION)
    with pytest.raises(WeatherZooError, match=r"(?s)t2m.*5 × 8.*10 × 12"):
        rollout([Fake(), odd], DATA, lead="6h")


def test_all_mistakes_come_in_one_message(tmp_path):
    with pytest.raises(WeatherZooError, match=r"(?s)\.zarr.*7 h.*'rain'.*'300'.*no rim.*t2m"):
        rollout(
            *(Fake(), DATA.drop_vars(T2M)),
            lead="7h",
            variables="z,rain",
            levels=[300],
            boundary=True,
            out=tmp_path / "forecast.txt",
        )
    assert not list(tmp_path.iterdir())


def test_a_part_equals_that_part_of_the_whole():
    whole = rollout(Fake(), DATA, lead="6h")
    part = rollout(Fake(), DATA, lead="6h", variables="MSL, z", levels="850.0", area="50,-50,0,45")
    assert list(part.longitude.values) == [315, 360, 405]
    expected = whole[[MSL, "geopotential"]].sel(
        level=[850], latitude=[45, 0], longitude=[315, 0, 45]
    )
    xr.testing.assert_equal(part, expected.assign_coords(longitude=part.longitude))
    assert "level" not in rollout(Fake(), DATA, lead="6h", variables=["t2m"]).dims


def test_another_grid_needs_regrid():
    fine = make_data(Grid.globe(9, 16))
    with pytest.raises(WeatherZooError, match="regrid=True"):
        rollout(Fake(), fine, lead="6h")
    forecast = rollout(Fake(), fine, START, lead="6h", regrid=True)
    # The field is linear in row and column, so an equatorial cell's mean is its central value.
    assert forecast[T2M][0, 0, 2, 3] == pytest.approx(float(fine[T2M][0, 4, 6]))


def test_a_regional_rollout_warns(caplog):
    forecast = rollout(Fake(grid=REGION), make_data(REGION), lead="6h")
    assert "boundary=True" in caplog.text
    assert "boundary" not in forecast.attrs


def test_the_rim_comes_from_the_data_and_flows_in(caplog):
    data = make_data(REGION)
    eastward = Fake(grid=REGION, rule=lambda state, _: state[:, 0].roll(1, -1))
    forecast = rollout(eastward, data, lead="12h", boundary=True)
    assert forecast.time == data.time[-3]
    last, truth = forecast[T2M].values[0, -1], data[T2M].values
    np.testing.assert_array_equal(last[[0, -1]], truth[-1, [0, -1]])
    np.testing.assert_array_equal(last[:, [0, -1]], truth[-1][:, [0, -1]])
    np.testing.assert_array_equal(last[1:-1, 1], truth[-2, 1:-1, 0])
    np.testing.assert_array_equal(last[1:-1, 2:-1], truth[-3, 1:-1, :-3])
    assert forecast.attrs["boundary_interior"] == "59,356,52,365"
    assert "boundary=True" not in caplog.text
    with pytest.raises(WeatherZooError, match="2020-01-03T06"):
        rollout(eastward, data, "2020-01-03", lead="6h", boundary=True)


@pytest.mark.parametrize("batch", [2, 32])
def test_each_member_of_the_data_starts_a_forecast(monkeypatch, batch):
    monkeypatch.setattr(batches, "MAX_BATCH", batch)
    data = DATA + xr.DataArray(np.float32([0, 10, 20]), {"number": [1, 4, 7]})
    forecast = rollout(Fake(), data, "2020-01-01/2020-01-01T06/6h", lead="6h")
    assert forecast.temperature.dims[:4] == ("time", "prediction_timedelta", "number", "level")
    assert list(forecast.number.values) == [1, 4, 7]
    truth = data.temperature.sel(time=forecast.time + forecast.prediction_timedelta)
    np.testing.assert_array_equal(forecast.temperature, truth.transpose(*forecast.temperature.dims))
    with pytest.raises(WeatherZooError, match="3 members of its own"):
        rollout(Fake(), data, lead="6h", members=2)


def test_a_member_depends_on_its_seed_and_time_alone(monkeypatch):
    model = Fake(statistics=STATISTICS)
    many = rollout(model, DATA, "2020-01-01/2020-01-01T06/6h", lead="6h", members=5, seed=3)
    monkeypatch.setattr(batches, "MAX_BATCH", 2)
    few = rollout(model, DATA, "2020-01-01T06", lead="6h", members=3, seed=3)
    xr.testing.assert_equal(few, many.isel(time=[1], number=slice(3)))
    control = rollout(model, DATA, "2020-01-01T06", lead="6h")
    xr.testing.assert_equal(few.sel(number=0, drop=True), control)
    other = rollout(model, DATA, "2020-01-01T06", lead="6h", members=3, seed=4)
    assert not few[T2M].sel(number=1).equals(other[T2M].sel(number=1))
    assert not few[T2M][0, 0, 1].variable.equals(few[T2M][0, 0, 2].variable)


def test_noise_is_in_normalised_units_and_the_same_in_both_frames():
    trend = Fake(
        make_task(frames=2), rule=lambda x, _: 2 * x[:, 1] - x[:, 0], statistics=STATISTICS
    )
    forecast = rollout(trend, DATA, lead="6h", members=2)
    noise = (forecast.sel(number=1) - forecast.sel(number=0)).isel(time=0)
    assert 0.03 < noise[MSL][0].std() / 1000 < 0.15
    assert 0.03 < noise[T2M][0].std() / 20 < 0.15
    np.testing.assert_allclose(noise[T2M][1], noise[T2M][0], atol=1e-3)


def test_limits():
    with pytest.raises(WeatherZooError, match="1 to 1000"):
        rollout(Fake(), DATA, lead="6h", members=1001)
    grid = Grid.globe(181, 360)
    with pytest.raises(WeatherZooError, match=r"22\.9 TB.*memory.*out=FILE"):
        rollout(Fake(grid=grid), make_data(grid, 1), lead="3660d", members=1000)
