"""Matches forecasts with the truth, on the fields, times, leads and cells that all of them have."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from itertools import groupby
from math import prod
from pathlib import Path

import numpy as np
import xarray as xr

from weatherzoo.arguments import Levels, Names, Source, Sources, as_list
from weatherzoo.data.assembly.annotations import holding_of, origin_of, with_origin
from weatherzoo.data.forecasts.events import field_in
from weatherzoo.data.forecasts.forecast import Forecast
from weatherzoo.data.forecasts.ground import open_ground
from weatherzoo.data.forecasts.opening import find_forecast, open_forecast, other_files
from weatherzoo.data.forecasts.reference import open_on_grid, require_box
from weatherzoo.data.provenance import Provenance
from weatherzoo.data.summary import describe_times, holdings
from weatherzoo.data.supply import why_left_out
from weatherzoo.domain.area import Area, enclosing
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.selection import Selection
from weatherzoo.domain.task import Channel, by_variable, parse_channel
from weatherzoo.domain.times import HOUR, TOLERANCE, Duration, parse_tolerance
from weatherzoo.domain.variables import short_name
from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.inputs import public_url
from weatherzoo.scoring.climatologies import Climatology
from weatherzoo.scoring.comparison import Comparison
from weatherzoo.scoring.stations import StationComparison, Stations
from weatherzoo.tables.observations import (
    open_observations,
    read_observations,
    table_among,
    variables_in,
)

log = logging.getLogger(__name__)

GROUP_VALUES = 2**24  # levels are read together up to this: 13 at 0.25°, fewer for an ensemble


def match(
    sources: Sequence[Sources],
    truth: Sequence,
    climatology: Source | None,
    regrid: bool,
    variables: Names | None,
    levels: Levels | None,
    area: Area | None,
    include_training: bool,
    planned: Mapping[int, str] = {},
    threshold: str | Sequence[str] = (),
    tolerance: Duration | int = TOLERANCE,
) -> list[Comparison]:
    """Open the forecasts and the truth, and list the comparisons to score. Report what is left out.

    The comparisons are on the first forecast's grid. `planned` maps positions in `sources` to
    labels: those sources are placeholders for forecasts that are still to be made. Without
    `variables`, any derived field that a `threshold` or a table of observations names is added.
    """
    sources = [[*as_list(sources[0]), *other_files(sources[0], truth)], *sources[1:]]
    first, *others = _labels(sources, planned)
    reach, table_source = parse_tolerance(tolerance), table_among(truth)
    table = None if table_source is None else open_observations(table_source)
    words = list(map(field_in, as_list(threshold)))
    if table is not None:
        words += variables_in(table)
    named = [parse_channel(word).variable for word in words] if variables is None else []
    main = replace(open_forecast(sources[0], None, variables, named), is_planned=0 in planned)
    box = area if table is None or area is None else enclosing(main.grid, area)
    selection = Selection(main.task, main.grid, variables, levels, box)
    grid, opened = selection.grid, {first: main}
    for position, label in enumerate(others, 1):
        onto = grid if regrid and position not in planned else None
        other = open_forecast(sources[position], onto, None, selection.variables, main.attrs)
        opened[label] = replace(other, is_planned=position in planned)
    for label, forecast in opened.items():
        inside = forecast.own_part(grid).grid
        if not inside.matches(grid):
            log.info("The rim of %s was copied from the data, and is left out.", label)
            grid = inside
        _warn_of_record(label, forecast.provenance, forecast.is_planned)
        nudged = forecast.nudged(grid)
        if nudged.all():
            raise WeatherZooError(f"All that would be scored of {label} was nudged to the data.")
        if nudged.any():
            log.info("The nudged box of %s is left out.", label)
    channels = [
        channel for channel in selection.channels if channel.variable not in main.deviations
    ]
    if not channels:
        raise WeatherZooError("A predicted deviation has no truth. Choose other --variables.")
    channels = main.without_omitted(channels)

    compare: Callable[..., Comparison] = Comparison
    if table is None:
        data = _open_truth(truth, grid, regrid, by_variable(channels), sources, main.attrs)
        if Provenance.read(data.attrs).is_modelled:
            log.warning(
                "The truth comes from a model that weatherzoo ran, so errors will look small."
            )
    else:
        ground = open_ground(
            [source for source in truth if source is not table_source], grid, regrid
        )
        observations = read_observations(table, main.task.channels, main.attrs)
        del table  # Its cells take more memory than all else.
        times = np.union1d(main.times, main.times[:, None] + main.leads)
        stations = Stations(observations, channels, grid, area, times, reach)
        data = stations.as_analyses(main.attrs)
        compare = partial(StationComparison, stations=stations, ground=ground)
    data = _without_other_periods(data, main)
    channels = _shared(channels, holdings(data).channels, main, "the truth", data)
    for label in others:
        held = list(filter(opened[label].has, channels))
        channels = _shared(channels, held, main, label, opened[label].first)
    needed = by_variable(channels)
    climate = (
        None if climatology is None else Climatology(climatology, grid, regrid, needed, main.attrs)
    )

    forecasts = _same_cases(opened, grid)
    size = sum(forecast.size for forecast in forecasts.values()) * prod(grid.shape)
    group_size = max(1, GROUP_VALUES // size) if table_source is None else 1
    comparisons = [
        compare(forecasts, name, shared[start : start + group_size], data, climate)
        for _, alike in groupby(channels, main.is_diagnostic)
        for name, shared in by_variable(alike).items()
        for start in range(0, len(shared), group_size)
    ]
    _check_times(comparisons, data)
    if not include_training:
        _leave_out_training(comparisons)
    if climate:
        for comparison in comparisons:
            climate.require(comparison.truth, comparison.valid[comparison.is_scored])
            climate.refuse_other_season(comparison.valid[comparison.is_scored])
            climate.refuse_if_it_holds(
                comparison.valid[comparison.is_scored & comparison.main.leads.astype(bool)]
            )
    return comparisons


def _warn_of_record(label: str, record: Provenance, is_planned: bool) -> None:
    """Say what makes a forecast's scores unlike those of an ordinary one.

    The options of a planned forecast were given in this very call, so they get no warning.
    """
    if record.interventions and not is_planned:
        log.warning("%s is an experiment. %s", label, record.interventions)
    if record.future_inputs:
        log.warning(
            "%s read %s from after its initial time, as no real forecast could.",
            *(label, ", ".join(record.future_inputs)),
        )
    if record.unphysical and not is_planned:
        log.warning("%s may be unphysical. %s", label, record.unphysical)


def _leave_out_training(comparisons: list[Comparison]) -> None:
    """Stop scoring the cases that the model was trained on, unless there are no others.

    A model errs less on the weather that it has learnt, so the two kinds never share a mean.
    """
    first = comparisons[0]
    scored = np.any(
        [comparison.is_scored for comparison in comparisons], 0
    ) & first.main.leads.astype(bool)
    seen = scored & first.is_trained_on
    if seen.any() and (scored & ~seen).any():
        notice = (
            f"{seen.sum():,} of the {scored.sum():,} cases lie in a period that the model was "
            "trained on, and are left out. --include-training gives them rows of their own."
        )
        log.warning(notice)
        for comparison in comparisons:
            comparison.is_scored &= ~comparison.is_trained_on
    elif seen.any():
        log.warning("The model was trained on all these cases, so it will do worse on new weather.")


def _labels(sources: Sequence[Sources], planned: Mapping[int, str]) -> list[str]:
    """Label each forecast by its file's name, or by its path if two files have the same name."""
    paths = [
        planned.get(count - 1)
        or (f"forecast {count}" if isinstance(source, xr.Dataset) else public_url(source))
        for count, source in enumerate((as_list(given)[0] for given in sources), 1)
    ]
    if len(set(paths)) < len(paths):
        raise WeatherZooError(f"{max(paths, key=paths.count)} is given twice.")
    names = [Path(path).name for path in paths]
    return names if len(set(names)) == len(names) else paths


