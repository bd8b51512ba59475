"""Find the role of each of a dataset's coordinates, from its name and its CF attributes."""

import re
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import xarray as xr

from weatherzoo.data.readers.dates import as_dates, as_durations, has_dates, has_durations
from weatherzoo.data.readers.orientation import as_decimal
from weatherzoo.domain.times import LEAD
from weatherzoo.domain.units import conversion
from weatherzoo.domain.variables import are_model_levels
from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.inputs import has_our_attributes

# By role, in lower case. Tools add a number to a name that is taken, as in `plev_2` and `time1`.
NAMES = {
    "latitude": ("latitude", "lat"),
    "longitude": ("longitude", "lon"),
    "level": (
        *("level", "pressure_level", "isobaricinhpa", "isobaricinpa", "plev", "lev"),
        *("pressure", "isobaric"),
    ),
    "number": ("number", "member", "realization", "ens", "ensemble", "ensemble_member", "sample"),
    "expver": ("expver",),
    "valid_time": ("valid_time", "datetime"),
    "time": ("time",),
    "start": (
        *("init", "init_time", "initial_time", "initialization_time", "base_time"),
        *("forecast_reference_time", "forecast_initial_time", "reference_time", "reftime"),
    ),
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
    "forecast_reference_time": "start",
    "forecast_period": "step",
    "height": "height",
}
# GRIB's and CF's other kinds of level, and the words that any level goes by.
_VERTICAL = re.compile(
    "lev|^lv_|layer|hybrid|sigma|theta|isentrop|tropopause|maxwind|potential_?vort|potential_temp"
    "|depth|altitude|height|cloud|isotherm|pressure"
)
_LEAD = re.compile("lead|forecast|fcst|timedelta|^fh|^time$")

Coordinates = Mapping[Hashable, xr.Variable]


def role_of(name: Hashable, variable: xr.Variable) -> str | None:
    """Identify a coordinate: a key of `NAMES`, "vertical" for other levels, or None."""
    plain, attrs = _plain(name), variable.attrs
    units, standard = str(attrs.get("units", "")), str(attrs.get("standard_name", ""))
    role = _ROLES.get(plain) or _STANDARD_NAMES.get(standard)
    if has_durations(variable) and _LEAD.search(plain):
        return "step"  # GraphCast's `time` is one, beside its `datetime`
    if role == "time" and standard == "forecast_reference_time":
        return "start"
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
    """A name in lower case, without the number that tools add to a name that is taken."""
    return re.sub(r"_?\d+$", "", str(name).lower())


def _in_pascals(units: str) -> bool:
    return bool(units and conversion(units, "Pa"))


def _is_pressure(level: xr.Variable, name: str) -> bool:
    """Whether a vertical coordinate holds pressures, and not model or sigma levels."""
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
    numbered = numbered or are_model_levels(values)
    return set(meaning.lower().split()) <= {"level", "levels", "lev", "generic"} and not numbered


def by_role(coordinates: Coordinates) -> dict[str | None, dict[Hashable, xr.Variable]]:
    """Group coordinates by role. In each group, axes come first, and usual names before others."""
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


@dataclass
class Times:
    """When each map holds and, if that is known, when its forecast began. Both have one shape."""

    valid: xr.Variable
    start: xr.Variable | None
    is_forecast: bool | None = None  # None if the axes' names do not tell

    def __post_init__(self) -> None:
        # Made once, since a store's variables share them, and there may be a million.
        self.flat_valid = self.valid.values.ravel()
        self.flat_start = None if self.start is None else self.start.values.ravel()


def valid_times(data: xr.Dataset) -> xr.Variable | None:
    """The time at which each of a dataset's maps holds."""
    times = times_of(by_role(data.coords.variables), data.attrs)
    return None if times is None else times.valid


def times_of(roles: Mapping[str | None, Coordinates], attrs: Mapping) -> Times | None:
    """Work out the valid and initial times from the result of `by_role`, or None if it has none.

    `attrs` are the dataset's global attributes.
    """
    found = {role: next(iter(own.items())) for role, own in roles.items() if own}
    if "valid_time" in found:
        for role in {"time", "start"} & found.keys():
            if not has_dates(found[role][1]):  # It only numbers the valid times.
                del found[role]
    valid, time, start = (
        as_dates(found[role][1], found[role][0]) if role in found else None
        for role in ("valid_time", "time", "start")
    )
    axis, step = found.get("step", ("", None))
    if time is not None and valid is None and (start is not None or _is_valid(roles, attrs)):
        valid, time = time, None
    origin = start if start is not None else time
    if step is not None and origin is not None:
        # A forecast that was built from analyses may keep their `valid_time`, which knows no lead.
        knows_leads = valid is not None and {*step.dims} <= {*valid.dims, *origin.dims}
        valid = valid if knows_leads else origin + as_durations(step)
    if valid is None:
        valid, origin = origin, None
    if valid is None:
        return None
    if step is None:
        return _together(valid, _stated_start(attrs) if origin is None else origin)
    if start is None and (has_durations(step) or not {*step.dims} <= {*valid.dims}):
        origin = valid - as_durations(step)
    is_forecast = None if axis in ("step", "time", "forecast_period") or not step.ndim else True
    if axis == LEAD or (axis == "time" and not as_durations(step).values.all()):
        is_forecast = axis == LEAD  # GraphCast's samples of ERA5 count their times from 0
    return _together(valid, origin, is_forecast)


def _together(
    valid: xr.Variable, start: xr.Variable | None, is_forecast: bool | None = None
) -> Times:
    """Give valid and initial times one shape. Initial times that come later are dropped."""
    if start is not None:
        sizes = {**start.sizes, **valid.sizes}
        start, valid = start.set_dims(sizes), valid.set_dims(sizes)
    if valid.ndim > 2:
        raise WeatherZooError(f"its times lie along {valid.dims}, which is more than two axes.")
    if start is not None and not (start.values <= valid.values).all():
        start = None
    return Times(valid, start, is_forecast)


def _stated_start(attrs: Mapping) -> xr.Variable | None:
    """The initial time in a global attribute, where NOAA's archive of AI forecasts has it."""
    for name in NAMES["start"]:
        if isinstance(attrs.get(name), str):
            with suppress(WeatherZooError):
                return as_dates(xr.Variable((), attrs[name]), name)
    return None


def _is_valid(roles: Mapping[str | None, Coordinates], attrs: Mapping) -> bool:
    """Whether `time` is the valid time, as in CF, or the initial time, as in WeatherBench 2."""
    if "step" not in roles:
        return "valid_time" not in roles
    (name, time), (axis, step) = (next(iter(roles[role].items())) for role in ("time", "step"))
    if "valid" in str(time.attrs.get("long_name", "")).lower():
        return True
    if time.attrs.get("standard_name") != "time":
        return False
    if set(step.dims) <= set(time.dims):
        # CDO calls every time so. Hence the step must have cfgrib's or CF's name for it, or the
        # initial time must be there as a second clock.
        return axis in ("step", "forecast_period") or len(roles["time"]) > 1
    if "CDO" in attrs or has_our_attributes(attrs):
        return False
    raise WeatherZooError(
        f"its standard_name says that '{name}' is the valid time, but beside '{axis}' it is "
        "usually the initial time. Rename it valid_time or init_time."
    )
