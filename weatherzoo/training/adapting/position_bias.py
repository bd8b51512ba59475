"""Move the Earth-specific position bias to another grid of tokens.

Each entry of the bias belongs to a latitude and a pressure, so it follows those, not its index.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from weatherzoo.domain.task import Channel
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.layers.earth_attention import SOFT_MASK
from weatherzoo.layers.windows import PADDING, WindowLayout


class Tokens(NamedTuple):
    """The window layout of one attention layer, and the latitudes and channels of its tokens."""

    layout: WindowLayout
    latitude: np.ndarray  # of each row
    levels: list[set[Channel]]  # the channels in each token level


class Pairs(NamedTuple):
    """For each new (window, query, key) along one axis, the old pair whose bias it takes.

    `window`, `query` and `key` are that old pair's indices. Every array has the new shape.
    """

    window: np.ndarray
    query: np.ndarray
    key: np.ndarray
    sees_padding: np.ndarray  # the key is padding, which the old pair's was not
    sees_new: np.ndarray  # the query is of a known level and the key is not


def tokens_of(model: TorchForecaster, name: str, layout: WindowLayout) -> Tokens:
    """Find the latitude of each row of tokens in a layer, and the channels in each token level."""
    *levels, rows, _ = layout.resolution
    channels: list[set[Channel]] = [set() for _ in range(levels[0] if levels else 0)]
    try:
        where = model.network.token_map(name)
    except NotImplementedError:
        # Rows are then taken as evenly spread, and levels go by their numbers.
        north, *_, south = model.grid.latitude_edges()
        edges = np.linspace(north, south, rows + 1)
        return Tokens(layout, (edges[1:] + edges[:-1]) / 2, channels)
    in_task = set(model.task.channels)
    for channel, level in zip(model.task.padded_channels, where.level, strict=True):
        if levels and level >= 0 and channel in in_task:
            channels[level].add(channel)
    latitude = np.bincount(where.row, model.grid.latitude) / np.bincount(where.row)
    return Tokens(layout, latitude, channels)


def move_bias(table: Tensor, old: Tokens, new: Tokens) -> tuple[Tensor, Tensor]:
    """Build a layer's bias table for the `new` tokens from its `table` for the `old` ones.

    A pair of tokens takes the bias of the old pair that is as many tokens apart, at the same
    pressure and the nearest latitude. Returns the new table, and a mask of the entries in which a
    token of a known level attends to a token of a new level.
    """
    rank = len(new.layout.window)
    axes = [_row_pairs(old, new, rank - 2), _column_pairs(old.layout, new.layout)]
    if rank == 3:
        axes.insert(0, _level_pairs(old, new))

    # One pair of places for each row of the new table, under each type of window.
    _, first = np.unique(new.layout.bias_rows(), return_index=True)
    query, key = np.split(np.array(np.unravel_index(first, 2 * new.layout.window)), 2)
    windows = np.indices((*new.layout.counts[:-1], 1)).reshape(rank, -1, 1)
    picked = [np.stack(axes[at])[:, windows[at], query[at], key[at]] for at in range(rank)]
    found = Pairs(*np.stack(picked, 1))

    kind = np.ravel_multi_index(tuple(found.window), (*old.layout.counts[:-1], 1))
    places = (np.ravel_multi_index(tuple(at), old.layout.window) for at in (found.query, found.key))
    moved = table[kind, :, old.layout.bias_rows()[tuple(places)]].transpose(1, 2)
    if not new.layout.conventions.exact_mask:
        # Inexact masks attend to padding, which the weights know only at the old edges.
        moved = moved.masked_fill(torch.from_numpy(found.sees_padding.any(0))[:, None], SOFT_MASK)
    return moved, torch.from_numpy(found.sees_new.any(0))[:, None]


def _row_pairs(old: Tokens, new: Tokens, axis: int) -> Pairs:
    """Match the pairs of rows by their distance in tokens, and then by latitude."""
    ours, theirs = _windows(new.layout, axis), _windows(old.layout, axis)
    return _nearest_pairs(theirs, ours, old.latitude, new.latitude, np.arange(len(new.latitude)))


def _column_pairs(old: WindowLayout, new: WindowLayout) -> Pairs:
    """Match the pairs of columns within one window, since all longitudes share a bias."""
    theirs, ours = (np.arange(layout.window[-1]) for layout in (old, new))
    windows = ((places[None], 0 * places[None]) for places in (theirs, ours))
    return _nearest_pairs(next(windows), next(windows), theirs, ours, ours)


def _level_pairs(old: Tokens, new: Tokens) -> Pairs:
    """Match the pairs of token levels by the channels that they hold."""
    source, is_new = _match_levels(old.levels, new.levels)
    ours, theirs = _windows(new.layout, 0), _windows(old.layout, 0)
    pairs = _nearest_pairs(theirs, ours, np.arange(len(old.levels)), source, source)
    is_real, is_new = ours[0] != PADDING, is_new[ours[0]]
    return pairs._replace(sees_new=(is_real & ~is_new)[:, :, None] & (is_real & is_new)[:, None])


def _match_levels(old: list[set[Channel]], new: list[set[Channel]]) -> tuple[np.ndarray, ...]:
    """For each new token level, find the old level that is most like it.

    Returns those levels' indices, and whether each new level is one that the parent did not have. A
    level with no channel in common takes the old level of the nearest pressure.
    """
    common = np.array([[len(ours & theirs) for theirs in old] for ours in new])
    source, is_new = common.argmax(1), common.sum(1) == 0
    for level in np.flatnonzero(is_new):
        is_free = level < len(old) and not common[:, level].any()
        if is_free and not (old[level] and new[level]):  # such as a ground level of context alone
            source[level], is_new[level] = level, False
        else:
            gaps = [abs(_pressure(theirs) - _pressure(new[level])) for theirs in old]
            source[level] = np.argmin(gaps)
    return source, is_new


def _pressure(channels: set[Channel]) -> float:
    """Return the mean pressure of a token level's channels, in hPa."""
    levels = [channel.level for channel in channels if channel.level is not None]
    return float(np.mean(levels)) if levels else 1100.0  # the ground, below any level


