"""Models by name, from small stand-ins on a loopback server."""

import hashlib
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import xarray as xr

import weatherzoo
from tests.loading import graphs, published_pangu
from tests.loading.graphs import PANGU_ORDER, fengwu_file
from tests.runtime.disks import without_locks
from tests.servers import publish_run, serve, synthetic_map
from weatherzoo import WeatherZooError
from weatherzoo.data.fetch import network
from weatherzoo.domain.grid import Grid
from weatherzoo.forecaster.card import PanguConfig
from weatherzoo.loading.published import cache, pangu_weights
from weatherzoo.loading.published.catalogue import MODELS, RemoteFile

SHAPE, DIM = (25, 96), 8
NAME, FILE = "pangu-weather-24h", "pangu_weather_24.onnx"


@pytest.fixture(scope="module")
def tensors():
    return published_pangu.make_tensors(SHAPE, DIM)


@pytest.fixture(scope="module")
def content(tensors, tmp_path_factory):
    path = tmp_path_factory.mktemp("published") / FILE
    return graphs.write_graph(path, *graphs.pangu_ports(SHAPE), tensors=tensors).read_bytes()


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch, content):
    """The stand-in's size, checksum and grid take the place of the published file's."""
    file = RemoteFile(FILE, len(content), hashlib.sha256(content).hexdigest())
    monkeypatch.setitem(MODELS, NAME, replace(MODELS[NAME], files=(file,), grid=Grid.globe(*SHAPE)))
    sizes = PanguConfig(dim=DIM, heads=(2, 4, 4, 2), built_in_maps=True)
    monkeypatch.setattr(pangu_weights, "SIZES", sizes)
    monkeypatch.setattr(network, "FIRST_WAIT", 0)
    monkeypatch.setenv("WEATHERZOO_CACHE", str(tmp_path / "cache"))
    (tmp_path / "server").mkdir()
    (tmp_path / "server" / FILE).write_bytes(content)
    with serve(tmp_path / "server") as http:
        monkeypatch.setenv("WEATHERZOO_MIRROR", http.url)
        yield http
    for folder in "server", "cache":
        shutil.rmtree(tmp_path / folder, ignore_errors=True)


def cached(tmp_path):
    return sorted(path.name for path in (tmp_path / "cache").iterdir() if path.suffix != ".lock")


def test_two_commands_go_from_nothing_to_a_forecast_in_grib(cli, server, tmp_path, tensors):
    run = (datetime.now(UTC) - timedelta(days=1)).replace(hour=0, minute=0, second=0, tzinfo=None)
    publish_run(server.folder, "ifs", run, SHAPE)
    now, out = tmp_path / "now.grib2", tmp_path / "f.grib2"
    result = cli("fetch", "--source", "ifs", "--time", "latest", "--for", NAME, "--out", now)
    assert result.status == 0, result.err
    assert not (tmp_path / "cache").exists()
    result = cli("rollout", now, "--model", NAME, "--lead", "24h", "--out", out)
    assert result.status == 0, result.err
    assert result.err.index("CC BY-NC-SA 4.0") < result.err.index("Downloading")

    start = np.stack([synthetic_map(*field, run, SHAPE) for field in PANGU_ORDER])
    expected = published_pangu.forward(tensors, start)
    for name, level in ("z", 500), ("t", 850), ("msl", None):
        keys = {"filter_by_keys": {"shortName": name}, "indexpath": ""}
        field = xr.load_dataset(out, engine="cfgrib", decode_timedelta=True, **keys)[name]
        field = field.sel(step="24h").sel({"isobaricInhPa": level} if level else {})
        error = field.values - expected[PANGU_ORDER.index((name, level))]
        assert np.abs(error).max() < 1e-2 * graphs.climate(name, level)[1]


def test_two_users_at_once_download_and_import_once(cli, server, tmp_path, monkeypatch):
    imports, real = [], cache._import
    monkeypatch.setattr(cache, "_import", lambda *given: imports.append(real(*given)))
    with ThreadPoolExecutor(2) as pool:
        paths = list(pool.map(cache.ensure_cached, [MODELS[NAME]] * 2))
    assert paths == [tmp_path / "cache" / f"{NAME}.safetensors"] * 2
    assert server.requests == [f"/{FILE}"] and len(imports) == 1

    (tmp_path / "cache" / FILE).unlink()
    assert weatherzoo.load(NAME).task == MODELS[NAME].task
    assert len(server.requests) == 1
    rows = {line.split()[0]: line for line in cli("models").out.splitlines() if line}
    assert "in the cache" in rows[NAME] and "in the package" in rows["sample"]
    assert "1.2 GB" in rows["pangu-weather-6h"] and "first use" in rows["pangu-weather-6h"]


