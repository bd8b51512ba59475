"""Time our models beside their peers: each in a process of its own, alternating.

    python scripts/benchmark.py [CASE...] [--physicsnemo PYTHON] [--earth2studio PYTHON]
        [--against CHECKOUT]

Weights and inputs are random. Before any timing, each peer must agree with our model.
"""

import argparse
import json
import platform
import shutil
import statistics
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from scripts.benchmarks.cases import CASES, OURS, PEERS, PHYSICSNEMO
from scripts.benchmarks.commands import full_size_commands, tiny_commands
from scripts.benchmarks.counts import gpu_counts
from scripts.benchmarks.everyday import everyday
from scripts.benchmarks.processes import run_apart
from scripts.benchmarks.reading import reading, sleeping_training
from scripts.benchmarks.released_fengwu import released_fengwu
from scripts.benchmarks.simulation import simulated_memory
from scripts.benchmarks.writing import writing

AGREEMENT = 1e-4
REPORTS = {
    "gpu-memory": simulated_memory,
    "tiny-commands": tiny_commands,
    "721-commands": full_size_commands,
    "released-fengwu": released_fengwu,
    "sleeping-training": sleeping_training,
}
EARLIER = "earlier "  # before a contender's name, when it runs in the checkout of --against


@dataclass(frozen=True)
class Options:
    folder: Path
    physicsnemo: str | None = None
    against: Path | None = None
    only: list[str] | None = None
    rounds: int = 3
    earth2studio: str | None = None

    def contenders(self, name: str) -> list[str]:
        """List the contenders of a case that were asked for and can run, in their order."""
        names = []
        for contender in CASES[name].contenders:
            is_wanted = self.only is None or contender in self.only
            can_run = self.physicsnemo or contender not in PHYSICSNEMO
            if is_wanted and can_run:
                if self.against and contender in OURS:
                    names.append(EARLIER + contender)
                names.append(contender)
        return names


def check_agreement(name: str, peers: list[str], options: Options) -> None:
    """Check that each peer's output agrees with ours, and exit if one does not.

    This exports and compiles what the peers need, unless the folder has it from an earlier run.
    """
    folder, record = options.folder, options.folder / f"{name} {' '.join(peers)}.json"
    if not record.exists():
        found = run_apart("jobs", "export_native", name, folder) if "native-onnx" in peers else {}
        if options.physicsnemo and set(peers) & set(PHYSICSNEMO):
            job = name, folder, *peers
            found |= run_apart("jobs", "run_physicsnemo", *job, python=options.physicsnemo)
            found |= run_apart("jobs", "compare", *job)
        record.write_text(json.dumps(found))
    for contender, difference in json.loads(record.read_text()).items():
        other = "native" if contender == "native-onnx" else "PhysicsNeMo"
        print(f"{name}: {contender} and {other} differ by at most {difference:.1e}", flush=True)
        if not difference < AGREEMENT:
            sys.exit(f"That is more than {AGREEMENT}, so times would mean nothing.")


def measure(contender: str, name: str, options: Options) -> dict[str, float]:
    """Time one contender on one case, in a new process with the right Python and checkout."""
    job = "measure", contender.removeprefix(EARLIER), name, options.folder
    if options.against and contender.startswith(EARLIER):
        return run_apart("jobs", *job, checkout=options.against)
    if options.physicsnemo and contender in ("physicsnemo", "physicsnemo-compiled"):
        return run_apart("jobs", *job, python=options.physicsnemo)
    return run_apart("jobs", *job)


