"""Keep the other times of a chunk that has been unpacked, so that it is not unpacked for each.

A file as the CDS delivers it has dozens of times in one compressed chunk, and the libraries unpack
all of a chunk to read any of it. So a read of one time is widened to a *slab*: the same maps at
all the times and members of their chunks. The slabs of all variables share a limited memory.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import count, product
from math import prod
from threading import Lock
from typing import Any
from weakref import WeakSet

import numpy as np
import xarray as xr

from weatherzoo.data.assembly.lazy import as_slice
from weatherzoo.runtime.memory import memory_of

FREE_BYTES = 2**28  # Slabs may take this much before they have shown that they are needed.
MOST_BYTES, MOST_SHARE = 2**32, 1 / 8  # They never take more than this, or this share of memory.
PROOF = 3  # A variable needs slabs once one of its chunks has been asked for so many times.

Selection = Mapping[Hashable, Any]  # as `isel` takes it


@dataclass(eq=False)
class _Slab:
    maps: xr.Variable | None  # None once it has been dropped
    size: int  # in bytes
    last_use: int = 0
    uses: int = 0
    served: int = 0  # The bytes that have been read from it.


_SLABS: WeakSet[_Slab] = WeakSet()  # A slab goes with the dataset that it was read from.
_SLABS_LOCK = Lock()
_CLOCK = count()


class ReadAhead:
    """Reads parts of a stored variable. `dims` are those of its times and members."""

    def __init__(self, variable: xr.Variable, dims: Iterable[Hashable]) -> None:
        chunks = variable.encoding.get("preferred_chunks", {})
        self._variable = variable
        self._chunks = {
            dim: min(chunks[dim], variable.sizes[dim])
            for dim in dims
            if isinstance(chunks.get(dim), int) and min(chunks[dim], variable.sizes[dim]) > 1
        }
        self._longest_slab = max(self._chunks.values(), default=1)
        self._slabs: dict[tuple, _Slab] = {}
        self._misses: Counter[tuple] = Counter()
        self._needs_slabs = False
        self._lock = Lock()

    def __reduce__(self) -> tuple:
        return ReadAhead, (self._variable, list(self._chunks))  # A copy starts without slabs.

    def read(self, selection: Selection) -> np.ndarray:
        """Return `variable.isel(selection).values`. Along `dims`, no index may be a scalar."""
        part = self._variable.isel(selection)
        if not self._chunks or self._variable._in_memory or not part.size:
            return part.values
        wanted = {
            dim: np.arange(self._variable.sizes[dim])[selection.get(dim, slice(None))]
            for dim in self._chunks
        }
        step_bytes = part.nbytes // prod(map(len, wanted.values()))
        lengths = self._slab_lengths(step_bytes)
        spans = [self._spans(dim, wanted[dim], lengths[dim]) for dim in wanted]
        slab_steps = prod(sum(len(span) for span, _ in along) for along in spans)
        others = {dim: index for dim, index in selection.items() if dim not in wanted}
        uses_most = 2 * part.nbytes > step_bytes * slab_steps  # of what would be unpacked
        keys = (_key([span for span, _ in pieces], others) for pieces in product(*spans))
        if uses_most and not any(map(self._holds, keys)):
            return part.values

        result = None
        for pieces in product(*spans):
            slab = {dim: span for dim, (span, _) in zip(wanted, pieces, strict=True)}
            places = {dim: at for dim, (_, at) in zip(wanted, pieces, strict=True)}
            positions = {dim: wanted[dim][at] for dim, at in places.items()}
            with self._lock:
                maps = self._read_from(slab, positions, others, step_bytes)
            if result is None:
                result = xr.Variable(part.dims, np.empty(part.shape, maps.dtype))
            result[places] = maps
        assert result is not None
        return result.values

    def _holds(self, key: tuple) -> bool:
        """Tell whether a slab is in memory."""
        slab = self._slabs.get(key)
        return slab is not None and slab.maps is not None

    def _slab_lengths(self, step_bytes: int) -> dict[Hashable, int]:
        """Return a slab's length along each of `dims`: a chunk's, or as much of that as fits."""
        steps, lengths = _room() // 2 // step_bytes, {}
        for dim, chunk in sorted(self._chunks.items(), key=lambda item: item[1]):
            lengths[dim] = max(1, min(chunk, self._longest_slab, steps))
            steps //= lengths[dim]
        return lengths

    def _spans(
        self, dim: Hashable, positions: np.ndarray, length: int
    ) -> list[tuple[range, slice | np.ndarray]]:
        """List the slabs that hold some positions along a dimension, each with their places."""
        chunk, size = self._chunks[dim], self._variable.sizes[dim]
        starts = positions - positions % chunk % length
        return [
            (
                range(start, min(start + length, (start // chunk + 1) * chunk, size)),
                as_slice(np.flatnonzero(starts == start)),
            )
            for start in np.unique(starts).tolist()
        ]

    def _read_from(
        self,
        spans: Mapping[Hashable, range],
        positions: Mapping[Hashable, np.ndarray],
        others: dict,
        step_bytes: int,
    ) -> xr.Variable:
        """Read positions that lie within one slab, and keep that slab if it is worth its memory."""
        key = _key(spans.values(), others)
        slab = self._slabs.get(key)
        maps = None if slab is None else slab.maps
        if slab is None or maps is None:
            size = step_bytes * prod(map(len, spans.values()))
            if not self._admits(key, size):
                indices = {dim: as_slice(along) for dim, along in positions.items()}
                return self._variable.isel(others | indices).load()
            _make_room(size)
            whole = {dim: slice(span.start, span.stop) for dim, span in spans.items()}
            maps = self._variable.isel(others | whole).load()
            slab = self._slabs[key] = _Slab(maps, size, next(_CLOCK))
            with _SLABS_LOCK:
                _SLABS.add(slab)
        slab.last_use = next(_CLOCK)
        slab.uses += 1
        slab.served += step_bytes * prod(map(len, positions.values()))
        self._needs_slabs |= slab.uses >= PROOF
        return maps.isel({dim: as_slice(at - spans[dim].start) for dim, at in positions.items()})

    def _admits(self, key: tuple, size: int) -> bool:
        """Decide whether to read a slab that is not in memory.

        A forecast from one time should not fill the memory with the other times. And if a slab was
        pushed out when it was hardly used, too many are needed at once, so the next are shorter.
        """
        dropped = self._slabs.pop(key, None)
        if dropped is not None and (dropped.uses == 1 or 5 * dropped.served < dropped.size):
            longest = max(len(span) for span in key[: len(self._chunks)])
            self._longest_slab = min(self._longest_slab, (longest + 1) // 2)
            return False
        if not self._needs_slabs:
            self._misses[key] += 1
            self._needs_slabs = self._misses[key] >= PROOF
        with _SLABS_LOCK:
            return self._needs_slabs or size + sum(slab.size for slab in _SLABS) <= FREE_BYTES


@cache
def _room() -> int:
    """Return the bytes that all slabs together may take."""
    return min(MOST_BYTES, int(MOST_SHARE * memory_of()))


def _make_room(size: int) -> None:
    """Drop the slabs that have waited longest, until one of `size` bytes fits.

    Those that have served as much as they hold go sooner, since they may well be finished with.
    """
    with _SLABS_LOCK:
        slabs = sorted(_SLABS, key=lambda slab: (slab.served < slab.size, slab.last_use))
        total = size + sum(slab.size for slab in slabs)
        for slab in slabs:
            if total > (_room() if slab.served < slab.size else min(FREE_BYTES, _room())):
                total -= slab.size
                slab.maps = None
                _SLABS.remove(slab)


def _key(spans: Iterable[range], others: Selection) -> tuple:
    """Identify a slab by its times and members, and by its selection along the other dimensions."""
    return (*spans, *((dim, _hashable(index)) for dim, index in others.items()))


def _hashable(index: Any) -> Hashable:
    if isinstance(index, slice):
        return index.start, index.stop, index.step
    return np.asarray(index, np.int64).tobytes()
