"""A dataset's axes, whatever they are called and however they run."""

import re
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from weatherzoo.data.lazy import as_slice
from weatherzoo.data.readers.units import find_unit
from weatherzoo.domain.grid import TOLERANCE, Grid
from weatherzoo.errors import WeatherZooError

NAMES = {
    "latitude": ("latitude", "lat"),
    "longitude": ("longitude", "lon"),
    "level": ("level", "pressure_level", "isobaricinhpa", "isobaricinpa", "plev", "lev"),
    "number": ("number", "member", "realization"),
    "expver": ("expver",),
    "valid_time": ("valid_time",),
    "time": ("time",),
    "step": ("step", "prediction_timedelta", "lead_time"),
}


def find(data: xr.Dataset, axis: str) -> xr.Variable | None:
    """The coordinate that goes by one of the axis's names. A dimension comes before a scalar."""
    found = [name for name in data.variables if str(name).lower() in NAMES[axis]]
    return data.variables[max(found, key=lambda name: name in data.dims)] if found else None


class Orientation(NamedTuple):
    """A file's grid in canonical order, and where its rows and columns lie in the file."""

    grid: Grid
    rows: slice | np.ndarray
    columns: slice | np.ndarray
    changes: tuple[str, ...] = ()


def orientation_of(latitude: np.ndarray, longitude: np.ndarray) -> Orientation:
    latitude, longitude = _decimal(latitude), _decimal(longitude)
    distinct = len(np.unique(latitude)) == len(latitude) > 0
    if not (distinct and np.abs(latitude).max() <= 90 + TOLERANCE):
        raise WeatherZooError("its latitudes are not distinct values from -90 to 90.")
    if not (len(longitude) and np.isfinite(longitude).all()):
        raise WeatherZooError("its longitudes are not numbers.")
    rows = np.argsort(-latitude)

    east = np.maximum((longitude + TOLERANCE) % 360 - TOLERANCE, 0).round(8)
    _, columns = np.unique(east.round(3), return_index=True)
    east = east[columns]
    gaps = np.diff(east, prepend=east[-1] - 360)
    if len(gaps) > 1 and gaps.max() > 1.1 * np.sort(gaps)[-2]:
        west = gaps.argmax()  # a box starts where its one wide gap ends
        east = np.append(east[west:], east[:west] + 360).round(8)
        columns = np.roll(columns, -west)

    changes = {
        "latitudes put north to south": (np.diff(rows) != 1).any(),
        "longitudes counted east from 0°": not np.allclose(east, longitude[: len(east)]),
        "repeated longitude dropped": len(east) < len(longitude),
    }
    grid = Grid(tuple(latitude[rows].tolist()), tuple(east.tolist()))
    made = tuple(change for change, happened in changes.items() if happened)
    return Orientation(grid, as_slice(rows), as_slice(columns), made)


def _decimal(values: np.ndarray) -> np.ndarray:
    # By way of text, float32's 0.4 becomes 0.4 and not 0.4000000059.
    exact = values.astype(str) if values.dtype == np.float32 else values
    return exact.astype(np.float64).round(8) + 0.0


def levels_of(level: xr.Variable) -> np.ndarray:
    """Pressure levels in hPa, in the file's order."""
    values = _decimal(np.atleast_1d(level.values))
    declared = str(level.attrs.get("units", ""))
    meaning = f"{level.attrs.get('long_name', '')} {level.attrs.get('standard_name', '')}".strip()
    unit = find_unit("Pa", declared or ("Pa" if values.max() > 1100 else "hPa"))
    if unit is None or any(word in meaning.lower() for word in ("model", "hybrid")):
        raise WeatherZooError(
            f"its levels ({meaning or declared}) are not pressures. Use data on pressure levels."
        )
    return (values * unit.scale / 100).round(6)


def in_utc(data: xr.Dataset) -> xr.Dataset:
    """Without time zones, which a dataset in memory can have, and numpy and files cannot."""
    for name, variable in data.variables.items():
        if _names_time(name) and variable.size and variable.dtype.kind in "MO":
            values = variable.data if variable.ndim == 1 else variable.values.ravel()
            if hasattr(variable.dtype, "tz") or getattr(values[0], "tzinfo", None):
                times = pd.to_datetime(values, utc=True).tz_localize(None).to_numpy()
                naive = xr.Variable(variable.dims, times.reshape(variable.shape), variable.attrs)
                data = data.assign_coords({name: naive})
    return data


def valid_times(data: xr.Dataset) -> xr.Variable | None:
    """The time at which each map holds. With two dimensions, the initial time's is the first."""
    valid, time, step = (find(data, axis) for axis in ("valid_time", "time", "step"))
    if valid is None and time is None:
        named = (dim for dim in data.dims if _names_time(dim))
        time = next((data[dim].variable for dim in named if dim not in NAMES["step"]), None)
    if valid is None and time is not None and _is_renamed_valid_time(time, data):
        valid = time
    times = valid if valid is not None else time
    if times is None:
        return None
    if times.dtype.kind != "M":
        name = times.dims[0] if times.dims else "time"
        raise WeatherZooError(
            f"its time axis '{name}' is not decoded: it holds values like "
            f"{times.values.ravel()[:1].tolist()}, not dates. Give it a units attribute such as "
            "'hours since 1940-01-01' and the standard calendar, or datetime64 values."
        )
    times = times.to_base_variable().astype("datetime64[ns]")
    if step is not None and valid is None:
        times = times + _durations(step)
    if times.ndim > 2:
        raise WeatherZooError(f"its times lie along {times.dims}, which is more than two axes.")
    return times if step is None else times.transpose(..., *step.dims, missing_dims="ignore")


def _names_time(name: Hashable) -> bool:
    return bool(re.search("time|date", str(name).lower()))


def _is_renamed_valid_time(time: xr.Variable, data: xr.Dataset) -> bool:
    """cfgrib's `valid_time` is often renamed to `time`, with its `step` left beside it."""
    beside = "step" in data.variables and set(data.variables["step"].dims) <= set(time.dims)
    return beside and time.attrs.get("standard_name") == "time"


def _durations(step: xr.Variable) -> xr.Variable:
    if step.dtype.kind == "m":
        return step.to_base_variable()
    if "units" not in step.attrs:
        raise WeatherZooError("its forecast steps have no units attribute, such as 'hours'.")
    durations = pd.to_timedelta(step.values.ravel(), unit=step.attrs["units"])
    return xr.Variable(step.dims, durations.to_numpy("timedelta64[ns]").reshape(step.shape))
