"""Finds cyclones in a map and follows them to the next, by the anomaly or by the paper's rules."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from weatherzoo.data.forecasts.forecast import Forecast
from weatherzoo.data.physics.derived import vorticity
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.interpolation import covers
from weatherzoo.domain.sphere import (
    RADIUS_KM,
    cells_near,
    kilometres,
    local_maxima,
    smoothed,
    to_degrees,
    to_vectors,
)
from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import HOUR
from weatherzoo.domain.variable_table import LAND
from weatherzoo.errors import WeatherZooError

# A low is a minimum of the anomaly, which is msl filtered to the scales of cyclones. It is thus the
# same on any grid, and is still found where a steep gradient leaves it no closed isobar.
SMALLEST_KM, LARGEST_KM = 200, 1000  # standard deviations of Gaussian means
MIN_DEPTH = 100  # Pa of the anomaly
NEAR_KM = 500  # minima that are nearer than this belong to one low
# Latitudes, and how far from its expected place a cyclone may be after 6 h at each. The reach grows
# as the root of time. Outside the tropics, cyclones are larger, faster and apt to form new centres.
REACH_KM = (20, 35), (450, 900)
# Latitudes, and a new cyclone's usual eastward speed at each: in the trades and the westerlies.
USUAL_KM_PER_HOUR = (15, 25, 35, 55, 75), (-15, 0, 35, 35, 0)
MEMORY_HOURS = 12  # a track's motion is a running mean over about this time
MAX_FILLING = 4  # a low that is this many times shallower is taken for another low
MAX_STEP_HOURS = 36
CORE_KM = 278

PAPER_REACH_KM = 445  # from the last position, for each 6 h
MIN_VORTICITY = 5e-5
MIN_LAND_WIND = 8
TROPICS = 30

MSL = Channel("mean_sea_level_pressure")
VORTICITY = Channel("vorticity", 850)
WIND_850 = Channel("u_component_of_wind", 850), Channel("v_component_of_wind", 850)
WIND_10M = Channel("10m_u_component_of_wind"), Channel("10m_v_component_of_wind")
THICKNESS = Channel("geopotential", 200), Channel("geopotential", 850)

# Why a track ends.
DATA_ENDS, GAP = "the data ends", "a gap in the data"
FILLED, MERGED, LEFT = "it filled", "it merged with another low", "it left the grid"


class Lows(NamedTuple):
    """The lows in one map. Each array has a row for each low, and places are unit vectors."""

    centres: np.ndarray  # of the anomaly, which moves more steadily than the lowest pressure
    depths: np.ndarray
    positions: np.ndarray  # of the lowest minimum of msl near the centre, or else of the centre
    cells: np.ndarray  # the row and column of each position


class Weather:
    """The maps of one member of a forecast at one time. Each is read when it is first needed."""

    def __init__(self, forecast: Forecast, start: int, lead: int, member: int) -> None:
        self.forecast, self.grid = forecast, forecast.grid
        self.start, self.lead, self.member = start, lead, member
        self.time = forecast.times[start] + forecast.leads[lead]

    def has(self, *channels: Channel) -> bool:
        """Tell whether the forecast has all these channels."""
        return all(map(self.forecast.has, channels))

    def read(self, channel: Channel) -> np.ndarray:
        """Read one channel's map (latitude, longitude), and refuse values that no weather has."""
        values = self.forecast.read(
            channel.variable, [channel.level], [self.start], self.lead, self.member
        )[0, 0, 0]
        when = self.forecast.describe_step(self.start, self.lead)
        self.forecast.check(channel, values, f" {when}")
        return values

    @cached_property
    def msl(self) -> np.ndarray:
        return self.read(MSL)

    def is_blank(self) -> bool:
        """Tell whether this step was never written, so that msl is all NaN. Refuse partial NaN."""
        if not (np.isfinite(self.msl).all() or np.isnan(self.msl).all()):
            step = self.forecast.describe_step(self.start, self.lead)
            raise WeatherZooError(f"There are NaN or infinite values in msl {step}.")
        return bool(np.isnan(self.msl[0, 0]))

    @cached_property
    def lows(self) -> Lows:
        """Find the lows: the minima of the pressure anomaly that are deep enough and far apart."""
        msl, grid = self.msl, self.grid
        cell_km = np.deg2rad(np.ptp(grid.latitude)) * RADIUS_KM / grid.shape[0]
        dips = msl.mean() - msl
        depth = smoothed(dips, grid, SMALLEST_KM) - smoothed(dips, grid, max(LARGEST_KM, cell_km))
        cells, centres = _peaks(
            depth, grid, local_maxima(depth, grid, edges=True) & (depth >= MIN_DEPTH)
        )
        close = centres @ centres.T > np.cos(NEAR_KM / RADIUS_KM)
        is_alone = ~np.tril(close, -1).any(1)
        cells, centres = cells[is_alone], centres[is_alone]
        lows = Lows(centres, depth[*cells.T], centres.copy(), cells)
        # On a region's edge, the anomaly may be that of a low outside. Such a low is kept only if
        # msl itself has a minimum near it.
        is_inside = local_maxima(depth, grid)[*cells.T]
        if len(centres):
            cells, minima = _peaks(-msl, grid, local_maxima(-msl, grid) & (depth > 0))
            cosines = minima @ centres.T
            is_lower = msl[*cells.T] <= msl[*lows.cells.T][cosines.argmax(1)]
            near = np.flatnonzero(is_lower & (cosines.max(1) > np.cos(NEAR_KM / RADIUS_KM)))
            owners, lowest = np.unique(cosines[near].argmax(1), return_index=True)
            lows.positions[owners], lows.cells[owners] = minima[near[lowest]], cells[near[lowest]]
            is_inside[owners] = True
        return Lows(*(column[is_inside] for column in lows))

    @cached_property
    def wind(self) -> np.ndarray | None:
        """The wind speed at 10 m, in m/s, or None if the forecast has no such wind."""
        return np.hypot(*map(self.read, WIND_10M)) if self.has(*WIND_10M) else None

    @cached_property
    def vorticity_850(self) -> np.ndarray:
        if self.has(VORTICITY):
            return self.read(VORTICITY)
        return vorticity(self.read(WIND_850[0]), self.read(WIND_850[1]), self.grid)

    @cached_property
    def warm_cores(self) -> np.ndarray:
        """A mask of the local maxima of the thickness between 850 and 200 hPa."""
        return local_maxima(self.read(THICKNESS[0]) - self.read(THICKNESS[1]), self.grid)

    def place(self, cell: np.ndarray) -> np.ndarray:
        """Return the unit vector of the cell at a (row, column)."""
        return to_vectors(self.grid.latitude[cell[0]], self.grid.longitude[cell[1]])

    def core(self, cell: np.ndarray) -> np.ndarray:
        """Return a mask of the cells within `CORE_KM` of the cell at a (row, column)."""
        return cells_near(self.grid, self.place(cell)[None], CORE_KM)

    def skipped_rules(self) -> dict[str, str]:
        """Name the paper's rules that cannot be applied, each with the fields that it needs."""
        rules = {
            "vorticity": (self.has(VORTICITY) or self.has(*WIND_850), "winds at 850 hPa"),
            "thickness": (self.has(*THICKNESS), "z at 200 and 850 hPa"),
            "land": (
                LAND in self.forecast.first and self.has(*WIND_10M),
                "a land-sea mask and 10 m winds",
            ),
        }
        return {rule: fields for rule, (is_usable, fields) in rules.items() if not is_usable}

    def broken_rule(self, cell: np.ndarray) -> str | None:
        """Name the first of the paper's rules that a minimum of msl fails, or return None."""
        latitude, core, skipped = self.grid.latitude[cell[0]], self.core(cell), self.skipped_rules()
        sense = 1 if latitude >= 0 else -1
        if "vorticity" not in skipped and (sense * self.vorticity_850[core]).max() <= MIN_VORTICITY:
            return "vorticity"
        if (
            "thickness" not in skipped
            and abs(latitude) > TROPICS
            and not self.warm_cores[core].any()
        ):
            return "thickness"
        if "land" in skipped or self.wind is None or self.forecast.first[LAND][*cell] <= 0.5:
            return None
        return None if self.wind[core].max() > MIN_LAND_WIND else "land"


