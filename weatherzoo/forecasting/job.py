"""A rollout from end to end: every check first, then the steps."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from weatherzoo.data.era5 import open_era5
from weatherzoo.data.frames import Frames
from weatherzoo.domain.area import Area
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.selection import Levels, Names, Selection
from weatherzoo.domain.times import Duration, parse_hours
from weatherzoo.domain.variables import DEVIATION, LAND
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.torch_forecaster import Forecaster, TorchForecaster
from weatherzoo.forecasting import output
from weatherzoo.forecasting.layout import add_deviations, add_land, blank_forecast
from weatherzoo.forecasting.provenance import provenance
from weatherzoo.forecasting.rim import interior, rim
from weatherzoo.forecasting.schedule import Schedule, plan
from weatherzoo.forecasting.starts import Batch, Starts, When, initial_times
from weatherzoo.forecasting.stepping import check_deviation, check_team, march
from weatherzoo.runtime import storage
from weatherzoo.runtime.files import check_output
from weatherzoo.runtime.problems import Problems
from weatherzoo.runtime.progress import progress_bar

log = logging.getLogger(__name__)


def rollout(
    model: Forecaster | Sequence[Forecaster],
    data: str | Path | xr.Dataset | Sequence[str | Path | xr.Dataset],
    init: When | None = None,
    *,
    lead: Duration,
    every: Duration | None = None,
    members: int | None = None,
    seed: int = 0,
    deviation: bool = False,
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
    sources = [data] if isinstance(data, str | Path | xr.Dataset) else list(data)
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
    if deviation:
        with problems:
            check_deviation(models)
    with problems:
        era5 = open_era5(*sources, grid=grid if regrid else None)
        frames = Frames(era5, task, grid)
    problems.refuse("The rollout cannot start")

    needed = schedule.initial + [call.lead for call in schedule.calls if boundary]
    starts = Starts(frames, models[0], initial_times(frames, init, needed), members, seed)
    blank = blank_forecast(selection, starts.times, schedule.leads, starts.numbers, era5)
    blank.attrs |= provenance(models)
    if deviation:
        add_deviations(blank)
    if (land := _land(models, era5)) is not None:
        add_land(blank, land[selection.rows][:, selection.columns])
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

    steps = _steps(models, schedule, starts, selection, boundary, deviation, progress)
    if path is None:
        return output.collect(blank, steps)
    output.write(blank, steps, path)
    return storage.open_stored(path)


def _check_boundary(grid: Grid, boundary: bool) -> None:
    if boundary and not rim(grid).any():
        raise WeatherZooError("The model is global, so it has no rim. Leave out --boundary.")
    if boundary and rim(grid).all():
        raise WeatherZooError(f"The grid {grid} is all rim. Leave out --boundary.")


def _land(models: list[Forecaster], data: xr.Dataset) -> np.ndarray | None:
    """The land-sea mask of a model, or else of the data."""
    for model in models:
        if isinstance(model, TorchForecaster) and LAND in model.task.static:
            return model.static[model.task.static.index(LAND)].cpu().numpy()
    return data[LAND].values if LAND in data else None


def _steps(
    models: list[Forecaster],
    schedule: Schedule,
    starts: Starts,
    selection: Selection,
    boundary: bool,
    deviation: bool,
    progress: bool,
) -> Iterator[output.Step]:
    positions = {lead: position for position, lead in enumerate(schedule.leads)}
    task, edge = models[0].task, torch.from_numpy(rim(models[0].grid))

    def feed_rim(batch: Batch, lead: int, state: Tensor) -> Tensor:
        return torch.where(edge.to(state.device), starts.read(batch, lead).to(state.device), state)

    with progress_bar(progress) as bar:
        job = bar.add_task("Forecast", total=len(starts.times) * starts.size * len(schedule.calls))
        for batch in starts.batches():
            times, initial = starts.times_of(batch), partial(starts.initial, batch)
            constrain = partial(feed_rim, batch) if boundary else None
            for lead, state, std in march(models, schedule, times, initial, constrain, deviation):
                if lead in positions:
                    fields = output.split(state, task, selection)
                    if std is not None:
                        std = std.masked_fill(edge.to(std.device), 0) if boundary else std
                        fields = chain(fields, output.split(std, task, selection, DEVIATION))
                    yield output.Step(batch, positions[lead], fields)
                bar.advance(job, len(times) if lead else 0)
