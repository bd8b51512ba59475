"""How a field was derived, where that decides its values: over which levels, and within which box.

A total depends on the levels that go into it. A difference, such as vorticity, is one-sided at the
edge of the grid on which it is taken. A forecast records both, so that its truth is derived alike.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from weatherzoo.data.provenance import Provenance
from weatherzoo.domain.area import Cut, cells_in, corners, cut, format_area, parse_area, rim
from weatherzoo.domain.grid import TOLERANCE, Grid
from weatherzoo.domain.variables import is_column
from weatherzoo.errors import WeatherZooError
from weatherzoo.text import describe_levels

DIFFERENCED = ("vorticity", "divergence")
# Levels stand for a whole column of vapour if they span these pressures, with no wider gap. In hPa.
COLUMN_TOP, COLUMN_BOTTOM, COLUMN_GAP = 300, 1000, 200


class Derivation(NamedTuple):
    """The levels and the area from which a field was derived.

    `levels` are the ingredients' levels in hPa. `area` is the box N,W,S,E of their grid, and is
    empty if that grid is global.
    """

    levels: Sequence[float | None] = ()
    area: str = ""

    def box_within(self, grid: Grid) -> Cut | None:
        """Locate `area` within a larger grid. Return None unless its edges are on grid points."""
        with suppress(WeatherZooError):
            box = cut(grid, self.area or None)
            if box.grid.shape != grid.shape and min(box.grid.shape) > 1:
                apart = (np.subtract(corners(box.grid), parse_area(self.area)) + 180) % 360 - 180
                return box if (abs(apart) <= TOLERANCE).all() else None
        return None

    def edge(self, grid: Grid) -> np.ndarray:
        """Mark the cells (latitude, longitude) in which the differences were one-sided."""
        if not self.area:
            return np.zeros(grid.shape, bool)
        north, west, south, east = parse_area(self.area)
        rows = [(row, west, row, east) for row in (north, south) if abs(row) < 90]
        columns = [] if grid.wraps else [(north, at, south, at) for at in (west, east)]
        sides = [cells_in(grid, side) for side in rows + columns]
        return np.any([np.zeros(grid.shape, bool), *sides], 0)


def derivation(levels: Sequence[float | None], grid: Grid) -> Derivation:
    """Describe a derivation from these levels, on this grid."""
    return Derivation(levels, format_area(corners(grid)) if rim(grid).any() else "")


def is_whole_column(levels: Sequence[float | None]) -> bool:
    """Tell whether a total over these levels can be compared with a stored or an observed one.

    An empty list of levels means that the total was stored and not derived, so it is whole.
    """
    if not (known := sorted(level for level in levels if level)):
        return True
    gaps = [lower - upper for upper, lower in pairwise(known) if lower > COLUMN_TOP]
    return known[0] <= COLUMN_TOP and known[-1] >= COLUMN_BOTTOM and max(gaps) <= COLUMN_GAP


def describe_column(name: str, levels: Sequence[float | None]) -> str:
    """Return words such as ` over 700, 850 hPa` for a column's total, and none for other fields."""
    return f" over {describe_levels(filter(None, levels))}" if is_column(name) else ""


def record_of(derivations: Mapping[str, Derivation]) -> tuple[str, ...]:
    """Write the derivations that decide their fields' values, as `Provenance.derived_fields`."""
    entries = []
    for name, (levels, area) in derivations.items():
        if is_column(name):
            entries.append(name + describe_column(name, levels))
        elif name in DIFFERENCED:
            entries.append(f"{name} within {area}" if area else name)
    return tuple(entries)


def recorded(attrs: Mapping) -> dict[str, Derivation]:
    """Read what `record_of` wrote from a dataset's attributes, by variable."""
    found = {}
    for entry in Provenance.read(attrs).derived_fields:
        name, _, rest = entry.partition(" ")
        if rest.startswith("within "):
            found[name] = Derivation(area=rest.removeprefix("within "))
        else:
            found[name] = Derivation([*map(float, re.findall(r"\d+\.?\d*", rest))])
    return found


def unlike_cells(name: str, sides: Sequence[Mapping], grid: Grid) -> np.ndarray:
    """Mark the cells (latitude, longitude) in which datasets derived a field differently.

    `sides` has each dataset's attributes. Such cells lie at the edge of one dataset's grid, where
    its differences are one-sided, and inside another's, where they are centred.
    """
    derivations = (recorded(attrs).get(name) for attrs in sides)
    edges = [way.edge(grid) for way in derivations if way is not None]
    return np.any(edges, 0) & ~np.all(edges, 0) if edges else np.zeros(grid.shape, bool)
