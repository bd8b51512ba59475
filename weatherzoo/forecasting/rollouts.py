"""`rollout` and `iterate`: plan a forecast, read its initial states, step forward, and write."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from datetime import timedelta
from itertools import islice, product
from pathlib import Path
from typing import Protocol

import torch
import xarray as xr

from weatherzoo.arguments import Levels, Names, Source, Sources, as_list, local_path
from weatherzoo.domain.area import Area
from weatherzoo.domain.times import LEAD, Duration
from weatherzoo.errors import Problems, WeatherZooError
from weatherzoo.forecaster.conversion import Intervene
from weatherzoo.forecasting.batches import ForecastBatch
from weatherzoo.forecasting.model_set import ModelSet
from weatherzoo.forecasting.options import Options, When
from weatherzoo.forecasting.output import formats
from weatherzoo.forecasting.output.delivery import Delivery, check_room
from weatherzoo.forecasting.output.files import ForecastFiles
from weatherzoo.forecasting.output.names import (
    PLACEHOLDERS,
    file_names,
    has_placeholders,
    stale_files,
)
from weatherzoo.forecasting.output.writer import Cutter, MemoryWriter
from weatherzoo.forecasting.plan import RolloutPlan
from weatherzoo.forecasting.starts import ROOM, Starts, checksums_of
from weatherzoo.forecasting.stepping import Step, autoregress
from weatherzoo.keywords import checks_keywords
from weatherzoo.loading.opening import ModelLike, as_forecaster, model_files, resolve_device
from weatherzoo.runtime.files import check_name, check_output, check_outputs
from weatherzoo.runtime.memory import check_memory
from weatherzoo.runtime.output import RECIPE, locked_output
from weatherzoo.runtime.processes import Processes, join_processes
from weatherzoo.runtime.progress import progress_bar
from weatherzoo.runtime.storage import empty_arrays

# One process may wait for another as long as a whole hindcast takes.
PATIENCE = timedelta(days=30)


@checks_keywords
def rollout(
    model: ModelLike | Sequence[ModelLike],
    data: Sources,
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
    out: str | Path | None = None,
    overwrite: bool = False,
    resume: bool = False,
    distributed: bool = False,
    progress: bool = False,
) -> xr.Dataset:
    """Forecast with one model, or with several of different steps hierarchically.

    Args:
        model: A forecaster, its path or its name, or a list of them. Models of different steps
            form a hierarchy, and several of one step are the members of an ensemble.
        data: The initial states and any forcings, in any form that `open_era5` takes.
        init: A UTC time, `START/END/EVERY`, or a list of them. By default, the last possible time.
        lead: How far ahead, such as "120h" or "5d".
        every: The interval between the leads that are kept. By default, the shortest step.
        members: The size of an ensemble.
        seed: Decides the members' random numbers.
        perturbation: The amplitude of the Perlin noise on the members' initial states, in standard
            deviations. By default 0.2, or 0 where the models themselves tell the members apart.
        deviation: Also give each step's predicted standard deviation, as in `geopotential_std`.
        regrid: Bring the data to the model's grid.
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
        variables: Keep only these, such as "z,msl" or "z500". They may be derived, as "ws10" is.
        levels: Keep only these levels, in hPa.
        area: Keep only this box (north, west, south, east), in degrees.
        device: "cpu", "cuda", "cuda:N", "mps" or "auto". By default a forecaster stays where it is,
            and a file opens on the CPU.
        precision: The arithmetic inside the network: "float32", "tf32" or "bfloat16".
        compile: Run the network through PyTorch's compiler, which pays for a long job on a GPU.
        out: A `.nc`, `.zarr` or `.grib2` file to write step by step, and then open lazily.
            `{init}` and `{lead}` in the name give one file for each. Without `out`, the forecast
            is held in memory.
        overwrite: Replace `out` if it exists.
        resume: Finish an interrupted rollout into `out`.
        distributed: Share the forecasts among the processes that `torchrun` started. Each must
            make the same call.
        progress: Show a progress bar.

    Returns:
        Float32 fields in ERA5's units, with the dimensions `time` (the initial time),
        `prediction_timedelta` (from 0), `number` (ensembles only), `level` (hPa; upper air only),
        `latitude` and `longitude`.
    """
    options = Options.among(locals())
    models, sources = as_list(model), as_list(data)
    if out is None:
        if resume or distributed:
            raise WeatherZooError("resume and distributed need a file to write. Pass out=FILE.")
        return _in_memory(_plan(models, sources, options, Problems()), progress)

    name, problems = local_path(out), Problems()
    inputs = [*sources, *model_files(*models), *options.files]
    with problems:
        formats.check_suffix(name)
        check_name(name, PLACEHOLDERS)
        if not has_placeholders(name):
            check_output(name, overwrite or resume, inputs)
    with join(models, options) if distributed else nullcontext() as processes:
        options = replace(options, device=processes.device) if processes else options
        plan = _plan(models, sources, options, problems)
        formats.check_fit(plan.blank, name)
        files = ForecastFiles(
            plan.blank, file_names(plan.blank, name), plan.selection.channels, plan.chunks
        )
        first, *others = paths = list(files.paths.flat)
        record = replace(plan.provenance, recipe=plan.recipe())
        stale = stale_files(plan.blank, name, paths, record) if overwrite else []
        check_outputs([*paths, *stale], overwrite or resume, [*inputs, *plan.inputs.datasets])
        if not (processes and processes.agree(first)):  # each process has its own output
            processes = Processes(plan.models.first.device)
        with locked_output(first, overwrite, processes, others=others) as output:
            delivery = Delivery(plan, files, output, processes, resume, stale)
            if not delivery.is_finished():
                starts = delivery.begin()
                with delivery.writing(starts) as writer:
                    forecast(plan, starts, writer, progress and processes.first)
                delivery.publish(starts)
    return files.open()


class Consumer(Protocol):
    """Receives a forecast's steps as they are made, to write them or to score them."""

    def take(self, step: Step, batch: ForecastBatch, position: int) -> None:
        """Take a step that is still on the device. `position` is its index among the leads."""

    def finish(self, batch: ForecastBatch) -> None:
        """Finish a batch, all of whose steps have been taken."""


