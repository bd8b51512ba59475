"""Check weatherzoo on this machine's GPU within ten minutes, and print a table for a bug report.

Without a GPU, the same checks run on the CPU at small sizes. The table, the logs and the golden
tensors go to the folder OUT.
"""

import argparse
import gc
import json
import os
import platform
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from scripts.gpu_checks import commands, speed, values  # noqa: E402
from scripts.gpu_checks.rows import ON_GPU, Check, Outcome  # noqa: E402
from weatherzoo import __version__  # noqa: E402

BUDGET_SECONDS = 570


def plan(out: Path) -> dict[str, list[Check]]:
    """Each group gets a process of its own, since a fault in CUDA spoils a whole process."""
    groups = {
        "tests": values.test_checks(),
        "goldens": values.golden_checks(out / "reference_outputs"),
        "values": values.precision_checks(),
        "commands": commands.command_checks(out / "commands"),
    } | {variant: speed.speed_checks(variant) for variant in speed.VARIANTS}
    return {name: list(checks) for name, checks in groups.items()}


def skipped(check: Check) -> Outcome | None:
    missing = [module for module in check.needs if find_spec(module) is None]
    return Outcome("skipped", f"needs {', '.join(missing)}") if missing else None


def attempt(check: Check) -> Outcome:
    try:
        return skipped(check) or check.run()
    except torch.OutOfMemoryError:
        return Outcome("out of memory")
    except Exception as error:
        traceback.print_exc()
        return Outcome("FAILED", f"{type(error).__name__}: {error}".splitlines()[0][:100])


def run_here(checks: list[Check], record: Path) -> None:
    """Note each outcome at once, so that it survives a crash or the deadline."""
    with record.open("a", buffering=1) as file:
        for check in checks:
            print(json.dumps(attempt(check)), file=file)
            gc.collect()  # the next row's peak memory must not include this one's network


def run_apart(group: str, checks: list[Check], out: Path, deadline: float) -> list[Outcome]:
    if all(skips := list(map(skipped, checks))):
        return list(filter(None, skips))
    print(f"Running {group}; see {out / group}.log", file=sys.stderr)
    record = out / f"{group}.jsonl"
    record.write_text("")
    command = [sys.executable, "-u", __file__, str(out), "--group", group]
    with (out / f"{group}.log").open("w") as log:
        try:
            seconds = deadline - time.monotonic()
            done = subprocess.run(command, cwd=ROOT, stdout=log, stderr=log, timeout=seconds)
            unfinished = Outcome("FAILED", f"the process ended with status {done.returncode}")
        except subprocess.TimeoutExpired:
            # A missing time is no fault, but a missing check must not look like a pass.
            is_timing = group in speed.VARIANTS
            unfinished = Outcome("out of time") if is_timing else Outcome("FAILED", "out of time")
    outcomes = [Outcome(*json.loads(line)) for line in record.read_text().splitlines()]
    record.unlink()
    return outcomes + [unfinished] * (len(checks) - len(outcomes))


def describe_machine() -> str:
    software = (
        f"weatherzoo {__version__}, torch {torch.__version__}, "
        f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    )
    if not ON_GPU:
        return f"No GPU: the CPU at small sizes, so the times mean little. {software}"
    gpu = torch.cuda.get_device_properties()
    return (
        f"{gpu.name}, {gpu.total_memory / 1e9:.0f} GB, compute capability {gpu.major}.{gpu.minor}, "
        f"CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}. {software}"
    )


def table(rows: list[tuple[str, Outcome]]) -> str:
    """In Markdown, with its columns lined up for a terminal too."""
    cells = [["check", "result", "ms", "peak GB", "note"]]
    for name, (result, note, milliseconds, peak_gb) in rows:
        cells.append([name, result, str(milliseconds or ""), str(peak_gb or ""), note])
    cells = [[cell.replace("|", "/") for cell in row] for row in cells]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def check_all(groups: dict[str, list[Check]], out: Path) -> bool:
    deadline = time.monotonic() + BUDGET_SECONDS

    def run(group: str) -> list[tuple[str, Outcome]]:
        outcomes = run_apart(group, groups[group], out, deadline)
        return [(check.name, one) for check, one in zip(groups[group], outcomes, strict=True)]

    # Where there are cores enough, the checks share the GPU. A timing always has it alone.
    with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 4)) as pool:
        parts = list(pool.map(run, [group for group in groups if group not in speed.VARIANTS]))
    parts += [run(group) for group in groups if group in speed.VARIANTS]
    rows = [row for part in parts for row in part]
    report = f"{describe_machine()}\n\n{table(rows)}\n"
    (out / "report.md").write_text(report, encoding="utf-8")
    print(report, end="")
    return all(outcome.result != "FAILED" for _, outcome in rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", metavar="OUT", type=Path, nargs="?", default=Path("gpu-results"))
    parser.add_argument("--group", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    out = arguments.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    if arguments.group:
        run_here(plan(out)[arguments.group], out / f"{arguments.group}.jsonl")
        return 0
    return 0 if check_all(plan(out), out) else 1


if __name__ == "__main__":
    sys.exit(main())
