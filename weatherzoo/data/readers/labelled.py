"""The fields in an xarray dataset, a netCDF file or a Zarr store."""

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from weatherzoo.data.annotations import holding_of
from weatherzoo.data.lazy import as_slice
from weatherzoo.data.readers.axes import TIME_ROLES, Axes
from weatherzoo.data.readers.coordinates import by_role, named_role
from weatherzoo.data.readers.dates import as_dates, as_durations, has_durations
from weatherzoo.data.readers.header import Header
from weatherzoo.data.readers.stored import Omission, StoredField, UnsupportedError
from weatherzoo.domain.times import HOUR, format_time, parse_period
from weatherzoo.domain.variable_table import CDO_NAMES
from weatherzoo.domain.variables import (
    accumulation_hours,
    canonical_name,
    is_basic,
    is_static,
    lookup,
)
from weatherzoo.errors import WeatherZooError


@dataclass
class _Load:
    variable: xr.Variable
    dims: list[Hashable | None]  # the variable's own for each of AXES
    plane: tuple[Hashable, Hashable]
    fixed: dict  # one position along each of its other dimensions
    versions: list[dict]  # selections along `expver`; each fills the gaps of those before it

    def __call__(self, *positions: np.ndarray) -> np.ndarray:
        wanted = {dim: as_slice(at) for dim, at in zip(self.dims, positions, strict=True) if dim}
        maps = self._read(wanted | self.versions[0])
        for version in self.versions[1:]:
            if (gaps := np.isnan(maps)).any():
                maps = np.where(gaps, self._read(wanted | version), maps)
        return maps.reshape(*map(len, positions), *maps.shape[-2:])

    def _read(self, selection: dict) -> np.ndarray:
        part = self.variable.isel(self.fixed | selection)
        return part.values.transpose(part.get_axis_num([*filter(None, self.dims), *self.plane]))


def labelled_fields(header: Header, source: str) -> Iterator[StoredField | Omission]:
    """Each variable that may be a map: its fields, or the reason why it is left out."""
    variables = _without_padding(header)
    coordinates = {
        name: one
        for name, one in variables.items()
        if name in header.coordinates or _is_unmarked_coordinate(name, one)
    }
    bounds = {one.attrs.get("bounds") or one.encoding.get("bounds") for one in coordinates.values()}
    maps = {
        str(name): one
        for name, one in variables.items()
        if name not in coordinates and name not in bounds and one.dtype.kind in "biuf"
        if (one.ndim > 1 and not re.search("bounds|bnds", str(name))) or is_basic(str(name))
    }
    if not maps:
        held = ", ".join(map(str, variables)) or "nothing"
        yield Omission(
            "", source, f"it has no latitude and longitude, or no maps. It holds {held}."
        )
    sizes = {dim: size for one in maps.values() for dim, size in one.sizes.items()}
    bare = {dim: xr.Variable(dim, np.arange(sizes[dim])) for dim in sizes if dim not in variables}
    roles = by_role(coordinates | bare)
    alone = not any(lookup(_usual_name(*item)) for item in maps.items())

    axes: dict[tuple, Axes] = {}
    decoded: dict = {}
    for name, variable in maps.items():
        try:
            if variable.dims not in axes:
                axes[variable.dims] = Axes(variable.sizes, roles, set(bare), decoded)
            yield from list(_fields(name, variable, axes[variable.dims], variables, source, alone))
        except WeatherZooError as error:
            faulty = not isinstance(error, UnsupportedError)
            yield Omission(_usual_name(name, variable), source, str(error), faulty)


def _is_unmarked_coordinate(name: Hashable, variable: xr.Variable) -> bool:
    """Files often store one as data. But a map called `pressure` or `height` is data."""
    role = named_role(name)
    may_be_2d = role in ("latitude", "longitude", *TIME_ROLES)
    return role is not None and variable.ndim <= 1 + may_be_2d


def _usual_name(name: str, variable: xr.Variable) -> str:
    """CDO names a GRIB 1 field by its number, which we know only in ECMWF's table 128."""
    if (usual := CDO_NAMES.get(name.lower())) and str(variable.attrs.get("table", 128)) == "128":
        return usual
    return name


def _without_padding(header: Header) -> dict[Hashable, xr.Variable]:
    """ARCO's time axis runs decades beyond its data. Its attributes say where the data ends."""
    variables, attrs = dict(header.variables), header.attrs
    start = attrs.get("valid_time_start")
    stop = attrs.get("valid_time_stop_era5t", attrs.get("valid_time_stop"))
    if not (start and stop and "time" in variables and variables["time"].dims == ("time",)):
        return variables
    first, last = parse_period(f"{start}/{stop}")
    times = as_dates(variables["time"], "time").values
    if not len(inside := np.flatnonzero((times >= first) & (times <= last))):
        return variables
    within = {"time": as_slice(inside)}
    return {name: one.isel(within, missing_dims="ignore") for name, one in variables.items()}