def _open_truth(
    truth: Sequence[Source],
    grid: Grid,
    regrid: bool,
    needed: Collection[str],
    forecasts: Sequence[Sources],
    like: dict,
) -> xr.Dataset:
    """Open the truth on the forecast's grid. An error hints at `--compare` if that was meant."""
    try:
        return open_on_grid(truth, grid, regrid, "truth", needed, forecasts, like)
    except WeatherZooError as error:
        with suppress(WeatherZooError):
            if len(truth) > 1 and find_forecast(truth[0]):
                error.args = (f"{error}\nTo score a second forecast, put --compare before it.",)
        raise


def _without_other_periods(truth: xr.Dataset, forecast: Forecast) -> xr.Dataset:
    """Drop from the truth each sum that is not known to cover the same period as the forecast's.

    Known sums such as rain have already been brought to the forecast's period.
    """
    reasons = {}
    for name in map(str, truth.keys() & forecast.first.keys()):
        ours, theirs = (holding_of(data[name]).hours for data in (forecast.first, truth))
        if 0 in (ours, theirs) or (ours and theirs and ours != theirs):
            reasons[name] = "it is not known to be summed over the same period as the forecast's."
    origin = origin_of(truth)
    return with_origin(truth.drop_vars(reasons), origin, left_out=origin.left_out | reasons)


