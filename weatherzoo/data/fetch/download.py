"""A download in parts that follow the store's chunks, and what has arrived of it so far."""

import json
import shutil
from itertools import pairwise
from math import prod
from pathlib import Path

import numpy as np
import xarray as xr
import zarr

from weatherzoo.data.readers.coordinates import find, levels_of, valid_times
from weatherzoo.data.readers.piece import canonical_name
from weatherzoo.domain.task import Task
from weatherzoo.runtime.files import atomic_output
from weatherzoo.runtime.storage import create

BATCH_BYTES = 2**28
MIN_BATCH_TIMES = 8  # so that small chunks are requested side by side


def plan_parts(
    raw: xr.Dataset, task: Task, times: np.ndarray, frame_bytes: int
) -> tuple[list[slice], int]:
    """Runs of `times` that keep to the store's chunks, and the bytes in all the chunks needed."""
    wanted: dict = {}
    stored, level = valid_times(raw), find(raw, "level")
    if stored is not None and stored.ndim == 1:
        wanted[stored.dims[0]] = np.flatnonzero(np.isin(stored.values, times))
    along = next(iter(wanted), None)
    if level is not None and level.ndim == 1:
        wanted[level.dims[0]] = np.flatnonzero(np.isin(levels_of(level), task.levels))

    download, span = 0, MIN_BATCH_TIMES
    for name, field in raw.data_vars.items():
        name = canonical_name(str(name), level is not None and set(level.dims) <= set(field.dims))
        if name not in (*task.surface, *task.upper, *task.static):
            continue
        chunks = dict(zip(field.dims, field.encoding["chunks"], strict=True))
        sizes = dict(field.sizes)
        for dim in wanted.keys() & sizes.keys():
            positions = wanted[dim][:1] if name in task.static else wanted[dim]
            sizes[dim] = len(np.unique(positions // chunks[dim])) * chunks[dim]
        download += prod(sizes.values()) * np.dtype(field.encoding["dtype"]).itemsize
        span = max(span, chunks.get(along, 1))

    positions = wanted[along] if len(wanted.get(along, ())) == len(times) else np.arange(len(times))
    cuts = [0, *(np.flatnonzero(np.diff(positions // span)) + 1).tolist(), len(times)]
    most = max(1, BATCH_BYTES // frame_bytes)
    batches = [
        slice(start, min(start + most, stop))
        for first, stop in pairwise(cuts)
        for start in range(first, stop, most)
    ]
    return batches, download


class Draft:
    """A hidden Zarr store beside the output, and a count of its parts."""

    def __init__(self, out: Path, request: list) -> None:
        self.out, self.request = out, request
        self.folder = out.with_name(f".{out.name}.fetching")
        self.store, self.record = self.folder / "data.zarr", self.folder / "progress.json"
        saved = json.loads(self.record.read_bytes()) if self.record.exists() else {}
        self.done = saved["done"] if saved.get("request") == request and self.store.exists() else 0

    def begin(self, blank: xr.Dataset, static: dict[str, np.ndarray]) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        with create(blank, self.store) as arrays:
            for name, values in static.items():
                arrays[name][...] = values

    def add(self, task: Task, batch: slice, state: np.ndarray) -> None:
        names = np.array([channel.variable for channel in task.channels])
        for name in (*task.surface, *task.upper):
            maps = state[:, names == name]
            array = zarr.open_array(self.store / name, mode="r+")
            array[batch] = maps if name in task.upper else maps[:, 0]
        self.done += 1
        with atomic_output(self.record) as record:
            record.write_text(json.dumps({"request": self.request, "done": self.done}))

    def finish(self, blank: xr.Dataset) -> None:
        with atomic_output(self.out) as output:
            if self.out.suffix.lower() == ".zarr":
                self.store.rename(output)
            else:
                with create(blank, output) as arrays:
                    for name, field in blank.items():
                        stored = zarr.open_array(self.store / str(name), mode="r")
                        count = max(1, BATCH_BYTES // 4 // field[0].nbytes)
                        for start in range(0, len(field), count):
                            arrays[name][start : start + count] = stored[start : start + count]
        shutil.rmtree(self.folder)
