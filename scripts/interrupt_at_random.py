"""Send signals at random moments to each command that reads or writes netCDF, and count faults.

    python scripts/interrupt_at_random.py --trials 200

A fault is a hang, a crash, a signal that is lost, or a partial result under a final name. Every
command first runs to its end in this process, and each trial is then a fork, so nothing is imported
twice. This needs Linux.
"""

import argparse
import faulthandler
import os
import random
import select
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple, NoReturn

import torch

import weatherzoo
from weatherzoo import cli

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
PATIENCE_SECONDS = 60
OLD = b"an earlier result"

FROM = "../era5.nc --model sample --init 2026-02-02"
TINY = "--set model.dim=16 --set training.steps=3 --set training.multi_step={}"
FIT = "--observations ../era5.nc --window 6h --iterations 1"
COMMANDS = {
    "rollout": f"rollout {FROM} --lead 24h --nudge 60,0,0,90 --out f.nc",
    "split": f"rollout {FROM} --lead 24h --out f{{lead}}.nc",
    "hindcast": f"rollout {FROM} --lead 6h --members 13 --out f.nc",
    "evaluate": f"score {FROM} --lead 24h --out s.csv",
    "score": "score ../forecast.nc ../era5.nc --out s.csv",
    "point": "point ../era5.nc --at 50,0 --out p.csv",
    "track": "track ../forecast.nc --out t.csv",
    "climatology": "climatology ../era5.nc --out c.nc",
    "assimilate": f"assimilate {FROM} {FIT} --out a.nc",
    "statistics": "statistics pangu-tiny ../era5.nc --out s.nc",
    "fetch": "fetch --source ../era5.zarr --time 2026-02-01/2026-02-02 --out e.nc",
    "map": "plot map ../forecast.nc ../era5.nc --dpi 30 --out m.png",
    "inspect": "inspect ../era5.nc ../forecast.nc",
    "train": f"train pangu-tiny ../era5.nc {TINY} --out run",
}


class Reference(NamedTuple):
    """A command's arguments, duration and output files when it is not interrupted."""

    arguments: list[str]
    seconds: float
    files: dict[str, bytes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    given = parser.parse_args()
    torch.set_num_threads(1)  # a pool of threads does not survive a fork
    chance, outcomes = random.Random(given.seed), Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        make_inputs(folder)
        references = {name: reference_of(COMMANDS[name], folder) for name in given.commands}
        while (done := outcomes.total() - outcomes["too late"]) < given.trials:
            name = given.commands[done % len(given.commands)]
            number, delay = chance.choice(SIGNALS), chance.uniform(0, references[name].seconds)
            outcome = trial(references[name], number, delay, folder / "trial")
            outcomes[outcome] += 1
            if outcome not in ("stopped", "too late"):
                print(f"{name}, {number.name} after {delay:.3f} s: {outcome}")
                print((folder / "log").read_text()[-3000:], flush=True)
    print(", ".join(f"{outcome}: {count}" for outcome, count in outcomes.most_common()))
    sys.exit(outcomes["stopped"] < given.trials)


def make_inputs(folder: Path) -> None:
    """Write the sample as a compressed file and as a store, and a forecast from it."""
    era5 = weatherzoo.open_era5("sample").drop_attrs(deep=False).load().drop_encoding()
    era5.to_netcdf(folder / "era5.nc", encoding={name: {"zlib": True} for name in era5})
    era5.to_zarr(folder / "era5.zarr", zarr_format=2)
    weatherzoo.rollout("sample", era5, "2026-02-02", lead="48h", out=folder / "forecast.nc").close()


def reference_of(command: str, folder: Path) -> Reference:
    """Run a command to its end, and record what it does. A first run takes care of its imports."""
    arguments = command.split() + (["--overwrite"] if "--out" in command else [])
    for _ in range(2):
        place, began = emptied(folder / "trial"), time.monotonic()
        with (
            (folder / "log").open("w") as log,
            chdir(place),
            redirect_stdout(log),
            redirect_stderr(log),
        ):
            status = status_of(arguments)
        if status:
            sys.exit(f"{command} failed:\n{(folder / 'log').read_text()}")
    return Reference(arguments, time.monotonic() - began, results_in(place))


def trial(reference: Reference, number: signal.Signals, delay: float, place: Path) -> str:
    """Run a command over an earlier result, send it a signal, and say what came of that."""
    emptied(place)
    for name in reference.files:
        (place / name).write_bytes(OLD)
    reading, writing = os.pipe()
    sys.stdout.flush()
    if not (child := os.fork()):
        run_and_wait(reference.arguments, place, writing)
    os.close(writing)
    with os.fdopen(reading, "rb", buffering=0) as pipe:
        pipe.read(1)
        was_late = bool(select.select([pipe], [], [], delay)[0])
        os.kill(child, number)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if results_in(place) not in (reference.files, dict.fromkeys(reference.files, OLD)):
        return "partial result"
    if status in (128 + number, -number):
        return "too late" if was_late else "stopped"
    return {0: "lost signal", 1: "hang"}.get(status, f"exit status {status}")


def run_and_wait(arguments: list[str], place: Path, pipe: int) -> NoReturn:
    """Run the command in the forked process. After a success, wait for the signal to arrive."""
    status = 3
    try:
        os.chdir(place)
        log = os.open(place.parent / "log", os.O_WRONLY | os.O_TRUNC)
        os.dup2(log, 1)
        os.dup2(log, 2)
        faulthandler.dump_traceback_later(PATIENCE_SECONDS, exit=True)  # with status 1
        for number in SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        os.write(pipe, b".")
        status = status_of(arguments)
        threading._shutdown()  # type: ignore[attr-defined]  # Python's own wait for the threads
        if not status:
            os.write(pipe, b".")
            time.sleep(5)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        sys.stderr.flush()
        os._exit(status)


def status_of(arguments: list[str]) -> int:
    """Run a command in this process, and return its exit status."""
    try:
        cli.main(arguments)
    except SystemExit as ending:
        return int(ending.code or 0)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


def emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return folder


def results_in(folder: Path) -> dict[str, bytes]:
    """Read the files that have their final names. Folders, such as a run's, are skipped."""
    return {file.name: file.read_bytes() for file in folder.glob("[!.]*") if file.is_file()}


if __name__ == "__main__":
    main()
