"""Check the golden tensors, or capture them anew.

`check` exits with status 1 if an output differs. See docs/goldens.md.
"""

import argparse
import hashlib
import json
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))  # for the cases, and the tests' naive attention

from scripts.golden_cases import CASES, Case, run  # noqa: E402
from weatherzoo import WeatherZooError, __version__  # noqa: E402
from weatherzoo.errors import refuse  # noqa: E402
from weatherzoo.layers.conventions import Conventions  # noqa: E402
from weatherzoo.layers.tuning.compiling import compile_layers  # noqa: E402
from weatherzoo.runtime.devices import check_device  # noqa: E402
from weatherzoo.runtime.files import atomic_output  # noqa: E402

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
TOLERANCE = 1e-4


def check(
    folder: Path, device: str = "auto", legacy_mask: bool = False, compile: bool = False
) -> list[str]:
    """Compare every output with its golden tensor, and return the failures.

    With `compile`, a layer that could not be compiled is a failure too.
    """
    target, manifest = check_device(device), _read_manifest(folder)
    if manifest is None:
        return [f"{folder / MANIFEST} is missing or damaged"]
    failures = []
    for name in CASES:
        if fault := _fault(folder, name, manifest):
            failures.append(f"{name} {fault}")
            continue
        case = _case(name, legacy_mask)
        compilation = compile_layers(case.module, compile)
        distance = _distance(_output(case, target), _load(folder / name))
        print(f"{name}: off by {distance:.1e}")
        if compilation:
            calls = compilation.compiled_calls, compilation.kernel_calls
            print("  compiled calls: {}; through the fused kernel: {}".format(*calls))
            if reason := compilation.failure or compilation.kernel_failure:
                failures.append(f"{name} left the compiled path: {reason}")
        if not distance <= TOLERANCE:
            failures.append(f"{name} differs by {distance:.1e}, more than {TOLERANCE:.0e}")
    return failures


def capture(folder: Path, device: str = "auto", legacy_mask: bool = False) -> None:
    """Replace the golden tensors, provided that all agree with the naive attention."""
    target, old = check_device(device), _read_manifest(folder)
    if old and old["device"] == "cuda" and target.type != "cuda" and device != "cpu":
        raise WeatherZooError(
            f"The files in {folder} come from a GPU, and there is none here. "
            "To replace them all the same, pass --device cpu."
        )
    outputs = {name: _output(_case(name, legacy_mask), target) for name in CASES}
    problems = []
    for name, output in outputs.items():
        error = _distance(
            output, run(CASES[name](Conventions()), torch.device("cpu"), naively=True)
        )
        moved = "new"
        if old and not _fault(folder, name, old):
            moved = f"moved by {_distance(output, _load(folder / name)):.1e}"
        print(f"{name}: {moved}; {error:.1e} from the naive attention")
        if not error <= TOLERANCE:
            problems.append(f"{name} is off by {error:.1e}")
    refuse("Nothing was written, as these disagree with the naive float64 attention", problems)

    # All the drafts are whole before any takes its place, and the manifest does so last.
    with ExitStack() as stack:
        drafts = {n: stack.enter_context(atomic_output(folder / n)) for n in (MANIFEST, *outputs)}
        for name, output in outputs.items():
            torch.save(output, drafts[name])
        manifest = {
            "format_version": FORMAT_VERSION,
            "device": target.type,
            "hardware": torch.cuda.get_device_name()
            if target.type == "cuda"
            else platform.machine(),
            "versions": {
                "weatherzoo": __version__,
                "torch": torch.__version__,
                "python": platform.python_version(),
            },
            "tolerance": TOLERANCE,
            "sha256": {name: _checksum(drafts[name]) for name in outputs},
        }
        drafts[MANIFEST].write_text(json.dumps(manifest, indent=2) + "\n")


def _case(name: str, legacy_mask: bool) -> Case:
    return CASES[name](Conventions(legacy_mask=legacy_mask))


def _output(case: Case, device: torch.device) -> Tensor:
    with _repeatable():
        return run(case, device)


@contextmanager
def _repeatable() -> Iterator[None]:
    """Turn off TF32 and non-deterministic kernels within the block."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    precision = torch.get_float32_matmul_precision()
    deterministic = torch.are_deterministic_algorithms_enabled()
    torch.set_float32_matmul_precision("highest")  # no TF32
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(precision)
        torch.use_deterministic_algorithms(deterministic)


def _read_manifest(folder: Path) -> dict[str, Any] | None:
    """Read the goldens' manifest, or return None if it is missing or damaged."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version, _, _ = manifest["format_version"], manifest["device"], manifest["sha256"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
    if version != FORMAT_VERSION:
        raise WeatherZooError(f"{folder / MANIFEST} has format {version}. Upgrade weatherzoo.")
    return manifest


def _fault(folder: Path, name: str, manifest: dict[str, Any]) -> str | None:
    """Say what is wrong with a golden file, or return None if it matches its checksum."""
    if not (folder / name).is_file():
        return "is missing"
    if _checksum(folder / name) != manifest["sha256"].get(name):
        return "was altered: its checksum is not the manifest's"
    return None


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _load(path: Path) -> Tensor:
    return torch.load(path, weights_only=True)


def _distance(first: Tensor, second: Tensor) -> float:
    """Return the largest absolute difference, which is infinite if the shapes differ."""
    return float((first - second).abs().max()) if first.shape == second.shape else float("inf")


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["check", "capture"])
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--dir", type=Path, default=ROOT / "reference_outputs")
    parser.add_argument("--legacy-mask", action="store_true", help="mask longitude too")
    parser.add_argument("--compile", action="store_true", help="check the compiled path")
    options = parser.parse_args(arguments)
    if options.compile and options.action == "capture":
        parser.error("the goldens are captured without --compile")
    try:
        if options.action == "capture":
            capture(options.dir, options.device, options.legacy_mask)
            return 0
        failures = check(options.dir, options.device, options.legacy_mask, options.compile)
    except (WeatherZooError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    for failure in failures:
        print(f"FAILED: {failure}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
