"""The two ways to forecast: all at once, or one lead at a time."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import timedelta
from itertools import chain
from pathlib import Path
from typing import Any, Unpack

import xarray as xr

from weatherzoo.domain.times import Duration
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecasting import formats, output
from weatherzoo.forecasting.hindcast import agree, can_resume, write_hindcast
from weatherzoo.forecasting.job import Job
from weatherzoo.forecasting.layout import LEAD
from weatherzoo.forecasting.model_set import ModelSet
from weatherzoo.forecasting.options import Keywords, Options, Source, When
from weatherzoo.forecasting.slabs import Slab
from weatherzoo.loading.opening import ModelLike, as_forecaster, model_files, settle_device
from weatherzoo.runtime.files import check_output
from weatherzoo.runtime.problems import Problems
from weatherzoo.runtime.processes import Processes, join_processes
from weatherzoo.runtime.storage import is_zarr

# One process may wait for another as long as a whole hindcast takes.
PATIENCE = timedelta(days=30)


def rollout(
    model: ModelLike | Sequence[ModelLike],
    data: Source | Sequence[Source],
    init: When | None = None,
    *,
    lead: Duration,
    out: str | Path | None = None,
    overwrite: bool = False,
    resume: bool = False,
    distributed: bool = False,
    progress: bool = False,
    **keywords: Unpack[Keywords],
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
    models, sources, options = _listed(model), _listed(data), Options(init, lead, **keywords)
    if out is None:
        if resume or distributed:
            raise WeatherZooError("resume and distributed need a file to write. Pass out=FILE.")
        job = _prepare(models, sources, options, Problems())
        output.check_room(job.blank.nbytes, None)
        job.check_values()
        with output.slabs(job, job.batches, progress) as slabs:
            return output.collect(job.blank, slabs)

    path, problems = Path(out).expanduser(), Problems()
    with problems:
        formats.check_suffix(path)
        check_output(path, overwrite or resume, [*sources, *model_files(*models)])
    with _join(models, options) if distributed else nullcontext() as processes:
        options = replace(options, device=processes.device) if processes else options
        job = _prepare(models, sources, options, problems)
        if not (processes and agree(processes, path)):  # each has an output of its own
            processes = Processes(job.models.first.device)
        formats.check_fit(job.blank, path)
        if resume or processes.count > 1 or (is_zarr(path) and can_resume(job)):
            write_hindcast(job, path, processes, resume, overwrite, progress)
        else:
            output.check_room(job.blank.nbytes, path)
            job.check_values()
            with output.slabs(job, job.batches, progress) as slabs:
                output.write(job.blank, slabs, path)
    return formats.open_written(path)


def iterate(
    model: ModelLike | Sequence[ModelLike],
    data: Source | Sequence[Source],
    init: When | None = None,
    *,
    lead: Duration,
    **keywords: Unpack[Keywords],
) -> Iterator[xr.Dataset]:
    """The forecast of `rollout`, one lead at a time from 0 on, each computed when it is asked for.

    Each Dataset is `forecast.isel(prediction_timedelta=i)`: it holds all initial times and
    members. The arguments and the data are checked at once. Changing a Dataset does not change
    the later ones.
    """
    job = _prepare(_listed(model), _listed(data), Options(init, lead, **keywords), Problems())
    output.check_room(job.blank.isel({LEAD: 0}).nbytes, None)
    job.check_values()
    leads = zip(*map(job.steps, job.batches), strict=True)
    return (
        output.collect(job.blank.isel({LEAD: position}), map(Slab.without_lead, chain(*batches)))
        for position, batches in enumerate(leads)
    )


def _prepare(
    models: list[ModelLike], sources: list[Source], options: Options, problems: Problems
) -> Job:
    device = settle_device("auto", models) if options.device == "auto" else options.device
    forecasters = [as_forecaster(model, device, options.precision) for model in models]
    return Job(ModelSet(forecasters), sources, options, problems)


def _join(models: list[ModelLike], options: Options) -> AbstractContextManager[Processes]:
    device = settle_device(str(options.device or "auto"), models)
    return join_processes(device, options.precision or "float32", PATIENCE)


def _listed(given: Any) -> list:
    several = isinstance(given, Iterable) and not isinstance(given, str | xr.Dataset)
    return list(given) if several else [given]
