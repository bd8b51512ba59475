"""Opening netCDF files and Zarr stores, lazily."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

import netCDF4
import numpy as np
import xarray as xr

from weatherzoo.data.readers.stored import UnreadableError
from weatherzoo.errors import WeatherZooError, require_extra

# Steps are decoded with the time axis: here a field in seconds would become a duration too.
_LAZY: dict[str, Any] = {"chunks": None, "cache": False, "decode_timedelta": False}
OPEN_FILES = 16
_NETCDF = Lock()


@contextmanager
def few_open_files() -> Iterator[None]:
    """Each open netCDF file keeps a cache of chunks, so memory would grow with their number."""
    # Locked, since closing one file while another thread reads is not safe in HDF5.
    with _NETCDF, xr.set_options(file_cache_maxsize=OPEN_FILES):
        yield


def open_zarr(location: str) -> xr.Dataset:
    options: dict[str, Any] = {}
    if location.startswith("gs://"):
        require_extra("fetch", "gcsfs")
        options = {"storage_options": {"token": "anon"}}
    elif location.startswith(("http://", "https://")):
        require_extra("fetch", "aiohttp")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Failed to open Zarr store with consolidated")
            warnings.filterwarnings("ignore", "Object at .* is not recognized")
            engine = xr.backends.ZarrBackendEntrypoint
            return xr.open_dataset(location, engine=engine, **_LAZY, **options)
    except Exception as error:  # every codec and protocol has its own exceptions
        raise UnreadableError(
            f"it is not a Zarr store, or is damaged or out of reach ({error})."
        ) from error


def open_netcdf(location: str) -> xr.Dataset:
    try:
        _check_length(Path(location))
        # Closed at once, so that hundreds can be opened. xarray opens it again to read.
        with xr.backends.NetCDF4DataStore.open(str(Path(location).absolute())) as store:
            # HDF5 can crash on reading strings, such as `expver`, from a file that is open twice.
            stored = store.ds.variables.items()
            strings = [n for n, one in stored if one.dtype is str and n not in one.dimensions]
            engine = xr.backends.StoreBackendEntrypoint  # finding it would import every plugin
            data = xr.open_dataset(store, engine=engine, drop_variables=strings, **_LAZY)
            for variable in data.variables.values():
                if variable.ndim < 2:
                    variable.load()
            return data
    except (OSError, RuntimeError) as error:
        raise WeatherZooError(
            f"it seems to be a truncated or damaged netCDF file ({error}). Download it again."
        ) from error


def _check_length(path: Path) -> None:
    """The library reads the missing end of a netCDF 3 file as zeros, which unpack plausibly."""
    with path.open("rb") as stream:
        start = stream.read(4)
    if not start.startswith(b"CDF"):
        return

    def padded(content: Any) -> int:
        size = len(content.encode()) if isinstance(content, str) else np.asarray(content).nbytes
        return 4 + size + -size % 4  # after its length

    def attributes(owner: Any) -> int:
        values = {name: owner.getncattr(name, encoding="ascii") for name in owner.ncattrs()}
        return 8 + sum(
            padded(name) + 4 + padded(value.replace("\ufffd", "?") if type(value) is str else value)
            for name, value in values.items()
        )

    with netCDF4.Dataset(path) as file:
        needed = 24 + attributes(file) + sum(padded(name) + 4 for name in file.dimensions)
        for name, variable in file.variables.items():
            needed += padded(name) + 4 * variable.ndim + attributes(variable)
            needed += (16 if start[3] == 1 else 20) + variable.size * variable.dtype.itemsize
    if (size := path.stat().st_size) < needed:
        raise OSError(f"{size:,} bytes of at least {needed:,}")
