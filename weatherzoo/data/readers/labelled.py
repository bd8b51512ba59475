"""Find the fields in an xarray dataset, a netCDF file or a Zarr store."""

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from weatherzoo.data.assembly.annotations import holding_of
from weatherzoo.data.assembly.lazy import as_slice
from weatherzoo.data.readers.axes import TIME_ROLES, Axes
from weatherzoo.data.readers.coordinates import by_role, named_role
from weatherzoo.data.readers.dates import as_dates
from weatherzoo.data.readers.header import Header
from weatherzoo.data.readers.names import Names, cdo_name
from weatherzoo.data.readers.periods import stated_periods
from weatherzoo.data.readers.read_ahead import ReadAhead
from weatherzoo.data.readers.stored import Omission, StoredField, UnsupportedError
from weatherzoo.domain.times import LEAD, parse_period
from weatherzoo.domain.variables import (
    accumulation_hours,
    canonical_name,
    is_basic,
    is_static,
    lookup,
)
from weatherzoo.errors import WeatherZooError

VARIABLE_AXES = ("variable", "channel")


@dataclass
class _Load:
    """Reads a variable's maps as (time, member, level, row, column), by positions along those."""

    variable: xr.Variable
    time_dims: tuple[Hashable, ...]  # with two, the times are counted row by row
    dims: list[Hashable | None]  # the variable's own for its members and its levels
    plane: tuple[Hashable, Hashable]
    fixed: dict  # one position along each of its other dimensions
    versions: list[dict]  # selections along `expver`; each fills the gaps of those before it

    def __post_init__(self) -> None:
        self._reader = ReadAhead(self.variable, [*self.time_dims, self.dims[0]])

    def __call__(
        self,
        times: np.ndarray,
        members: np.ndarray,
        levels: np.ndarray,
        rows: slice = slice(None),
        columns: slice = slice(None),
    ) -> np.ndarray:
        others = members, levels
        wanted = {dim: as_slice(at) for dim, at in zip(self.dims, others, strict=True) if dim}
        wanted |= dict(zip(self.plane, (rows, columns), strict=True))
        sizes = [self.variable.sizes[dim] for dim in self.time_dims]
        along = dict(zip(self.time_dims, np.unravel_index(times, sizes or 1), strict=False))
        if len(along) < 2:
            maps = self._merged(wanted | {dim: as_slice(at) for dim, at in along.items()})
            return maps.reshape(len(times), *map(len, others), *maps.shape[-2:])
        # One request for each lead or for each initial time, whichever there are fewer of.
        few, many = sorted(along, key=lambda dim: len(np.unique(along[dim])))
        height, width = (self.variable.sizes[dim] for dim in self.plane)
        plane = len(range(height)[rows]), len(range(width)[columns])
        maps = np.empty((len(times), *map(len, others), *plane))
        for at in np.unique(along[few]).tolist():
            is_here = along[few] == at
            place = {few: slice(at, at + 1), many: as_slice(along[many][is_here])}
            part = self._merged(wanted | place).reshape(-1, *maps.shape[1:])
            if is_here.all():
                return part
            maps[is_here] = part
        return maps

    def _merged(self, wanted: dict) -> np.ndarray:
        """Read the first of the `versions`, and fill its gaps from the others."""
        maps = self._read(wanted | self.versions[0])
        for version in self.versions[1:]:
            if (gaps := np.isnan(maps)).any():
                maps = np.where(gaps, self._read(wanted | version), maps)
        return maps

    def _read(self, selection: dict) -> np.ndarray:
        order = [*self.time_dims, *filter(None, self.dims), *self.plane]
        stored_order = [dim for dim in self.variable.dims if dim in order]
        maps = self._reader.read(self.fixed | selection)
        return maps.transpose([stored_order.index(dim) for dim in order])


def labelled_fields(header: Header, source: str) -> Iterator[StoredField | Omission]:
    """Each variable that may be a map: its fields, or the reason why it is left out."""
    variables = _with_a_variable_for_each_label(_without_padding(header))
    coordinates = {
        name: array
        for name, array in variables.items()
        if name in header.coordinates or _is_unmarked_coordinate(name, array)
        if not (
            is_static(str(name)) and array.ndim == 2
        )  # Our forecasts carry those as coordinates.
    }
    bounds = {
        array.attrs.get("bounds") or array.encoding.get("bounds") for array in coordinates.values()
    }
    maps = {
        str(name): array
        for name, array in variables.items()
        if name not in coordinates and name not in bounds and array.dtype.kind in "biuf"
        if (array.ndim > 1 and not re.search("bounds|bnds", str(name))) or is_basic(str(name))
    }
    if not maps:
        held = ", ".join(map(str, variables)) or "nothing"
        yield Omission(
            "", source, f"it has no latitude and longitude, or no maps. It holds {held}."
        )
    sizes = {dim: size for array in maps.values() for dim, size in array.sizes.items()}
    # An axis may have its values under another of its names, as in lat(latitude).
    labelled = {(named_role(name), *values.dims) for name, values in coordinates.items()}
    bare = {
        dim: xr.Variable(dim, np.arange(size))
        for dim, size in sizes.items()
        if dim not in variables and not (named_role(dim) and (named_role(dim), dim) in labelled)
    }
    roles = by_role(coordinates | bare)
    names, header = Names(maps, header), header._replace(variables=variables)

    axes: dict[tuple, Axes] = {}
    decoded: dict = {}
    for name, variable in maps.items():
        try:
            if variable.dims not in axes:
                axes[variable.dims] = Axes(variable.sizes, roles, set(bare), decoded, header.attrs)
            yield from _fields(name, axes[variable.dims], header, names, source)
        except WeatherZooError as error:
            faulty = not isinstance(error, UnsupportedError)
            yield Omission(cdo_name(name, variable), source, str(error), faulty)


