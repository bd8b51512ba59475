"""A download in parts that follow the store's chunks, and what has arrived of it so far."""

import json
import shutil
from collections.abc import Sequence
from itertools import pairwise
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr

from weatherzoo.data.readers.coordinates import find, levels_of, valid_times
from weatherzoo.data.readers.stored import canonical_name
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, Task
from weatherzoo.domain.times import HOUR
from weatherzoo.domain.variable_table import SOLAR
from weatherzoo.domain.variables import accumulation_hours, identify, is_same_variable
from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.files import atomic_output
from weatherzoo.runtime.storage import create

PART_BYTES = 2**28
MIN_PART_TIMES = 8  # so that small chunks are requested side by side


def stored_channels(task: Task) -> list[Channel]:
    """What a file must hold for a task: its state, and the forcings that cannot be computed."""
    given = [one for one in task.forcing if identify(one.variable) is not identify(SOLAR)]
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
    for name in {*(channel.variable for channel in channels), *task.static}:
        source = next((one for one in fields if is_same_variable(one, name)), None)
        needed = times[:1] if name in task.static else times
        if source is None and (hours := accumulation_hours(name)):  # summed from shorter periods
            source = next((one for one in fields if identify(one) is identify(name)), None)
            needed = times[:, None] - HOUR * np.arange(hours)
        if source is None:  # derived from other fields, and left out of the estimate
            continue
        field, wanted = fields[source], {along: positions_of(needed)}
        if level is not None and level.ndim == 1:
            levels = [at for variable, at in channels if variable == name and at]
            wanted[level.dims[0]] = np.flatnonzero(np.isin(levels_of(level), levels))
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


class Draft:
    """A hidden Zarr store beside the output, with a count of its parts and a list of its gaps."""

    def __init__(self, out: Path, request: list) -> None:
        self.out, self.request = out, request
        self.folder = out.with_name(f".{out.name}.fetching")
        self.store, self.record = self.folder / "data.zarr", self.folder / "progress.json"
        saved = json.loads(self.record.read_bytes()) if self.record.exists() else {}
        saved = saved if saved.get("request") == request and self.store.exists() else {}
        self.done: int = saved.get("done", 0)
        self.gaps: list[int] = saved.get("gaps", [])  # positions in time

    def begin(self, blank: xr.Dataset, static: dict[str, np.ndarray]) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        with create(blank, self.store) as arrays:
            for name, values in static.items():
                arrays[name][...] = values

    def add(
        self, channels: Sequence[Channel], part: slice, state: np.ndarray, gaps: list[int]
    ) -> None:
        """`state` is (time, channel, latitude, longitude); `gaps` count from the part's start."""
        group: Any = zarr.open_group(self.store, mode="r+")
        for name in dict.fromkeys(channel.variable for channel in channels):
            own = {level: at for at, (variable, level) in enumerate(channels) if variable == name}
            array = group[name]
            if None in own:
                array[part] = state[:, own[None]]
            else:  # a level that the variable is not wanted on stays NaN
                levels = np.searchsorted(group["level"][:], np.array(list(own)))
                array.oindex[part, levels] = state[:, list(own.values())]
        self.done += 1
        self.gaps += [part.start + gap for gap in gaps]
        with atomic_output(self.record) as record:
            progress = {"request": self.request, "done": self.done, "gaps": self.gaps}
            record.write_text(json.dumps(progress))

    def finish(self, blank: xr.Dataset) -> None:
        kept = np.delete(np.arange(blank.sizes["time"]), self.gaps)
        if not len(kept):
            shutil.rmtree(self.folder)
            raise WeatherZooError("The store has no usable data at any time of this period.")
        with atomic_output(self.out) as output:
            if self.out.suffix.lower() == ".zarr" and not self.gaps:
                self.store.rename(output)
            else:
                self._copy(blank.isel(time=kept), kept, output)
        shutil.rmtree(self.folder)

    def _copy(self, blank: xr.Dataset, kept: np.ndarray, output: Path) -> None:
        with create(blank, output) as arrays:
            for name, field in blank.items():
                stored = zarr.open_array(self.store / str(name), mode="r")
                rows = kept if "time" in field.dims else np.arange(len(field))
                count = max(1, PART_BYTES // 4 // field[0].nbytes)
                for start in range(0, len(rows), count):
                    piece = slice(start, min(start + count, len(rows)))
                    arrays[name][piece] = stored.oindex[rows[piece]]