def forecast(
    plan: RolloutPlan, starts: Starts, consumer: Consumer, progress: bool, abreast: int = 1
) -> None:
    """Step each batch forward, and hand the leads that are kept to the consumer.

    `abreast` batches advance in lockstep, so the consumer sees all members of a lead together.
    """
    positions = {lead: position for position, lead in enumerate(plan.steps.leads)}
    calls = sum(call.advances for call in plan.steps.calls)
    with progress_bar(progress) as bar, closing(iter(starts)) as coming:
        job = bar.add_task("Forecast", total=calls * sum(batch.size for batch in starts.batches))
        while group := list(islice(coming, abreast)):
            running = [(start.batch, autoregress(plan, start)) for start in group]
            # Each batch yields lead 0, and then one step for each call.
            for _, (batch, steps) in product(range(calls + 1), running):
                step = next(steps)
                if step.lead in positions:
                    consumer.take(step, batch, positions[step.lead])
                bar.advance(job, batch.size if step.lead else 0)
            del running, steps, step  # frees their states
            for start in group:
                consumer.finish(start.batch)


@checks_keywords
def iterate(
    model: ModelLike | Sequence[ModelLike],
    data: Sources,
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
) -> Iterator[xr.Dataset]:
    """Make the forecast of `rollout` one lead at a time, each when it is asked for.

    The arguments and the data are checked at once.

    Args:
        model: A forecaster, its path or its name, or a list of them. Models of different steps
            form a hierarchy, and several of one step are the members of an ensemble.
        data: The initial states and any forcings, in any form that `open_era5` takes.
        init: A UTC time, `START/END/EVERY`, or a list of them. By default, the last possible time.
        lead: How far ahead, such as "120h" or "5d".
        every: The interval between the leads that are kept. By default, the shortest step.
        members: The size of an ensemble.
        seed: Decides the members' random numbers.
        perturbation: The amplitude of the Perlin noise on the members' initial states, in standard
            deviations. By default 0.2, or 0 where the models themselves tell the members apart.
        deviation: Also give each step's predicted standard deviation, as in `geopotential_std`.
        regrid: Bring the data to the model's grid.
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
        variables: Keep only these, such as "z,msl" or "z500". They may be derived, as "ws10" is.
        levels: Keep only these levels, in hPa.
        area: Keep only this box (north, west, south, east), in degrees.
        device: "cpu", "cuda", "cuda:N", "mps" or "auto". By default a forecaster stays where it is,
            and a file opens on the CPU.
        precision: The arithmetic inside the network: "float32", "tf32" or "bfloat16".
        compile: Run the network through PyTorch's compiler, which pays for a long job on a GPU.

    Returns:
        For each lead from 0 on, `forecast.isel(prediction_timedelta=i)`, with all initial times and
        members. Changing a Dataset does not change the later ones.
    """
    options = Options.among(locals())
    plan = _plan(as_list(model), as_list(data), options, Problems())
    check_room(plan.blank.isel({LEAD: 0}).nbytes, None)
    check_memory(
        plan.state_bytes(plan.batches),
        "Stepping all the forecasts together",
        "Use fewer initial times or --members, or `rollout`, which makes a few at a time.",
        plan.models.first.device,
    )
    starts, cutter = Starts(plan, plan.batches, math.inf), Cutter(plan)
    plan.blank.attrs[RECIPE] = plan.recipe(starts.checksums)
    running = [autoregress(plan, start) for start in starts]

    def next_lead(position: int) -> xr.Dataset:
        blank = plan.blank.isel({LEAD: [position]})
        arrays = empty_arrays(blank)
        for batch, steps in zip(plan.batches, running, strict=True):
            step = next(made for made in steps if made.lead == plan.steps.leads[position])
            MemoryWriter(cutter, arrays).take(step, batch, 0)
        return blank.copy(data=arrays).isel({LEAD: 0})

    return (next_lead(position) for position in range(len(plan.steps.leads)))


