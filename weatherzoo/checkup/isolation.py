"""Run checks in a process of their own, which can be stopped at a deadline.

A fault in a GPU kernel can crash a process, or spoil all its later work, and a compiler can take
any length of time. Neither may cost the user the rest of the table.
"""

import gc
import json
import os
import pickle
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch

from weatherzoo.checkup.report import Row, failure


class Check(NamedTuple):
    """One row of the table, still to be worked out."""

    name: str
    run: Callable[[], Row]  # a module's function or a `partial` of one, so that it can be pickled
    is_optional: bool = False

    def unfinished(self, reason: str) -> Row:
        """Make the row for running out of time or memory, which fails unless this is optional."""
        return Row("skipped" if self.is_optional else "FAILED", f"not checked: {reason}")


def run_isolated(
    checks: Sequence[Check], deadline: float, log: Path | None = None
) -> dict[str, Row]:
    """Run checks in order in a child process, and return their rows by name.

    After a crash or an exception, a fresh process takes over the remaining checks. `deadline` is
    on the clock of `time.monotonic`. What the checks print is appended to `log`, if one is given.
    """
    rows: list[Row] = []
    with TemporaryDirectory(prefix="weatherzoo-", ignore_cleanup_errors=True) as folder:
        while len(rows) < len(checks) and time.monotonic() < deadline:
            rows += _run_child(checks[len(rows) :], deadline, Path(folder), log)
    rows += [check.unfinished("out of time") for check in checks[len(rows) :]]
    return {check.name: row for check, row in zip(checks, rows, strict=True)}


def _run_child(
    checks: Sequence[Check], deadline: float, folder: Path, log: Path | None
) -> list[Row]:
    """Start one process, and return the rows of the checks that it finished or crashed in."""
    record, log = folder / "rows.jsonl", log or folder / "log.txt"
    record.write_text("")
    # The child must import the same modules, and none from the current folder (-P).
    program = f"from {__name__} import serve; serve({str(record)!r})"
    command = [sys.executable, "-P", "-u", "-c", program]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with log.open("a") as output:
        try:
            status = subprocess.run(
                command,
                input=pickle.dumps(checks),
                stdout=output,
                stderr=output,
                env=environment,
                timeout=deadline - time.monotonic(),
            ).returncode
        except subprocess.TimeoutExpired:
            status = None
    # A last line without its end was cut off when the process was stopped.
    *lines, _ = record.read_text().split("\n")
    rows = [Row(**json.loads(line)) for line in lines]
    has_crashed = status is not None and (status != 0 or not rows)
    if has_crashed and len(rows) < len(checks):
        last_words = log.read_text(errors="replace").strip().rpartition("\n")[2][:300]
        rows.append(Row("FAILED", f"the process ended with status {status}. {last_words}".strip()))
    return rows


def serve(record: str) -> None:
    """In the child, run the checks that the parent sends, and record each row at once."""
    with Path(record).open("a", buffering=1) as file:
        for check in pickle.load(sys.stdin.buffer):
            try:
                row = check.run()
            except torch.OutOfMemoryError:
                row = check.unfinished("out of GPU memory")
            except Exception as error:
                traceback.print_exc()
                print(json.dumps(asdict(failure(error))), file=file)
                return
            print(json.dumps(asdict(row)), file=file)
            gc.collect()  # the next check's peak memory must not include this one's network
