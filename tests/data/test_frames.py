import pickle

import numpy as np
import pytest
import xarray as xr

from tests.data.weather import HOUR, MSL, ORO, T2M, TASK, save, weather, write_grib
from tests.tasks import changed
from weatherzoo import WeatherZooError
from weatherzoo.data.assembly.era5 import open_era5
from weatherzoo.data.frames import Frames
from weatherzoo.data.plausibility import check_range
from weatherzoo.domain.grid import Grid

TRUE = weather()
TIMES = TRUE.time.values


def channels(data):
    upper = [
        data[name].sel(level=p) for name in ("geopotential", "temperature") for p in (500, 850)
    ]
    return np.stack([data[MSL], data[T2M], *upper], 1)


def refusal(action, *arguments):
    with pytest.raises(WeatherZooError) as caught:
        action(*arguments)
    return str(caught.value)


def test_channels_come_in_the_tasks_order_at_the_times_asked():
    frames = Frames(open_era5(TRUE.isel(level=[2, 0, 1])), TASK)
    state = frames.read(TIMES[[3, 0, 3]])
    assert state.dtype == np.float32 and frames.members is None
    np.testing.assert_array_equal(state, channels(TRUE)[[3, 0, 3]])
    np.testing.assert_array_equal(frames.static(), TRUE[ORO].values[None])


def test_only_the_maps_that_are_needed_are_read(tmp_path, reads):
    for day in range(1, 6):
        save(weather(start=f"2020-01-0{day}"), tmp_path / f"{day}.nc")
    frames = Frames(open_era5(tmp_path), TASK)
    assert (len(frames.times), reads) == (20, [])
    frames.read(frames.times[9:11])
    assert reads == [(MSL, 2), (T2M, 2), ("geopotential", 4), ("temperature", 4)]


def test_frames_can_be_sent_to_a_worker(tmp_path, monkeypatch):
    save(TRUE.isel(time=[0]), tmp_path / "a.nc")
    save(TRUE.isel(time=[1]), tmp_path / "b.zarr")
    write_grib(TRUE.isel(time=[2]), tmp_path / "c.grib")
    monkeypatch.chdir(tmp_path)
    frames = Frames(open_era5("."), TASK, Grid.globe(3, 4), regrid=True)
    sent = pickle.dumps(frames)
    monkeypatch.chdir(tmp_path.parent)
    np.testing.assert_array_equal(pickle.loads(sent).read(TIMES[:3]), frames.read(TIMES[:3]))


def test_members_are_chosen_by_number():
    data = xr.concat([TRUE[list(TASK.surface + TASK.upper)] + n for n in (0, 1)], "number")
    frames = Frames(open_era5(data.assign_coords(number=[5, 1])), TASK)
    assert frames.members.tolist() == [1, 5]
    np.testing.assert_array_equal(frames.read(TIMES, 1), channels(TRUE) + 1)
    assert "Choose one of its members, [1, 5]" in refusal(frames.read, TIMES)


def test_one_message_has_all_that_is_missing():
    data = open_era5(TRUE.drop_vars([T2M, "temperature"]).sel(level=[250, 500]))
    message = refusal(Frames, data, TASK, Grid.globe(7, 12))
    for part in (
        "Missing surface variables: 2m_temperature (t2m)",
        "Missing upper-air variables: temperature (t)",
        "Missing levels of geopotential (z): 850 hPa. The data has 250, 500 hPa",
        "geopotential, specific_humidity (upper-air)",
        "5 × 8 global",
        "7 × 12 global",
        "regrid=True",
    ):
        assert part in message


def test_a_shifted_grid_of_the_same_size_is_another_grid():
    data = open_era5(weather(longitude=10 + 45.0 * np.arange(8)))
    assert "regrid=True" in refusal(Frames, data, TASK, Grid.of(TRUE))


def test_static_fields_are_needed_only_when_asked_for():
    frames = Frames(open_era5(TRUE.drop_vars(ORO)), TASK)
    assert f"Missing static fields: {ORO}" in refusal(frames.static)


AGAIN = {
    "as opened": lambda data: data,
    "loaded and opened again": lambda data: open_era5(data.load()),
    "cut and opened again": lambda data: open_era5(data.sel(level=[850, 500])),
}


@pytest.mark.parametrize("again", AGAIN)
def test_a_variable_with_fewer_levels_is_missing_there(again, caplog):
    data = open_era5(TRUE.drop_vars("temperature"), TRUE.temperature.sel(level=[250, 500]))
    assert "Missing levels of temperature (t): 850 hPa" in refusal(Frames, AGAIN[again](data), TASK)
    assert caplog.text.count("levels or members: t.") == 1


