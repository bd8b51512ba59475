"""Cutting a slice out of a Zarr store of ERA5, in a way that survives an interruption."""

import logging
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from pathlib import Path
from typing import TypeVar

import dask.array
import numpy as np
import xarray as xr

from weatherzoo.data.era5 import open_era5
from weatherzoo.data.fetch.download import Draft, plan_parts
from weatherzoo.data.fetch.stores import DEFAULT_RESOLUTION, choose_store, grid_at
from weatherzoo.data.frames import Frames
from weatherzoo.data.readers.containers import open_zarr
from weatherzoo.data.readers.piece import UnreadableError
from weatherzoo.data.regrid import is_finer
from weatherzoo.data.summary import describe_times, names_by_kind
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Task
from weatherzoo.domain.times import HOUR, parse_period
from weatherzoo.domain.variables import STANDARD_LEVELS, long_name
from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.files import check_output
from weatherzoo.runtime.progress import progress_bar
from weatherzoo.runtime.storage import check_format, check_room

log = logging.getLogger(__name__)
Result = TypeVar("Result")

RETRY_SECONDS = (1, 2, 4, 8, 16)
_PAPERS = {"surface": "msl u10 v10 t2m", "upper-air": "z q t u v", "static": "lsm slt z_surface"}


@dataclass(frozen=True)
class Needs:
    """A task in which a list may be None: the papers' fields, as far as the store has them."""

    step_hours: int = 6
    surface: tuple[str, ...] | None = None
    upper: tuple[str, ...] | None = None
    levels: tuple[float, ...] | None = None
    static: tuple[str, ...] | None = None
    frames: int = 1


def fetch(
    needs: Needs,
    period: str,
    out: Path,
    *,
    grid: Grid | None = None,
    source: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write the times of `START/END` that are whole steps after its start, in canonical form.

    Without `source`, a public store is chosen. A store that is finer than `grid` is regridded.
    """
    check_format(out)
    check_output(out, overwrite, [source] if source else [])
    start, end = parse_period(period)
    step = needs.step_hours * HOUR
    times = start + step * np.arange(1 - needs.frames, (end - start) // step + 1)
    if source is None:
        grid = grid or grid_at(DEFAULT_RESOLUTION)
        source = choose_store(grid, times, needs.levels or ())
    patiently = partial(_with_retries, remote="://" in source)

    raw = patiently(partial(_open, source))
    data = open_era5(raw)
    task = _settle(needs, data)
    if grid and not is_finer(Grid.of(data), grid):
        log.warning("The store is coarser than %s, so its own grid is kept.", grid)
        grid = None
    frames = Frames(data, task, grid, regrid=True)
    frames.require(times)
    if "time" in raw.indexes and times[0] in raw.indexes["time"]:
        # A store may repeat its static fields in time, and be empty at its start.
        first = open_era5(raw.sel(time=times[:1]))
    else:
        first = data
    statics = Frames(first, task, grid, regrid=True)
    statics.require_static()

    blank = _blank(data, task, frames.grid, times)
    batches, download = plan_parts(
        raw, task, times, 4 * len(task.channels) * prod(frames.grid.shape)
    )
    log.info("From %s: %s, on %s.", source, describe_times(times), frames.grid)
    log.info(
        "The download is %s before compression, and the output %s.",
        _size(download),
        _size(blank.nbytes),
    )
    draft = Draft(out, [source, str(task), str(frames.grid), describe_times(times), len(batches)])
    copies = 1 if out.suffix.lower() == ".zarr" else 2
    needed = blank.nbytes * (copies - draft.done / len(batches))
    check_room(int(needed), out, "Ask for a shorter period or a coarser grid.")
    if draft.done:
        log.info("Continuing an earlier download, after %d of %d parts.", draft.done, len(batches))
    else:
        patiently(partial(_check_ends, data, task, times))
        draft.begin(blank, dict(zip(task.static, patiently(statics.static), strict=True)))

    try:
        with progress_bar() as bar:
            job = bar.add_task("Fetching", total=len(batches), completed=draft.done)
            for batch in batches[draft.done :]:
                draft.add(task, batch, patiently(partial(frames.read, times[batch])))
                bar.advance(job)
    except UnreadableError as error:
        raise WeatherZooError(f"{error}\nRun the same command again to continue.") from error
    except WeatherZooError:
        shutil.rmtree(draft.folder)  # the store's own fault, which another try would meet again
        raise
    draft.finish(blank)


def _with_retries(action: Callable[[], Result], remote: bool) -> Result:
    for seconds in RETRY_SECONDS if remote else ():
        try:
            return action()
        except UnreadableError as error:
            if isinstance(error.__cause__, FileNotFoundError):
                raise
            log.warning("%s Trying again in %g s.", str(error).rstrip(".") + ".", seconds)
            time.sleep(seconds)
    return action()


def _open(source: str) -> xr.Dataset:
    try:
        raw = open_zarr(source if "://" in source else str(Path(source).expanduser()))
    except UnreadableError as error:
        raise UnreadableError(f"{source}: {error}") from error.__cause__
    raw.encoding["source"] = source
    return raw


def _settle(needs: Needs, data: xr.Dataset) -> Task:
    held = names_by_kind(data)
    usual = {
        kind: tuple(name for name in map(long_name, names.split()) if name in held[kind])
        for kind, names in _PAPERS.items()
    }
    if not (usual["surface"] or usual["upper-air"]):
        usual |= {kind: tuple(held[kind]) for kind in ("surface", "upper-air")}
    surface = usual["surface"] if needs.surface is None else needs.surface
    static = usual["static"] if needs.static is None else needs.static
    upper = needs.upper
    if upper is None:
        upper = () if needs.levels == () else usual["upper-air"]
    if not (surface or upper):
        raise WeatherZooError("There is nothing to fetch: no surface or upper-air variable.")
    present = data.level.values.tolist() if "level" in data.dims else []
    standard = [level for level in present if level in STANDARD_LEVELS]
    levels = needs.levels or standard or present or STANDARD_LEVELS
    levels = tuple(map(float, levels)) if upper else ()
    return Task(needs.step_hours, surface, upper, levels, static, needs.frames)


def _check_ends(data: xr.Dataset, task: Task, times: np.ndarray) -> None:
    """A store's time axis may run past its data, so look at both ends before the long part."""
    one = replace(task, surface=task.surface[:1], upper=() if task.surface else task.upper[:1])
    try:
        Frames(data, replace(one, levels=task.levels[:1])).read(times[[0, -1]])
    except UnreadableError:
        raise
    except WeatherZooError as error:
        raise WeatherZooError(
            f"The store has no usable data for part of this period. {error}"
        ) from error


def _blank(data: xr.Dataset, task: Task, grid: Grid, times: np.ndarray) -> xr.Dataset:
    axes: dict = {"time": times, "level": task.levels} if task.upper else {"time": times}
    axes |= {"latitude": grid.latitude, "longitude": grid.longitude}
    coords = {axis: (axis, np.array(labels), data[axis].attrs) for axis, labels in axes.items()}
    fields = {}
    for name in (*task.surface, *task.upper, *task.static):
        shape = [len(axes[str(dim)]) for dim in data[name].dims]
        values = dask.array.empty(shape, dtype=np.float32, chunks=-1)
        fields[name] = (data[name].dims, values, data[name].attrs)
    return xr.Dataset(fields, coords, data.attrs)


def _size(count: int) -> str:
    unit = int(np.clip(np.log10(max(count, 1)) // 3, 1, 4))
    return f"{count / 1000**unit:,.1f} {'kMGT'[unit - 1]}B"
