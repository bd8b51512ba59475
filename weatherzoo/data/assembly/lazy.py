"""Make arrays of maps that are read only when indexed, without the cost of a dask graph."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

BATCH_CELLS = 2**24  # So many are held at once, however long the series that is asked for.

_is_borrowing = ContextVar("is_borrowing", default=False)


@dataclass
class _Maps(BackendArray):
    """The array behind `lazy_maps`, as xarray takes it from a backend."""

    shape: tuple[int, ...]
    read: Callable[..., np.ndarray]
    cells: int
    read_cells: Callable[..., np.ndarray] | None
    dtype = np.dtype(np.float32)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._select)

    def _select(self, key: tuple) -> np.ndarray:
        """Read the values at an outer index, a batch of maps at a time."""
        positions = [np.arange(size)[part] for size, part in zip(self.shape, key, strict=True)]
        shape = [len(along) for along in positions if along.ndim]
        *leading, rows, columns = map(np.atleast_1d, positions)
        if 0 in shape:
            return np.empty(shape, self.dtype)
        if not leading:
            return self.read()[:, key[-1]][key[-2]].reshape(shape).copy()

        if any((np.diff(along) <= 0).any() for along in leading):
            distinct, places = zip(*map(np.unique_inverse, leading), strict=True)
            return self._select((*distinct, *key[-2:]))[np.ix_(*places)].reshape(shape)

        is_part = 2 * len(rows) * len(columns) <= prod(self.shape[-2:])
        read_cells = self.read_cells if is_part else None

        def read(batch: Sequence[np.ndarray]) -> np.ndarray:
            if read_cells:
                return read_cells(*batch, rows, columns)
            return self.read(*batch)[..., as_slice(rows), :][..., as_slice(columns)]

        cells = (np.ptp(rows) + 1) * self.shape[-1] if read_cells else self.cells
        # Whole maps are cut up along the first axis alone, since the result holds them anyway.
        batches = _batches(
            [*map(len, leading)], BATCH_CELLS // cells, len(leading) if is_part else 1
        )
        if _is_borrowing.get() and len(batches) == 1:
            return _read_only(read(leading).astype(self.dtype, copy=False).reshape(shape))
        result = np.empty([along.size for along in positions], self.dtype)
        for spans in batches:
            with _borrowing():
                result[spans] = read([at[span] for at, span in zip(leading, spans, strict=True)])
        return result.reshape(shape)


def _batches(sizes: list[int], most: int, axes: int) -> list[tuple[slice, ...]]:
    """Cut an array into parts of at most `most` entries, as far as its first `axes` allow."""
    spans = []
    for axis, size in enumerate(sizes):
        length = max(1, most // prod(sizes[axis + 1 :])) if axis < axes else size
        spans.append([slice(start, start + length) for start in range(0, size, length)])
    return list(product(*spans))


def lazy_maps(
    dims: Sequence,
    shape: tuple[int, ...],
    read: Callable[..., np.ndarray],
    cells: int,
    read_cells: Callable[..., np.ndarray] | None = None,
) -> xr.Variable:
    """Make a lazy float32 variable whose last two dimensions are latitude and longitude.

    Args:
        dims: The names of its dimensions.
        shape: Their sizes.
        read: Takes ascending positions along each other dimension, and returns those whole maps.
            They may be a view of its source, and what it reads of lazy variables is read-only.
        cells: The size of the largest map that `read` handles on the way.
        read_cells: A quicker way to a small part of the maps, if there is one. It is like `read`,
            but takes the positions of rows and of columns too.
    """
    array: Any = indexing.LazilyIndexedArray(_Maps(shape, read, cells, read_cells))
    # Wrapped as xarray wraps a file's variables, so that it can be assigned to.
    return xr.Variable(dims, indexing.MemoryCachedArray(indexing.CopyOnWriteArray(array)))


def borrow(variable: xr.Variable) -> np.ndarray:
    """Return the values read-only, so that no lazy variable on the way need copy them."""
    with _borrowing():
        return _read_only(variable.values)


@contextmanager
def _borrowing() -> Iterator[None]:
    token = _is_borrowing.set(True)
    try:
        yield
    finally:
        _is_borrowing.reset(token)


def _read_only(values: np.ndarray) -> np.ndarray:
    view = values.view()
    view.flags.writeable = False
    return view


def as_slice(positions: np.ndarray) -> slice | np.ndarray:
    """Turn evenly spaced positions into a slice, which files and arrays serve far faster."""
    steps = np.diff(positions)
    step = int(steps[0]) if len(steps) else 1
    if step == 0 or (steps != step).any():
        return positions
    stop = int(positions[-1]) + (1 if step > 0 else -1)
    return slice(int(positions[0]), None if stop < 0 else stop, step)
