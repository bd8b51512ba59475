"""Open netCDF files and Zarr stores, lazily."""

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from weatherzoo.data.readers.sources import DataFile
from weatherzoo.data.readers.stored import UnreadableError
from weatherzoo.errors import WeatherZooError, require_extra
from weatherzoo.runtime import netcdf
from weatherzoo.runtime.logins import split_login
from weatherzoo.runtime.netcdf_lock import NETCDF

# xarray would take any field in seconds for a duration, so we decode forecast steps ourselves.
_LAZY: dict[str, Any] = {"chunks": None, "cache": False, "decode_timedelta": False}
_THROUGH_PROXY = {"trust_env": True}  # aiohttp ignores http_proxy and https_proxy without it
OPEN_FILES = 16


@contextmanager
def few_open_files() -> Iterator[None]:
    """Limit the open netCDF files while reading, since each keeps a cache of chunks."""
    with NETCDF, xr.set_options(file_cache_maxsize=OPEN_FILES):
        yield


def open_zarr(location: str) -> xr.Dataset:
    """Open a local or remote Zarr store lazily, with any login that its URL holds."""
    options: dict[str, Any] = {}
    if location.startswith("gs://"):
        require_extra("fetch", "gcsfs")
        options = {"storage_options": {"token": "anon", "session_kwargs": _THROUGH_PROXY}}
    elif location.startswith(("http://", "https://")):
        require_extra("fetch", "aiohttp")
        from requests.utils import get_netrc_auth  # slow to import

        location, login = split_login(location)
        headers = {} if get_netrc_auth(location) else login  # aiohttp refuses to be given both
        options = {"storage_options": {"client_kwargs": _THROUGH_PROXY | {"headers": headers}}}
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


def open_netcdf(location: str, decode_times: bool = True, text: Collection[str] = ()) -> xr.Dataset:
    """Open a netCDF file lazily. Of its variables of strings, only axes and `text` are kept."""
    # Closed at once, so that hundreds can be opened. xarray opens it again to read.
    with naming_damage(), netcdf.opened_store(location) as store:
        check_length(store.ds)
        # HDF5 can crash on reading strings, such as `expver`, from a file that is open twice.
        stored = store.ds.variables.items()
        strings = [
            name
            for name, variable in stored
            if variable.dtype is str and name not in variable.dimensions
        ]
        kept = [name for name in strings if name in text]
        data = xr.open_dataset(
            store,
            engine=xr.backends.StoreBackendEntrypoint,  # finding it would import every plugin
            drop_variables=[name for name in strings if name not in kept],
            decode_times=decode_times,
            **_LAZY,
        )
        for name, variable in data.variables.items():
            if variable.ndim < 2 or name in kept:
                variable.load()
        return data


@contextmanager
def naming_damage() -> Iterator[None]:
    """Turn the netCDF library's errors into a message for the user."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        raise WeatherZooError(
            f"it seems to be a truncated or damaged netCDF file ({error}). Download it again."
        ) from error


def check_length(file: netcdf.File) -> None:
    """Refuse a truncated netCDF 3 file, whose missing end the library would read as zeros."""
    if not file.data_model.startswith("NETCDF3"):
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

    needed = 24 + attributes(file) + sum(padded(name) + 4 for name in file.dimensions)
    fixed = 16 if file.data_model == "NETCDF3_CLASSIC" else 20  # a variable's type, size and offset
    for name, variable in file.variables.items():
        needed += padded(name) + 4 * variable.ndim + attributes(variable)
        needed += fixed + variable.size * variable.dtype.itemsize
    if (size := Path(file.filepath()).stat().st_size) < needed:
        raise OSError(f"{size:,} bytes of at least {needed:,}")


def open_container(file: DataFile) -> xr.Dataset:
    """Open a netCDF file or a Zarr store as it is stored, lazily."""
    return (open_zarr if file.kind == "zarr" else open_netcdf)(file.location)
