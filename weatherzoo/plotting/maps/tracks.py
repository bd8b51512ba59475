"""Tracks on a map: which of them belong there, how they look, and the chance of a strike."""

import logging
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from weatherzoo.data.forecasts.forecast import Forecast
from weatherzoo.domain.area import Area, corners, cut
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.sphere import RADIUS_KM, cells_near, to_vectors
from weatherzoo.domain.times import format_time
from weatherzoo.errors import WeatherZooError, abridged
from weatherzoo.tables.tracks import KEYS, TracksLike, read_tracks

log = logging.getLogger(__name__)

COLOURS = ("#d7191c", "#111111", "#0b7d3e", "#1f4fd8", "#c51b9d", "#e08200", "#00868b", "#7a4a12")
MAX_STRIKE_KM = 2000
STRIKE_CELLS = 16, 900  # of the strike map: along the radius, and at most along its longer side
MARGIN = 6  # degrees round the tracks, on a strike map with no area


class TrackSet(NamedTuple):
    """The tracks of one file."""

    label: str
    colour: str
    rows: pd.DataFrame

    def each(self) -> list[pd.DataFrame]:
        rows = self.rows.dropna(subset="latitude")
        return [one for _, one in rows.groupby([*rows.filter(KEYS)] or np.zeros(len(rows)))]


def read_track_sets(tables: Sequence[TracksLike]) -> list[TrackSet]:
    names = [
        str(one) if isinstance(one, str | Path) else f"tracks {number}"
        for number, one in enumerate(tables, 1)
    ]
    short = [Path(name).name for name in names]
    labels = short if len(set(short)) == len(names) else names
    return list(map(TrackSet, labels, cycle(COLOURS), map(read_tracks, tables)))


def belonging(tracks: TrackSet, forecast: Forecast, start: int) -> TrackSet:
    """Of forecasts' tracks, those from the map's initial time; of storms, those of its days."""
    rows, init = tracks.rows, forecast.times[start]
    if "init" in rows and not forecast.analyses:
        is_forecast = rows.lead_hours.any() if "lead_hours" in rows else rows.init.nunique() > 1
        rows = rows[rows.init == init] if is_forecast else rows
    if "track" in rows and "time" in rows:
        is_during = rows.time.between(*init + forecast.leads[[0, -1]])
        rows = rows[rows.track.isin(rows.track[is_during])]
    if rows.empty:
        log.warning("%s has no track for this map, from %s.", tracks.label, format_time(init))
    return tracks._replace(rows=rows)


def check_strike(km: float, sets: Sequence[TrackSet], forecast: Forecast, start: int) -> None:
    if not 1 <= km <= MAX_STRIKE_KM:
        raise WeatherZooError(f"--strike is a distance from 1 to {MAX_STRIKE_KM} km, not {km:g}.")
    if forecast.analyses or not sets or not {"init", "time"} <= set(sets[0].rows):
        raise WeatherZooError("--strike needs a forecast, and its own tracks as the first --track.")
    (label, _, rows), init = sets[0], forecast.times[start]
    if not (rows.init == init).any():
        raise WeatherZooError(
            f"{label} has no tracks from {format_time(init)}. Choose one of its times with --init: "
            f"{abridged(map(format_time, np.unique(rows.init)))}."
        )
    members = None if forecast.members is None else set(forecast.members)
    if ("number" in rows) != bool(members) or (members and not set(rows.number) <= members):
        raise WeatherZooError(
            f"The members in {label} are not this forecast's. Give its own tracks as the first "
            "--track."
        )


def strike_grid(grid: Grid, area: Area | None, sets: Sequence[TrackSet], km: float) -> Grid:
    """Cells that are far smaller than the radius, over the area or else round the tracks."""
    radius = np.rad2deg(km / RADIUS_KM)
    if area is None:
        area = _area_round(pd.concat(one.rows for one in sets), MARGIN + radius, grid.wraps)
    box = cut(grid, area).grid
    north, west, south, east = corners(box)
    east = west + 360 if box.wraps else east
    per_radius, most = STRIKE_CELLS
    step = max(radius / per_radius, max(north - south, east - west) / most)
    latitude = np.linspace(north, south, 1 + round((north - south) / step))
    longitude = np.linspace(west, east, 1 + round((east - west) / step), endpoint=not box.wraps)
    return Grid(tuple(latitude.tolist()), tuple(longitude.tolist()))


def _area_round(rows: pd.DataFrame, margin: float, wraps: bool) -> Area | None:
    if not (wraps and len(longitude := np.sort(rows.longitude.dropna() % 360))):
        return None
    gaps = np.diff(longitude, append=longitude[0] + 360)
    west = longitude[(gaps.argmax() + 1) % len(gaps)] - 2 * margin
    width = min(360 - gaps.max() + 4 * margin, 360)
    north, south = min(rows.latitude.max() + margin, 90), max(rows.latitude.min() - margin, -90)
    return north, west % 360 - 360, south, west % 360 - 360 + width


def strike_chance(tracks: TrackSet, grid: Grid, km: float, members: int) -> np.ndarray:
    """The per cent of all members, with a track or not, in which a storm passes within `km`."""
    struck = np.zeros(grid.shape)
    for _, rows in tracks.rows.groupby(tracks.rows.get("number", np.zeros(len(tracks.rows)))):
        near = np.zeros(grid.shape, bool)
        for one in tracks._replace(rows=rows).each():
            near |= cells_near(grid, to_vectors(one.latitude, one.longitude), km)
        struck += near
    return 100 * struck / members
