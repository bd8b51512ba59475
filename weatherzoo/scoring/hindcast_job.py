"""Runs and resumes `evaluate`, on one process or several.

A job with an output keeps the tally of each block of initial times as a part, whose note is the
checksum of the data that went into it. The receipt of its result holds the whole tally.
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
from weatherzoo.forecasting.starts import Starts, checksums_of
from weatherzoo.runtime import storage
from weatherzoo.runtime.output import RECIPE, Output, recipe_of
from weatherzoo.runtime.processes import Processes
from weatherzoo.scoring.rows import Measure
from weatherzoo.scoring.step_scorer import Block, ScoredRun, StepScorer
from weatherzoo.scoring.tally import Tally
from weatherzoo.tables.csv_files import as_csv

log = logging.getLogger(__name__)


class HindcastJob:
    """Scores the runs on the same cases. Every process must call each method."""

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
        self._tally = Tally(measure.keeps_times)
        self._notes: dict[str, int] = {}  # of the blocks that are in this process's tally
        self._output: Output | None = None  # if it keeps parts

    def run_into(self, output: Output, resume: bool, progress: bool) -> pd.DataFrame:
        """Write the table, after finishing the work or finding it finished, and return it."""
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
                Starts(plan, [batch for block in blocks for batch in block.batches[at]], room=1)
                for at, plan in enumerate(self.plans)
            ]

        def keep(block: Block, tally: Tally) -> None:
            self._tally.merge(tally)
            if output := self._output:
                note = self._notes[block.name] = self._note(
                    block, [own.checksums for own in starts]
                )
                with storage.writing(output.path):
                    (part := output.folder / block.name).write_bytes(tally.to_bytes())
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
        """Yield the blocks that have anything to score."""
        comparisons = self.measure.comparisons
        is_scored = np.any([comparison.is_scored.any(1) for comparison in comparisons], 0)
        by_time = (
            [list(alike) for _, alike in groupby(plan.batches, lambda batch: batch.time_span)]
            for plan in self.plans
        )
        for batches in zip(*by_time, strict=True):
            is_held = np.isin(comparisons[0].main.times, batches[0][0].times)
            if len(starts := np.flatnonzero(is_held & is_scored)):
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
        """Add the finished parts that were made from the same data, and take them out of `left`."""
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
            done, total = (sum(len(own.starts) for own in some) for some in (finished, self.left))
            log.info("Resuming: %d of %d initial times are scored.", done, total)
            self.left = [block for block in self.left if block.name not in notes]

    def _present_notes(self, blocks: list[Block]) -> dict[str, int]:
        """Work out the notes of this process's share of the blocks, from the data as it is now."""
        with self.processes.together():
            return {
                block.name: self._note(block, map(checksums_of, self.plans, block.batches))
                for block in self._share(blocks)
            }

    def _recipe_with(self, notes: dict[str, int]) -> str:
        """Return the recipe with the data's values, given each process's notes."""
        total = sum(self.processes.collect(sum(notes.values())))
        return recipe_of(self._deciding | {DATA: total})

    def _share(self, blocks: list[Block]) -> list[Block]:
        return [blocks[index] for index in self.processes.share(len(blocks))]

    def _note(self, block: Block, checksums: Iterable[Mapping[str, int]]) -> int:
        """Add up the checksums of a block's truth and, given for each run, of its batches."""
        note = sum(comparison.checksum(block.starts) for comparison in self.measure.comparisons)
        for batches, by_name in zip(block.batches, checksums, strict=True):
            note += sum(by_name[batch.name] for batch in batches)
        return note
