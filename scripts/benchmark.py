"""Time our models beside PhysicsNeMo and ONNX Runtime: each in a process of its own, alternating.

    python scripts/benchmark.py --physicsnemo PATH/TO/ITS/python [CASE...]

Weights and inputs are random. Before any timing, all run the same weights and must agree.
"""

import argparse
import platform
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from scripts.benchmarks.cases import CASES
from scripts.benchmarks.commands import full_size_commands, tiny_commands
from scripts.benchmarks.processes import run_apart

AGREEMENT = 1e-4
COMMANDS = {"tiny-commands": tiny_commands, "721-commands": full_size_commands}
THEIRS = ("physicsnemo", "onnxruntime")


def check_agreement(name: str, physicsnemo: str, folder: Path) -> None:
    run_apart("jobs", "run_physicsnemo", name, folder, python=physicsnemo)
    for contender, difference in run_apart("jobs", "compare", name, folder).items():
        print(f"{name}: {contender} and PhysicsNeMo differ by at most {difference:.1e}", flush=True)
        if not difference < AGREEMENT:
            sys.exit(f"That is more than {AGREEMENT}, so times would mean nothing.")


def time_case(
    name: str, physicsnemo: str | None, rounds: int, rates: dict[str, float], folder: Path
) -> None:
    case = CASES[name]
    pythons = {
        contender: physicsnemo if contender == "physicsnemo" and physicsnemo else sys.executable
        for contender in case.contenders
        if physicsnemo or contender not in THEIRS
    }
    if rates["bfloat16"] < rates["float32"]:  # it is emulated, and would take hours
        pythons.pop("bfloat16", None)
    runs: dict[str, list[dict[str, float]]] = {contender: [] for contender in pythons}
    for _ in range(1 if case.is_long else rounds):
        for contender, python in pythons.items():
            job = "measure", contender, name, folder
            runs[contender].append(run_apart("jobs", *job, python=python))

    operations = run_apart("jobs", "count_operations", name)["operations"]
    medians = {one: statistics.median(run["seconds"] for run in runs[one]) for one in runs}
    for contender, median in medians.items():
        peak = max(run["bytes"] for run in runs[contender]) / 1e9
        share = operations / median / rates.get(contender, rates["float32"])
        ratios = [f"{medians[one] / median:.2f}×" if one in medians else "" for one in THEIRS]
        print(
            f"{name:17}{contender:12}{median:8.2f}{peak:9.2f}{operations / 1e12:7.2f}{share:9.0%}"
            f"{ratios[0]:>16}{ratios[1]:>17}",
            flush=True,
        )


def report(names: list[str], physicsnemo: str | None, rounds: int, folder: Path) -> None:
    processor = torch.cpu.get_capabilities().get("cpu_name", platform.machine())
    print(f"{processor}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    if cases := [name for name in names if name in CASES]:
        if physicsnemo:
            for model in sorted({CASES[name].model.lower() for name in cases}):
                check_agreement(f"{model}-181", physicsnemo, folder)
        rates = run_apart("jobs", "product_rates")
        peaks = ", ".join(f"{rate / 1e9:.0f} GFLOP/s in {kind}" for kind, rate in rates.items())
        print(f"The peak of a matrix product: {peaks}\n")
        print(
            f"{'case':17}{'contender':12}{'seconds':>8}{'peak GB':>9}{'TFLOP':>7}{'of peak':>9}"
            f"{'vs PhysicsNeMo':>16}{'vs ONNX Runtime':>17}"
        )
        for name in cases:
            time_case(name, physicsnemo, rounds, rates, folder)
    for name in names:
        for line in COMMANDS[name](folder) if name in COMMANDS else ():
            print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    known = [*CASES, *COMMANDS]
    parser.add_argument("cases", nargs="*", default=known, help=", ".join(known))
    parser.add_argument("--physicsnemo", metavar="PYTHON", help="without it, only ours is timed")
    parser.add_argument("--rounds", type=int, default=3, help="of each case up to 181 × 360")
    options = parser.parse_args()
    if not set(options.cases) <= set(known) or options.rounds < 1:
        parser.error(f"give at least one round, and cases from: {', '.join(known)}")
    python = options.physicsnemo
    if python:
        if not (found := shutil.which(Path(python).expanduser())):
            parser.error(f"{python} is not a program; give the Python of PhysicsNeMo's environment")
        python = str(Path(found).absolute())  # not resolved, which would leave its environment
    with tempfile.TemporaryDirectory() as folder:
        report(options.cases, python, options.rounds, Path(folder))


if __name__ == "__main__":
    main()
