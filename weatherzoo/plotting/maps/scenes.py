"""What a map shows: one field of a forecast at some of its leads, and the truth at those times."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from weatherzoo.arguments import Source, Sources, as_list
from weatherzoo.cyclones.trackers import MSL
from weatherzoo.data.forecasts.events import Event, field_in, parse_event
from weatherzoo.data.forecasts.forecast import Forecast
from weatherzoo.data.forecasts.opening import index_of, open_series
from weatherzoo.data.forecasts.reference import frames_of, open_on_grid
from weatherzoo.data.readers.coordinates import find
from weatherzoo.data.readers.orientation import orientation_of
from weatherzoo.domain.area import Area
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.selection import Selection
from weatherzoo.domain.sphere import area_mean
from weatherzoo.domain.task import Channel, Task
from weatherzoo.domain.times import HOUR, Duration, Time, parse_hours, parse_time
from weatherzoo.domain.variable_table import Chart
from weatherzoo.domain.variables import long_name
from weatherzoo.errors import WeatherZooError
from weatherzoo.plotting.charts import chart_of, convert, format_moment, of_differences, signed
from weatherzoo.plotting.maps.arrows import Arrows, read_arrows, winds_beside
from weatherzoo.plotting.maps.responses import as_stored, control_maps
from weatherzoo.plotting.maps.tracks import (
    TrackSet,
    belonging,
    check_strike,
    strike_chance,
    strike_grid,
)

log = logging.getLogger(__name__)

MAX_FRAMES = 500
MAX_STRIKE_TRACKS = 100  # more would hide the chances
MAX_VALUES = 2**28  # in all the frames of an animation: 258 maps at 0.25°


@dataclass(frozen=True)
class Scenes:
    """Maps are (frame, latitude, longitude), in the chart's units."""

    grid: Grid
    chart: Chart
    panels: dict[str, np.ndarray]  # by title; they share one colour scale
    error: np.ndarray | None = None
    valid: Sequence[np.datetime64] | np.ndarray = ()  # a plain field has no time
    captions: list[str] = field(default_factory=lambda: [""])
    is_chance: bool = False
    rmse: Sequence[float] = ()  # of each frame's error, where it was not taken from the data
    tracks: Sequence[TrackSet] = ()
    limits: tuple[float, float] | None = None  # of the colours, where the values do not set them
    arrows: Arrows | None = None


def read_scenes(
    source: Sources,
    truth: Sequence[Source] = (),
    *,
    variable: str | None = None,
    level: float | None = None,
    init: Time | None = None,
    lead: Duration | int | None = None,
    area: Area | None = None,
    regrid: bool = False,
    spread: bool = False,
    threshold: str | None = None,
    wind: bool = False,
    minus: Sources | None = None,
    animate: bool = False,
    tracks: Sequence[TrackSet] = (),
) -> Scenes:
    """By default msl or else 500 hPa, from the first initial time, at the last lead."""
    named = variable if threshold is None else field_in(threshold)
    variables = None if named is None else [named]
    forecast = open_series(source, init, variables, regrid)
    if spread and (threshold is not None or forecast.size < 2):
        raise WeatherZooError("--spread needs an ensemble, and cannot go with --threshold.")
    if threshold is not None and (variable is not None or level is not None):
        raise WeatherZooError("--threshold names its field. Leave out --variable and --level.")
    box = _select(forecast.task, forecast.grid, named, level, area)
    channel = _nearest_500(forecast.without_omitted(_of_one_variable(box.channels)))
    name, levels, chart = channel.variable, [channel.level], chart_of(forecast, channel)
    start = 0 if init is None else index_of(parse_time(init), forecast.times)
    leads = _leads(forecast, int(forecast.is_diagnostic(channel)), lead, animate, box.grid)
    if not len(leads):
        raise WeatherZooError(f"{channel} is a diagnostic, which lead 0 does not have.")
    valid = forecast.times[start] + forecast.leads[leads]
    is_mean = threshold is None and not spread
    captions = [_caption(forecast, forecast.times[start], time, is_mean) for time in valid]
    observed, data, winds = None, None, winds_beside(channel, forecast) if wind else []
    if truth:
        scored = [] if forecast.analyses else as_list(source)
        needed = [name, *(one.variable for one in winds)]
        data = open_on_grid(truth, box.grid, regrid, "truth", needed, scored, forecast.attrs)
        observed = frames_of(data, name, levels, forecast.units(name)).read(valid)[:, 0]

    def over_members(statistic: Callable[..., ArrayLike]) -> np.ndarray:
        members = (forecast.read(name, levels, [start], at, box=box)[0, :, 0] for at in leads)
        return np.stack([statistic(one, axis=0) for one in members])

    titles, error = ("Analysis" if forecast.analyses else "Forecast", "Truth"), None
    if threshold is not None:
        event = parse_event(threshold, forecast)
        chart = Chart(f"Chance of {event.text}", "%", scale=100)
        predicted = over_members(partial(_chance, event))
        observed = None if observed is None else _chance(event, observed[None], axis=0)
    elif spread:
        chart, titles = of_differences(chart, ": spread"), ("Spread", "Absolute error of the mean")
        predicted = over_members(partial(np.std, ddof=1))
        observed = None if observed is None else np.abs(over_members(np.mean) - observed)
    else:
        predicted = over_members(np.mean)
        error = None if observed is None else (predicted - observed) * chart.scale
        stated = replace(channel, units=forecast.units(name))
        if minus is None:
            chart = as_stored(chart, stated, predicted)
        else:
            control, whose = control_maps(
                minus, forecast, stated, forecast.times[start], valid, box.grid, regrid
            )
            predicted, chart = predicted - control, signed(chart, f", minus {whose}")
    _warn_of_holes(forecast, channel, predicted, start, leads, box)
    panels = {"": predicted} if observed is None else {titles[0]: predicted, titles[1]: observed}
    panels = {title: convert(maps, chart) for title, maps in panels.items()}
    rmse = [] if error is None else [_rmse(one, forecast, box.grid) for one in error]
    tracks = [belonging(one, forecast, start) for one in tracks]
    limits = None if threshold is None else (0, 100)
    arrows = read_arrows(forecast, winds, start, leads, box, data) if wind else None
    return Scenes(
        box.grid, chart, panels, error, valid, captions, bool(limits), rmse, tracks, limits, arrows
    )