def _peaks(values: np.ndarray, grid: Grid, is_peak: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Locate the maxima that `is_peak` marks in a map, highest first.

    Returns each one's (row, column), and its unit vector between the cells, which comes from
    parabolas through its neighbours.
    """
    cells = np.argwhere(is_peak)
    cells = cells[np.argsort(-values[*cells.T], kind="stable")]
    (rows, columns), (height, width) = cells.T, grid.shape
    top = values[rows, columns].astype(float)

    def shift(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return (after - before.astype(float)) / np.maximum(2 * (2 * top - before - after), 1e-9)

    north, south = np.clip([rows - 1, rows + 1], 0, height - 1)
    west, east = np.arange(width).take(
        [columns - 1, columns + 1], mode="wrap" if grid.wraps else "clip"
    )
    down = shift(values[north, columns], values[south, columns])
    along = shift(values[rows, west], values[rows, east])
    latitude = np.interp(rows + down, range(height), grid.latitude)
    spacing = np.ptp(grid.longitude) / max(width - 1, 1)
    return cells, to_vectors(latitude, np.take(grid.longitude, columns) + along * spacing)


class Track:
    """A cyclone's positions so far, as the `rows` of a table. `end` says why it has ended."""

    def __init__(self) -> None:
        self.rows: list[dict] = []
        self.end = ""

    @classmethod
    def near(cls, weather: Weather, place: np.ndarray) -> Self | None:
        """Start a track from the cyclone near a unit vector, or return None if there is none."""
        raise NotImplementedError

    def extend(self, weather: Weather) -> None:
        """Add the cyclone's position in the next map, or end the track."""
        raise NotImplementedError

    def _hours_to(self, weather: Weather) -> float:
        return (weather.time - self.rows[-1]["time"]) / HOUR

    def _add(self, weather: Weather, position: np.ndarray, cell: np.ndarray) -> None:
        """Append a row with a position, the pressure in its cell and the strongest wind near it."""
        latitude, longitude = to_degrees(position).round(3)
        wind = np.nan if weather.wind is None else weather.wind[weather.core(cell)].max()
        self.rows.append(
            {
                "time": weather.time,
                "latitude": latitude + 0,  # adding 0 turns −0 into 0
                "longitude": longitude % 360,
                "msl": round(float(weather.msl[*cell]), 1),
                "wind": round(float(wind), 2),
            }
        )


class Cyclone(Track):
    """A track that follows the pressure anomaly.

    It expects the cyclone to keep its recent motion, and goes on to the nearest low that is not
    much shallower.
    """

    def __init__(self, weather: Weather, low: int) -> None:
        super().__init__()
        self.age = self.greatest_depth = 0.0
        self._arrive(weather, low)
        latitude, longitude = to_degrees(self.centre)
        speed = np.interp(abs(latitude), *USUAL_KM_PER_HOUR) / RADIUS_KM
        self.motion = speed * to_vectors(0, longitude + 90)  # in radians an hour

    @classmethod
    def near(cls, weather: Weather, place: np.ndarray) -> Self | None:
        away = kilometres(np.stack([weather.lows.centres, weather.lows.positions]), place).min(0)
        return cls(weather, int(away.argmin())) if (away <= NEAR_KM).any() else None

    def extend(self, weather: Weather) -> None:
        link([self], weather)

    def costs(self, weather: Weather) -> np.ndarray:
        """Rate each low as this cyclone's next position: lower is better, and infinite impossible.

        The cost grows with the distance from the expected place, and with the loss of depth.
        """
        hours = self._hours_to(weather)
        if hours > MAX_STEP_HOURS:
            return np.full(len(weather.lows.depths), np.inf)
        away, filling = self._away(weather), self.depth / weather.lows.depths
        periods = max(1, hours / 6)
        is_possible = (away <= 1) & (filling < MAX_FILLING) & (filling > 1 / MAX_FILLING / periods)
        return np.where(is_possible, away + np.log(filling).clip(0), np.inf)

    def move(self, weather: Weather, low: int) -> None:
        """Go on to the low at this index, and update the cyclone's age and motion."""
        hours, before = self._hours_to(weather), self.centre
        self._arrive(weather, low)
        self.age += hours
        # The usual motion, with which a track starts, counts as three hours of its own.
        weight = max(1 - np.exp(-hours / MEMORY_HOURS), hours / (self.age + 3))
        self.motion += weight * ((self.centre - before) / hours - self.motion)

    def stop(self, weather: Weather) -> None:
        """End the track, since no low is left for it, and record the likely reason."""
        steps = np.vstack([np.eye(3), -np.eye(3)]) * NEAR_KM / RADIUS_KM
        if self._hours_to(weather) > MAX_STEP_HOURS:
            self.end = GAP
        elif not covers(weather.grid, *to_degrees(self._expected(weather) + steps)).all():
            self.end = LEFT
        else:
            is_deep = weather.lows.depths * MAX_FILLING > self.depth
            self.end = MERGED if (is_deep & (self._away(weather) <= 1)).any() else FILLED

    def _arrive(self, weather: Weather, low: int) -> None:
        """Take over the centre and depth of the low at this index, and add its row."""
        self.centre, self.depth, position, cell = (column[low] for column in weather.lows)
        self.greatest_depth = max(self.greatest_depth, self.depth)
        self._add(weather, position, cell)

    def _expected(self, weather: Weather) -> np.ndarray:
        """Return the unit vector that the cyclone would reach by this map at its present motion."""
        ahead = self.centre + self.motion * self._hours_to(weather)
        return ahead / np.linalg.norm(ahead)

    def _away(self, weather: Weather) -> np.ndarray:
        """Return each low's distance from the expected place, as a share of the allowed reach."""
        reach = np.interp(abs(self.rows[-1]["latitude"]), *REACH_KM)
        reach *= np.sqrt(max(1, self._hours_to(weather) / 6))
        return kilometres(weather.lows.centres, self._expected(weather)) / reach


def link(cyclones: list[Cyclone], weather: Weather) -> list[int]:
    """Move each cyclone to a low of its own, best matches first, or end it.

    Returns the indices of the lows that no cyclone has taken.
    """
    waiting, free = dict(enumerate(cyclones)), set(range(len(weather.lows.depths)))
    # Where two lows merge, the deeper one goes on.
    costs = np.array(
        [cyclone.costs(weather) - np.log(cyclone.depth) / 2 for cyclone in cyclones], ndmin=2
    )
    pairs = np.argwhere(np.isfinite(costs))
    for index, low in pairs[np.argsort(costs[*pairs.T], kind="stable")].tolist():
        if index in waiting and low in free:
            waiting.pop(index).move(weather, low)
            free.remove(low)
    for cyclone in waiting.values():
        cyclone.stop(weather)
    return sorted(free)


class PaperTrack(Track):
    """A track that goes to the nearest minimum of msl that meets Pangu-Weather's rules."""

    @classmethod
    def near(cls, weather: Weather, place: np.ndarray) -> Self | None:
        track = cls()
        track._search(weather, place, PAPER_REACH_KM)
        return track if track.rows else None

    def extend(self, weather: Weather) -> None:
        place = to_vectors(self.rows[-1]["latitude"], self.rows[-1]["longitude"])
        self._search(weather, place, PAPER_REACH_KM * max(1, self._hours_to(weather) / 6))

    def _search(self, weather: Weather, place: np.ndarray, reach: float) -> None:
        """Add the nearest minimum within `reach` km that meets the rules, or end the track."""
        within = cells_near(weather.grid, place[None], reach)
        minima = np.argwhere(local_maxima(-weather.msl, weather.grid) & within)
        broken = []
        for cell in sorted(minima, key=lambda cell: float(kilometres(weather.place(cell), place))):
            rule = weather.broken_rule(cell)
            if not rule:
                self._add(weather, weather.place(cell), cell)
                return
            broken.append(rule)
        self.end = f"the {broken[0]} rule" if broken else f"no minimum within {reach:.0f} km"
