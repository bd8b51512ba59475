"""Find what a dataset or a netCDF file says about its variables, before any map is read."""

import hashlib
import json
import math
import os
import sys
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from weatherzoo import __version__
from weatherzoo.data.readers.containers import (
    check_length,
    few_open_files,
    naming_damage,
    open_netcdf,
)
from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime import netcdf
from weatherzoo.runtime.files import atomic_output, cache_folder

_PACKING = {"scale_factor", "add_offset", "_FillValue", "missing_value"}


class Header(NamedTuple):
    """A source's variables, whose maps are still unread, and its global attributes."""

    variables: Mapping[Hashable, xr.Variable]  # coordinates too; times may not be decoded yet
    coordinates: set[Hashable]
    attrs: dict


def dataset_header(data: xr.Dataset) -> Header:
    """Take a dataset's header, and unpack any variables that are still packed."""
    variables = dict(data.variables)
    # A dataset that was opened without decoding still has its packing among its attributes.
    raw = {name: stored for name, stored in variables.items() if _PACKING & stored.attrs.keys()}
    if raw:
        unpacked = xr.decode_cf(xr.Dataset(raw), decode_times=False, decode_coords=False)
        variables |= unpacked.variables
    return Header(variables, set(data.coords), data.attrs)


class Description(NamedTuple):
    """A netCDF file's header in a form that can be stored."""

    attrs: dict
    variables: list[str]  # each as JSON, with the values of those that have at most one axis


def describe_netcdf(location: str) -> Description:
    """Read a netCDF file's attributes, the shapes of its variables, and its coordinates."""
    with naming_damage(), netcdf.opened(location) as file:
        check_length(file)
        file.set_always_mask(False)
        variables = [
            sys.intern(_describe_variable(stored))  # an archive repeats them in every file
            for name, stored in file.variables.items()
            if stored.dtype is not str or name in stored.dimensions  # as in `open_netcdf`
        ]
        return Description(_attributes(file), variables)


def _attributes(owner: netcdf.File | netcdf.Variable) -> dict:
    return {
        key: value if isinstance(value, str) else np.asarray(value).tolist()
        for key, value in owner.__dict__.items()
    }


def _describe_variable(stored: netcdf.Variable) -> str:
    """Write a variable's name, axes, type, attributes, any values and chunks as JSON."""
    rank, dtype, values = stored.ndim, np.dtype(stored.dtype), None
    if dtype == "S1" and rank:
        rank -= 1  # text in netCDF 3 has a last axis of characters, which xarray joins
    elif rank < 2 and dtype.kind in "biuf":
        array = stored[...]
        array = np.ma.filled(array.astype(float), np.nan) if np.ma.is_masked(array) else array
        dtype, values = array.dtype, array.tolist()
    axes = stored.dimensions[:rank], stored.shape[:rank]
    chunks = stored.chunking()  # A word or None, unless it has chunks.
    lengths = dict(zip(stored.dimensions, chunks, strict=True)) if isinstance(chunks, list) else {}
    described = [stored.name, *axes, dtype.str, _attributes(stored), values, lengths]
    return json.dumps(described, default=str)


def netcdf_header(location: str, description: Description) -> Header:
    """Make a header of a file's description. The file is opened only when a map is asked for."""
    file = _DeferredFile(location)
    variables: dict[Hashable, xr.Variable] = {}
    coordinates = set(str(description.attrs.get("coordinates", "")).split())
    for text in description.variables:
        name, dims, shape, dtype, attrs, values, chunks = _parsed(text)
        coordinates.update(dims, str(attrs.get("coordinates", "")).split())
        if values is None:
            array = _DeferredArray(file, name, shape, dtype, _needs_decoding(dtype, attrs))
            values = indexing.LazilyIndexedArray(array)
        encoding = {"scale_factor": attrs.get("scale_factor", 0), "preferred_chunks": chunks}
        variables[name] = xr.Variable(dims, values, attrs, encoding)
    return Header(variables, variables.keys() & coordinates, description.attrs)


@lru_cache(maxsize=1024)
def _parsed(text: str) -> tuple:
    """Read what `_describe_variable` wrote."""
    name, dims, shape, dtype, attrs, values, chunks = json.loads(text)
    values = None if values is None else np.array(values, dtype)
    return name, tuple(dims), tuple(shape), np.dtype(dtype), attrs, values, chunks


@dataclass
class _DeferredFile:
    """A netCDF file that is opened on first use, with or without xarray's decoding."""

    location: str

    @cached_property
    def data(self) -> xr.Dataset:
        return open_netcdf(self.location, decode_times=False)

    @cached_property
    def store(self) -> xr.backends.NetCDF4DataStore:
        return netcdf.open_store(self.location)


@dataclass
class _DeferredArray(BackendArray):
    """One variable of a `_DeferredFile`, as xarray takes it from a backend."""

    file: _DeferredFile
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype  # as stored; the values come unpacked
    needs_decoding: bool

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple) -> np.ndarray:
        with few_open_files():
            if self.needs_decoding:
                return self.file.data.variables[self.name][key].values
            return netcdf.read_as_stored(self.file.store, self.name, key)


def _needs_decoding(dtype: np.dtype, attrs: Mapping) -> bool:
    """Tell whether xarray would change a variable's stored values."""
    if dtype.kind != "f" or not dtype.isnative or (_PACKING - {"_FillValue"}) & attrs.keys():
        return True
    fill_value = attrs.get("_FillValue", math.nan)
    return not (isinstance(fill_value, float) and math.isnan(fill_value))


INDEX_LAYOUT = 2  # Raise this when a `Description` changes, so that older indices are passed over.
MIN_FILES = 100  # Fewer open in about a second, and are not worth a file in the cache.


class HeaderIndex:
    """The headers of a large archive's netCDF files, kept so that it opens quickly the next time.

    The netCDF library needs several milliseconds to open a file, and a forecast reads two files of
    perhaps ten thousand. A file is described again if its size or either of its dates has changed.
    """

    def __init__(self, locations: Sequence[str]) -> None:
        self._path: Path | None = None
        self._files: dict[str, tuple[list[int], Description]] = {}
        self._changed = False
        if len(locations) < MIN_FILES:
            return
        # An index that cannot be read or written costs time, and nothing else.
        with suppress(OSError, ValueError, LookupError, TypeError):
            archive = os.fsencode(f"{__version__} {INDEX_LAYOUT} {os.path.commonpath(locations)}")
            self._path = cache_folder() / "headers" / f"{hashlib.sha256(archive).hexdigest()}.json"
            saved = json.loads(self._path.read_bytes())
            self._files = {
                location: (stamp, Description(attrs, [saved["variables"][at] for at in places]))
                for location, (stamp, attrs, places) in saved["files"].items()
            }

    def header(self, location: str) -> Header:
        """Return a file's header, from the index if the file has not changed."""
        status = Path(location).stat()
        stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        if location not in self._files or self._files[location][0] != stamp:
            self._files[location], self._changed = (stamp, describe_netcdf(location)), True
        return netcdf_header(location, self._files[location][1])

    def save(self) -> None:
        """Write the index if it has changed. Descriptions that files share are stored once."""
        if not (self._path and self._changed):
            return
        places: dict[str, int] = {}
        files = {
            location: (stamp, attrs, [places.setdefault(text, len(places)) for text in variables])
            for location, (stamp, (attrs, variables)) in self._files.items()
        }
        with suppress(OSError, WeatherZooError), atomic_output(self._path) as draft:
            draft.write_text(json.dumps({"variables": list(places), "files": files}), "utf-8")
