"""Scores without a file: each step is scored as it is made, on the model's device.

A job with an output keeps the tally of each block of initial times as a part, whose note is the
checksum of the data that went into it.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from itertools import groupby
from operator import call
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
import xarray as xr

from weatherzoo.arguments import Levels, Names, Source, Sources, as_list, as_words
from weatherzoo.data.assembly.lazy import as_slice
from weatherzoo.data.forecasts.reference import require_box
from weatherzoo.data.physics.derived import library_of
from weatherzoo.data.provenance import DATA, Provenance
from weatherzoo.domain.area import Area
from weatherzoo.domain.task import Task, parse_channel
from weatherzoo.domain.times import LEAD, TOLERANCE, Duration
from weatherzoo.domain.variables import accumulation_hours
from weatherzoo.errors import Problems, WeatherZooError
from weatherzoo.forecaster.conversion import Intervene
from weatherzoo.forecasting import rollouts
from weatherzoo.forecasting.batches import ForecastBatch
from weatherzoo.forecasting.options import Options, When
from weatherzoo.forecasting.plan import RolloutPlan
from weatherzoo.forecasting.starts import Starts, checksums_of
from weatherzoo.forecasting.stepping import Step
from weatherzoo.keywords import checks_keywords
from weatherzoo.loading.opening import ModelLike, model_files
from weatherzoo.runtime import storage
from weatherzoo.runtime.devices import can_pin
from weatherzoo.runtime.output import Output, locked_output, recipe_of
from weatherzoo.runtime.processes import Processes
from weatherzoo.runtime.reading import READERS, Waiting, map_ahead
from weatherzoo.runtime.transfer import Uploader, threads_on
from weatherzoo.scoring.comparison import Cases
from weatherzoo.scoring.formulas import Array
from weatherzoo.scoring.matching import match
from weatherzoo.scoring.metrics import scores_of, spectra_of
from weatherzoo.scoring.planned_forecast import StepFields, stand_in
from weatherzoo.scoring.regions import Regions
from weatherzoo.scoring.rows import Measure
from weatherzoo.scoring.tally import Tally
from weatherzoo.tables.csv_files import TableLike, as_csv, check_csv, is_table

log = logging.getLogger(__name__)


@checks_keywords
def evaluate(
    model: ModelLike | Sequence[ModelLike],
    data: Sources | Sequence[Source | TableLike],
    init: When | None = None,
    *,
    lead: Duration,
    every: Duration | None = None,
    members: int | None = None,
    seed: int = 0,
    perturbation: float | None = None,
    deviation: bool = False,
    regrid: bool = False,
    boundary: bool = False,
    boundary_from: Sources | None = None,
    increment: Source | None = None,
    tendency: Source | None = None,
    nudge: Area | None = None,
    nudge_time: Duration | None = None,
    intervene: Intervene | None = None,
    persist: Names | None = None,
    allow_unphysical: bool = False,
    variables: Names | None = None,
    levels: Levels | None = None,
    area: Area | None = None,
    device: str | torch.device | None = None,
    precision: str | None = None,
    compile: bool | None = None,
    truth: Sources | TableLike | Sequence[Source | TableLike] = (),
    compare: Source | ModelLike | Sequence[Sources | ModelLike | Sequence[ModelLike]] = (),
    region: Regions = (),
    climatology: Source | None = None,
    threshold: str | Sequence[str] = (),
    tolerance: Duration | int = TOLERANCE,
    by_init: bool = False,
    include_training: bool = False,
    spectra: bool = False,
    out: str | Path | None = None,
    overwrite: bool = False,
    resume: bool = False,
    distributed: bool = False,
    progress: bool = False,
) -> pd.DataFrame:
    """Score a model's forecasts as they are made, without storing them.

    Args:
        model: A forecaster, its path or its name, or a list of them. Models of different steps
            form a hierarchy, and several of one step are the members of an ensemble.
        data: The initial states and any forcings, in any form that `open_era5` takes.
        init: A UTC time, `START/END/EVERY`, or a list of them. By default, the last possible time.
        lead: How far ahead, such as "120h" or "5d".
        every: The interval between the leads that are scored. By default, the shortest step.
        members: The size of an ensemble.
        seed: Decides the members' random numbers.
        perturbation: The amplitude of the Perlin noise on the members' initial states, in standard
            deviations. By default 0.2, or 0 where the models themselves tell the members apart.
        deviation: Has no effect on the rows, since a predicted deviation is not scored.
        regrid: Bring the data, the truth and any other forecast to the model's grid.
        boundary: Replace a regional model's rim after each step with that of `data`.
        boundary_from: Take the rim from these analyses, or from this forecast, and not from `data`.
        increment: A file or Dataset of differences to add to the initial frames.
        tendency: A file or Dataset of changes for each day, of which each step adds its share.
        nudge: A box (north, west, south, east), in degrees, to take from `data` after each step.
        nudge_time: Only relax that box towards the data, with this e-folding time, such as "12h".
        intervene: A function of (state, time) that returns the state to keep after each step. The
            state is (batch, channel, latitude, longitude), and its valid times are datetime64.
        persist: Forcings, such as "sst", to hold at their initial values.
        allow_unphysical: Go on when a variable passes its physical limits. The result records it.
        variables: Score only these, such as "z,msl" or "z500". They may be derived, as "ws10" is.
        levels: Score only these levels, in hPa.
        area: Score only this box (north, west, south, east), in degrees.
        device: "cpu", "cuda", "cuda:N", "mps" or "auto". By default a forecaster stays where it is,
            and a file opens on the CPU.
        precision: The arithmetic inside the network: "float32", "tf32" or "bfloat16".
        compile: Run the network through PyTorch's compiler, which pays for a long job on a GPU.
        truth: Analyses, or a table of observations. By default `data`, or a table among it. Data
            that weatherzoo made is never the default.
        compare: Other models or forecasts, to score on the same cases. A model runs with the same
            options, and an inner list is one hierarchy or one forecast's files.
        region: Names such as `tropics`, or boxes (north, west, south, east), each scored apart.
        climatology: Adds `acc` and `climatology_rmse`.
        threshold: Events such as `msl<980hPa`, one for a field, which add Brier scores.
        tolerance: How far from a valid time a station's report may lie, such as "10min" or 0.
        by_init: Give a row for each initial time, in place of their mean.
        include_training: Keep the cases that a model was trained on, in rows of their own.
        spectra: Give the rows of `spectra` instead.
        out: A `.csv` file for the rows. Until it is whole, finished work is kept beside it.
        overwrite: Replace `out` if it exists.
        resume: Go on with that work, or return the rows if `out` is finished.
        distributed: Share the initial times among the processes that `torchrun` started. Each
            must make the same call, and gets all the rows.
        progress: Show a progress bar.

    Returns:
        The rows of `score(rollout(...), truth)`, in the fields' units.
    """
    asked = Options.among(locals())
    models, sources = as_list(model), as_list(data)
    truth = as_list(truth, filter(is_table, sources))
    sources = [one for one in sources if not is_table(one)]
    path, problems = None if out is None else Path(out).expanduser(), Problems()
    with problems:
        if resume and not path:
            raise WeatherZooError("--resume needs a file for the scores. Pass --out.")
        if spectra and (climatology is not None or threshold or by_init):
            raise WeatherZooError("Spectra take no --climatology, --threshold or --by-init.")
    with problems:
        if path:
            inputs = as_list(sources, model_files(*models), truth, compare, climatology)
            check_csv(path, overwrite, [*inputs, *asked.files])
    with rollouts.join(models, asked) if distributed else nullcontext() as processes:
        options = replace(asked, device=processes.device) if processes else asked
        opened = rollouts.open_models(models, options)
        needed = _to_forecast(opened.first.task, asked.variables)
        options = replace(options, variables=needed, levels=None, area=None)
        plan = RolloutPlan(opened, sources, options, problems)
        if not truth and Provenance.read(plan.inputs.data.attrs).is_modelled:
            raise WeatherZooError(
                "The data is weatherzoo's own analyses or forecast, so a model would be scored "
                "against a model. Name the truth with --truth."
            )
        described = stand_in(plan)
        comparisons = match(
            [described, *as_list(compare)],
            as_list(truth) or sources,
            climatology,
            *(asked.regrid, asked.variables, asked.levels, asked.area, include_training),
            is_planned=True,
            threshold=threshold,
            tolerance=tolerance,
        )
        measure: Measure = (
            spectra_of(comparisons, region)
            if spectra
            else scores_of(comparisons, region, threshold, by_init)
        )
        job = _Job(plan, described, measure, processes or Processes(opened.first.device))
        if not job.processes.agree([job.recipe, path]):
            raise WeatherZooError("The processes were given different options.")
        if not path:
            return job.run(progress)
        with locked_output(path, overwrite, job.processes) as output:
            job.begin(output, resume)
            table = job.run(progress)
            with job.processes.together():
                if job.processes.first:
                    with storage.writing(path):
                        output.draft.write_text(as_csv(table), encoding="utf-8")
                    output.publish(output.draft)
        return table


def _to_forecast(task: Task, variables: Names | None) -> list[str] | None:
    """All but any sums that are not scored, since only those cost more steps."""
    named = [parse_channel(word).variable for word in as_words(variables)]
    if variables is None or any(map(accumulation_hours, named)):
        return None
    return [name for name in (*task.surface, *task.upper) if not accumulation_hours(name)] or None


class _Block(NamedTuple):
    """Some initial times with all their members."""

    batches: list[ForecastBatch]
    starts: np.ndarray  # those of the times that can be scored, as the comparisons count them

    @property
    def name(self) -> str:
        return self.batches[0].name


class _Job:
    """All the processes make the same calls."""

    def __init__(
        self, plan: RolloutPlan, described: xr.Dataset, measure: Measure, processes: Processes
    ) -> None:
        self.plan, self.described, self.measure = plan, described, measure
        self.processes, self.tally = processes, Tally(measure.keeps_times)
        self.recipe = recipe_of(plan.deciding() | measure.deciding())
        self.output: Output | None = None  # if it keeps parts
        times = measure.comparisons[0].main.times
        is_scored = np.any([one.is_scored.any(1) for one in measure.comparisons], 0)
        self.left: list[_Block] = []
        for _, alike in groupby(plan.batches, lambda batch: batch.time_span):
            batches = list(alike)
            if len(starts := np.flatnonzero(np.isin(times, batches[0].times) & is_scored)):
                self.left.append(_Block(batches, starts))

    def begin(self, output: Output, resume: bool) -> None:
        """Take over the finished parts that were made from the same data."""
        if not self.plan.why_it_cannot_resume:
            self.output = output
            for one in self.measure.comparisons:
                one.checksums = {}
        elif resume:
            raise WeatherZooError(self.plan.why_it_cannot_resume)
        notes = output.intact_parts(self.recipe, resume)
        finished = [block for block in self.left if block.name in notes]
        mine = self._share(finished)
        with self.processes.together():
            now = {one.name: self._note(one, checksums_of(self.plan, one.batches)) for one in mine}
        if any(self.processes.gather(not now.items() <= notes.items())):
            output.refuse_change(f"differs in {DATA}")
            finished = mine = []
        for block in mine:
            self.tally.load(output.folder / block.name)
        output.prepare(self.recipe, keep=bool(finished))
        if finished:
            done, total = (sum(len(one.starts) for one in some) for some in (finished, self.left))
            log.info("Resuming: %d of %d initial times are scored.", done, total)
            self.left = [block for block in self.left if block.name not in notes]

    def run(self, progress: bool) -> pd.DataFrame:
        blocks = self._share(self.left)
        with self.processes.together():  # only the first states are read early, so memory is flat
            starts = Starts(self.plan, [batch for one in blocks for batch in one.batches], room=1)

        def keep(block: _Block, tally: Tally) -> None:
            self.tally.merge(tally)
            if output := self.output:
                note = self._note(block, starts.checksums)
                with storage.writing(output.path):
                    tally.save(part := output.folder / block.name)
                    output.finish_part(block.name, [part], note)

        if blocks:
            with closing(_Scorer(self.plan, self.described, self.measure, blocks, keep)) as scorer:
                show, abreast = progress and self.processes.first, len(blocks[0].batches)
                rollouts.forecast(self.plan, starts, scorer, show, abreast)
        total, *others = self.processes.collect(self.tally)
        for other in others:
            total.merge(other)
        return self.measure.table(total)

    def _share(self, blocks: list[_Block]) -> list[_Block]:
        return [blocks[index] for index in self.processes.share(len(blocks))]

    def _note(self, block: _Block, checksums: dict[str, int]) -> int:
        references = (one.checksum(block.starts) for one in self.measure.comparisons)
        return sum(checksums[batch.name] for batch in block.batches) + sum(references)


class _Scorer:
    """A rollout's `Consumer`. Other threads read a step's truth while the step is made."""

    def __init__(
        self,
        plan: RolloutPlan,
        described: xr.Dataset,
        measure: Measure,
        blocks: list[_Block],
        keep: Callable[[_Block, Tally], None],
    ) -> None:
        self.measure, self._blocks, self._keep = measure, iter(blocks), keep
        comparisons, device = measure.comparisons, plan.models.first.device
        self._label, self._main = next(iter(comparisons[0].forecasts.items()))
        self._leads = np.flatnonzero(np.isin(described.indexes[LEAD], self._main.leads)).tolist()
        box = require_box(plan.selection.grid, self._main.grid, "model")
        scored = [channel for one in comparisons for channel in one.channels]
        self._fields = StepFields(plan, described, scored, box)
        # NumPy is as fast on a CPU, and Apple's GPU has no float64.
        self._on_host = not can_pin(device)
        if not self._on_host:
            upload = Uploader(device)
            measure.send = lambda values: upload(
                torch.from_numpy(np.require(values, None, ["C", "W"]))
            )
        self._masks = [measure.send(one.mask) if one.is_masked else None for one in comparisons]
        self._first_states: dict[int, Array] = {}  # for persistence, where the truth lacks them
        reads = (read for block in blocks for lead in self._reads(block) for _, read in lead)
        pool = threads_on(device, READERS, "weatherzoo-reader")
        self._coming = map_ahead(call, reads, pool, len(comparisons) * plan.can_overlap)
        self._waiting = Waiting("the truth", "Score less with --every, --variables or --levels.")
        self._begin()

    def _reads(self, block: _Block) -> Iterator[list[tuple[int, Callable[[], Cases]]]]:
        """For each lead, its readings, and the comparison of each."""
        each = (one.reads(block.starts, self.measure.send) for one in self.measure.comparisons)
        for lead in zip(*each, strict=True):
            yield [(index, read) for index, reads in enumerate(lead) for read in reads]

    def _begin(self) -> None:
        self._tally = Tally(self.measure.keeps_times)
        if block := next(self._blocks, None):
            self._block, self._due = block, self._reads(block)

    def take(self, step: Step, batch: ForecastBatch, position: int) -> None:
        if not self._fields.add(step, batch):
            return
        for index, one in enumerate(self.measure.comparisons if position == 0 else ()):
            if one.starts_from_state and not one.has_initial[self._block.starts].all():
                self._first_states[index] = self._members(index)[:, 0]
        for index, _ in next(self._due) if position in self._leads else ():
            with self._waiting:
                cases = next(self._coming)
            self._score(index, cases, batch)
        self._fields.clear()

    def _members(self, comparison: int) -> Array:
        maps: Array = self._fields.read(self.measure.comparisons[comparison].channels)
        maps = maps.cpu().numpy() if self._on_host else maps
        mask = self._masks[comparison]
        return maps if mask is None else library_of(maps).where(mask, 0, maps)

    def _score(self, comparison: int, cases: Cases, batch: ForecastBatch) -> None:
        if len(cases.starts):
            rows = as_slice(np.searchsorted(batch.times, self._main.times[cases.starts]))
            members = {self._label: self._members(comparison)[rows]} | cases.members
            cases = cases._replace(members=members)
            if (own := self._first_states.get(comparison)) is not None:
                xp, initial = library_of(own), cases.initial
                cases = cases._replace(initial=xp.where(xp.isnan(initial), own[rows], initial))
        self.measure.add(self._tally, comparison, cases)

    def finish(self, batch: ForecastBatch) -> None:
        if batch is self._block.batches[-1]:
            self._first_states.clear()
            self._keep(self._block, self._tally)
            self._begin()

    def close(self) -> None:
        self._coming.close()
