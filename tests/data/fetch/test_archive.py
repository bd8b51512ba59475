"""Only local stores and a loopback server are used, laid out like the public ones."""

import numpy as np
import pytest
import xarray as xr

from tests.data.weather import HOUR, MSL, ORO, TASK, assert_same, save, weather
from tests.servers import serve
from weatherzoo import WeatherZooError
from weatherzoo.data.assembly.era5 import open_era5
from weatherzoo.data.fetch import archive as fetch
from weatherzoo.data.fetch import network, stores
from weatherzoo.data.physics.regrid import regrid
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, Task
from weatherzoo.forecaster.card import Card, PanguConfig
from weatherzoo.forecaster.checkpoint import save_checkpoint
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.loading.mdlus_import import MASKS

TRUE = weather(24, levels=(10, 500, 850))
PERIOD = "2020-01-02/2020-01-06"
EXPECTED = TRUE.sel(time=slice("2020-01-02", "2020-01-06"), level=[500, 850])


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def choose_store(*_):
        raise AssertionError("a test must name its own source")

    monkeypatch.setattr(fetch, "choose_store", choose_store)
    monkeypatch.setattr(network, "FIRST_WAIT", 0)


@pytest.fixture
def server(tmp_path):
    with serve(tmp_path) as http:
        yield http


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
    assert "finished already" in cli(*command).err
    assert "differs in --time" in cli(*command, "--time", "2020-01-02").err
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


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_a_nan_frame_keeps_the_finished_parts_and_can_be_left_out(cli, server, out, suffix):
    data = TRUE.copy(deep=True)
    data.temperature[18, 1, 0, 0] = np.nan
    save(data.chunk(time=8), server.folder / "wb2.zarr", zarr_format=2, consolidated=True)
    out = out.with_suffix(suffix)
    command = ("fetch", "--time", PERIOD, "--source", f"{server.url}/wb2.zarr", "--out", out)
    result = cli(*command)
    assert result.status == 2 and "2020-01-05T12:00 has NaN" in result.err
    assert "2 of 3 parts are kept" in result.err and not out.exists()

    server.requests.clear()
    result = cli(*command, "--skip-gaps")
    assert result.status == 0 and "Times left out: 1, from 2020-01-05T12:00" in result.err
    assert {path[-7] for path in server.requests if path.endswith(".0.0.0")} == {"2"}
    assert_same(open_era5(out), EXPECTED.drop_sel(time="2020-01-05T12"))
    assert list(out.parent.iterdir()) == [out]


def test_every_kind_of_variable_from_an_hourly_store(cli, tmp_path, out):
    hourly = weather(24, hours=1, levels=[500, 850])[[MSL, "geopotential", "temperature"]]
    ones = xr.ones_like(hourly[MSL]).drop_attrs()
    rain = (ones * hourly.time.dt.hour.astype("f4") / 1000).assign_attrs(units="m")
    sst = (290 * ones).where(hourly.latitude > 0).assign_attrs(units="K")
    hourly = hourly.assign(total_precipitation=rain, sea_surface_temperature=sst)
    (config := tmp_path / "config.yaml").write_text(
        "task: {surface: [msl], upper: [z500, t850], diagnostic: [tp], forcing: [tisr, sst]}"
    )
    store, when = save(hourly.chunk(time=1), tmp_path / "arco.zarr"), "2020-01-01T06/2020-01-01T18"
    result = cli("fetch", "--time", when, "--source", store, "--for", config, "--out", out)
    assert result.status == 0, result.err
    # At 3 times: msl, sst, both levels of z and t, and six hours of rain, in maps of 160 bytes.
    assert "download is 5.8 kB" in result.err
    written, expected = xr.load_dataset(out), hourly.isel(time=[6, 12, 18])
    np.testing.assert_allclose(
        written.total_precipitation_6hr[:, 0, 0], [0.021, 0.057, 0.093], 1e-6
    )
    np.testing.assert_array_equal(written.sea_surface_temperature, expected.sea_surface_temperature)
    np.testing.assert_array_equal(written.temperature[:, 1], expected.temperature[:, 1])
    np.testing.assert_array_equal(written.geopotential[:, 0], expected.geopotential[:, 0])
    assert written.temperature[:, 0].isnull().all() and len(written) == 5


def test_for_a_config_that_adapts_a_model_to_an_area(cli, store, out, tmp_path):
    sizes = PanguConfig(dim=8, heads=(1, 1, 1, 1), depths=(2, 1, 1, 1), window=(2, 2, 4))
    task = Task(6, (Channel(MSL), MASKS[0]))
    TorchForecaster(Card(model=sizes, task=task, grid=Grid.of(TRUE))).save(tmp_path / "parent")
    (config := tmp_path / "config.yaml").write_text(
        f"start_from: {tmp_path / 'parent'}\nadapt: true\n"
        "task: {upper: [t850]}\ndata: {area: [45, 40, -45, 140]}"
    )
    result = cli("fetch", "--time", PERIOD, "--source", store, "--out", out, "--for", config)
    assert result.status == 0, result.err
    box = {"latitude": slice(45, -45), "longitude": slice(40, 140), "level": [850]}
    assert_same(open_era5(out), EXPECTED[[MSL, "temperature"]].sel(box))


def test_a_variable_beyond_the_usual_ones_gets_the_usual_levels(cli, tmp_path, out):
    data = TRUE[[MSL]].assign(vertical_velocity=(TRUE.temperature / 300).drop_attrs())
    (config := tmp_path / "config.yaml").write_text("task: {upper: [w]}")
    store = save(data, tmp_path / "wb2.zarr")
    result = cli("fetch", "--time", PERIOD, "--source", store, "--out", out, "--for", config)
    assert result.status == 0, result.err
    assert xr.open_dataset(out).vertical_velocity.level.values.tolist() == [500, 850]


