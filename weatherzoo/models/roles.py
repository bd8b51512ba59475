"""What a network's tensors have to do with its fields, so that they can follow a change of task.

`Network.roles` gives one of these for each name. All other tensors are carried over as they are.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

NO_MAP = -1  # stands for the padding of a patch


class Reads(NamedTuple):
    """A layer whose `weight` has, along `axis`, an equal block for each of the input `maps`.

    The inputs are numbered as in `cat([state.flatten(1, 2), context], 1)`, and a network's own
    maps follow. If several token levels share the weights, `maps` has the shape
    (token level, variable, level in a patch).
    """

    maps: Sequence[int] | np.ndarray
    axis: int = 1


class Writes(NamedTuple):
    """The same for a last layer's `weight` and `bias`. Outputs count as (moment, channel)."""

    maps: Sequence[int] | np.ndarray
    axis: int = 0


class OnGrid(NamedTuple):
    """A tensor that ends in (latitude, longitude), perhaps with padding after the last cells."""

    levels: Sequence[int] | np.ndarray | None = None  # along the axis before those, if it has one


class Serves(NamedTuple):
    """One of several modules of the same build, such as FengWu's branches, and its channels."""

    channels: Sequence[int] | np.ndarray


Role = Reads | Writes | OnGrid | Serves
