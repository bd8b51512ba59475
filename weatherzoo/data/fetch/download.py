"""A download in parts that follow the store's chunks, and how they become one file."""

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
    """What a file must hold for a task: its state, and the forcings that cannot be computed."""
    given = [one for one in task.forcing if not is_solar(one)]
    return [*task.channels, *given]


def plan_parts(
    raw: xr.Dataset, task: Task, times: np.ndarray, grid: Grid
) -> tuple[list[slice], int]:
    """Runs of `times` that keep to the store's chunks, and the bytes in all the chunks needed."""
    channels, stored, level = stored_channels(task), valid_times(raw), find(raw, "level")
    along = stored.dims[0] if stored is not None and stored.ndim == 1 else None
    fields = {}
    for name, field in raw.data_vars.items():
        has_levels = level is not None and set(level.dims) <= set(field.dims)
        fields[canonical_name(str(name), has_levels)] = field

    def positions_of(times: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.isin(stored.values, times)) if stored is not None else np.empty(0)

    download, span = 0, MIN_PART_TIMES
    derived = [one for one in channels if one.variable not in fields]
    parts_of = [Channel(name, one.level) for one in derived for name in ingredients(one.variable)]
    for name, levels in by_variable([*channels, *parts_of, *task.static]).items():
        source = name if name in fields else None
        needed = times[:1] if Channel(name) in task.static else times
        if source is None and (hours := accumulation_hours(name)):  # summed from shorter periods
            source = next((one for one in fields if quantity(one) == quantity(name)), None)
            needed = times[:, None] - HOUR * np.arange(hours)
        if source is None:  # derived from other fields
            continue
        field, wanted = fields[source], {along: positions_of(needed)}
        if level is not None and level.ndim == 1:
            wanted[level.dims[0]] = np.flatnonzero(
                np.isin(levels_of(level), [*filter(None, levels)])
            )
        chunks = dict(zip(field.dims, field.encoding["chunks"], strict=True))
        sizes = dict(field.sizes)
        for dim in wanted.keys() & sizes.keys():
            sizes[dim] = len(np.unique(wanted[dim] // chunks[dim])) * chunks[dim]
        download += prod(sizes.values()) * np.dtype(field.encoding["dtype"]).itemsize
        span = max(span, chunks.get(along, 1))

    if along is None or len(positions := positions_of(times)) != len(times):
        positions = np.arange(len(times))
    cuts = [0, *(np.flatnonzero(np.diff(positions // span)) + 1).tolist(), len(times)]
    most = max(1, PART_BYTES // (4 * len(channels) * prod(grid.shape)))
    parts = [
        slice(start, min(start + most, stop))
        for first, stop in pairwise(cuts)
        for start in range(first, stop, most)
    ]
    return parts, download


def write_part(
    arrays: Arrays, blank: xr.Dataset, channels: Sequence[Channel], part: slice, state: np.ndarray
) -> None:
    """`state` is (time, channel, latitude, longitude)."""
    for name, levels in by_variable(channels).items():
        maps = state[:, [channels.index(Channel(name, level)) for level in levels]]
        if None in levels:
            arrays[name][part] = maps[:, 0]
        else:  # a level that the variable is not wanted on stays NaN
            arrays[name][part, blank.indexes["level"].get_indexer(levels)] = maps


def publish(output: Output, blank: xr.Dataset, gaps: list[int]) -> None:
    """Turn the parts into the result, without the times at the positions `gaps`."""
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
