"""A forecast's values at places, interpolated between the four cells round each."""

import logging
from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd
from einops import rearrange
from numpy.typing import ArrayLike

from weatherzoo.arguments import Source
from weatherzoo.data.summary import describe_times, holdings
from weatherzoo.data.supply import why_left_out
from weatherzoo.domain.grid import TOLERANCE, Grid
from weatherzoo.domain.task import Channel, by_variable
from weatherzoo.errors import WeatherZooError, abridged, refuse
from weatherzoo.evaluation.forecasts import open_series
from weatherzoo.evaluation.lazy_forecast import Forecast
from weatherzoo.evaluation.observations import Observations
from weatherzoo.evaluation.reference import open_on_grid
from weatherzoo.runtime.storage import check_room

log = logging.getLogger(__name__)

TRUTH = "_truth"  # ends the name of a channel's column of true values
BLOCK_VALUES = 2**24  # several initial times are read at once, up to this


class Corners(NamedTuple):
    """The cells round each place. Each array is (place, 4)."""

    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray


def series_at(
    forecast: Forecast,
    places: Sequence[tuple[float, float]],
    channels: Sequence[Channel],
    starts: np.ndarray,
) -> pd.DataFrame:
    """A row for each place, initial time, member and lead. `starts` are indices of times."""
    corners = corners_of(forecast.grid, places)
    shape = len(places), len(starts), forecast.size, len(forecast.leads)
    check_room(8 * prod(shape) * (len(channels) + 5), None, "Choose fewer --variables or places.")
    place, start, member, lead = np.indices(shape).reshape(4, -1)
    init = forecast.times[starts][start]
    time = init + forecast.leads[lead]
    latitude, longitude = np.array(places)[place].T
    columns = {"latitude": latitude, "longitude": longitude}
    columns |= {"init": time if forecast.analyses else init, "time": time}
    columns |= {} if forecast.members is None else {"number": forecast.members[member]}

    values = {}
    for name, levels in by_variable(channels).items():
        series = _interpolate(forecast, name, levels, starts, corners)
        for level, one in zip(levels, series, strict=True):
            values[forecast.name_of(Channel(name, level))] = one.ravel()
    return pd.concat([pd.DataFrame(columns), pd.DataFrame(values)], axis=1)


def with_truth(
    table: pd.DataFrame,
    named: dict[str, Channel],
    truth: Sequence[Source],
    scored: Sequence[Source],
    like: Mapping,
) -> pd.DataFrame:
    """`series_at`'s table with a column such as `msl_truth` for each `named` one that has a truth.

    The truth is interpolated on its own grid. The files that are `scored` are never part of it.
    """
    needed = list(by_variable(named.values()))
    data = open_on_grid(truth, None, False, "truth", needed, scored, like)
    held = holdings(data).channels
    found = {name: channel for name, channel in named.items() if channel in held}
    if not found:
        raise WeatherZooError(
            " ".join([f"The truth has none of {abridged(named)}.", *why_left_out(data, needed)])
        )
    if not len(times := np.intersect1d(valid := np.unique(table.time), data.time.values)):
        raise WeatherZooError(
            f"The truth has {describe_times(data.time.values)}, and none of the forecast's "
            f"{describe_times(valid)}."
        )
    if lacking := [name for name in named if name not in found]:
        log.warning("The truth lacks %s.", abridged(lacking))
    if len(times) < len(valid):
        log.warning("The truth lacks %d of the valid times.", len(valid) - len(times))
    analyses = open_series(data[list(by_variable(found.values()))].sel(time=times))
    keys = ["latitude", "longitude", "time"]
    places = list(table[keys[:2]].drop_duplicates().itertuples(index=False, name=None))
    series = series_at(analyses, places, list(found.values()), np.array([0]))
    columns = {name + TRUTH: series[analyses.name_of(one)] for name, one in found.items()}
    return table.merge(series[keys].join(pd.DataFrame(columns)), "left", keys)


def with_observed(
    table: pd.DataFrame, named: dict[str, Channel], observations: Observations
) -> pd.DataFrame:
    """As `with_truth`, from the mean of what was observed at just those places and times."""
    if not (found := {name: one for name, one in named.items() if one in observations.values}):
        raise WeatherZooError(f"{observations.label} has none of {abridged(named)}.")
    observations.refuse_impossible(found.values())
    values = {name + TRUTH: observations.values[one] for name, one in found.items()}

    def keys(latitude: ArrayLike, longitude: ArrayLike, times: ArrayLike) -> pd.MultiIndex:
        north, east = np.round(np.array([latitude, longitude]) / TOLERANCE)
        return pd.MultiIndex.from_arrays([north, east % round(360 / TOLERANCE), times])

    observed = keys(observations.latitude, observations.longitude, observations.times)
    means = pd.DataFrame(values, observed).groupby(level=[0, 1, 2]).mean()
    means = means.reindex(keys(table.latitude, table.longitude, table.time))
    if not means.count().any():
        raise WeatherZooError(
            f"{observations.label} has no value at these places and times. Give the stations' own "
            "positions, or the table itself, as --at."
        )
    return table.join(means.set_axis(table.index))