def _windows(layout: WindowLayout, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the token's index and the mask's region at each (window, place) along one axis.

    The axis must be one that does not wrap: pressure or latitude.
    """
    size, window, shift = layout.resolution[axis], layout.window[axis], layout.shift[axis]
    slots = WindowLayout((size, 1), (window, 1), (shift, 0), False, layout.conventions).slots()
    return slots.token[0], slots.region[0]


def _nearest_pairs(
    old: tuple[np.ndarray, np.ndarray],
    new: tuple[np.ndarray, np.ndarray],
    old_coordinate: np.ndarray,
    new_coordinate: np.ndarray,
    position: np.ndarray,
) -> Pairs:
    """For each new pair of tokens along an axis, choose an old pair whose bias was trained.

    The choice is among the old pairs whose offset is closest, and falls on the one whose query has
    the nearest coordinate. `old` and `new` are results of `_windows`. `position` numbers the new
    tokens so that their differences can be compared with those of the old tokens' indices.
    """
    (theirs, region), (ours, _) = old, new
    shape = (*ours.shape, ours.shape[1])
    nowhere = np.zeros(shape, bool)
    if np.array_equal(theirs, ours) and np.array_equal(old_coordinate, new_coordinate):
        return Pairs._make([*np.indices(shape), nowhere, nowhere])

    is_real = theirs != PADDING
    was_trained = is_real[:, :, None] & is_real[:, None] & (region[:, :, None] == region[:, None])
    window, query, key = candidates = np.array(np.nonzero(was_trained))
    offset, place = theirs[window, key] - theirs[window, query], theirs[window, query]

    wanted = position[ours][:, None] - position[ours][:, :, None]
    coordinate = np.broadcast_to(new_coordinate[ours][:, :, None], shape)
    chosen = np.zeros(shape, int)
    for distance in np.unique(wanted):
        alike = np.flatnonzero(abs(offset - distance) == abs(offset - distance).min())
        gaps = np.subtract.outer(coordinate[wanted == distance], old_coordinate[place[alike]])
        chosen[wanted == distance] = alike[abs(gaps).argmin(1)]
    return Pairs._make([*candidates[:, chosen], nowhere | (ours == PADDING)[:, None], nowhere])
