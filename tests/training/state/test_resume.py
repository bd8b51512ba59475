import errno
import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open

from tests.training.helpers import (
    REPLAY,
    assert_ends_as_unbroken,
    assert_same_run,
    atmosphere,
    before_step,
    rows,
)
from weatherzoo.forecaster.checkpoint import read_card

SHORT = ["training.steps=2", "training.batch_size=1"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_stops(train, tmp_path, monkeypatch, number):
    handler, settings = signal.getsignal(number), ["training.multi_step={0.7: 2}"]
    train(*settings, out="whole")
    before_step(monkeypatch, 3, lambda _: signal.raise_signal(number))
    assert "after step 3" in train(*settings, status=128 + number).err
    assert read_card(tmp_path / "run").origin["steps"] == "3 of 6"
    assert signal.getsignal(number) is handler
    assert "Resuming after step 3" in train(*settings, "--resume").err
    assert_same_run(tmp_path / "run", tmp_path / "whole")


@pytest.mark.parametrize("name", ["resume", "model", "best", "entry-13"])
def test_a_full_disk_leaves_a_state_to_resume(train, tmp_path, monkeypatch, name):
    settings, replace = [*REPLAY, "training.steps=4"], Path.replace

    def full(draft, target):
        if target.stem == name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(draft, target)

    train(*settings, out="whole")
    before_step(monkeypatch, 3, lambda _: monkeypatch.setattr(Path, "replace", full))
    error = train(*settings, status=2).err
    assert "No space left" in error and "last good checkpoint" in error
    monkeypatch.undo()
    train(*settings, "--resume")
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_a_second_ctrl_c_stops_at_once(train, tmp_path, monkeypatch):
    before_step(monkeypatch, 3, lambda _: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    train(status=130)
    assert read_card(tmp_path / "run").origin["steps"] == "2 of 6"


def test_a_loss_that_is_not_finite_stops_the_run(train, tmp_path, monkeypatch):
    before_step(monkeypatch, 4, lambda model: next(model.parameters()).data.fill_(torch.inf))
    error = train(status=2).err
    assert "not finite at step 4" in error and "checkpoint is of step 2" in error
    assert read_card(tmp_path / "run").origin["steps"] == "2 of 6"
    train("--resume")
    assert [row["step"] for row in rows(tmp_path / "run")] == list("123456")


def test_resuming_names_what_has_changed(train, tmp_path):
    train(*SHORT, "--resume")  # with nothing saved, it starts afresh
    error = train(*SHORT, "--resume", "model.dim=16", "training.seed=1", status=2).err
    assert "model.dim was 8, and is now 16" in error and "training.seed was 0" in error
    atmosphere().drop_isel(time=9).to_netcdf(tmp_path / "fewer.nc")
    assert "other times" in train(*SHORT, "--resume", tmp_path / "fewer.nc", status=2).err
    atmosphere().to_netcdf(tmp_path / "moved.nc")
    train(*SHORT, "--resume", tmp_path / "moved.nc", "data.workers=1")


def test_a_fine_tuning_resumes_without_its_source(train, tmp_path, monkeypatch):
    train(*SHORT, out="base")
    start = [*SHORT, "--from", tmp_path / "base"]
    train(*start, out="whole")
    before_step(monkeypatch, 1, lambda _: signal.raise_signal(signal.SIGTERM))
    train(*start, status=143)
    assert (
        "start_from"
        in train(*SHORT, "--from", tmp_path / "whole", "--resume", out="base", status=2).err
    )
    (tmp_path / "base/model.safetensors").unlink()
    train(*start, "--resume")
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_nothing_is_replaced_unasked(train, tmp_path):
    run = tmp_path / "run"
    train(*SHORT, *REPLAY)
    assert "--overwrite" in train(*SHORT, status=2).err
    (run / "resume.safetensors").write_bytes(b"cut short")
    assert "damaged" in train(*SHORT, "--resume", status=2).err
    (run / "resume.safetensors").unlink()
    assert "cannot resume" in train(*SHORT, "--resume", status=2).err

    (run / "forecast.nc").write_text("mine")
    (run / "replay/notes.txt").write_text("mine")
    train(*SHORT, "--overwrite")
    assert [file.name for file in (run / "replay").iterdir()] == ["notes.txt"]
    assert (run / "forecast.nc").read_text() == "mine" and len(rows(run)) == 2


@pytest.mark.parametrize(("version", "saved"), [(1, 3), (2, 2)])
def test_a_folder_of_each_format_resumes(cli, tmp_path, version, saved):
    """Each was stopped before its end; `whole.csv` has the metrics of an uninterrupted run.

    The second adapts a parent that is gone, with a forcing, noise, the CRPS and LoRA.
    """
    fixtures = shutil.copytree(Path(__file__).parents[2] / "fixtures", tmp_path / "fixtures")
    run = fixtures / f"training_v{version}"

    def stored_version():
        with safe_open(run / "resume.safetensors", "pt") as file:
            return json.loads(file.metadata()["weatherzoo_resume"])["format_version"]

    assert stored_version() == version
    result = cli("train", run / "config.yaml", "--out", run, "--resume", "--device", "cpu")
    assert f"Resuming after step {saved}" in result.err and stored_version() == 4
    assert_ends_as_unbroken(run)


def one_point(data):
    data.temperature[13, 1, 4, 4] += 0.5


def another_scale(data):
    data["mean_sea_level_pressure"] *= 1.001


def turned(data):
    data.temperature[:] = np.roll(data.temperature, 1, -1)


@pytest.mark.parametrize(
    ("change", "cache_gb", "time"),
    [(one_point, 1, "2020-01-04T06"), (another_scale, 0, "2020-01-01T00"), (turned, 0, "2020")],
)
def test_other_values_at_the_same_times_are_refused(train, tmp_path, change, cache_gb, time):
    train(*SHORT)
    change(data := atmosphere())
    data.to_netcdf(tmp_path / "other.nc")
    again = [*SHORT, "--resume", tmp_path / "other.nc", f"data.cache_gb={cache_gb}"]
    assert f"other values at {time}" in train(*again, status=2).err


def test_values_that_differ_in_their_last_bit_are_the_same(train, tmp_path):
    train(*SHORT)
    data = atmosphere()
    data.temperature[:] = np.nextafter(data.temperature.values, np.float32(999))
    data.to_netcdf(tmp_path / "other.nc")
    train(*SHORT, "--resume", tmp_path / "other.nc")


def test_an_output_inside_the_data_is_refused(train, tmp_path):
    atmosphere().to_zarr(tmp_path / "era5.zarr", zarr_format=2)
    assert "inside the input" in train(tmp_path / "era5.zarr", out="era5.zarr", status=2).err


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"weights/network.down', b'"weights/network.dawn'),
        (b'/exp_avg"', b'/exp_avf"'),
        (b'"optimizer/network.up', b'"optimizer/network.us'),
    ],
)
def test_a_damaged_name_is_refused_even_without_a_checksum(cli, tmp_path, old, new):
    run = shutil.copytree(Path(__file__).parents[2] / "fixtures/training_v1", tmp_path / "run")
    state = run / "resume.safetensors"
    state.write_bytes(state.read_bytes().replace(old, new, 1))
    result = cli("train", run / "config.yaml", "--out", run, "--resume", "--device", "cpu")
    assert result.status == 2 and "resume.safetensors is damaged" in result.err


def test_a_flipped_bit_is_refused(train, tmp_path):
    train(*SHORT)
    state = tmp_path / "run/resume.safetensors"
    whole = state.read_bytes()
    for place in (len(whole) - 4, whole.index(b'best_step\\":') + 12):
        state.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        assert "resume.safetensors is damaged" in train(*SHORT, "--resume", status=2).err
