"""Work out which tokens share a window, and which of those may attend to each other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from weatherzoo.layers.conventions import NATIVE, Conventions

PADDING = -1
MAX_TOKENS = 2**24  # with the padding; Pangu-Weather at 0.25° has half a million
MAX_WINDOW = 2048  # tokens; the papers have 144


class Slots(NamedTuple):
    """What each slot holds. A slot is one place in one window."""

    token: np.ndarray  # the token's index in the flattened grid, or PADDING
    region: np.ndarray  # two slots of a window attend to each other if their regions are equal
    is_query: np.ndarray  # every token is a query in exactly one slot


@dataclass(frozen=True)
class WindowLayout:
    """How a grid of tokens is padded, shifted and cut into windows. The last axis is longitude.

    A window's *type* is its position along the other axes, numbered in row-major order.
    """

    resolution: tuple[int, ...]
    window: tuple[int, ...]
    shift: tuple[int, ...]
    wrap_longitude: bool = True
    conventions: Conventions = NATIVE

    def __post_init__(self) -> None:
        if not len(self.resolution) == len(self.window) == len(self.shift) >= 2:
            raise ValueError(
                f"resolution {self.resolution}, window {self.window} and shift {self.shift} "
                "must all have two axes, or all three"
            )
        if min(*self.resolution, *self.window) < 1 or min(self.shift) < 0:
            raise ValueError(
                f"resolution {self.resolution} and window {self.window} must be positive, "
                f"and shift {self.shift} must not be negative"
            )
        # A mask, like a bias, has a value for each pair of tokens. The whole grid needs no mask.
        if self.window != self.resolution or any(self.shift):
            self._check_pairs()
        if (tokens := math.prod(self.counts) * math.prod(self.window)) > MAX_TOKENS:
            raise ValueError(
                f"a grid of {self.resolution} fills windows with {tokens:,} tokens, and the limit "
                f"is {MAX_TOKENS:,}; use larger patches"
            )

    def _check_pairs(self) -> None:
        """Refuse a window that is too large to have a mask or a bias for each pair of tokens."""
        if (places := math.prod(self.window)) > MAX_WINDOW:
            raise ValueError(
                f"a window of {self.window} holds {places:,} tokens; the limit is {MAX_WINDOW:,}"
            )

    @property
    def counts(self) -> tuple[int, ...]:
        """The number of windows along each axis."""
        return tuple(-(-size // w) for size, w in zip(self.resolution, self.window, strict=True))

    @property
    def types(self) -> int:
        """The number of window types: the windows along all axes but longitude."""
        return math.prod(self.counts[:-1])

    def slots(self) -> Slots:
        """Describe every slot, in arrays (longitude windows, types, tokens in a window)."""
        rank = len(self.resolution)
        token, region = np.zeros((), int), np.zeros((), int)
        is_real, is_query = np.ones((), bool), np.ones((), bool)
        for axis, size in enumerate(self.resolution):
            # Window positions first, with longitude leading; then the places inside a window.
            shape = [1] * 2 * rank
            shape[(axis + 1) % rank], shape[rank + axis] = self.counts[axis], self.window[axis]
            along = Slots(*(part.reshape(shape) for part in self._axis(axis)))
            token = token * size + along.token
            region = region * 4 + along.region  # an axis has at most four regions
            is_real = is_real & (along.token != PADDING)
            is_query = is_query & along.is_query
        token = np.where(is_real, token, PADDING)
        if self.conventions.exact_mask:
            # Padding is a region of its own, so no token sees it and yet no row is empty.
            region = np.where(is_real, region, PADDING)
        final = (self.counts[-1], self.types, -1)
        return Slots(*(part.reshape(final) for part in (token, region, is_query)))

    def find(self, token: Sequence[int]) -> tuple[int, int, int]:
        """Return the longitude window, the type and the place at which a token is a query."""
        if len(token) != len(self.resolution) or not all(
            0 <= index < size for index, size in zip(token, self.resolution, strict=True)
        ):
            raise ValueError(f"there is no token {tuple(token)} in a grid of {self.resolution}")
        slots = self.slots()
        is_token = slots.token == np.ravel_multi_index(token, self.resolution)
        window, window_type, place = np.argwhere(is_token & slots.is_query)[0].tolist()
        return window, window_type, place

    def _axis(self, axis: int) -> Slots:
        """Describe the slots along one axis. A slot's token is its position along that axis."""
        size, window, shift = self.resolution[axis], self.window[axis], self.shift[axis]
        is_longitude = axis == len(self.resolution) - 1
        wraps = is_longitude and self.wrap_longitude
        legacy = is_longitude and self.conventions.legacy_mask
        slot = np.arange(self.counts[axis] * window)
        region: np.ndarray

        if wraps and self.conventions.padding == "wrap":
            # Starting before column 0 puts a window across the edge, whatever the width.
            column = slot - (-shift % window)
            is_repeat = slot >= size if size < window else False
            # The legacy mask cuts the globe open, so each lap round it is a region of its own.
            region = column // size + 1 if legacy else np.zeros_like(column)
            return Slots(np.where(is_repeat, PADDING, column % size), region, slot < size)

        position = (slot + shift) % len(slot) - self.conventions.margins(size, window)[0]
        is_real = (position >= 0) & (position < size)
        if legacy and wraps and shift > 0:
            region = slot >= len(slot) - window + shift
        elif wraps:
            region = np.zeros_like(slot)
        else:
            # The shift brings these slots round from the other end of the axis.
            region = slot + shift >= len(slot)
        return Slots(np.where(is_real, position, PADDING), region.astype(int), is_real)

    def bias_rows(self) -> np.ndarray:
        """Return the row of the bias table that each pair of places (query, key) in a window uses.

        Pairs share a row if they have the same levels and rows, and the same offset in longitude.
        """
        self._check_pairs()
        *absolute, column = np.indices(self.window).reshape(len(self.window), -1)
        if self.conventions.dense_bias:
            return np.arange(len(column) ** 2).reshape(len(column), -1)
        row = np.zeros((), int)
        for size, place in zip(self.window[:-1], absolute, strict=True):
            row = row * size**2 + place[:, None] + size * place
        width = self.window[-1]
        return row * (2 * width - 1) + column[:, None] - column + width - 1


def groups(slots: Slots) -> list[slice]:
    """Return the runs of longitude windows that have the same mask. A global grid has one."""
    runs = groupby(range(len(slots.region)), key=lambda window: slots.region[window].tobytes())
    return [slice(run[0], run[-1] + 1) for run in (list(members) for _, members in runs)]
