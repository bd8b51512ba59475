"""A forecast's scores against the truth, beside those of persistence."""

import logging
from collections.abc import Sequence
from functools import partial
from math import prod

import numpy as np
import pandas as pd
import xarray as xr

from weatherzoo.area import Area, cut
from weatherzoo.data.summary import describe_times
from weatherzoo.errors import WeatherZooError
from weatherzoo.evaluation.climatology import Climatology
from weatherzoo.evaluation.comparison import Comparison
from weatherzoo.evaluation.forecasts import Forecast, Source, fields_of, open_forecast
from weatherzoo.evaluation.reference import held, open_on_grid
from weatherzoo.grid import Grid
from weatherzoo.progress import progress_bar
from weatherzoo.selection import Levels, Names, Selection
from weatherzoo.task import Channel

log = logging.getLogger(__name__)

GROUP_VALUES = 2**24  # levels are read together up to this: 13 at 0.25°, fewer for an ensemble


def score(
    forecast: Source,
    *truth: Source,
    climatology: Source | None = None,
    regrid: bool = False,
    variables: Names | None = None,
    levels: Levels | None = None,
    area: Area | None = None,
    progress: bool = False,
) -> pd.DataFrame:
    """Area-weighted scores, in a row for each variable, level and lead.

    The options and the columns are those of `weatherzoo score --json`.
    """
    opened = open_forecast(forecast)
    selection = Selection(opened.task, opened.grid, variables, levels, area)
    data = open_on_grid(truth, selection.grid, regrid, "truth")
    climate = None if climatology is None else Climatology(climatology, selection.grid, regrid)
    size = opened.first.sizes.get("number", 1) * prod(selection.grid.shape)
    room = max(1, GROUP_VALUES // size)
    parts = [
        Comparison(opened, selection, name, shared[start : start + room], data, climate)
        for name, shared in _shared_fields(selection, data).items()
        for start in range(0, len(shared), room)
    ]
    _check_times(opened, parts, data)
    _warn_of_rim(opened, selection.grid)

    with progress_bar(progress) as bar:
        job = bar.add_task("Scoring", total=sum(int(part.known.sum()) for part in parts))
        rows = [row for part in parts for row in part.rows(partial(bar.advance, job))]
    if not rows:
        raise WeatherZooError("The forecast holds only NaN at the times that the truth has.")
    if blank := set().union(*(part.blank for part in parts)):
        log.warning("%d of the forecast's steps hold only NaN, and are left out.", len(blank))
    scores = pd.DataFrame(rows).astype({"level": float})
    scores.attrs["units"] = {part.name: data[part.name].attrs.get("units", "") for part in parts}
    scores.attrs["synthetic"] = "synthetic" in data.attrs
    return scores


def _shared_fields(selection: Selection, truth: xr.Dataset) -> dict[str, list[float | None]]:
    """The levels of each variable that the truth has too."""
    shared, absent = {}, []
    for name in selection.variables:
        wanted: Sequence[float | None] = selection.levels if name in selection.upper else [None]
        shared[name] = held(truth, name, wanted)
        missing = [str(Channel(name, level)) for level in wanted if level not in shared[name]]
        absent += missing if name in truth else [str(Channel(name))]
    if not any(shared.values()):
        have = ", ".join(map(str, fields_of(truth).channels)) or "static fields"
        raise WeatherZooError(
            f"The truth has none of the forecast's fields ({', '.join(absent)}), only {have}."
        )
    if absent:
        log.warning("Not scored, since the truth lacks them: %s.", ", ".join(absent))
    return shared


def _check_times(forecast: Forecast, parts: list[Comparison], truth: xr.Dataset) -> None:
    valid = parts[0].valid
    # Lead 0 verifies only the initial state, so it counts only where there is no other.
    ahead = forecast.leads.astype(bool) | (len(forecast.leads) == 1)
    if not any(part.known[:, ahead].any() for part in parts):
        raise WeatherZooError(
            "The truth has none of the times at which the forecast is valid. The forecast has "
            f"{describe_times(np.unique(valid[:, ahead]))}, and the truth "
            f"{describe_times(truth.time.values)}."
        )
    if (unknown := ~np.all([part.known for part in parts], 0)).any():
        log.warning(
            "%d of the forecast's %d steps are left out, since the truth lacks %s.",
            *(unknown.sum(), unknown.size, describe_times(np.unique(valid[unknown]))),
        )
    if unseen := (~np.all([part.seen for part in parts], 0)).sum():
        remedy = "is unknown" if forecast.leads[0] else "holds the forecast's own initial state"
        log.warning("The truth lacks %d initial times, where persistence %s.", unseen, remedy)


def _warn_of_rim(forecast: Forecast, grid: Grid) -> None:
    if not (interior := forecast.attrs.get("boundary_interior")):
        return
    try:
        inside = cut(grid, interior).grid.matches(grid)
    except WeatherZooError:
        inside = False
    if not inside:
        log.warning(
            "This forecast's rim was copied from the data, which flatters its scores. "
            "To leave the rim out, pass --area=%s",
            interior,
        )
