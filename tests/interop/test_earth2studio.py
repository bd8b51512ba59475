"""The tensor protocol, which needs no Earth2Studio, and with it what both protocols share."""

from collections import OrderedDict
from importlib.util import find_spec
from itertools import islice

import numpy as np
import pytest
import torch

import weatherzoo
from tests.interop.prognostics import (
    DATA,
    HOUR,
    NAMES,
    TIMES,
    assert_is_rollout,
    data_of_every_kind,
    frozen_export,
    make_model,
    stacked,
    stacked_kinds,
    with_every_kind,
)
from weatherzoo import WeatherZooError, open_era5
from weatherzoo.domain.task import Channel
from weatherzoo.forecaster.checkpoint import save_checkpoint
from weatherzoo.interop.earth2studio.stepper import variable_name
from weatherzoo.interop.earth2studio.tensors import TensorPrognostic


def start(hours=(-6, 0)):
    leads = np.array(hours) * HOUR
    x = torch.tensor(np.stack([stacked(DATA).sel(time=time + leads) for time in TIMES]))
    grid = {"lat": DATA.latitude.values, "lon": DATA.longitude.values}
    return x, OrderedDict(time=TIMES, lead_time=leads, variable=np.array(NAMES), **grid)


@pytest.mark.parametrize(
    ("name", "step", "hours"), [("pangu", 6, [0]), ("fengwu", 6, [-6, 0]), ("pangu", 12, [-12, 0])]
)
def test_the_iterator_is_the_rollout(name, step, hours):
    model = make_model(name, len(hours), step)
    prognostic = TensorPrognostic(model).to("cpu")
    assert (prognostic.input_coords()["lead_time"] / HOUR).tolist() == hours
    states, coords = zip(*islice(prognostic.create_iterator(*start(hours)), 4), strict=True)
    assert [(one["lead_time"] / HOUR).tolist() for one in coords] == [[step * n] for n in range(4)]
    assert_is_rollout(torch.cat(states, 1).numpy(), model, 3)
    assert torch.equal(prognostic(*start(hours))[0], states[1])


@pytest.mark.parametrize("axis", [0, 1])
def test_each_member_keeps_its_own_state_and_time(axis):
    prognostic, (x, coords) = TensorPrognostic(make_model()), start()
    members = [x, x * 1.001]
    axes = list(coords.items())
    axes.insert(axis, ("ensemble", np.arange(2)))
    together, output = prognostic(torch.stack(members, axis), OrderedDict(axes))
    apart = torch.stack([prognostic(member, coords)[0] for member in members], axis)
    torch.testing.assert_close(together, apart, rtol=1e-6, atol=1e-4)
    assert list(output) == [name for name, _ in axes]


def test_the_hooks_reach_the_next_step():
    prognostic, (x, coords) = TensorPrognostic(make_model(frames=1)), start([0])
    prognostic.front_hook = lambda x, coords: (x + 1, coords)
    prognostic.rear_hook = lambda x, coords: (x + 2, coords)
    for state, _ in islice(prognostic.create_iterator(x, coords), 1, 3):
        x, coords = prognostic(x + 1, coords)
        x = x + 2
        assert torch.equal(state, x)


def start_of_every_kind(prognostic):
    coords = OrderedDict(prognostic.input_coords(), batch=np.arange(2), time=DATA.time.values[1:2])
    assert coords["variable"].tolist() == ["msl", "sst", "z500", "t850"]
    frames = stacked_kinds(data_of_every_kind()).isel(time=[0, 1])
    return torch.tensor(frames.values).expand(2, 1, -1, -1, -1, -1), coords


def test_every_kind_of_variable_gives_the_rollout():
    model, data = with_every_kind(), data_of_every_kind()
    with pytest.raises(WeatherZooError, match="siconc cannot be computed"):
        TensorPrognostic(model)
    prognostic = TensorPrognostic(model, open_era5(data))
    steps = islice(prognostic.create_iterator(*start_of_every_kind(prognostic)), 3)
    states, coords = zip(*steps, strict=True)
    expected = stacked_kinds(weatherzoo.rollout(model, data, DATA.time.values[1], lead="12h"))
    assert coords[0]["variable"].tolist() == expected["variable"].values.tolist()
    np.testing.assert_allclose(torch.cat(states, 2)[0], expected, rtol=1e-5, atol=1e-8)


