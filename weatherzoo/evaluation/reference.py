"""What a forecast is compared with, matched to it by names and coordinates."""

import logging
from collections.abc import Sequence
from contextlib import suppress

import xarray as xr

from weatherzoo.data.era5 import open_era5
from weatherzoo.data.frames import Frames
from weatherzoo.data.summary import levels_held
from weatherzoo.domain.area import Cut, cut
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.selection import Selection
from weatherzoo.domain.task import Task
from weatherzoo.errors import WeatherZooError
from weatherzoo.evaluation.forecasts import PathOrDataset

log = logging.getLogger(__name__)

Fields = dict[str, list[float | None]]  # each variable's levels; a surface field's only one is None


def chosen_fields(selection: Selection) -> Fields:
    return {
        name: list(selection.levels) if name in selection.upper else [None]
        for name in selection.variables
    }


def open_on_grid(
    sources: Sequence[PathOrDataset], grid: Grid, regrid: bool, role: str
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


def shared_levels(
    data: xr.Dataset, name: str, levels: Sequence[float | None]
) -> list[float | None]:
    """Those of a variable's levels that the data has."""
    if name not in data or "time" not in data[name].dims:
        return []
    have = levels_held(data[name]).tolist() if "level" in data[name].dims else [None]
    return [level for level in levels if level in have]


def frames_of(data: xr.Dataset, name: str, levels: Sequence[float | None]) -> Frames:
    """A reader of one variable, so that the others' gaps do not matter."""
    aloft = tuple(level for level in levels if level is not None)
    return Frames(data, Task(0, upper=(name,), levels=aloft) if aloft else Task(0, (name,)))
