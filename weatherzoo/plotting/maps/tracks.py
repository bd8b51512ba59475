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
# A strike map's cells: how many span the radius, and the most along the map's longer side.
STRIKE_CELLS = 16, 900
MARGIN = 6  # degrees round the tracks, on a strike map with no area


class TrackSet(NamedTuple):
    """The tracks of one file, with the label and the colour that they have on a map."""

    label: str
    colour: str
    rows: pd.DataFrame

    def each(self) -> list[pd.DataFrame]:
        """Split the rows that have a position into one table for each track."""
        rows = self.rows.dropna(subset="latitude")
        return [track for _, track in rows.groupby([*rows.filter(KEYS)] or np.zeros(len(rows)))]


def read_track_sets(tables: Sequence[TracksLike]) -> list[TrackSet]:
    """Read tables of tracks, and give each a colour and a label, which is its file's name."""
    names = [
        str(table) if isinstance(table, str | Path) else f"tracks {number}"
        for number, table in enumerate(tables, 1)
    ]
    short = [Path(name).name for name in names]
    labels = short if len(set(short)) == len(names) else names
    return list(map(TrackSet, labels, cycle(COLOURS), map(read_tracks, tables)))


def belonging(tracks: TrackSet, forecast: Forecast, start: int) -> TrackSet:
    """Keep the tracks that belong on a map of the forecast from the initial time at index `start`.

    Of forecast tracks, those are the ones from the same initial time. Of named or numbered storms,
    they are the ones that exist during the forecast.
    """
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
    """Refuse a strike map whose radius is out of range, or whose tracks are not the forecast's."""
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
    """Make the grid of a strike map, over `area` or else round the tracks.

    Its cells are far smaller than the radius `km`, so that the edges of the swaths look smooth.
    """
    radius = np.rad2deg(km / RADIUS_KM)
    if area is None:
        area = _area_round(
            pd.concat(track_set.rows for track_set in sets), MARGIN + radius, grid.wraps
        )
    box = cut(grid, area).grid
    north, west, south, east = corners(box)
    east = west + 360 if box.wraps else east
    per_radius, most = STRIKE_CELLS
    step = max(radius / per_radius, max(north - south, east - west) / most)
    latitude = np.linspace(north, south, 1 + round((north - south) / step))
    longitude = np.linspace(west, east, 1 + round((east - west) / step), endpoint=not box.wraps)
    return Grid(tuple(latitude.tolist()), tuple(longitude.tolist()))


def _area_round(rows: pd.DataFrame, margin: float, wraps: bool) -> Area | None:
    """Return a box that holds all positions with a margin, or None to take the whole grid."""
    longitude = np.sort(rows.longitude.dropna() % 360)
    if not (wraps and len(longitude)):
        return None
    gaps = np.diff(longitude, append=longitude[0] + 360)
    west = longitude[(gaps.argmax() + 1) % len(gaps)] - 2 * margin
    width = min(360 - gaps.max() + 4 * margin, 360)
    north, south = min(rows.latitude.max() + margin, 90), max(rows.latitude.min() - margin, -90)
    return north, west % 360 - 360, south, west % 360 - 360 + width


def strike_chance(tracks: TrackSet, grid: Grid, km: float, members: int) -> np.ndarray:
    """Compute for each cell the per cent of members in which a storm passes within `km`.

    Members without a track count as misses.
    """
    struck = np.zeros(grid.shape)
    for _, rows in tracks.rows.groupby(tracks.rows.get("number", np.zeros(len(tracks.rows)))):
        near = np.zeros(grid.shape, bool)
        for track in tracks._replace(rows=rows).each():
            near |= cells_near(grid, to_vectors(track.latitude, track.longitude), km)
        struck += near
    return 100 * struck / members
