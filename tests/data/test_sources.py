"""Which files a folder or a pattern stands for."""

import gzip
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.data.weather import MSL, assert_same, save, weather
from weatherzoo import WeatherZooError
from weatherzoo.data.era5 import open_era5
from weatherzoo.runtime.files import check_output

FIXTURES = Path(__file__).parents[1] / "fixtures"
TRUE = weather()[[MSL]]


@pytest.fixture
def folder(tmp_path):
    """Weather beside a forecast and a climatology, as the first release wrote them."""
    (folder := tmp_path / "era5").mkdir()
    save(TRUE, folder / "msl.nc")
    shutil.copy(FIXTURES / "forecast_v1.nc", folder / "forecast.nc")
    shutil.copy(FIXTURES / "climatology_v1.nc", folder / "climate.nc")
    (folder / "track.csv").write_text("init,time\n")
    return folder


@pytest.mark.parametrize("pattern", ["", "*.nc", "*"])
def test_our_own_outputs_are_left_out_with_a_notice(folder, pattern, caplog):
    assert_same(open_era5(folder / pattern), TRUE)
    assert "forecast.nc is weatherzoo's own" in caplog.text and "climate.nc is" in caplog.text


def test_a_forecast_that_is_named_is_read(folder):
    named = open_era5(forecast := folder / "forecast.nc")
    assert named.sizes["time"] > 1
    (folder / "msl.nc").unlink()
    assert open_era5(folder, forecast).sizes == named.sizes
    with pytest.raises(WeatherZooError, match="only weatherzoo's own output"):
        open_era5(folder)


@pytest.mark.parametrize("name", [".unfinished-a1/f.nc", ".b.nc.fetching/data.nc", "b.nc.part"])
def test_drafts_are_left_out_with_a_notice(folder, name, caplog):
    (folder / name).parent.mkdir(exist_ok=True)
    save(weather(start="2021-01-01"), folder / name)
    assert_same(open_era5(folder), TRUE)
    assert name.split("/")[0] in caplog.text


def test_files_are_known_by_their_content_and_none_is_skipped_in_silence(tmp_path, caplog):
    save(TRUE.isel(time=[0, 1]), tmp_path / "a.nc")
    second = save(TRUE.isel(time=[2, 3]), tmp_path / "era5_0.25_b")
    (tmp_path / "c.nc.gz").write_bytes(gzip.compress(second.read_bytes()))
    assert_same(open_era5(tmp_path), TRUE)
    assert "c.nc.gz seems to be compressed" in caplog.text


@pytest.mark.parametrize(
    "pattern", ["era [2020]/*.nc", "era [2020]/[ab]*.nc", "era*/a [1]*", "*[2020]/*.nc"]
)
def test_brackets_in_a_pattern(tmp_path, monkeypatch, pattern):
    (tmp_path / "era [2020]").mkdir()
    save(TRUE, tmp_path / "era [2020]/a [1].nc")
    monkeypatch.chdir(tmp_path)
    assert_same(open_era5(pattern), TRUE)


def test_an_open_dataset_knows_its_files(folder):
    opened = open_era5(open_era5(folder).isel(time=[0]))
    with pytest.raises(WeatherZooError, match="input"):
        check_output(folder / "msl.nc", True, [opened])


def test_an_unpacked_zip_is_removed_when_the_command_is_terminated(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(save(TRUE, tmp_path / "a.nc"), "a.nc")
    (scratch := tmp_path / "scratch").mkdir()
    program = f"""
import os, signal, tempfile
from weatherzoo.cli import inspection, main
tempfile.tempdir = {str(scratch)!r}
def stop(data):
    print(os.listdir(tempfile.tempdir), flush=True)
    signal.raise_signal(signal.SIGTERM)
inspection.describe_data = stop
main(["inspect", {str(tmp_path / "a.zip")!r}])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "weatherzoo-" in done.stdout and done.returncode == 128 + signal.SIGTERM
    assert not list(scratch.iterdir())