def strike_scenes(
    source: Sources,
    tracks: Sequence[TrackSet],
    km: float,
    *,
    init: Time | None = None,
    lead: Duration | int | None = None,
    area: Area | None = None,
    animate: bool = False,
) -> Scenes:
    """The share of members in which a storm of the first `tracks` has passed within `km`."""
    forecast = open_series(source)
    start = 0 if init is None or forecast.analyses else index_of(parse_time(init), forecast.times)
    check_strike(km, tracks, forecast, start)
    own, *others = (belonging(one, forecast, start) for one in tracks)
    grid = strike_grid(forecast.grid, area, [own, *others], km)
    valid = forecast.times[start] + forecast.leads[_leads(forecast, 0, lead, animate, grid)]
    so_far = [own._replace(rows=own.rows[own.rows.time <= time]) for time in valid]
    return Scenes(
        grid,
        Chart(f"Chance that a storm passes within {km:g} km", "%", palette="moisture"),
        {"": np.stack([strike_chance(one, grid, km, forecast.size) for one in so_far])},
        valid=valid,
        captions=[
            _caption(forecast, forecast.times[start], time, False, "until") for time in valid
        ],
        is_chance=True,
        tracks=[so_far[-1], *others][len(own.each()) > MAX_STRIKE_TRACKS :],
        limits=(0.1, 100),  # so that one member of many has a colour, and none has not
    )


def _rmse(error: np.ndarray, forecast: Forecast, grid: Grid) -> float:
    rows, columns, inside = forecast.own_part(grid)
    squares = np.square(np.where(forecast.nudged(grid), np.nan, error), dtype=float)
    return np.sqrt(area_mean(squares[rows][:, columns], inside))


def _chance(event: Event, members: np.ndarray, axis: int) -> np.ndarray:
    return np.where(np.isnan(members), members, event.happens(members)).mean(axis)


def _warn_of_holes(
    forecast: Forecast,
    channel: Channel,
    maps: np.ndarray,
    start: int,
    leads: np.ndarray,
    box: Selection,
) -> None:
    """A map is how one looks into a broken forecast, so holes get a warning and no error."""
    if (finite := np.isfinite(maps)).all():
        return
    mask = forecast.mask(channel.variable, [channel.level])[0, box.rows][:, box.columns]
    if (holes := (~finite & ~mask).sum((1, 2))).any():
        at = np.flatnonzero(holes)[0]
        log.warning(
            "%s has %d NaN or infinite values %s, which are grey.",
            *(forecast.name_of(channel), holes[at], forecast.describe_step(start, leads[at])),
        )


