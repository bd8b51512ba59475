"""Making a climatology: the mean of a period by hour of the day and day of the year."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from pathlib import Path

import dask.array
import numpy as np
import pandas as pd
import xarray as xr

from weatherzoo import __version__
from weatherzoo.data.frames import Frames
from weatherzoo.data.summary import describe_times
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.selection import Levels, Names, Selection
from weatherzoo.domain.times import parse_period
from weatherzoo.errors import WeatherZooError
from weatherzoo.evaluation.forecasts import fields_of
from weatherzoo.evaluation.reference import frames_of
from weatherzoo.runtime import storage
from weatherzoo.runtime.files import atomic_output
from weatherzoo.runtime.progress import progress_bar

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
DAYS = 366
REACH = 30  # days to each side, over which the weights of the running mean fall to 0
SUM_VALUES = 2**26  # levels are summed together up to this
READ_VALUES = 2**22


def write_climatology(
    data: xr.Dataset,
    path: Path,
    period: str | None = None,
    variables: Names | None = None,
    levels: Levels | None = None,
) -> None:
    """Average canonical data. A period that leaves part of the year bare gets no annual cycle."""
    if not (task := fields_of(data)).channels or "number" in data.dims:
        raise WeatherZooError("A climatology needs fields that change in time, and no members.")
    selection = Selection(task, Grid.of(data), variables, levels)
    levels_of: dict[str, Sequence[float | None]] = {
        name: selection.levels if name in selection.upper else [None]
        for name in selection.variables
    }
    times = data.time.values
    for name, wanted in levels_of.items():
        times = np.intersect1d(times, frames_of(data, name, wanted).times)
    start, end = parse_period(period) if period else data.time.values[[0, -1]]
    chosen = pd.DatetimeIndex(times[(times >= start) & (times <= end)])
    if chosen.empty:
        raise WeatherZooError(f"The period is empty: the data has {describe_times(times)}.")
    by_hour = {hour: chosen[chosen.hour == hour] for hour in np.unique(chosen.hour)}

    apart = np.abs(np.subtract.outer(np.arange(DAYS), np.arange(DAYS)))
    window = np.maximum(1 - np.minimum(apart, DAYS - apart) / REACH, 0)
    if not all(window[:, one.day_of_year.unique() - 1].any(1).all() for one in by_hour.values()):
        log.info("The period does not span a year, so the climatology is its mean for each hour.")
        window = np.ones((1, 1))
    blank = _blank(data, selection, list(by_hour), len(window))
    blank.attrs["period"] = describe_times(chosen.values)
    storage.check_room(blank.nbytes, path, "Write less with --variables or --levels.")

    room = max(1, SUM_VALUES // (len(window) * prod(selection.grid.shape)))
    with (
        atomic_output(path) as draft,
        storage.create(blank, draft) as arrays,
        progress_bar() as bar,
    ):
        job = bar.add_task("Averaging", total=len(chosen) * sum(map(len, levels_of.values())))
        for name, wanted in levels_of.items():
            for first in range(0, len(wanted), room):
                frames = frames_of(data, name, wanted[first : first + room])
                for at, hourly in enumerate(by_hour.values()):
                    mean = _running_mean(frames, hourly, window, partial(bar.advance, job))
                    mean = mean if len(window) > 1 else mean[0]
                    if name in selection.upper:
                        arrays[name][at, ..., first : first + room, :, :] = mean
                    else:
                        arrays[name][at] = mean[..., 0, :, :]


def _running_mean(
    frames: Frames, times: pd.DatetimeIndex, window: np.ndarray, advance: Callable[[int], None]
) -> np.ndarray:
    """(day, level, latitude, longitude), where `window` weights each day's data for each day."""
    shape = len(frames.task.channels), *frames.grid.shape
    days = (times.day_of_year.to_numpy() - 1) % len(window)
    sums = np.zeros((len(window), *shape))
    room = max(1, READ_VALUES // prod(shape))
    for first in range(0, len(times), room):
        block = frames.read(times.values[first : first + room])
        for day, maps in zip(days[first : first + room], block, strict=True):
            sums[day] += maps
        advance(len(block) * shape[0])
    weights = window / (window @ np.bincount(days, minlength=len(window)))[:, None]
    for row in range(shape[1]):  # in place, since a year of 0.25° maps is 3 GB
        sums[:, :, row] = np.tensordot(weights, sums[:, :, row], 1)
    return sums


def _blank(data: xr.Dataset, selection: Selection, hours: list[int], days: int) -> xr.Dataset:
    coords: dict = {"hour": hours}
    coords |= {"dayofyear": np.arange(1, days + 1)} if days > 1 else {}
    coords |= {"level": data.level.sel(level=selection.levels)} if selection.upper else {}
    coords |= {"latitude": data.latitude, "longitude": data.longitude}
    attrs = {"source": f"weatherzoo {__version__}", "format_version": FORMAT_VERSION}
    blank = xr.Dataset(coords=coords, attrs=attrs | data.attrs)
    for name in selection.variables:
        dims = [dim for dim in coords if dim != "level" or name in selection.upper]
        values = dask.array.empty([blank.sizes[dim] for dim in dims], dtype=np.float32, chunks=-1)
        blank[name] = dims, values, data[name].attrs
    return blank
