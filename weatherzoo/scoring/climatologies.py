"""Make and read climatologies: the usual weather by hour of the day and day of the year."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache, partial, reduce
from math import prod
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from weatherzoo import __version__
from weatherzoo.arguments import Levels, Names, Source, Sources, as_list, as_words, local_path
from weatherzoo.data.assembly.lazy import as_slice, borrow
from weatherzoo.data.forecasts.opening import label_of, open_analyses, open_raw
from weatherzoo.data.forecasts.reference import frames_of, mask_of, open_on_grid
from weatherzoo.data.frames import Frames
from weatherzoo.data.physics.derived import LINEAR
from weatherzoo.data.physics.masks import are_few
from weatherzoo.data.summary import describe_times, holdings
from weatherzoo.data.supply import why_left_out
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.selection import Selection
from weatherzoo.domain.task import Channel, LevelsByVariable, Task, by_variable
from weatherzoo.domain.times import (
    HOUR,
    days_in,
    holds_much_of_one_weather,
    parse_period,
    periods_of,
    within,
)
from weatherzoo.domain.variable_table import SST
from weatherzoo.domain.variables import accumulation_hours, ingredients, long_name
from weatherzoo.errors import WeatherZooError, abridged
from weatherzoo.keywords import checks_keywords
from weatherzoo.migrations import VERSIONS
from weatherzoo.runtime import storage
from weatherzoo.runtime.files import check_output
from weatherzoo.runtime.memory import check_memory, reuse_freed_memory
from weatherzoo.runtime.output import locked_output
from weatherzoo.runtime.progress import progress_bar

log = logging.getLogger(__name__)


DAYS = 366
REACH = 30  # days to each side, over which the weights of the running mean fall to 0
SEASON = 92  # days. A longer period gets a mean for each day of the year that it comes near.
MOST_DAYS_APART = 62  # on average, between a scored day and the days of a single mean
SUM_VALUES = 2**26  # The sums held at once. This decides how many hours and levels go together.
READ_VALUES = 2**22  # The values that are read at once.


@checks_keywords
def climatology(
    data: Sources,
    out: str | Path | None = None,
    *,
    time: str | None = None,
    variables: Names | None = None,
    levels: Levels | None = None,
    regrid: bool = False,
    overwrite: bool = False,
    progress: bool = False,
) -> xr.Dataset:
    """Average a period into the usual weather, for `score(climatology=...)`.

    Args:
        data: Analyses, in any form that `open_era5` takes.
        out: A `.nc` or `.zarr` file to write piece by piece, and then open lazily.
        time: `START/END`, which should be the training period. By default, all the data.
        variables: Only these, such as "z,msl".
        levels: Only these, in hPa.
        regrid: Bring sources on several grids to one.
        overwrite: Replace `out` if it exists.
        progress: Show a progress bar.

    Returns:
        Means in ERA5's units, along (hour, dayofyear, level, latitude, longitude). There are only
        the days of the year near the period, and no `dayofyear` if it lies within one season.
    """
    sources, path = as_list(data), None if out is None else local_path(out)
    if path is not None:
        storage.check_format(path)
        check_output(path, overwrite, sources)
    era5 = open_analyses(sources, variables, regrid)
    if path is not None:
        check_output(path, overwrite, [era5])  # The dataset knows all the files that it reads.
    if not (task := holdings(era5)).channels or "number" in era5.dims:
        raise WeatherZooError("A climatology needs fields that change in time, and no members.")
    selection = Selection(task, Grid.of(era5), variables, levels)
    fields = by_variable(selection.channels)
    readers = {name: frames_of(era5, name, own) for name, own in fields.items()}
    times = _common_times(readers.values(), time)
    hours = np.unique(times.hour)
    days, window = _window([times[times.hour == hour] for hour in hours])

    axes: dict = {"hour": hours}
    axes |= {"dayofyear": days} if len(days) else {}
    axes |= {"level": era5.level.sel(level=selection.levels)} if selection.upper else {}
    axes |= {"latitude": era5.latitude, "longitude": era5.longitude}
    attrs = era5.attrs | {
        "source": f"weatherzoo {__version__}",
        "format_version": VERSIONS["climatology"],
        "period": describe_times(times.values),
        "periods": ", ".join(periods_of(times.values)),
    }
    described = {name: era5[name].attrs for name in fields}
    blank = storage.blank_dataset(axes, described, attrs, selection.upper)
    storage.check_room(blank.nbytes, path, "Write less with --variables or --levels.")

    # The sums of one hour and level are float64, and their means are written as float32.
    sums_per_map = window.shape[1] * prod(selection.grid.shape)
    check_memory(
        12 * sums_per_map + (blank.nbytes if path is None else 0),
        "This climatology",
        "Average one season with --time, or data on a coarser grid.",
    )
    maps_at_once = max(1, SUM_VALUES // sums_per_map)

    has_gaps = cache(lambda name: _has_gaps(era5[name], times[0]))

    def fill(arrays: storage.Arrays) -> None:
        reuse_freed_memory()
        with progress_bar(progress) as bar:
            job = bar.add_task("Averaging", total=len(times) * len(selection.channels))
            for name, group in _groups(fields, max(1, maps_at_once // len(hours))):
                frames = readers[name] if group == fields[name] else frames_of(era5, name, group)
                frames.fix_mask(frames.find_mask(times) if has_gaps(name) else {})
                for first in range(0, len(hours), maps_at_once):
                    some = times[times.hour.isin(hours[first : first + maps_at_once])]
                    means = _running_means(frames, some, window, partial(bar.advance, job))
                    for hour, mean in enumerate(means, first):
                        index: tuple = (hour, slice(None)) if len(days) else (hour,)
                        values = mean if len(days) else mean[0]
                        if name in selection.upper:
                            places = as_slice(np.searchsorted(selection.levels, group))
                            arrays[name][*index, places] = values
                        else:
                            arrays[name][index] = values[..., 0, :, :]

    if path is None:
        arrays = {name: np.full(field.shape, np.nan, np.float32) for name, field in blank.items()}
        fill(arrays)
        return blank.copy(data=arrays)
    with locked_output(path, overwrite) as output:
        output.begin()
        with storage.create(blank, output.draft) as stored:
            fill(stored)
        output.publish(output.draft)
    return storage.open_stored(path)


def _common_times(readers: Collection[Frames], period: str | None) -> pd.DatetimeIndex:
    """List the times within the period at which every field has data."""
    each = [frames.times for frames in readers]
    common, every = reduce(np.intersect1d, each), reduce(np.union1d, each)
    start, end = parse_period(period) if period else every[[0, -1]]
    chosen, offered = (times[(times >= start) & (times <= end)] for times in (common, every))
    if not len(chosen):
        raise WeatherZooError(f"The period is empty: the data has {describe_times(common)}.")
    if len(lacking := np.setdiff1d(offered, chosen)):
        log.warning("Left out, since some fields lack them: %s.", describe_times(lacking))
    return pd.DatetimeIndex(chosen)


def _window(by_hour: list[pd.DatetimeIndex]) -> tuple[np.ndarray, np.ndarray]:
    """Return the days of the year that get a mean, and (mean, day): each day's weight in each.

    A period within one season has no such days, and one mean with the weights (1, 1).
    """
    window = np.maximum(1 - _days_apart(np.arange(DAYS), np.arange(DAYS)) / REACH, 0)
    held = [times.day_of_year.unique() - 1 for times in by_hour]
    is_near = np.all([window[:, days].any(1) for days in held], 0)
    if is_near.sum() <= SEASON + 2 * REACH:
        log.info("The period lies within one season, so the climatology is its mean for each hour.")
        return np.arange(0), np.ones((1, 1))
    if not is_near.all():
        log.info("The climatology covers the %d days of the year near its period.", is_near.sum())
    return 1 + np.flatnonzero(is_near), window[is_near]


def _days_apart(days: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return (day, other): how far apart days of the year lie, the shorter way round the year."""
    apart = np.abs(np.subtract.outer(days, others))
    return np.minimum(apart, DAYS - apart)


