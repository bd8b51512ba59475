"""The weather at places, from a forecast or analyses, beside the truth there."""

import logging
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from weatherzoo.arguments import Levels, Names, Source, Sources, as_list
from weatherzoo.data.forecasts.opening import index_of, open_series
from weatherzoo.data.forecasts.reference import open_on_grid
from weatherzoo.data.forecasts.series import TRUTH, series_at
from weatherzoo.data.summary import describe_times, holdings
from weatherzoo.data.supply import why_left_out
from weatherzoo.domain.grid import TOLERANCE, Grid
from weatherzoo.domain.interpolation import covered
from weatherzoo.domain.selection import Selection
from weatherzoo.domain.sphere import Position, parse_position
from weatherzoo.domain.task import Channel, by_variable
from weatherzoo.domain.times import Time, parse_time
from weatherzoo.errors import WeatherZooError, abridged
from weatherzoo.plotting.meteograms import PLACE, check_place_count, plot_meteogram
from weatherzoo.plotting.pictures import STILL, check_picture
from weatherzoo.tables.csv_files import TableLike, is_table, write_csv
from weatherzoo.tables.observations import Observations, read_observations, read_places, table_among

log = logging.getLogger(__name__)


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
    if is_picture:
        check_place_count(len(places))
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
    table.attrs = {
        "channels": {
            name: {
                "variable": channel.variable,
                "level": channel.level,
                "units": forecast.units(channel.variable),
            }
            for name, channel in named.items()
        },
        "synthetic": "synthetic" in forecast.attrs,
    }
    if is_picture:
        plot_meteogram(table, path, overwrite=overwrite)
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


def with_truth(
    table: pd.DataFrame,
    named: dict[str, Channel],
    truth: Sequence[Source],
    scored: Sequence[Source],
    like: Mapping,
) -> pd.DataFrame:
    """`series_at`'s table with a column such as `msl_truth` for each `named` one that has a truth.

    The truth is interpolated on its own grid. The files that are `scored` are never part of it.
    """
    needed = list(by_variable(named.values()))
    data = open_on_grid(truth, None, False, "truth", needed, scored, like)
    held = holdings(data).channels
    found = {name: channel for name, channel in named.items() if channel in held}
    if not found:
        raise WeatherZooError(
            " ".join([f"The truth has none of {abridged(named)}.", *why_left_out(data, needed)])
        )
    if not len(times := np.intersect1d(valid := np.unique(table.time), data.time.values)):
        raise WeatherZooError(
            f"The truth has {describe_times(data.time.values)}, and none of the forecast's "
            f"{describe_times(valid)}."
        )
    if lacking := [name for name in named if name not in found]:
        log.warning("The truth lacks %s.", abridged(lacking))
    if len(times) < len(valid):
        log.warning("The truth lacks %d of the valid times.", len(valid) - len(times))
    analyses = open_series(data[list(by_variable(found.values()))].sel(time=times))
    keys = ["latitude", "longitude", "time"]
    places = list(table[keys[:2]].drop_duplicates().itertuples(index=False, name=None))
    series = series_at(analyses, places, list(found.values()), np.array([0]))
    columns = {name + TRUTH: series[analyses.name_of(one)] for name, one in found.items()}
    return table.merge(series[keys].join(pd.DataFrame(columns)), "left", keys)


def with_observed(
    table: pd.DataFrame, named: dict[str, Channel], observations: Observations
) -> pd.DataFrame:
    """As `with_truth`, from the mean of what was observed at just those places and times."""
    if not (found := {name: one for name, one in named.items() if one in observations.values}):
        raise WeatherZooError(f"{observations.label} has none of {abridged(named)}.")
    observations.refuse_impossible(found.values())
    values = {name + TRUTH: observations.values[one] for name, one in found.items()}

    def keys(latitude: ArrayLike, longitude: ArrayLike, times: ArrayLike) -> pd.MultiIndex:
        north, east = np.round(np.array([latitude, longitude]) / TOLERANCE)
        return pd.MultiIndex.from_arrays([north, east % round(360 / TOLERANCE), times])

    observed = keys(observations.latitude, observations.longitude, observations.times)
    means = pd.DataFrame(values, observed).groupby(level=[0, 1, 2]).mean()
    means = means.reindex(keys(table.latitude, table.longitude, table.time))
    if not means.count().any():
        raise WeatherZooError(
            f"{observations.label} has no value at these places and times. Give the stations' own "
            "positions, or the table itself, as --at."
        )
    return table.join(means.set_axis(table.index))
