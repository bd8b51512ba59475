"""Describe how a network's tensors and tokens correspond to its fields and its grid.

Adapting weights to a new task relies on this. `Network.roles` gives a role to each tensor that must
change with the task, and all other tensors are copied unchanged. `Network.token_map` says which
channels and cells a layer's tokens hold.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from weatherzoo.layers.conventions import Conventions

NO_MAP = -1  # stands for the padding of a patch


class Reads(NamedTuple):
    """The role of an input layer, whose `weight` has an equal block along `axis` for each map.

    `maps` lists those inputs. They are numbered as in `cat([state.flatten(1, 2), context], 1)`,
    followed by any maps that the network holds itself. If several token levels share the weights,
    `maps` has the shape (token level, variable, level in a patch).

    With `shares_tokens`, the layer's result is added to tokens that another layer fills too. If
    adapting adds such a layer, it starts at zero.
    """

    maps: Sequence[int] | np.ndarray
    axis: int = 1
    shares_tokens: bool = False


class Writes(NamedTuple):
    """The role of an output layer, whose `weight` and `bias` have a block for each of `maps`.

    The outputs are numbered along (moment, channel), flattened. The blocks lie along `axis`.
    """

    maps: Sequence[int] | np.ndarray
    axis: int = 0


class OnGrid(NamedTuple):
    """The role of a tensor whose last axes are latitude and longitude, perhaps with padding."""

    levels: Sequence[int] | np.ndarray | None = None  # along the axis before those, if it has one


class Serves(NamedTuple):
    """The role of a module that handles only some channels, such as one of FengWu's branches."""

    channels: Sequence[int] | np.ndarray


class OnTokens(NamedTuple):
    """The role of a position table (row, column, width), which has a vector for each token.

    `rows` and `columns` give the tokens' centres as fractional indices into the latitudes and
    longitudes. The centre of a token that is partly padding may lie past the last cell.
    """

    rows: np.ndarray
    columns: np.ndarray


class Joins(NamedTuple):
    """The role of the layer through which a branch adds to the tokens that all branches share.

    In a new branch this layer starts at zero, so that the known channels are not disturbed.
    """


TensorRole = Reads | Writes | OnGrid | OnTokens | Serves | Joins


class TokenMap(NamedTuple):
    """Which token of a layer holds each channel and grid cell.

    Channel c at the cell (i, j) lies in the token (level[c], row[i], column[j]). A layer on a flat
    grid has only level 0. In FengWu's fuser, each level is a modality.
    """

    level: np.ndarray  # for each channel of the state; -1 if the layer does not hold it
    row: np.ndarray  # for each latitude
    column: np.ndarray  # for each longitude


def token_of_cell(cells: int, patch: int, conventions: Conventions, halved: bool) -> np.ndarray:
    """Return the token that holds each cell along one axis. With `halved`, it spans two patches."""
    token = (np.arange(cells) + conventions.margins(cells, patch)[0]) // patch
    return token // 2 if halved else token


def map_tokens(
    level: np.ndarray,
    grid: Sequence[int],
    patch: Sequence[int],
    conventions: Conventions,
    halved: bool,
) -> TokenMap:
    """Build the `TokenMap` of a layer at the patches' resolution, or at half that if `halved`."""
    row, column = (token_of_cell(grid[axis], patch[axis], conventions, halved) for axis in (-2, -1))
    return TokenMap(level, row, column)
