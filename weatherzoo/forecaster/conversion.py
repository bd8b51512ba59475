"""Conversions between a model's tensors and users' times and labelled data."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from weatherzoo.arguments import Sources, as_list
from weatherzoo.data.assembly.era5 import open_era5
from weatherzoo.data.frames import variables_of
from weatherzoo.data.plausibility import to_era5
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, Task
from weatherzoo.domain.times import Time, epoch_seconds, parse_times
from weatherzoo.errors import WeatherZooError

MAX_SECONDS = 10**11  # the year 5138; in milliseconds, any time after 1973 is more

Times = Tensor | int | Time | Iterable[int] | Iterable[Time]
# Takes a state (batch, channel, latitude, longitude) and its valid times, as datetime64 (batch,).
Intervene = Callable[[Tensor, np.ndarray], Tensor]


def as_seconds(time: Times, batch: int | None = None) -> Tensor:
    """Convert numbers or datetimes to int64 seconds since 1970, of shape (batch,)."""
    if isinstance(time, Tensor):
        if torch.compiler.is_compiling() or time.is_meta:
            return time  # it has no values to check
    elif (values := np.asarray(time)).dtype.kind in "iuf":
        time = torch.tensor(values)
    else:
        time = torch.from_numpy(epoch_seconds(parse_times(values.ravel())))
    batch = time.numel() if batch is None else batch
    if time.numel() not in (1, batch):
        raise WeatherZooError(f"The batch has {batch} states, but time has {time.numel()} values.")
    if not time.float().abs().le(MAX_SECONDS).all():
        raise WeatherZooError(
            f"The time {time.abs().max().item()} cannot be in seconds since 1970. Is it in "
            "nanoseconds or milliseconds? Pass seconds, or the datetimes themselves."
        )
    return time.long().reshape(-1).expand(batch)


def hooked(hook: Intervene, state: Tensor, times: np.ndarray) -> Tensor:
    """Apply a user's `intervene` function to a state, and broadcast its result to the batch."""
    changed = hook(state, times)
    if not isinstance(changed, Tensor) or changed.shape not in (
        state.shape,
        (1, *state.shape[1:]),
        state.shape[1:],
    ):
        got = tuple(changed.shape) if isinstance(changed, Tensor) else type(changed).__name__
        raise WeatherZooError(
            f"intervene must return the state, a tensor of shape {tuple(state.shape)}, not {got}."
        )
    return changed.to(state).expand_as(state)


def open_for(task: Task, data: Sources, grid: Grid | None) -> xr.Dataset:
    """Open the variables that a task needs, regridded to `grid` if one is given."""
    return open_era5(*as_list(data), grid=grid, needed=variables_of(task))


def as_dataset(fields: Tensor, task: Task, grid: Grid) -> xr.Dataset:
    """Label a tensor ([batch, [frame,]] channel, latitude, longitude) as a Dataset."""
    shape = (len(task.channels), *grid.shape)
    if fields.shape[-3:] != shape or fields.ndim > 5:
        raise WeatherZooError(
            f"Expected the shape ([batch, [frame,]] {', '.join(map(str, shape))}), "
            f"but got {tuple(fields.shape)}."
        )
    leading = ("batch", "frame")[: fields.ndim - 3]
    values = fields.detach().cpu().to(torch.promote_types(fields.dtype, torch.float32)).numpy()
    maps = dict(zip(task.channels, np.moveaxis(values, -3, 0), strict=True))
    blank = np.full_like(values[..., 0, :, :], np.nan)
    dataset = xr.Dataset(coords=grid.coordinates())
    for name in task.surface:
        dataset[name] = (*leading, "latitude", "longitude"), maps[Channel(name)].copy()
    for name in task.upper:
        levels = [maps.get(Channel(name, level), blank) for level in task.levels]
        dataset.coords["level"] = "level", np.array(task.levels, float), {"units": "hPa"}
        dataset[name] = (*leading, "level", "latitude", "longitude"), np.stack(levels, -3)
    return dataset


def in_era5_units(state: Tensor, channels: Sequence[Channel]) -> Tensor:
    """Convert a state (…, channel, latitude, longitude), and copy it only if need be.

    A model of an early release keeps the units that it was trained in.
    """
    units = [to_era5(channel) for channel in channels]
    if all(unit.is_identity for unit in units):
        return state
    scale, offset = state.new_tensor([unit[1:] for unit in units]).T[..., None, None]
    return state * scale + offset
