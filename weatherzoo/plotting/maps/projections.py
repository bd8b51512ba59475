"""Map projections: from longitude and latitude to the x and y of ordinary Matplotlib axes."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from weatherzoo.domain.area import Area
from weatherzoo.domain.grid import TOLERANCE, Grid, cell_edges
from weatherzoo.errors import WeatherZooError

Projection = Literal["robinson", "north-polar", "south-polar", "flat"]

POLAR_AREAS: dict[str | None, Area] = {
    "north-polar": (90, 0, 20, 360),
    "south-polar": (-20, 0, -90, 360),
}

# Robinson's table, every 5° from the equator: a parallel's length, and its distance from there.
ROBINSON_LATITUDES = np.arange(0, 91, 5)
ROBINSON_LENGTHS = (
    *(1, 0.9986, 0.9954, 0.99, 0.9822, 0.973, 0.96, 0.9427, 0.9216, 0.8962),
    *(0.8679, 0.835, 0.7986, 0.7597, 0.7186, 0.6732, 0.6213, 0.5722, 0.5322),
)
ROBINSON_DISTANCES = (
    *(0, 0.062, 0.124, 0.186, 0.248, 0.31, 0.372, 0.434, 0.4958, 0.5571),
    *(0.6176, 0.6769, 0.7346, 0.7903, 0.8435, 0.8936, 0.9394, 0.9761, 1),
)
ROBINSON_HEIGHT = 0.5072  # the map's height over its width


@dataclass(frozen=True)
class View:
    """A box of the globe in a projection. On a flat map, x and y are longitude and latitude."""

    projection: Projection
    west: float
    east: float
    south: float
    north: float

    @classmethod
    def of(
        cls, grid: Grid, projection: Projection | None, centre: float | None, cells: bool
    ) -> Self:
        """Make the view that shows all of a grid, by default in the projection that suits it.

        With `cells` it reaches to the edges of the outer cells, and otherwise to their centres.
        """
        latitude = grid.latitude_edges()[[0, -1]]
        if not cells:
            latitude = np.where(np.abs(latitude) == 90, latitude, np.take(grid.latitude, [0, -1]))
        north, south = latitude.tolist()
        if centre is not None and not abs(centre) <= 360:
            raise WeatherZooError(f"--centre must be a longitude, not {centre:g}.")
        if grid.wraps:
            west, east = (centre or 0) - 180, (centre or 0) + 180
        elif centre is not None:
            raise WeatherZooError("--centre is for maps that go round the globe. Leave it out.")
        else:
            longitude = cell_edges(grid.longitude) if cells else np.array(grid.longitude)
            turns = np.ceil((longitude.mean() - 180) / 360)  # so that London is at −0.1, not 359.9
            west, east = (longitude[[0, -1]] - 360 * turns).tolist()

        projection = projection or _usual_projection(grid.wraps, south, north)
        view = cls(projection, west, east, south, north)
        if (view.pole * np.array(grid.latitude)).min() < -TOLERANCE:
            raise WeatherZooError(
                f"A {projection} map ends at the equator, but the area runs from latitude "
                f"{grid.latitude[0]:g} to {grid.latitude[-1]:g}. Change --area or --projection."
            )
        return view

    @property
    def centre(self) -> float:
        """The longitude in the middle of the map."""
        return (self.west + self.east) / 2

    @property
    def wraps(self) -> bool:
        """Whether the map goes all the way round the globe."""
        return self.east - self.west > 360 - TOLERANCE

    @property
    def pole(self) -> int:
        """1 on a map of the north pole, −1 on one of the south pole, and otherwise 0."""
        return {"north-polar": 1, "south-polar": -1}.get(self.projection, 0)

    @property
    def stretch(self) -> float:
        """The axes' aspect ratio, which leaves a flat regional map true at its middle latitude."""
        if self.projection != "flat" or self.wraps:
            return 1
        return 1 / max(np.cos(np.deg2rad(self.south + self.north) / 2), 0.3)

    @property
    def tallness(self) -> float:
        """The map's height over its width."""
        width, height = np.ptp(self.outline(), axis=0)
        return self.stretch * height / width

    def project(self, longitude: ArrayLike, latitude: ArrayLike) -> np.ndarray:
        """Project longitudes and latitudes to x and y, which are stacked along a new first axis.

        A unit of x or y is about one degree.
        """
        longitude, latitude = np.broadcast_arrays(longitude, latitude)
        eastward = longitude - self.centre
        if self.projection == "robinson":
            length = np.interp(np.abs(latitude), ROBINSON_LATITUDES, ROBINSON_LENGTHS)
            distance = np.interp(np.abs(latitude), ROBINSON_LATITUDES, ROBINSON_DISTANCES)
            height = 180 * ROBINSON_HEIGHT * np.copysign(distance, latitude)
            return np.array([eastward * length, height])
        if self.pole:
            # Stereographic. The opposite pole would lie at infinity.
            radius = 90 * np.tan(np.deg2rad(np.minimum(90 - self.pole * latitude, 150)) / 2)
            angle = np.deg2rad(eastward)
            return np.array([radius * np.sin(angle), -self.pole * radius * np.cos(angle)])
        return np.array([longitude, latitude], float)

    def line(self, longitude: ArrayLike, latitude: ArrayLike) -> np.ndarray:
        """Project the points of a line, with a NaN gap wherever it crosses the map's seam.

        Unlike `project`, this takes longitudes in any range.
        """
        seam = self.centre - 180
        points = self.project(np.subtract(longitude, seam) % 360 + seam, latitude)
        return np.insert(points, np.flatnonzero(np.abs(np.diff(points[0])) > 180) + 1, np.nan, 1)

    def outline(self) -> np.ndarray:
        """Return the x and y of points along the map's edge, as (point, 2)."""
        along = np.linspace(self.west, self.east, 361)
        up = np.linspace(self.south, self.north, 181)
        if self.pole and self.wraps:
            return self.project(along, self.south if self.pole > 0 else self.north).T
        sides = (
            (along, self.south),
            (self.east, up),
            (along[::-1], self.north),
            (self.west, up[::-1]),
        )
        return np.concatenate([self.project(*side).T for side in sides])

    def columns(self, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices and longitudes of a grid's columns as they cross the map eastward."""
        count = len(grid.longitude)
        if not grid.wraps:
            turns = round((np.mean(grid.longitude) - self.centre) / 360)
            return np.arange(count), np.array(grid.longitude) - 360 * turns
        # The columns reach past the seam on both sides, so that no strip stays blank.
        first = (self.west - grid.longitude[0]) * count / 360
        steps = np.arange(np.floor(first), np.ceil(first) + count + 1).astype(int)
        return steps % count, grid.longitude[0] + steps * 360 / count


def _usual_projection(wraps: bool, south: float, north: float) -> Projection:
    """Choose Robinson's projection for the globe, a polar one for a cap, and else a flat map."""
    if wraps and north - south > 150:
        return "robinson"
    if wraps and north == 90 and south >= 0:
        return "north-polar"
    return "south-polar" if wraps and south == -90 and north <= 0 else "flat"