def covered(grid: Grid, latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    """As `covers`, for a table's rows. Those outside the grid are reported, to be left out."""
    if not (inside := covers(grid, latitude, longitude)).any():
        raise WeatherZooError(f"The grid is {grid}, and all of the table's places lie outside it.")
    if not inside.all():
        outside = len(np.unique((latitude + 1j * longitude)[~inside]))
        log.warning("%d of the table's places lie outside %s, and are left out.", outside, grid)
    return inside


def covers(grid: Grid, latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    """For each place, whether the grid has cells round it."""
    eastward, along = _from_the_west(grid, longitude)
    # Between a global grid's outer row and the pole, that row is all there is.
    north, south = (
        edge if abs(edge) == 90 else row
        for edge, row in zip(
            grid.latitude_edges()[[0, -1]], np.take(grid.latitude, [0, -1]), strict=True
        )
    )
    inside = (eastward <= along[-1] + TOLERANCE) & (latitude <= north + TOLERANCE)
    return inside & (latitude >= south - TOLERANCE)


def _from_the_west(grid: Grid, longitude: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Degrees east of the first column: of some longitudes, and of the columns."""
    west = grid.longitude[0]
    along = np.append(grid.longitude, [west + 360] * grid.wraps) - west
    return (longitude - west + TOLERANCE) % 360 - TOLERANCE, along


def corners_of(grid: Grid, places: Sequence[tuple[float, float]] | np.ndarray) -> Corners:
    """For bilinear interpolation, which goes across the seam of a global grid."""
    latitude, longitude = np.array(places).T
    outside = ~covers(grid, latitude, longitude)
    refuse(
        f"The grid is {grid}, and these places (latitude first) lie outside it",
        [f"{place[0]:g},{place[1]:g}" for place in np.array(places)[outside]],
    )
    eastward, along = _from_the_west(grid, longitude)
    rows, row_weights = _neighbours(-latitude, -np.array(grid.latitude))
    columns, column_weights = _neighbours(eastward, along)
    return Corners(
        rows.repeat(2, 1),
        np.tile(columns % len(grid.longitude), 2),
        row_weights.repeat(2, 1) * np.tile(column_weights, 2),
    )


def _neighbours(values: np.ndarray, axis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two indices round each value on an ascending axis, and their weights."""
    index = np.interp(values, axis, np.arange(len(axis))).round(6)
    share = index % 1
    return np.c_[np.floor(index), np.ceil(index)].astype(int), np.c_[1 - share, share]


def _interpolate(
    forecast: Forecast, name: str, levels: list[float | None], starts: np.ndarray, corners: Corners
) -> np.ndarray:
    """(level, place, initial time, member, lead). Masked cells give way to their neighbours."""
    cells = (..., corners.rows, corners.columns)
    masked = forecast.mask(name, levels)[cells]  # (level, place, corner)
    weights = corners.weights * ~masked
    if not (cover := weights.sum(-1)).all():
        log.warning("%s is masked at %d of the places.", Channel(name), (cover == 0).any(0).sum())
    weights /= np.where(cover > 0, cover, np.nan)[..., None]

    series = np.empty((len(forecast.leads), len(starts), forecast.size, *cover.shape), np.float32)
    block_size = max(1, BLOCK_VALUES // (forecast.size * len(levels) * prod(forecast.grid.shape)))
    is_diagnostic = np.array([forecast.is_diagnostic(Channel(name, level)) for level in levels])
    blanks = 0
    for lead in range(len(forecast.leads)):
        for first in range(0, len(starts), block_size):
            block = starts[first : first + block_size]
            maps = forecast.read(name, levels, block, lead)
            is_blank = np.isnan(maps).all((-2, -1))  # (time, member, level)
            blanks += (is_blank & ~(is_diagnostic & (lead == 0))).any((1, 2)).sum()
            values = np.where(masked, 0, maps[cells])
            if (holes := ~np.isfinite(values) & ~is_blank[..., None, None]).any():
                at, _, level, *_ = np.argwhere(holes)[0]
                raise WeatherZooError(
                    f"There are NaN or infinite values in {Channel(name, levels[level])} beside a "
                    f"place, {forecast.describe_step(block[at], lead)}."
                )
            series[lead, first : first + block_size] = (values * weights).sum(-1)
    if blanks:
        log.warning("%s holds only NaN at %d steps, which stay empty.", Channel(name), blanks)
    return rearrange(series, "lead start member level place -> level place start member lead")