def plain_scene(
    data: xr.Dataset, variable: str | None, level: float | None, area: Area | None
) -> Scenes:
    """A field as it is, since it may be a gradient or a weight that only bears a field's name."""
    latitude, longitude, pressure = (find(data, at) for at in ("latitude", "longitude", "level"))
    if latitude is None or longitude is None or not latitude.ndim == longitude.ndim == 1:
        raise WeatherZooError("A map needs the coordinates latitude and longitude.")
    axes = [*latitude.dims, *longitude.dims]
    maps = {long_name(str(name)): one for name, one in data.items() if {*axes} <= {*one.dims}}
    if not maps:
        raise WeatherZooError("The data has no variable on latitude and longitude.")
    held = [] if pressure is None else np.ravel(pressure).tolist()
    level_axis = () if pressure is None else pressure.dims  # none either if the level is a scalar
    upper = [name for name, one in maps.items() if held and {*level_axis} <= {*one.dims}]
    surface = [name for name in maps if name not in upper]
    task = Task.of(0, surface, upper, held)
    orientation = orientation_of(latitude.values, longitude.values)
    box = _select(task, orientation.grid, variable, level, area)
    channel = _nearest_500(_of_one_variable(box.channels))

    chosen = maps[channel.variable]
    if channel.level is not None:
        chosen = chosen.isel(dict.fromkeys(level_axis, held.index(channel.level)))
    if extra := [str(dim) for dim, size in chosen.sizes.items() if size > 1 and dim not in axes]:
        raise WeatherZooError(
            f"A map has two axes, but {channel} also lies along {', '.join(extra)}. "
            f"Choose one map, as with .isel({extra[0]}=0)."
        )
    values = chosen.transpose(..., *axes).values.reshape(latitude.size, longitude.size)
    values = values[orientation.rows][:, orientation.columns]
    values = values[box.rows][:, box.columns].astype(float)
    chart = Chart(str(channel), str(chosen.attrs.get("units", "")))
    if (values < 0).any() and (values > 0).any():
        chart = chart._replace(palette="signed")
    return Scenes(box.grid, chart, {"": values[None]})


def _select(
    task: Task, grid: Grid, variable: str | None, level: float | None, area: Area | None
) -> Selection:
    if variable is None and level is not None:
        variable = next((one.variable for one in task.channels if one.level == level), None)
    return Selection(task, grid, None if variable is None else [variable], level, area)


def _of_one_variable(channels: list[Channel]) -> list[Channel]:
    name = (MSL if MSL in channels else channels[0]).variable
    return [one for one in channels if one.variable == name]


def _nearest_500(channels: list[Channel]) -> Channel:
    return min(channels, key=lambda one: abs((one.level or 0) - 500))


def _leads(
    forecast: Forecast, first: int, lead: Duration | int | None, animate: bool, grid: Grid
) -> np.ndarray:
    """The index of each frame's lead, from `first` on."""
    last = _lead_index(forecast, lead, animate)
    leads = np.arange(first if animate else max(first, last), last + 1)
    if len(leads) > (most := min(MAX_FRAMES, MAX_VALUES // prod(grid.shape))):
        raise WeatherZooError(f"That is {len(leads):,} frames; the limit is {most}. Set --lead.")
    return leads


def _lead_index(forecast: Forecast, lead: Duration | int | None, animate: bool) -> int:
    hours = (forecast.leads / HOUR).tolist()
    if lead is None:
        return 0 if forecast.analyses and not animate else len(hours) - 1
    is_zero = lead.strip().lower() in ("0", "0h", "0d") if isinstance(lead, str) else not lead
    wanted = 0 if is_zero else parse_hours(str(lead) if isinstance(lead, int) else lead)
    if wanted not in hours:
        nearest = sorted(sorted(hours, key=lambda at: abs(at - wanted))[:4])
        listed = ", ".join(f"{at:g} h" for at in nearest)
        raise WeatherZooError(f"There is no lead of {wanted} h. The nearest are {listed}.")
    return hours.index(wanted)


def _caption(
    forecast: Forecast,
    start: np.datetime64,
    valid: np.datetime64,
    is_mean: bool,
    word: str = "valid",
) -> str:
    parts = [format_moment(valid)]
    if not forecast.analyses:
        lead = f"{(valid - start) / HOUR:g} h forecast from {format_moment(start)}"
        parts = [lead, f"{word} {parts[0]}"]
    parts += [] if forecast.members is None else ["mean of " * is_mean + f"{forecast.size} members"]
    parts += ["synthetic data"] if forecast.provenance.synthetic else []
    return ", ".join(parts)
