"""The weather at places: as a table, and drawn against time."""

import logging
from collections.abc import Sequence
from numbers import Real
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from weatherzoo.arguments import Levels, Names, Sources, as_list
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.selection import Selection
from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import Time, parse_time
from weatherzoo.domain.variables import accumulation_hours
from weatherzoo.errors import WeatherZooError
from weatherzoo.evaluation.csv_files import TableLike, is_table, write_csv
from weatherzoo.evaluation.forecasts import index_of, open_series
from weatherzoo.evaluation.lazy_forecast import Forecast
from weatherzoo.evaluation.observations import read_observations, read_places, table_among
from weatherzoo.evaluation.points import TRUTH, covered, series_at, with_observed, with_truth
from weatherzoo.evaluation.sphere import Position, parse_position
from weatherzoo.plotting.charts import (
    chart_of,
    convert,
    format_latitude,
    format_longitude,
    format_moment,
    typeset,
)
from weatherzoo.plotting.pictures import STILL, check_picture, headline_fields, save, style

log = logging.getLogger(__name__)

HEADLINES = ("t2m", "tp06", "tp24", "ws10", "u10", "v10", "msl", "t850", "z500")
PLACE = ["latitude", "longitude"]
MAX_PANELS = 10
MAX_MARKED = 100  # times, from which on a line has no markers
MAX_PLACES = 10  # in a picture: Matplotlib has so many colours
TRUE: dict = {"color": "black", "linestyle": "--", "linewidth": 1.3, "marker": "x", "markersize": 4}


