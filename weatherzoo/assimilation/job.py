"""Run `assimilate`: check the job, analyse the windows, and write the analyses."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import xarray as xr

from weatherzoo.arguments import Names, Source, Sources, as_list, local_path
from weatherzoo.assimilation.analyses import Record, fill, fit_table
from weatherzoo.assimilation.cycling import Cycles
from weatherzoo.assimilation.error_sizes import (
    Sizes,
    parse_sizes,
)
from weatherzoo.assimilation.gridded import Gridded
from weatherzoo.assimilation.observing import Evidence
from weatherzoo.assimilation.ranges import check_numbers
from weatherzoo.assimilation.tabulated import Tabulated
from weatherzoo.domain.area import Area
from weatherzoo.domain.times import HOUR, Duration, Time, parse_hours
from weatherzoo.domain.variable_table import GROUND
from weatherzoo.errors import Problems, WeatherZooError
from weatherzoo.forecasting.options import Options
from weatherzoo.forecasting.plan import RolloutPlan
from weatherzoo.forecasting.rollouts import open_models
from weatherzoo.keywords import checks_keywords
from weatherzoo.loading.opening import ModelLike, model_files
from weatherzoo.runtime import storage
from weatherzoo.runtime.files import check_output
from weatherzoo.runtime.output import RECIPE, Output, locked_output
from weatherzoo.tables.csv_files import TableLike, is_table

log = logging.getLogger(__name__)


@checks_keywords
def assimilate(
    model: ModelLike,
    data: Sources,
    init: Time | None = None,
    *,
    observations: TableLike | Sources | Sequence[Source | TableLike],
    window: Duration = "24h",
    cycles: int = 1,
    error: Sizes | None = None,
    background_error: Sizes | None = None,
    length_scale: float = 700,
    variables: Names | None = None,
    area: Area | None = None,
    iterations: int = 50,
    tolerance: float = 0.02,
    regrid: bool = False,
    boundary: bool = False,
    boundary_from: Sources | None = None,
    persist: Names | None = None,
    device: str | torch.device | None = None,
    precision: str | None = None,
    compile: bool | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    resume: bool = False,
    progress: bool = False,
) -> xr.Dataset:
    """Fit a model's initial frames to the observations in each window, by strong-constraint 4D-Var.

    Args:
        model: A forecaster with gradients, its path or its name.
        data: Whatever `open_era5` takes. It gives the first background, and any forcings.
        init: The start of the first window. By default, the last possible time.
        observations: A table, as a CSV file or a DataFrame. Or gridded data, which optimises the
            initial state for a known outcome: all its maps at the ends of steps are used.
        window: The length of a window, such as "24h". It is a multiple of the model's step.
        cycles: The number of windows. Each one's background is the end of the one before.
        error: The observations' standard errors, such as `{"msl": 100}`, in ERA5's units. By
            default a fifth of a day's usual change.
        background_error: Likewise for the model's channels. By default a day's usual change
            or, beside gridded data, a fifth of that.
        length_scale: The distance in km at which increments are correlated by 0.61.
        variables: Use only these of the observations, such as `msl` or `z500`.
        area: Use only the observations in this box (north, west, south, east), in degrees.
        iterations: The most runs of the model, forward and back, for each window.
        tolerance: A window has converged when its gradient has fallen to this share.
        regrid: Bring `data` and gridded observations to the model's grid.
        boundary: Take a regional model's rim from `data`, as in `rollout`.
        boundary_from: Take the rim from these analyses, or from this forecast, and not from `data`.
        persist: Forcings to hold at their initial values, as in `rollout`.
        device: Where to run, as in `rollout`.
        precision: The arithmetic inside the network, as in `rollout`.
        compile: Run the network through PyTorch's compiler, as in `rollout`.
        out: A `.nc` or `.zarr` file to write. Without it, the analyses are held in memory.
        overwrite: Replace `out` if it exists.
        resume: Finish interrupted cycles into `out`.
        progress: Show a progress bar.

    Returns:
        Float32 fields in ERA5's units, along (time, level, latitude, longitude). The times are
        those of the first window's analysed input frames, and then of every step. The attribute
        `fit` is a table of the departures before and after.
    """
    problems, sources = Problems(), as_list(data)
    observed = as_list(observations)
    path = None if out is None else local_path(out)
    with problems:
        check_numbers(cycles, length_scale, iterations, tolerance)
    with problems:
        if path:
            storage.check_format(path)
            inputs = as_list(sources, observed, model_files(model), boundary_from)
            check_output(path, overwrite or resume, inputs)
        elif resume:
            raise WeatherZooError("--resume needs a file to write. Pass out=FILE.")
    with problems:
        if not observed or (len(observed) > 1 and any(map(is_table, observed))):
            raise WeatherZooError("--observations takes one table, or gridded data.")
    with problems:
        hours = parse_hours(window)
    problems.refuse("The assimilation cannot start")
    options = Options(
        init,
        f"{hours * cycles}h",
        regrid=regrid,
        boundary=boundary,
        boundary_from=boundary_from,
        persist=persist,
        device=device,
        precision=precision,
        compile=compile,
    )
    if (models := open_models([model], options)).has_noise:
        options = replace(options, members=1)
    plan = RolloutPlan(models, sources, options, problems)
    times = _times(plan, hours)
    forecaster = plan.models.first
    ground = plan.blank[GROUND].values if GROUND in plan.blank.coords else None
    evidence: Evidence = (
        Tabulated(observed[0], forecaster, times, variables, area, ground)
        if is_table(observed[0])
        else Gridded(observed, forecaster, times, variables, area, regrid, length_scale)
    )
    job = Cycles(
        plan,
        evidence,
        times,
        steps=hours // forecaster.task.step_hours,
        errors=parse_sizes(error, evidence.channels, "--error"),
        amplitudes=parse_sizes(background_error, forecaster.task.prognostic, "--background-error"),
        km=length_scale,
        iterations=iterations,
        tolerance=tolerance,
    )
    with torch.inference_mode(False), forecaster.evaluating():
        if path is None:
            return _in_memory(job, progress)
        return _to_file(job, path, overwrite, resume, progress)


def _in_memory(job: Cycles, progress: bool) -> xr.Dataset:
    storage.check_room(job.blank.nbytes, None, "Pass out=FILE, or make fewer --cycles.")
    arrays = storage.empty_arrays(job.blank)
    records = []
    for cycle, (states, record) in enumerate(job.run(0, None, progress)):
        fill(arrays, job.plan, cycle * job.steps, states)
        records.append(record)
    return _with_fit(job, records).copy(data=arrays)


def _to_file(job: Cycles, path: Path, overwrite: bool, resume: bool, progress: bool) -> xr.Dataset:
    """Write the analyses. Each window is kept as a part, whose note is its record."""
    if resume and job.plan.why_it_cannot_resume:
        raise WeatherZooError(job.plan.why_it_cannot_resume)
    storage.check_names(job.blank, path)
    check_output(path, overwrite or resume, job.plan.inputs.datasets)
    with locked_output(path, overwrite) as output:
        if output.is_finished(job.blank.attrs[RECIPE], resume):
            return storage.open_stored(path)
        storage.check_room(3 * job.blank.nbytes, path, "Make fewer --cycles.")
        notes = output.begin(job.blank.attrs[RECIPE], resume)
        done = next(cycle for cycle in range(job.count + 1) if str(cycle) not in notes)
        records = [Record(*notes[str(cycle)]) for cycle in range(done)]
        if done:
            log.info("Resuming: %d of %d windows are finished.", done, job.count)
        last = np.load(_part(output, done - 1)) if done else None
        for cycle, (states, record) in enumerate(job.run(done, last, progress), done):
            with storage.writing(path):
                np.save(_part(output, cycle), states)
                output.finish_part(str(cycle), [_part(output, cycle)], record)
            records.append(record)
        with storage.create(_with_fit(job, records), output.draft) as arrays:
            for cycle in range(job.count):
                fill(arrays, job.plan, cycle * job.steps, np.load(_part(output, cycle), "r"))
        output.publish(output.draft)
    return storage.open_stored(path)


def _part(output: Output, cycle: int) -> Path:
    return output.folder / f"{cycle}.npy"


def _with_fit(job: Cycles, records: Sequence[Record]) -> xr.Dataset:
    """Return the blank analyses with the attributes that say how well they fit."""
    converged = f"{sum(record.has_converged for record in records)} of {len(records)} windows"
    return job.blank.assign_attrs(
        fit=fit_table(job.evidence.channels, records), converged=converged
    )


def _times(plan: RolloutPlan, window_hours: int) -> np.ndarray:
    """List the start and the end of every step. Refuse a plan that cannot be assimilated."""
    model = plan.models.first
    if not model.has_gradients:
        raise model.needs_pytorch("assimilate, since it has no gradients")
    if len(plan.times) > 1 or plan.inputs.frames.members is not None:
        raise WeatherZooError("The background must be one state: one --init, and one member.")
    if window_hours % model.task.step_hours:
        raise WeatherZooError(
            f"--window must be a multiple of the step, {model.task.step_hours} h."
        )
    return plan.times[0] + np.array(plan.steps.leads) * HOUR
