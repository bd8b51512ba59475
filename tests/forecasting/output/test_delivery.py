"""Rollouts that are shared among processes, interrupted and resumed."""

import signal
import subprocess
import sys

import pytest
import xarray as xr

from tests.forecasting.fakes import HOUR, START, T2M, Fake, make_data
from tests.forecasting.killing import killing_script
from tests.forecasting.networks import fengwu
from weatherzoo import WeatherZooError, rollout
from weatherzoo.forecasting import batches
from weatherzoo.forecasting.output.files import ForecastFiles

DATA = make_data()
OPTIONS = {"init": "2020-01-01/2020-01-01T12/6h", "lead": "12h", "members": 3}


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(batches, "MAX_BATCH", 2)


def saved(stop_after=None, digest="1"):
    """A model with a file, which is interrupted after some calls."""

    def rule(state, _):
        if stop_after is not None and len(model.calls) > stop_after:
            raise KeyboardInterrupt
        return state[:, 0] + 1

    model = Fake(rule=rule)
    model.checkpoint = f"model.safetensors sha256:{digest}"
    return model


def interrupt(out, **options):
    """Stop in the fourth of six batches."""
    with pytest.raises(KeyboardInterrupt):
        rollout(saved(stop_after=7), DATA, out=out, **OPTIONS | options)


@pytest.mark.parametrize("name", ["f.zarr", "f.nc", "f.grib2"])
def test_resuming_repeats_no_finished_batch(tmp_path, caplog, name):
    if name == "f.grib2":
        pytest.importorskip("eccodes")
    interrupt(out := tmp_path / name, resume=name != "f.zarr")
    assert not out.exists() and "resume=True" in caplog.text
    model = saved()
    with rollout(model, DATA, out=out, resume=True, **OPTIONS) as forecast:
        expected = rollout(saved(), DATA, **OPTIONS)
        xr.testing.assert_allclose(forecast, expected, rtol=1e-6 * (name == "f.grib2"), atol=0)
        assert forecast.attrs == expected.attrs
    assert len(model.calls) == 6
    assert list(tmp_path.iterdir()) == [out]
    rollout(model, DATA, out=out, resume=True, **OPTIONS).close()
    assert len(model.calls) == 6
    with pytest.raises(WeatherZooError, match="overwrite=True"):
        rollout(model, DATA, out=out, resume=True, **OPTIONS | {"seed": 1})


