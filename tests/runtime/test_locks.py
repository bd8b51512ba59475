"""File systems without locks, by a mock of `flock`. Another node is another host name."""

import errno
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.runtime.disks import without_locks
from weatherzoo import WeatherZooError
from weatherzoo.runtime import locks
from weatherzoo.runtime.output import ALONE, exclusive, locked_output

NUMBERS = [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524]
WRITER = """
import pathlib, socket, sys, pytest
from tests.runtime.disks import without_locks
from weatherzoo.runtime import locks, output

without_locks(pytest.MonkeyPatch(), 524)
locks.LEASE_SECONDS, socket.gethostname = float(sys.argv[2]), lambda: sys.argv[3]
with output.locked_output(pathlib.Path(sys.argv[1]), False) as job:
    job.begin()
    job.finish_part("first", [], "done")
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def short_lease(monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.0)


@contextmanager
def writer(out, node):
    """A process that has finished one part of `out`, and goes on holding it."""
    command = [sys.executable, "-c", WRITER, out, str(locks.LEASE_SECONDS), node]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("number", NUMBERS)
def test_a_run_starts_and_leaves_nothing(tmp_path, monkeypatch, number):
    without_locks(monkeypatch, number)
    with exclusive(tmp_path / ".lock", ALONE, "Taken."):
        assert (tmp_path / ".lock.lease").exists()
    assert not list(tmp_path.iterdir())


def test_another_fault_is_not_taken_for_a_lack_of_locks(tmp_path, monkeypatch):
    without_locks(monkeypatch, errno.EIO)
    with pytest.raises(OSError, match="Input/output"), exclusive(tmp_path / ".lock", ALONE, ""):
        pass


def test_a_run_on_another_node_blocks_only_while_it_lives(tmp_path, monkeypatch, caplog):
    without_locks(monkeypatch, errno.ENOSYS)
    caplog.set_level("INFO", "weatherzoo")
    with (
        writer(out := tmp_path / "f.nc", "node2"),
        pytest.raises(WeatherZooError, match="Another run is writing"),
        locked_output(out, False),
    ):
        pass
    assert f"Watching {tmp_path / '.f.nc.lock.lease'}" in caplog.text
    with locked_output(out, False) as output:
        assert output.begin(resume=True) == {"first": "done"}


def test_a_run_killed_on_this_node_is_not_waited_for(tmp_path, monkeypatch, caplog):
    without_locks(monkeypatch, errno.ENOLCK)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 60.0)
    caplog.set_level("INFO", "weatherzoo")
    with writer(out := tmp_path / "f.nc", socket.gethostname()):
        pass
    with locked_output(out, False) as output:
        assert output.parts() == ["first"] and "Watching" not in caplog.text


def test_a_suspended_run_that_was_taken_for_dead_stops_when_it_wakes(tmp_path, monkeypatch):
    without_locks(monkeypatch, 524)
    with writer(out := tmp_path / "f.nc", "node2") as process:
        process.send_signal(signal.SIGSTOP)
        with locked_output(out, False) as output:
            process.send_signal(signal.SIGCONT)
            assert process.wait(60) == 2 and output.parts() == ["first"]


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="preloads C code")
def test_netcdf_is_written_and_read_where_hdf5_cannot_lock(tmp_path):
    (tmp_path / "flock.c").write_text("#include <errno.h>\nint flock() { errno = 524; return -1; }")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "flock.c", "-o", "flock.so"], cwd=tmp_path, check=True
    )
    environment = os.environ | {"LD_PRELOAD": str(tmp_path / "flock.so")}
    environment.pop("HDF5_USE_FILE_LOCKING", None)
    command = ["weatherzoo", "climatology", "sample", "--out", tmp_path / "c.nc"]
    subprocess.run([sys.executable, "-m", *command], env=environment, check=True)
    assert (tmp_path / "c.nc").stat().st_size
