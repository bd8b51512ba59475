"""A forecast's dimensions and attributes: WeatherBench 2's layout, with CF metadata."""

import dask.array
import numpy as np
import xarray as xr

from weatherzoo import __version__
from weatherzoo.selection import Selection
from weatherzoo.times import HOUR
from weatherzoo.variables import units

FORMAT_VERSION = 1
LEAD = "prediction_timedelta"

COORDINATES = {
    "time": {"standard_name": "forecast_reference_time", "long_name": "initial time"},
    LEAD: {"standard_name": "forecast_period", "long_name": "lead"},
    "number": {"standard_name": "realization", "long_name": "ensemble member"},
    "level": {"standard_name": "air_pressure", "units": "hPa", "positive": "down", "axis": "Z"},
    "latitude": {"standard_name": "latitude", "units": "degrees_north", "axis": "Y"},
    "longitude": {"standard_name": "longitude", "units": "degrees_east", "axis": "X"},
}


def blank_forecast(
    selection: Selection,
    times: np.ndarray,
    leads: list[int],
    numbers: np.ndarray | None,
    data: xr.Dataset,
) -> xr.Dataset:
    """A forecast with all its metadata and no values, which takes no memory."""
    values = {
        "time": times,
        LEAD: (np.array(leads) * HOUR).astype("timedelta64[ns]"),
        "number": None if numbers is None else numbers.astype(np.int32),
        "level": np.array(selection.levels, float) if selection.upper else None,
        "latitude": np.array(selection.grid.latitude),
        "longitude": np.array(selection.grid.longitude),
    }
    forecast = xr.Dataset(
        coords={
            name: xr.Variable(name, axis, COORDINATES[name], {"_FillValue": None})
            for name, axis in values.items()
            if axis is not None
        },
        attrs={
            "Conventions": "CF-1.11",
            "title": "Weather forecast",
            "source": f"weatherzoo {__version__}",
            "format_version": FORMAT_VERSION,
        },
    )
    forecast[LEAD].encoding |= {"units": "hours", "dtype": "int32"}
    for name in selection.variables:
        dims = [dim for dim in forecast.coords if dim != "level" or name in selection.upper]
        shape = [forecast.sizes[dim] for dim in dims]
        attrs = {"long_name": name.replace("_", " ")}
        if unit := units(name) or data[name].attrs.get("units"):
            attrs["units"] = unit
        forecast[name] = dims, dask.array.empty(shape, dtype=np.float32, chunks=-1), attrs
    if "synthetic" in data.attrs:
        forecast.attrs["synthetic"] = data.attrs["synthetic"]
    return forecast
