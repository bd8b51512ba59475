"""Parts of the globe that are scored apart: named belts of latitude, and boxes."""

import logging
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from weatherzoo.arguments import as_words
from weatherzoo.data.assembly.lazy import as_slice
from weatherzoo.domain.area import Area, contains, cut
from weatherzoo.domain.grid import TOLERANCE, Grid
from weatherzoo.errors import WeatherZooError

log = logging.getLogger(__name__)

Regions = str | Iterable[Area]

# South and north edges, both included. The first four are WeatherBench 2's.
BELTS = {
    "global": [(-90, 90)],
    "tropics": [(-20, 20)],
    "northern-extratropics": [(20, 90)],
    "southern-extratropics": [(-90, -20)],
    "midlatitudes": [(-60, -30), (30, 60)],
}


class Region(NamedTuple):
    """The rows and columns of a grid that lie in a region. By default, the whole grid."""

    rows: slice | np.ndarray = slice(None)
    columns: slice | np.ndarray = slice(None)

    def take(self, maps: np.ndarray) -> np.ndarray:
        """Cut the region out of maps of shape (…, latitude, longitude)."""
        return maps[..., self.rows, :][..., self.columns]


def find_regions(regions: Regions, grid: Grid) -> dict[str, Region]:
    """Find the cells of each region on a grid. An item is a box, or names with commas between."""
    return {
        name: _belt(name, grid) if name in BELTS else Region(*cut(grid, name)[:2])
        for name in _names(regions)
    }


def places_in(
    regions: Regions, latitude: np.ndarray, longitude: np.ndarray
) -> dict[str, np.ndarray]:
    """Return for each region a mask of the places that lie in it.

    With no regions, the result has one entry with an empty name, which holds all places.
    """
    found = {
        name: _in_belt(name, latitude) if name in BELTS else contains(name, latitude, longitude)
        for name in _names(regions)
    }
    if empty := [name for name, inside in found.items() if not inside.any()]:
        raise WeatherZooError(f"The region {' and '.join(empty)} holds none of the places.")
    return found or {"": np.ones(len(latitude), bool)}


def _names(regions: Regions) -> Iterator[str]:
    """Yield each region as text: the name of a belt, or a box as `N,W,S,E`."""
    for item in [regions] if isinstance(regions, str) else regions:
        text = item.strip() if isinstance(item, str) else ",".join(map(str, np.ravel(item)))
        for name in as_words(text.lower()) if text[:1].isalpha() else [text]:
            if text[:1].isalpha() and name not in BELTS:
                raise WeatherZooError(
                    f"There is no region '{name}'. Use {', '.join(BELTS)} or a box like "
                    "72,-25,34,45."
                )
            yield name


def _in_belt(name: str, latitude: np.ndarray) -> np.ndarray:
    """Tell for each latitude whether it lies in the named belt."""
    south, north = np.array(BELTS[name]).T[..., None]
    return ((latitude >= south - TOLERANCE) & (latitude <= north + TOLERANCE)).any(0)


def _belt(name: str, grid: Grid) -> Region:
    """Find a named belt's rows on a grid, and warn if the grid covers only a part of it."""
    south, north = np.array(BELTS[name]).T
    latitude = np.array(grid.latitude)
    if not (inside := _in_belt(name, latitude)).any():
        raise WeatherZooError(f"The region {name} holds no row of the grid {grid}.")
    top, *_, bottom = grid.latitude_edges()
    cell = (top - bottom) / len(latitude)
    if not grid.wraps or top + cell < north.max() or bottom - cell > south.min():
        log.warning("The grid %s covers only a part of the region %s.", grid, name)
    return Region(as_slice(np.flatnonzero(inside)))
