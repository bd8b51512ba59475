"""A rollout from the top: plan it, check the data, step each batch forward, and write."""

import logging
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from datetime import timedelta
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from weatherzoo.arguments import Source, Sources, as_list
from weatherzoo.domain.times import Duration
from weatherzoo.errors import Problems, WeatherZooError
from weatherzoo.forecasting import formats
from weatherzoo.forecasting.batches import ForecastBatch
from weatherzoo.forecasting.layout import LEAD
from weatherzoo.forecasting.model_set import ModelSet
from weatherzoo.forecasting.options import Options, When
from weatherzoo.forecasting.plan import RolloutPlan
from weatherzoo.forecasting.stepping import NonFiniteError, Step, autoregress
from weatherzoo.forecasting.writer import Writer
from weatherzoo.loading.opening import ModelLike, as_forecaster, model_files, resolve_device
from weatherzoo.runtime import storage
from weatherzoo.runtime.files import atomic_output, check_output
from weatherzoo.runtime.output import RECIPE, Output, locked_output
from weatherzoo.runtime.processes import Processes, join_processes
from weatherzoo.runtime.progress import progress_bar

log = logging.getLogger(__name__)

# One process may wait for another as long as a whole hindcast takes.
PATIENCE = timedelta(days=30)


def rollout(
    model: ModelLike | Sequence[ModelLike],
    data: Sources,
    init: When | None = None,
    *,
    lead: Duration,
    out: str | Path | None = None,
    overwrite: bool = False,
    resume: bool = False,
    distributed: bool = False,
    progress: bool = False,
    **keywords: Any,
) -> xr.Dataset:
    """Forecast with one model, or with several of different steps hierarchically.

    Args:
        model: A forecaster, its path or its name, or a list of them. Several of one step are
            the members of an ensemble.
        data: Whatever `open_era5` takes.
        init: A UTC time, `START/END/EVERY`, or a list of them. By default, the last possible time.
        lead: How far ahead, such as "120h" or "5d".
        out: A `.nc`, `.zarr` or `.grib2` file to write step by step, and then open lazily.
            Without it the forecast is held in memory.
        overwrite: Replace `out` if it exists.
        resume: Finish an interrupted rollout into `out`.
        distributed: Share the forecasts among the processes that `torchrun` started. Each must
            make the same call.
        progress: Show a progress bar.
        keywords: The command's other options: `every`, `members`, `seed`, `perturbation`,
            `deviation`, `regrid`, `boundary`, `persist`, `variables`, `levels`, `area`, `device`
            and `precision`.

    Returns:
        Float32 fields in ERA5's units, with the dimensions `time` (the initial time),
        `prediction_timedelta` (from 0), `number` (ensembles only), `level` (hPa; upper air only),
        `latitude` and `longitude`.
    """
    models, sources, options = as_list(model), as_list(data), Options(init, lead, **keywords)
    if out is None:
        if resume or distributed:
            raise WeatherZooError("resume and distributed need a file to write. Pass out=FILE.")
        plan = _plan(models, sources, options, Problems())
        _check_room(plan.blank.nbytes, None)
        plan.check_data(_alone(plan))
        arrays = _empty_arrays(plan.blank)
        _forecast(plan, plan.batches, Writer(plan), arrays, progress)
        return plan.blank.copy(data=arrays)

    path, problems = Path(out).expanduser(), Problems()
    with problems:
        formats.check_suffix(path)
        check_output(path, overwrite or resume, [*sources, *model_files(*models)])
    with _join(models, options) if distributed else nullcontext() as processes:
        options = replace(options, device=processes.device) if processes else options
        plan = _plan(models, sources, options, problems)
        if not (processes and processes.agree(path)):  # each has an output of its own
            processes = _alone(plan)
        formats.check_fit(plan.blank, path)
        with locked_output(path, overwrite, processes) as output:
            _write(plan, output, processes, resume, progress and processes.first)
    return formats.open_written(path)


def iterate(
    model: ModelLike | Sequence[ModelLike],
    data: Sources,
    init: When | None = None,
    *,
    lead: Duration,
    **keywords: Any,
) -> Iterator[xr.Dataset]:
    """The forecast of `rollout`, one lead at a time from 0 on, each computed when it is asked for.

    Each Dataset is `forecast.isel(prediction_timedelta=i)`: it holds all initial times and
    members. The arguments and the data are checked at once. Changing a Dataset does not change
    the later ones.
    """
    plan = _plan(as_list(model), as_list(data), Options(init, lead, **keywords), Problems())
    _check_room(plan.blank.isel({LEAD: 0}).nbytes, None)
    plan.check_data(_alone(plan))
    writer, running = Writer(plan), [_steps(plan, batch) for batch in plan.batches]

    def next_lead(position: int) -> xr.Dataset:
        blank = plan.blank.isel({LEAD: [position]})
        arrays = _empty_arrays(blank)
        for batch, steps in zip(plan.batches, running, strict=True):
            step = next(one for one in steps if one.lead == plan.steps.leads[position])
            writer.write(arrays, step, batch, 0)
        return blank.copy(data=arrays).isel({LEAD: 0})

    return (next_lead(position) for position in range(len(plan.steps.leads)))


