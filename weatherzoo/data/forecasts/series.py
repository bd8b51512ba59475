"""A forecast's values at places, interpolated between the four cells round each."""

import logging
from collections.abc import Sequence
from math import prod

import numpy as np
import pandas as pd
from einops import rearrange

from weatherzoo.data.forecasts.forecast import Forecast
from weatherzoo.data.physics.masks import may_lie_below_ground
from weatherzoo.domain.interpolation import Corners, corners_of
from weatherzoo.domain.task import Channel, by_variable
from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.storage import check_room

log = logging.getLogger(__name__)

TRUTH = "_truth"  # ends the name of a channel's column of true values
BLOCK_VALUES = 2**24  # several initial times are read at once, up to this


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
    # Some reanalyses are empty below the ground, and then so is the series.
    is_low = np.array([may_lie_below_ground(Channel(name, level)) for level in levels])
    is_low = is_low[:, None, None] & forecast.analyses
    blanks = 0
    for lead in range(len(forecast.leads)):
        for first in range(0, len(starts), block_size):
            block = starts[first : first + block_size]
            maps = forecast.read(name, levels, block, lead)
            is_blank = np.isnan(maps).all((-2, -1))  # (time, member, level)
            blanks += (is_blank & ~(is_diagnostic & (lead == 0))).any((1, 2)).sum()
            values = np.where(masked, 0, maps[cells])
            may_be_empty = is_blank[..., None, None] | (is_low & np.isnan(values))
            if (holes := ~np.isfinite(values) & ~may_be_empty).any():
                at, _, level, *_ = np.argwhere(holes)[0]
                raise WeatherZooError(
                    f"There are NaN or infinite values in {Channel(name, levels[level])} beside a "
                    f"place, {forecast.describe_step(block[at], lead)}."
                )
            series[lead, first : first + block_size] = (values * weights).sum(-1)
    if blanks:
        log.warning("%s holds only NaN at %d steps, which stay empty.", Channel(name), blanks)
    return rearrange(series, "lead start member level place -> level place start member lead")
