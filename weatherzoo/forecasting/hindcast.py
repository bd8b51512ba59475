"""Rollouts that several processes share, and that can be finished after an interruption.

The processes fill one hidden Zarr store beside the output. Each map is a file of its own there, so
they never write to the same one. An empty file marks each batch that is finished.
"""

import hashlib
import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import xarray as xr

from weatherzoo import __version__
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecasting import formats, output
from weatherzoo.forecasting.job import Job
from weatherzoo.forecasting.starts import ForecastBatch
from weatherzoo.forecasting.stepping import NonFiniteError
from weatherzoo.runtime import storage
from weatherzoo.runtime.files import atomic_output, check_output
from weatherzoo.runtime.locks import exclusive
from weatherzoo.runtime.processes import Processes

log = logging.getLogger(__name__)

Record = dict[str, str]  # a digest of each thing that decides the values, by the user's name for it


def can_resume(job: Job) -> bool:
    """Only a model's file can show later that its weights are still the same."""
    return all(job.models.checkpoints)


def agree(processes: Processes, value: object) -> bool:
    """Whether all processes hold the same value."""
    return len(set(processes.gather(int(_digest(value)[:12], 16)))) == 1


def write_hindcast(
    job: Job, path: Path, processes: Processes, resume: bool, overwrite: bool, progress: bool
) -> None:
    """Write the forecast to `path`. Every process makes this call, and returns when it is whole."""
    if resume and not can_resume(job):
        raise WeatherZooError("Only a model that is as in its file can resume. Save it first.")
    draft = Draft(path)
    busy = f"Another rollout is writing {path}. Wait for it, or choose another name."
    with exclusive(path.with_name(f".{path.name}.lock"), processes, busy):
        finished = draft.finished() if resume or not overwrite else set()
        if finished and not resume:
            raise WeatherZooError(
                f"An unfinished rollout into {path} is in {draft.folder}. Pass --resume to finish "
                "it, or --overwrite to start afresh."
            )
        if resume and not (finished or overwrite) and _holds(path, job.blank):
            log.info("%s is finished already, so there is nothing to resume.", path)
            return
        check_output(path, overwrite)
        _begin(job, draft, finished, processes)
        try:
            _forecast(job, draft, finished, processes, progress)
            processes.wait()
            with _together(processes):
                if processes.first:
                    draft.publish()
        except BaseException:
            if processes.first and draft.finished() and can_resume(job):
                log.warning("The finished forecasts are kept in %s for --resume.", draft.folder)
            elif processes.first:
                draft.remove()
            raise
    processes.wait()


def _begin(job: Job, draft: "Draft", finished: set[str], processes: Processes) -> None:
    """Check the room and the data, and then start a draft or see that it is of this rollout."""
    record = _record(job)
    if not agree(processes, record):
        raise WeatherZooError(f"The processes that write {draft.out} were given different options.")
    with _together(processes):
        if finished:
            draft.check(record)
        left = 1 - len(finished) / len(job.batches) if finished else 1
        copies = left if storage.is_zarr(draft.out) else left + 1
        output.check_room(int(job.blank.nbytes * copies), draft.out)
        checksums = np.zeros(len(job.batches))
        for index in processes.share(len(job.batches)):
            checksums[index] = job.inputs.check(job.batches[index], job.plan)
    record["the data's values"] = _digest(processes.sum(checksums).tolist())
    with _together(processes):
        if finished:
            draft.check(record)
        elif processes.first:
            draft.create(job.blank, record)


def _forecast(
    job: Job, draft: "Draft", finished: set[str], processes: Processes, progress: bool
) -> None:
    left = [batch for batch in job.batches if _mark(batch) not in finished]
    if finished:
        total, to_do = (sum(batch.size for batch in some) for some in (job.batches, left))
        log.info("Resuming: %d of %d forecasts are finished.", total - to_do, total)
    mine = [left[index] for index in processes.share(len(left))]
    running = output.slabs(job, mine, progress and processes.first, draft.mark_finished)
    arrays = storage.reopen_zarr(job.blank, draft.store)
    if finished or processes.count > 1:
        with running as slabs:
            output.fill(arrays, slabs)
        return
    # One process that started afresh has made all that comes before a blow-up, and nothing else.
    try:
        with (
            running as slabs,
            output.keeping_earlier_steps(slabs, draft.store, draft.out) as watched,
        ):
            output.fill(arrays, watched)
    except NonFiniteError:
        draft.remove()
        raise


