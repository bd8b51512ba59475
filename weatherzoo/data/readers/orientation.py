"""Put a file's rows in order from north to south, and its columns from west to east."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from weatherzoo.data.assembly.lazy import as_slice
from weatherzoo.domain.grid import TOLERANCE, Grid
from weatherzoo.errors import WeatherZooError


class Orientation(NamedTuple):
    """A file's grid in canonical order, and where its rows and columns lie in the file."""

    grid: Grid
    rows: slice | np.ndarray
    columns: slice | np.ndarray
    changes: tuple[str, ...] = ()


def orientation_of(latitude: np.ndarray, longitude: np.ndarray) -> Orientation:
    """Work out a file's `Orientation`. Files on one grid, often thousands, share one object."""
    return _orientation(*((axis.tobytes(), axis.dtype.str) for axis in (latitude, longitude)))


@lru_cache(maxsize=16)
def _orientation(*axes: tuple[bytes, str]) -> Orientation:
    latitude, longitude = (as_decimal(np.frombuffer(*axis)) for axis in axes)
    distinct = len(np.unique(latitude)) == len(latitude) > 0
    if not (distinct and np.abs(latitude).max() <= 90 + TOLERANCE):
        raise WeatherZooError("its latitudes are not distinct values from -90 to 90.")
    if not (len(longitude) and np.isfinite(longitude).all()):
        raise WeatherZooError("its longitudes are not numbers.")
    rows = np.argsort(-latitude)

    east = np.maximum((longitude + TOLERANCE) % 360 - TOLERANCE, 0).round(8)
    _, columns = np.unique(east.round(3), return_index=True)
    east = east[columns]
    gaps = np.diff(east, prepend=east[-1] - 360)
    if len(gaps) > 1 and gaps.max() > 1.1 * np.sort(gaps)[-2]:
        west = gaps.argmax()  # a box starts where its one wide gap ends
        east = np.append(east[west:], east[:west] + 360).round(8)
        columns = np.roll(columns, -west)

    changes = {
        "latitudes put north to south": (np.diff(rows) != 1).any(),
        "longitudes counted east from 0°": not np.allclose(east, longitude[: len(east)]),
        "repeated longitude dropped": len(east) < len(longitude),
    }
    grid = Grid(tuple(latitude[rows].tolist()), tuple(east.tolist()))
    made = tuple(change for change, happened in changes.items() if happened)
    return Orientation(grid, as_slice(rows), as_slice(columns), made)


def as_decimal(values: np.ndarray) -> np.ndarray:
    """As float64, by way of text, so that float32's 0.4 becomes 0.4 and not 0.4000000059."""
    exact = values.astype(str) if values.dtype == np.float32 else values
    return exact.astype(np.float64).round(8) + 0.0
