"""A forecast's dimensions and attributes: WeatherBench 2's layout, with CF metadata."""

import dask.array
import numpy as np
import xarray as xr

from weatherzoo import __version__
from weatherzoo.domain.selection import Selection
from weatherzoo.domain.times import HOUR
from weatherzoo.domain.variables import DEVIATION, LAND, units

FORMAT_VERSION = 1
LEAD = "prediction_timedelta"

COORDINATES = {
    "time": {
        "standard_name": "forecast_reference_time",
        "long_name": "initial time",
        "units_metadata": "leap_seconds: none",
    },
    LEAD: {"standard_name": "forecast_period", "long_name": "lead"},
    "number": {"standard_name": "realization", "long_name": "ensemble member", "units": "1"},
    "level": {"standard_name": "air_pressure", "units": "hPa", "positive": "down", "axis": "Z"},
    "latitude": {"standard_name": "latitude", "units": "degrees_north", "axis": "Y"},
    "longitude": {"standard_name": "longitude", "units": "degrees_east", "axis": "X"},
}
STANDARD_NAMES = {
    "geopotential": "geopotential",
    "specific_humidity": "specific_humidity",
    "temperature": "air_temperature",
    "u_component_of_wind": "eastward_wind",
    "v_component_of_wind": "northward_wind",
    "vertical_velocity": "lagrangian_tendency_of_air_pressure",
    "vorticity": "atmosphere_upward_relative_vorticity",
    "relative_humidity": "relative_humidity",
    "mean_sea_level_pressure": "air_pressure_at_mean_sea_level",
    "10m_u_component_of_wind": "eastward_wind",
    "10m_v_component_of_wind": "northward_wind",
    "2m_temperature": "air_temperature",
    "surface_pressure": "surface_air_pressure",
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
            "history": "Made by weatherzoo rollout",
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
        if name in STANDARD_NAMES:
            attrs["standard_name"] = STANDARD_NAMES[name]
        if units(name) == "K":
            attrs["units_metadata"] = "temperature: on_scale"
        forecast[name] = dims, dask.array.empty(shape, dtype=np.float32, chunks=-1), attrs
    if "synthetic" in data.attrs:
        forecast.attrs["synthetic"] = data.attrs["synthetic"]
    return forecast


def add_deviations(forecast: xr.Dataset) -> None:
    """Beside each field, the standard deviation that the model predicts for it."""
    for name, field in list(forecast.items()):
        attrs = field.attrs | {
            "long_name": f"predicted standard deviation of {field.long_name}",
            "comment": "Of the error of the last step alone, not of that gathered over the lead.",
        }
        if "standard_name" in attrs:
            attrs["standard_name"] += " standard_error"
        if "units_metadata" in attrs:
            attrs["units_metadata"] = "temperature: difference"
        forecast[f"{name}{DEVIATION}"] = field.dims, field.data, attrs
        forecast[name].attrs["ancillary_variables"] = f"{name}{DEVIATION}"


def add_land(forecast: xr.Dataset, mask: np.ndarray) -> None:
    """As a coordinate, so that the variables are still the forecast's fields and nothing else."""
    attrs = {"standard_name": "land_area_fraction", "long_name": "land-sea mask", "units": "1"}
    forecast.coords[LAND] = ("latitude", "longitude"), mask.astype(np.float32), attrs
