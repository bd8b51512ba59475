"""The pieces in an xarray dataset: an open one, a netCDF file or a Zarr store."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from weatherzoo.data.lazy import as_slice
from weatherzoo.data.readers.coordinates import (
    NAMES,
    Orientation,
    find,
    levels_of,
    orientation_of,
    valid_times,
)
from weatherzoo.data.readers.stored import AXES, StoredField, canonical_name
from weatherzoo.data.readers.units import unit_of
from weatherzoo.domain.times import format_time, parse_period
from weatherzoo.domain.variables import is_static, lookup
from weatherzoo.errors import WeatherZooError

Guard = Callable[[], AbstractContextManager]  # entered around each read


@dataclass
class _Load:
    variable: xr.Variable
    dims: list[Hashable | None]  # the variable's own for each of AXES
    plane: tuple[Hashable, Hashable]
    versions: list[dict]  # selections along `expver`; each fills the gaps of those before it
    guard: Guard

    def __call__(self, *positions: np.ndarray) -> np.ndarray:
        wanted = {dim: as_slice(at) for dim, at in zip(self.dims, positions, strict=True) if dim}
        maps = self._read(wanted | self.versions[0])
        for version in self.versions[1:]:
            if (gaps := np.isnan(maps)).any():
                maps = np.where(gaps, self._read(wanted | version), maps)
        return maps.reshape(*map(len, positions), *maps.shape[-2:])

    def _read(self, selection: dict) -> np.ndarray:
        part = self.variable.isel(selection)
        with self.guard():
            values = part.values
        return values.transpose(part.get_axis_num([*filter(None, self.dims), *self.plane]))


def labelled_pieces(data: xr.Dataset, source: str, guard: Guard = nullcontext) -> list[StoredField]:
    """Every variable that lies on the grid, and along no axis that we do not know."""
    latitude, longitude = find(data, "latitude"), find(data, "longitude")
    if latitude is None or longitude is None:
        names = ", ".join(map(str, data.variables)) or "nothing"
        raise WeatherZooError(f"it has no latitude and longitude. It holds {names}.")
    if not (latitude.ndim == longitude.ndim == 1 and latitude.dims != longitude.dims):
        raise WeatherZooError("it is not on a latitude-longitude grid. Ask for a regular grid.")
    if empty := [dim for dim in data.indexes if not data[dim].size]:
        raise WeatherZooError(f"its axis '{empty[0]}' is empty.")

    data = _without_padding(data)
    axes = _Axes(data, (latitude.dims[0], longitude.dims[0]))
    orientation = orientation_of(latitude.values, longitude.values)
    pieces: list[StoredField] = []
    notes = list(orientation.changes)
    for name in data.data_vars:
        variable = data.variables[name]
        if not (set(axes.plane) <= set(variable.dims) and variable.dtype.kind in "biuf"):
            continue
        if others := [str(dim) for dim in axes.others(variable) if variable.sizes[dim] != 1]:
            notes.append(f"{name} left out, since it lies along {', '.join(others)}")
        elif variable.size:
            pieces += _pieces(str(name), variable, axes, orientation, source, guard)
    if not pieces:
        found = "; ".join(f"{name} {data[name].dims}" for name in data.data_vars) or "nothing"
        raise WeatherZooError(
            f"it has no maps along time, member and pressure level alone. It holds {found}."
        )
    if len(axes.versions) > 1:
        notes.append("expver 1 taken, and its gaps filled from 5")
    pieces[0].notes += notes
    return pieces


def _without_padding(data: xr.Dataset) -> xr.Dataset:
    """ARCO's time axis runs decades beyond its data. Its attributes say where they end."""
    start = data.attrs.get("valid_time_start")
    stop = data.attrs.get("valid_time_stop_era5t", data.attrs.get("valid_time_stop"))
    if not (start and stop and "time" in data.dims and data.time.dtype.kind == "M"):
        return data
    first, last = parse_period(f"{start}/{stop}")
    inside = np.flatnonzero((data.time.values >= first) & (data.time.values <= last))
    return data.isel(time=as_slice(inside)) if len(inside) else data


