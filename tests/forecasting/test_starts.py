"""Initial states are read once, and bad ones cost no finished work."""

import threading
import weakref
from collections import Counter

import numpy as np
import pytest
import xarray as xr

from tests.forecasting.fakes import HOUR, START, STATISTICS, T2M, Fake, make_data, make_task
from weatherzoo import WeatherZooError, iterate, rollout
from weatherzoo.data.frames import Frames
from weatherzoo.forecasting import batches, rollouts
from weatherzoo.forecasting.output import delivery, formats
from weatherzoo.forecasting.output.files import ForecastFiles

DATA = make_data()
OPTIONS = {"init": "2020-01-01T06/2020-01-02T00/6h", "lead": "12h"}
BAD = DATA.copy(deep=True)
BAD[T2M][3, 1, 1] = np.nan  # at the third of the four initial times


@pytest.fixture(autouse=True)
def large_grid(monkeypatch):
    """A batch is one forecast, and only the first is read before the first step."""
    monkeypatch.setattr(batches, "MAX_BATCH", 1)
    for module in (delivery, rollouts):
        monkeypatch.setattr(module, "ROOM", 1)


@pytest.fixture
def reads(monkeypatch):
    """How often each hour after `START` has been read."""
    hours, read = Counter(), Frames.read

    def counted(frames, times, member=None):
        hours.update(((times - START) // HOUR).tolist())
        return read(frames, times, member)

    monkeypatch.setattr(Frames, "read", counted)
    return hours


def saved(**given):
    model = Fake(statistics=STATISTICS, **given)
    model.checkpoint = "model.safetensors sha256:1"
    return model


@pytest.mark.parametrize("name", [None, "iterate", "f.nc", "f.zarr"])
def test_members_and_frames_share_one_reading_and_do_not_change_it(tmp_path, reads, name):
    model, options = saved(task=make_task(frames=2)), OPTIONS | {"members": 3}
    if name == "iterate":
        first = next(iterate(model, DATA, **options))
    else:
        forecast = rollout(model, DATA, out=name and tmp_path / name, **options)
        first = forecast.isel(prediction_timedelta=0)
    assert reads == dict.fromkeys([0, 6, 12, 18, 24], 1)
    np.testing.assert_array_equal(first[T2M].sel(number=0), DATA[T2M][1:5])
    alone = rollout(model, DATA, **options | {"init": START + 12 * HOUR})
    np.testing.assert_array_equal(first[T2M][1], alone[T2M][0, 0])


def test_the_next_state_is_read_during_the_steps_and_the_last_is_let_go(tmp_path, monkeypatch):
    read, states, begun = Frames.read, [], threading.Semaphore(0)

    def noted(*given):
        states.append(weakref.ref(values := read(*given)))
        begun.release()
        return values

    def rule(state, _):
        assert len(model.calls) == 4 or begun.acquire(timeout=30)
        assert len(states) == min(4, len(model.calls) + 1)
        assert all(one() is None for one in states[: len(model.calls)])
        return state[:, 0]

    monkeypatch.setattr(Frames, "read", noted)
    model = Fake(rule=lambda *given: (len(model.calls) > 1 or begun.acquire()) and rule(*given))
    rollout(model, DATA, OPTIONS["init"], lead="6h", out=tmp_path / "f.nc").close()
    assert len(model.calls) == 4


def test_a_forecast_in_memory_checks_all_before_the_first_step():
    with pytest.raises(WeatherZooError, match="2020-01-01T18"):
        rollout(model := Fake(), BAD, variables="msl", **OPTIONS)
    assert not model.calls


def test_so_does_any_job_whose_states_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(delivery, "ROOM", DATA.nbytes)
    with pytest.raises(WeatherZooError, match="2020-01-01T18"):
        rollout(model := Fake(), BAD, out=tmp_path / "f.nc", **OPTIONS)
    assert not model.calls and not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["f.zarr", "f.nc"])
def test_after_late_bad_data_a_job_goes_on_with_the_mended_data(tmp_path, reads, name):
    given = OPTIONS | {"out": tmp_path / name, "resume": True}
    with pytest.raises(WeatherZooError, match=r"(?s)2020-01-01T18.*Mend the data.*resume=True"):
        rollout(saved(), BAD, **given)
    with pytest.raises(WeatherZooError, match="2020-01-01T06"):
        rollout(saved(), BAD.roll(time=-2), overwrite=True, **given | {"resume": False})
    reads.clear()
    with rollout(model := saved(), DATA, **given) as forecast:
        assert len(model.calls) == 4 and reads == dict.fromkeys([6, 12, 18, 24], 1)
        xr.testing.assert_identical(forecast, rollout(saved(), DATA, **OPTIONS))
    for step in (1, 4):  # one that the first run read, and one that it did not
        other = DATA.copy(deep=True)
        other[T2M][step, 2, 2] += 0.01
        with pytest.raises(WeatherZooError, match="differs in the data's values"):
            rollout(saved(), other, **given)


def test_with_overwrite_the_parts_of_other_data_are_made_again(tmp_path):
    given = OPTIONS | {"out": tmp_path / "f.zarr", "resume": True}
    with pytest.raises(WeatherZooError, match="Mend the data"):
        rollout(saved(), BAD, **given)
    with rollout(saved(), DATA + 1, overwrite=True, **given) as forecast:
        xr.testing.assert_identical(forecast, rollout(saved(), DATA + 1, **OPTIONS))


@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".grib2"])
@pytest.mark.parametrize("has_room", [True, False])
def test_a_job_without_parts_keeps_its_forecasts(tmp_path, monkeypatch, suffix, has_room):
    def no_room(*_):
        raise WeatherZooError("Cannot write")

    if not has_room:
        monkeypatch.setattr(ForecastFiles, "fill_from", no_room)
    with pytest.raises(WeatherZooError, match=rf"(?s)2020-01-01T18.*f\.incomplete\{suffix}"):
        rollout(Fake(), BAD, out=tmp_path / f"f{suffix}", **OPTIONS)
    (path,) = tmp_path.iterdir()
    with formats.open_written(path) as kept:
        assert "NaN" in kept.incomplete and (kept.time.size == 2 or not has_room)
        expected = rollout(Fake(), DATA, **OPTIONS).isel(time=[0, 1])
        xr.testing.assert_allclose(kept.dropna("time", how="all"), expected)
