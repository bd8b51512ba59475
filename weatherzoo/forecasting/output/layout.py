"""Give a forecast its dimensions and attributes: WeatherBench 2's layout, with CF metadata."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from weatherzoo.data.assembly.runs import assemble_forecast, gather_forecast
from weatherzoo.data.physics.derivations import derivation, record_of
from weatherzoo.data.physics.derived import can_derive
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.selection import Selection
from weatherzoo.domain.task import Channel, Task, by_variable, ingredients_of
from weatherzoo.domain.times import HOUR, LEAD
from weatherzoo.domain.variables import (
    DEVIATION,
    accumulated_name,
    accumulation_hours,
    cf_attributes,
    era5_units,
)
from weatherzoo.errors import WeatherZooError, abridged
from weatherzoo.migrations import VERSIONS
from weatherzoo.runtime.storage import blank_dataset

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


def blank_forecast(
    selection: Selection,
    times: np.ndarray,
    leads: Sequence[int],
    numbers: np.ndarray | None,
    units: Mapping[str, str],
) -> xr.Dataset:
    """Make a forecast with all its metadata and no values. `units` are by variable."""
    levels = selection.levels if selection.upper else []
    axes = forecast_axes(times, leads, numbers, levels, selection.grid)
    attrs = {
        "Conventions": "CF-1.11",
        "title": "Weather forecast",
        "history": "Made by weatherzoo rollout",
        "format_version": VERSIONS["forecast"],
    }
    fields = {name: variable_attributes(name, units[name]) for name in selection.variables}
    return blank_dataset(axes, fields, attrs, selection.upper)


def forecast_axes(
    times: np.ndarray,
    leads: Sequence[int] | np.ndarray,
    numbers: np.ndarray | None,
    levels: Sequence[float],
    grid: Grid,
) -> dict[str, xr.Variable]:
    """Make the coordinates, in the order of the dimensions. Leads are in hours, levels in hPa."""
    labels = {
        "time": times,
        LEAD: (np.array(leads) * HOUR).astype("timedelta64[ns]"),
        "number": np.array([] if numbers is None else numbers, np.int32),
        "level": np.array(levels, float),
        "latitude": np.array(grid.latitude),
        "longitude": np.array(grid.longitude),
    }
    axes = {
        dim: xr.Variable(dim, along, COORDINATES[dim], {"_FillValue": None})
        for dim, along in labels.items()
        if len(along)
    }
    axes[LEAD].encoding |= {"units": "hours", "dtype": "int32"}
    return axes


def open_grib_forecast(paths: Sequence[Path]) -> xr.Dataset:
    """Open what `rollout` wrote as GRIB, lazily, in the layout of its other formats."""
    data = assemble_forecast(gather_forecast(paths))
    leads, numbers = data[LEAD].values // HOUR, data.number.values if "number" in data else None
    levels = data.level.values.tolist() if "level" in data else []
    axes = forecast_axes(data.time.values, leads, numbers, levels, Grid.of(data))
    forecast = xr.Dataset(coords=axes, attrs=data.attrs)
    for stored in map(str, data):
        # GRIB does not say under which of its two names a model has one hour's sum.
        hours = accumulation_hours(stored)
        for name in dict.fromkeys([stored, accumulated_name(stored, hours) if hours else stored]):
            forecast[name] = data.variables[stored].drop_encoding()
            forecast[name].attrs = variable_attributes(name, data[stored].units)
    return forecast


def variable_attributes(name: str, units: str) -> dict[str, str]:
    """Return the CF attributes of a forecast's field."""
    attrs = cf_attributes(name, units)
    if hours := accumulation_hours(name):
        attrs["comment"] = f"The sum over the {hours} h that end at the lead."
    return attrs


def derived_in(
    selection: Selection, task: Task, grid: Grid, deviation: bool
) -> dict[Channel, list[Channel]]:
    """Find the selected channels that are not the task's own, each with its ingredients."""
    own = task.channels
    derived = {
        channel: ingredients_of(channel, own)
        for channel in selection.channels
        if channel not in own
    }
    if derived and deviation:
        raise WeatherZooError(
            f"The model predicts no deviation of the derived {abridged(derived)}. Leave out "
            "--deviation, or use --members."
        )
    if impossible := [channel for channel in derived if not can_derive(channel, own, grid)]:
        raise WeatherZooError(f"{abridged(impossible)} cannot be derived on {grid}.")
    return derived


def derived_record(derived: Mapping[Channel, list[Channel]], grid: Grid) -> tuple[str, ...]:
    """Record how the fields were derived on the model's grid, so that a truth is derived alike."""
    return record_of(
        {
            channel.variable: derivation(by_variable(parts)[parts[0].variable], grid)
            for channel, parts in derived.items()
        }
    )


def add_deviations(forecast: xr.Dataset) -> None:
    """Add beside each field a blank one, for the standard deviation that the model predicts."""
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


def add_static(forecast: xr.Dataset, name: str, values: np.ndarray) -> None:
    """Add a static field as a coordinate, so that the variables are only the forecast's fields."""
    attrs = cf_attributes(name, era5_units(name))
    forecast.coords[name] = ("latitude", "longitude"), values.astype(np.float32), attrs
