"""`weatherzoo statistics`: the pass over the training period, apart from training."""

import json
import logging
import shutil
import time
import uuid
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

import numpy as np
import torch
import xarray as xr

from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.files import atomic_output, check_output
from weatherzoo.runtime.locks import exclusive
from weatherzoo.runtime.processes import Processes, join_processes
from weatherzoo.runtime.progress import progress_bar
from weatherzoo.runtime.signals import deferred_signals
from weatherzoo.runtime.storage import writing
from weatherzoo.training.config.reading import (
    ConfigLike,
    Settings,
    Source,
    list_sources,
    load_config,
)
from weatherzoo.training.dataset.statistics import Sums
from weatherzoo.training.dataset.statistics_file import as_dataset
from weatherzoo.training.fine_tuning import open_trainable
from weatherzoo.training.loop import stop_for
from weatherzoo.training.planning import make_plan
from weatherzoo.training.state.checked_file import read_tensors, read_text, write_checked

log = logging.getLogger(__name__)

SAVE_EVERY_SECONDS = 300
# Processes work apart until the end, and one may read much more slowly than another.
PATIENCE = timedelta(days=2)
JOB_KEY = "weatherzoo_statistics"


def statistics(
    config: ConfigLike,
    *data: Source | Sequence[Source],
    out: str | Path,
    settings: Settings = (),
    sample: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> xr.Dataset:
    """Measure what `train` normalises by, and write it to `out` for `data.statistics`.

    `config`, `data` and `settings` are those of `train`. With `sample`, only that many times are
    read, spread over the training period. `resume` finishes a pass that was interrupted.
    The result has `mean`, `std` and `change_std` by channel, in physical units.
    """
    path, sources = Path(out).expanduser(), list_sources(data)
    given = load_config(config, settings, sources).changed("data", statistics=None, cache_gb=0)
    parts = path.with_name(f".{path.name}.parts")
    if path.suffix.lower() != ".nc":
        raise WeatherZooError(f"Statistics are written as netCDF, so end {path} in .nc.")
    if sample is not None and sample < 2:
        raise WeatherZooError(f"--sample is a number of times, from 2 up, but is {sample}.")
    check_output(path, overwrite, [config, *(sources or given.data.paths)])
    if parts.exists() and not (resume or overwrite):
        raise WeatherZooError(
            f"A pass for {path} is unfinished. "
            "Pass --resume to go on, or --overwrite to begin again."
        )

    with join_processes("cpu", "float32", PATIENCE) as processes:
        parent = open_trainable(given.start_from) if given.start_from else None
        plan = make_plan(given, sources, parent)
        sums = Sums(plan.cache, plan.period, plan.card.model.mean_state)
        times = sums.in_reading_order(_spread(plan.period, sample, given.training.seed))
        path.parent.mkdir(parents=True, exist_ok=True)
        with exclusive(parts.with_suffix(".lock"), processes, f"Another pass is writing {path}."):
            if processes.first and not resume:
                shutil.rmtree(parts, ignore_errors=True)
            processes.wait()
            _SharedPass(sums, times, parts).finish(processes)
            if processes.first:
                result = as_dataset(sums.climate(), plan.card, int(sums.totals["frames"][0]))
                with atomic_output(path) as draft, writing(path):
                    result.to_netcdf(draft, engine="netcdf4")
                shutil.rmtree(parts)
            processes.wait()
    log.info("Train with --set data.statistics=%s", path)
    return xr.load_dataset(path)


def _spread(times: np.ndarray, count: int | None, seed: int) -> np.ndarray:
    """One time at random from each of `count` stretches: a fixed stride could miss the nights."""
    if count is None or count >= len(times):
        return times
    edges = np.arange(count + 1) * len(times) // count
    return times[np.random.default_rng(seed).integers(edges[:-1], edges[1:])]


class _SharedPass:
    """Each process of each attempt keeps one file: its sums, and which times are in them.

    So a pass can resume with any number of processes.
    """

    def __init__(self, sums: Sums, times: np.ndarray, folder: Path) -> None:
        self.sums, self.times, self.folder = sums, times, folder
        cache = sums.cache
        self.job = json.dumps(
            {
                "fields": cache.fields,
                "step": cache.task.step_hours,
                "grid": str(cache.frames.grid),
                "members": len(cache.members),
                "period": [str(sums.period[0]), str(sums.period[-1]), len(sums.period)],
                "times": [len(times), int(times.astype("datetime64[h]").astype(np.int64).sum())],
                "first frame": [f"{mean:.5g}" for mean in sums.centre],
                "sums": list(sums.totals),
            }
        )

    def finish(self, processes: Processes) -> None:
        """Read what is left. Afterwards the first process has the sums of all the times."""
        left = np.ones(len(self.times), bool)
        for file in self._files():
            part = read_tensors(file)
            left[part["done"].numpy()] = False
            self.sums.centre = part["centre"].numpy().copy()
        processes.wait()  # until all have seen the same files
        if not left.all():
            log.info("Resuming with %d of %d times left.", left.sum(), len(left))
        self._read(np.flatnonzero(left)[processes.share(left.sum())], show=processes.first)
        processes.wait()
        if processes.first:
            for total in self.sums.totals.values():
                total[:] = 0
            for file in self._files():
                part = read_tensors(file)
                for name, total in self.sums.totals.items():
                    total += part[name].numpy()

    def _read(self, mine: np.ndarray, show: bool) -> None:
        file, done, saved_at = self.folder / f"{uuid.uuid4().hex}.safetensors", 0, time.monotonic()

        def save() -> None:
            arrays = self.sums.totals | {"done": mine[:done], "centre": self.sums.centre}
            tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
            write_checked(file, JOB_KEY, self.job, tensors)

        with deferred_signals() as signals, progress_bar(show) as bar:
            reading = bar.add_task("Statistics", total=len(mine))
            for index in self.sums.add(self.times[mine]):
                done = index + 1
                bar.advance(reading)
                if signals:
                    save()
                    log.info("Stopped and saved. Pass --resume to go on.")
                    stop_for(signals[0])
                if done == len(mine) or time.monotonic() - saved_at > SAVE_EVERY_SECONDS:
                    save()
                    saved_at = time.monotonic()

    def _files(self) -> list[Path]:
        files = sorted(self.folder.glob("*.safetensors"))
        for file in files:
            before, now = json.loads(read_text(file, JOB_KEY)), json.loads(self.job)
            if changed := [key for key in now if before.get(key) != now[key]]:
                raise WeatherZooError(
                    f"The unfinished pass differs in its {', '.join(changed)}. "
                    "Undo that, or pass --overwrite in place of --resume."
                )
        return files
