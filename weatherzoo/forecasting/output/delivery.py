"""Bring a rollout to its files: find what is left to do, keep what a failure leaves, and publish.

A job of several batches keeps each as a part of one Zarr store, so that it can resume. A part's
note is the checksum of the data that it was made from. Unless that store is the result, a job that
starts afresh in one process fills drafts of its files at the same time. Any other copies the store
into them at the end.
"""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from weatherzoo.data.provenance import DATA, Provenance
from weatherzoo.domain.times import LEAD
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecasting.batches import ForecastBatch
from weatherzoo.forecasting.guard import BlowUpError
from weatherzoo.forecasting.output.files import ForecastFiles
from weatherzoo.forecasting.output.writer import FileWriter
from weatherzoo.forecasting.plan import RolloutPlan
from weatherzoo.forecasting.starts import ROOM, LateDataError, Starts, checksums_of
from weatherzoo.runtime import storage
from weatherzoo.runtime.files import remove
from weatherzoo.runtime.inputs import stored_attributes
from weatherzoo.runtime.output import RECIPE, Output
from weatherzoo.runtime.processes import Processes

log = logging.getLogger(__name__)


class Delivery:
    """Resumes, writes and publishes one rollout. Every process must call each method."""

    def __init__(
        self,
        plan: RolloutPlan,
        files: ForecastFiles,
        output: Output,
        processes: Processes,
        resume: bool,
        stale: Sequence[Path] = (),
    ) -> None:
        """Decide whether the job keeps parts, and refuse one that could not resume as asked.

        `stale` are the files of an earlier forecast that go when this one gets its names.
        """
        self.stale = stale
        self.plan, self.files, self.output = plan, files, output
        self.processes, self.resume = processes, resume
        can_resume = not plan.why_it_cannot_resume
        if resume and not can_resume:
            raise WeatherZooError(plan.why_it_cannot_resume)
        if not resume:
            output.refuse_to_discard()
        if not processes.agree(plan.recipe()):
            raise WeatherZooError("The processes of this rollout were given different options.")
        is_one_store = files.paths.size == 1 and storage.is_zarr(output.path)
        has_use_for_parts = len(plan.batches) > 1 or bool(resume and output.parts())
        self.is_in_parts = processes.count > 1 or (
            has_use_for_parts and can_resume and (resume or is_one_store or self._fits_twice())
        )
        self.needs_copy = self.is_in_parts and not is_one_store
        self.drafts = files.drafts_in(output.draft)
        self.target = files.at(np.array([[output.store]])) if self.is_in_parts else self.drafts
        if self.needs_copy:  # No user will read these parts, so their chunks can be large.
            self.target.stored_chunks = plan.chunks
        self.finished: dict[str, int] = {}  # the checksums of earlier runs' parts

    @property
    def _fills_both(self) -> bool:
        """Whether the drafts are filled beside the parts, and not from them."""
        return self.needs_copy and self.processes.count == 1 and not self.finished

    def _fits_twice(self) -> bool:
        """Tell whether the disk holds both the parts and the files that are copied from them."""
        fits = 2 * self.plan.blank.nbytes <= storage.free_space(self.output.path)
        if not fits:
            log.warning("The disk has no room for a second copy, so this job could not resume.")
        return fits

    def is_finished(self) -> bool:
        """Tell whether all the files are there, as this job would make them. Refuse any others."""
        paths, output = self.files.paths, self.output
        existing = list(filter(Path.exists, paths.flat)) if self.resume else []
        if output.overwrite or not existing:
            return False
        attributes = {path: stored_attributes(path) for path in existing}
        output.adopt(existing[0], attributes[existing[0]], self.plan.recipe())  # before any reading
        recipe = self.plan.recipe(self._checked(self.plan.batches))
        for path in existing:
            output.adopt(path, attributes[path], recipe)
        if len(existing) == paths.size:
            self.plan.blank.attrs = attributes[output.path]
            output.accept()
        return len(existing) == paths.size

    def begin(self) -> Starts:
        """Prepare the output, and return this process's share of what is left to do.

        No earlier work is discarded for a job that is then refused.
        """
        plan, output, processes = self.plan, self.output, self.processes
        parts = len(output.parts()) if self.resume else 0
        copies = max(0, 1 - parts / len(plan.batches)) + (1 if self.needs_copy else 0)
        with processes.together():
            check_room(int(plan.blank.nbytes * copies), output.path)
        notes = output.intact_parts(plan.recipe(), self.resume)
        self.finished = self._checked([batch for batch in plan.batches if batch.name in notes])
        if self.finished != notes:
            output.refuse_change(f"differs in {DATA}")
            self.finished = {}
        left = [batch for batch in plan.batches if batch.name not in self.finished]
        if self.finished:
            total, to_do = (sum(batch.size for batch in some) for some in (plan.batches, left))
            log.info("Resuming: %d of %d forecasts are finished.", total - to_do, total)
        with processes.together():
            starts = Starts(plan, [left[index] for index in processes.share(len(left))], ROOM)
        output.prepare(plan.recipe(), keep=bool(self.finished))
        with processes.together():
            if self.is_in_parts and processes.first:
                storage.lay_out_zarr(plan.blank, output.store, self.target.stored_chunks)
        return starts

    @contextmanager
    def writing(self, starts: Starts) -> Iterator[FileWriter]:
        """Yield the writer. After a blow-up or bad data, the forecasts before that are kept."""
        output = self.output

        def finish(batch: ForecastBatch) -> None:
            if self.is_in_parts:
                queue.then(partial(mark, batch.name))

        @storage.writing(output.path)
        def mark(name: str, files: Collection[Path]) -> None:
            output.finish_part(name, in_store(files), starts.checksums[name])

        @storage.writing(output.path)
        def flush(files: Collection[Path]) -> None:
            of_parts = in_store(files)
            output.secure(of_parts)
            output.flush(set(files).difference(of_parts))

        def in_store(files: Collection[Path]) -> list[Path]:
            return [file for file in files if file.is_relative_to(output.store)]

        targets = [self.drafts, self.target] if self._fills_both else [self.target]
        try:
            with ExitStack() as on_failure:
                if self._fills_both:  # Only the parts can be resumed from.
                    on_failure.callback(remove, output.draft)
                with targets[0].writing(flush) as queue:
                    yield FileWriter(self.plan, targets, queue, finish)
                on_failure.pop_all()
        except LateDataError as error:
            if not self.is_in_parts:
                raise WeatherZooError(f"{error}\n{self._keep_earlier_steps(error)}") from None
            raise WeatherZooError(
                f"{error}\nThe forecasts so far are in {output.store}. "
                "Mend the data, and pass --resume to go on."
            ) from None
        except BlowUpError as error:
            # One process that started afresh has made all that comes before a blow-up, and no more.
            if self.finished or self.processes.count > 1:
                raise
            raise BlowUpError(f"{error} {self._keep_earlier_steps(error)}") from None

    def publish(self, starts: Starts) -> None:
        """Once all processes have written their share, give the files their recipe and names."""
        plan, whole = self.plan, self.drafts if self.needs_copy else self.target
        plan.blank.attrs[RECIPE] = plan.recipe(self._of_all(starts.checksums) | self.finished)
        with self.processes.together():
            if self.processes.first:
                if self.needs_copy and not self._fills_both:
                    whole.fill_from(self.target, self._flush)
                whole.finish(plan.blank.attrs)
                self._publish(whole.paths, self.files.paths, self.stale)

    def _keep_earlier_steps(self, error: WeatherZooError) -> str:
        """Give what has been written other names. Returns the sentence that says which."""
        written = self.target
        attributes = self.plan.blank.attrs | Provenance(incomplete=str(error)).attributes()
        written.finish(attributes)
        names = _unused_names(self.files.paths[: written.times, : written.leads])
        drafts = written.paths[: written.times, : written.leads]
        blank = self.plan.blank.isel({"time": slice(written.times), LEAD: slice(written.leads)})
        trimmed = self.files.at(names, blank).drafts_in(self.output.folder / "incomplete")
        if self.is_in_parts or trimmed.file_shape != written.file_shape:
            try:
                trimmed.fill_from(written, self._flush)
                trimmed.finish(attributes)
                drafts = trimmed.paths
            except WeatherZooError:  # with no room for a copy, the drafts keep their empty places
                if self.is_in_parts:
                    raise
        self._publish(drafts, names)
        return (
            f"The steps before that are in {names[0, 0]}{' and so on' if names.size > 1 else ''}."
        )

    def _checked(self, batches: Sequence[ForecastBatch]) -> dict[str, int]:
        """Read the batches' data as it is now, shared among the processes, for its checksums."""
        with self.processes.together():
            mine = [batches[index] for index in self.processes.share(len(batches))]
            checksums = checksums_of(self.plan, mine)
        every = self._of_all(checksums)
        return {batch.name: every[batch.name] for batch in batches}

    def _of_all(self, checksums: Mapping[str, int]) -> dict[str, int]:
        """Gather all batches' checksums from the processes. One that none has is 0."""
        names = [batch.name for batch in self.plan.batches]
        sums = self.processes.sum([checksums.get(name, 0) for name in names])
        return dict(zip(names, map(int, sums), strict=True))

    def _flush(self, files: Collection[Path]) -> None:
        with storage.writing(self.output.path):
            self.output.flush(files)

    def _publish(self, drafts: np.ndarray, names: np.ndarray, stale: Sequence[Path] = ()) -> None:
        pairs = zip(names.flat, drafts.flat, strict=True)
        self.output.publish_each({name: draft for name, draft in pairs if draft.exists()}, stale)


def _unused_names(paths: np.ndarray) -> np.ndarray:
    """Find names such as `f.incomplete.nc` or `f.incomplete-2.nc`, of which none is taken."""
    marks = (f".incomplete-{number}" if number > 1 else ".incomplete" for number in count(1))
    choices = ([path.with_stem(path.stem + mark) for path in paths.flat] for mark in marks)
    unused = next(names for names in choices if not any(map(Path.exists, names)))
    return np.reshape(unused, paths.shape)


def check_room(size: int, path: Path | None) -> None:
    """Refuse more bytes than the disk or, with no path, the memory has room for."""
    remedy = "Write less with --every, --variables, --levels or --area"
    storage.check_room(size, path, remedy + ("." if path else ", or pass out=FILE."))