def test_resuming_is_refused_when_anything_that_decides_the_values_differs(tmp_path):
    interrupt(out := tmp_path / "f.zarr")
    other = DATA.copy(deep=True)
    other[T2M][0, 2, 2] += 0.01
    changes = {
        "the data's values": {"data": other},
        "the model": {"model": saved(digest="2")},
        "the precision": {"model": saved()},
        "the initial times": {"init": START + 6 * HOUR * (1 + DATA.time.dt.hour.values[:3] // 6)},
        "the leads": {"lead": "18h"},
        "the members": {"members": 4},
        "the members, seed": {"seed": 1},
        "the members, seed or perturbation": {"perturbation": 0.3},
        "the variables or levels": {"levels": 500},
        "the area": {"area": "90,0,0,90"},
    }
    changes["the precision"]["model"].precision = "bfloat16"
    for name, change in changes.items():
        with pytest.raises(WeatherZooError, match=f"differs in {name}"):
            rollout(out=out, resume=True, **{"model": saved(), "data": DATA} | OPTIONS | change)
    with pytest.raises(WeatherZooError, match="Save it first"):
        rollout(Fake(), DATA, out=out, resume=True, **OPTIONS)
    rollout(model := saved(), DATA, out=out, resume=True, **OPTIONS).close()
    assert len(model.calls) == 6


def test_finished_work_is_thrown_away_only_on_request(tmp_path):
    interrupt(out := tmp_path / "f.zarr")
    with pytest.raises(WeatherZooError, match=r"Unfinished work.*resume=True.*overwrite=True"):
        rollout(saved(), DATA, out=out, **OPTIONS)
    with rollout(saved(), DATA, out=out, overwrite=True, **OPTIONS | {"seed": 1}) as forecast:
        xr.testing.assert_identical(forecast, rollout(saved(), DATA, seed=1, **OPTIONS))
    assert list(tmp_path.iterdir()) == [out]


def test_a_second_rollout_into_the_same_store_is_refused(tmp_path):
    def rule(state, _):
        with pytest.raises(WeatherZooError, match="Another run is writing"):
            rollout(saved(), DATA, lead="6h", out=tmp_path / "f.zarr", resume=True)
        return state[:, 0]

    model = saved()
    model.rule = rule
    rollout(model, DATA, lead="6h", out=tmp_path / "f.zarr").close()
    assert model.calls


def test_a_blow_up_keeps_the_earlier_steps_and_no_draft(tmp_path):
    model = saved()
    model.rule = lambda state, _: state[:, 0] / (len(model.calls) < 4)
    with pytest.raises(WeatherZooError, match=r"non-finite.*f\.incomplete\.zarr"):
        rollout(model, DATA, out=tmp_path / "f.zarr", **OPTIONS)
    assert [path.name for path in tmp_path.iterdir()] == ["f.incomplete.zarr"]


def test_two_processes_finish_a_killed_run_with_the_values_of_one(tmp_path):
    DATA.to_netcdf(tmp_path / "data.nc")
    fengwu().save(model := tmp_path / "m.safetensors")
    (tmp_path / "command.py").write_text(killing_script(finished_parts=2))
    (DATA[[T2M]].isel(time=0) - 280).to_netcdf(bump := tmp_path / "bump.nc")
    given = OPTIONS | {"increment": bump, "tendency": bump, "nudge": "50,0,0,90"}
    options = [word for key, value in given.items() for word in (f"--{key}", str(value))]
    words = ["rollout", "data.nc", "--model", model.name, "--out", "f.zarr", "--device", "cpu"]

    def run(launcher, fatal, *more):
        command = [sys.executable, *launcher, "command.py", fatal, *words, *options, *more]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)

    assert run([], "6").returncode == -signal.SIGKILL
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    result = run(torchrun, "0", "--resume")
    assert result.returncode == 0, result.stderr
    assert "".join(sorted((tmp_path / "calls").read_text())) == "-----00001111"
    with xr.open_dataset(tmp_path / "f.zarr") as shared:
        xr.testing.assert_identical(shared, rollout(model, tmp_path / "data.nc", **given))
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("name", ["f.nc", "{init}.nc"])
def test_a_hindcast_resumes_however_it_was_started(tmp_path, name):
    whole = rollout(unbroken := saved(), DATA, **OPTIONS)
    with pytest.raises(KeyboardInterrupt):
        rollout(saved(stop_after=6), DATA, **OPTIONS, out=tmp_path / name)
    with rollout(rest := saved(), DATA, **OPTIONS, out=tmp_path / name, resume=True) as resumed:
        xr.testing.assert_equal(resumed, whole)
    assert len(rest.calls) < len(unbroken.calls)


@pytest.mark.parametrize("name", ["f.nc", "{lead}.zarr"])
def test_an_unbroken_hindcast_never_reads_its_parts_back(tmp_path, monkeypatch, name):
    monkeypatch.delattr(ForecastFiles, "fill_from")
    with rollout(saved(), DATA, **OPTIONS, out=tmp_path / name) as forecast:
        xr.testing.assert_equal(forecast, rollout(saved(), DATA, **OPTIONS))


def test_an_interrupted_hindcast_keeps_its_parts_and_no_draft(tmp_path):
    interrupt(tmp_path / "f.nc")
    kept = {path.name for path in (tmp_path / ".f.nc.resumable").iterdir()}
    assert kept == {".parts.zarr", "finished", "record.json"}