class _Axes:
    def __init__(self, data: xr.Dataset, plane: tuple[Hashable, Hashable]) -> None:
        self.plane = plane
        self.time = valid_times(data)
        # One array for each forecast, shared by all variables, since it may be very long.
        self.runs = [] if self.time is None else list(np.atleast_2d(self.time.values))
        if any(np.isnat(times).any() for times in self.runs):
            raise WeatherZooError("its time axis has blanks. It may be half written.")
        self.number, self.level = find(data, "number"), find(data, "level")
        if self.number is None and "number" in data.dims:
            self.number = data["number"].variable
        if self.number is not None and self.number.dtype.kind not in "iuf":
            raise WeatherZooError("its members have names. Number them, from 0.")
        if self.level is None and (bare := [d for d in data.dims if d in NAMES["level"]]):
            raise WeatherZooError(f"its axis '{bare[0]}' has no values. Give it the pressures.")
        self.versions: list[dict] = [{}]
        expver = find(data, "expver")
        if expver is not None and "expver" in data.dims:
            self.versions = [{"expver": at} for at in np.argsort(expver.values.astype(int))]

    def others(self, variable: xr.Variable) -> list[Hashable]:
        axes = (self.time, self.number, self.level)
        known = {*self.plane, *self.versions[0]}.union(*(a.dims for a in axes if a is not None))
        return [dim for dim in variable.dims if dim not in known]


def _applies(axis: xr.Variable | None, variable: xr.Variable) -> bool:
    return axis is not None and set(axis.dims) <= set(variable.dims)


def _pieces(
    name: str,
    variable: xr.Variable,
    axes: _Axes,
    orientation: Orientation,
    source: str,
    guard: Guard,
) -> Iterator[StoredField]:
    known = lookup(name)
    units = str(variable.attrs.get("units", ""))
    encoding = variable.encoding
    unused = axes.others(variable)
    labels: dict[str, np.ndarray] = {}
    dims: dict[str, Hashable] = {}

    if axes.level is not None and _applies(axes.level, variable):
        if known is None or known.kind == "upper":
            labels["level"] = levels_of(axes.level)
            dims |= dict(zip(["level"], axes.level.dims, strict=False))
        elif axes.level.size > 1:
            raise WeatherZooError(f"'{name}' has levels, but {known.name} is a surface field.")
        else:
            unused += axes.level.dims
    canonical = canonical_name(name, "level" in labels)
    static = is_static(canonical)
    if axes.number is not None and _applies(axes.number, variable):
        if static:
            unused += axes.number.dims
        else:
            labels["number"] = np.atleast_1d(axes.number.values)
            dims |= dict(zip(["number"], axes.number.dims, strict=False))

    def cut(selection: dict, part: str = "") -> StoredField:
        stored = variable.isel(dict.fromkeys(unused, 0) | selection)
        versions = axes.versions if "expver" in stored.dims else [{}]
        load = _Load(stored, [dims.get(axis) for axis in AXES], axes.plane, versions, guard)
        piece = StoredField(
            canonical, source, labels, orientation, load, units, unit_of(name, units)
        )
        piece.packing = abs(float(encoding.get("scale_factor", 0)))
        piece.coverage, piece.part = encoding.get("coverage"), part
        piece.notes += [f"{name} read as {canonical}"] if name != canonical else []
        return piece

    time = axes.time
    time_dims = [] if time is None else [dim for dim in time.dims if dim in variable.dims]
    if static:
        yield cut(dict.fromkeys(time_dims, 0))
        if known is not None and known.kind == "upper" and time_dims:
            # Old CDS files drop a lone pressure level. Such a `z` shows itself by changing.
            yield cut(dict.fromkeys(time_dims, -1), f"last time; '{name}' has no level there")
    elif time is None or not _applies(time, variable):
        if known is not None or "level" in labels or time_dims:
            raise WeatherZooError(f"'{name}' has no time. Give it a `time` coordinate.")
        unused += [dims.pop("number")] if "number" in dims else []
        labels.pop("number", None)
        yield cut({})
    else:
        dims |= dict(zip(["time"], time.dims[-1:], strict=False))
        for run, times in enumerate(axes.runs):
            part = f"the forecast from {format_time(times[0])}" if time.ndim == 2 else ""
            piece = cut(dict.fromkeys(time.dims[:-1], run), part)
            yield replace(piece, labels=labels | {"time": times})
