"""What each of a dataset's coordinates is, from its name and its CF attributes."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from weatherzoo.data.readers.dates import as_dates, as_durations, has_dates, has_durations
from weatherzoo.data.readers.orientation import as_decimal
from weatherzoo.domain.units import conversion
from weatherzoo.errors import WeatherZooError

# By role, in lower case. Tools add a number to a name that is taken, as in `plev_2` and `time1`.
NAMES = {
    "latitude": ("latitude", "lat"),
    "longitude": ("longitude", "lon"),
    "level": (
        *("level", "pressure_level", "isobaricinhpa", "isobaricinpa", "plev", "lev"),
        *("pressure", "isobaric"),
    ),
    "number": ("number", "member", "realization", "ens", "ensemble"),
    "expver": ("expver",),
    "valid_time": ("valid_time", "datetime"),
    "time": ("time",),
    "step": ("step", "prediction_timedelta", "lead_time", "forecast_period", "forecast_hour"),
    "height": ("height", "heightaboveground", "height_above_ground"),
    "surface": ("surface", "sfc", "meansea", "nominaltop", "entireatmosphere"),
    "projection": ("crs", "spatial_ref"),
}
_ROLES = {name: role for role, names in NAMES.items() for name in names}
_STANDARD_NAMES = {
    "latitude": "latitude",
    "longitude": "longitude",
    "air_pressure": "level",
    "realization": "number",
    "time": "time",
    "forecast_reference_time": "time",
    "forecast_period": "step",
    "height": "height",
}
# GRIB's and CF's other kinds of level, and the words that any level goes by.
_VERTICAL = re.compile(
    "lev|^lv_|layer|hybrid|sigma|theta|isentrop|tropopause|maxwind|potential_?vort|potential_temp"
    "|depth|altitude|height|cloud|isotherm|pressure"
)
_LEAD = re.compile("lead|forecast|fcst|^fh|^time$")

Coordinates = Mapping[Hashable, xr.Variable]


def role_of(name: Hashable, variable: xr.Variable) -> str | None:
    """One of the keys of `NAMES`, "vertical" for any other kind of level, or None if unknown."""
    plain, attrs = _plain(name), variable.attrs
    units, standard = str(attrs.get("units", "")), str(attrs.get("standard_name", ""))
    role = _ROLES.get(plain) or _STANDARD_NAMES.get(standard)
    if has_durations(variable) and _LEAD.search(plain):
        return "step"  # GraphCast's `time` is one, beside its `datetime`
    if role == "level" or (role is None and _in_pascals(units)):
        return "level" if _is_pressure(variable, plain) else "vertical"
    if role:
        return role
    if match := re.fullmatch(r"degrees?_?(n|north|e|east)", units.lower()):
        return "latitude" if match[1][0] == "n" else "longitude"
    if has_dates(variable) or (name in variable.dims and re.search("time|date", plain)):
        return "time"
    if "grid_mapping_name" in attrs:
        return "projection"
    described = f"{plain} {standard} {attrs.get('long_name', '')}".lower()
    upright = attrs.get("axis") == "Z" or "positive" in attrs or units == "K"
    return "vertical" if upright or _VERTICAL.search(described) else None


def named_role(name: Hashable) -> str | None:
    """The role that a name alone suggests."""
    return _ROLES.get(_plain(name))


def _plain(name: Hashable) -> str:
    return re.sub(r"_?\d+$", "", str(name).lower())


def _in_pascals(units: str) -> bool:
    return bool(units and conversion(units, "Pa"))


def _is_pressure(level: xr.Variable, name: str) -> bool:
    meaning = " ".join(str(level.attrs.get(key, "")) for key in ("long_name", "standard_name"))
    if re.search("model|hybrid|sigma|differen|ground|^lv_spdy", f"{name} {meaning}".lower()):
        return False
    if units := str(level.attrs.get("units", "")):
        return _in_pascals(units)
    if level.dtype.kind not in "iuf":
        return False
    if re.search("pressure|isobaric|plev", f"{name} {meaning}".lower()):
        return True
    # With nothing to go by but `level`: model levels are numbered one by one, and sigmas end at 1.
    values = np.sort(level.values.ravel())
    numbered = (np.diff(values[values > 5]) == 1).any() or (len(values) > 1 and values[-1] <= 1)
    return set(meaning.lower().split()) <= {"level", "levels", "lev", "generic"} and not numbered


def by_role(coordinates: Coordinates) -> dict[str | None, dict[Hashable, xr.Variable]]:
    """Within a role, axes come before other coordinates, and usual names before others."""
    roles: dict[str | None, dict[Hashable, xr.Variable]] = {}
    for name, variable in sorted(coordinates.items(), key=lambda item: _rank(*item)):
        roles.setdefault(role_of(name, variable), {})[name] = variable
    return roles


def _rank(name: Hashable, variable: xr.Variable) -> tuple[bool, bool, bool]:
    return variable.ndim == 0, named_role(name) is None, name not in variable.dims


def find(data: xr.Dataset, role: str) -> xr.Variable | None:
    """The dataset's first coordinate with that role."""
    return next(iter(by_role(data.coords.variables).get(role, {}).values()), None)


def levels_of(level: xr.Variable) -> np.ndarray:
    """Pressure levels in hPa, in the file's order."""
    values = as_decimal(np.atleast_1d(level.values))
    unit = conversion(level.attrs.get("units") or ("Pa" if values.max() > 1100 else "hPa"), "Pa")
    assert unit is not None, "role_of has checked the units"
    return (values * unit.scale / 100).round(6)


def valid_times(data: xr.Dataset | Mapping[Any, Coordinates]) -> xr.Variable | None:
    """The time at which each map holds, in a dataset or among the result of `by_role`.

    With two dimensions, the first is that of the initial times.
    """
    roles = by_role(data.coords.variables) if isinstance(data, xr.Dataset) else data
    valid, time, step = (
        next(iter(roles.get(role, {}).items()), None) for role in ("valid_time", "time", "step")
    )
    if (stated := valid or time) is None:
        return None
    times = as_dates(stated[1], stated[0])
    if step and not valid and not _is_valid_already(stated[1], *step, len(roles["time"])):
        times = times + as_durations(step[1])
    if times.ndim > 2:
        raise WeatherZooError(f"its times lie along {times.dims}, which is more than two axes.")
    if step and times.ndim == 2:
        times = times.transpose(..., *step[1].dims, missing_dims="ignore")
    return times


def _is_valid_already(time: xr.Variable, name: Hashable, step: xr.Variable, clocks: int) -> bool:
    """CF's `time` is the valid time, with the step and the initial time beside it as notes.

    CDO calls every time so, hence the step must have cfgrib's or CF's name for it, or the
    initial time must be there as a second clock.
    """
    beside = set(step.dims) <= set(time.dims) and (
        name in ("step", "forecast_period") or clocks > 1
    )
    return beside and time.attrs.get("standard_name") == "time"