def _shared(
    channels: list[Channel],
    held: list[Channel],
    main: Forecast,
    label: str,
    data: xr.Dataset,
) -> list[Channel]:
    """Return those of `channels` that are also `held` by the truth or by another forecast.

    The others are named in a warning, and it is an error if none is shared.
    """
    shared = [channel for channel in channels if channel in held]
    absent = dict.fromkeys(
        main.name_of(channel)
        if channel.level is None or channel.variable in data
        else short_name(channel.variable)
        for channel in channels
        if channel not in shared
    )
    reasons = why_left_out(
        data, by_variable(channel for channel in channels if channel not in shared)
    )
    why = "".join(f"\n  - {reason}" for reason in reasons)
    if not shared:
        have = ", ".join(holdings(data).names) or "static fields"
        raise WeatherZooError(
            f"Nothing can be scored: {label} has none of the forecast's fields "
            f"({', '.join(absent)}), only {have}.{why}"
        )
    if absent:
        log.warning("Not scored, since %s lacks them: %s.%s", label, ", ".join(absent), why)
    return shared


def _same_cases(forecasts: dict[str, Forecast], grid: Grid) -> dict[str, Forecast]:
    """Cut all forecasts down to the initial times and leads that they share, and to `grid`."""
    times = reduce(np.intersect1d, [forecast.times for forecast in forecasts.values()])
    leads = reduce(np.intersect1d, [forecast.leads for forecast in forecasts.values()])
    extents = "".join(
        f"\n  - {label}: {_describe(forecast.times, forecast.leads)}"
        for label, forecast in forecasts.items()
    )
    is_ahead = any(forecast.leads.any() for forecast in forecasts.values())  # unlike analyses
    if len(forecasts) > 1 and not (len(times) and len(leads) and leads.any() == is_ahead):
        raise WeatherZooError(f"The forecasts share no initial time, or no lead past 0:{extents}")
    if any(
        len(forecast.times) > len(times) or len(forecast.leads) > len(leads)
        for forecast in forecasts.values()
    ):
        log.warning(
            "Only what all the forecasts have is scored: %s.%s", _describe(times, leads), extents
        )
    return {
        label: forecast.subset(
            times,
            leads,
            require_box(forecast.grid, grid, f"forecast {label.removeprefix('forecast ')}"),
        )
        for label, forecast in forecasts.items()
    }


def _describe(times: np.ndarray, leads: np.ndarray) -> str:
    return f"{describe_times(times)}; {len(leads)} leads up to {leads[-1] / HOUR:g} h"


def _check_times(comparisons: list[Comparison], truth: xr.Dataset) -> None:
    """Refuse a truth that has none of the forecast's valid times, and warn if it lacks some."""
    valid, leads = comparisons[0].valid, comparisons[0].main.leads
    # Lead 0 verifies only the initial state, so it counts only where there is no other.
    ahead = leads.astype(bool) | (len(leads) == 1)
    if not any(comparison.is_scored[:, ahead].any() for comparison in comparisons):
        raise WeatherZooError(
            "The truth has none of the times at which the forecast is valid. The forecast has "
            f"{describe_times(np.unique(valid[:, ahead]))}, and the truth "
            f"{describe_times(truth.time.values)}."
        )
    unknown = np.any([comparison.lacks_truth for comparison in comparisons], 0)
    if unknown.any():
        log.warning(
            "%d of the forecast's %d steps are left out, since the truth lacks %s.",
            *(unknown.sum(), unknown.size, describe_times(np.unique(valid[unknown]))),
        )