def _fields(
    stored_name: str, variable: xr.Variable, axes: Axes, variables: dict, source: str, alone: bool
) -> Iterator[StoredField]:
    """One field, or one for each forecast if the times lie along two axes."""
    usual, level, warning = axes.place(_usual_name(stored_name, variable), variable, alone)
    name = canonical_name(usual, level is not None)
    time = None if is_static(name) else axes.time
    if time is None and not is_static(name) and (is_basic(name) or level is not None):
        raise WeatherZooError(f"'{stored_name}' has no time. Give it a `time` coordinate.")

    along = {"time": time, "number": None if time is None else axes.number, "level": level}
    dims = [None if one is None or not one.dims else one.dims[-1] for one in along.values()]
    understood = {*axes.plane, *axes.versions[0], *(time.dims if time is not None else ()), *dims}
    if time is None:  # a static field may be repeated for each time and member
        understood |= {*axes.time_dims, *(() if axes.number is None else axes.number.dims)}
    if unknown := [
        str(dim) for dim, size in axes.sizes.items() if size > 1 and dim not in understood
    ]:
        raise UnsupportedError(
            f"it has no maps along time, member and pressure level alone, but along "
            f"{', '.join(unknown)} too."
        )

    labels = {}
    if (number := along["number"]) is not None:
        labels["number"] = np.atleast_1d(number.values)
    if level is not None:
        labels["level"] = axes.levels[id(level)]
    fixed = {dim: 0 for dim in variable.dims if dim not in (*axes.plane, *dims)}
    load = _Load(variable, dims, axes.plane, fixed, axes.versions)
    field = StoredField(name, source, labels, axes.orientation, load)
    field.declare(stored_name, str(variable.attrs.get("units", "")))
    field.packing = abs(float(variable.encoding.get("scale_factor", 0)))
    field.coverage = holding_of(variable).coverage
    field.notes += ["expver 1 taken, and its gaps filled from 5"] if len(axes.versions) > 1 else []
    field.warnings += [warning] if warning else []
    if axes.unknown:
        field.warnings.append(f"it is read without regard to {axes.unknown}, which we do not know.")

    if time is None:
        yield field
        if name != usual and (known := lookup(usual)) and known.kind == "upper" and axes.time_dims:
            # Old CDS files drop a lone pressure level. Such a `z` shows itself by changing in time.
            last = replace(load, fixed=fixed | dict.fromkeys(axes.time_dims, -1))
            yield replace(field, load=last, part=f"last time; '{stored_name}' has no level there")
        return
    hours = _accumulation_hours(name, variable, time, axes, variables)
    for run, times in enumerate(np.atleast_2d(time.values)):
        one = replace(field, labels=labels | {"time": times})
        if time.ndim == 2:
            one.load = replace(load, fixed=fixed | {time.dims[0]: run})
            one.part = f"the forecast from {format_time(times[0])}"
        one.hours = None if hours is None else np.atleast_2d(hours)[run]
        yield one


def _accumulation_hours(
    name: str, variable: xr.Variable, time: xr.Variable, axes: Axes, variables: dict
) -> np.ndarray | None:
    """The hours that each map sums, where a file shows that they may not be ERA5's one."""
    if accumulation_hours(name) != 1:
        return None
    if (known := holding_of(variable).hours) is not None:  # from an earlier `open_era5`
        return known.reindex(time=time.values.ravel(), fill_value=1).values.reshape(time.shape)

    for clock in (*axes.roles.get("valid_time", {}).values(), *axes.roles.get("time", {}).values()):
        bounds = variables.get(clock.attrs.get("bounds") or clock.encoding.get("bounds"))
        if bounds is not None and bounds.shape == (*time.shape, 2):
            limits = xr.Variable(bounds.dims, bounds.values, clock.attrs | bounds.attrs)
            start, end = np.moveaxis(as_dates(limits, "bounds").values, -1, 0)
            return np.where(end == time.values, np.maximum((end - start) // HOUR, 1), 0)

    for axis, step in axes.roles.get("step", {}).items():
        if axis != "prediction_timedelta" and has_durations(step):
            # ERA5's hourly sums come from forecasts at 06 and 18 UTC. Other forecasts sum from
            # their start or in buckets, and cfgrib does not keep which.
            lead = as_durations(step).set_dims(time.sizes).values
            start = (time.values - lead).astype("datetime64[h]").astype(int) % 12
            hourly = ((start == 6) & (lead <= 18 * HOUR)) | (not lead.any())
            return hourly.astype(int)
    return None
