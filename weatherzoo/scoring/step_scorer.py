"""Scores each step of one or several models' forecasts as it is made, on the model's device."""

from collections.abc import Callable, Iterator
from itertools import islice
from operator import call
from typing import NamedTuple

import numpy as np
import torch
import xarray as xr

from weatherzoo.data.assembly.lazy import as_slice
from weatherzoo.data.physics.derived import library_of
from weatherzoo.data.physics.regrid import box_of
from weatherzoo.domain.times import HOUR
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecasting.batches import ForecastBatch
from weatherzoo.forecasting.plan import RolloutPlan
from weatherzoo.forecasting.starts import Starts
from weatherzoo.forecasting.stepping import Step, autoregress
from weatherzoo.runtime.devices import can_pin
from weatherzoo.runtime.reading import READERS, Waiting, map_ahead
from weatherzoo.runtime.transfer import Uploader, threads_on
from weatherzoo.scoring.comparison import Cases
from weatherzoo.scoring.formulas import Array
from weatherzoo.scoring.planned_forecast import StepFields
from weatherzoo.scoring.rows import Measure
from weatherzoo.scoring.tally import Tally


class Block(NamedTuple):
    """Some initial times with all their members, which are scored and saved together."""

    batches: list[list[ForecastBatch]]  # for each run
    starts: np.ndarray  # the comparisons' indices of those initial times that can be scored

    @property
    def name(self) -> str:
        return self.batches[0][0].name


class ScoredRun:
    """One model's planned rollout, with the label of its rows and the reader of its fields.

    `described` is the result of `stand_in` for the plan.
    """

    def __init__(
        self, label: str, plan: RolloutPlan, described: xr.Dataset, measure: Measure
    ) -> None:
        self.label, self.plan = label, plan
        grid = measure.comparisons[0].main.grid
        if (box := box_of(plan.selection.grid, grid)) is None:
            raise WeatherZooError(
                f"The model {label} is on {plan.selection.grid}, but the scores are on {grid}. "
                "Write its forecast to a file, and compare that, with --regrid."
            )
        scored = [channel for comparison in measure.comparisons for channel in comparison.channels]
        self.fields = StepFields(plan, described, scored, box)


class _Follower:
    """Steps a compared model forward, to keep up with the first model."""

    def __init__(self, run: ScoredRun, starts: Starts) -> None:
        self._run, self._starts = run, iter(starts)

    def begin(self, batches: list[ForecastBatch]) -> None:
        """Start the next batches, which are those of one block."""
        plan = self._run.plan
        self._running: list[tuple[ForecastBatch, Iterator[Step]]] = []
        for start in islice(self._starts, len(batches)):
            self._running.append((start.batch, autoregress(plan, start)))
        self._leads = list(plan.steps.leads)

    def advance_to(self, lead: int) -> None:
        """Step all members to `lead` hours, and leave their states in the run's `fields`."""
        while self._leads and self._leads[0] <= lead:
            wanted = self._leads.pop(0)
            self._run.fields.clear()
            for batch, steps in self._running:
                self._run.fields.add(next(step for step in steps if step.lead == wanted), batch)

    def close(self) -> None:
        self._starts.close()