def test_one_time_and_its_origin(cli, store, server, out):
    source = f"{server.url}/wb2.zarr"
    assert cli("fetch", "--time", "2020-01-02T06", "--source", source, "--out", out).status == 0
    assert_same(open_era5(out), EXPECTED.isel(time=[1]))
    assert xr.open_dataset(out).attrs["fetched_from"] == source


def test_relative_humidity_with_no_units_is_a_fraction(cli, tmp_path, out):
    fraction = (TRUE.temperature * 0 + np.linspace(0.37, 1.59, 8, dtype="f4")).drop_attrs()
    store = save(fraction.to_dataset(name="relative_humidity"), tmp_path / "wb2.zarr")
    assert cli("fetch", "--time", PERIOD, "--source", store, "--out", out).status == 0
    written = xr.load_dataset(out).relative_humidity
    assert written.units == "%"
    np.testing.assert_allclose([written.min(), written.max()], [37, 159], rtol=1e-6)


def test_a_derived_field_counts_its_ingredients_in_the_download(cli, tmp_path, out):
    winds = dict.fromkeys(["u", "v"], (TRUE.temperature / 30).drop_attrs())
    store = save(xr.Dataset(winds).chunk(time=8), tmp_path / "arco.zarr")
    (config := tmp_path / "config.yaml").write_text("task: {surface: [], upper: [vo850]}")
    result = cli("fetch", "--time", PERIOD, "--source", store, "--out", out, "--for", config)
    # For each wind, 3 chunks of 8 times of 3 maps of 160 bytes.
    assert result.status == 0 and "download is 23.0 kB" in result.err


def test_a_proxy_is_used(cli, store, server, out, tmp_path, monkeypatch):
    with serve(tmp_path) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        result = cli("fetch", "--time", PERIOD, "--source", f"{server.url}/wb2.zarr", "--out", out)
    assert result.status == 0 and proxy.requests and not server.requests


@pytest.mark.parametrize("name", ["all.zarr", "all.zarr/wb2.zarr", "all.zarr/wb2.zarr/in.zarr"])
def test_the_output_never_harms_the_store(cli, tmp_path, name):
    TRUE.to_zarr(tmp_path / "all.zarr", group="wb2.zarr", zarr_format=2, consolidated=False)
    source = tmp_path / "all.zarr/wb2.zarr"
    result = cli(
        "fetch", "--time", PERIOD, "--source", source, "--out", tmp_path / name, "--overwrite"
    )
    assert result.status == 2 and "input" in result.err
    assert_same(open_era5(source), TRUE)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--time", "2021-01-01/2021-01-02"], "24 times from 2020-01-01T00:00"),
        (["--time", "2020-01-01/now"], "--time: 'now' is not a time"),
        (["--time", "today"], "--time: 'today' is not a time"),
        (["--time", "latest"], "needs --source ifs or gfs"),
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
    if not same_request:
        refused = cli(*command, PERIOD)
        assert refused.status == 2 and "differs in --time" in refused.err
    assert cli(*command, PERIOD, *["--overwrite"] * (not same_request)).status == 0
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


def store_for(cli, monkeypatch, out, task, time="2020-01-01"):
    """What `fetch` says when it has chosen. No public store is opened."""

    def stop(source):
        raise WeatherZooError(f"chose {source}")

    monkeypatch.setattr(fetch, "_open", stop)
    monkeypatch.setattr(fetch, "choose_store", stores.choose_store)
    (config := out.with_name("config.yaml")).write_text(f"task: {{{task}}}")
    return cli("fetch", "--time", time, "--for", config, "--out", out).err


@pytest.mark.parametrize(
    ("task", "lacking"),
    [
        ("upper: [r, d, vo, pv], surface: [tcwv, d2m, snow_depth], forcing: [tisr, sst]", ""),
        ("step: 24h, diagnostic: [tp], static: [lake_cover]", ""),
        ("surface: [msl, u100]", "u100"),
        ("forcing: [skt]", "skt"),
        ("upper: [r, o3, clwc]", "o3, clwc"),
        ("static: [lake_depth]", "lake_depth"),
    ],
)
def test_the_store_has_the_variables(cli, monkeypatch, out, task, lacking):
    said = store_for(cli, monkeypatch, out, task)
    assert f"chose {stores.ARCO if lacking else stores.WEATHERBENCH}" in said
    assert (f"WeatherBench 2 lacks {lacking}, so" in said) == bool(lacking)


def test_a_request_that_no_store_can_meet(cli, monkeypatch, out):
    said = store_for(cli, monkeypatch, out, "upper: [vo, lapse_rate]", "2024-01-01")
    assert "lacks some of these times, and ARCO-ERA5 lacks lapse_rate. Leave" in said


def test_a_store_that_asks_for_a_pause_gets_it(cli, store, server, out):
    asked = []

    def first_time(path):
        asked.extend(server.times[-1:] if path.endswith("/temperature/1.0.0.0") else [])
        return path.endswith("/temperature/1.0.0.0") and len(asked) == 1

    server.fails, server.retry_after = first_time, "1"
    result = cli("fetch", "--time", PERIOD, "--source", f"{server.url}/wb2.zarr", "--out", out)
    assert result.status == 0 and asked[1] - asked[0] > 0.9