class Draft:
    def __init__(self, out: Path) -> None:
        self.out, self.folder = out, out.with_name(f".{out.name}.resumable")
        self.store, self.marks = self.folder / "forecast.zarr", self.folder / "finished"
        self.record = self.folder / "record.json"

    def create(self, blank: xr.Dataset, record: Record) -> None:
        self.remove()
        with atomic_output(self.folder) as folder, storage.create(blank, folder / self.store.name):
            (folder / self.marks.name).mkdir()
            (folder / self.record.name).write_text(json.dumps(record))

    def finished(self) -> set[str]:
        return {mark.name for mark in self.marks.glob("*")} if self.store.exists() else set()

    def mark_finished(self, batch: ForecastBatch) -> None:
        (self.marks / _mark(batch)).touch()

    def check(self, record: Record) -> None:
        """Refuse to mix the finished forecasts with others that were made in another way."""
        saved = {}
        with suppress(OSError, ValueError):
            saved = json.loads(self.record.read_bytes())
        if changed := [name for name in record if saved.get(name) != record[name]]:
            cause = f"differs in {', '.join(changed)}" if saved else "has a damaged record"
            raise WeatherZooError(
                f"The unfinished rollout in {self.folder} {cause}. Resume it as it was started, "
                "or start afresh with --overwrite in place of --resume."
            )

    def publish(self) -> None:
        if storage.is_zarr(self.out):
            for scrap in self.store.rglob("*.partial"):  # of a chunk that a kill interrupted
                scrap.unlink()
            with atomic_output(self.out) as final:
                self.store.rename(final)
        else:
            with storage.open_stored(self.store) as forecast:
                output.copy(forecast, self.out)
        self.remove()

    def remove(self) -> None:
        # The marks go first, so that a kill here cannot leave them to vouch for deleted maps.
        for folder in (self.marks, self.folder):
            shutil.rmtree(folder, ignore_errors=True)


def _mark(batch: ForecastBatch) -> str:
    spans = batch.time_span, batch.member_span
    return "times-{}-{}-members-{}-{}".format(*(end for s in spans for end in (s.start, s.stop)))


def _record(job: Job) -> Record:
    options, selection = job.options, job.selection
    deciding = {
        "the version of weatherzoo": __version__,
        "--model": [stamp.rpartition(" ")[2] for stamp in job.models.checkpoints],  # the digests
        "--precision": [model.precision for model in job.models.all],
        "--init": job.times.tolist(),
        "--lead or --every": job.plan.leads,
        "--members": job.blank.sizes.get("number"),
        "--seed or --perturbation": job.members.describe(),
        "--persist": job.inputs.persisted,
        "--variables or --levels": selection.channels,
        "--area": [selection.grid.latitude, selection.grid.longitude],
        "--deviation": options.deviation,
        "--boundary": options.boundary,
    }
    return {name: _digest(value) for name, value in deciding.items()}


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()


def _holds(path: Path, blank: xr.Dataset) -> bool:
    """Whether the file is a forecast with this metadata."""
    with suppress(OSError, ValueError, KeyError), formats.open_written(path) as written:
        same_axes = all(np.array_equal(written[dim], blank[dim]) for dim in blank.dims)
        return same_axes and written.attrs == blank.attrs and set(written) == set(blank)
    return False


@contextmanager
def _together(processes: Processes) -> Iterator[None]:
    """All processes leave the block together. If one meets a user's mistake, all of them stop."""
    try:
        yield
    except WeatherZooError:
        processes.sum(1)
        raise
    if processes.sum(0):
        raise WeatherZooError("Stopping, since another process has. Its message says why.")
