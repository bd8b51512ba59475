"""Cyclone tracks, by the rules in the Pangu-Weather paper."""

import logging
from collections.abc import Iterator
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from weatherzoo.arguments import Sources, as_list
from weatherzoo.data.derived import vorticity
from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import HOUR, Time, format_time, parse_time
from weatherzoo.domain.variable_table import LAND
from weatherzoo.errors import WeatherZooError
from weatherzoo.evaluation.csv_files import write_csv
from weatherzoo.evaluation.forecasts import open_series
from weatherzoo.evaluation.lazy_forecast import Forecast
from weatherzoo.evaluation.sphere import (
    Position,
    distances,
    local_maxima,
    parse_position,
)
from weatherzoo.runtime.files import check_output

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


def track(
    data: Sources,
    start: Position,
    time: Time | None = None,
    *,
    out: str | Path | None = None,
    regrid: bool = False,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Follow a cyclone through a forecast or through analyses.

    It is near `start`, a latitude and a longitude in degrees, at `time`, which is by default the
    first initial time. Each member of each forecast that is valid then gets a track.

    The result has a row for each position, with `init`, `number` (ensembles only), `time`,
    `latitude`, `longitude` (0 to 360), `msl` in Pa and `wind`, the strongest 10 m wind within
    278 km, in m/s. With `out` it is also written as CSV. `regrid` brings sources to one grid.
    """
    position = parse_position(start)
    if out is not None:
        out = Path(out).expanduser()
        check_output(out, overwrite, as_list(data))
    tracks = _tracks(open_series(data, time, [MSL.variable], regrid), position, time)
    if out is not None:
        write_csv(tracks, out)
    return tracks


def _tracks(forecast: Forecast, near: tuple[float, float], time: Time | None) -> pd.DataFrame:
    if not _has(forecast, MSL):
        raise WeatherZooError("Tracking needs mean sea level pressure (msl), which is absent.")
    first = forecast.times[0] + forecast.leads[0] if time is None else parse_time(time)
    origins = np.argwhere(forecast.times[:, None] + forecast.leads == first)
    if not len(origins):
        raise WeatherZooError(f"The forecast is not valid at {format_time(first)} at any lead.")
    rules = _rules(forecast)
    numbers = [None] if forecast.members is None else forecast.members
    rows = [
        {"init": forecast.times[start]} | ({} if number is None else {"number": number}) | point
        for (start, lead), (member, number) in product(origins, enumerate(numbers))
        for point in _follow(forecast, start, lead, member, near, rules)
    ]
    if not rows:
        raise WeatherZooError(
            f"No cyclone meets the rules within {REACH_KM} km of {near[0]:g},{near[1]:g} "
            f"at {format_time(first)}. Check --start (latitude first) and --time."
        )
    return pd.DataFrame(rows)


def _has(forecast: Forecast, *channels: Channel) -> bool:
    return all(map(forecast.has, channels))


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
    start: int,
    first: int,
    member: int,
    centre: tuple[float, float],
    rules: set[str],
) -> Iterator[dict]:
    leads, grid = forecast.leads, forecast.grid
    for lead in range(first, len(leads)):
        hours = (leads[lead] - leads[max(first, lead - 1)]) / HOUR
        weather = _Weather(forecast, start, lead, member)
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
            "time": forecast.times[start] + leads[lead],
            "latitude": centre[0],
            "longitude": round(centre[1] % 360, 8),
            "msl": weather.msl[*found],
            "wind": weather.wind[distances(grid, *centre) <= CORE_KM].max(),
        }


class _Weather:
    """One member at one time. A map is read when a rule first asks for it."""

    def __init__(self, forecast: Forecast, start: int, lead: int, member: int) -> None:
        self.forecast, self.grid = forecast, forecast.grid
        self.start, self.lead, self.member = start, lead, member

    def read(self, channel: Channel) -> np.ndarray:
        return self.forecast.read(
            channel.variable, [channel.level], [self.start], self.lead, self.member
        )[0, 0, 0]

    @cached_property
    def msl(self) -> np.ndarray:
        return self.read(MSL)

    @cached_property
    def wind(self) -> np.ndarray:
        if not _has(self.forecast, *WIND_10M):
            return np.full(self.grid.shape, np.nan)
        return np.hypot(*map(self.read, WIND_10M))

    @cached_property
    def vorticity_850(self) -> np.ndarray:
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
        if "vorticity" in rules and not (sense * self.vorticity_850[core] > MIN_VORTICITY).any():
            return False
        if "thickness" in rules and abs(latitude) > TROPICS and not self.warm_cores[core].any():
            return False
        over_land = "land" in rules and self.forecast.first[LAND][row, column] > 0.5
        return not over_land or bool(self.wind[core].max() > MIN_LAND_WIND)


def read_tracks(given: str | Path | pd.DataFrame) -> pd.DataFrame:
    """What `track` wrote or returned."""
    label = "The table of tracks" if isinstance(given, pd.DataFrame) else given
    try:
        tracks = given if isinstance(given, pd.DataFrame) else pd.read_csv(given)
        tracks = tracks.astype(dict.fromkeys({"latitude", "longitude"} & set(tracks), float))
        if "time" in tracks:
            tracks["time"] = list(map(parse_time, tracks.time))
    except ValueError as error:
        raise WeatherZooError(f"{label} is not a CSV file of tracks ({error}).") from error
    if absent := [name for name in ("init", "latitude", "longitude") if name not in tracks]:
        raise WeatherZooError(f"{label} lacks the columns {', '.join(absent)}, between commas.")
    return tracks
