"""What a dataset or netCDF file says about its variables, before any map is read."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import netCDF4
import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from weatherzoo.data.readers.containers import (
    check_length,
    few_open_files,
    naming_damage,
    open_netcdf,
)

_PACKING = {"scale_factor", "add_offset", "_FillValue", "missing_value"}


class Header(NamedTuple):
    variables: Mapping[Hashable, xr.Variable]  # coordinates too; times may not be decoded yet
    coordinates: set[Hashable]
    attrs: dict


def dataset_header(data: xr.Dataset) -> Header:
    variables = dict(data.variables)
    # A dataset that was opened without decoding still has its packing among its attributes.
    if raw := {name: one for name, one in variables.items() if _PACKING & one.attrs.keys()}:
        unpacked = xr.decode_cf(xr.Dataset(raw), decode_times=False, decode_coords=False)
        variables |= unpacked.variables
    return Header(variables, set(data.coords), data.attrs)


def netcdf_header(location: str) -> Header:
    """Reads the attributes and the axes. xarray opens the file only when a map is asked for.

    Building an xarray dataset would take twice as long as all the rest, for every file of an
    archive of which a rollout reads one or two.
    """
    deferred = _DeferredFile(location)
    variables: dict[Hashable, xr.Variable] = {}
    with naming_damage(), few_open_files(), netCDF4.Dataset(location) as file:
        check_length(file)
        file.set_always_mask(False)
        attrs = file.__dict__
        coordinates = {*file.dimensions, *str(attrs.get("coordinates", "")).split()}
        for name, stored in file.variables.items():
            if stored.dtype is str and name not in stored.dimensions:
                continue  # as `open_netcdf` does, and for its reason
            own = stored.__dict__
            coordinates.update(str(own.get("coordinates", "")).split())
            variables[name] = _variable(stored, own, deferred)
    return Header(variables, variables.keys() & coordinates, attrs)


def _variable(stored: netCDF4.Variable, attrs: dict, file: "_DeferredFile") -> xr.Variable:
    if stored.ndim < 2 and np.dtype(stored.dtype).kind not in "SU":
        return xr.Variable(stored.dimensions, stored[...], attrs)  # masked values become NaN
    # Text in netCDF 3 has a last axis of characters, which xarray joins.
    rank = stored.ndim - (stored.dtype == "S1" and stored.ndim > 0)
    array = _DeferredArray(file, stored.name, stored.shape[:rank], np.dtype(stored.dtype))
    return xr.Variable(stored.dimensions[:rank], indexing.LazilyIndexedArray(array), attrs, attrs)


@dataclass
class _DeferredFile:
    location: str

    @cached_property
    def data(self) -> xr.Dataset:
        return open_netcdf(self.location, decode_times=False)


@dataclass
class _DeferredArray(BackendArray):
    file: _DeferredFile
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype  # as stored; the values come unpacked

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple) -> np.ndarray:
        with few_open_files():
            return self.file.data.variables[self.name][key].values
