"""Time the released FengWu at its own widths: beside a stand-in in ONNX Runtime, and at 0.25°."""

import json
import statistics
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

import weatherzoo
from scripts.benchmarks.jobs import Result, peak_bytes, seconds
from scripts.benchmarks.processes import run_apart
from tests import plain_fengwu
from weatherzoo.loading.importing import import_weights
from weatherzoo.loading.mdlus_import import Setting

ROUNDS = 7


def prepare(folder: str) -> Result:
    """Write and import the stand-ins that the folder lacks. The import checks the ONNX file."""
    np.save(Path(folder, "data_mean.npy"), np.zeros(69))
    np.save(Path(folder, "data_std.npy"), np.ones(69))
    small, whole = Path(folder, "193.onnx"), Path(folder, "721.pth")
    if not small.exists():
        sizes = replace(plain_fengwu.RELEASED, grid=(193, 384))
        plain_fengwu.export(plain_fengwu.make(sizes), small, 17)
    if not whole.exists():
        torch.save(plain_fengwu.make(plain_fengwu.RELEASED).state_dict(), whole)
    for file in small, whole:
        if not (out := file.with_suffix(".safetensors")).exists():
            import_weights(file, out, Setting())
    return {}


@torch.inference_mode()
def step(*files: str) -> Result:
    """Return each model's median seconds for a step. Several take turns, after a warm-up round."""
    models = {file: weatherzoo.load(file) for file in files}
    state = torch.randn(1, 2, 69, *models[files[0]].grid.shape)
    times: dict[str, list[float]] = {file: [] for file in files}
    rounds = 1 + ROUNDS if len(files) > 1 else 1
    for _ in range(rounds):
        for file, model in models.items():
            time.sleep(1)  # until the other library's threads have stopped spinning
            times[file].append(seconds(partial(model, state, 0)))
    medians = {file: statistics.median(each[-ROUNDS:]) for file, each in times.items()}
    return medians | {"bytes": peak_bytes()}


def released_fengwu(folder: Path) -> Iterator[str]:
    run_apart("released_fengwu", "prepare", folder)
    files = folder / "193.safetensors", folder / "193.onnx"
    ours, theirs, _ = run_apart("released_fengwu", "step", *files).values()
    yield f"The released FengWu at 193 × 384: {ours:.2f} s, and {theirs:.2f} s in ONNX Runtime"
    whole, peak = run_apart("released_fengwu", "step", folder / "721.safetensors").values()
    yield f"The released FengWu at 721 × 1440: {whole:.0f} s, {peak / 1e9:.2f} GB"


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
