"""Synthetic runs on a loopback server, under the paths and with the indexes of the real ones."""

import socket
import time
from dataclasses import replace
from datetime import datetime, timedelta
from email.utils import formatdate

import eccodes
import numpy as np
import pytest

from tests.loading import graphs
from tests.servers import FIELDS, GFS_CODES, publish_run, serve, synthetic_map
from weatherzoo.data.assembly.era5 import open_era5
from weatherzoo.data.fetch import network, operational
from weatherzoo.data.fetch.services import SERVICES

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
def second(server, tmp_path, monkeypatch):
    """Each service has two publishers: `server`, and then this one."""
    with serve(tmp_path / "second") as http:
        for name, service in SERVICES.items():
            monkeypatch.setitem(SERVICES, name, replace(service, publishers=(server.url, http.url)))
        monkeypatch.delenv("WEATHERZOO_MIRROR")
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


def is_range(path):
    return not path.endswith((".index", ".idx"))


def ranges(server):
    return sum(map(is_range, server.requests))


@BOTH
@pytest.mark.parametrize("fault", [503, 429, 404, "cut"])
def test_another_publisher_serves_the_ranges_at_once(fetch, server, second, out, service, fault):
    publish_run(server.folder, service, RUN, fields=FEW)
    publish_run(second.folder, service, RUN, fields=FEW[::-1])  # so its index must be used
    if fault == "cut":
        server.cuts = lambda path: 50 if is_range(path) else None
    else:
        server.fails, server.status = is_range, fault
    result = fetch(service)
    assert result.status == 0 and "Warning" not in result.err
    assert_holds(out, [("msl", None), ("t", 500)], [RUN])
    assert (ranges(server), ranges(second)) == (1, 2)
    assert list(out.parent.iterdir()) == [out]


def test_long_throttling_by_all_publishers_is_outlasted(fetch, server, second, out):
    for one in server, second:
        publish_run(one.folder, "ifs", RUN, fields=FEW)
        one.fails = lambda path, one=one: one.requests.count(path) % 15
    assert fetch("ifs", time="2026-06-02T00").status == 0
    assert_holds(out, [("msl", None), ("t", 500)], [RUN])


def test_the_waits_double_up_to_two_minutes(fetch, server, monkeypatch):
    waits, start = [], network.Publishers.__init__

    def without_waiting(publishers, *given):
        start(publishers, *given)
        publishers.stopping.wait = waits.append

    monkeypatch.setattr(network, "FIRST_WAIT", 1)
    monkeypatch.setattr(network.Publishers, "__init__", without_waiting)
    server.fails = lambda path: True
    assert fetch("ifs").status == 2
    assert waits == [1, 2, 4, 8, 16, 32, 64, *[120] * 12]


@pytest.mark.parametrize(("status", "form"), [(429, "seconds"), (503, "date"), (403, "seconds")])
def test_retry_after_is_honoured(fetch, server, status, form):
    def first_range(path):
        server.retry_after = "1" if form == "seconds" else formatdate(time.time() + 2, usegmt=True)
        return is_range(path) and ranges(server) == 1

    publish_run(server.folder, "ifs", RUN, fields=FEW)
    server.fails, server.status = first_range, status
    assert fetch("ifs", time="2026-06-02T00").status == 0
    assert server.times[2] - server.times[1] > 0.9


def test_a_publisher_that_asks_for_a_pause_gets_it_while_another_works(fetch, server, second):
    for one in server, second:
        publish_run(one.folder, "ifs", RUN, fields=FEW)
    server.fails, server.status, server.retry_after = is_range, 429, "600"
    second.fails = lambda path: is_range(path) and ranges(second) % 3
    assert fetch("ifs").status == 0
    assert (ranges(server), ranges(second)) == (1, 6)


