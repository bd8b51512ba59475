"""What a forecast is compared with, matched to it by names and coordinates."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from weatherzoo.data.era5 import open_era5
from weatherzoo.data.frames import Frames, find_masked
from weatherzoo.data.readers.units import conversion
from weatherzoo.data.regrid import box_of
from weatherzoo.domain.area import Cut
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Task
from weatherzoo.domain.variables import short_name
from weatherzoo.errors import WeatherZooError
from weatherzoo.evaluation.forecasts import PathOrDataset

log = logging.getLogger(__name__)


def open_on_grid(
    sources: Sequence[PathOrDataset], grid: Grid, regrid: bool, role: str, needed: Collection[str]
) -> xr.Dataset:
    """The data on the forecast's grid, which may be a box within its own."""
    data = open_era5(*sources, grid=grid if regrid else None, needed=needed)
    if "number" in data.dims:
        log.warning("The %s has several members. Only the first is used.", role)
        data = data.isel(number=0, drop=True)
    box = require_box(Grid.of(data), grid, role)
    data = data.isel(latitude=box.rows, longitude=box.columns)
    return data.assign_coords(latitude=list(grid.latitude), longitude=list(grid.longitude))


def require_box(own: Grid, grid: Grid, role: str) -> Cut:
    """Where the forecast's grid lies within another."""
    if (box := box_of(own, grid)) is None:
        raise WeatherZooError(
            f"The forecast is on {grid}, but the {role} on {own}. Pass --regrid if they differ in "
            f"spacing, or --area if the {role} covers less."
        )
    return box


def frames_of(data: xr.Dataset, name: str, levels: Sequence[float | None]) -> Frames:
    """A reader of one variable, so that the others' gaps do not matter."""
    aloft = tuple(level for level in levels if level is not None)
    task = Task(0, upper=(name,), levels=aloft) if aloft else Task(0, (name,))
    return Frames(data, replace(task, masked=find_masked(data, task)))


def mask_of(frames: Frames) -> np.ndarray:
    """(level, latitude, longitude): where the field is always NaN, as the sea's is on land."""
    nowhere = np.zeros(frames.grid.shape, bool)
    return np.array([frames.mask.get(channel, nowhere) for channel in frames.task.channels])


def check_units(name: str, own: str, other: str, role: str) -> None:
    """Some variables, such as `sst`, keep their file's units, which may differ between files."""
    if any(way and not way.is_identity for way in (conversion(own, other), conversion(other, own))):
        raise WeatherZooError(
            f"The forecast has {short_name(name)} in {own}, but the {role} in {other}. "
            "Convert one of them, or leave it out with --variables."
        )
