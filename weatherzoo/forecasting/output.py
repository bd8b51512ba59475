"""Where a forecast's steps go as they are made: memory, or a file that appears when it is whole."""

from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
from torch import Tensor

from weatherzoo.domain.selection import Selection
from weatherzoo.domain.task import Channel, Task
from weatherzoo.forecasting.layout import LEAD
from weatherzoo.forecasting.starts import Batch
from weatherzoo.forecasting.stepping import NonFiniteError
from weatherzoo.runtime import storage
from weatherzoo.runtime.files import atomic_output


class Step(NamedTuple):
    batch: Batch
    position: int  # along the leads
    fields: Iterable[tuple[str, np.ndarray]]


def split(
    state: Tensor, task: Task, selection: Selection, suffix: str = ""
) -> Iterator[tuple[str, np.ndarray]]:
    """Each selected variable of a state, as (batch, [level,] latitude, longitude)."""
    box, place = state[:, :, selection.rows][..., selection.columns], task.channels.index
    for name in selection.variables:
        if name in selection.upper:
            field = box[:, [place(Channel(name, level)) for level in selection.levels]]
        else:
            field = box[:, place(Channel(name))]
        yield name + suffix, field.cpu().numpy()


def collect(blank: xr.Dataset, steps: Iterable[Step]) -> xr.Dataset:
    arrays = {name: np.empty(field.shape, np.float32) for name, field in blank.items()}
    for step in steps:
        _put(arrays, step, "number" in blank.dims)
    return blank.copy(data=arrays)


def write(blank: xr.Dataset, steps: Iterable[Step], path: Path) -> None:
    with atomic_output(path) as draft:
        times = leads = 0
        try:
            with storage.create(blank, draft) as arrays:
                for step in steps:
                    _put(arrays, step, "number" in blank.dims)
                    times, leads = step.batch.times.stop, max(leads, step.position + 1)
        except NonFiniteError as error:
            kept = _keep(draft, {"time": slice(times), LEAD: slice(leads)}, path, str(error))
            raise NonFiniteError(f"{error} The steps before that are in {kept}.") from None


def _put(arrays: storage.Arrays, step: Step, ensemble: bool) -> None:
    times, members = step.batch
    for name, values in step.fields:
        if ensemble:
            by_time = values.reshape(times.stop - times.start, -1, *values.shape[1:])
            arrays[name][times, step.position, members] = by_time
        else:
            arrays[name][times, step.position] = values


def _keep(draft: Path, reached: dict[str, slice], path: Path, reason: str) -> Path:
    """Copy the part that was reached to a free name that says what it is."""
    names = (f"{path.stem}.incomplete{f'-{n}' if n > 1 else ''}{path.suffix}" for n in count(1))
    kept = next(path.with_name(name) for name in names if not path.with_name(name).exists())
    with storage.open_stored(draft) as whole, atomic_output(kept) as copy:
        part = whole.isel(reached).assign_attrs(incomplete=reason)
        # Coordinates are written with the metadata only if they are in memory.
        blank = part.chunk(-1).assign_coords(part.coords.to_dataset().load().coords)
        with storage.create(blank, copy) as arrays:
            for name, field in part.items():
                for index in np.ndindex(field.shape[: 3 if "number" in part.dims else 2]):
                    arrays[name][index] = field.variable[index].values
    return kept
