"""Read the large chunks of a local Zarr store directly, as ERA5 at 0.25° has them.

The library takes over twice as long, since it fills three fresh blocks of memory with each.
Whatever is unusual in any way, a damaged chunk too, is left to it.
"""

import json
import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from weatherzoo.data.assembly.lazy import as_slice

LEAST_VALUES = 2**19
_PLAIN = {"zarr_format": 2, "dtype": "<f4", "order": "C", "filters": None, "fill_value": "NaN"}
_DECODED = {"scale_factor", "add_offset", "missing_value"}
_BLOSC_SIZES = struct.Struct("<4xI4xI")  # in its header: the bytes of the values, and its own


def with_large_chunks(data: xr.Dataset, store: Path) -> xr.Dataset:
    """Give a store that xarray has opened a quicker reader for each variable in large chunks."""
    quicker = {}
    for name, variable in data.variables.items():
        chunk, folder = variable.encoding.get("chunks", ()), store.absolute() / str(name)
        if variable.ndim < 2 or prod(chunk) < LEAST_VALUES or _DECODED & variable.encoding.keys():
            continue
        with suppress(OSError, ValueError, LookupError, TypeError):
            stated = json.loads((folder / ".zarray").read_bytes())
            is_plain = all(stated[key] == value for key, value in _PLAIN.items())
            is_plain = is_plain and np.isnan(variable.encoding.get("_FillValue", np.nan))
            if is_plain and stated["compressor"]["id"] == "blosc" and variable.dtype == "<f4":
                chunks = _Chunks(variable, folder, stated.get("dimension_separator", "."))
                lazy: Any = indexing.LazilyIndexedArray(chunks)
                quicker[name] = xr.Variable(variable.dims, lazy, variable.attrs, variable.encoding)
    return data.assign({name: quick for name, quick in quicker.items() if name in data.data_vars})


@dataclass
class _Chunks(BackendArray):
    """Reads a selection that lies in one chunk directly, and any other through the library."""

    variable: xr.Variable
    folder: Path
    separator: str
    dtype = np.dtype(np.float32)

    def __post_init__(self) -> None:
        self.shape = self.variable.shape

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._select)

    def _select(self, key: tuple) -> np.ndarray:
        """Read the values at an outer index, with one chunk in memory at a time."""
        positions = [np.arange(size)[part] for size, part in zip(self.shape, key, strict=True)]
        shape = [len(along) for along in positions if along.ndim]
        axes = list(map(_by_chunk, positions, self.variable.encoding["chunks"]))
        result = np.empty([along.size for along in positions], self.dtype)
        for pieces in product(*axes):
            indices, within, places = zip(*pieces, strict=True)
            values = self._chunk(indices)
            if values is None:
                return self.variable[key].values
            for axis, part in enumerate(within):
                values = values[(slice(None),) * axis + (as_slice(part),)]
            if values.shape == result.shape:  # One chunk has it all, so no copy is needed.
                return values.reshape(shape)
            xr.Variable(self.variable.dims, result)[tuple(map(as_slice, places))] = values
        return result.reshape(shape)

    def _chunk(self, indices: Sequence[int]) -> np.ndarray | None:
        """Decompress the chunk with these indices, or return None if it is absent or damaged."""
        from numcodecs import Blosc  # slow to import

        values = np.empty(self.variable.encoding["chunks"], self.dtype)
        with suppress(OSError, RuntimeError, struct.error):
            name = self.separator.join(map(str, indices))
            packed = np.fromfile(self.folder / name, np.uint8)
            if _BLOSC_SIZES.unpack_from(packed.data) == (values.nbytes, packed.nbytes):
                Blosc().decode(packed, values)
                return values
        return None


def _by_chunk(positions: np.ndarray, length: int) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """List each chunk along an axis, with the wanted positions within it and their places."""
    chunks, within = np.divmod(np.atleast_1d(positions), length)
    return [
        (chunk, within[chunks == chunk], np.flatnonzero(chunks == chunk))
        for chunk in np.unique(chunks).tolist()
    ]
