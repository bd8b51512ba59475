"""Read differences, such as increments and tendencies, onto a model's grid.

A difference needs no time and has no physical limits, and a unit's offset does not apply to it.
"""

import re
from collections.abc import Hashable, Iterator

import numpy as np
import xarray as xr

from weatherzoo.arguments import Source
from weatherzoo.data.physics.regrid import box_of, regridder
from weatherzoo.data.readers.containers import open_container
from weatherzoo.data.readers.coordinates import find, levels_of
from weatherzoo.data.readers.orientation import orientation_of
from weatherzoo.data.readers.sources import find_sources
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, Task, parse_channel
from weatherzoo.domain.units import conversion, unit_of
from weatherzoo.domain.variables import accumulation_hours, is_static, is_upper
from weatherzoo.errors import Problems, WeatherZooError, abridged

MAX_DEGREES = 10  # the root mean square of a map in °C or °F; over that, it is no difference
_PLANE = ("latitude", "longitude")
_IN_A_DAY = {"day": 1, "d": 1, "hour": 24, "hr": 24, "h": 24, "s": 86_400}
_RATE = re.compile(r"(.*?)(?: *(?:/|per ) *(day|d|hour|hr|h|s)|[ .]+(day|d|hour|hr|h|s)[*^]*-1)")


def open_difference(source: Source | xr.DataArray) -> xr.Dataset:
    """Open one netCDF file or Zarr store as it is stored, with no renaming or conversion."""
    if isinstance(source, xr.DataArray) and source.name:
        return source.to_dataset()
    if isinstance(source, xr.Dataset):
        return source
    if isinstance(source, xr.DataArray):
        raise WeatherZooError("The field needs a variable's name, as from .rename('t850').")
    first, *others = find_sources(source)
    if others or first.kind == "grib":
        raise WeatherZooError("It must be one netCDF file or Zarr store.")
    return open_container(first)


def difference_maps(
    data: xr.Dataset, task: Task, grid: Grid, regrid: bool = False, per_day: bool = False
) -> xr.DataArray:
    """Arrange a dataset of differences as the channels of a task, on the model's grid.

    The result is float32 (…, channel, latitude, longitude) in the task's units, and 0 where nothing
    is given. The data's other axes come first. With `per_day`, rates such as K s-1 are converted to
    the change in one day.
    """
    latitude, longitude = find(data, "latitude"), find(data, "longitude")
    if latitude is None or longitude is None or not latitude.ndim == longitude.ndim == 1:
        raise WeatherZooError("It needs the coordinates latitude and longitude.")
    plane, layout = (*latitude.dims, *longitude.dims), orientation_of(latitude.data, longitude.data)
    fields, problems = dict[Channel, xr.Variable](), Problems()
    for name, variable in data.data_vars.variables.items():
        is_map = set(plane) & set(variable.dims) and not re.search("bounds|bnds", str(name))
        if is_static(str(name)) or not is_map:
            continue
        with problems:
            # A field that depends on latitude alone is the same all round.
            whole = variable.set_dims(variable.sizes | {dim: data.sizes[dim] for dim in plane})
            for channel, maps in _by_channel(str(name), whole, find(data, "level"), task):
                if channel in fields:
                    raise WeatherZooError(f"It has {channel} twice.")
                maps = maps.transpose(..., *plane)[..., layout.rows, :][..., layout.columns]
                scale = _scale(str(name), variable, maps.values, channel, per_day)
                values = _on_grid(scale * maps.values, layout.grid, grid, channel, regrid)
                fields[channel] = xr.Variable((*maps.dims[:-2], *_PLANE), values)
    problems.refuse("It does not fit the model")
    if not fields:
        raise WeatherZooError(f"It has none of the model's fields: {abridged(task.names)}.")
    sizes = {dim: size for field in fields.values() for dim, size in field.sizes.items()}
    leading: dict[Hashable, int] = {dim: sizes[dim] for dim in sizes if dim not in _PLANE}
    result = np.zeros((*leading.values(), len(task.channels), *grid.shape), np.float32)
    for channel, field in fields.items():
        result[..., task.channels.index(channel), :, :] = field.set_dims(
            leading | dict(zip(_PLANE, grid.shape, strict=True))
        ).values
    return xr.DataArray(result, dims=(*leading, "channel", *_PLANE))


