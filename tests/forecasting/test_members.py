"""Ensembles from a model's own noise, from several checkpoints and from scaled Perlin noise."""

import numpy as np
import pytest
import xarray as xr

from tests.forecasting.fakes import START, STATISTICS, T2M, Fake, make_data, make_task
from weatherzoo import WeatherZooError, rollout
from weatherzoo.forecasting import batches

DATA = make_data()
TWO_TIMES = "2020-01-01/2020-01-01T06/6h"


class Noisy(Fake):
    """Adds its noise to every channel's map."""

    noise_shape = (5, 8)

    def step(self, state, time, forcing, noise):
        self.calls.append(len(state))
        return state[:, -1] + noise[:, None]


def test_the_noise_is_standard_normal_and_fresh_for_each_time_lead_and_member():
    field = rollout(Noisy(), DATA, TWO_TIMES, lead="4d", members=5)[T2M].values
    assert not np.ptp(field[:, 0], axis=1).any()  # no Perlin noise at the start
    noise = np.diff(field, axis=1)
    assert abs(noise.mean()) < 0.05 and abs(noise.std() - 1) < 0.05
    assert noise[:, :, 0].std() > 0.9  # member 0 is like the others
    maps = noise.reshape(-1, 40)
    assert np.abs(np.corrcoef(maps) - np.eye(len(maps))).max() < 0.8


def test_a_members_noise_follows_from_the_seed_its_number_the_time_and_the_lead(monkeypatch):
    many = rollout(Noisy(), DATA, TWO_TIMES, lead="1d", members=5, seed=3)
    monkeypatch.setattr(batches, "MAX_BATCH", 2)
    few = rollout(Noisy(), DATA, "2020-01-01T06", lead="12h", every="12h", members=3, seed=3)
    part = many.isel(time=[1], prediction_timedelta=[0, 2], number=slice(3))
    xr.testing.assert_equal(few, part)
    other = rollout(Noisy(), DATA, TWO_TIMES, lead="1d", members=5, seed=4)
    assert (other[T2M][:, 1] != many[T2M][:, 1]).mean() > 0.99
    assert many.perturbations == "The model's own noise with seed 3, in every member."


def test_a_call_never_holds_more_members_than_a_batch():
    model = Noisy()
    rollout(model, DATA, lead="6h", members=100)
    assert model.calls == [32, 32, 32, 4]


def test_one_forecast_is_the_first_member_however_it_is_asked_for():
    model = Noisy()
    single = rollout(model, DATA, TWO_TIMES, lead="12h")[T2M]
    first = rollout(model, DATA, TWO_TIMES, lead="12h", members=3)[T2M].isel(number=0, drop=True)
    xr.testing.assert_equal(single, first)
    assert single.diff("prediction_timedelta").all()
    state, time = model.inputs(DATA, TWO_TIMES)
    np.testing.assert_array_equal(model(state, time)[:, 1], first[:, 1])
    *_, last = model.unroll(state, time, 2)
    np.testing.assert_array_equal(last[:, 1], first[:, 2])


@pytest.mark.parametrize(("short", "long"), [(Noisy, Fake), (Fake, Noisy)])
def test_members_of_a_noisy_and_a_plain_model_differ_or_are_refused(short, long):
    models = [short(make_task(6)), long(make_task(12))]
    with pytest.raises(
        WeatherZooError, match=r"Only some of the models have noise.*`perturbation`"
    ):
        rollout(models, DATA, lead="24h", members=3)
    field = rollout(models, DATA, lead="24h", members=3, perturbation=0.1)[T2M][0]
    assert all(len(np.unique(maps, axis=0)) == 3 for maps in field.values)


def test_the_datas_members_get_noise_too():
    ensemble = rollout(Noisy(), DATA.expand_dims(number=[3, 5]), lead="6h")[T2M]
    assert ensemble[0, 1].diff("number").all()


@pytest.mark.parametrize("kind", [Fake, Noisy])
def test_the_perlin_noise_scales_with_its_amplitude(kind):
    def noise(model, **options):
        field = rollout(model, DATA, lead="6h", members=2, **options)[T2M][0, 0]
        return field[1] - field[0]

    usual = noise(Fake(statistics=STATISTICS))
    assert abs(usual).max() > 1
    scaled = noise(kind(statistics=STATISTICS), perturbation=0.5)
    np.testing.assert_allclose(scaled, 2.5 * usual, atol=1e-3)
    assert not noise(kind(statistics=STATISTICS), perturbation=0).any()


@pytest.mark.parametrize("name", [None, "f.nc", "f.zarr"])
def test_members_take_checkpoints_of_one_step_in_turn(tmp_path, name):
    models = [Fake(gain=1), Fake(make_task(24), gain=10), Fake(gain=2)]
    out = name and tmp_path / name
    with rollout(models, DATA, TWO_TIMES, lead="30h", members=5, out=out) as forecast:
        field = forecast[T2M].values[..., 1, 1]
    np.testing.assert_allclose(field[:, -1] - field[:, 0], [[11, 12, 11, 12, 11]] * 2, 1e-5)
    unperturbed = field[:, 0] == DATA[T2M].values[:2, 1, 1, None]
    assert unperturbed[:, :2].all()
    assert forecast.perturbations.endswith("members 0 to 1 have none.")


def test_checkpoints_alone_make_an_ensemble():
    forecast = rollout([Fake(gain=1), Fake(gain=2), Fake(gain=5)], DATA, START, lead="6h")
    assert forecast[T2M].values[0, :, :, 0, 0].tolist() == [[280] * 3, [281, 282, 285]]


@pytest.mark.parametrize(
    ("steps", "options", "message"),
    [
        ([6, 6, 6], {"members": 2}, "3 checkpoints.*not 2"),
        ([6, 6, 6, 24, 24], {}, "2 models of 24 h, but 3"),
        ([6], {"perturbation": 0.1}, "needs `members`"),
        ([6], {"members": 2, "perturbation": float("nan")}, "from 0 to 10"),
    ],
)
def test_refusals(steps, options, message):
    with pytest.raises(WeatherZooError, match=message):
        rollout([Fake(make_task(step)) for step in steps], DATA, lead="6h", **options)