def _groups(fields: LevelsByVariable, size: int) -> Iterator[tuple[str, list]]:
    """Yield each variable with up to `size` of its levels at a time."""
    for name, levels in fields.items():
        for first in range(0, len(levels), size):
            yield name, levels[first : first + size]


def _has_gaps(field: xr.DataArray, time: pd.Timestamp) -> bool:
    """Tell whether a variable lacks any value at a time. If it does not, it has no mask."""
    maps = borrow(field.variable.isel(time=field.get_index("time").get_loc(time)))
    return field.name == SST or bool(np.isnan(maps.min()))  # Land may hold a number in the sea's.


def _running_means(
    frames: Frames, times: pd.DatetimeIndex, window: np.ndarray, advance: Callable[[int], None]
) -> Iterator[np.ndarray]:
    """Yield (day, level, latitude, longitude) for each hour of the day, from one pass in order."""
    shape = len(frames.task.channels), *frames.grid.shape
    hours, hour_of = np.unique_inverse(times.hour.to_numpy())
    day_of = (times.day_of_year.to_numpy() - 1) % window.shape[1]
    sums = np.zeros((len(hours), window.shape[1], *shape))
    buffer = np.empty((min(len(times), max(1, READ_VALUES // prod(shape))), *shape), np.float32)
    for first in range(0, len(times), len(buffer)):
        block = times.values[first : first + len(buffer)]
        for at, maps in enumerate(frames.read(block, out=buffer[: len(block)]), first):
            sums[hour_of[at], day_of[at]] += maps
        advance(len(block) * shape[0])
    for hour, own in enumerate(sums):
        counts = np.bincount(day_of[hour_of == hour], minlength=len(own))
        weights = window / (window @ counts)[:, None]
        if len(own) == 1:
            own *= weights.item()
        else:
            for row in range(shape[1]):  # This works in place, since a year at 0.25° takes 3 GB.
                own[: len(window), :, row] = np.tensordot(weights, own[:, :, row], 1)
        yield own[: len(window)]


NEW_YEAR = np.datetime64("2000-01-01", "ns")  # of a leap year, in which every day has a date


class Climatology:
    """Reads a file with an `hour` axis, a `dayofyear` axis or both, on the forecast's grid."""

    def __init__(
        self,
        source: Source,
        grid: Grid,
        regrid: bool,
        needed: Collection[str],
        like: Mapping | None = None,
    ) -> None:
        raw = open_raw(source)
        if raw is None or "time" in raw.dims:
            raise WeatherZooError(
                f"{label_of(source)} is not a climatology, which has the axes hour and dayofyear "
                "in place of time. `weatherzoo climatology` makes one."
            )
        self._hourly, self._daily = "hour" in raw.dims, "dayofyear" in raw.dims
        self._periods = as_words(str(raw.attrs.get("periods", "")))
        # With a date for each day and hour, it opens like any other data.
        hours = raw.hour.variable if self._hourly else 0
        days = raw.dayofyear.variable if self._daily else 1
        dates = xr.Variable((), NEW_YEAR) + ((days - 1) * 24 + hours) * HOUR.astype("m8[ns]")
        raw = raw.drop_vars(["time", "step"], errors="ignore").assign_coords(valid_time=dates)
        # The mean of a wind's speed is not the speed of the mean wind.
        usable = {*LINEAR, *(long_name(str(name)) for name in raw)}
        needed = [name for name in needed if name in usable or not ingredients(name)]
        self._data = open_on_grid([raw], grid, regrid, "climatology", needed, like=like)
        self._frames: dict[Task, Frames] = {}

    def require(self, truth: Frames, valid: np.ndarray) -> None:
        """Refuse a climatology that lacks the variable of `truth` at any of these valid times.

        Call this before `read`.
        """
        channels = truth.task.channels
        name, levels = channels[0].variable, [channel.level for channel in channels]
        hint = ""
        if ingredients(name):
            why = "".join(f" {reason}" for reason in why_left_out(self._data, [name]))
            hint = f" Or make it with {Channel(name)} among its --variables.{why}"
        elif accumulation_hours(name):
            hint = f" For a sum, make it with --variables {Channel(name)}."
        held = holdings(self._data).channels
        if absent := [str(channel) for channel in channels if channel not in held]:
            raise WeatherZooError(
                f"The climatology lacks {', '.join(absent)}. "
                f"Score the rest with --variables and --levels.{hint}"
            )
        frames = self._frames[truth.task] = frames_of(self._data, name, levels, channels[0].units)
        holes = mask_of(frames) & ~mask_of(truth)
        if not all(
            are_few(*pair) for pair in zip(holes, mask_of(truth), strict=True) if pair[0].any()
        ):
            raise WeatherZooError(
                f"The climatology of {Channel(name)} has {holes.sum():,} NaN values where the "
                "truth has none. Make it from the same data as the truth."
            )
        frames.fix_mask(truth.mask)
        if len(lacking := pd.DatetimeIndex(np.setdiff1d(self._dates(valid), frames.times))):
            day = f" on day {lacking[0].day_of_year} of the year" if self._daily else ""
            raise WeatherZooError(
                f"The climatology has nothing for {lacking[0]:%H:%M}{day}, when the forecast is "
                f"valid. Make it from data of the same season, at the same hours.{hint}"
            )

    def refuse_other_season(self, valid: np.ndarray) -> None:
        """Refuse one mean for days of another season, whose seasonal cycle would pass for skill."""
        if self._daily or not (self._periods and len(valid)):
            return
        times = pd.DatetimeIndex(np.unique(valid.astype("M8[D]")))
        apart = _days_apart(times.day_of_year.to_numpy(), self._days_of_year()).mean(1)
        if apart.max() > MOST_DAYS_APART:
            raise WeatherZooError(
                f"The climatology is one mean of {abridged(self._periods, 3)}, which is not the "
                f"season of {times[apart.argmax()]:%Y-%m-%d}: its days lie {apart.max():.0f} days "
                f"away on average, and the limit is {MOST_DAYS_APART}. Make it from a whole year, "
                "or from the same season of other years."
            )

    def refuse_if_it_holds(self, valid: np.ndarray) -> None:
        """Refuse a short climatology that includes the scored days, and so knows their weather."""
        share = within(valid, self._periods).mean() if len(valid) else 0
        if not share:
            return
        days = days_in(self._periods)
        if self._daily:
            days *= min(1, REACH / len(np.unique(self._days_of_year())))
        if holds_much_of_one_weather(days / share):
            raise WeatherZooError(
                f"The climatology is a mean of {abridged(self._periods, 3)}, so it holds much of "
                "the weather that is scored. Make it from the training period alone."
            )

    def read(self, truth: Frames, valid: np.ndarray) -> np.ndarray:
        """Read (time, level, latitude, longitude) of `truth`'s variable, for these valid times."""
        return self._frames[truth.task].read(self._dates(valid))

    def _days_of_year(self) -> np.ndarray:
        """List the day of the year of each day that went into the climatology."""
        spans = (pd.date_range(*parse_period(period), normalize=True) for period in self._periods)
        return np.concatenate([span.day_of_year for span in spans])

    def _dates(self, valid: np.ndarray) -> np.ndarray:
        """Move times to the dates in one leap year under which the climatology has them."""
        times = pd.DatetimeIndex(valid)
        hours = np.zeros(len(times), int)
        if self._daily:
            hours += 24 * (times.day_of_year.to_numpy() - 1)
        if self._hourly:
            hours += times.hour.to_numpy()
        return NEW_YEAR + hours * HOUR