def _forecast(
    plan: RolloutPlan,
    batches: Sequence[ForecastBatch],
    writer: Writer,
    arrays: storage.Arrays,
    progress: bool,
    on_finished: Callable[[ForecastBatch], None] = lambda batch: None,
) -> None:
    """The loop of every rollout."""
    positions = {lead: position for position, lead in enumerate(plan.steps.leads)}
    calls = sum(call.advances for call in plan.steps.calls)
    with progress_bar(progress) as bar:
        job = bar.add_task("Forecast", total=calls * sum(batch.size for batch in batches))
        for batch in batches:
            for step in _steps(plan, batch):
                if step.lead in positions:
                    writer.write(arrays, step, batch, positions[step.lead])
                bar.advance(job, batch.size if step.lead else 0)
            on_finished(batch)


def _write(
    plan: RolloutPlan, output: Output, processes: Processes, resume: bool, progress: bool
) -> None:
    """Only a model's file can show later that its weights are the same, so only that resumes."""
    path, can_resume = output.path, all(plan.models.checkpoints)
    if resume and not can_resume:
        raise WeatherZooError("Only a model that is as in its file can resume. Save it first.")
    if not resume:
        output.refuse_to_discard()
    is_in_parts = resume or processes.count > 1 or (storage.is_zarr(path) and can_resume)
    may_be_finished = resume and path.exists()
    if not may_be_finished or output.overwrite:
        left = max(0, 1 - resume * len(output.parts()) / len(plan.batches))
        copies = left + (is_in_parts and not storage.is_zarr(path))
        with processes.together():
            _check_room(int(plan.blank.nbytes * copies), path)
    recipe = plan.check_data(processes)
    if may_be_finished and output.is_finished(_attributes(path), recipe):
        return
    finished, writer = output.begin(recipe, resume), Writer(plan)
    target = output.store if is_in_parts else output.draft
    try:
        if is_in_parts:
            _write_parts(plan, writer, output, processes, finished, progress)
        else:
            with formats.create(plan.blank, target) as arrays:
                _forecast(plan, plan.batches, writer, arrays, progress)
    except NonFiniteError as error:
        # One process that started afresh has made all that comes before a blow-up, and no more.
        if finished or processes.count > 1:
            raise
        kept = _keep_earlier_steps(target, writer, error, output)
        raise NonFiniteError(f"{error} The steps before that are in {kept}.") from None
    with processes.together():
        if processes.first:
            if target.suffix.lower() != path.suffix.lower():
                with storage.open_stored(target) as forecast:
                    formats.copy(forecast, target := output.draft)
            output.publish(target)


def _write_parts(
    plan: RolloutPlan,
    writer: Writer,
    output: Output,
    processes: Processes,
    finished: Collection[str],
    progress: bool,
) -> None:
    """The processes fill one Zarr store, in which each map is a file, so they never share one."""
    left = [batch for batch in plan.batches if batch.name not in finished]
    if finished:
        total, to_do = (sum(batch.size for batch in some) for some in (plan.batches, left))
        log.info("Resuming: %d of %d forecasts are finished.", total - to_do, total)
    with processes.together():
        if processes.first:
            storage.lay_out_zarr(plan.blank, output.store)

    def mark(batch: ForecastBatch) -> None:
        spans = {"time": batch.time_span, "number": batch.member_span}
        with storage.writing(output.path):
            output.finish_part(batch.name, storage.chunk_files(plan.blank, output.store, **spans))

    mine = [left[index] for index in processes.share(len(left))]
    _forecast(plan, mine, writer, storage.reopen_zarr(plan.blank, output.store), progress, mark)
    processes.wait()


def _keep_earlier_steps(draft: Path, writer: Writer, error: NonFiniteError, output: Output) -> Path:
    """Copy what was written before a blow-up to a file of another name."""
    marks = (f".incomplete-{number}" if number > 1 else ".incomplete" for number in count(1))
    names = (output.path.with_stem(output.path.stem + mark) for mark in marks)
    kept = next(name for name in names if not name.exists())
    with formats.open_written(draft) as whole, atomic_output(kept) as copy:
        part = whole.isel({"time": slice(writer.times), LEAD: slice(writer.leads)})
        part.attrs = {key: text for key, text in whole.attrs.items() if key != RECIPE}
        formats.copy(part.assign_attrs(incomplete=str(error)), copy)
    output.discard()
    return kept


def _plan(
    models: list[ModelLike], sources: list[Source], options: Options, problems: Problems
) -> RolloutPlan:
    device = resolve_device("auto", models) if options.device == "auto" else options.device
    forecasters = [as_forecaster(model, device, options.precision) for model in models]
    return RolloutPlan(ModelSet(forecasters), sources, options, problems)


def _steps(plan: RolloutPlan, batch: ForecastBatch) -> Iterator[Step]:
    return autoregress(plan.steps, plan.inputs, plan.members, batch, plan.options.deviation)


def _join(models: list[ModelLike], options: Options) -> AbstractContextManager[Processes]:
    device = resolve_device(str(options.device or "auto"), models)
    return join_processes(device, options.precision or "float32", PATIENCE)


def _alone(plan: RolloutPlan) -> Processes:
    return Processes(plan.models.first.device)


def _empty_arrays(blank: xr.Dataset) -> dict[Hashable, np.ndarray]:
    return {name: np.empty(field.shape, np.float32) for name, field in blank.items()}


def _check_room(size: int, path: Path | None) -> None:
    remedy = "Write less with --every, --variables, --levels or --area"
    storage.check_room(size, path, remedy + ("." if path else ", or pass out=FILE."))


def _attributes(path: Path) -> dict:
    """A forecast's attributes, or none if the file is anything else."""
    with suppress(OSError, ValueError, KeyError), formats.open_written(path) as written:
        return written.attrs
    return {}