def _by_channel(
    name: str, variable: xr.Variable, level: xr.Variable | None, task: Task
) -> Iterator[tuple[Channel, xr.Variable]]:
    """Split a variable into the task's channels, and return each channel with its maps.

    Levels that the model lacks are ignored, but a variable is refused if all of its non-zero values
    lie at such levels.
    """
    named = Channel(name) if name in task.surface else parse_channel(name, task.upper)
    maps_of = {named: variable}
    if named.level is None and level is not None:
        aloft = [Channel(named.variable, float(hpa)) for hpa in levels_of(level)]
        if level.dims and level.dims[0] in variable.dims:
            maps_of = {
                channel: variable.isel({level.dims[0]: index})
                for index, channel in enumerate(aloft)
            }
        elif not level.dims and (named.variable in task.upper or is_upper(named.variable)):
            maps_of = {aloft[0]: variable}
    used = {channel: maps_of[channel] for channel in task.channels if channel in maps_of}
    if not any(map(_has_effect, used.values())) and any(map(_has_effect, maps_of.values())):
        if named.variable in (channel.variable for channel in task.forcing):
            raise WeatherZooError(f"{name} is a forcing of the model. Change it in the data.")
        given = abridged(channel for channel, maps in maps_of.items() if _has_effect(maps))
        advice = (
            "Give it a level" if named in maps_of and named.variable in task.upper else "Drop it"
        )
        raise WeatherZooError(f"The model has no {given}, only {abridged(task.names)}. {advice}.")
    return iter(used.items())


def _has_effect(maps: xr.Variable) -> bool:
    """Tell whether any value is neither zero nor NaN."""
    return bool(np.nan_to_num(maps.values).any())


def _scale(
    name: str, variable: xr.Variable, values: np.ndarray, channel: Channel, per_day: bool
) -> float:
    """Return the factor from a variable's units to a channel's. Offsets, as of °C, are ignored."""
    declared, wanted = str(variable.attrs.get("units", "")).strip(), channel.units
    if not (declared and wanted):
        # Without stated units, a name such as `gh` still says that the values are in metres.
        return unit_of(name.rstrip("0123456789_") if channel.level else name, "").scale
    readings = [(declared, wanted, 1)]
    if per_day:
        readings.append((declared, f"{wanted} s-1", _IN_A_DAY["s"]))
        if rate := _RATE.fullmatch(declared):
            readings.append((rate[1], wanted, _IN_A_DAY[rate[2] or rate[3]]))
    for given, target, count in readings:
        if unit := conversion(given, target, accumulation_hours(channel.variable)):
            if unit.offset and np.sqrt(np.nanmean(np.square(values))) > MAX_DEGREES:
                raise WeatherZooError(
                    f"{name} is in {declared}, and looks more like a temperature than a change of "
                    "one. Give it in K."
                )
            return count * unit.scale
    raise WeatherZooError(f"{name} is in '{declared}', which cannot be converted to '{wanted}'.")


def _on_grid(maps: np.ndarray, own: Grid, grid: Grid, channel: Channel, regrid: bool) -> np.ndarray:
    """Bring maps from their `own` grid to the model's.

    Maps on a larger grid are cropped, and maps of a box within the model's grid are padded with
    zeros. Any other grid needs `regrid`.
    """
    if box := box_of(own, grid):
        return maps[..., box.rows, :][..., box.columns]
    if box := box_of(grid, own):
        whole = np.zeros((*maps.shape[:-2], *grid.shape), np.float32)
        whole[..., box.rows, box.columns] = maps
        return whole
    if not regrid:
        raise WeatherZooError(f"{channel} is on {own}, but the model on {grid}. Pass --regrid.")
    return regridder(own, grid, channel.variable)(maps)
