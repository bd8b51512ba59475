"""Synthetic runs on a loopback server, under the paths and with the indexes of the real ones."""

from datetime import datetime, timedelta

import eccodes
import numpy as np
import pytest

from tests.loading import graphs
from tests.servers import FIELDS, publish_run, serve, synthetic_map
from weatherzoo.data.era5 import open_era5
from weatherzoo.data.fetch import network, operational

RUN, SIX_HOURS = datetime(2026, 6, 2), timedelta(hours=6)
FEW = [("t", 500), ("u", 850), ("v", 850), ("r", 500), ("msl", None)]
BOTH = pytest.mark.parametrize("service", ["ifs", "gfs"])


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(network, "FIRST_WAIT", 0)
    monkeypatch.setattr(operational, "_now", lambda: RUN + timedelta(hours=13, minutes=20))
    with serve(tmp_path / "server") as http:
        monkeypatch.setenv("WEATHERZOO_MIRROR", f"{http.url}/")
        yield http


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out" / "now.grib2"


@pytest.fixture
def fetch(cli, out, tmp_path):
    def run(service, *options, time="latest", task="surface: [msl], upper: [t], levels: [500]"):
        (config := tmp_path / "config.yaml").write_text(f"task: {{{task}}}")
        words = "--source", service, "--time", time, "--for", config, "--out", out
        return cli("fetch", *words, *options)

    return run


def assert_holds(path, fields, runs):
    with path.open("rb") as file:
        assert eccodes.codes_count_in_file(file) == len(fields) * len(runs)
    data = open_era5(path)
    np.testing.assert_array_equal(data.time, np.array(runs, "datetime64[ns]"))
    for run in runs:
        expected = np.stack([synthetic_map(*field, run, (5, 8)) for field in fields])
        error = (graphs.stack(data.sel(time=run), fields) - expected) / graphs.moments(fields)[1]
        assert np.abs(error).max() < 1e-3


@pytest.mark.parametrize(
    ("service", "model", "runs"),
    [("ifs", "pangu-weather-24h", [RUN]), ("gfs", "fengwu-v1", [RUN - SIX_HOURS, RUN])],
)
def test_only_what_a_named_model_needs_is_downloaded(cli, server, out, service, model, runs):
    indexes = [publish_run(server.folder, service, run)[1] for run in runs]
    result = cli("fetch", "--source", service, "--time", "latest", "--for", model, "--out", out)
    assert result.status == 0 and "2026-06-02T00:00" in result.err
    assert_holds(out, graphs.PANGU_ORDER, runs)
    assert sum(server.sent) == sum(path.stat().st_size for path in [out, *indexes])
    assert not [path for path in server.requests if path.endswith(".onnx")]


@BOTH
@pytest.mark.parametrize("lacks", ["index", "file", "the file's end", "the index's end"])
def test_latest_passes_over_a_run_that_is_still_appearing(fetch, server, out, service, lacks):
    publish_run(server.folder, service, RUN, fields=FEW)
    file, index = publish_run(server.folder, service, RUN + SIX_HOURS, fields=FEW)
    victim = index if "index" in lacks else file
    if "end" in lacks:
        victim.write_bytes(victim.read_bytes()[:-30])
    else:
        victim.unlink()
    assert fetch(service).status == 0
    assert_holds(out, [("msl", None), ("t", 500)], [RUN])


def test_a_period_takes_each_run_from_the_stream_of_its_day(fetch, server, out):
    streams = {datetime(2026, 5, 11, 12) + n * SIX_HOURS: "oper" for n in range(4)}
    for run, stream in (streams | {datetime(2026, 5, 11, 18): "scda"}).items():
        publish_run(server.folder, "ifs", run, fields=FEW, stream=stream)
    assert fetch("ifs", time="2026-05-11T12/2026-05-12T06").status == 0
    assert_holds(out, [("msl", None), ("t", 500)], list(streams))


@pytest.mark.parametrize(
    ("task", "fields"),
    [("upper: [vo], levels: [850]", FEW[1:3]), ("upper: [q], levels: [500]", FEW[::3])],
)
def test_an_absent_field_brings_those_it_is_derived_from(fetch, server, out, task, fields):
    publish_run(server.folder, "gfs", RUN, fields=FEW)
    assert fetch("gfs", task=f"surface: [], {task}").status == 0
    assert_holds(out, fields, [RUN])


@pytest.mark.parametrize("fault", ["busy", "cut", "no ranges"])
def test_a_poor_server_gives_the_same_file(fetch, server, out, fault):
    publish_run(server.folder, "ifs", RUN, fields=FEW)

    def is_second(path):
        return path.endswith(".grib2") and server.requests.count(path) == 2

    server.has_ranges = fault != "no ranges"
    server.fails = lambda path: fault == "busy" and is_second(path)
    server.cuts = lambda path: 50 if fault == "cut" and is_second(path) else None
    result = fetch("ifs")
    assert result.status == 0 and result.err.count("Trying again") == server.has_ranges
    assert_holds(out, [("msl", None), ("t", 500)], [RUN])


def test_a_server_that_is_down_is_not_taken_for_an_older_run(fetch, server, out):
    for run in RUN, RUN + SIX_HOURS:
        publish_run(server.folder, "ifs", run, fields=FEW)
    server.fails = lambda path: "06z" in path
    result = fetch("ifs")
    assert result.status == 2 and "answered 503" in result.err
    assert not list(out.parent.iterdir())


@pytest.mark.parametrize(
    ("options", "task", "cause"),
    [
        (["--time", "2026-06-02T06"], "", "404 Not Found. A run appears some hours after"),
        (["--time", "2026-06-02T03"], "", "only at 00, 06, 12 and 18"),
        (["--time", "2020-06-02T00"], "", "runs from 2024-03-01"),
        (["--time", "2026-06-02/2200"], "", "to the present"),
        (["--out", "now.nc"], "", "in .grib2"),
        (["--resolution", "1.5"], "", "does not take:\n  - --resolution"),
        ([], "levels: [10, 500]", "needs z10, q10, t10, u10, v10, which"),
        ([], "frames: 2, surface: [msl], upper: []", "No run of the last 4 days is complete"),
        ([], "frames: 2, step: 3h", "3 h apart"),
    ],
)
def test_mistakes(fetch, server, out, options, task, cause):
    publish_run(server.folder, "ifs", RUN, fields=FIELDS if "levels" in task else FEW)
    result = fetch("ifs", *options, task=task or "surface: [msl], upper: []")
    assert result.status == 2 and cause in result.err
    assert not list(out.parent.iterdir())
