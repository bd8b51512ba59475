"""Only local stores and a loopback server are used, laid out like the public ones."""

import numpy as np
import pytest
import xarray as xr

from tests.data.weather import HOUR, MSL, ORO, TASK, assert_same, save, weather
from weatherzoo.data.era5 import open_era5
from weatherzoo.data.fetch import archive as fetch
from weatherzoo.data.fetch import stores
from weatherzoo.data.regrid import regrid
from weatherzoo.domain.grid import Grid
from weatherzoo.forecaster.card import Card, PanguConfig
from weatherzoo.forecaster.checkpoint import save_checkpoint
from weatherzoo.forecaster.torch_forecaster import TorchForecaster

TRUE = weather(24, levels=(10, 500, 850))
PERIOD = "2020-01-02/2020-01-06"
EXPECTED = TRUE.sel(time=slice("2020-01-02", "2020-01-06"), level=[500, 850])


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def choose_store(*_):
        raise AssertionError("a test must name its own source")

    monkeypatch.setattr(fetch, "choose_store", choose_store)
    monkeypatch.setattr(fetch, "RETRY_SECONDS", (0, 0))


@pytest.fixture
def store(tmp_path):
    """Like WeatherBench 2's coarse stores."""
    data = TRUE.sortby("latitude").transpose(..., "longitude", "latitude").chunk(time=8)
    return save(data, tmp_path / "wb2.zarr", zarr_format=2, consolidated=True)


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out" / "era5.zarr"


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_the_default_is_the_papers_fields(cli, store, out, suffix):
    out = out.with_suffix(suffix)
    command = ("fetch", "--time", PERIOD, "--source", store, "--out", out)
    result = cli(*command)
    assert result.status == 0
    assert_same(xr.load_dataset(out), EXPECTED, rtol=0)
    assert list(out.parent.iterdir()) == [out]
    # 3 chunks of 8 times of 11 maps, and 2 static maps, of 160 bytes; 20 times of 8 maps are kept.
    assert "download is 42.6 kB before compression, and the output 26.2 kB" in result.err
    assert "--overwrite" in cli(*command).err
    assert cli(*command, "--overwrite").status == 0


def test_for_a_config_with_two_frames(cli, store, out, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("task: {step: 12h, frames: 2, surface: [msl], upper: [t], levels: [10]}")
    result = cli("fetch", "--time", PERIOD, "--source", store, "--out", out, "--for", config)
    assert result.status == 0
    expected = TRUE[[MSL, "temperature", ORO, "land_sea_mask"]].isel(
        time=slice(2, None, 2), level=[0]
    )
    assert_same(open_era5(out), expected)


def test_for_a_model_on_a_coarser_grid(cli, store, out, tmp_path):
    sizes = PanguConfig(dim=8, heads=(1, 1, 1, 1), depths=(1, 1, 1, 1), window=(2, 2, 4))
    card = Card(model=sizes, task=TASK, grid=Grid.globe(3, 4))
    save_checkpoint(TorchForecaster(card), model := tmp_path / "model.safetensors")
    assert (
        cli("fetch", "--time", PERIOD, "--source", store, "--out", out, "--for", model).status == 0
    )
    expected = EXPECTED.drop_vars(["specific_humidity", "land_sea_mask"])
    assert_same(open_era5(out), regrid(expected, card.grid))


@pytest.mark.parametrize("declared", [True, False])
def test_a_store_whose_time_axis_runs_past_its_data(cli, tmp_path, out, declared):
    hourly = weather(72, hours=1, levels=[500])[[MSL, ORO]]
    arco = hourly.where(hourly.time.dt.day == 2).transpose("time", ...).chunk(time=1)
    if declared:
        arco.attrs = {"valid_time_start": "2020-01-02", "valid_time_stop": "2020-01-02"}
    command = ("fetch", "--source", save(arco, tmp_path / "arco.zarr"), "--out", out, "--time")
    result = cli(*command, "2020-01-02/2020-01-03")
    assert result.status == 2 and "2020-01-03T18:00" in result.err
    assert not list(out.parent.iterdir())
    assert cli(*command, "2020-01-02/2020-01-02").status == 0
    assert_same(open_era5(out), hourly.isel(time=slice(24, 48, 6)))


def test_a_hole_in_the_store_leaves_nothing_behind(cli, store, out):
    (store / "temperature" / "1.0.0.0").unlink()
    result = cli("fetch", "--time", PERIOD, "--source", store, "--out", out)
    assert result.status == 2 and "2020-01-03T00:00 has NaN" in result.err
    assert not list(out.parent.iterdir())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--time", "2021-01-01/2021-01-02"], "24 times from 2020-01-01T00:00"),
        (["--time", "2020-01-02"], "not a period"),
        (["--for", "pangu-6h"], "Missing surface variables: 10m_u_component_of_wind"),
        (["--for", "pangu-7h"], "not a model, a config or a preset"),
        (["--resolution", "2"], "0.25, 1.5, 5.625"),
        (["--out", "era5.grib"], "must end in .nc"),
    ],
)
def test_mistakes(cli, store, out, arguments, cause):
    result = cli("fetch", "--time", PERIOD, "--source", store, "--out", out, *arguments)
    assert result.status == 2 and cause in result.err
    assert not list(out.parent.iterdir())


def test_a_wrong_address_is_not_retried(cli, server, out):
    result = cli("fetch", "--time", PERIOD, "--source", f"{server.url}/absent.zarr", "--out", out)
    assert result.status == 2 and "absent.zarr" in result.err and "again" not in result.err


def test_failed_requests_are_retried(cli, store, server, out):
    flaky = (".zmetadata", "/temperature/1.0.0.0")
    server.fails = lambda path: path.endswith(flaky) and server.requests.count(path) == 1
    result = cli("fetch", "--time", PERIOD, "--source", f"{server.url}/wb2.zarr", "--out", out)
    assert result.status == 0 and result.err.count("Trying again") == 2
    assert_same(open_era5(out), EXPECTED)


@pytest.mark.parametrize("same_request", [True, False])
def test_an_interrupted_download_continues(cli, store, server, out, same_request):
    command = ("fetch", "--source", f"{server.url}/wb2.zarr", "--out", out, "--time")
    server.fails = lambda path: path.endswith("/temperature/2.0.0.0")
    result = cli(*command, PERIOD if same_request else "2020-01-01T18/2020-01-06T12")
    assert result.status == 2 and "same command again" in result.err and not out.exists()

    server.fails, server.requests = lambda path: False, []
    assert cli(*command, PERIOD).status == 0
    chunks = {path[-7] for path in server.requests if path.endswith(".0.0.0")}
    assert chunks == ({"2"} if same_request else {"0", "1", "2"})
    assert_same(open_era5(out), EXPECTED)
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize(
    ("grid", "start", "levels", "name"),
    [
        (stores.grid_at(1.5), "2020-01-01", (500,), "240x121"),
        (stores.grid_at(5.625), "2020-01-01", (), "64x32"),
        (Grid.globe(181, 360), "2020-01-01", (500,), "1440x721"),
        (stores.grid_at(1.5), "2023-01-10T18", (500,), "arco"),
        (stores.grid_at(1.5), "1958-12-31T18", (500,), "arco"),
        (stores.grid_at(1.5), "2020-01-01T03", (500,), "arco"),
        (stores.grid_at(0.25), "2020-01-01", (10, 500), "arco"),
    ],
)
def test_the_choice_of_store(grid, start, levels, name):
    times = np.datetime64(start, "ns") + 6 * HOUR * np.arange(2)
    assert name in stores.choose_store(grid, times, levels)
