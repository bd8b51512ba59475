"""What a forecast is compared with, matched to it by names and coordinates."""

import logging
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
import xarray as xr

from weatherzoo.data.era5 import open_era5
from weatherzoo.data.frames import Frames, missing_fields
from weatherzoo.domain.area import Cut, cut
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, Task
from weatherzoo.errors import WeatherZooError
from weatherzoo.evaluation.forecasts import PathOrDataset

log = logging.getLogger(__name__)


def open_on_grid(
    sources: Sequence[PathOrDataset], grid: Grid, regrid: bool, role: str, needed: Collection[str]
) -> xr.Dataset:
    """The data on the forecast's grid, which may be a box within its own."""
    data = open_era5(*sources, grid=grid if regrid else None)
    if "number" in data.dims:
        log.warning("The %s has several members. Only the first is used.", role)
        data = data.isel(number=0, drop=True)
    box = box_of(Grid.of(data), grid, role)
    data = data.isel(latitude=box.rows, longitude=box.columns)
    return data.assign_coords(latitude=list(grid.latitude), longitude=list(grid.longitude))


def box_of(own: Grid, grid: Grid, role: str) -> Cut:
    """Where the forecast's grid lies within another."""
    corners = grid.latitude[0], grid.longitude[0], grid.latitude[-1], grid.longitude[-1]
    with suppress(WeatherZooError):
        if (box := cut(own, corners)).grid.matches(grid):
            return box
    raise WeatherZooError(
        f"The forecast is on {grid}, but the {role} on {own}. Pass --regrid if they differ in "
        f"spacing, or --area if the {role} covers less."
    )


def holds(data: xr.Dataset, channel: Channel) -> bool:
    name, level = channel
    task = Task(0, (name,)) if level is None else Task(0, upper=(name,), levels=(level,))
    return not missing_fields(data, task)


def shared_levels(
    data: xr.Dataset, name: str, levels: Sequence[float | None]
) -> list[float | None]:
    """Those of a variable's levels that the data has, or can give."""
    return [level for level in levels if holds(data, Channel(name, level))]


def frames_of(data: xr.Dataset, name: str, levels: Sequence[float | None]) -> Frames:
    """A reader of one variable, so that the others' gaps do not matter."""
    aloft = tuple(level for level in levels if level is not None)
    task = Task(0, upper=(name,), levels=aloft) if aloft else Task(0, (name,))
    return Frames(data, task)


def mask_of(frames: Frames) -> np.ndarray:
    """(level, latitude, longitude): where the field is always NaN, as the sea's is on land."""
    nowhere = np.zeros(frames.grid.shape, bool)
    return np.array([nowhere for _ in frames.task.channels])
