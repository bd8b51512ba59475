import os
import signal
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest

from weatherzoo.runtime.files import atomic_output
from weatherzoo.runtime.signals import UNINTERRUPTED, deferred_signals, exit_on_signals

# A command that has unpacked a zip and begun its output when the signal comes.
PROGRAM = """
import os, signal, sys, time
from pathlib import Path
from weatherzoo.cli import app, main
from weatherzoo.data.readers.sources import find_sources
from weatherzoo.runtime.files import atomic_output

@app.command()
def slow(number: int):
    list(find_sources("data.zip"))
    with atomic_output(Path("out.nc")):
        print(*sorted(name[:11] for name in os.listdir()), flush=True)
        try:
            signal.raise_signal(number)
        finally:
            signal.raise_signal(number)  # a scheduler and its launcher may each send one
            print("cleaned up")

main()
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_draft_and_no_unpacked_zip(tmp_path, number):
    root = Path(__file__).parents[2]
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.write(root / "tests/fixtures/training_v1/era5.nc", "era5.nc")
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, "slow", str(number)],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": str(root)},
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
        capture_output=True,
        text=True,
    )
    assert [path.name for path in tmp_path.iterdir()] == ["data.zip"]
    assert done.stdout == ".unfinished data.zip weatherzoo-\ncleaned up\n"
    assert (done.returncode, done.stderr) == (128 + number, "")


def test_nohup_is_respected_and_the_handlers_are_put_back():
    before = signal.getsignal(signal.SIGTERM), signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with pytest.raises(SystemExit), exit_on_signals(), deferred_signals() as received:
            signal.raise_signal(signal.SIGHUP)
            signal.raise_signal(signal.SIGTERM)
        assert received == [signal.SIGTERM]
        assert signal.getsignal(signal.SIGTERM) == before[0]
    finally:
        signal.signal(signal.SIGHUP, before[1])


def test_a_signal_waits_for_the_outermost_uninterrupted_block():
    before, reached = signal.getsignal(signal.SIGINT), []
    with pytest.raises(KeyboardInterrupt), UNINTERRUPTED:
        with UNINTERRUPTED:
            signal.raise_signal(signal.SIGINT)
        reached.append(True)
    assert reached and signal.getsignal(signal.SIGINT) == before


def test_a_signal_that_a_library_swallows_still_stops_the_command_before_its_result(tmp_path):
    with pytest.raises(SystemExit) as ending, exit_on_signals():
        with suppress(BaseException):
            signal.raise_signal(signal.SIGTERM)
        with atomic_output(tmp_path / "out") as draft:
            draft.write_text("whole")
    assert ending.value.code == 128 + signal.SIGTERM and not list(tmp_path.iterdir())


def test_and_so_does_one_that_it_turns_into_another_error():
    with pytest.raises(SystemExit) as ending, exit_on_signals():
        try:
            signal.raise_signal(signal.SIGTERM)
        except SystemExit:
            raise ValueError("could not determine the shape") from None
    assert ending.value.code == 128 + signal.SIGTERM


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_signals_at_random_moments_stop_a_command_and_leave_no_partial_result():
    script = Path(__file__).parents[2] / "scripts/interrupt_at_random.py"
    arguments = "--trials", "12", "--commands", "split", "point", "climatology"
    done = subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True)
    assert "stopped: 12" in done.stdout, done.stdout + done.stderr
