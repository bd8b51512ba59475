"""Download a slice of a Zarr store of ERA5, in parts that survive an interruption."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import xarray as xr
from rich.filesize import decimal

from weatherzoo.arguments import local_path
from weatherzoo.data.assembly.era5 import open_era5
from weatherzoo.data.fetch.download import (
    TO_GO_ON,
    plan_parts,
    publish,
    stored_channels,
    write_part,
)
from weatherzoo.data.fetch.network import retrying
from weatherzoo.data.fetch.stores import DEFAULT_RESOLUTION, choose_store, grid_at
from weatherzoo.data.frames import ChannelReader, Frames, with_masks
from weatherzoo.data.physics.regrid import is_finer
from weatherzoo.data.readers.containers import open_zarr
from weatherzoo.data.readers.stored import UnreadableError
from weatherzoo.data.summary import describe_times, names_by_kind
from weatherzoo.domain.area import Area, cut
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import AS_IMPORTED, Channel, Task, by_variable
from weatherzoo.domain.times import HOUR, format_time
from weatherzoo.domain.variables import STANDARD_LEVELS
from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.files import check_output
from weatherzoo.runtime.inputs import public_name, public_url
from weatherzoo.runtime.output import RECIPE, Output, has_recipe, locked_output, recipe_of
from weatherzoo.runtime.progress import progress_bar
from weatherzoo.runtime.storage import (
    blank_dataset,
    check_format,
    check_room,
    chunk_files,
    is_zarr,
    lay_out_zarr,
    reopen_zarr,
)

log = logging.getLogger(__name__)

ChooseTask = Callable[[Task, tuple[float, ...]], Task]

# The fields of the two papers, which are fetched unless a model or a config names others.
USUAL = Task.of(
    step_hours=6,
    surface=("msl", "u10", "v10", "t2m"),
    upper="zqtuv",
    levels=STANDARD_LEVELS,
    static=("lsm", "slt", "z_surface"),
)


def fetch_archive(
    choose_task: ChooseTask,
    period: tuple[np.datetime64, np.datetime64],
    out: Path,
    *,
    grid: Grid | None = None,
    area: Area | None = None,
    source: str | None = None,
    skip_gaps: bool = False,
    overwrite: bool = False,
) -> None:
    """Download a period of ERA5 into `out`, with canonical names, units and orientation.

    The times are the period's start and each of the task's steps after it, with any earlier frames
    that the model needs. `choose_task` gets the usual fields and levels that the store has, and
    returns the task to fetch. Without `source`, a public store is chosen. A store that is finer
    than `grid` is regridded. With `skip_gaps`, times without usable data are left out, and not
    refused.
    """
    check_format(out)
    check_output(out, overwrite or has_recipe(out), [source])
    task, (start, end) = choose_task(USUAL, USUAL.levels), period
    step = task.step_hours * HOUR
    times = start + step * np.arange(1 - task.frames, (end - start) // step + 1)
    if source is None:
        grid = grid or grid_at(DEFAULT_RESOLUTION)
        static = [channel for channel in task.static if channel.units != AS_IMPORTED]
        wanted = [*stored_channels(task), *static]
        source = choose_store(grid, times, _levels(wanted), by_variable(wanted))
    with_retries = retrying(_may_pass if "://" in source else lambda _: False)

    raw = with_retries(_open, source)
    data = open_era5(raw)
    task = choose_task(*_on_offer(data))
    if not task.channels:
        raise WeatherZooError("There is nothing to fetch: no surface or upper-air variable.")
    if grid and not is_finer(Grid.of(data), grid):
        log.warning("The store is coarser than %s, so its own grid is kept.", grid)
        grid = None
    grid = cut(grid or Grid.of(data), area).grid
    # The output should serve any model, so it has ERA5's units and the store's own masks.
    table = (replace(channel, units="") for channel in task.table if channel.units != AS_IMPORTED)
    task = with_masks(data, task.with_table(table), grid, regrid=True)
    channels = stored_channels(task)
    frames = ChannelReader(data, channels, grid, regrid=True)
    if skip_gaps and (held := np.isin(times, frames.times)).any():
        _warn_of_gaps(times[~held])
        times = times[held]
    frames.require(times)
    # A store may repeat its static fields in time, and be empty at its start.
    is_timed = "time" in raw.indexes and times[0] in raw.indexes["time"]
    first = open_era5(raw.sel(time=times[:1])) if is_timed and task.static else data
    statics = Frames(first, task, grid, regrid=True, diagnostics=False)
    statics.require_static()

    blank = _blank(data, frames, task.static, times).assign_attrs(fetched_from=public_name(source))
    parts, download = plan_parts(raw, task, times, frames.grid)
    log.info("From %s: %s, on %s.", public_url(source), describe_times(times), frames.grid)
    log.info(
        "The download is %s before compression, and the output %s.",
        *map(decimal, (download, blank.nbytes)),
    )
    deciding = {
        "--source": public_url(source),
        "the fields": [*map(str, [*channels, *task.static])],
        "the grid": str(grid),
    }
    recipe = recipe_of(deciding | {"--time": [describe_times(times), len(parts)]})
    blank.attrs[RECIPE] = recipe

    with locked_output(out, overwrite, to_go_on=TO_GO_ON) as output:
        if output.is_finished(recipe, resume=True):
            return
        check_output(output.store, True, [source])
        # Each finished part is recorded with the indices of its unusable times.
        gaps = output.begin(recipe, resume=True)
        copies = 1 if is_zarr(out) and not skip_gaps else 2
        needed = blank.nbytes * (copies - len(gaps) / len(parts))
        check_room(int(needed), out, "Ask for a shorter period or a coarser grid.")
        if gaps:
            log.info("Continuing an earlier download, after %d of %d parts.", len(gaps), len(parts))
        elif not skip_gaps:
            with_retries(_check_ends, data, channels[0], times)
        lay_out_zarr(blank, output.store)
        arrays, changing = reopen_zarr(blank, output.store), blank[list(by_variable(channels))]
        for channel, values in zip(task.static, with_retries(statics.static), strict=True):
            arrays[channel.variable][...] = values
        with _keeping_parts(output, len(parts)), progress_bar() as bar:
            job = bar.add_task("Fetching", total=len(parts), completed=len(gaps))
            for part in parts:
                if (name := f"times-{part.start}-{part.stop}") not in gaps:
                    state, unusable = with_retries(_read, frames, times[part], skip_gaps)
                    write_part(arrays, blank, channels, part, state)
                    gaps[name] = [part.start + at for at in unusable]
                    output.finish_part(
                        name, chunk_files(changing, output.store, time=part), gaps[name]
                    )
                    bar.advance(job)
        unusable = sorted(chain(*gaps.values()))
        _warn_of_gaps(times[unusable])
        publish(output, blank, unusable)


@contextmanager
def _keeping_parts(output: Output, total: int) -> Iterator[None]:
    """Add to a failed download's error how many parts are kept, and how to continue."""
    try:
        yield
    except WeatherZooError as error:
        kept = f"{len(output.parts())} of {total} parts are kept in {output.folder}"
        skip = "" if isinstance(error, UnreadableError) else ", with --skip-gaps to leave that out"
        raise WeatherZooError(
            f"{error}\n{kept}. Run the same command again to continue{skip}."
        ) from error


