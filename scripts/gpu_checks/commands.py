"""The commands that users run, with the tiny presets on synthetic data."""

import csv
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from scripts.gpu_checks.rows import needing
from weatherzoo.checkup.isolation import Check
from weatherzoo.checkup.report import Row, verdict, within

STEPS = 8
# In standard deviations of each field, after two steps.
LIMITS = {"float32": 1e-3, "tf32": 1e-2, "bfloat16": 5e-2}


def command_checks(folder: Path) -> Iterator[Check]:
    """List the checks in order: the later ones use the models that the first leave in `folder`."""
    for model, precision in [("pangu", "bfloat16"), ("fengwu", "tf32")]:
        run = partial(_train, folder, model, precision)
        yield Check(f"train {model}-tiny with replay, {precision}", run)
    for model, precision in [("pangu", "float32"), ("pangu", "tf32"), ("fengwu", "bfloat16")]:
        run = partial(_compare_rollouts, folder, model, model, precision)
        yield Check(f"rollout of a {model} ensemble against the CPU, {precision}", run)
    export = Check("export, and rollout in ONNX Runtime", partial(_run_onnx, folder))
    yield needing(export, "onnx", "onnxruntime", "onnxscript")


def _weatherzoo(folder: Path, command: str) -> None:
    from weatherzoo.cli import main

    print("weatherzoo", command, flush=True)
    try:
        with chdir(folder):
            main([*command.split(), "--overwrite"])
    except SystemExit as stop:
        if stop.code:
            raise RuntimeError(f"weatherzoo {command} ended with status {stop.code}") from None


def _train(folder: Path, model: str, precision: str) -> Row:
    from weatherzoo.data.synthetic import synthetic_atmosphere

    folder.mkdir(exist_ok=True)
    synthetic_atmosphere(17, 32, 24, (500, 850)).to_netcdf(folder / f"{model}-data.nc")
    settings = [f"training.steps={STEPS}", "training.multi_step={}", "training.checkpoint_every=4"]
    settings += ["replay.size=4", "data.workers=1"]
    _weatherzoo(
        folder,
        f"train {model}-tiny {model}-data.nc --out {model} --device auto "
        f"--precision {precision} --set {' --set '.join(settings)}",
    )
    with (folder / model / "metrics.csv").open() as file:
        first, *_, last = (
            float(row["valid_loss"]) for row in csv.DictReader(file) if row["valid_loss"]
        )
    return verdict(last < first, f"validation loss {first:.3g}, then {last:.3g}")


def _compare_rollouts(folder: Path, model: str, file: str, precision: str) -> Row:
    """Roll `file` out on the device, and the training folder `model` on the CPU in float32."""
    import xarray as xr

    rollout = f"rollout {model}-data.nc --lead 12h --members 2"
    _weatherzoo(folder, f"{rollout} --model {model} --out cpu.nc --device cpu")
    _weatherzoo(folder, f"{rollout} --model {file} --out f.nc --precision {precision}")
    expected, found = (xr.load_dataset(folder / name) for name in ("cpu.nc", "f.nc"))
    errors = abs(found - expected).max(skipna=False) / expected.std()
    return within(float(np.max(errors.to_array().values)), LIMITS[precision])


def _run_onnx(folder: Path) -> Row:
    """Export and roll out. The plain onnxruntime package has only the CPU, as the note says."""
    from weatherzoo.loading.opening import resolve_device

    _weatherzoo(folder, "export pangu --out pangu.onnx")
    row = _compare_rollouts(folder, "pangu", "pangu.onnx", "float32")
    return replace(row, note=f"on {resolve_device('auto', [folder / 'pangu.onnx'])}")
