"""Interpolate a forecast to places, between the four cells round each."""

import logging
from collections.abc import Iterator, Sequence
from math import prod

import numpy as np
import pandas as pd

from weatherzoo.data.forecasts.forecast import Forecast
from weatherzoo.data.physics.masks import may_lie_below_ground
from weatherzoo.domain.interpolation import Corners, corners_of
from weatherzoo.domain.task import Channel, by_variable
from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.storage import check_room

log = logging.getLogger(__name__)

TRUTH = "_truth"  # This ends the name of a channel's column of true values.
BLOCK_VALUES = 2**22  # Several steps are read at once, up to so many values.


def series_at(
    forecast: Forecast,
    places: Sequence[tuple[float, float]] | np.ndarray,
    channels: Sequence[Channel],
    starts: np.ndarray,
) -> pd.DataFrame:
    """Make a table with a row for each place, initial time, member and lead.

    `places` are latitudes and longitudes in degrees, and `starts` are indices of initial times.
    """
    corners = corners_of(forecast.grid, places)
    shape = len(places), len(starts), forecast.size, len(forecast.leads)
    remedy = "Choose one --init, or fewer --variables, --levels or places."
    check_room(8 * prod(shape) * (len(channels) + 5), None, remedy)

    def column(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values, shape).flatten()

    latitude, longitude = np.array(places).T[..., None, None, None]
    init = forecast.times[starts][:, None, None]
    time = init + forecast.leads
    columns = {"latitude": column(latitude), "longitude": column(longitude)}
    columns |= {"init": column(time if forecast.analyses else init), "time": column(time)}
    if forecast.members is not None:
        columns["number"] = column(forecast.members[:, None])

    fields = {}
    for name, levels in by_variable(channels).items():
        series = _interpolate(forecast, name, levels, starts, corners)
        for level, values in zip(levels, series, strict=True):
            fields[forecast.name_of(Channel(name, level))] = values.ravel()
    return pd.concat([pd.DataFrame(columns, copy=False), pd.DataFrame(fields)], axis=1)


def _interpolate(
    forecast: Forecast, name: str, levels: list[float | None], starts: np.ndarray, corners: Corners
) -> np.ndarray:
    """Return one variable as (level, place, initial time, member, lead).

    Masked cells give way to their neighbours. Only the rows and columns of the corners are read.
    """
    masked = forecast.mask(name, levels)[:, corners.rows, corners.columns]  # (level, place, corner)
    weights = corners.weights * ~masked
    cover = weights.sum(-1)
    if not cover.all():
        log.warning("%s is masked at %d of the places.", Channel(name), (cover == 0).any(0).sum())
    weights /= np.where(cover > 0, cover, np.nan)[..., None]

    rows, row_of = np.unique_inverse(corners.rows)
    columns, column_of = np.unique_inverse(corners.columns)
    cell_of = (row_of * len(columns) + column_of).reshape(corners.rows.shape)
    step_values = forecast.size * len(levels) * max(len(rows) * len(columns), cell_of.size)

    shape = *cover.shape, len(starts), forecast.size, len(forecast.leads)
    series, blank_steps = np.empty(shape, np.float32), 0
    for times, leads in _blocks(len(starts), len(forecast.leads), BLOCK_VALUES // step_values):
        cells = forecast.read_cells(name, levels, starts[times], leads, rows, columns)
        # The values' axes are (time, lead, member, level, place, corner).
        values = cells.reshape(*cells.shape[:-2], -1).take(cell_of, -1)
        is_doubtful = np.isnan(cells).all((-2, -1)).any((2, 3))
        if masked.any():
            values[..., masked] = 0
        is_doubtful |= ~np.isfinite(values).all((2, 3, 4, 5))
        for time, lead in np.argwhere(is_doubtful):
            step = starts[times][time], leads.start + lead
            blank_steps += _check_step(forecast, name, levels, *step, values[time, lead])
        series[:, :, times, :, leads] = np.einsum("tlmzpc,zpc->zptml", values, weights)
    if blank_steps:
        log.warning("%s holds only NaN at %d steps, which stay empty.", Channel(name), blank_steps)
    return series


def _blocks(times: int, leads: int, steps: int) -> Iterator[tuple[slice, slice]]:
    """Cover all initial times and leads with blocks of up to so many steps, and at least one."""
    lead_count, time_count = max(1, steps), max(1, steps // leads)
    for time in range(0, times, time_count):
        for lead in range(0, leads, lead_count):
            yield slice(time, time + time_count), slice(lead, lead + lead_count)


def _check_step(
    forecast: Forecast,
    name: str,
    levels: list[float | None],
    start: int,
    lead: int,
    values: np.ndarray,
) -> bool:
    """Refuse a hole beside a place, and tell whether the step lacks a whole map that is due.

    `values` are the step's at the corners: (member, level, place, corner).
    """
    channels = [Channel(name, level) for level in levels]
    is_blank = np.isnan(forecast.read(name, levels, [start], lead)[0]).all((-2, -1))
    may_be_empty = is_blank[..., None, None]
    if forecast.analyses:  # Some reanalyses are empty below the ground, and then so is the series.
        is_low = np.array([*map(may_lie_below_ground, channels)])
        may_be_empty = may_be_empty | (is_low[:, None, None] & np.isnan(values))
    holes = ~np.isfinite(values) & ~may_be_empty
    if holes.any():
        raise WeatherZooError(
            f"There are NaN or infinite values in {channels[np.argwhere(holes)[0, 1]]} beside a "
            f"place, {forecast.describe_step(start, lead)}."
        )
    is_due = np.array([lead > 0 or not forecast.is_diagnostic(channel) for channel in channels])
    return bool((is_blank & is_due).any())
