"""A latitude-longitude grid in canonical order: north to south, west to east."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from weatherzoo.errors import WeatherZooError

if TYPE_CHECKING:
    import xarray as xr

TOLERANCE = 1e-3  # degrees: above the rounding of float32 and GRIB 1, far below any cell


@dataclass(frozen=True, repr=False)
class Grid:
    """The points of a regular or Gaussian latitude-longitude grid.

    Attributes:
        latitude: The rows, in degrees north, from north to south.
        longitude: The columns, in degrees east, from west to east.
    """

    latitude: tuple[float, ...]
    longitude: tuple[float, ...]

    @classmethod
    def of(cls, data: "xr.Dataset | xr.DataArray") -> Self:
        """Return the grid of a dataset that has `latitude` and `longitude` coordinates."""
        return cls(tuple(data.latitude.values.tolist()), tuple(data.longitude.values.tolist()))

    @classmethod
    def globe(cls, rows: int, columns: int) -> Self:
        """Make an evenly spaced grid from pole to pole and from 0° east, like ERA5's."""
        latitude = np.linspace(90, -90, rows)
        longitude = np.arange(columns) * 360 / columns
        return cls(tuple(latitude.tolist()), tuple(longitude.tolist()))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return len(self.latitude), len(self.longitude)

    @property
    def wraps(self) -> bool:
        """Whether the columns go round the globe, so that the last is the first one's neighbour."""
        gaps = np.diff(self.longitude, append=self.longitude[0] + 360)
        return len(gaps) > 1 and bool(np.ptp(gaps) < 0.1 * gaps[0])

    def matches(self, other: "Grid") -> bool:
        """Tell whether another grid has the same points, to within a thousandth of a degree."""
        if self == other:  # This is the usual case, and far quicker to tell.
            return True
        return self.shape == other.shape and np.allclose(
            self.latitude + self.longitude, other.latitude + other.longitude, 0, TOLERANCE
        )

    def nearest(self, latitude: float, longitude: float) -> tuple[int, int]:
        """Return the row and column of the cell that holds a point, in degrees north and east."""
        north, south = self.latitude_edges()[[0, -1]]
        east = np.abs((np.array(self.longitude) - longitude + 180) % 360 - 180)
        half_cell = max(np.diff(self.longitude), default=1) / 2 + TOLERANCE
        if not (south <= latitude <= north and east.min() <= half_cell):
            raise WeatherZooError(f"The point {latitude:g},{longitude:g} lies outside {self}.")
        return int(np.abs(np.array(self.latitude) - latitude).argmin()), int(east.argmin())

    def coordinates(self) -> dict[str, tuple[str, np.ndarray, dict[str, str]]]:
        """Return the `coords` of an xarray object on this grid, with their units."""
        return {
            "latitude": ("latitude", np.array(self.latitude), {"units": "degrees_north"}),
            "longitude": ("longitude", np.array(self.longitude), {"units": "degrees_east"}),
        }

    def latitude_edges(self) -> np.ndarray:
        """Return the latitudes of the cells' edges: one more than there are rows.

        Edges lie halfway between rows and half a cell beyond the outer ones, but never past a pole.
        """
        rows = np.array(self.latitude)
        edges = -cell_edges(-rows)
        if self.wraps and len(rows) > 1:
            # A Gaussian grid's outer rows are more than half a cell from the pole, yet cover it.
            covers_pole = np.abs(2 * rows[[0, -1]] - rows[[1, -2]]) > 90 + TOLERANCE
            edges[[0, -1]] = np.where(covers_pole, [90, -90], edges[[0, -1]])
        return np.clip(edges, -90, 90)

    def area_weights(self) -> np.ndarray:
        """Return the area of a cell in each row, scaled to a mean of 1."""
        areas = -np.diff(np.sin(np.deg2rad(self.latitude_edges())))
        return areas / areas.mean()

    def __repr__(self) -> str:
        return f"<Grid {self}>"

    def __str__(self) -> str:
        lat, lon = self.latitude, self.longitude
        return (
            f"{len(lat)} × {len(lon)} {'global' if self.wraps else 'regional'} "
            f"(latitude {lat[0]:g} to {lat[-1]:g}, longitude {lon[0]:g} to {lon[-1]:g})"
        )


def cell_edges(centres: ArrayLike) -> np.ndarray:
    """Return the edges of cells along an ascending axis, in degrees.

    They lie halfway between the centres, and half a cell beyond the outer ones.
    """
    if np.size(centres) == 1:
        return np.add(centres, [-0.5, 0.5])
    extended = np.pad(centres, 1, mode="reflect", reflect_type="odd")
    return (extended[1:] + extended[:-1]) / 2
