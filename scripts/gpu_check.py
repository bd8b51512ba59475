"""Check weatherzoo on this machine's GPU within ten minutes, and print a table for a bug report.

The table begins with the rows of `weatherzoo doctor`, and goes on with the checks that need the
checkout. The table, the logs and the golden tensors go to the folder OUT. The exit status is 0 only
if a GPU was usable and no row failed.
"""

import argparse
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

import weatherzoo  # noqa: E402
from scripts.gpu_checks import commands, speed, values  # noqa: E402
from scripts.gpu_checks.rows import ON_GPU  # noqa: E402
from weatherzoo.checkup.isolation import Check, run_isolated  # noqa: E402
from weatherzoo.checkup.report import Report, Row  # noqa: E402

BUDGET_SECONDS = 570


def check_all(out: Path, rehearse: bool) -> Report:
    """Run `doctor` and then, if there is a GPU or this is a rehearsal, all the other checks."""
    deadline = time.monotonic() + BUDGET_SECONDS
    report = weatherzoo.doctor()
    if not ON_GPU:
        report.rows["a usable GPU"] = Row("FAILED", "there is none, so no GPU has been checked")
        if not rehearse:
            return report

    def run(group: str, checks: list[Check]) -> dict[str, Row]:
        log = out / f"{group}.log"
        print(f"Running {group}; see {log}", file=sys.stderr)
        log.write_text("")
        return run_isolated(checks, deadline, log)

    groups = {
        "tests": values.test_checks(),
        "goldens": values.golden_checks(out / "reference_outputs"),
        "values": values.precision_checks(),
        "commands": commands.command_checks(out / "commands"),
    }
    # Where there are cores enough, these groups share the GPU. A timing always has it alone.
    with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 4)) as pool:
        for rows in pool.map(run, groups, map(list, groups.values())):
            report.rows |= rows
    for variant in speed.VARIANTS:
        report.rows |= run(variant, list(speed.speed_checks(variant)))
    report.rows |= run("compiled-goldens", list(values.compiled_golden_checks()))
    return report


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", metavar="OUT", type=Path, nargs="?", default=Path("gpu-results"))
    parser.add_argument(
        "--rehearse",
        action="store_true",
        help="without a GPU, run every check on the CPU at small sizes; the status is still 1",
    )
    options = parser.parse_args(arguments)
    out = options.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    report = check_all(out, options.rehearse)
    (out / "report.md").write_text(f"{report}\n", encoding="utf-8")
    print(report)
    return 0 if report.passed else 1


if __name__ == "__main__":
    sys.exit(main())
