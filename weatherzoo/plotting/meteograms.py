"""The weather at places, drawn against time."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from weatherzoo.data.forecasts.forecast import Forecast
from weatherzoo.data.forecasts.series import TRUTH
from weatherzoo.domain.task import Channel
from weatherzoo.domain.variables import accumulation_hours
from weatherzoo.plotting.charts import (
    chart_of,
    convert,
    format_latitude,
    format_longitude,
    format_moment,
    typeset,
)
from weatherzoo.plotting.pictures import headline_fields, style

log = logging.getLogger(__name__)

HEADLINES = ("t2m", "tp06", "tp24", "ws10", "u10", "v10", "msl", "t850", "z500")
PLACE = ["latitude", "longitude"]
MAX_PANELS = 10
MAX_MARKED = 100  # times, from which on a line has no markers
MAX_PLACES = 10  # in a picture: Matplotlib has so many colours
TRUE: dict = {"color": "black", "linestyle": "--", "linewidth": 1.3, "marker": "x", "markersize": 4}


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