@pytest.mark.parametrize(("retry_after", "tries"), [("86400", 1), ("soon", network.ROUNDS)])
def test_a_pause_that_cannot_be_kept(fetch, server, retry_after, tries):
    server.fails, server.retry_after = lambda path: True, retry_after
    result = fetch("ifs")
    assert result.status == 2 and len(server.requests) == tries
    assert ("asks to wait" in result.err) == (tries == 1)


@pytest.mark.parametrize("when", ["latest", "2026-06-01T18/2026-06-02T00"])
def test_a_failed_download_keeps_its_messages(fetch, server, out, when):
    runs = [RUN] if when == "latest" else [RUN - SIX_HOURS, RUN]
    for run in runs:
        publish_run(server.folder, "ifs", run, fields=FEW)
    server.fails = lambda path: ranges(server) >= 2 * len(runs)
    result = fetch("ifs", time=when)
    assert result.status == 2 and f"resumable: {2 * len(runs) - 1}. Run the same" in result.err
    assert not out.exists()

    server.fails, server.requests = lambda path: False, []
    assert "differs in --time" in fetch("ifs", time="2026-06-02T00").err
    assert "differs in the fields" in fetch("ifs", time=when, task="upper: []").err
    assert fetch("ifs", time=when).status == 0 and ranges(server) == 1
    assert_holds(out, [("msl", None), ("t", 500)], runs)
    assert list(out.parent.glob("*.resumable")) == []
    again = fetch("ifs", time=when)
    assert ("exists" if when == "latest" else "finished already") in again.err


def test_latest_mixes_no_kept_message_into_a_newer_run(fetch, server, out):
    publish_run(server.folder, "ifs", RUN, fields=FEW)
    server.fails = lambda path: ranges(server) > 1
    assert "Messages kept" in fetch("ifs").err
    server.fails = lambda path: False
    publish_run(server.folder, "ifs", RUN + SIX_HOURS, fields=FEW)
    assert fetch("ifs").status == 0
    assert_holds(out, [("msl", None), ("t", 500)], [RUN + SIX_HOURS])


def test_a_throttled_archive_is_not_called_unpublished(fetch, second):
    publish_run(second.folder, "ifs", RUN, fields=FEW)
    second.fails = lambda path: True
    result = fetch("ifs", time="2026-06-02T00")
    assert result.status == 2 and "only busy" in result.err and "appears" not in result.err


@pytest.mark.parametrize("busy", ["06z", "060000-0h-oper-fc.grib2"])
def test_latest_waits_for_a_run_that_only_the_busy_source_has(fetch, server, second, out, busy):
    for one, run in (server, RUN), (second, RUN), (server, RUN + SIX_HOURS):
        publish_run(one.folder, "ifs", run, fields=FEW)
    server.fails = lambda path: busy in path
    result = fetch("ifs")
    assert result.status == 2 and "2026-06-02T06:00" in result.err and "only busy" in result.err
    assert not out.exists()


@pytest.mark.parametrize("fault", ["answered 503", "no connection"])
def test_latest_says_so_if_only_the_source_can_tell_what_is_out(
    fetch, server, second, out, fault, monkeypatch
):
    publish_run(server.folder, "ifs", RUN, fields=FEW)
    second.fails = lambda path: True
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        if fault == "no connection":
            both = server.url, f"http://127.0.0.1:{deaf.getsockname()[1]}"
            monkeypatch.setitem(SERVICES, "ifs", replace(SERVICES["ifs"], publishers=both))
        result = fetch("ifs")
    assert result.status == 0 and fault in result.err
    assert "Warning: Passing over the run of 2026-06-02T06:00" in result.err
    assert_holds(out, [("msl", None), ("t", 500)], [RUN])


def test_an_error_ends_the_other_threads_waits(fetch, server, monkeypatch):
    publish_run(server.folder, "ifs", RUN, fields=FEW)
    monkeypatch.setattr(network, "FIRST_WAIT", 1000)
    monkeypatch.setattr(network, "LAST_WAIT", 1000)
    server.fails = lambda path: ranges(server) > 1
    monkeypatch.setattr(operational, "as_completed", interrupting(server))
    result = fetch("ifs")
    assert result.status == 130 and "parts are kept" in result.err


