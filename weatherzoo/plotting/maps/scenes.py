"""Reads what a map shows: one field of a forecast at some leads, and the truth at those times."""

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
    """All that a figure of maps shows, with one frame for each time of an animation.

    The maps are (frame, latitude, longitude), in the chart's units.
    """

    grid: Grid
    chart: Chart
    panels: dict[str, np.ndarray]  # by title; they share one colour scale
    error: np.ndarray | None = None
    valid: Sequence[np.datetime64] | np.ndarray = ()  # a plain field has no time
    captions: list[str] = field(default_factory=lambda: [""])
    is_chance: bool = False
    rmse: Sequence[float] = ()  # of each frame, without a copied rim or a nudged box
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
    """Read a field of a forecast or of analyses, with any truth, error, wind and tracks.

    The keywords are those of `plot_map`. The default is msl, or else the first variable near
    500 hPa, from the first initial time and at the last lead.
    """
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
        needed = [name, *(component.variable for component in winds)]
        data = open_on_grid(truth, box.grid, regrid, "truth", needed, scored, forecast.attrs)
        observed = frames_of(data, name, levels, forecast.units(name)).read(valid)[:, 0]

    def over_members(statistic: Callable[..., ArrayLike]) -> np.ndarray:
        members = (forecast.read(name, levels, [start], index, box=box)[0, :, 0] for index in leads)
        return np.stack([statistic(maps, axis=0) for maps in members])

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
    rmse = [] if error is None else [_rmse(frame, forecast, box.grid) for frame in error]
    tracks = [belonging(track_set, forecast, start) for track_set in tracks]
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
    """Compute maps of the share of members in which a storm has passed within `km`.

    The storms are those of the first of `tracks`. The others are only drawn on top.
    """
    forecast = open_series(source)
    start = 0 if init is None or forecast.analyses else index_of(parse_time(init), forecast.times)
    check_strike(km, tracks, forecast, start)
    own, *others = (belonging(track_set, forecast, start) for track_set in tracks)
    grid = strike_grid(forecast.grid, area, [own, *others], km)
    valid = forecast.times[start] + forecast.leads[_leads(forecast, 0, lead, animate, grid)]
    so_far = [own._replace(rows=own.rows[own.rows.time <= time]) for time in valid]
    has_too_many_lines = len(own.each()) > MAX_STRIKE_TRACKS
    return Scenes(
        grid,
        Chart(f"Chance that a storm passes within {km:g} km", "%", palette="moisture"),
        {
            "": np.stack(
                [strike_chance(until_then, grid, km, forecast.size) for until_then in so_far]
            )
        },
        valid=valid,
        captions=[
            _caption(forecast, forecast.times[start], time, False, "until") for time in valid
        ],
        is_chance=True,
        tracks=others if has_too_many_lines else [so_far[-1], *others],
        limits=(0.1, 100),  # a chance of 0 stays blank, while one member of many has a colour
    )


def _rmse(error: np.ndarray, forecast: Forecast, grid: Grid) -> float:
    """Return the area-weighted RMSE of a map of errors, without a copied rim or a nudged box."""
    rows, columns, inside = forecast.own_part(grid)
    squares = np.square(np.where(forecast.nudged(grid), np.nan, error), dtype=float)
    return np.sqrt(area_mean(squares[rows][:, columns], inside))


def _chance(event: Event, members: np.ndarray, axis: int) -> np.ndarray:
    """Return the share of members in which the event happens. It is NaN where a member is."""
    return np.where(np.isnan(members), members, event.happens(members)).mean(axis)


def _warn_of_holes(
    forecast: Forecast,
    channel: Channel,
    maps: np.ndarray,
    start: int,
    leads: np.ndarray,
    box: Selection,
) -> None:
    """Warn of NaN or infinity outside the field's mask.

    This is no error, since a map is how a user looks into a broken forecast.
    """
    finite = np.isfinite(maps)
    if finite.all():
        return
    mask = forecast.mask(channel.variable, [channel.level])[0, box.rows][:, box.columns]
    holes = (~finite & ~mask).sum((1, 2))
    if holes.any():
        frame = np.flatnonzero(holes)[0]
        log.warning(
            "%s has %d NaN or infinite values %s, which are grey.",
            *(forecast.name_of(channel), holes[frame], forecast.describe_step(start, leads[frame])),
        )


