"""Arrays of maps that are read only when indexed, without the cost of a dask graph."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

BATCH_CELLS = 2**24  # whole maps held at once, however long the series that is asked for

_is_borrowing = ContextVar("is_borrowing", default=False)


@dataclass
class _Maps(BackendArray):
    shape: tuple[int, ...]
    read: Callable[..., np.ndarray]
    cells: int
    dtype = np.dtype(np.float32)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._select)

    def _select(self, key: tuple) -> np.ndarray:
        positions = [np.arange(size)[part] for size, part in zip(self.shape, key, strict=True)]
        shape = [len(along) for along in positions if along.ndim]
        leading = [np.atleast_1d(along) for along in positions[:-2]]
        if 0 in shape:
            return np.empty(shape, self.dtype)
        if not leading:
            return self.read()[:, key[-1]][key[-2]].reshape(shape).copy()

        if any((np.diff(along) <= 0).any() for along in leading):
            distinct, places = zip(*map(np.unique_inverse, leading), strict=True)
            return self._select((*distinct, *key[-2:]))[np.ix_(*places)].reshape(shape)

        first, *others = leading
        batch = max(1, BATCH_CELLS // (self.cells * prod(map(len, others))))
        if _is_borrowing.get() and len(first) <= batch:
            maps = self.read(*leading)[..., key[-2], :][..., key[-1]]
            return _read_only(maps.astype(self.dtype, copy=False).reshape(shape))
        result = np.empty([along.size for along in positions], self.dtype)
        for start in range(0, len(first), batch):
            with _borrowing():
                maps = self.read(first[start : start + batch], *others)
            part = result[start : start + batch]
            part[:] = maps[..., key[-2], :][..., key[-1]].reshape(part.shape)
        return result.reshape(shape)


def lazy_maps(
    dims: Sequence, shape: tuple[int, ...], read: Callable[..., np.ndarray], cells: int
) -> xr.Variable:
    """A float32 variable whose last two dimensions are latitude and longitude.

    `read` takes ascending positions along each other dimension and returns those whole maps.
    They may be a view of its source, and what it reads of other lazy variables is read-only.
    `cells` is the size of the largest map that it handles on the way.
    """
    array: Any = indexing.LazilyIndexedArray(_Maps(shape, read, cells))
    # Wrapped as xarray wraps a file's variables, so that it can be assigned to.
    return xr.Variable(dims, indexing.MemoryCachedArray(indexing.CopyOnWriteArray(array)))


def borrow(variable: xr.Variable) -> np.ndarray:
    """The values, read-only, so that no lazy variable on the way need copy them."""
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
    """Evenly spaced positions as a slice, which files and arrays serve far faster."""
    steps = np.diff(positions)
    step = int(steps[0]) if len(steps) else 1
    if step == 0 or (steps != step).any():
        return positions
    stop = int(positions[-1]) + (1 if step > 0 else -1)
    return slice(int(positions[0]), None if stop < 0 else stop, step)