def interrupting(server, as_completed=operational.as_completed):
    """Ctrl-C, once the server has refused a range."""

    def wait(tasks):
        while ranges(server) < 2:
            if all(task.done() for task in tasks):
                return as_completed(tasks)
            time.sleep(0.01)
        raise KeyboardInterrupt

    return wait


@pytest.mark.parametrize("order", [1, -1])
def test_z_is_taken_before_gh(fetch, server, out, order):
    publish_run(server.folder, "ifs", RUN, fields=[("z", 500), ("z itself", 500)][::order])
    assert fetch("ifs", task="surface: [], upper: [z], levels: [500]").status == 0
    assert_holds(out, [("z", 500)], [RUN])
    message = eccodes.codes_new_from_message(out.read_bytes())
    assert eccodes.codes_get(message, "shortName") == "z"


def test_a_run_with_nine_levels_is_refused_before_any_download(fetch, server):
    nine = (50, 200, 250, 300, 500, 700, 850, 925, 1000)
    publish_run(server.folder, "ifs", datetime(2024, 3, 1), fields=[("t", at) for at in nine])
    result = fetch("ifs", time="2024-03-01T00", task="surface: [], upper: [t]")
    assert result.status == 2 and "needs t100, t150, t400, t600, which" in result.err
    assert not ranges(server)


def test_latest_stops_at_the_second_run_that_lacks_a_field(fetch, server):
    for back in range(3):
        publish_run(server.folder, "gfs", RUN - back * SIX_HOURS, fields=FEW)
    result = fetch("gfs", task="surface: [sst], upper: []")
    assert result.status == 2 and "needs sst, which" in result.err
    assert len(server.requests) == 6  # two runs are not out yet, under either path


def test_gfs_is_found_on_both_sides_of_its_change_of_path(fetch, server, out):
    publish_run(server.folder, "gfs", RUN, fields=FEW)
    file, index = publish_run(server.folder, "gfs", RUN + SIX_HOURS, fields=FEW)
    moved = server.folder / "gfs.20260602/06/products/atmos/grib2/0p25"
    moved.mkdir(parents=True)
    file.rename(moved / "gfs.t06z.pres_a.0p25.f000.grib2")
    index.rename(moved / "gfs.t06z.pres_a.0p25.f000.grib2.idx")
    assert fetch("gfs", task="frames: 2, surface: [msl], upper: [t], levels: [500]").status == 0
    assert_holds(out, [("msl", None), ("t", 500)], [RUN, RUN + SIX_HOURS])


def test_the_further_fields_of_gfs(fetch, server, out):
    fields = [(name, 50 if name == "o3" else None) for name in GFS_CODES]
    file, _ = publish_run(server.folder, "gfs", RUN, fields=fields)
    task = "surface: [u100, v100, tcwv, tcc, siconc, skt], upper: [o3], levels: [50]"
    assert fetch("gfs", task=task).status == 0
    assert out.read_bytes() == file.read_bytes()
    data = open_era5(out)
    expected = {"sea_ice_cover": 0.25, "skin_temperature": 285, "ozone_mass_mixing_ratio": 2e-6}
    assert {name: float(data[name].mean()) for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("service", "model", "warns"),
    [
        ("gfs", "pangu-weather-6h", True),
        ("ifs", "pangu-weather-6h", False),
        ("gfs", "fengwu-v1", False),
    ],
)
def test_gfs_is_not_offered_for_pangu_weather_like_any_other(cli, out, service, model, warns):
    result = cli("fetch", "--source", service, "--time", "latest", "--for", model, "--out", out)
    assert ("Its authors support only ERA5 and ECMWF" in result.err) == warns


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