class StepScorer:
    """Scores the steps of the first run as they come, and those of compared runs beside them.

    It is the `Consumer` of the first run's rollout, and other threads read the truth meanwhile.
    `starts` are the initial states of the other runs. `keep` is called with each finished block
    and its tally.
    """

    def __init__(
        self,
        runs: list[ScoredRun],
        starts: list[Starts],
        measure: Measure,
        blocks: list[Block],
        keep: Callable[[Block, Tally], None],
    ) -> None:
        self.measure, self._runs, self._blocks, self._keep = measure, runs, iter(blocks), keep
        self._followers = list(map(_Follower, runs[1:], starts))
        comparisons, plan = measure.comparisons, runs[0].plan
        device, self._main = plan.models.first.device, comparisons[0].main
        self._leads = (self._main.leads // HOUR).tolist()
        # NumPy is as fast on a CPU, and Apple's GPU has no float64.
        self._on_host = not can_pin(device)
        if not self._on_host:
            upload = Uploader(device)
            measure.send = lambda values: upload(
                torch.from_numpy(np.require(values, None, ["C", "W"]))
            )
        self._masks = [
            measure.send(comparison.mask) if comparison.is_masked else None
            for comparison in comparisons
        ]
        self._first_states: dict[int, Array] = {}  # for persistence, where the truth lacks them
        reads = (read for block in blocks for lead in self._reads(block) for _, read in lead)
        pool = threads_on(device, READERS, "weatherzoo-reader")
        self._coming = map_ahead(call, reads, pool, len(comparisons) if plan.can_overlap else 0)
        self._waiting = Waiting("the truth", "Score less with --every, --variables or --levels.")
        self._begin()

    def _reads(self, block: Block) -> Iterator[list[tuple[int, Callable[[], Cases]]]]:
        """Yield for each lead the functions that read its cases, each with its comparison."""
        send = self.measure.send
        by_comparison = (
            comparison.reads(block.starts, send) for comparison in self.measure.comparisons
        )
        for lead in zip(*by_comparison, strict=True):
            yield [(index, read) for index, reads in enumerate(lead) for read in reads]

    def _begin(self) -> None:
        """Start the next block, if there is one, with an empty tally."""
        self._tally = Tally(self.measure.keeps_times)
        if block := next(self._blocks, None):
            self._block, self._due = block, self._reads(block)
            for follower, batches in zip(self._followers, block.batches[1:], strict=True):
                follower.begin(batches)

    def take(self, step: Step, batch: ForecastBatch, position: int) -> None:
        """Collect one batch's step, and score the lead once all its members have come."""
        first = self._runs[0]
        if not first.fields.add(step, batch):
            return
        if position == 0:
            for index, comparison in enumerate(self.measure.comparisons):
                lacks_initial = not comparison.has_initial[self._block.starts].all()
                if comparison.starts_from_state and lacks_initial:
                    self._first_states[index] = self._members(first, index)[:, 0]
        if step.lead in self._leads:
            for follower in self._followers:
                follower.advance_to(step.lead)
            for index, _ in next(self._due):
                with self._waiting:
                    cases = next(self._coming)
                self._score(index, cases, batch)
        for run in self._runs:
            run.fields.clear()

    def _members(self, run: ScoredRun, comparison: int) -> Array:
        """Return a run's maps for one comparison, as (time, member, level, latitude, longitude).

        They are on the device that scores, and 0 in the masked cells.
        """
        maps: Array = run.fields.read(self.measure.comparisons[comparison].channels)
        maps = (
            maps.cpu().numpy() if self._on_host else maps.to(self._runs[0].plan.models.first.device)
        )
        mask = self._masks[comparison]
        return maps if mask is None else library_of(maps).where(mask, 0, maps)

    def _score(self, comparison: int, cases: Cases, batch: ForecastBatch) -> None:
        """Score the models' present maps against the truth in `cases`, and add to the tally."""
        if len(cases.starts):
            rows = as_slice(np.searchsorted(batch.times, self._main.times[cases.starts]))
            made = {run.label: self._members(run, comparison)[rows] for run in self._runs}
            cases = cases._replace(members=made | cases.members)
            first_state = self._first_states.get(comparison)
            if first_state is not None:
                xp, initial = library_of(first_state), cases.initial
                cases = cases._replace(
                    initial=xp.where(xp.isnan(initial), first_state[rows], initial)
                )
        self.measure.add(self._tally, comparison, cases)

    def finish(self, batch: ForecastBatch) -> None:
        """After the last batch of a block, hand its tally to `keep` and start the next block."""
        if batch is self._block.batches[0][-1]:
            self._first_states.clear()
            self._keep(self._block, self._tally)
            self._begin()

    def close(self) -> None:
        self._coming.close()
        for follower in self._followers:
            follower.close()