def test_a_busy_server_gets_the_pause_that_it_asks_for(server):
    server.fails, server.status, server.retry_after = lambda _: len(server.times) == 1, 429, "1"
    cache.ensure_original(MODELS[NAME])
    assert server.times[1] - server.times[0] > 0.9


def test_without_locks_two_users_still_download_once(server, tmp_path, monkeypatch, content):
    without_locks(monkeypatch, 524)
    with ThreadPoolExecutor(2) as pool:
        paths = list(pool.map(cache.ensure_original, [MODELS[NAME]] * 2))
    assert paths[1].read_bytes() == content and len(server.requests) == 1
    assert cached(tmp_path) == [FILE]


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_cut_download_goes_on(server, tmp_path, content, has_ranges):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / f".{FILE}.part").write_bytes(b"left by a process that was killed")
    server.has_ranges = has_ranges
    server.cuts = lambda _: network.CHUNK_BYTES if len(server.requests) < 3 else None
    assert cache.ensure_original(MODELS[NAME]).read_bytes() == content
    assert sum(server.sent) == len(content) + (0 if has_ranges else 2 * network.CHUNK_BYTES)
    assert cached(tmp_path) == [FILE]


@pytest.mark.parametrize(
    "cause", ["ended early", "and should have", "SHA-256", "answered 404", "no connection"]
)
def test_a_failed_download_says_what_to_put_where(
    cli, server, tmp_path, monkeypatch, content, cause
):
    served = server.folder / FILE
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        if cause == "no connection":
            monkeypatch.setenv("WEATHERZOO_MIRROR", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        elif cause == "ended early":
            server.cuts = lambda _: 1000
        elif cause == "answered 404":
            served.unlink()
        else:
            served.write_bytes(content[:-1] + (b"?" if cause == "SHA-256" else b""))
        result = cli("models", "--download", NAME)
    assert result.status == 2 and cause in result.err
    assert f"get {FILE} in another way and put it in {tmp_path / 'cache'}" in result.err
    assert ("Trying again" in result.err) == (cause == "ended early")
    assert cached(tmp_path) == []


def test_a_file_that_a_user_put_in_the_cache_is_checked_and_used(server, tmp_path, content):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / FILE).write_bytes(content[:1000])
    with pytest.raises(WeatherZooError, match="not the published file: it has 1,000 bytes"):
        weatherzoo.load(NAME)
    (tmp_path / "cache" / FILE).write_bytes(content)
    assert weatherzoo.load(NAME).task.step_hours == 24
    assert not server.requests


def test_the_next_publisher_is_asked_unless_there_is_a_mirror(server, monkeypatch):
    model = replace(MODELS[NAME], publishers=(f"{server.url}/moved", server.url))
    monkeypatch.setenv("WEATHERZOO_MIRROR", f"{server.url}/empty")
    with pytest.raises(WeatherZooError, match="404"):
        cache.ensure_original(model)
    monkeypatch.delenv("WEATHERZOO_MIRROR")
    cache.ensure_original(model)
    assert server.requests == [f"/empty/{FILE}", f"/moved/{FILE}", f"/{FILE}"]


def test_fengwu_comes_with_its_statistics_and_is_not_cached_as_an_error_page(cli, server, tmp_path):
    fengwu_file(server.folder)
    (server.folder / "data_mean.npy").rename(server.folder / "global_means.npy")
    (server.folder / "global_stds.npy").write_text("<html>Quota exceeded</html>")
    result = cli("models", "--download", "fengwu-v1")
    assert result.status == 2 and "get global_stds.npy in another way" in result.err
    assert "fengwu_v1 is for ERA5" in result.err
    assert cached(tmp_path) == ["fengwu_v1.onnx", "global_means.npy"]

    (server.folder / "data_std.npy").replace(server.folder / "global_stds.npy")
    assert weatherzoo.load("fengwu-v1").statistics.mean[2:4].tolist() == [280, 101_000]
    assert server.requests.count("/fengwu_v1.onnx") == 1


def test_a_path_wins_over_a_name(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sample = weatherzoo.load("sample")
    sample.save(NAME)
    assert weatherzoo.load(NAME).task == sample.task
    with pytest.raises(WeatherZooError, match=r"none of the names sample, .*pangu-weather-24h"):
        weatherzoo.load("pangu-weather-12h")
    with pytest.raises(WeatherZooError, match="no mps device"):
        weatherzoo.load("fengwu-v1", "mps")
    assert not server.requests