@pytest.mark.parametrize("again", AGAIN)
def test_a_variable_with_fewer_times_is_missing_there(again):
    data = open_era5(TRUE.drop_vars(MSL), TRUE[MSL][[0, 1, 3]])
    frames = Frames(AGAIN[again](data), TASK)
    np.testing.assert_array_equal(frames.times, TIMES[[0, 1, 3]])
    message = refusal(frames.read, TIMES)
    assert "lacks 2020-01-01T12:00" in message and f"{MSL} has 3 times" in message


def test_a_gap_in_a_level_that_is_not_needed_does_no_harm():
    data = open_era5(TRUE.sel(level=[500, 850]), TRUE.isel(time=0, level=0))
    np.testing.assert_array_equal(Frames(data, TASK).read(TIMES), channels(TRUE))


def test_variables_with_no_time_in_common():
    data = open_era5(TRUE.drop_vars(MSL).isel(time=[0]), TRUE[MSL][1:])
    assert "no time in common" in refusal(Frames, data, TASK)


def test_an_absent_time_gets_the_range_and_step():
    message = refusal(Frames(open_era5(TRUE), TASK).require, [TIMES[0] - 6 * HOUR, TIMES[0]])
    assert message == (
        "The data lacks 2019-12-31T18:00. "
        "It has 4 times from 2020-01-01T00:00 to 2020-01-01T18:00, every 6 h."
    )


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_gaps_are_counted(value):
    data = TRUE.copy(deep=True)
    data.temperature[2, 1, 0, :3] = value
    frames = Frames(open_era5(data), TASK)
    frames.read(TIMES[:2])
    expected = "t500 (temperature) at 2020-01-01T12:00 has NaN or infinity at 3 of 40 points"
    assert expected in refusal(frames.read, TIMES)


MISTAKES = [
    (MSL, lambda x: x / 100, "hPa"),
    ("temperature", lambda x: x - 273.15, "°C"),
    ("geopotential", lambda x: x / 9.80665, "height in place of geopotential"),
    ("specific_humidity", lambda x: x * 1000, "g/kg"),
]
WITH_HUMIDITY = changed(TASK, upper=(*TASK.upper, "specific_humidity"))


@pytest.mark.parametrize(("name", "mistake", "unit"), MISTAKES)
def test_impossible_values_get_the_likely_unit(name, mistake, unit):
    frames = Frames(open_era5(TRUE.assign({name: mistake(TRUE[name])})), WITH_HUMIDITY)
    message = refusal(frames.read, TIMES)
    assert name in message and "physical limits" in message and unit in message


@pytest.mark.parametrize(("name", "mistake", "unit"), MISTAKES)
def test_values_unlike_the_training_data_get_the_likely_unit(name, mistake, unit):
    state = Frames(open_era5(TRUE), WITH_HUMIDITY).read(TIMES)
    mean, std = state.mean((0, 2, 3)), state.std((0, 2, 3))
    check_range(state + 4 * std[:, None, None], WITH_HUMIDITY.channels, mean, std)
    index = [channel.variable for channel in WITH_HUMIDITY.channels].index(name)
    state[1, index] = mistake(state[1, index])
    message = refusal(check_range, state, WITH_HUMIDITY.channels, mean, std)
    assert name in message and unit in message and message.count("\n") == 1
    assert f"trained on about {float(mean[index]) - 3 * float(std[index]):.6g}" in message


def test_humidity_that_is_a_hundred_times_too_low():
    """As when it is derived from relative humidity that was a fraction and did not say so."""
    state = Frames(open_era5(TRUE), WITH_HUMIDITY).read(TIMES)
    mean, std = state.mean((0, 2, 3)), state.std((0, 2, 3))
    state[:, -1] /= 100
    assert "q850" in refusal(check_range, state, WITH_HUMIDITY.channels, mean, std)


def test_a_time_may_be_read_twice():
    order = [1, 0, 0, 1]
    assert np.array_equal(Frames(open_era5(TRUE), TASK).read(TIMES[order]), channels(TRUE)[order])
    twice = open_era5(TRUE).temperature.isel(time=order, level=[1, 1])
    assert np.array_equal(twice, TRUE.temperature.isel(time=order, level=[1, 1]))


def test_a_file_with_strings_may_be_open_several_times(tmp_path):
    path = tmp_path / "cds.nc"
    TRUE.assign_coords(expver=("time", ["0001"] * len(TIMES))).to_netcdf(path)
    first = open_era5(path)
    for _ in range(4):
        for data in (first, open_era5(path)):
            assert np.array_equal(data[MSL], TRUE[MSL])
