"""`evaluate`: scores a model without storing its forecasts, step by step on the model's device."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch

from weatherzoo.arguments import Levels, Names, Source, Sources, as_list, as_words
from weatherzoo.data.provenance import Provenance
from weatherzoo.domain.area import Area
from weatherzoo.domain.task import Task, parse_channel
from weatherzoo.domain.times import TOLERANCE, Duration
from weatherzoo.domain.variables import accumulation_hours
from weatherzoo.errors import Problems, WeatherZooError
from weatherzoo.forecaster.base import Forecaster
from weatherzoo.forecaster.conversion import Intervene
from weatherzoo.forecasting import rollouts
from weatherzoo.forecasting.options import Options, When
from weatherzoo.forecasting.plan import RolloutPlan
from weatherzoo.keywords import checks_keywords
from weatherzoo.loading.naming import is_model
from weatherzoo.loading.opening import ModelLike, model_files
from weatherzoo.runtime.output import locked_output
from weatherzoo.runtime.processes import Processes
from weatherzoo.scoring.hindcast_job import HindcastJob
from weatherzoo.scoring.matching import match
from weatherzoo.scoring.metrics import check_spectra_options, scores_of, spectra_of
from weatherzoo.scoring.outputs import ScoreOutputs
from weatherzoo.scoring.planned_forecast import stand_in
from weatherzoo.scoring.regions import Regions
from weatherzoo.scoring.rows import Measure
from weatherzoo.scoring.step_scorer import ScoredRun
from weatherzoo.tables.csv_files import TableLike, is_table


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
    plot: str | Path | None = None,
    scorecard: str | Path | None = None,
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
        plot: A `.png`, `.pdf` or `.svg` file for the picture of `plot_scores` or `plot_spectra`.
        scorecard: Such a file for the picture of `plot_scorecard`. It needs `compare`.
        overwrite: Replace those files if they exist.
        resume: Go on with an interrupted job, or return the rows if `out` is finished.
        distributed: Share the initial times among the processes that `torchrun` started. Each
            must make the same call, and gets all the rows.
        progress: Show a progress bar.

    Returns:
        The rows of `score(rollout(...), truth)`, in the fields' units.
    """
    asked = Options.among(locals())
    models, sources = as_list(model), as_list(data)
    truth = as_list(truth, filter(is_table, sources))
    sources = [source for source in sources if not is_table(source)]
    compared = as_list(compare)
    rivals = {
        position: as_list(given)
        for position, given in enumerate(compared, 1)
        if all(map(is_model, as_list(given)))
    }
    outputs, problems = ScoreOutputs(out, plot, scorecard, overwrite), Problems()
    path = outputs.csv
    with problems:
        if resume and not path:
            raise WeatherZooError("--resume needs a file for the scores. Pass --out.")
        if spectra:
            check_spectra_options(climatology, threshold, by_init, scorecard)
    with problems:
        if path or plot or scorecard:
            files = model_files(*as_list(models, *rivals.values()))
            inputs = as_list(sources, files, truth, *compared, climatology, asked.files)
            outputs.check(inputs, bool(compared) and not by_init, resume)
    with rollouts.join(models, asked) if distributed else nullcontext() as processes:
        options = replace(asked, device=processes.device) if processes else asked
        plan = _plan(models, sources, options, problems)
        if not truth and Provenance.read(plan.inputs.data.attrs).is_modelled:
            raise WeatherZooError(
                "The data is weatherzoo's own analyses or forecast, so a model would be scored "
                "against a model. Name the truth with --truth."
            )
        plans = {0: plan}
        for position, rival in rivals.items():
            plans[position] = _plan(rival, sources, replace(options, init=plan.times), Problems())
            plans[position].batch_like(plan)
        described = {position: stand_in(run_plan) for position, run_plan in plans.items()}
        comparisons = match(
            [described.get(position, source) for position, source in enumerate([(), *compared])],
            as_list(truth) or sources,
            climatology,
            *(asked.regrid, asked.variables, asked.levels, asked.area, include_training),
            planned=_labels({0: models} | rivals) if compared else {0: ""},
            threshold=threshold,
            tolerance=tolerance,
        )
        measure: Measure = (
            spectra_of(comparisons, region)
            if spectra
            else scores_of(comparisons, region, threshold, by_init)
        )
        labels = list(comparisons[0].forecasts)
        runs = [
            ScoredRun(labels[position], plans[position], described[position], measure)
            for position in plans
        ]
        job = HindcastJob(runs, measure, processes or Processes(plan.models.first.device))
        if not job.processes.agree([job.recipe, path]):
            raise WeatherZooError("The processes were given different options.")
        if path:
            with locked_output(path, overwrite, job.processes) as output:
                table = job.run_into(output, resume, progress)
        else:
            table = measure.table(job.run(progress))
    if job.processes.first:
        outputs.draw(table)
    return table


def _plan(
    models: list[ModelLike], sources: list[Source], asked: Options, problems: Problems
) -> RolloutPlan:
    """Plan a rollout on the model's whole grid, of all the variables that may be scored."""
    opened = rollouts.open_models(models, asked)
    needed = _to_forecast(opened.first.task, asked.variables)
    options = replace(asked, variables=needed, levels=None, area=None)
    return RolloutPlan(opened, sources, options, problems)


def _labels(models: Mapping[int, list[ModelLike]]) -> dict[int, str]:
    """Label each model or hierarchy by its name or file. `match` numbers those left without one."""
    labels = {}
    for position, group in models.items():
        names = list(map(_name_of, group))
        labels[position] = " + ".join(names) if all(names) else ""
    # Two copies of one file in memory may differ in precision, so they are no mistake.
    counts = Counter(labels.values())
    for position, group in models.items():
        if counts[labels[position]] > 1 and isinstance(group[0], Forecaster):
            labels[position] = ""
    return labels


def _name_of(model: ModelLike) -> str:
    """Return a model's name or path as given, or the file of a loaded one that is unchanged."""
    if isinstance(model, Forecaster):
        return str(model.file) if model.file and model.checkpoint else ""
    return str(model)


def _to_forecast(task: Task, variables: Names | None) -> list[str] | None:
    """Choose the variables to forecast, or None for all: sums such as rain only if scored.

    Only sums can cost more model calls, so all other variables are always kept for deriving.
    """
    named = [parse_channel(word).variable for word in as_words(variables)]
    if variables is None or any(map(accumulation_hours, named)):
        return None
    return [name for name in (*task.surface, *task.upper) if not accumulation_hours(name)] or None