def _is_unmarked_coordinate(name: Hashable, variable: xr.Variable) -> bool:
    """Whether a data variable is really a coordinate. A map called `height` is not."""
    role = named_role(name)
    may_be_2d = role in ("latitude", "longitude", *TIME_ROLES)
    return role is not None and variable.ndim <= (2 if may_be_2d else 1)


def _with_a_variable_for_each_label(
    variables: dict[Hashable, xr.Variable],
) -> dict[Hashable, xr.Variable]:
    """Split the arrays that lie along an axis of variables' names, as Earth2Studio's do."""
    axes = [axis for axis in VARIABLE_AXES if axis in variables and variables[axis].dims == (axis,)]
    if not axes or variables[axes[0]].dtype.kind not in "OSUT":
        return variables
    axis = axes[0]
    labels = [
        label.decode() if isinstance(label, bytes) else str(label)
        for label in variables[axis].values.tolist()
    ]
    arrays = [array for array in variables.values() if axis in array.dims and array.ndim > 2]
    if len(arrays) != 1 or len(set(labels)) < len(labels) or variables.keys() & set(labels):
        return variables
    split = {name: other for name, other in variables.items() if axis not in other.dims}
    for position, label in enumerate(labels):
        split[label] = arrays[0].isel({axis: position})
        if len(labels) > 1:  # The array's attributes, such as units, cannot be every variable's.
            split[label].attrs = {}
    return split


def _without_padding(header: Header) -> dict[Hashable, xr.Variable]:
    """Cut a time axis to the period in the attributes. ARCO's runs decades past its data."""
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
    return {name: array.isel(within, missing_dims="ignore") for name, array in variables.items()}


def _fields(
    stored_name: str, axes: Axes, header: Header, names: Names, source: str
) -> list[StoredField]:
    """Describe one stored variable as a field.

    A `z` without a level gives two fields, its first and its last map. They agree only if it is
    the orography.
    """
    variable, (meant, named_level) = header.variables[stored_name], names.meaning(stored_name, axes)
    if named_level is None:
        usual, level, warning = axes.place(meant, variable, names.are_all_unknown)
    else:
        usual, level, warning = meant, xr.Variable((), named_level), ""
    name = canonical_name(usual, level is not None)
    times = None if is_static(name) else axes.times
    if times is None and not is_static(name):
        if any(coordinate.dims for coordinate in axes.roles.get("step", {}).values()):
            raise WeatherZooError(
                f"'{stored_name}' has leads, but no initial time. Add one, as with "
                ".assign_coords(init_time=numpy.datetime64('2024-01-01T00'))."
            )
        if is_basic(name) or level is not None:
            raise WeatherZooError(f"'{stored_name}' has no time. Give it a `time` coordinate.")

    number = None if times is None else axes.number
    time_dims = () if times is None else times.valid.dims
    dims = [
        None if coordinate is None or not coordinate.dims else coordinate.dims[-1]
        for coordinate in (number, level)
    ]
    understood = {*axes.plane, *axes.versions[0], *time_dims, *dims}
    if times is None:  # a static field may be repeated for each time and member
        understood |= {*axes.time_dims, *(() if axes.number is None else axes.number.dims)}
    if unknown := [
        str(dim) for dim, size in axes.sizes.items() if size > 1 and dim not in understood
    ]:
        raise UnsupportedError(
            f"it has no maps along time, member and pressure level alone, but along "
            f"{', '.join(unknown)} too."
        )

    labels = {}
    if number is not None:
        labels["number"] = np.atleast_1d(number.values)
    if level is not None:
        labels["level"] = np.array([named_level]) if named_level else axes.levels[id(level)]
    fixed = {dim: 0 for dim in variable.dims if dim not in (*axes.plane, *time_dims, *dims)}
    load = _Load(variable, time_dims, dims, axes.plane, fixed, axes.versions)
    field = StoredField(name, source, labels, axes.orientation, load, loads_boxes=True)
    field.declare(stored_name, usual, str(variable.attrs.get("units", "")))
    field.alias = stored_name if meant != cdo_name(stored_name, variable) else ""
    field.packing = abs(float(variable.encoding.get("scale_factor", 0)))
    if (coverage := holding_of(variable).coverage) is not None and LEAD not in coverage.dims:
        field.coverage = coverage
    field.notes += ["expver 1 taken, and its gaps filled from 5"] if len(axes.versions) > 1 else []
    field.warnings += [warning] if warning else []
    if axes.unknown:
        field.warnings.append(f"it is read without regard to {axes.unknown}, which we do not know.")

    if times is None:
        if name != usual and (known := lookup(usual)) and known.kind == "upper" and axes.time_dims:
            # Old CDS files drop a lone pressure level. Such a `z` shows itself by changing in time.
            last = replace(load, fixed=fixed | dict.fromkeys(axes.time_dims, -1))
            part = f"last time; '{stored_name}' has no level there"
            return [field, replace(field, load=last, part=part)]
        return [field]
    ends, field.hours = stated_periods(stored_name, name, axes, header)
    labels["time"] = ends if accumulation_hours(name) else times.flat_valid
    field.starts, field.is_forecast = times.flat_start, times.is_forecast
    return [field]
