"""Give the weather at places, from a forecast or analyses, beside the truth there."""

import logging
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path

import numpy as np
import pandas as pd

from weatherzoo.arguments import Levels, Names, Source, Sources, as_list, local_path
from weatherzoo.data.forecasts.forecast import Forecast
from weatherzoo.data.forecasts.ground import ground_of, open_ground, report_unknown_ground, warming
from weatherzoo.data.forecasts.opening import index_of, open_series
from weatherzoo.data.forecasts.reference import open_on_grid
from weatherzoo.data.forecasts.series import TRUTH, series_at
from weatherzoo.data.summary import describe_times, holdings
from weatherzoo.data.supply import why_left_out
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.interpolation import corners_of, covered
from weatherzoo.domain.selection import Selection
from weatherzoo.domain.sphere import Position, parse_position
from weatherzoo.domain.task import Channel, by_variable
from weatherzoo.domain.times import TOLERANCE, Duration, Time, parse_time, parse_tolerance
from weatherzoo.errors import WeatherZooError, abridged
from weatherzoo.keywords import checks_keywords
from weatherzoo.plotting.meteograms import check_place_count, plot_meteogram
from weatherzoo.plotting.pictures import STILL, check_picture
from weatherzoo.tables.csv_files import TableLike, is_table, write_csv
from weatherzoo.tables.fields import SATURATION
from weatherzoo.tables.observations import PLACE, T2M, read_observations, read_places, table_among
from weatherzoo.tables.reports import Observations, place_numbers
from weatherzoo.tables.supplied import HUMIDITY

log = logging.getLogger(__name__)


