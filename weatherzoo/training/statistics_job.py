"""`weatherzoo.statistics`: measure a run's normalisation beforehand, in a job of its own."""

import logging
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from weatherzoo.arguments import Source, as_list, local_path
from weatherzoo.domain.times import epoch_seconds
from weatherzoo.errors import WeatherZooError
from weatherzoo.keywords import checks_keywords
from weatherzoo.runtime import netcdf
from weatherzoo.runtime.files import check_output
from weatherzoo.runtime.output import RECIPE, Output, locked_output, recipe_of
from weatherzoo.runtime.processes import PATIENCE, join_processes
from weatherzoo.runtime.progress import progress_bar
from weatherzoo.runtime.signals import deferred_signals, stop_for
from weatherzoo.runtime.storage import writing
from weatherzoo.training.checks import check_samples
from weatherzoo.training.config.reading import Settings, load_config
from weatherzoo.training.config.sources import ConfigLike
from weatherzoo.training.dataset.statistics import Sums
from weatherzoo.training.dataset.statistics_file import as_dataset
from weatherzoo.training.parent import open_trainable
from weatherzoo.training.plan import make_plan

log = logging.getLogger(__name__)

SAVE_EVERY_SECONDS = 300
PROBES = 4  # frames by which a resumed pass recognises the data


@checks_keywords
def statistics(
    config: ConfigLike,
    *data: Source | Sequence[Source],
    out: str | Path,
    settings: Settings = (),
    sample: int | None = None,
    regrid: bool = False,
    resume: bool = False,
    overwrite: bool = False,
) -> xr.Dataset:
    """Measure the statistics by which `train` normalises its data, and write them to a file.

    A run whose `data.statistics` names that file starts at once, without reading all the data
    first. Only the training period is read. Under `torchrun`, the processes share the work.

    Args:
        config: The run's config: a preset's name, the path of a YAML file, or a dict.
        *data: Paths, URLs or xarray datasets of analyses, in place of the config's `data.paths`.
        out: The `.nc` file to write.
        settings: Changes to the config by dotted key, such as `{"data.train": "1979/2017"}`.
        sample: Read only this many times, spread over the training period. By default, all.
        regrid: Bring the data to one grid: that of the config's `start_from`, if there is one.
        resume: Finish an interrupted pass into `out`, or start one if there is none.
        overwrite: Replace `out` if it exists.

    Returns:
        The file's contents. `mean`, `std` and `change_std`, the standard deviation of the change
        over one step, lie along `channel`, in physical units. With `model.mean_state`, there is
        also each channel's mean map, `mean_state`, (channel, latitude, longitude).

    Raises:
        WeatherZooError: If the config, the data or `out` cannot be used.
    """
    path, sources = local_path(out), as_list(*data)
    given = load_config(config, settings, sources).changed("data", statistics=None, cache_gb=0)
    given = given.changed("data", regrid=True) if regrid else given
    if path.suffix.lower() != ".nc":
        raise WeatherZooError(f"Statistics are written as netCDF, so end {path} in .nc.")
    if sample is not None and sample < 2:
        raise WeatherZooError(f"--sample is a number of times, from 2 up, but is {sample}.")
    check_output(path, overwrite or resume, [config, *(sources or given.data.paths)])
    with join_processes("cpu", "float32", PATIENCE) as processes:
        parent = open_trainable(given.start_from) if given.start_from else None
        plan = make_plan(given, sources, parent)
        check_samples(plan)
        sums = Sums(plan.cache, plan.period, plan.card.model.mean_state)
        times = sums.in_reading_order(_spread(plan.period, sample, given.training.seed))
        recipe, left = _recipe(sums, times), np.ones(len(times), bool)
        with locked_output(path, overwrite, processes) as output:
            if output.is_finished(recipe, resume):
                return netcdf.load(path)
            output.begin(recipe, resume)
            for part in _parts(output):
                left[part["done"]], sums.centre = False, part["centre"]
            processes.wait()  # until all have seen the same parts
            if not left.all():
                log.info("Resuming with %d of %d times left.", left.sum(), len(left))
            mine = np.flatnonzero(left)[processes.share(left.sum())]
            _add_share(sums, times, mine, output, show=processes.first)
            processes.wait()
            if processes.first:
                for name, total in sums.totals.items():
                    total[:] = sum(part[name] for part in _parts(output))
                frames = int(sums.totals["frames"][0])
                result = as_dataset(sums.climate(), plan.card, plan.config.data, frames)
                netcdf.save(result.assign_attrs({RECIPE: recipe}), output.draft)
                output.publish(output.draft)
    log.info("Train with --set data.statistics=%s", path)
    return netcdf.load(path)


def _spread(times: np.ndarray, count: int | None, seed: int) -> np.ndarray:
    """Choose `count` of the times: one at random from each of that many equal stretches.

    A fixed stride could always fall on the same hour of the day.
    """
    if count is None or count >= len(times):
        return times
    edges = np.arange(count + 1) * len(times) // count
    return times[np.random.default_rng(seed).integers(edges[:-1], edges[1:])]


def _recipe(sums: Sums, times: np.ndarray) -> str:
    """Digest all that decides the result, so that a pass can only be resumed as it was begun.

    A few frames stand for the data's values, since to read them all is the job itself.
    """
    cache = sums.cache
    probes = np.unique(times[np.linspace(0, len(times) - 1, PROBES).astype(int)])
    frames = cache.stream(probes, cache.members[0])
    return recipe_of(
        {
            "the fields": [(str(field), field.units) for field in cache.fields],
            "the step": cache.task.step_hours,
            "the grid": str(cache.frames.grid),
            "the members": len(cache.members),
            "the period": epoch_seconds(sums.period).tolist(),
            "the sample": epoch_seconds(times).tolist(),
            "the mean state": "maps" in sums.totals,
            "the data's values": [
                [f"{mean:.5g}" for mean in (np.nanmean(field, dtype=float) for field in frame)]
                for frame in frames
            ],
        }
    )


def _add_share(sums: Sums, times: np.ndarray, mine: np.ndarray, output: Output, show: bool) -> None:
    """Add the frames at `times[mine]` to the sums, and save the progress every few minutes.

    Each process of each attempt saves its sums as a part of its own, so any number of processes can
    resume the pass.
    """
    name, done, saved_at = uuid.uuid4().hex, 0, time.monotonic()

    def save() -> None:
        stale, file = list(output.folder.glob(f"{name}-*")), output.folder / f"{name}-{done}.npz"
        arrays: dict = sums.totals | {"done": mine[:done], "centre": sums.centre}
        with writing(output.path):
            np.savez(file, **arrays)
            output.finish_part(name, [file], file.name)
        for old in stale:
            old.unlink()

    with deferred_signals() as signals, progress_bar(show) as bar:
        reading = bar.add_task("Statistics", total=len(mine))
        for index in sums.add(times[mine]):
            done = index + 1
            bar.advance(reading)
            if signals or done == len(mine) or time.monotonic() - saved_at > SAVE_EVERY_SECONDS:
                save()
                saved_at = time.monotonic()
            if signals:
                stop_for(signals[0])


def _parts(output: Output) -> Iterator[Mapping[str, np.ndarray]]:
    """Yield the sums that each process of each attempt has saved."""
    for file in output.notes().values():
        with np.load(output.folder / file) as part:
            yield part
