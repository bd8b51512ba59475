"""The one door to the netCDF library. No other module imports it, or has xarray open its files."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from weatherzoo.runtime.files import writing
from weatherzoo.runtime.netcdf_lock import NETCDF

# HDF5 can open no file on most file systems without locks, and our outputs have locks of their
# own. It reads this switch once, as it starts. Programs that we start must not inherit it.
_SWITCH = "HDF5_USE_FILE_LOCKING"
_was_set = _SWITCH in os.environ
os.environ.setdefault(_SWITCH, "FALSE")
try:
    import netCDF4

    with NETCDF:
        netCDF4.Dataset("start", "w", diskless=True).close()
finally:
    if not _was_set:
        del os.environ[_SWITCH]

File = netCDF4.Dataset
Variable = netCDF4.Variable

MAP_AXES = ("latitude", "longitude")


@contextmanager
def opened(path: str | Path, mode: Any = "r") -> Iterator[File]:
    """Open a file for the length of a block, during which no other thread uses the library."""
    with NETCDF, netCDF4.Dataset(Path(path).absolute(), mode) as file:
        yield file


@contextmanager
def opened_store(path: str | Path) -> Iterator[xr.backends.NetCDF4DataStore]:
    """Open a file as xarray's data store, under the lock. Datasets made of it reopen it to read."""
    with NETCDF, open_store(path) as store:
        yield store


def open_store(path: str | Path) -> xr.backends.NetCDF4DataStore:
    """Open a file that xarray may close when too many are open, and then opens again."""
    with NETCDF:
        return xr.backends.NetCDF4DataStore.open(str(Path(path).absolute()), lock=NETCDF)


def read_as_stored(store: xr.backends.NetCDF4DataStore, name: str, index: tuple) -> np.ndarray:
    """Read a variable at an outer index, without unpacking it or masking its fill values."""
    with NETCDF:
        variable = store.ds.variables[name]
        variable.set_auto_maskandscale(False)
        chunk = variable.chunking()
        has_whole_maps = isinstance(chunk, list) and tuple(chunk[-2:]) == variable.shape[-2:]
        is_cached = has_whole_maps and variable.get_var_chunk_cache()[0] > 1
        if is_cached and not any(variable.filters().values()):
            # With a cache, the library would copy a whole map to give a few of its cells.
            variable.set_var_chunk_cache(size=1)
        return np.asarray(variable[index])


def open_lazily(path: str | Path) -> xr.Dataset:
    """Open a file that weatherzoo wrote. Its values are read under the lock when they are used."""
    engine = xr.backends.NetCDF4BackendEntrypoint  # for a name, xarray would import every plugin
    with NETCDF:
        return xr.open_dataset(path, engine=engine, decode_timedelta=True, lock=NETCDF)


def load(path: str | Path) -> xr.Dataset:
    """Read the whole of a file that weatherzoo wrote."""
    with NETCDF, open_lazily(path) as data:
        return data.load()


def save(data: xr.Dataset, path: Path) -> None:
    """Write a dataset that fits in memory."""
    data = data.compute()
    with writing(path), opened(path, "w") as file:
        _dump(data, file)


def add_attributes(path: Path, attributes: Mapping[Any, Any]) -> None:
    """Add to a closed file's global attributes."""
    with writing(path), opened(path, "a") as file:
        file.setncatts(dict(attributes))


def is_valid_name(name: str) -> bool:
    """Tell whether a variable can have this name."""
    with NETCDF, netCDF4.Dataset("names", "w", diskless=True) as scratch:
        try:
            # A dimension's name obeys the same rules, and a slash in it does not make a group.
            scratch.createDimension(name, 1)
        except RuntimeError:
            return False
    return True


class Writer:
    """Writes a netCDF file a piece at a time. What is never written stays NaN.

    `blank` is a dataset with the file's dimensions, variables and attributes.
    """

    def __init__(self, blank: xr.Dataset, path: Path) -> None:
        self._blank, self._path = blank, path
        self._file: File | None = None

    def open(self) -> File:
        """Make the file, or open it again after `close`."""
        with writing(self._path), NETCDF:
            if self._file is None:
                is_new = not self._path.exists()
                self._file = netCDF4.Dataset(self._path, "w" if is_new else "a")
                if is_new:
                    _lay_out(self._blank, self._file)
                for name in map(str, self._blank):
                    self._file[name].set_auto_maskandscale(False)
                    # Chunks are written whole and once, so a cache would only hold memory.
                    self._file[name].set_var_chunk_cache(size=1)
            return self._file

    def write(self, name: str, index: Any, values: np.ndarray) -> None:
        """Set `variable[index] = values`."""
        with writing(self._path), NETCDF:
            self.open()[name][index] = values

    def close(self) -> None:
        with writing(self._path), NETCDF:
            file, self._file = self._file, None
            if file is not None:
                file.close()


def _lay_out(blank: xr.Dataset, file: File) -> None:
    """Write the metadata into a new file. Each map is one chunk."""
    _dump(blank.drop_vars(list(blank)), file)
    for name, field in blank.items():
        chunk = [size if dim in MAP_AXES else 1 for dim, size in field.sizes.items()]
        dims = tuple(map(str, field.dims))
        variable = file.createVariable(str(name), "f4", dims, fill_value=np.nan, chunksizes=chunk)
        variable.setncatts(field.attrs)


def _dump(data: xr.Dataset, file: File) -> None:
    """Have xarray write into an open file, without the lock that we hold already."""
    data.dump_to_store(xr.backends.NetCDF4DataStore(file, lock=False))
