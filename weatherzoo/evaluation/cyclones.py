"""Cyclone tracks, by the rules in the Pangu-Weather paper."""

import logging
from collections.abc import Iterator
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import HOUR, Time, format_time, parse_time
from weatherzoo.domain.variables import LAND
from weatherzoo.errors import WeatherZooError
from weatherzoo.evaluation.forecasts import Forecast
from weatherzoo.evaluation.reference import held
from weatherzoo.evaluation.sphere import distances, local_maxima, vorticity

log = logging.getLogger(__name__)

REACH_KM = 445  # from the last position, for each 6 h
CORE_KM = 278
MIN_VORTICITY = 5e-5
MIN_LAND_WIND = 8
TROPICS = 30

MSL = Channel("mean_sea_level_pressure")
VORTICITY = Channel("vorticity", 850)
WIND_850 = Channel("u_component_of_wind", 850), Channel("v_component_of_wind", 850)
WIND_10M = Channel("10m_u_component_of_wind"), Channel("10m_v_component_of_wind")
THICKNESS = Channel("geopotential", 200), Channel("geopotential", 850)


def track(forecast: Forecast, start: tuple[float, float], time: Time | None = None) -> pd.DataFrame:
    """Follow the cyclone that is near `start` at `time`, by default the first initial time.

    Each member of each forecast that is valid at that time gets a track.
    """
    if not _has(forecast, MSL):
        raise WeatherZooError("Tracking needs mean sea level pressure (msl), which is absent.")
    first = forecast.times[0] + forecast.leads[0] if time is None else parse_time(time)
    origins = np.argwhere(forecast.times[:, None] + forecast.leads == first)
    if not len(origins):
        raise WeatherZooError(f"The forecast is not valid at {format_time(first)} at any lead.")
    rules = _rules(forecast)
    numbers = [None] if forecast.members is None else forecast.members
    rows = [
        {"init": forecast.times[place]} | ({} if number is None else {"number": number}) | point
        for (place, position), (member, number) in product(origins, enumerate(numbers))
        for point in _follow(forecast, place, position, member, start, rules)
    ]
    if not rows:
        raise WeatherZooError(
            f"No cyclone meets the rules within {REACH_KM} km of {start[0]:g},{start[1]:g} "
            f"at {format_time(first)}. Check --start (latitude first) and --time."
        )
    return pd.DataFrame(rows)


def _has(forecast: Forecast, *channels: Channel) -> bool:
    return all(held(forecast.first, name, [level]) for name, level in channels)


def _rules(forecast: Forecast) -> set[str]:
    """The rules whose fields are there."""
    rules = {
        "vorticity": (_has(forecast, VORTICITY) or _has(forecast, *WIND_850), "winds at 850 hPa"),
        "thickness": (_has(forecast, *THICKNESS), "z at 200 and 850 hPa"),
        "land": (
            LAND in forecast.first and _has(forecast, *WIND_10M),
            "a land-sea mask and 10 m winds",
        ),
    }
    for rule, (usable, fields) in rules.items():
        if not usable:
            log.info("The %s rule is skipped: it needs %s.", rule, fields)
    return {rule for rule, (usable, _) in rules.items() if usable}


def _follow(
    forecast: Forecast,
    place: int,
    first: int,
    member: int,
    centre: tuple[float, float],
    rules: set[str],
) -> Iterator[dict]:
    leads, grid = forecast.leads, forecast.grid
    for position in range(first, len(leads)):
        hours = (leads[position] - leads[max(first, position - 1)]) / HOUR
        weather = _Weather(forecast, place, position, member)
        away = distances(grid, *centre)
        lows = np.argwhere(
            local_maxima(-weather.msl, grid) & (away <= REACH_KM * max(1, hours / 6))
        )
        nearest_first = lows[np.argsort(away[*lows.T], kind="stable")]
        found = next((low for low in nearest_first if weather.is_cyclone(low, rules)), None)
        if found is None:
            return
        centre = grid.latitude[found[0]], grid.longitude[found[1]]
        yield {
            "time": forecast.times[place] + leads[position],
            "latitude": centre[0],
            "longitude": round(centre[1] % 360, 8),
            "msl": weather.msl[*found],
            "wind": weather.wind[distances(grid, *centre) <= CORE_KM].max(),
        }


class _Weather:
    """One member at one time. A map is read when a rule first asks for it."""

    def __init__(self, forecast: Forecast, place: int, position: int, member: int) -> None:
        self.forecast, self.grid, self.position = forecast, forecast.grid, position
        self.where = {"time": place, "number": member}

    def read(self, channel: Channel) -> np.ndarray:
        field = self.forecast.field(channel.variable, self.position)
        field = field if channel.level is None else field.sel(level=channel.level)
        return field.isel(self.where, missing_dims="ignore").values

    @cached_property
    def msl(self) -> np.ndarray:
        return self.read(MSL)

    @cached_property
    def wind(self) -> np.ndarray:
        if not _has(self.forecast, *WIND_10M):
            return np.full(self.grid.shape, np.nan)
        return np.hypot(*map(self.read, WIND_10M))

    @cached_property
    def spin(self) -> np.ndarray:
        if _has(self.forecast, VORTICITY):
            return self.read(VORTICITY)
        return vorticity(self.read(WIND_850[0]), self.read(WIND_850[1]), self.grid)

    @cached_property
    def warm_cores(self) -> np.ndarray:
        return local_maxima(self.read(THICKNESS[0]) - self.read(THICKNESS[1]), self.grid)

    def is_cyclone(self, cell: np.ndarray, rules: set[str]) -> bool:
        row, column = cell
        latitude = self.grid.latitude[row]
        core = distances(self.grid, latitude, self.grid.longitude[column]) <= CORE_KM
        sense = 1 if latitude >= 0 else -1
        if "vorticity" in rules and not (sense * self.spin[core] > MIN_VORTICITY).any():
            return False
        if "thickness" in rules and abs(latitude) > TROPICS and not self.warm_cores[core].any():
            return False
        over_land = "land" in rules and self.forecast.first[LAND][row, column] > 0.5
        return not over_land or bool(self.wind[core].max() > MIN_LAND_WIND)


def parse_position(text: str) -> tuple[float, float]:
    try:
        latitude, longitude = map(float, text.split(","))
        if abs(latitude) <= 90 and abs(longitude) <= 360:
            return latitude, longitude
    except ValueError:
        pass
    raise WeatherZooError(f"'{text}' is not a position. Write latitude,longitude, like -17,120.")


def read_tracks(path: Path) -> pd.DataFrame:
    """What `weatherzoo track` wrote."""
    try:
        tracks = pd.read_csv(path, dtype={"latitude": float, "longitude": float})
        if "time" in tracks:
            tracks["time"] = list(map(parse_time, tracks.time))
    except ValueError as error:
        raise WeatherZooError(f"{path} is not a CSV file of tracks ({error}).") from error
    if absent := [name for name in ("init", "latitude", "longitude") if name not in tracks]:
        raise WeatherZooError(f"{path} lacks the columns {', '.join(absent)}, between commas.")
    return tracks
