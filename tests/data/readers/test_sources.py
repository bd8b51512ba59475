"""Which files a folder or a pattern stands for."""

import gzip
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.data.weather import MSL, assert_same, save, weather
from weatherzoo import WeatherZooError
from weatherzoo.data.assembly.era5 import open_era5
from weatherzoo.data.readers import header
from weatherzoo.runtime.files import check_output

FIXTURES = Path(__file__).parents[2] / "fixtures"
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


def test_a_forecast_that_is_named_is_read_unless_other_data_has_its_variables(folder):
    named = open_era5(forecast := folder / "forecast.nc")
    assert named.sizes["time"] > 1
    assert_same(open_era5(*sorted(folder.glob("*.nc"))), TRUE)  # as a shell expands era5/*.nc
    assert set(open_era5(forecast, weather()[["specific_humidity"]])) == {
        *named,
        "specific_humidity",
    }
    (folder / "msl.nc").unlink()
    assert open_era5(folder, forecast).sizes == named.sizes
    with pytest.raises(WeatherZooError, match="only weatherzoo's own output"):
        open_era5(folder)


@pytest.mark.parametrize("name", [".unfinished-a1/f.nc", ".b.nc.resumable/data.nc", "b.nc.part"])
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


def test_pangu_weathers_arrays_get_advice_that_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("input_upper.npy", upper := np.random.default_rng(0).random((5, 13, 3, 4), "f4"))
    np.save("input_surface.npy", surface := upper[:4, 0] + 1)
    for given in ("input_upper.npy", "."):
        with pytest.raises(WeatherZooError, match="under 'NumPy arrays'"):
            open_era5(given)
    page = (Path(__file__).parents[3] / "docs/era5.md").read_text("utf-8")
    exec(page.split("## NumPy arrays")[1].split("```python")[1].split("```")[0], {})
    data = open_era5("state.nc")
    np.testing.assert_array_equal(data.temperature.sel(level=850)[0], upper[2, 2])
    np.testing.assert_array_equal(data["2m_temperature"][0], surface[3])


def test_the_name_sample_gives_way_to_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert open_era5("sample").time[0] == np.datetime64("2026-01-31T18")
    save(TRUE, tmp_path / "sample")
    assert_same(open_era5("sample"), TRUE)


def test_an_archives_headers_are_read_again_only_when_they_change(tmp_path, monkeypatch):
    described, describe = [], header.describe_netcdf
    monkeypatch.setattr(header, "describe_netcdf", lambda at: described.append(at) or describe(at))
    monkeypatch.setattr(header, "MIN_FILES", 2)
    monkeypatch.setenv("WEATHERZOO_CACHE", str(cache := tmp_path / "cache"))
    (folder := tmp_path / "era5").mkdir()
    paths = [save(TRUE.isel(time=[at]), folder / f"{at}.nc") for at in range(4)]
    assert open_era5(folder).sizes == open_era5(folder).sizes and len(described) == 4

    later = weather(5)[[MSL]]
    save(later.isel(time=[4]), paths[0])
    assert_same(open_era5(folder), later.isel(time=slice(1, None)))
    assert described[4:] == [str(paths[0])] and sorted(folder.iterdir()) == paths

    (saved,) = cache.rglob("*.json")
    saved.write_text("[")
    assert open_era5(folder).sizes["time"] == 4
    monkeypatch.setenv("WEATHERZOO_CACHE", str(saved))  # a file, so nothing can be written there
    assert open_era5(folder).sizes["time"] == 4
