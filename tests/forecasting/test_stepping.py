"""Forcings, diagnostics, masked fields, bounds and single channels in a rollout."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from tests.forecasting.fakes import GLOBE, HOUR, REGION, START, T2M, Fake, make_data
from tests.forecasting.kinds import DATA, LAND, SOLAR, SST, Forced, Rainy, every_kind
from tests.tasks import task_of
from weatherzoo import WeatherZooError, rollout
from weatherzoo.data.physics.solar import solar_radiation
from weatherzoo.domain.task import Channel
from weatherzoo.forecasting.rollouts import iterate

LEAD = "prediction_timedelta"


@given(st.sampled_from([(6,), (24, 6), (3, 6, 24)]), st.integers(1, 8), st.integers(1, 2))
def test_rain_is_the_sum_over_each_interval_whatever_the_models(steps, multiple, frames):
    every, models = min(steps) * multiple, [Rainy(step, frames) for step in steps]
    data = make_data(steps=1).isel(time=0, drop=True).expand_dims(time=START - np.arange(25) * HOUR)
    options = {"lead": f"{3 * every}h", "every": f"{every}h"}
    forecast = rollout(models, data, START, **options)
    rain = forecast[f"total_precipitation_{every}hr"][0, :, 0, 0]
    expected = np.arange(1, 3 * every + 1).reshape(3, every).sum(1) / 1000
    np.testing.assert_allclose(rain, [np.nan, *expected], rtol=1e-6)
    assert rain.units == "m" and f"the {every} h" in rain.comment
    without = rollout(models, data, START, variables="t2m", **options)
    xr.testing.assert_equal(forecast[T2M], without[T2M])


def test_the_short_model_runs_once_more_only_for_rain_that_is_written():
    def calls(**options):
        models = [Rainy(6), Rainy(24)]
        rollout(models, DATA, START, lead="48h", **options)
        return [len(model.calls) for model in models]

    assert calls() == [8, 2]
    assert calls(variables="t2m") == [6, 2]
    assert calls(every="24h", variables="tp") == [0, 2]


def test_rain_over_a_shorter_last_interval_is_refused():
    with pytest.raises(WeatherZooError, match=r"each 24 h.*last interval would be 6 h"):
        rollout(Rainy(), DATA, START, lead="30h", every="24h")
    assert len(rollout(Rainy(), DATA, START, lead="30h", every="24h", variables="t2m")[LEAD]) == 3


def test_models_must_agree_on_their_rain():
    dry, last_six_hours = Fake(task_of(24, (T2M,))), Fake(replace(Rainy().task, step_hours=24))
    with pytest.raises(WeatherZooError, match="forecasts tp06"):
        rollout([Rainy(), dry], DATA, lead="24h")
    with pytest.raises(WeatherZooError, match="sums tp06 over its own step"):
        rollout([Rainy(), last_six_hours], DATA, lead="24h")


def test_rain_that_is_part_of_the_state_keeps_its_period_with_a_warning(caplog):
    name = "total_precipitation_6hr"
    data = DATA.assign({name: 0 * DATA[T2M].drop_attrs()})
    forecast = rollout(Fake(task_of(6, (name,)), gain=0.25), data, lead="24h", every="12h")
    assert forecast[name][0, :, 0, 0].values.tolist() == [0, 0.5, 1]
    assert "only the last 6 h of the 12 h" in caplog.text


def test_the_boundary_leaves_the_rain_to_the_model():
    data = make_data(REGION)
    forecast = rollout(Rainy(grid=REGION), data, START, lead="12h", every="12h", boundary=True)
    np.testing.assert_allclose(forecast.total_precipitation_12hr[0, 1], 0.078)
    np.testing.assert_array_equal(forecast[T2M][0, 1, 0], data[T2M][2, 0])


def test_each_model_gets_its_own_forcings_at_its_frames_and_its_target():
    short, long = Forced(6, 2, (SST, SOLAR)), Forced(24)
    rollout([short, long], DATA, "2020-01-01T06/2020-01-01T12/6h", lead="30h", members=2)
    sst = DATA[SST].values
    first = np.array([0, 0, 1, 1])[:, None]  # each forecast's first frame
    for call, offset in zip(short.calls, [0, 1, 2, 3, 4], strict=True):
        np.testing.assert_array_equal(call[:, :, 0], sst[first + offset + np.arange(3)])
    sun = solar_radiation(DATA.time.values[5:8], GLOBE, 1)
    np.testing.assert_array_equal(short.calls[-1][3, :, 1], sun)
    np.testing.assert_array_equal(long.calls[0][:, :, 0], sst[first + np.array([1, 5])])


def test_a_forcing_that_runs_out_is_refused_before_the_first_step():
    model = Forced()
    with pytest.raises(WeatherZooError, match=r'lacks 2020-01-03T06.*persist="sst"'):
        rollout(model, DATA, "2020-01-01/2020-01-02/24h", lead="30h")
    holed = DATA.copy(deep=True)
    holed[SST][3, 0] = np.nan
    with pytest.raises(WeatherZooError, match="2020-01-01T18"):
        iterate(model, holed, START, lead="24h")
    assert not model.calls


def test_a_persisted_forcing_keeps_the_value_of_each_initial_time():
    model = Forced(frames=2)
    forecast = rollout(model, DATA, "2020-01-02T18/2020-01-03T00/6h", lead="12h", persist="sst")
    np.testing.assert_array_equal(
        np.array(model.calls)[:, :, :, 0],
        DATA[SST].values[[[[6, 7, 7], [7, 8, 8]], [[7, 7, 7], [8, 8, 8]]]],
    )
    assert forecast.persisted == SST
    with pytest.raises(WeatherZooError, match="not 'ice'"):
        rollout(model, DATA, lead="6h", persist="sst,ice")


@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".grib2"])
def test_all_kinds_reach_every_format(tmp_path, suffix):
    if suffix == ".grib2":
        pytest.importorskip("eccodes")
    model, init = every_kind(), "2020-01-01/2020-01-01T06/6h"
    options = {"lead": "24h", "every": "12h", "members": 2}
    with rollout(model, DATA, init, out=tmp_path / f"f{suffix}", **options) as forecast:
        expected = xr.concat(iterate(model, DATA, init, **options), LEAD).transpose("time", ...)
        xr.testing.assert_allclose(forecast, expected, rtol=1e-6)
        rain = forecast.total_precipitation_12hr.values
        assert np.isnan(rain[:, 0]).all() and rain[:, 1:].min() == 0 < rain[:, 1:].max()
        assert (forecast[SST].isnull() == LAND).all()
        assert forecast[SST].units == "K"
        assert (forecast.geopotential.isnull() == (forecast.level == 850)).all()
    each = rollout(model, DATA, init, lead="24h", members=2).total_precipitation_6hr.values
    np.testing.assert_allclose(rain[:, 1:], each[:, 1::2] + each[:, 2::2], atol=1e-8)


def test_a_deviation_has_the_fields_gaps_and_none_is_given_for_a_sum():
    forecast = rollout(every_kind(), DATA, lead="6h", deviation=True)
    for name in (SST, "total_precipitation_6hr", "geopotential"):
        assert (forecast[name].isnull() == forecast[f"{name}_std"].isnull()).all()
    with pytest.raises(WeatherZooError, match="tp12 is not the result of the one step"):
        rollout(every_kind(), DATA, lead="12h", every="12h", deviation=True)


def test_nan_beyond_a_masked_fields_gaps_is_a_blow_up():
    class Masked(Fake):
        @property
        def mask(self):
            return {Channel(SST): LAND}

    task = task_of(6, (T2M, SST), masked=(Channel(SST),))
    assert rollout(Masked(task), DATA, lead="6h")[SST][0, 1].isnull().sum() == LAND.sum()
    with pytest.raises(WeatherZooError, match="non-finite at a lead of 6 h, in sst"):
        rollout(Masked(task, rule=lambda state, _: state[:, 0].roll(1, -1)), DATA, lead="6h")