def plain_scene(
    data: xr.Dataset, variable: str | None, level: float | None, area: Area | None
) -> Scenes:
    """Prepare a field that has no time, such as a gradient, to be drawn with its values unchanged.

    It may bear the name of a weather field without being one, so its units are not converted.
    """
    latitude, longitude, pressure = (
        find(data, axis) for axis in ("latitude", "longitude", "level")
    )
    if latitude is None or longitude is None or not latitude.ndim == longitude.ndim == 1:
        raise WeatherZooError("A map needs the coordinates latitude and longitude.")
    axes = [*latitude.dims, *longitude.dims]
    maps = {long_name(str(name)): array for name, array in data.items() if {*axes} <= {*array.dims}}
    if not maps:
        raise WeatherZooError("The data has no variable on latitude and longitude.")
    held = [] if pressure is None else np.ravel(pressure).tolist()
    level_axis = () if pressure is None else pressure.dims  # empty too if the level is a scalar
    upper = [name for name, array in maps.items() if held and {*level_axis} <= {*array.dims}]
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
    """Select the channels and the box to draw. A level alone takes the first variable at it."""
    if variable is None and level is not None:
        variable = next(
            (channel.variable for channel in task.channels if channel.level == level), None
        )
    return Selection(task, grid, None if variable is None else [variable], level, area)


def _of_one_variable(channels: list[Channel]) -> list[Channel]:
    """Keep the channels of one variable: msl if it is among them, or else the first."""
    name = (MSL if MSL in channels else channels[0]).variable
    return [channel for channel in channels if channel.variable == name]


def _nearest_500(channels: list[Channel]) -> Channel:
    """Return the channel whose level is nearest to 500 hPa."""
    return min(channels, key=lambda channel: abs((channel.level or 0) - 500))


def _leads(
    forecast: Forecast, first: int, lead: Duration | int | None, animate: bool, grid: Grid
) -> np.ndarray:
    """List the indices of the leads to draw: one for a still map, or all up to `lead`.

    None lies before the index `first`. An animation with too many frames is refused.
    """
    last = _lead_index(forecast, lead, animate)
    leads = np.arange(first if animate else max(first, last), last + 1)
    most = min(MAX_FRAMES, MAX_VALUES // prod(grid.shape))
    if len(leads) > most:
        raise WeatherZooError(f"That is {len(leads):,} frames; the limit is {most}. Set --lead.")
    return leads


def _lead_index(forecast: Forecast, lead: Duration | int | None, animate: bool) -> int:
    """Find a lead's index. The default is the last, or the first for a still map of analyses."""
    hours = (forecast.leads / HOUR).tolist()
    if lead is None:
        return 0 if forecast.analyses and not animate else len(hours) - 1
    is_zero = lead.strip().lower() in ("0", "0h", "0d") if isinstance(lead, str) else not lead
    wanted = 0 if is_zero else parse_hours(str(lead) if isinstance(lead, int) else lead)
    if wanted not in hours:
        nearest = sorted(sorted(hours, key=lambda near: abs(near - wanted))[:4])
        listed = ", ".join(f"{near:g} h" for near in nearest)
        raise WeatherZooError(f"There is no lead of {wanted} h. The nearest are {listed}.")
    return hours.index(wanted)


def _caption(
    forecast: Forecast,
    start: np.datetime64,
    valid: np.datetime64,
    is_mean: bool,
    word: str = "valid",
) -> str:
    """Write the line under a map's heading: its times, its members, and whether it is synthetic."""
    parts = [format_moment(valid)]
    if not forecast.analyses:
        lead = f"{(valid - start) / HOUR:g} h forecast from {format_moment(start)}"
        parts = [lead, f"{word} {parts[0]}"]
    if forecast.members is not None:
        members = f"{forecast.size} members"
        parts.append(f"mean of {members}" if is_mean else members)
    if forecast.provenance.synthetic:
        parts.append("synthetic data")
    return ", ".join(parts)