def time_case(name: str, rates: dict[str, float], options: Options) -> None:
    """Time all the contenders of a case in turn, and print a row of the table for each."""
    runs: dict[str, list[dict[str, float]]] = {
        contender: [] for contender in options.contenders(name)
    }
    if rates["bfloat16"] < rates["float32"]:  # it is emulated, and would take hours
        runs.pop("bfloat16", None)
    for _ in range(1 if CASES[name].is_long else options.rounds):
        for contender, results in runs.items():
            results.append(measure(contender, name, options))

    operations = run_apart("jobs", "count_operations", name)["operations"]
    times = {contender: [run["seconds"] for run in results] for contender, results in runs.items()}
    medians = {contender: statistics.median(seconds) for contender, seconds in times.items()}
    best_peer = min(
        (medians[contender] for contender in PEERS if contender in medians), default=None
    )
    for contender, median in medians.items():
        peak = max(run["bytes"] for run in runs[contender]) / 1e9
        share = operations / median / rates.get(contender, rates["float32"])
        spread = f"{min(times[contender]):.2f}-{max(times[contender]):.2f}"
        others = medians.get(EARLIER + contender), medians.get("physicsnemo"), best_peer
        ratios = "".join(f"{other / median:15.2f}×" if other else 16 * " " for other in others)
        print(
            f"{name:17}{contender:21}{median:8.2f}{spread:>15}{peak:9.2f}{operations / 1e12:7.2f}"
            f"{share:9.0%}{ratios}".rstrip(),
            flush=True,
        )


def report(names: list[str], options: Options) -> None:
    """Run the named cases and reports, and print their results."""
    processor = torch.cpu.get_capabilities().get("cpu_name", platform.machine())
    print(f"{processor}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    cases = [name for name in names if name in CASES]
    for small in sorted({f"{CASES[name].model.lower()}-181" for name in cases}):
        same_model = [name for name in cases if CASES[name].model == CASES[small].model]
        peers = {
            contender
            for name in same_model
            for contender in options.contenders(name)
            if contender in PEERS
        }
        check_agreement(small, sorted(peers), options)
    if cases and options.rounds:
        rates = run_apart("jobs", "product_rates")
        peaks = ", ".join(f"{rate / 1e9:.0f} GFLOP/s in {kind}" for kind, rate in rates.items())
        print(f"The peak of a matrix product: {peaks}\n")
        print(
            f"{'case':17}{'contender':21}{'seconds':>8}{'range':>15}{'peak GB':>9}{'TFLOP':>7}"
            f"{'of peak':>9}{'vs earlier':>16}{'vs PhysicsNeMo':>16}{'vs best peer':>16}"
        )
        for name in cases:
            time_case(name, rates, options)
    reports = REPORTS | {
        "gpu-counts": partial(gpu_counts, peer=options.physicsnemo),
        "writing": partial(writing, rounds=options.rounds, peer=options.earth2studio),
        "reading": partial(reading, rounds=options.rounds),
        "everyday": partial(everyday, against=options.against),
    }
    for name in names:
        if name in reports:
            for line in reports[name](options.folder):
                print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    known = [*CASES, *REPORTS, "gpu-counts", "writing", "reading", "everyday"]
    contenders = sorted({contender for case in CASES.values() for contender in case.contenders})
    add = parser.add_argument
    add("cases", nargs="*", default=known, help=", ".join(known))
    add("--physicsnemo", metavar="PYTHON", help="the Python of an environment that has it")
    add("--earth2studio", metavar="PYTHON", help="the same, for the case `writing`")
    add("--against", metavar="CHECKOUT", type=Path, help="also time an earlier version of ours")
    add("--only", action="append", choices=contenders, help="a contender; may be repeated")
    add("--rounds", type=int, default=3, help="of each case up to 181 × 360; 0 only prepares")
    add("--folder", type=Path, help="keep the peers' exports here, and reuse those that it has")
    given = parser.parse_args()
    if not set(given.cases) <= set(known) or given.rounds < 0:
        parser.error(f"give a number of rounds from 0, and cases from: {', '.join(known)}")

    def program(python: str | None) -> str | None:
        if python and not (found := shutil.which(Path(python).expanduser())):
            parser.error(f"{python} is not a program; give the Python of the peer's environment")
        return python and str(Path(str(found)).absolute())  # resolving would leave its environment

    physicsnemo, earth2studio = program(given.physicsnemo), program(given.earth2studio)
    against = given.against and given.against.expanduser()
    if against and not (against / "scripts/benchmarks/jobs.py").is_file():
        parser.error(f"{against} is not a checkout of weatherzoo; `git worktree add` makes one")
    with tempfile.TemporaryDirectory() as temporary:
        folder = (given.folder or Path(temporary)).expanduser().absolute()
        folder.mkdir(parents=True, exist_ok=True)
        report(
            given.cases,
            Options(folder, physicsnemo, against, given.only, given.rounds, earth2studio),
        )


if __name__ == "__main__":
    main()
