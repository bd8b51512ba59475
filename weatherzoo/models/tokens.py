"""Which of a network's cells and channels each token of a layer stands for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from weatherzoo.layers.conventions import Conventions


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
    row, column = (token_of_cell(grid[at], patch[at], conventions, halved) for at in (-2, -1))
    return TokenMap(level, row, column)