@checks_keywords
def point(
    data: Sources,
    at: Position | TableLike | Sequence[Position | TableLike],
    *,
    truth: Sources | TableLike | Sequence[Source | TableLike] = (),
    out: str | Path | None = None,
    init: Time | None = None,
    tolerance: Duration | int = TOLERANCE,
    variables: Names | None = None,
    levels: Levels | None = None,
    regrid: bool = False,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Interpolate a forecast or analyses to places, bilinearly.

    Where a table gives an `elevation` and the model's ground is known, 2 m temperature is corrected
    to that height.

    Args:
        data: A forecast, or analyses.
        at: A latitude and a longitude in degrees, a table with those columns, or a list of such.
        truth: Analyses, or a table of observations, to give beside the values.
        out: A `.csv` file for the rows, or a `.png`, `.pdf` or `.svg` file for a meteogram.
        init: Use only this initial time. Of analyses, it is the first time to use.
        tolerance: How far from a valid time a station's report may lie, such as "10min" or 0.
        variables: Give only these, such as "t2m,msl" or "z500". They may be derived, as "ws10" is.
        levels: Give only these levels, in hPa.
        regrid: Bring sources on several grids to one.
        overwrite: Replace `out` if it exists.

    Returns:
        A row for each place, time and member, with `latitude`, `longitude`, `init`, `time`,
        `number` (ensembles only), and a column for each channel, such as `msl` or `z500`, in ERA5's
        units. A table's `station` comes first. Each channel that the `truth` has gains a column
        such as `msl_truth`. An `elevation` that was used is kept. The column `humidity_over` marks
        relative humidity as ERA5's, which is over ice in the cold.
    """
    is_single = is_table(at) or isinstance(at, str | Path) or all(isinstance(x, Real) for x in at)
    given: list = [at] if is_single else [*at]  # type: ignore[misc]
    sources, reach = as_list(truth), parse_tolerance(tolerance)
    path = None if out is None else local_path(out)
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
    table = series_at(forecast, places[PLACE].to_numpy(), channels, starts)
    if "station" in places:
        table.insert(0, "station", places.station.to_numpy().repeat(len(table) // len(places)))
    named = {forecast.name_of(channel): channel for channel in channels}
    observed = table_among(sources)
    static = [] if observed is None else [source for source in sources if source is not observed]
    ground = open_ground(static, forecast.grid, regrid)
    if T2M in channels and "elevation" in places:
        _bring_to_elevation(table, places, forecast, ground)
    if sources:
        for name, channel in named.items():
            forecast.check(channel, table[name].to_numpy(), " at these places")
    if observed is not None:
        observations = read_observations(observed, forecast.task.channels, forecast.attrs)
        table = with_observed(table, named, observations, reach)
    elif sources:
        scored = [] if forecast.analyses else as_list(data)
        table = with_truth(table, named, sources, scored, forecast.attrs)
    if any(channel.variable == HUMIDITY for channel in channels):
        table[SATURATION] = "ice"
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
    """Gather the positions and the tables of places into one table, without repeats.

    A list of stations often covers more than a forecast, so those outside the grid are left out.
    """
    if not given:
        raise WeatherZooError("Give a place as --at.")
    parts = []
    for item in given:
        if is_table(item):
            rows = read_places(item)
            parts.append(rows[covered(grid, *rows[PLACE].values.T)])
        else:
            parts.append(pd.DataFrame([parse_position(item)], columns=PLACE))
    return pd.concat(parts).drop_duplicates()


def _bring_to_elevation(
    table: pd.DataFrame, places: pd.DataFrame, forecast: Forecast, static_ground: np.ndarray | None
) -> None:
    """Correct the 2 m temperature in `series_at`'s table, in place, and add its `elevation`."""
    own = ground_of(forecast)
    ground = static_ground if own is None else own
    if ground is None:
        report_unknown_ground("The table of places")
        return
    elevation, repeats = places.elevation.to_numpy(), len(table) // len(places)
    kelvin = warming(ground, corners_of(forecast.grid, places[PLACE].to_numpy()), elevation)
    table[forecast.name_of(T2M)] += kelvin.repeat(repeats)
    table.insert(table.columns.get_loc("longitude") + 1, "elevation", elevation.repeat(repeats))


def with_truth(
    table: pd.DataFrame,
    named: dict[str, Channel],
    truth: Sequence[Source],
    scored: Sequence[Source],
    like: Mapping,
) -> pd.DataFrame:
    """Add to the table a column such as `msl_truth` for each `named` channel that has a truth.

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
    valid = np.unique(table.time)
    times = np.intersect1d(valid, data.time.values)
    if not len(times):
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
    columns = {name + TRUTH: series[analyses.name_of(channel)] for name, channel in found.items()}
    return table.merge(series[keys].join(pd.DataFrame(columns)), "left", keys)


def with_observed(
    table: pd.DataFrame,
    named: dict[str, Channel],
    observations: Observations,
    tolerance: np.timedelta64,
) -> pd.DataFrame:
    """Add the columns of `with_truth` from the stations at just those places, or their mean."""
    observations.refuse_faults(named.values())
    found = {name: channel for name, channel in named.items() if channel in observations.values}
    if not found:
        raise WeatherZooError(f"{observations.label} has none of {abridged(named)}.")
    sites, times = observations.reports.sites, np.unique(table.time)
    latitude = np.append(table.latitude, sites.latitude)
    longitude = np.append(table.longitude, sites.longitude)
    own_places, site_places = np.split(place_numbers(latitude, longitude), [len(table)])
    rows, columns = pd.MultiIndex.from_arrays([own_places, table.time]), {}
    for name, channel in found.items():
        nearest = observations.nearest(channel, times, tolerance)
        places = site_places[observations.reports.site[nearest.reports]]
        means = pd.Series(nearest.values).groupby([places, nearest.times]).mean()
        columns[name + TRUTH] = means.reindex(rows).to_numpy()
    if np.isnan(list(columns.values())).all():
        raise WeatherZooError(
            f"{observations.label} has no value at these places and times. Give the stations' own "
            "positions, or the table itself, as --at."
        )
    return table.join(pd.DataFrame(columns, table.index))
