"""Work out where and when a dataset's variable lies. No axis or scalar coordinate is ignored."""

from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xarray as xr

from weatherzoo.data.readers.coordinates import Coordinates, Times, levels_of, named_role, times_of
from weatherzoo.data.readers.orientation import orientation_of
from weatherzoo.data.readers.stored import UnsupportedError
from weatherzoo.domain.units import conversion
from weatherzoo.domain.variable_table import VARIABLES
from weatherzoo.domain.variables import lookup
from weatherzoo.errors import WeatherZooError

TIME_ROLES = ("valid_time", "time", "start", "step")
# cfgrib's and CDO's words for fields at the ground, at sea level, or at a height in their name.
_NEAR_SURFACE = {"surface", "meansea", "heightaboveground"}


class Placement(NamedTuple):
    """The level at which a variable lies, and any warning about how that was decided."""

    name: str  # the variable's, or that of its kind at a height: `u` at 10 m is the 10 m wind
    level: xr.Variable | None = None
    warning: str = ""


class Axes:
    """The coordinates that apply to a dataset's variables with these dimensions."""

    def __init__(
        self,
        sizes: Mapping[Hashable, int],
        roles: Mapping[str | None, Coordinates],
        bare: set,
        decoded: dict,
        attrs: Mapping,
    ) -> None:
        """Work out a variable's time, member, level and map axes from its coordinates.

        `roles` has all the dataset's coordinates. Those in `bare` are axes without values.

        `decoded` holds the dataset's time axes, so that each is decoded once. `attrs` are its
        global attributes.
        """
        self.sizes, self._bare, self._decoded, self._attrs = sizes, bare, decoded, attrs
        self.roles = {
            role: own
            for role, found in roles.items()
            if (
                own := {
                    name: coordinate
                    for name, coordinate in found.items()
                    if set(coordinate.dims) <= sizes.keys()
                }
            )
        }
        latitude, longitude = self._first("latitude"), self._first("longitude")
        if latitude is None or longitude is None:
            # Beside maps, a series or a zonal mean is no mistake.
            kind = (
                UnsupportedError if {"latitude", "longitude"} <= roles.keys() else WeatherZooError
            )
            raise kind("it has no latitude and longitude.")
        if not (latitude.ndim == longitude.ndim == 1 and latitude.dims != longitude.dims):
            raise WeatherZooError("it is not on a latitude-longitude grid. Ask for a regular grid.")
        if empty := [dim for dim, size in sizes.items() if not size]:
            raise WeatherZooError(f"its axis '{empty[0]}' is empty.")
        self.plane = latitude.dims[0], longitude.dims[0]
        if set(self.plane) & bare:
            raise WeatherZooError("it has no latitude and longitude values.")
        self.orientation = orientation_of(latitude.values, longitude.values)

        self.time_dims = _dims(self.roles, *TIME_ROLES)
        self._timeless = bool(_dims(roles, *TIME_ROLES)) and not self.time_dims
        members = self.roles.get("number", {}).items()
        # GenCast's members are its samples. Others call each time a sample.
        self.number = next(
            (
                coordinate
                for name, coordinate in members
                if name != "sample" or name not in self.time_dims
            ),
            None,
        )
        if self.number is not None and self.number.dtype.kind not in "iuf":
            raise WeatherZooError("its members have names. Number them, from 0.")
        self.versions: list[dict] = [{}]
        if "expver" in sizes and "expver" not in bare:
            numbers = self.roles["expver"]["expver"].values.astype(int)
            self.versions = [{"expver": at} for at in np.argsort(numbers)]

    def _first(self, role: str) -> xr.Variable | None:
        return next(iter(self.roles.get(role, {}).values()), None)

    @cached_property
    def times(self) -> Times | None:
        """The variables' times, or None if they lack the dataset's time axis."""
        if (key := frozenset(self.time_dims)) not in self._decoded:
            self._decoded[key] = None if self._timeless else times_of(self.roles, self._attrs)
        times = self._decoded[key]
        if times is not None and np.isnat(times.valid.values).any():
            raise WeatherZooError("its time axis has blanks. It may be half written.")
        return times

    @cached_property
    def levels(self) -> dict[int, np.ndarray]:
        """Each pressure coordinate's values in hPa, by the coordinate's identity."""
        found = self.roles.get("level", {}).values()
        return {id(level): levels_of(level) for level in found if level.ndim < 2}

    @property
    def is_aloft(self) -> bool:
        """Whether a pressure level, if only a scalar, may be that of these variables."""
        return "level" in self.roles and not self.heights

    @property
    def has_level_axis(self) -> bool:
        """Whether these variables lie along an axis of pressure levels."""
        return any(level.dims for level in self.roles.get("level", {}).values())

    @property
    def height(self) -> float | None:
        """The one height above the ground that an axis or a scalar gives, in metres, if any."""
        found = list(self._own("height").values())
        return _metres(found[0]) if len(found) == 1 and found[0].size == 1 else None

    @cached_property
    def heights(self) -> list[float]:
        """The variables' heights in metres, one for each vertical axis of their own.

        NaN stands for an axis of any other kind of level.
        """
        own = (
            coordinate for coordinate in self._own("vertical", "height").values() if coordinate.dims
        )
        return [_metres(coordinate) if coordinate.size == 1 else np.nan for coordinate in own]

    def _own(self, *roles: str | None) -> dict[Hashable, xr.Variable]:
        """List this variable's coordinates that have these roles, without labels of known axes."""
        known = {*self.plane, *_dims(self.roles, *TIME_ROLES, "number", "level", "expver")}
        return {
            name: coordinate
            for role in roles
            for name, coordinate in self.roles.get(role, {}).items()
            if name in coordinate.dims or known.isdisjoint(coordinate.dims)
        }

    def place(self, name: str, variable: xr.Variable, alone: bool) -> Placement:
        """Find a variable's level. `alone` says that the dataset has no variable that is known."""
        known = lookup(name)
        levels = {
            axis: coordinate
            for axis, coordinate in self.roles.get("level", {}).items()
            if coordinate.ndim < 2
        }
        moving = [
            axis
            for axis, coordinate in levels.items()
            if {*coordinate.dims} & {*self.plane, *self.time_dims}
        ]
        levels = {axis: coordinate for axis, coordinate in levels.items() if axis not in moving}
        others = self._own("vertical", "height")
        for axis, coordinate in (levels | others).items():
            if axis in self._bare and (named_role(axis) == "level" or coordinate.size == 1):
                raise WeatherZooError(f"its axis '{axis}' has no values. Give it the pressures.")
        if (
            known
            and known.is_accumulated
            and any(coordinate.size > 1 for coordinate in levels.values())
        ):
            known = None  # another quantity of the same name
        if known is not None and known.kind != "upper":
            self._check_surface(name, known.height, levels | others)
            return Placement(name)
        axes = [level for level in levels.values() if level.dims]
        if axes and not any(coordinate.dims for coordinate in others.values()):
            return Placement(name, axes[0])  # so any scalar level is another variable's
        if moving:
            raise UnsupportedError(f"its level '{moving[0]}' differs from map to map.")

        # The kind of level that cfgrib or CDO noted on the variable itself, if any.
        stated = str(variable.attrs.get("GRIB_typeOfLevel", variable.attrs.get("level_type", "")))
        on_axes = {axis: coordinate for axis, coordinate in others.items() if coordinate.dims}
        isobaric = stated.lower().startswith(("isobaric", "pressure"))
        if levels and not on_axes and stated.lower() not in _NEAR_SURFACE:
            if isobaric or (not stated and (known or alone)):
                rivals = {} if isobaric else self._own("vertical")
                return Placement(name, self._scalar_level(name, variable, levels, rivals))
            if not stated:
                warning = (
                    f"it is not known whether {_describe(levels)} is the level of '{name}', which "
                    "is read as a surface field. If it is, make that level an axis (expand_dims)."
                )
                return Placement(name, None, warning)
        return self._place_without_level(name, on_axes or others, stated)

    def _check_surface(self, name: str, height: float | None, levels: Coordinates) -> None:
        """Refuse a surface field whose own axes contradict the height that its name gives."""
        for axis, coordinate in levels.items():
            if coordinate.size > 1:
                raise WeatherZooError(f"'{name}' has levels ({axis}), but is a surface field.")
            at = _metres(coordinate) if axis in self.roles.get("height", {}) else None
            if coordinate.dims and height and at and at != height:
                raise UnsupportedError(f"'{name}' is at {at:g} m, and not at {height:g} m.")

    def _scalar_level(
        self, name: str, variable: xr.Variable, levels: Coordinates, rivals: Coordinates
    ) -> xr.Variable:
        """Choose a variable's level among scalar coordinates.

        A scalar belongs to the whole dataset, unless the variable lists only some as its own.
        """
        found = {**levels, **rivals}
        if len({coordinate.values.item() for coordinate in found.values()}) > 1:
            listed = variable.attrs.get("coordinates") or variable.encoding.get("coordinates")
            found = {
                axis: coordinate
                for axis, coordinate in found.items()
                if axis in str(listed).split()
            }
            if len(found) != 1 or not found.keys() <= levels.keys():
                choices = _describe({**levels, **rivals})
                raise UnsupportedError(f"it does not say which level '{name}' is at: {choices}.")
        return next(iter(found.values()))

    def _place_without_level(self, name: str, others: Coordinates, stated: str) -> Placement:
        """Place a field at the surface or at a height, or refuse it if it lies elsewhere.

        `others` are its vertical coordinates, and `stated` is the kind of level in its attributes.
        """
        for axis, coordinate in others.items():
            if coordinate.size > 1:
                kind = WeatherZooError if named_role(axis) == "level" else UnsupportedError
                meaning = coordinate.attrs.get("long_name", axis)
                raise kind(
                    f"its levels ({meaning}) are not pressures. Use data on pressure levels."
                )
        if (known := lookup(name)) is None or not known.is_basic:
            warning = f"'{name}' is read as a surface field, beside {_describe(others)}."
            return Placement(name, None, warning if others else "")

        heights = {
            axis: coordinate
            for axis, coordinate in others.items()
            if axis in self.roles.get("height", {})
        }
        at_ground = stated.lower() == "surface" or "surface" in self.roles
        if known.name == "geopotential" and not any(
            coordinate.dims for coordinate in heights.values()
        ):
            # The orography, unless something says otherwise. A scalar height is the 2 m fields'.
            others, heights = (
                {a: coordinate for a, coordinate in others.items() if a not in heights},
                {},
            )
        if len(heights) == len(others) == 1 and not at_ground:
            at = _metres(*heights.values())
            for other in VARIABLES:
                if other.height == at and other.name == f"{at:g}m_{known.name}":
                    return Placement(other.name)
        if stated.lower() == "surface" and not any(
            coordinate.dims for coordinate in others.values()
        ):
            return Placement(name)
        numbers = {
            axis: coordinate
            for axis, coordinate in self._own(None).items()
            if coordinate.dtype.kind in "iuf"
        }
        if where := _describe({**others, **self._single(numbers)}) or stated:
            raise UnsupportedError(
                f"its levels ({where}) are not pressures, or do not say so. Use data with a "
                "coordinate of pressure levels."
            )
        return Placement(name)

    def _single(self, coordinates: Coordinates) -> dict[Hashable, xr.Variable]:
        """Select the coordinates that have exactly one value."""
        return {
            name: coordinate
            for name, coordinate in coordinates.items()
            if coordinate.size == 1 and name not in self._bare
        }

    @cached_property
    def unknown(self) -> str:
        """A description of the coordinates that have one value and no known role."""
        return _describe(self._single(self._own(None)))


def _dims(roles: Mapping[str | None, Coordinates], *wanted: str) -> set[Hashable]:
    """The dimensions of all the coordinates with the wanted roles."""
    return {
        dim
        for role in wanted
        for coordinate in roles.get(role, {}).values()
        for dim in coordinate.dims
    }


def _metres(height: xr.Variable) -> float:
    """The one value of a coordinate in metres, or NaN if it is no height."""
    unit = conversion(str(height.attrs.get("units", "m")), "m")
    if unit is None or height.dtype.kind not in "iuf":
        return np.nan
    return float(height.values.item()) * unit.scale


def _describe(coordinates: Coordinates) -> str:
    """Coordinates with their first values, such as `height = 2 m`, for a message."""
    return ", ".join(
        f"{name} = {coordinate.values.ravel()[0]} {coordinate.attrs.get('units', '')}".rstrip()
        for name, coordinate in coordinates.items()
    )
