"""What a network's tensors and tokens have to do with its fields and its grid.

`Network.roles` gives a role to each tensor that must follow a change of task. All other tensors
are carried over as they are. `Network.token_map` says what a layer's tokens stand for.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from weatherzoo.layers.conventions import Conventions

NO_MAP = -1  # stands for the padding of a patch


class Reads(NamedTuple):
    """A layer whose `weight` has, along `axis`, an equal block for each of the input `maps`.

    The inputs are numbered as in `cat([state.flatten(1, 2), context], 1)`, and a network's own
    maps follow. If several token levels share the weights, `maps` has the shape
    (token level, variable, level in a patch).

    With `shares_tokens`, the layer's result is added to tokens that another layer fills too. If
    adapting adds such a layer, it starts at zero.
    """

    maps: Sequence[int] | np.ndarray
    axis: int = 1
    shares_tokens: bool = False


class Writes(NamedTuple):
    """A last layer whose `weight` and `bias` have a block for each output, (moment, channel)."""

    maps: Sequence[int] | np.ndarray
    axis: int = 0


class OnGrid(NamedTuple):
    """A tensor that ends in (latitude, longitude), perhaps with padding after the last cells."""

    levels: Sequence[int] | np.ndarray | None = None  # along the axis before those, if it has one


class Serves(NamedTuple):
    """One of several modules of the same build, such as FengWu's branches, and its channels."""

    channels: Sequence[int] | np.ndarray


class OnTokens(NamedTuple):
    """A table (row, column, width) with a vector for each token.

    `rows` and `columns` give the tokens' centres as indices into the latitudes and longitudes,
    with fractions. The centre of a token that is partly padding may lie past the last cell.
    """

    rows: np.ndarray
    columns: np.ndarray


class Joins(NamedTuple):
    """The layer by which a module that `Serves` some channels adds to the tokens that all share.

    In a new module the layer starts at zero, so that the known channels are not disturbed.
    """


TensorRole = Reads | Writes | OnGrid | OnTokens | Serves | Joins


class TokenMap(NamedTuple):
    """Indices into a layer's token grid, which is ([level,] row, column).

    Channel c at the cell (i, j) lies in the token (level[c], row[i], column[j]). A layer on a flat
    grid has the one level 0. In FengWu's fuser a level is a modality.
    """

    level: np.ndarray  # for each channel of the state; -1 if the layer does not hold it
    row: np.ndarray  # for each latitude
    column: np.ndarray  # for each longitude


def token_of_cell(cells: int, patch: int, conventions: Conventions, halved: bool) -> np.ndarray:
    """Along one axis: the patch that holds each cell, or the pair of patches if `halved`."""
    token = (np.arange(cells) + conventions.margins(cells, patch)[0]) // patch
    return token // 2 if halved else token


def map_tokens(
    level: np.ndarray,
    grid: Sequence[int],
    patch: Sequence[int],
    conventions: Conventions,
    halved: bool,
) -> TokenMap:
    """The `TokenMap` of a layer on patches of a grid, or on pairs of patches if `halved`."""
    row, column = (token_of_cell(grid[at], patch[at], conventions, halved) for at in (-2, -1))
    return TokenMap(level, row, column)
