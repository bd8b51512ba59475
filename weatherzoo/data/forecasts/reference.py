"""Open what a forecast is compared with, and match it by names and coordinates."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from weatherzoo.arguments import Source, Sources, as_list
from weatherzoo.data.assembly.era5 import assemble
from weatherzoo.data.frames import Frames
from weatherzoo.data.physics.masks import may_lie_below_ground
from weatherzoo.data.physics.regrid import box_of
from weatherzoo.data.readers.gather import OWN_TRUTH, gather
from weatherzoo.data.supply import provide
from weatherzoo.domain.area import Cut
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, Task
from weatherzoo.domain.variables import is_basic
from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.inputs import files_read, has_our_attributes

log = logging.getLogger(__name__)


def open_on_grid(
    sources: Sequence[Source],
    grid: Grid | None,
    regrid: bool,
    role: str,
    needed: Collection[str],
    forecasts: Sequence[Sources] = (),
    like: Mapping | None = None,
) -> xr.Dataset:
    """Open data on a forecast's grid, which may be a box within its own. With no grid, it stays.

    The `forecasts` that it will be compared with are left out, should they lie among it. The
    `needed` variables are summed or derived, as in the forecast whose attributes are `like`.
    `role`, such as "truth", names the data in messages.
    """
    forecasts = as_list(*forecasts)
    # A dataset that a user has built from the truth still names the truth's files.
    stored = [
        source
        for source in forecasts
        if not isinstance(source, xr.Dataset) or has_our_attributes(source.attrs)
    ]
    others = [
        source for source in as_list(*sources) if not any(source is other for other in forecasts)
    ]
    if sources and not others:
        raise WeatherZooError(OWN_TRUTH)
    contents = gather(others, without=[path for path, _ in files_read(stored) if path.exists()])
    data = assemble(contents, grid if regrid else None, needed)
    if "number" in data.dims:
        log.warning("The %s has several members. Only the first is used.", role)
        data = data.isel(number=0, drop=True)
    data = provide(data, needed, like)
    if grid is None:
        return data
    box = require_box(Grid.of(data), grid, role)
    data = data.isel(latitude=box.rows, longitude=box.columns)
    return data.assign_coords(latitude=list(grid.latitude), longitude=list(grid.longitude))


def require_box(own: Grid, grid: Grid, role: str) -> Cut:
    """Find where the forecast's grid lies within the data's `own`, and refuse if it does not."""
    if (box := box_of(own, grid)) is None:
        raise WeatherZooError(
            f"The forecast is on {grid}, but the {role} on {own}. Pass --regrid if they differ in "
            f"spacing, or --area if the {role} covers less."
        )
    return box


def frames_of(
    data: xr.Dataset, name: str, levels: Sequence[float | None], units: str = ""
) -> Frames:
    """Make a reader of one variable, in `units`, so that the others' gaps do not matter."""
    channels = [Channel(name, level, units=units) for level in levels]
    table = [
        replace(channel, masked=not is_basic(name) or may_lie_below_ground(channel))
        for channel in channels
    ]
    return Frames(data, Task(0, tuple(table)))


def mask_of(frames: Frames) -> np.ndarray:
    """Mark the cells (level, latitude, longitude) without values, such as land in the sea's."""
    nowhere = np.zeros(frames.grid.shape, bool)
    return np.array([frames.mask.get(channel, nowhere) for channel in frames.task.channels])