def _in_memory(plan: RolloutPlan, progress: bool) -> xr.Dataset:
    """Make the forecast in memory. All data is checked first, since a failure keeps nothing."""
    check_room(plan.blank.nbytes, None)
    starts = Starts(plan, plan.batches, max(ROOM, plan.blank.nbytes))
    checksums = starts.checksums | checksums_of(plan, plan.batches[len(starts.checksums) :])
    plan.blank.attrs[RECIPE] = plan.recipe(checksums)
    arrays = empty_arrays(plan.blank)
    forecast(plan, starts, MemoryWriter(Cutter(plan), arrays), progress)
    return plan.blank.copy(data=arrays)


def _plan(
    models: list[ModelLike], sources: list[Source], options: Options, problems: Problems
) -> RolloutPlan:
    """Open the models, and plan their rollout."""
    return RolloutPlan(open_models(models, options), sources, options, problems)


def open_models(models: list[ModelLike], options: Options) -> ModelSet:
    """Load the models on the device and in the precision that the options name."""
    device = resolve_device("auto", models) if options.device == "auto" else options.device
    return ModelSet(
        [as_forecaster(model, device, options.precision, options.compile) for model in models]
    )


def join(models: list[ModelLike], options: Options) -> AbstractContextManager[Processes]:
    """Join the other processes that `torchrun` started, each on its own device."""
    device = resolve_device(str(options.device or "auto"), models)
    return join_processes(device, options.precision or "float32", PATIENCE)
