"""A password in a URL reaches its server, and no log, message, traceback or file."""

import logging
import shutil
import traceback
from datetime import datetime
from pathlib import Path

import pytest

import weatherzoo
from tests.servers import publish_run, serve
from tests.training.helpers import CONFIG, atmosphere
from weatherzoo.data.fetch import network
from weatherzoo.errors import without_secrets
from weatherzoo.loading.published import cache
from weatherzoo.loading.published.catalogue import MODELS

SECRET = "hunter2"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    (data := atmosphere(12).chunk(time=8)).to_zarr(
        folder / "era5.zarr", zarr_format=2, consolidated=True
    )
    (folder / "small.yaml").write_text(CONFIG.replace("steps: 6", "steps: 1"))
    weatherzoo.train(folder / "small.yaml", data, out=folder / "model", device="cpu")
    weatherzoo.rollout(folder / "model", data, "2020-01-03", lead="6h", out=folder / "f.zarr")
    weatherzoo.climatology(atmosphere(60), folder / "c.zarr", time="2020-01-12/2020-01-15")
    shutil.copytree(folder / "f.zarr", folder / "other" / "f.zarr")
    publish_run(folder, "ifs", datetime(2025, 1, 1))
    return folder


@pytest.fixture(autouse=True)
def server(served, tmp_path, monkeypatch, caplog):
    """Afterwards, no library has logged the password, and no file holds it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(network, "FIRST_WAIT", 0)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    caplog.set_level(logging.DEBUG)
    with serve(served) as http:
        http.login, http.private = f"ann:{SECRET}".encode(), with_login(http, f"ann:{SECRET}")
        yield http
    assert SECRET not in "".join(record.getMessage() for record in caplog.get_records("call"))
    for path in tmp_path.rglob("*"):
        assert SECRET not in path.name
        assert not (path.is_file() and SECRET.encode() in path.read_bytes()), path


def with_login(server, login):
    return server.url.replace("://", f"://{login}@")


@pytest.fixture
def run(cli, server, served):
    def command(line, url=server.private):
        result = cli(*(word.format(url=url, here=served) for word in line.split()))
        assert SECRET not in result.out + result.err
        return result

    return command


COMMANDS = [
    "fetch --source {url}/era5.zarr --time 2020-01-02 --out slice.nc",
    "inspect {url}/era5.zarr {url}/f.zarr",
    "rollout {url}/era5.zarr --model {here}/model --lead 6h --out f.nc",
    "score {url}/f.zarr {url}/era5.zarr --compare {url}/other/f.zarr --climatology {url}/c.zarr",
    "climatology {url}/era5.zarr --out c.nc",
    "point {url}/f.zarr --at 50,10 --out place.csv",
    "plot map {url}/f.zarr {url}/era5.zarr --out map.svg",
    "statistics {here}/small.yaml {url}/era5.zarr --out statistics.nc",
    "train {here}/small.yaml {url}/era5.zarr --out run --device cpu",
]


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_works_and_fails_without_showing_it(run, server, line):
    server.fails = lambda path: "pressure" in path
    assert run(line).status == (0 if line.startswith("inspect") else 2)
    server.fails = lambda path: False
    refused = run(line, with_login(server, f"bob:{SECRET}"))
    assert refused.status == 2 and "401" in refused.err and "again" not in refused.err
    assert run(line).status == 0


def test_a_run_resumes_with_another_password_or_netrc(run, server, tmp_path):
    assert run(COMMANDS[-1]).status == 0
    assert f"{server.url}/era5.zarr" in Path("run/config.yaml").read_text()
    server.login = b"ann:new"
    assert run(f"{COMMANDS[-1]} --resume", with_login(server, "ann:new")).status == 0
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login ann password new")
    assert run("train run/config.yaml --out run --resume --device cpu").status == 0
    assert run(COMMANDS[1], with_login(server, "ann:new")).status == 0


def test_a_fetch_goes_on_with_another_password(run, server):
    line = "fetch --source {url}/era5.zarr --time 2020-01-01/2020-01-03 --out slice.zarr"
    server.fails = lambda path: path.endswith("temperature/1.0.0.0")
    assert "1 of 2 parts are kept" in run(line).err
    server.fails, server.login = lambda path: False, b"ann:new"
    assert "Continuing" in run(line, with_login(server, "ann:new")).err


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (f"ann:{SECRET}%2F%40", f"ann:{SECRET}/@"),
        (f"ann:p@{SECRET}", f"ann:p@{SECRET}"),
        (f"ann:a/b#c? {SECRET}", f"ann:a/b#c? {SECRET}"),
        (SECRET, f"{SECRET}:"),
    ],
)
def test_a_login_as_users_type_it(run, server, monkeypatch, typed, meant):
    server.login = meant.encode()
    assert run(COMMANDS[1], with_login(server, typed)).status == 0
    monkeypatch.setenv("WEATHERZOO_MIRROR", with_login(server, typed))
    assert run("fetch --source ifs --time 2025-01-01 --out now.grib2").status == 0


@pytest.mark.parametrize(
    "line",
    [
        f"inspect {{url}}/era5.zarr?token={SECRET}",
        "inspect {url}/model.safetensors",
        "inspect {url}/absent.zarr",
        "rollout sample --model {url}/model.onnx --lead 6h --out f.nc",
        "rollout sample --model sample --lead 6h --out {url}/f.nc",
        "train {url}/small.yaml --out run",
        "train {here}/small.yaml {url}/era5.zarr --from {url}/model --out run",
        "train {here}/small.yaml {url}/era5.zarr --set data.statistics={url}/s.nc --out run",
        f"train {{here}}/small.yaml --set data.workers=http://ann:{SECRET * 9}@host --out run",
        "fetch --for {url}/small.yaml --time 2020-01-02 --out slice.nc",
    ],
)
def test_a_url_in_the_wrong_place(run, line):
    assert run(line).status == 2


def assert_hidden(action, *arguments):
    with pytest.raises(weatherzoo.WeatherZooError) as caught:
        action(*arguments)
    assert SECRET not in "".join([*traceback.format_exception(caught.value), repr(caught.value)])


def test_a_traceback(server):
    assert_hidden(weatherzoo.open_era5, f"{server.private}/absent.zarr")
    data = weatherzoo.open_era5(f"{server.private}/era5.zarr")
    server.fails = lambda path: True
    assert_hidden(data.load)


@pytest.mark.parametrize("mirror", ["{}/absent", f"{{}}?key={SECRET}", f"ann:{SECRET}@127.0.0.1"])
def test_a_mirror_that_fails(run, server, monkeypatch, mirror):
    monkeypatch.setenv("WEATHERZOO_MIRROR", mirror.format(server.private))
    assert run("fetch --source ifs --time latest --out now.grib2").status == 2
    assert_hidden(cache.ensure_original, MODELS["pangu-weather-3h"])
    if "absent" in mirror:
        assert "404" in run("models --download pangu-weather-3h").err  # and so not 401


@pytest.mark.parametrize(("login", "status"), [("ann:{}", 0), ("bob:{}", 2), ("127.0.0.1:{}/x", 2)])
def test_a_proxy(run, server, served, monkeypatch, login, status):
    with serve(served) as public:
        monkeypatch.setenv("http_proxy", with_login(server, login.format(SECRET)))
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("WEATHERZOO_MIRROR", public.url)
        assert run(COMMANDS[0], public.url).status == status
        assert run("fetch --source ifs --time 2025-01-01 --out now.grib2").status == status
        assert_hidden(cache.ensure_original, MODELS["pangu-weather-3h"])
        assert not public.requests


@pytest.mark.parametrize(
    "text",
    [
        "http://host:8080/run@2/a.zarr",
        "http://[::1]:8080/run@2",
        "abfs://container@account/a.zarr",
        "C:/era5/20??.nc",
        "Is http://host/a.zarr there? Ask ann@host at 12:00.",
    ],
)
def test_what_is_no_secret_is_kept(text):
    assert without_secrets(text) == text