def _may_pass(error: BaseException) -> bool:
    """Tell whether a failure to read a store may be temporary: no absent file or refused login."""
    cause = error.__cause__
    is_final = isinstance(cause, FileNotFoundError) or getattr(cause, "status", 0) == 401
    return isinstance(error, UnreadableError) and not is_final


def _read(
    frames: ChannelReader, times: np.ndarray, skip_gaps: bool
) -> tuple[np.ndarray, list[int]]:
    """Read the states (time, channel, latitude, longitude), and list the indices of unusable times.

    With `skip_gaps` an unusable time is filled with NaN, and otherwise it raises an error.
    """
    try:
        return frames.read(times), []
    except WeatherZooError as error:
        if isinstance(error, UnreadableError) or not skip_gaps:
            raise
        if len(times) == 1:
            log.warning("%s", error)
            return np.full((1, len(frames.channels), *frames.grid.shape), np.nan, "f4"), [0]
    states, gaps = zip(*(_read(frames, time[None], True) for time in times), strict=True)
    return np.concatenate(states), [at for at, gap in enumerate(gaps) if gap]


def _warn_of_gaps(times: np.ndarray) -> None:
    if len(times):
        log.warning(
            "Times left out: %d, from %s to %s.", len(times), *map(format_time, times[[0, -1]])
        )


def _open(source: str) -> xr.Dataset:
    """Open a Zarr store lazily. Its errors and its recorded source name it without any login."""
    try:
        raw = open_zarr(source if "://" in source else str(local_path(source)))
    except UnreadableError as error:
        raise UnreadableError(f"{public_url(source)}: {error}") from error.__cause__
    raw.encoding["source"] = public_url(source)
    return raw


def _on_offer(data: xr.Dataset) -> tuple[Task, tuple[float, ...]]:
    """Return the task and the levels that a store offers for fetching.

    They are the usual fields and levels that it has or, if it has none of those, all its own.
    """
    held = names_by_kind(data)
    surface = tuple(name for name in USUAL.surface if name in held["surface"])
    upper = tuple(name for name in USUAL.upper if name in held["upper-air"])
    if not (surface or upper):
        surface, upper = tuple(held["surface"]), tuple(held["upper-air"])
    present = tuple(map(float, data.level.values)) if "level" in data.dims else ()
    levels = tuple(level for level in present if level in USUAL.levels) or present
    static = [name for name in by_variable(USUAL.static) if name in held["static"]]
    return Task.of(USUAL.step_hours, surface, upper, levels, static), levels


def _check_ends(data: xr.Dataset, channel: Channel, times: np.ndarray) -> None:
    """Read one channel at the first and the last time, to refuse a bad period before the long work.

    A store's time axis may run past the end of its data.
    """
    try:
        ChannelReader(data, [channel], Grid.of(data)).read(times[[0, -1]])
    except UnreadableError:
        raise
    except WeatherZooError as error:
        raise WeatherZooError(
            f"The store has no usable data for part of this period. {error}"
        ) from error


def _levels(channels: Iterable[Channel]) -> tuple[float, ...]:
    return tuple(sorted({channel.level for channel in channels if channel.level is not None}))


def _blank(
    data: xr.Dataset, frames: ChannelReader, static: Collection[Channel], times: np.ndarray
) -> xr.Dataset:
    """Lay out the output: a dataset with its coordinates, variables and units, but no values."""
    labels: dict = {"time": times, "level": _levels(frames.channels)}
    labels |= {"latitude": frames.grid.latitude, "longitude": frames.grid.longitude}
    axes = {
        dim: (dim, np.array(values), data[dim].attrs)
        for dim, values in labels.items()
        if len(values)
    }
    declared = frames.units | {channel.variable: channel.units for channel in static}
    fields = {name: {"units": unit} if unit else {} for name, unit in declared.items()}
    upper = {channel.variable for channel in frames.channels if channel.level is not None}
    return blank_dataset(axes, fields, data.attrs, upper, by_variable(static))
