import shutil
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import xarray as xr

import weatherzoo
from tests.forecasting.fakes import HOUR, START, T2M, Fake, failing_at, make_data
from tests.runtime.disks import disk_of
from weatherzoo import WeatherZooError, rollout
from weatherzoo.domain.grid import Grid
from weatherzoo.forecasting import batches
from weatherzoo.forecasting.output import delivery
from weatherzoo.forecasting.output.files import ForecastFiles

DATA = make_data()
FORMATS = pytest.mark.parametrize("suffix", [".nc", ".zarr"])


@FORMATS
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("members", [None, 3])
def test_the_file_is_the_forecast_in_memory(tmp_path, suffix, members):
    path = tmp_path / "prévision du jour" / f"a{suffix}"
    options = {"init": "2020-01-01/2020-01-01T06/6h", "lead": "12h", "members": members}
    rollout(Fake(), DATA, out=path, **options).close()
    with xr.open_dataset(path) as stored:
        xr.testing.assert_identical(stored, rollout(Fake(), DATA, **options))
        assert stored.prediction_timedelta.values[-1] == 12 * HOUR
        assert stored.geopotential.dtype == np.float32
        assert stored.geopotential.units == "m2 s-2"
        assert (stored.model, stored.source) == ("fake", f"weatherzoo {weatherzoo.__version__}")
    assert list(path.parent.iterdir()) == [path]


@FORMATS
def test_a_file_is_replaced_only_on_request_and_only_by_a_whole_one(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    rollout(Fake(), DATA, lead="6h", out=path).close()
    with pytest.raises(WeatherZooError, match="overwrite=True"):
        rollout(Fake(), DATA, lead="12h", out=path)
    with pytest.raises(ZeroDivisionError):
        rollout(Fake(rule=lambda *_: 1 / 0), DATA, lead="12h", out=path, overwrite=True)
    assert list(tmp_path.iterdir()) == [path]
    with xr.open_dataset(path) as stored:
        assert stored.sizes["prediction_timedelta"] == 2
    with rollout(Fake(), DATA, lead="12h", out=path, overwrite=True) as stored:
        assert stored.sizes["prediction_timedelta"] == 3


@FORMATS
def test_a_rollout_that_blows_up_keeps_its_earlier_steps(tmp_path, suffix):
    for name in ("a.incomplete", "a.incomplete-2"):
        with pytest.raises(WeatherZooError, match=f"lead of 18 h, in t2m.*{name}{suffix}"):
            rollout(failing_at(12), DATA, START, lead="2d", out=tmp_path / f"a{suffix}")
    assert len(list(tmp_path.iterdir())) == 2
    with xr.open_dataset(tmp_path / f"a.incomplete{suffix}") as kept:
        xr.testing.assert_equal(kept, rollout(Fake(), DATA, START, lead="12h"))
        assert "non-finite" in kept.incomplete


@FORMATS
def test_earlier_initial_times_are_kept_whole(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(batches, "MAX_BATCH", 1)
    with pytest.raises(WeatherZooError, match="from 2020-01-02T00:00"):
        when = "2020-01-01/2020-01-03/24h"
        rollout(failing_at(30), DATA, when, lead="12h", out=tmp_path / f"a{suffix}")
    with xr.open_dataset(tmp_path / f"a.incomplete{suffix}") as kept:
        written = kept[T2M].notnull().all(["latitude", "longitude"])
        assert written.values.tolist() == [[True, True, True], [True, True, False]]


def test_too_little_disk_is_refused_before_the_first_call(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    model = Fake()
    with pytest.raises(WeatherZooError, match=r"free space.*`variables`"):
        rollout(model, DATA, lead="6h", out=tmp_path / "a.nc")
    assert not model.calls


@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".grib2"])
def test_a_disk_that_fills_up_stops_the_steps_and_leaves_nothing(tmp_path, suffix):
    grid = Grid.globe(91, 180)
    model = Fake(grid=grid, rule=lambda state, _: state[:, 0] + torch.rand(state.shape[2:]))
    data = make_data(grid, 1)
    data[T2M] = data[T2M].clip(max=300)
    data["temperature"] = data.temperature.clip(max=300)
    with pytest.raises(WeatherZooError, match=rf"Cannot write a\{suffix}.*disk"), disk_of(60_000):
        rollout(model, data, lead="30d", out=tmp_path / f"a{suffix}")
    assert len(model.calls) < 5 and not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".grib2"])
def test_a_step_is_written_during_the_next_even_if_that_changes_its_input(
    tmp_path, monkeypatch, suffix
):
    write, called = ForecastFiles._write, threading.Event()

    def rule(state, _):
        ahead = state[:, 0] + 1
        state.zero_()
        called.set()
        return ahead

    monkeypatch.setattr(ForecastFiles, "_write", lambda *given: called.wait(30) and write(*given))
    with rollout(Fake(rule=rule), DATA, lead="1d", out=tmp_path / f"a{suffix}") as stored:
        xr.testing.assert_allclose(stored, rollout(Fake(), DATA, lead="1d"), rtol=1e-7)


@pytest.mark.parametrize(("variants", "members"), [(1, 7), (2, 5), (1, None)])
def test_batches_that_end_early_or_skip_members_fill_a_store(
    tmp_path, monkeypatch, variants, members
):
    monkeypatch.setattr(batches, "MAX_BATCH", 4)
    given = [Fake(gain=gain + 1) for gain in range(variants)], DATA, "2020-01-01/2020-01-02/6h"
    with rollout(*given, lead="6h", members=members, out=tmp_path / "a.zarr") as stored:
        xr.testing.assert_identical(stored, rollout(*given, lead="6h", members=members))


def test_netcdf_is_read_and_written_at_once_without_harm(tmp_path, monkeypatch):
    """The library is not thread-safe. The data is in our reader's hands, and then in xarray's."""
    monkeypatch.setattr(batches, "MAX_BATCH", 1)
    monkeypatch.setattr(delivery, "ROOM", 1)
    make_data(steps=24).to_netcdf(path := tmp_path / "data.nc")
    options = {"init": "2020-01-01/2020-01-06T18/6h", "lead": "6h"}
    with xr.open_dataset(path) as opened:
        for name, data in (("a{lead}.nc", path), ("b{init}.nc", opened)):
            with rollout(Fake(), data, out=tmp_path / name, **options) as stored:
                xr.testing.assert_equal(stored, rollout(Fake(), path, **options))


def test_the_layout_only_adds_attributes_to_version_1():
    with xr.open_dataset(Path(__file__).parents[2] / "fixtures" / "forecast_v1.nc") as frozen:
        fresh = rollout(Fake(), DATA, START, lead="6h")
        xr.testing.assert_equal(frozen, fresh)
        same_release = fresh.assign_attrs(source=frozen.source, format_version=1)
        assert frozen.attrs.items() <= same_release.attrs.items()
        for name, variable in frozen.variables.items():
            assert variable.attrs.items() <= fresh[name].attrs.items()
            assert variable.dtype == fresh[name].dtype
