"""Time reading, scoring and training at 0.25°, beside a plain read of the same synthetic data.

Networks are replaced by a sleep, as in `writing`.
"""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import xarray as xr

import weatherzoo
from scripts.benchmarks.jobs import peak_bytes, seconds
from scripts.benchmarks.processes import run_apart
from scripts.benchmarks.writing import SLEEP, START, STEP, noisy_atmosphere

TIMES, LEADS = 8, 5
SAMPLE_SLEEP, SAMPLES = 1, 8
LEAD = f"{6 * (LEADS - 1)}h"
CONFIG = {
    "model": {"name": "sleeping"},
    "data": {
        "cache_gb": 0,
        "train": "2020-01-01/2020-01-02T06",
        "valid": "2020-01-02T12/2020-01-02",
    },
    "training": {"steps": 0, "batch_size": 1},
}


@weatherzoo.register_model("sleeping")
class Sleeping(weatherzoo.models.Network):
    def __init__(self, fields: Any) -> None:
        super().__init__(fields, log_variance=False)
        self.weight = torch.nn.Parameter(torch.ones(1))

    def advance(self, state: Any, context: Any) -> Any:
        time.sleep(SAMPLE_SLEEP if self.training else 0)
        return state[:, -1:] * self.weight


def prepare(folder: str) -> dict[str, float]:
    era5, run = f"{folder}/era5.zarr", f"{folder}/sleeping"
    data = noisy_atmosphere(721, 1440, TIMES).chunk(-1).chunk(time=1)
    data.to_zarr(era5, mode="w", zarr_format=2)
    weatherzoo.train(CONFIG, era5, out=run, device="cpu", overwrite=True)
    weatherzoo.rollout(run, era5, START, lead=LEAD, out=f"{folder}/f.nc", overwrite=True).close()
    return {}


def _plain(path: str, **place: int) -> xr.Dataset:
    with xr.open_dataset(path, decode_timedelta=True) as data:
        return data.isel(place).load()


def _pairs(folder: str) -> Iterator[tuple[xr.Dataset, xr.Dataset]]:
    for step in range(LEADS):
        forecast = _plain(f"{folder}/f.nc", time=0, prediction_timedelta=step)
        yield forecast.reset_coords(drop=True), _plain(f"{folder}/era5.zarr", time=step)


def _with_scores_package(folder: str) -> None:
    """Compute the same four scores as `score` with the `scores` package and its area weights."""
    from scores.continuous import additive_bias, mae, rmse
    from scores.functions import create_latitude_weights

    initial = None
    for forecast, truth in _pairs(folder):
        initial = truth if initial is None else initial
        weights = create_latitude_weights(truth.latitude).clip(0)
        options = {"reduce_dims": ["latitude", "longitude"], "weights": weights}
        for name in forecast:
            for metric in (rmse, additive_bias, mae):
                metric(forecast[name], truth[name], **options)
            rmse(initial[name], truth[name], **options)


def _evaluate(folder: str, times: int) -> None:
    def sleep(state: Any, *_: Any) -> Any:
        time.sleep(SLEEP)
        return state[:, -1]

    model: Any = weatherzoo.load(f"{folder}/sleeping")
    model.forward, init = sleep, list(START + STEP * np.arange(times))
    weatherzoo.evaluate(model, f"{folder}/era5.zarr", init, lead=LEAD, include_training=True)


def measure(folder: str, row: str) -> dict[str, float]:
    era5, model = f"{folder}/era5.zarr", weatherzoo.load(f"{folder}/sleeping")
    jobs = {
        "a frame: plain read": (lambda: _plain(era5, time=1), 1),
        "a frame: model.inputs": (lambda: model.inputs(era5, START + STEP), 1),
        "a lead: plain read of both": (lambda: sum(1 for _ in _pairs(folder)), LEADS),
        "a lead: score": (lambda: weatherzoo.score(f"{folder}/f.nc", era5), LEADS),
        "a lead: the scores package": (lambda: _with_scores_package(folder), LEADS),
        "a lead: evaluate, 2 initial times": (lambda: _evaluate(folder, 2), 2 * LEADS),
        "a lead: evaluate, 4 initial times": (lambda: _evaluate(folder, 4), 4 * LEADS),
    }
    jobs["a frame: plain read"][0]()  # imports the readers
    work, count = jobs[row]
    return {"seconds": seconds(work) / count, "bytes": peak_bytes()}


def training(folder: str) -> dict[str, float]:
    """Measure the share of its time that training spends waiting for data.

    In a whole run the CPU also normalises and takes the loss, which leaves the readers more time
    than a GPU would. So the same samples are read again, beside nothing but the sleep.
    """
    from weatherzoo.runtime.reading import Waiting
    from weatherzoo.training.loader import Loader, read_ahead

    with (
        tempfile.TemporaryDirectory(dir=folder) as out,
        patch.object(Loader, "close", autospec=True, side_effect=Loader.close) as close,
    ):
        settings = {"training.steps": SAMPLES}
        weatherzoo.train(CONFIG, f"{folder}/era5.zarr", out=out, settings=settings, device="cpu")
    [loader] = close.call_args.args
    whole, alone, schedule = loader.waiting, Waiting("", ""), loader.schedule
    passes = [samples for step in range(SAMPLES) for samples in schedule.passes(step)] * 2
    with closing(read_ahead(schedule.plan, passes, torch.device("cpu"))) as coming:
        for _ in passes:
            with alone:
                next(coming)
            time.sleep(SAMPLE_SLEEP)
    return {"whole": whole.seconds / whole.elapsed, "alone": alone.seconds / alone.elapsed}


ROWS = [
    *(f"a frame: {how}" for how in ("plain read", "model.inputs")),
    *(f"a lead: {how}" for how in ("plain read of both", "score", "the scores package")),
    *(f"a lead: evaluate, {times}" for times in ("2 initial times", "4 initial times")),
]


def reading(folder: Path, rounds: int) -> Iterator[str]:
    if not (folder / "f.nc").exists():
        run_apart("reading", "prepare", folder)
    rows = [row for row in ROWS if find_spec("scores") or "package" not in row]
    runs = [[run_apart("reading", "measure", folder, row) for row in rows] for _ in range(rounds)]
    yield f"{'at 0.25°':42}{'seconds':>10}{'range':>12}{'peak GB':>9}"
    if not rounds:
        return
    for row, *results in zip(rows, *runs, strict=True):
        times, peak = (
            [result["seconds"] for result in results],
            max(result["bytes"] for result in results),
        )
        spread = f"{min(times):.2f}-{max(times):.2f}"
        yield f"{row:42}{statistics.median(times):10.2f}{spread:>12}{peak / 1e9:9.2f}"


def sleeping_training(folder: Path) -> Iterator[str]:
    if not (folder / "f.nc").exists():
        run_apart("reading", "prepare", folder)
    shares = run_apart("reading", "training", folder)
    yield (
        f"Training at 0.25°, {SAMPLE_SLEEP} s a sample, waits for data {shares['whole']:.1%} of "
        f"the time, and {shares['alone']:.1%} with nothing to do but sleep."
    )


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
