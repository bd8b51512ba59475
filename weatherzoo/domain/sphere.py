"""Positions, distances, means and extremes on the sphere."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from weatherzoo.domain.grid import Grid
from weatherzoo.errors import WeatherZooError

RADIUS_KM = 6371

Position = str | Sequence[float]  # latitude and longitude, in degrees


def parse_position(position: Position) -> tuple[float, float]:
    """Read a latitude and a longitude in degrees, from text such as `-17,120` or two numbers."""
    try:
        parts = position.split(",") if isinstance(position, str) else position
        latitude, longitude = map(float, parts)
        if abs(latitude) <= 90 and abs(longitude) <= 360:
            return latitude, longitude
    except (ValueError, TypeError):
        pass
    raise WeatherZooError(
        f"'{position}' is not a position. Write latitude,longitude, like -17,120."
    )


def to_vectors(latitude: ArrayLike, longitude: ArrayLike) -> np.ndarray:
    """Convert degrees north and east to unit vectors (…, 3) from the Earth's centre."""
    north, east = np.broadcast_arrays(np.deg2rad(latitude), np.deg2rad(longitude))
    return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], -1)


def to_degrees(vectors: np.ndarray) -> np.ndarray:
    """Convert vectors (…, 3) of any length to latitudes and longitudes (0 to 360), as (2, …)."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    return np.rad2deg([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x) % (2 * np.pi)])


def kilometres(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the great-circle distances in km between unit vectors (…, 3), which broadcast."""
    return 2 * RADIUS_KM * np.arcsin(np.minimum(np.linalg.norm(first - second, axis=-1) / 2, 1))


def cells_near(grid: Grid, path: np.ndarray, km: float) -> np.ndarray:
    """Mark the cells (latitude, longitude) that lie within `km` of a path.

    The path is unit vectors (point, 3), joined by great circles.
    """
    near, rows = np.zeros(grid.shape, bool), np.array(grid.latitude)
    longitude, angle = np.array(grid.longitude), km / RADIUS_KM
    for start, end in zip(path, path[1:] if len(path) > 1 else path, strict=False):
        reach = np.rad2deg(angle + kilometres(start, end) / RADIUS_KM)
        band = np.abs(rows - to_degrees(start)[0]) <= reach
        cells = to_vectors(rows[band, None], longitude)
        close = np.maximum(cells @ start, cells @ end) >= np.cos(angle)
        axis = np.cross(start, end)
        size = np.linalg.norm(axis)
        if size > 1e-9:
            abreast = (cells @ np.cross(axis, start) >= 0) & (cells @ np.cross(end, axis) >= 0)
            close |= abreast & (np.abs(cells @ axis) <= size * np.sin(angle))
        near[band] |= close
    return near


def smoothed(values: np.ndarray, grid: Grid, km: float) -> np.ndarray:
    """Smooth a map with a Gaussian filter whose standard deviation is `km`.

    Near the edge of a regional grid, the mean is taken over the cells that exist.
    """
    across, along, totals = _gaussians(grid, km)
    size = grid.shape[1] if grid.wraps else 2 * grid.shape[1]
    spectrum = np.fft.rfft(values.astype(np.float32), size)
    return across @ (np.fft.irfft(spectrum * along, size)[:, : grid.shape[1]] / totals)


@lru_cache(4)
def _gaussians(grid: Grid, km: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute the Gaussian filter of `smoothed` for a grid.

    Returns the weights between rows, the Fourier transform of the weights along each row, and the
    sum of the latter at each cell.
    """

    def bell(degrees: np.ndarray) -> np.ndarray:
        deviations = np.abs(np.deg2rad(degrees)) * RADIUS_KM / km
        return np.exp(-(deviations**2) / 2) * (deviations < 6)

    latitude, count = np.array(grid.latitude)[:, None], grid.shape[1]
    size = count if grid.wraps else 2 * count  # a region is padded, so that its edges do not meet
    offsets = np.fft.fftfreq(size, 1 / size) * np.ptp(grid.longitude) / max(count - 1, 1)
    along = np.fft.rfft(bell(offsets * np.cos(np.deg2rad(latitude)))).real
    totals = np.fft.irfft(np.fft.rfft(np.ones(count), size) * along, size)[:, :count]
    across = bell(latitude - latitude.T)
    across /= across.sum(1, keepdims=True)
    return across.astype(np.float32), along.astype(np.float32), totals.astype(np.float32)


def area_mean(values: np.ndarray, grid: Grid) -> float:
    """Return a map's area-weighted mean over the cells that are not NaN."""
    weights = grid.area_weights()[:, None] * ~np.isnan(values)
    return np.nansum(weights * values) / weights.sum() if weights.any() else np.nan


def local_maxima(values: np.ndarray, grid: Grid, edges: bool = False) -> np.ndarray:
    """Mark the cells that have no higher neighbour among their eight, and at least one lower.

    Cells on a regional grid's edge can be maxima only with `edges`. A cell in the row nearest a
    pole is compared with all the cells of the two rows round that pole.
    """
    padded = np.pad(values, 1, constant_values=-np.inf if edges else np.nan)
    if grid.wraps:
        padded[1:-1, [0, -1]] = values[:, [-1, 0]]
    for edge, cap in ((0, values[:2]), (-1, values[-2:])):
        if grid.wraps and abs(grid.latitude_edges()[edge]) == 90:
            padded[edge] = cap.max()
    rows, columns = values.shape
    highest, flat = np.ones(values.shape, bool), np.ones(values.shape, bool)
    for down, along in product(range(3), repeat=2):
        neighbour = padded[down : down + rows, along : along + columns]
        highest &= values >= neighbour
        flat &= values == neighbour
    return highest & ~flat