def point(
    data: Sources,
    at: Position | TableLike | Sequence[Position | TableLike],
    *,
    truth: Sources | TableLike = (),
    out: str | Path | None = None,
    init: Time | None = None,
    variables: Names | None = None,
    levels: Levels | None = None,
    regrid: bool = False,
    overwrite: bool = False,
) -> pd.DataFrame:
    """A forecast or analyses at places, interpolated bilinearly.

    `at` is a latitude and a longitude in degrees, a table with those columns, or a list of such.
    `init` chooses one initial time or, of analyses, the first time. `out` is a .csv, or a .png,
    .pdf or .svg for a meteogram. `regrid` brings sources on several grids to one.

    The result has the columns `latitude`, `longitude`, `init`, `time`, `number` (ensembles only)
    and one for each channel, such as `msl` or `z500`, in ERA5's units. A table's `station` comes
    first. With analyses or a table of observations as the `truth`, each channel that they have
    gains a column such as `msl_truth`.
    """
    is_one = is_table(at) or isinstance(at, str | Path) or all(isinstance(x, Real) for x in at)
    given: list = [at] if is_one else [*at]  # type: ignore[misc]
    sources = as_list(truth)
    path = None if out is None else Path(out).expanduser()
    if path is not None:
        check_picture(
            path, overwrite, as_list(data, truth, filter(is_table, given)), (".csv", *STILL)
        )
    is_picture = path is not None and path.suffix.lower() in STILL

    forecast = open_series(data, init, variables, regrid)
    places = _places(given, forecast.grid)
    if is_picture and len(places) > MAX_PLACES:
        raise WeatherZooError(f"A meteogram holds {MAX_PLACES} places. For more, write a .csv.")
    selection = Selection(forecast.task, forecast.grid, variables, levels)
    channels = forecast.without_omitted(selection.channels)
    starts = np.arange(len(forecast.times))
    if init is not None:
        starts = starts[[index_of(parse_time(init), forecast.times)]]
    table = series_at(forecast, places[PLACE].values.tolist(), channels, starts)
    if "station" in places:
        table.insert(0, "station", places.station.to_numpy().repeat(len(table) // len(places)))
    named = {forecast.name_of(channel): channel for channel in channels}
    if (observed := table_among(sources)) is not None:
        table = with_observed(table, named, read_observations(observed, forecast.task.channels))
    elif sources:
        scored = [] if forecast.analyses else as_list(data)
        table = with_truth(table, named, sources, scored, forecast.attrs)
    if path is not None and is_picture:
        save(draw_meteogram(table, forecast, channels), path)
    elif path is not None:
        write_csv(table, path)
    return table


def _places(given: list, grid: Grid) -> pd.DataFrame:
    """A list of stations often covers more than a forecast, so those outside it are left out."""
    if not given:
        raise WeatherZooError("Give a place as --at.")
    parts = []
    for one in given:
        if is_table(one):
            rows = read_places(one)
            parts.append(rows[covered(grid, *rows[PLACE].values.T)])
        else:
            parts.append(pd.DataFrame([parse_position(one)], columns=PLACE))
    return pd.concat(parts).drop_duplicates()


@style
def draw_meteogram(table: pd.DataFrame, forecast: Forecast, channels: Sequence[Channel]) -> Figure:
    """A panel for each field and a colour for each place, from the first initial time."""
    start, notes = table.init.iloc[0], []
    if not forecast.analyses:
        if table.init.nunique() > 1:
            log.warning("The meteogram shows the first initial time. --init chooses another.")
        table = table[table.init == start]
        notes.append(f"Forecast from {format_moment(start)}")
    if forecast.size > 1:
        notes.append(f"median, middle half and range of {forecast.size} members")
    notes += ["synthetic data"] if "synthetic" in forecast.attrs else []

    named = {forecast.name_of(channel): channel for channel in channels}
    shown = headline_fields(list(named), MAX_PANELS, HEADLINES)
    table = table.assign(station=table.station.fillna("") if "station" in table else "")
    places = {
        f"{station} {format_latitude(north)} {format_longitude(east)}".strip(): rows
        for (station, north, east), rows in table.groupby(["station", *PLACE], sort=False)
    }
    figure = Figure((8.5, 1.2 + 1.65 * len(shown)))
    panels = figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
    for axes, name in zip(panels, shown, strict=True):
        chart = chart_of(forecast, named[name])
        is_sum = accumulation_hours(named[name].variable) is not None
        for colour, rows in enumerate(places.values()):
            members = convert(rows[name].to_numpy(), chart).reshape(forecast.size, -1)
            first = rows[: members.shape[1]]
            _draw_series(axes, first.time.to_numpy(), members, colour, is_sum)
            if name + TRUTH in rows:
                known = first.dropna(subset=name + TRUTH)
                look = TRUE | ({"color": f"C{colour}"} if len(places) > 1 else {})
                look |= {"drawstyle": "steps-pre"} if is_sum else {}
                look |= {"marker": ""} if len(known) >= MAX_MARKED else {}
                axes.plot(known.time, convert(known[name + TRUTH].to_numpy(), chart), **look)
        axes.set_title(chart.title, loc="left", fontsize=10)
        axes.set_ylabel(typeset(chart.units))
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.margins(x=0.01)
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    panels[-1].xaxis.set_major_locator(ticks := AutoDateLocator())
    panels[-1].xaxis.set_major_formatter(ConciseDateFormatter(ticks))
    panels[-1].set_xlabel("time (UTC)")
    figure.align_ylabels()
    lines = {place: Line2D([], [], color=f"C{colour}") for colour, place in enumerate(places)}
    if any(name + TRUTH in table for name in shown):
        lines = lines if len(places) > 1 else {"forecast": Line2D([], [], color="C0")}
        lines["truth"] = Line2D([], [], **TRUE)
    if len(lines) > 1:
        figure.legend(lines.values(), lines, loc="outside lower center", ncols=4, frameon=False)
    heading = [*places] if len(places) == 1 else []
    figure.suptitle("\n".join(filter(None, [*heading, ", ".join(notes)])), fontsize=11)
    return figure


def _draw_series(
    axes: Axes, times: np.ndarray, members: np.ndarray, colour: int, is_sum: bool
) -> None:
    """A sum is drawn as a step over the hours before its time."""
    lowest, lower, median, upper, highest = np.quantile(members, np.linspace(0, 1, 5), axis=0)
    look: dict = (
        {"drawstyle": "steps-pre"} if is_sum else {"marker": "." * (len(times) < MAX_MARKED)}
    )
    axes.plot(times, median, color=f"C{colour}", linewidth=1.5, **look)
    bands = [(lowest, highest), (lower, upper)] if len(members) > 1 else [(0, median)] * is_sum
    for low, high in bands:
        shade: dict = {"color": f"C{colour}", "alpha": 0.2, "linewidth": 0}
        axes.fill_between(times, low, high, step="pre" if is_sum else None, **shade)
