"""What a map shows: one field of a forecast at some of its leads, and the truth at those times."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import xarray as xr

from weatherzoo.data.readers.coordinates import find, orientation_of
from weatherzoo.domain.area import Area
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.selection import Selection
from weatherzoo.domain.task import Channel, Task
from weatherzoo.domain.times import HOUR, Duration, Time, parse_hours, parse_time
from weatherzoo.domain.variables import long_name
from weatherzoo.errors import WeatherZooError
from weatherzoo.evaluation.forecasts import Forecast, PathOrDataset, index_of, open_series
from weatherzoo.evaluation.reference import frames_of, open_on_grid
from weatherzoo.plotting.charts import Chart, chart_of, convert

MAX_FRAMES = 500
MAX_VALUES = 2**28  # in all the frames of an animation: 258 maps at 0.25°
MSL = Channel("mean_sea_level_pressure")


@dataclass(frozen=True)
class Scenes:
    """Maps are (frame, latitude, longitude), in the chart's units."""

    grid: Grid
    chart: Chart
    panels: dict[str, np.ndarray]  # by title; they share one colour scale
    error: np.ndarray | None = None
    valid: Sequence[np.datetime64] | np.ndarray = ()  # a plain field has no time
    captions: list[str] = field(default_factory=lambda: [""])


def read_scenes(
    source: PathOrDataset | Sequence[PathOrDataset],
    truth: Sequence[PathOrDataset] = (),
    *,
    variable: str | None = None,
    level: float | None = None,
    init: Time | None = None,
    lead: Duration | None = None,
    area: Area | None = None,
    regrid: bool = False,
    animate: bool = False,
) -> Scenes:
    """By default msl or else 500 hPa, from the first initial time, at the last lead."""
    forecast = open_series(source, init)
    channel, box = _choose(forecast.task, forecast.grid, variable, level, area)
    name, levels = channel.variable, [channel.level]
    start = 0 if init is None else index_of(parse_time(init), forecast.times)
    last = _lead_index(forecast, lead, animate)
    leads = np.arange(0 if animate else last, last + 1)
    if len(leads) > (most := min(MAX_FRAMES, MAX_VALUES // int(np.prod(box.grid.shape)))):
        raise WeatherZooError(f"That is {len(leads):,} frames; the limit is {most}. Set --lead.")

    valid = forecast.times[start] + forecast.leads[leads]
    units = forecast.first[name].attrs.get("units", "")
    chart = chart_of(channel, units, name in forecast.deviations)
    where = {"latitude": box.rows, "longitude": box.columns}
    means = [forecast.read(name, levels, [start], at, **where)[0, :, 0].mean(0) for at in leads]
    predicted = convert(np.stack(means), chart)
    captions = [_caption(forecast, forecast.times[start], time) for time in valid]
    if not truth:
        return Scenes(box.grid, chart, {"": predicted}, None, valid, captions)
    frames = frames_of(open_on_grid(truth, box.grid, regrid, "truth"), name, levels)
    observed = convert(frames.read(valid)[:, 0], chart)
    panels = {"Forecast": predicted, "Truth": observed}
    return Scenes(box.grid, chart, panels, predicted - observed, valid, captions)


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
    upper = [
        name for name in maps if held and {*getattr(pressure, "dims", ())} <= {*maps[name].dims}
    ]
    surface = [name for name in maps if name not in upper]
    task = Task(0, tuple(surface), tuple(upper), tuple(sorted(held)) if upper else ())
    orientation = orientation_of(latitude.values, longitude.values)
    channel, box = _choose(task, orientation.grid, variable, level, area)

    chosen = maps[channel.variable]
    if pressure is not None and channel.level is not None:
        chosen = chosen.isel(dict.fromkeys(pressure.dims, held.index(channel.level)))
    if extra := [str(dim) for dim, size in chosen.sizes.items() if size > 1 and dim not in axes]:
        raise WeatherZooError(
            f"A map has two axes, but {channel} also lies along {', '.join(extra)}. "
            f"Choose one map, as with .isel({extra[0]}=0)."
        )
    values = chosen.transpose(..., *axes).values.reshape(latitude.size, longitude.size)
    values = values[orientation.rows][:, orientation.columns][box.rows][:, box.columns].astype(
        float
    )
    palette = "signed" if (values < 0).any() and (values > 0).any() else "amount"
    chart = Chart(str(channel), str(chosen.attrs.get("units", "")), palette=palette)
    return Scenes(box.grid, chart, {"": values[None]})


def _choose(
    task: Task, grid: Grid, variable: str | None, level: float | None, area: Area | None
) -> tuple[Channel, Selection]:
    selection = Selection(task, grid, None if variable is None else [variable], level, area)
    channels = [
        Channel(name, at)
        for name in selection.variables
        for at in (selection.levels if name in selection.upper else [None])
    ]
    if level is not None:
        channels = [one for one in channels if one.level is not None] or channels
    name = (MSL if MSL in channels else channels[0]).variable
    own = [one for one in channels if one.variable == name]
    return min(own, key=lambda one: abs((one.level or 0) - 500)), selection


def _lead_index(forecast: Forecast, lead: Duration | None, animate: bool) -> int:
    hours = (forecast.leads / HOUR).tolist()
    if lead is None:
        return 0 if forecast.analyses and not animate else len(hours) - 1
    is_zero = lead.strip().lower() in ("0", "0h", "0d") if isinstance(lead, str) else not lead
    wanted = 0 if is_zero else parse_hours(lead)
    if wanted not in hours:
        nearest = sorted(sorted(hours, key=lambda at: abs(at - wanted))[:4])
        listed = ", ".join(f"{at:g} h" for at in nearest)
        raise WeatherZooError(f"There is no lead of {wanted} h. The nearest are {listed}.")
    return hours.index(wanted)


def _caption(forecast: Forecast, start: np.datetime64, valid: np.datetime64) -> str:
    parts = [format_moment(valid)]
    if not forecast.analyses:
        lead = f"{(valid - start) / HOUR:g} h forecast from {format_moment(start)}"
        parts = [lead, f"valid {parts[0]}"]
    parts += [] if forecast.members is None else [f"mean of {forecast.size} members"]
    parts += ["synthetic data"] if "synthetic" in forecast.attrs else []
    return ", ".join(parts)


def format_moment(time: np.datetime64) -> str:
    return f"{pd.Timestamp(time):%Y-%m-%d %H:%M} UTC"
