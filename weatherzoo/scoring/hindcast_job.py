"""Runs and resumes `evaluate`, on one process or several.

A job with an output file saves the tally of each block of initial times as a part. The part's
note is the checksum of the data that went into it. The finished file's receipt holds the whole
tally, so that the job can be repeated without any work.
"""

import logging
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from itertools import groupby

import numpy as np
import pandas as pd

from weatherzoo.data.provenance import DATA
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecasting import rollouts
from weatherzoo.forecasting.plan import RolloutPlan
from weatherzoo.forecasting.starts import Starts, checksums_of
from weatherzoo.runtime import storage
from weatherzoo.runtime.memory import check_memory
from weatherzoo.runtime.output import RECIPE, Output, recipe_of
from weatherzoo.runtime.processes import Processes
from weatherzoo.scoring.rows import Measure
from weatherzoo.scoring.step_scorer import Block, ScoredRun, StepScorer
from weatherzoo.scoring.tally import Tally
from weatherzoo.tables.csv_files import as_csv

log = logging.getLogger(__name__)


class HindcastJob:
    """Runs one or several models on the same cases, and scores them.

    Under `torchrun`, every process must call each method. `left` lists the blocks still to do.
    """

    def __init__(self, runs: list[ScoredRun], measure: Measure, processes: Processes) -> None:
        self.runs, self.measure, self.processes = runs, measure, processes
        self.plans = [run.plan for run in runs]
        can_overlap = all(plan.can_overlap for plan in self.plans)
        for plan in self.plans:
            plan.can_overlap = can_overlap
        self._deciding = self.plans[0].deciding() | measure.deciding()
        if len(runs) > 1:
            self._deciding["the models to compare"] = [plan.deciding() for plan in self.plans[1:]]
        self.recipe = recipe_of(self._deciding)
        self.left = list(self._blocks())
        if self.left:
            check_memory(
                sum(map(RolloutPlan.state_bytes, self.plans, self.left[0].batches)),
                "Scoring all members as they are made",
                "Use fewer --members. Or write the forecast with `weatherzoo rollout`, which makes "
                "a few members at a time, and score that file.",
                self.plans[0].models.first.device,
            )
        self._tally = Tally(measure.keeps_times)
        self._notes: dict[str, int] = {}  # by name, for each block in this process's tally
        self._output: Output | None = None  # set if finished blocks are saved

    def run_into(self, output: Output, resume: bool, progress: bool) -> pd.DataFrame:
        """Finish the job, write its table to `output`, and return the table.

        With `resume`, saved blocks are taken over, and this job's own finished file is accepted.
        """
        cause = next(filter(None, (plan.why_it_cannot_resume for plan in self.plans)), "")
        if cause and resume:
            raise WeatherZooError(cause)
        if not cause:
            self._output = output
            for comparison in self.measure.comparisons:
                comparison.checksums = {}
        if resume and output.path.exists() and not output.overwrite:
            return self.measure.table(self._finished_tally(output))
        self._take_over_parts(output, resume)
        tally = self.run(progress)
        table, recipe = self.measure.table(tally), self._recipe_with(self._notes)
        with self.processes.together():
            if self.processes.first:
                receipt = {RECIPE: recipe, "tally": b64encode(tally.to_bytes()).decode()}
                with storage.writing(output.path):
                    output.draft.write_text(as_csv(table), encoding="utf-8")
                    output.publish(output.draft, None if cause else receipt)
        return table

    def run(self, progress: bool) -> Tally:
        """Score this process's share of what is left, and return the tally of all processes."""
        blocks = self._share(self.left)
        with self.processes.together():  # only the first states are read early, so memory is flat
            starts = [
                Starts(plan, [batch for block in blocks for batch in block.batches[index]], room=1)
                for index, plan in enumerate(self.plans)
            ]

        def keep(block: Block, tally: Tally) -> None:
            self._tally.merge(tally)
            if output := self._output:
                note = self._note(block, [run_starts.checksums for run_starts in starts])
                self._notes[block.name] = note
                with storage.writing(output.path):
                    part = output.folder / block.name
                    part.write_bytes(tally.to_bytes())
                    output.finish_part(block.name, [part], note)

        if blocks:
            with closing(StepScorer(self.runs, starts[1:], self.measure, blocks, keep)) as scorer:
                show, abreast = progress and self.processes.first, len(blocks[0].batches[0])
                rollouts.forecast(self.plans[0], starts[0], scorer, show, abreast)
        total, *others = self.processes.collect(self._tally)
        for other in others:
            total.merge(other)
        return total

    def _blocks(self) -> Iterator[Block]:
        """Group the runs' batches by initial times, and yield the blocks with a case to score."""
        comparisons = self.measure.comparisons
        is_scored = np.any([comparison.is_scored.any(1) for comparison in comparisons], 0)
        by_time = (
            [list(alike) for _, alike in groupby(plan.batches, lambda batch: batch.time_span)]
            for plan in self.plans
        )
        for batches in zip(*by_time, strict=True):
            is_held = np.isin(comparisons[0].main.times, batches[0][0].times)
            starts = np.flatnonzero(is_held & is_scored)
            if len(starts):
                yield Block(list(batches), starts)

    def _finished_tally(self, output: Output) -> Tally:
        """Read the tally behind an existing table. Refuse one of another job or other data."""
        receipt, tally = output.receipt(), Tally(self.measure.keeps_times)
        output.adopt(output.path, receipt, self.recipe)  # before any reading
        output.adopt(output.path, receipt, self._recipe_with(self._present_notes(self.left)))
        output.accept()
        tally.add_bytes(b64decode(receipt["tally"]))
        return tally

    def _take_over_parts(self, output: Output, resume: bool) -> None:
        """Take over the saved blocks, if the data is unchanged, and remove them from `left`."""
        notes = output.intact_parts(self.recipe, resume)
        finished = [block for block in self.left if block.name in notes]
        self._notes = self._present_notes(finished)
        if any(self.processes.gather(not self._notes.items() <= notes.items())):
            output.refuse_change(f"differs in {DATA}")
            finished, self._notes = [], {}
        for name in self._notes:
            self._tally.add_bytes((output.folder / name).read_bytes())
        output.prepare(self.recipe, keep=bool(finished))
        if finished:
            done = sum(len(block.starts) for block in finished)
            total = sum(len(block.starts) for block in self.left)
            log.info("Resuming: %d of %d initial times are scored.", done, total)
            self.left = [block for block in self.left if block.name not in notes]

    def _present_notes(self, blocks: list[Block]) -> dict[str, int]:
        """Compute the checksums of this process's share of the blocks, from the present data."""
        with self.processes.together():
            return {
                block.name: self._note(block, map(checksums_of, self.plans, block.batches))
                for block in self._share(blocks)
            }

    def _recipe_with(self, notes: dict[str, int]) -> str:
        """Return the job's recipe with the data's checksum, summed over all processes' notes."""
        total = sum(self.processes.collect(sum(notes.values())))
        return recipe_of(self._deciding | {DATA: total})

    def _share(self, blocks: list[Block]) -> list[Block]:
        """Return the blocks that fall to this process."""
        return [blocks[index] for index in self.processes.share(len(blocks))]

    def _note(self, block: Block, checksums: Iterable[Mapping[str, int]]) -> int:
        """Add up the checksums of a block's truth and of each run's batches in the block."""
        note = sum(comparison.checksum(block.starts) for comparison in self.measure.comparisons)
        for batches, by_name in zip(block.batches, checksums, strict=True):
            note += sum(by_name[batch.name] for batch in batches)
        return note
