"""The formats in which a forecast can be written, chosen by the file's suffix."""

from contextlib import AbstractContextManager
from pathlib import Path

import xarray as xr

from weatherzoo.errors import WeatherZooError, require_extra
from weatherzoo.runtime import storage

GRIB_SUFFIXES = (".grib2", ".grb2", ".grib", ".grb")


def check_suffix(path: Path) -> None:
    if _is_grib(path):
        require_extra("grib", "eccodes")
    elif path.suffix.lower() not in storage.ENGINES:
        raise WeatherZooError(f"The name {path} must end in .nc (netCDF), .zarr or .grib2.")


def check_fit(blank: xr.Dataset, path: Path) -> None:
    """Refuse a forecast that the format cannot hold."""
    if _is_grib(path):
        from weatherzoo.forecasting.grib.writing import check_grib

        check_grib(blank)
    else:
        storage.check_names(blank, path)


def create(blank: xr.Dataset, path: Path) -> AbstractContextManager[storage.Arrays]:
    if _is_grib(path):
        from weatherzoo.forecasting.grib.writing import create_grib

        return create_grib(blank, path)
    return storage.create(blank, path)


def open_written(path: Path) -> xr.Dataset:
    """Open, lazily, what `create` wrote."""
    if _is_grib(path):
        from weatherzoo.forecasting.grib.reading import open_grib_forecast

        return open_grib_forecast(path)
    return storage.open_stored(path)


def _is_grib(path: Path) -> bool:
    return path.suffix.lower() in GRIB_SUFFIXES
