"""Making a climatology: the mean of a period by hour of the day and day of the year."""

import logging
from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import prod
from pathlib import Path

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
from weatherzoo.evaluation.forecasts import PathOrDataset, listed, open_analyses
from weatherzoo.evaluation.lazy_forecast import Fields, fields_in, fields_of
from weatherzoo.evaluation.reference import frames_of
from weatherzoo.runtime import storage
from weatherzoo.runtime.files import atomic_output, check_output
from weatherzoo.runtime.progress import progress_bar

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
DAYS = 366
REACH = 30  # days to each side, over which the weights of the running mean fall to 0
SUM_VALUES = 2**26  # the sums held at once, which decides how many levels are averaged together
READ_VALUES = 2**22  # the values read at once


def climatology(
    data: PathOrDataset | Sequence[PathOrDataset],
    out: str | Path | None = None,
    *,
    time: str | None = None,
    variables: Names | None = None,
    levels: Levels | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> xr.Dataset:
    """The usual weather of a period, for `score(climatology=...)`.

    `time` is `START/END`, and should be the training period; by default it is all the data. The
    result is in ERA5's units, along (hour, dayofyear, level, latitude, longitude). A period that
    leaves part of the year uncovered gives no `dayofyear`. With `out`, a .nc or .zarr name, the
    result is written there piece by piece, and returned as a lazy dataset.
    """
    sources, path = listed(data), None if out is None else Path(out).expanduser()
    if path is not None:
        storage.check_format(path)
        check_output(path, overwrite, sources)
    era5 = open_analyses(sources, variables)
    if not (task := fields_of(era5)).channels or "number" in era5.dims:
        raise WeatherZooError("A climatology needs fields that change in time, and no members.")
    selection = Selection(task, Grid.of(era5), variables, levels)
    fields = fields_in(selection.channels)
    times = _common_times(era5, fields, time)
    by_hour = {hour: times[times.hour == hour] for hour in np.unique(times.hour)}
    window = _window(list(by_hour.values()))

    axes: dict = {"hour": list(by_hour)}
    axes |= {"dayofyear": np.arange(1, DAYS + 1)} if len(window) > 1 else {}
    axes |= {"level": era5.level.sel(level=selection.levels)} if selection.upper else {}
    axes |= {"latitude": era5.latitude, "longitude": era5.longitude}
    attrs = era5.attrs | {
        "source": f"weatherzoo {__version__}",
        "format_version": FORMAT_VERSION,
        "period": describe_times(times.values),
    }
    described = {name: era5[name].attrs for name in fields}
    blank = storage.blank_dataset(axes, described, attrs, selection.upper)
    storage.check_room(blank.nbytes, path, "Write less with --variables or --levels.")

    def fill(arrays: storage.Arrays) -> None:
        group_size = max(1, SUM_VALUES // (len(window) * prod(selection.grid.shape)))
        groups = [
            (name, own[first : first + group_size])
            for name, own in fields.items()
            for first in range(0, len(own), group_size)
        ]
        with progress_bar(progress) as bar:
            job = bar.add_task("Averaging", total=len(times) * sum(map(len, fields.values())))
            for name, group in groups:
                frames = frames_of(era5, name, group)
                for at, hourly in enumerate(by_hour.values()):
                    means = _running_mean(frames, hourly, window, partial(bar.advance, job))
                    for level, mean in zip(group, means.swapaxes(0, 1), strict=True):
                        index = () if level is None else (selection.levels.index(level),)
                        days = (slice(None),) if len(window) > 1 else ()
                        arrays[name][at, *days, *index] = mean if days else mean[0]

    if path is None:
        arrays = {name: np.full(field.shape, np.nan, np.float32) for name, field in blank.items()}
        fill(arrays)
        return blank.copy(data=arrays)
    with atomic_output(path) as draft, storage.create(blank, draft) as stored:
        fill(stored)
    return storage.open_stored(path)


def _common_times(data: xr.Dataset, fields: Fields, period: str | None) -> pd.DatetimeIndex:
    """Those within the period at which every field has data."""
    each = [frames_of(data, name, levels).times for name, levels in fields.items()]
    common, every = reduce(np.intersect1d, each), reduce(np.union1d, each)
    start, end = parse_period(period) if period else every[[0, -1]]
    chosen, offered = (times[(times >= start) & (times <= end)] for times in (common, every))
    if not len(chosen):
        raise WeatherZooError(f"The period is empty: the data has {describe_times(common)}.")
    if len(lacking := np.setdiff1d(offered, chosen)):
        log.warning("Left out, since some fields lack them: %s.", describe_times(lacking))
    return pd.DatetimeIndex(chosen)


def _window(by_hour: list[pd.DatetimeIndex]) -> np.ndarray:
    """(day, day): the weight of each day's data in each day's mean. (1, 1) if some day has none."""
    apart = np.abs(np.subtract.outer(np.arange(DAYS), np.arange(DAYS)))
    window = np.maximum(1 - np.minimum(apart, DAYS - apart) / REACH, 0)
    if all(window[:, times.day_of_year.unique() - 1].any(1).all() for times in by_hour):
        return window
    log.info("The period does not span a year, so the climatology is its mean for each hour.")
    return np.ones((1, 1))


def _running_mean(
    frames: Frames, times: pd.DatetimeIndex, window: np.ndarray, advance: Callable[[int], None]
) -> np.ndarray:
    """(day, level, latitude, longitude)."""
    shape = len(frames.task.channels), *frames.grid.shape
    days = (times.day_of_year.to_numpy() - 1) % len(window)
    sums = np.zeros((len(window), *shape))
    block_size = max(1, READ_VALUES // prod(shape))
    for first in range(0, len(times), block_size):
        block = frames.read(times.values[first : first + block_size])
        for day, maps in zip(days[first : first + block_size], block, strict=True):
            sums[day] += maps
        advance(len(block) * shape[0])
    weights = window / (window @ np.bincount(days, minlength=len(window)))[:, None]
    for row in range(shape[1]):  # in place, since a year of 0.25° maps is 3 GB
        sums[:, :, row] = np.tensordot(weights, sums[:, :, row], 1)
    return sums