def test_an_ensemble_model_draws_noise_for_each_member_from_the_seed():
    prognostic = TensorPrognostic(with_every_kind(noise=4), open_era5(data_of_every_kind()))
    x, coords = start_of_every_kind(prognostic)
    pressures = []
    for seed in 1, 1, None, 2:
        if seed:
            prognostic.set_rng(seed)
        pressures.append(prognostic(x, coords)[0][:, 0, 0, 0])
    assert torch.equal(*pressures[:2]) and not torch.equal(*pressures[0])
    assert not any(torch.equal(pressures[0], other) for other in pressures[2:])


def test_an_onnx_file():
    model = frozen_export()
    prognostic = TensorPrognostic(model).to("cpu")
    coords = OrderedDict(prognostic.input_coords(), batch=np.arange(1), time=TIMES)
    mean = torch.tensor(model.statistics.mean)[:, None, None]
    x = mean.expand(*map(len, coords.values()))
    seconds = torch.tensor([1_577_880_000, 1_577_901_600])
    assert torch.equal(prognostic(x, coords)[0][0, :, 0], model(x[0], seconds))


def test_winds_at_a_height_are_not_taken_for_those_at_a_pressure():
    channels = [("10m_v_component_of_wind",), ("u100",), ("u_component_of_wind", 10.0), ("t2m",)]
    assert [variable_name(Channel(*one)) for one in channels] == ["v10m", "u100m", "u10", "t2m"]


def test_a_box_across_the_meridian_has_the_sources_longitudes():
    data = DATA.assign_coords(longitude=350.0 + np.arange(22))
    longitude = TensorPrognostic(make_model(data=data)).input_coords()["lon"]
    assert longitude.tolist() == [*range(350, 360), *range(12)]


def change(axis, how):
    return lambda x, coords: (x, OrderedDict(coords, **{axis: how(coords[axis])}))


def scale(channel, factor):
    factors = torch.tensor([factor if name == channel else 1 for name in NAMES])
    return lambda x, coords: (x * factors[:, None, None], coords)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (change("lat", np.flip), r"lat\[0\] is -90.0, but the model needs 90.0"),
        (change("lon", lambda lon: lon - 180), r"lon\[0\] is -180.0"),
        (change("lon", lambda lon: lon[::2]), "lon has 11 values, but the model needs 22"),
        (change("variable", np.flip), r"variable\[0\] is z850, but the model needs msl"),
        (change("lead_time", np.flip), r"lead_time\[0\] is 0.0 h, but the model needs -12.0 h"),
        (change("lead_time", lambda leads: leads / HOUR), "must hold timedeltas"),
        (change("time", lambda _: np.arange(2)), "needs a coordinate `time`"),
        (lambda x, coords: (x[0], OrderedDict([*coords.items()][1:])), "needs a coordinate `time`"),
        (lambda x, coords: (x, OrderedDict(reversed(coords.items()))), "must end in"),
        (lambda x, coords: (x.mT, coords), "but its coordinates have"),
        (lambda x, coords: (x[..., np.arange(22).clip(max=10)], coords), "from -180 to 180"),
        (scale("msl", 0.01), "msl .* at 2020-01-01T06:00 .* hPa"),
        (scale("z500", np.nan), "z500 .* has NaN"),
        (scale("msl", 0.86), "far outside what the model was trained on"),
    ],
)
def test_a_mismatch_is_refused(mistake, message):
    prognostic = TensorPrognostic(make_model())
    for run in (prognostic, lambda *given: next(prognostic.create_iterator(*given))):
        with pytest.raises(WeatherZooError, match=message):
            run(*mistake(*start()))


def test_a_forecast_that_turns_non_finite_stops():
    model = make_model()
    model.change_std[0] = np.inf
    with pytest.raises(WeatherZooError, match="non-finite in the step from 2020-01-01T12"):
        TensorPrognostic(model)(*start())


@pytest.mark.skipif(find_spec("earth2studio") is not None, reason="Earth2Studio is installed")
def test_what_is_missing_is_named():
    with pytest.raises(WeatherZooError, match="pip install earth2studio"):
        weatherzoo.to_earth2studio(make_model())


def test_a_path_is_loaded(monkeypatch, tmp_path):
    monkeypatch.setattr("weatherzoo.interop.earth2studio.version", lambda _: "0.19.0")
    save_checkpoint(model := make_model(), path := tmp_path / "model.safetensors")
    actual, expected = (weatherzoo.to_earth2studio(one)(*start())[0] for one in (path, model))
    assert torch.equal(actual, expected)
