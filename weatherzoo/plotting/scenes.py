"""What a map shows: one field of a forecast at some of its leads, and the truth at those times."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weatherzoo.domain.area import Area
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.selection import Selection
from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import HOUR, Time, format_time, parse_hours, parse_time
from weatherzoo.domain.variables import DEVIATION, LAND
from weatherzoo.errors import WeatherZooError
from weatherzoo.evaluation.forecasts import Forecast, Source, open_series, place_of
from weatherzoo.evaluation.reference import frames_of, open_on_grid, read_maps

MAX_FRAMES = 500
MAX_VALUES = 2**28  # in all the frames of an animation: 258 maps at 0.25°


@dataclass(frozen=True)
class Scenes:
    """Maps are (frame, latitude, longitude)."""

    grid: Grid
    channel: Channel
    units: str
    valid: np.ndarray
    titles: list[str]
    values: np.ndarray
    truth: np.ndarray | None
    land: np.ndarray | None


def read_scenes(
    source: Source,
    truth: Sequence[Source] = (),
    *,
    variable: str | None = None,
    level: float | None = None,
    init: Time | None = None,
    lead: str | None = None,
    area: Area | None = None,
    regrid: bool = False,
    animate: bool = False,
) -> Scenes:
    """By default msl or else 500 hPa, from the first initial time, at the last lead."""
    forecast = open_series([source], init)
    task = forecast.task
    if variable is None:
        names = task.upper if level is not None and task.upper else task.surface + task.upper
        variable = "msl" if "mean_sea_level_pressure" in names else names[0]
    selection = Selection(task, forecast.grid, [variable], level, area)
    name, grid = selection.variables[0], selection.grid
    levels = [min(selection.levels, key=lambda at: abs(at - 500)) if selection.upper else None]

    place = 0 if init is None else place_of(parse_time(init), forecast.times)
    start, last = forecast.times[place], _position(forecast, lead, animate)
    positions = np.arange(0 if animate else last, last + 1)
    if len(positions) > (most := min(MAX_FRAMES, MAX_VALUES // int(np.prod(grid.shape)))):
        raise WeatherZooError(
            f"That is {len(positions):,} frames; the limit is {most}. Set --lead."
        )
    valid = start + forecast.leads[positions]
    data = open_on_grid(truth, grid, regrid, "truth") if truth else None
    seen = None if data is None else frames_of(data, name, levels).read(valid)[:, 0]
    box = {"latitude": selection.rows, "longitude": selection.columns}
    values = [
        read_maps(forecast.field(name, at), np.array([place]), levels, **box)[0, :, 0].mean(0)
        for at in positions.tolist()
    ]

    land = None
    if data is not None and LAND in data:
        land = data[LAND].values
    elif LAND in forecast.first:
        land = forecast.first[LAND].isel(box).values
    channel = Channel(name, levels[0])
    what = str(channel)
    if name in forecast.deviations:
        what = f"one-step deviation of {Channel(name.removesuffix(DEVIATION), levels[0])}"
    what += "" if forecast.members is None else ", ensemble mean"
    what += " (synthetic data)" if "synthetic" in forecast.attrs else ""
    titles = [
        f"{what} at {format_time(time)} UTC"
        + ("" if forecast.analyses else f", {(time - start) / HOUR:g} h from {format_time(start)}")
        for time in valid
    ]
    units = forecast.first[name].attrs.get("units", "")
    return Scenes(grid, channel, units, valid, titles, np.stack(values), seen, land)


def _position(forecast: Forecast, lead: str | None, animate: bool) -> int:
    hours = (forecast.leads / HOUR).tolist()
    if lead is None:
        return 0 if forecast.analyses and not animate else len(hours) - 1
    wanted = 0 if lead.strip().lower() in ("0", "0h", "0d") else parse_hours(lead)
    if wanted not in hours:
        nearest = sorted(sorted(hours, key=lambda at: abs(at - wanted))[:4])
        listed = ", ".join(f"{at:g} h" for at in nearest)
        raise WeatherZooError(f"There is no lead of {wanted} h. The nearest are {listed}.")
    return hours.index(wanted)
