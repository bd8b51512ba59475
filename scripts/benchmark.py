"""Time our models beside PhysicsNeMo's: each in a process of its own, alternating.

    python scripts/benchmark.py --physicsnemo PATH/TO/ITS/python [CASE...]

Weights and inputs are random. Before any timing, both run the same weights and must agree.
"""

import argparse
import json
import platform
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

AGREEMENT = 1e-4


class Case(NamedTuple):
    model: str
    grid: tuple[int, int]
    levels: int = 13
    trains: bool = False


CASES = {
    "pangu-181": Case("Pangu", (181, 360)),
    "fengwu-181": Case("Fengwu", (181, 360)),
    "pangu-181-train": Case("Pangu", (181, 360), trains=True),
    "pangu-91": Case("Pangu", (91, 180)),
    "pangu-361": Case("Pangu", (361, 720)),
    "pangu-721": Case("Pangu", (721, 1440)),
    "fengwu-721": Case("Fengwu", (721, 1440), levels=37),
}
DEFAULT_CASES = ["pangu-181", "fengwu-181"]


def build(library: str, case: Case, **options: Any) -> tuple[nn.Module, Tensor]:
    """The model and an input for it. The two libraries take the same arguments."""
    theirs = f"physicsnemo.models.{case.model.lower()}"
    module = import_module(theirs if library == "physicsnemo" else "weatherzoo.physicsnemo")
    if case.model == "Fengwu":
        options["pressure_level"] = case.levels
    with warnings.catch_warnings(action="ignore"):
        model = getattr(module, case.model)(img_size=case.grid, **options)
    channels = 4 + 5 * case.levels + (3 if case.model == "Pangu" else 0)
    x = torch.randn(1, channels, *case.grid, generator=torch.Generator().manual_seed(0))
    return model.train(case.trains), x


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(library: str, case: Case) -> dict[str, float]:
    model, x = build(library, case)
    optimiser = torch.optim.AdamW(model.parameters()) if case.trains else None

    def step() -> None:
        with torch.inference_mode(not case.trains):
            outputs = model(x)
        if optimiser:
            torch.stack([output.abs().mean() for output in outputs]).sum().backward()
            optimiser.step()
            optimiser.zero_grad()

    if case.grid[0] <= 181:  # on larger grids, first-call costs vanish in the total
        step()
    duration = seconds(step)
    unit = 1 if sys.platform == "darwin" else 1024
    return {"seconds": duration, "bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit}


@torch.no_grad()
def compare(library: str, model_name: str, exchange: Path) -> dict[str, float]:
    """PhysicsNeMo leaves its weights and outputs in `exchange`; we load them and compare."""
    case = Case(model_name, (49, 200))  # full widths, with padding on both axes
    if library == "physicsnemo":
        model, x = build(library, case)
        torch.save((model.state_dict(), model(x)), exchange)
        return {}
    state, outputs = torch.load(exchange, weights_only=True)
    model, x = build(library, case, legacy_mask=True)
    model.load_state_dict(state)
    pairs = zip(model(x), outputs, strict=True)
    return {"difference": float(torch.stack([(a - b).abs().max() for a, b in pairs]).max())}


def in_process(python: str, *job: str) -> dict[str, float]:
    done = subprocess.run([python, __file__, "--job", *job], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(job)} failed with status {done.returncode}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def check_agreement(pythons: dict[str, str], model: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for library in ("physicsnemo", "weatherzoo"):
            result = in_process(pythons[library], "compare", library, model, f"{folder}/exchange")
    print(f"{model}: the outputs differ by at most {result['difference']:.1e}")
    if not result["difference"] < AGREEMENT:
        sys.exit(f"That is more than {AGREEMENT}, so times would mean nothing.")


def report(pythons: dict[str, str], names: list[str], rounds: int) -> None:
    processor = torch.cpu.get_capabilities().get("cpu_name", platform.machine())
    print(f"{processor}, {torch.get_num_threads()} threads, torch {torch.__version__}, float32")
    if "physicsnemo" in pythons:
        for model in sorted({CASES[name].model for name in names}):
            check_agreement(pythons, model)
    print(f"\n{'case':18}{'library':13}{'seconds':>9}{'peak GB':>9}{'speed-up':>10}")
    for name in names:
        runs: dict[str, list[dict[str, float]]] = {library: [] for library in pythons}
        for _ in range(rounds):
            for library, python in pythons.items():
                runs[library].append(in_process(python, "measure", library, name))
        medians = {lib: statistics.median(run["seconds"] for run in runs[lib]) for lib in runs}
        for library, median in medians.items():
            peak = max(run["bytes"] for run in runs[library]) / 1e9
            ratio = f"{medians['physicsnemo'] / median:.2f}×" if "physicsnemo" in runs else ""
            print(f"{name:18}{library:13}{median:9.2f}{peak:9.2f}{ratio:>10}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=DEFAULT_CASES, help=", ".join(CASES))
    parser.add_argument("--physicsnemo", metavar="PYTHON", help="without it, only ours is timed")
    parser.add_argument("--rounds", type=int, default=3, help="the median of these is reported")
    parser.add_argument("--job", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    match arguments.job:
        case ["measure", library, name]:
            print(json.dumps(measure(library, CASES[name])))
        case ["compare", library, model, exchange]:
            print(json.dumps(compare(library, model, Path(exchange))))
        case _:
            if not set(arguments.cases) <= set(CASES) or arguments.rounds < 1:
                parser.error(f"give at least one round, and cases from: {', '.join(CASES)}")
            pythons = {"physicsnemo": arguments.physicsnemo, "weatherzoo": sys.executable}
            present = {library: python for library, python in pythons.items() if python}
            report(present, arguments.cases, arguments.rounds)


if __name__ == "__main__":
    main()
