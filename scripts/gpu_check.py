"""All that needs a GPU, in under ten minutes: tests, golden tensors, then times and memory.

Without a GPU, the same steps run on the CPU at small sizes. Results go to the folder OUT.
"""

import argparse
import csv
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from scripts.benchmarks.cases import Case  # noqa: E402
from scripts.benchmarks.jobs import build  # noqa: E402

BUDGET_SECONDS = 570
ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
SETTINGS = ["variant", "model", "work", "precision"]
RESULTS = ["milliseconds", "peak_gb", "kernel", "note"]


def prepare(variant: str, name: str, trains: bool) -> tuple[nn.Module, Tensor]:
    library = "physicsnemo" if variant == "physicsnemo" else "weatherzoo"
    if ON_GPU:
        model, x = build(library, Case(name, (721, 1440), 13 if name == "Pangu" else 37, trains))
    else:
        case = Case(name, (24, 96), trains=trains)
        model, x = build(library, case, embed_dim=8, num_heads=(1, 1, 1, 1))
    if library == "weatherzoo":
        model.get_submodule("network").recompute_activations(trains)  # type: ignore[operator]
    if variant == "compiled":
        # On the CPU only the tracing is of interest, and generating code would take minutes.
        model.compile(fullgraph=True, backend="inductor" if ON_GPU else "eager")
    return model.to(DEVICE), x.to(DEVICE)


def measure(variant: str, name: str, work: str, precision: str) -> dict[str, object]:
    """The variant `naive` is ours on the plain attention kernel, which stores every logit."""
    model, x = prepare(variant, name, work == "train")
    optimiser = torch.optim.AdamW(model.parameters())

    def step() -> float:
        start = time.perf_counter()
        with (
            sdpa_kernel(SDPBackend.MATH) if variant == "naive" else nullcontext(),
            torch.set_grad_enabled(work == "train"),
        ):
            with torch.autocast(DEVICE, torch.bfloat16, enabled=precision == "bfloat16"):
                outputs = model(x)
            if work == "train":
                torch.stack([output.abs().mean() for output in outputs]).sum().backward()
                optimiser.step()
                optimiser.zero_grad()
        if ON_GPU:
            torch.cuda.synchronize()
        return time.perf_counter() - start

    step()
    seconds = statistics.median(step() for _ in range(3))
    with torch.profiler.profile() as profile:
        step()
    kernels = {event.key for event in profile.key_averages() if "::_scaled_dot" in event.key}
    return {
        "milliseconds": round(1000 * seconds, 1),
        "peak_gb": round(torch.cuda.max_memory_allocated() / 1e9, 2) if ON_GPU else "",
        "kernel": " ".join(sorted(kernels)),
    }


def run_logged(log: Path, *arguments: str) -> bool:
    with log.open("w") as file:
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=ROOT,
            env=os.environ | {"WEATHERZOO_TEST_DEVICE": DEVICE},
            stdout=file,
            stderr=subprocess.STDOUT,
        )
    print(f"{log.stem}: {'FAILED' if done.returncode else 'passed'}", flush=True)
    return done.returncode == 0


def measure_apart(settings: tuple[str, ...], seconds_left: float) -> dict[str, object]:
    command = [sys.executable, __file__, "--job", *settings]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=seconds_left)
    except subprocess.TimeoutExpired:
        return {"note": "out of time"}
    if "OutOfMemoryError" in done.stderr:
        return {"note": "out of memory"}
    if done.returncode:
        print(done.stderr, file=sys.stderr)
        return {"note": "FAILED"}
    return json.loads(done.stdout.splitlines()[-1])


def check_all(out: Path) -> bool:
    deadline = time.monotonic() + BUDGET_SECONDS
    out.mkdir(parents=True, exist_ok=True)
    print(torch.cuda.get_device_name() if ON_GPU else "No GPU: using the CPU at small sizes.")
    goldens = ["scripts/regen_reference.py", "--dir", str(out / "reference_outputs")]
    passed = [
        run_logged(out / "tests.log", "-m", "pytest", "-q", "tests/layers", "tests/models"),
        run_logged(out / "capture.log", *goldens, "capture", "--device", DEVICE),
        run_logged(out / "check-on-cpu.log", *goldens, "check", "--device", "cpu"),
    ]
    # Compiling comes last, because it alone may use up the time.
    variants = ["eager", "naive", *["physicsnemo"] * bool(find_spec("physicsnemo")), "compiled"]
    rows = itertools.product(
        variants, ["Pangu", "Fengwu"], ["forward", "train"], ["bfloat16", "float32"]
    )
    with (out / f"speed-{DEVICE}.csv").open("w", newline="", buffering=1) as file:
        table = csv.DictWriter(file, SETTINGS + RESULTS)
        table.writeheader()
        for settings in rows:
            result = measure_apart(settings, deadline - time.monotonic())
            table.writerow(dict(zip(SETTINGS, settings, strict=True)) | result)
            print(*settings, *result.values(), flush=True)
            passed.append(result.get("note") != "FAILED")
    return all(passed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", metavar="OUT", type=Path, nargs="?", default=Path("gpu-results"))
    parser.add_argument("--job", nargs=len(SETTINGS), help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        print(json.dumps(measure(*arguments.job)))
    elif not check_all(arguments.out.resolve()):
        sys.exit(f"Something failed; see {arguments.out}.")


if __name__ == "__main__":
    main()
