"""Split the download from a Zarr store into resumable parts, and join them into the output."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod

import numpy as np
import xarray as xr
import zarr

from weatherzoo.data.forcings import is_solar
from weatherzoo.data.readers.coordinates import find, levels_of, valid_times
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, Task, by_variable
from weatherzoo.domain.times import HOUR
from weatherzoo.domain.variables import accumulation_hours, canonical_name, ingredients, quantity
from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.output import Output
from weatherzoo.runtime.storage import Arrays, create, is_zarr

PART_BYTES = 2**28
MIN_PART_TIMES = 8  # so that small chunks are requested side by side
TO_GO_ON = "Run the same command again to go on."


def stored_channels(task: Task) -> list[Channel]:
    """List the channels to fetch for a task: its state, and any forcings that are not computed."""
    given = [channel for channel in task.forcing if not is_solar(channel)]
    return [*task.channels, *given]


def plan_parts(
    raw: xr.Dataset, task: Task, times: np.ndarray, grid: Grid
) -> tuple[list[slice], int]:
    """Split `times` into parts, and estimate the size of the download.

    Returns slices into `times`, and the uncompressed bytes of all the chunks that will be read. The
    parts follow the store's chunks in time, and each holds at most `PART_BYTES` on `grid`, or one
    time.
    """
    channels, stored_times, level = stored_channels(task), valid_times(raw), find(raw, "level")
    time_axis = (
        stored_times.dims[0] if stored_times is not None and stored_times.ndim == 1 else None
    )
    fields = {}
    for name, field in raw.data_vars.items():
        has_levels = level is not None and set(level.dims) <= set(field.dims)
        fields[canonical_name(str(name), has_levels)] = field

    def positions_of(times: np.ndarray) -> np.ndarray:
        return (
            np.flatnonzero(np.isin(stored_times.values, times))
            if stored_times is not None
            else np.empty(0)
        )

    download_bytes, times_per_chunk = 0, MIN_PART_TIMES
    derived_from = [
        Channel(name, channel.level)
        for channel in channels
        if channel.variable not in fields
        for name in ingredients(channel.variable)
    ]
    for name, levels in by_variable([*channels, *derived_from, *task.static]).items():
        source = name if name in fields else None
        needed = times[:1] if Channel(name) in task.static else times
        if source is None and (hours := accumulation_hours(name)):  # summed from shorter periods
            source = next((other for other in fields if quantity(other) == quantity(name)), None)
            needed = times[:, None] - HOUR * np.arange(hours)
        if source is None:  # the field is derived from others, which are counted themselves
            continue
        field, wanted = fields[source], {time_axis: positions_of(needed)}
        if level is not None and level.ndim == 1:
            wanted[level.dims[0]] = np.flatnonzero(
                np.isin(levels_of(level), [*filter(None, levels)])
            )
        chunks = dict(zip(field.dims, field.encoding["chunks"], strict=True))
        sizes = dict(field.sizes)
        for dim in wanted.keys() & sizes.keys():
            sizes[dim] = len(np.unique(wanted[dim] // chunks[dim])) * chunks[dim]
        download_bytes += prod(sizes.values()) * np.dtype(field.encoding["dtype"]).itemsize
        times_per_chunk = max(times_per_chunk, chunks.get(time_axis, 1))

    positions = positions_of(times)
    if time_axis is None or len(positions) != len(times):
        positions = np.arange(len(times))
    cuts = [0, *(np.flatnonzero(np.diff(positions // times_per_chunk)) + 1).tolist(), len(times)]
    most_times = max(1, PART_BYTES // (4 * len(channels) * prod(grid.shape)))
    parts = [
        slice(start, min(start + most_times, stop))
        for first, stop in pairwise(cuts)
        for start in range(first, stop, most_times)
    ]
    return parts, download_bytes


def write_part(
    arrays: Arrays, blank: xr.Dataset, channels: Sequence[Channel], part: slice, state: np.ndarray
) -> None:
    """Write `state` (time, channel, latitude, longitude) into `arrays`, at the times `part`.

    `blank` is the output's layout, which says where each level goes.
    """
    for name, levels in by_variable(channels).items():
        maps = state[:, [channels.index(Channel(name, level)) for level in levels]]
        if None in levels:
            arrays[name][part] = maps[:, 0]
        else:  # a level that the variable is not wanted on stays NaN
            arrays[name][part, blank.indexes["level"].get_indexer(levels)] = maps


def publish(output: Output, blank: xr.Dataset, gaps: list[int]) -> None:
    """Give the finished parts the output's name and format, without the times at indices `gaps`."""
    kept = np.delete(np.arange(blank.sizes["time"]), gaps)
    if not len(kept):
        output.discard()
        raise WeatherZooError("The store has no usable data at any time of this period.")
    if is_zarr(output.path) and not gaps:
        output.publish(output.store)
        return
    with create(blank.isel(time=kept), output.draft) as arrays:
        for name, field in blank.items():
            stored = zarr.open_array(output.store / str(name), mode="r")
            rows = kept if "time" in field.dims else np.arange(len(field))
            count = max(1, PART_BYTES // 4 // field[0].nbytes)
            for start in range(0, len(rows), count):
                piece = slice(start, min(start + count, len(rows)))
                arrays[name][piece] = stored.oindex[rows[piece]]
    output.publish(output.draft)
