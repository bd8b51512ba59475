"""The formats in which a forecast can be written, chosen by the file's suffix."""

from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import xarray as xr

from weatherzoo.errors import WeatherZooError, require_extra
from weatherzoo.forecasting.layout import LEAD, open_grib_forecast
from weatherzoo.runtime import storage

GRIB_SUFFIXES = (".grib2", ".grb2", ".grib", ".grb")


def check_suffix(path: Path) -> None:
    if _is_grib(path):
        require_extra("grib", "cfgrib", "eccodes")
    elif path.suffix.lower() not in storage.ENGINES:
        raise WeatherZooError(f"The name {path} must end in .nc (netCDF), .zarr or .grib2.")


def check_fit(blank: xr.Dataset, path: Path) -> None:
    """Refuse a forecast that the format cannot hold."""
    if _is_grib(path):
        from weatherzoo.forecasting.grib_writing import check_grib

        check_grib(blank)
    else:
        storage.check_names(blank, path)


def create(blank: xr.Dataset, path: Path) -> AbstractContextManager[storage.Arrays]:
    if _is_grib(path):
        from weatherzoo.forecasting.grib_writing import create_grib

        return create_grib(blank, path)
    return storage.create(blank, path)


def open_written(path: Path) -> xr.Dataset:
    """Open, lazily, what `create` wrote."""
    if _is_grib(path):
        return open_grib_forecast([path])
    return storage.open_stored(path)


def _is_grib(path: Path) -> bool:
    return path.suffix.lower() in GRIB_SUFFIXES


def copy(forecast: xr.Dataset, path: Path) -> None:
    """Write a forecast that is read lazily, a step at a time."""
    # Coordinates are written with the metadata only if they are in memory.
    blank = forecast.chunk(-1).assign_coords(forecast.coords.to_dataset().load().coords)
    steps = [blank.sizes[dim] for dim in ("time", LEAD, "number") if dim in blank.dims]
    with create(blank, path) as arrays:
        for place in np.ndindex(*steps):
            for name, field in forecast.items():
                arrays[name][place] = field.variable[place].values
