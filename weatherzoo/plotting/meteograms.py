"""The weather at places, drawn against time."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from weatherzoo.data.forecasts.series import TRUTH
from weatherzoo.domain.task import Channel, parse_channel
from weatherzoo.domain.variables import accumulation_hours
from weatherzoo.errors import WeatherZooError
from weatherzoo.keywords import checks_keywords
from weatherzoo.plotting.charts import (
    chart_for,
    convert,
    format_latitude,
    format_longitude,
    format_moment,
    typeset,
)
from weatherzoo.plotting.pictures import Picture, deliver, headline_fields, require_columns, style
from weatherzoo.tables.observations import PLACE

log = logging.getLogger(__name__)

HEADLINES = ("t2m", "tp06", "tp24", "ws10", "u10", "v10", "msl", "t850", "z500")
MAX_PANELS = 10
MAX_MARKED = 100  # times, from which on a line has no markers
MAX_PLACES = 10  # in a picture: Matplotlib has so many colours
TRUE: dict = {"color": "black", "linestyle": "--", "linewidth": 1.3, "marker": "x", "markersize": 4}


@checks_keywords
@style
def plot_meteogram(
    points: pd.DataFrame, out: str | Path | None = None, *, overwrite: bool = False
) -> Figure:
    """Draw the weather at places against time, with a panel for each field.

    Each place has a colour. An ensemble is drawn as its median, middle half and range, and any
    truth as a dashed line. Of several initial times, the first is drawn.

    Args:
        points: Rows of `weatherzoo.point`, or of the CSV that it writes, for up to 10 places.
        out: A `.png`, `.pdf` or `.svg` file to write.
        overwrite: Replace `out` if it exists.

    Returns:
        The Matplotlib figure.
    """
    require_columns(points, [*PLACE, "init", "time"], "weatherzoo.point")
    table = points.assign(init=pd.to_datetime(points.init), time=pd.to_datetime(points.time))
    check_place_count(len(table[PLACE].drop_duplicates()))
    notes = []
    is_forecast = (table.init != table.time).any()
    if is_forecast:
        if table.init.nunique() > 1:
            log.warning("The meteogram shows the first initial time. --init chooses another.")
        table = table[table.init == table.init.iloc[0]]
        notes.append(f"Forecast from {format_moment(table.init.iloc[0])}")
    size = table.number.nunique() if "number" in table else 1
    if size > 1:
        table = table.sort_values("number", kind="stable")
        notes.append(f"median, middle half and range of {size} members")
    if points.attrs.get("synthetic"):
        notes.append("synthetic data")

    named = _channels_of(points)
    shown = headline_fields(list(named), MAX_PANELS, HEADLINES)
    table = table.assign(station=table.station.fillna("") if "station" in table else "")
    places = {
        f"{station} {format_latitude(north)} {format_longitude(east)}".strip(): rows
        for (station, north, east), rows in table.groupby(["station", *PLACE], sort=False)
    }
    figure = Picture((8.5, 1.2 + 1.65 * len(shown)))
    panels = figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
    for axes, name in zip(panels, shown, strict=True):
        chart = chart_for(named[name])
        is_sum = accumulation_hours(named[name].variable) is not None
        for colour, rows in enumerate(places.values()):
            members = convert(rows[name].to_numpy(), chart).reshape(size, -1)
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
    return deliver(figure, out, overwrite)


def check_place_count(count: int) -> None:
    """Refuse more places than a meteogram has colours for."""
    if count > MAX_PLACES:
        raise WeatherZooError(f"A meteogram holds {MAX_PLACES} places. For more, write a .csv.")


def _channels_of(points: pd.DataFrame) -> dict[str, Channel]:
    """Map each column of values to its channel. In a table read from CSV, names alone tell."""
    described = points.attrs.get("channels", {})
    channels = {}
    for name in points.select_dtypes("float").columns.drop(PLACE):
        if name in described:
            channels[name] = Channel(**described[name])
        elif not name.endswith(TRUTH) and name != "elevation":
            channels[name] = parse_channel(name)
    if not channels:
        raise WeatherZooError("The table has no column of values, such as msl, to draw.")
    return channels


def _draw_series(
    axes: Axes, times: np.ndarray, members: np.ndarray, colour: int, is_sum: bool
) -> None:
    """Draw the median and bands of (member, time). A sum is a step over the hours it covers."""
    lowest, lower, median, upper, highest = np.quantile(members, np.linspace(0, 1, 5), axis=0)
    look: dict = {}
    if is_sum:
        look["drawstyle"] = "steps-pre"
    elif len(times) < MAX_MARKED:
        look["marker"] = "."
    axes.plot(times, median, color=f"C{colour}", linewidth=1.5, **look)
    bands = []
    if len(members) > 1:
        bands = [(lowest, highest), (lower, upper)]
    elif is_sum:
        bands = [(np.zeros_like(median), median)]
    for low, high in bands:
        shade: dict = {"color": f"C{colour}", "alpha": 0.2, "linewidth": 0}
        axes.fill_between(times, low, high, step="pre" if is_sum else None, **shade)
