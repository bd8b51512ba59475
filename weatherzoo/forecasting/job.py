"""A rollout from end to end: every check first, then the steps."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import torch
import xarray as xr
from torch import Tensor

from weatherzoo import storage
from weatherzoo.area import Area
from weatherzoo.data.era5 import open_era5
from weatherzoo.data.frames import Frames
from weatherzoo.errors import WeatherZooError
from weatherzoo.files import check_output
from weatherzoo.forecaster import Forecaster
from weatherzoo.forecasting import output
from weatherzoo.forecasting.layout import blank_forecast
from weatherzoo.forecasting.rim import interior, rim
from weatherzoo.forecasting.schedule import Schedule, plan
from weatherzoo.forecasting.starts import Batch, Starts, When, initial_times
from weatherzoo.forecasting.stepping import check_team, march
from weatherzoo.grid import Grid
from weatherzoo.problems import Problems
from weatherzoo.progress import progress_bar
from weatherzoo.selection import Levels, Names, Selection
from weatherzoo.times import Duration, parse_hours

log = logging.getLogger(__name__)

Source = str | Path | xr.Dataset


def rollout(
    model: Forecaster | Sequence[Forecaster],
    data: Source | Sequence[Source],
    init: When | None = None,
    *,
    lead: Duration,
    every: Duration | None = None,
    members: int | None = None,
    seed: int = 0,
    regrid: bool = False,
    boundary: bool = False,
    variables: Names | None = None,
    levels: Levels | None = None,
    area: Area | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> xr.Dataset:
    """Forecast with one model, or with several hierarchically. The options are the command's.

    The forecast is held in memory or, with `out`, written step by step and opened lazily.
    """
    models = list(model) if isinstance(model, Sequence) else [model]
    check_team(models)
    task, grid = models[0].task, models[0].grid
    sources = [data] if isinstance(data, Source) else list(data)
    path = None if out is None else Path(out).expanduser()

    problems = Problems()
    if path:
        with problems:
            storage.check_format(path)
            check_output(path, overwrite, [one for one in sources if isinstance(one, str | Path)])
    with problems:
        interval = None if every is None else parse_hours(every)
        schedule = plan([one.task for one in models], parse_hours(lead), interval)
    with problems:
        selection = Selection(task, grid, variables, levels, area)
    with problems:
        _check_boundary(grid, boundary)
    with problems:
        era5 = open_era5(*sources, grid=grid if regrid else None)
        frames = Frames(era5, task, grid)
    problems.refuse("The rollout cannot start")

    needed = schedule.initial + [call.lead for call in schedule.calls if boundary]
    starts = Starts(frames, models[0], initial_times(frames, init, needed), members, seed)
    blank = blank_forecast(selection, starts.times, schedule.leads, starts.numbers, era5)
    blank.attrs["model"] = "; ".join(one.description for one in models)
    if boundary:
        blank.attrs["boundary"] = "The rim of the grid was taken from the data at every step."
        blank.attrs["boundary_interior"] = interior(grid)
    if starts.perturbed:
        blank.attrs["perturbations"] = f"Perlin noise with seed {seed}; member 0 has none."
    remedy = "Write less with --every, --variables, --levels or --area"
    storage.check_room(blank.nbytes, path, remedy + ("." if path else ", or pass out=FILE."))
    starts.check(needed)
    if rim(grid).any() and not boundary:
        log.warning(
            "A regional model cannot know what flows in, so errors spread from its edges. "
            "--boundary takes the rim of the grid from the data."
        )

    steps = _steps(models, schedule, starts, selection, boundary, progress)
    if path is None:
        return output.collect(blank, steps)
    output.write(blank, steps, path)
    return storage.open_stored(path)


def _check_boundary(grid: Grid, boundary: bool) -> None:
    if boundary and not rim(grid).any():
        raise WeatherZooError("The model is global, so it has no rim. Leave out --boundary.")
    if boundary and rim(grid).all():
        raise WeatherZooError(f"The grid {grid} is all rim. Leave out --boundary.")


def _steps(
    models: list[Forecaster],
    schedule: Schedule,
    starts: Starts,
    selection: Selection,
    boundary: bool,
    progress: bool,
) -> Iterator[output.Step]:
    positions = {lead: position for position, lead in enumerate(schedule.leads)}
    edge = torch.from_numpy(rim(models[0].grid))

    def feed_rim(batch: Batch, lead: int, state: Tensor) -> Tensor:
        return torch.where(edge.to(state.device), starts.read(batch, lead).to(state.device), state)

    with progress_bar(progress) as bar:
        job = bar.add_task("Forecast", total=len(starts.times) * starts.size * len(schedule.calls))
        for batch in starts.batches():
            times, initial = starts.times_of(batch), partial(starts.initial, batch)
            constrain = partial(feed_rim, batch) if boundary else None
            for lead, state in march(models, schedule, times, initial, constrain):
                if lead in positions:
                    fields = output.split(state, models[0].task, selection)
                    yield output.Step(batch, positions[lead], fields)
                bar.advance(job, len(times) if lead else 0)
