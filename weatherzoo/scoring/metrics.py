"""Tables of forecasts against the truth: their scores, and their spectra."""

import logging
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from weatherzoo.arguments import Levels, Names, Source, Sources, as_list
from weatherzoo.data.forecasts.events import Event, parse_event
from weatherzoo.domain.area import Area
from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import TOLERANCE, Duration
from weatherzoo.errors import WeatherZooError
from weatherzoo.loading.naming import is_model
from weatherzoo.scoring.comparison import Comparison
from weatherzoo.scoring.matching import match
from weatherzoo.scoring.regions import Region, Regions, find_regions
from weatherzoo.scoring.rows import Scores, Spectra
from weatherzoo.scoring.stations import StationComparison, StationScores
from weatherzoo.tables.csv_files import TableLike

log = logging.getLogger(__name__)


def score(
    forecast: Sources,
    *truth: Source | TableLike,
    compare: Sources = (),
    region: Regions = (),
    climatology: Source | None = None,
    threshold: str | Sequence[str] = (),
    tolerance: Duration | int = TOLERANCE,
    by_init: bool = False,
    include_training: bool = False,
    regrid: bool = False,
    variables: Names | None = None,
    levels: Levels | None = None,
    area: Area | None = None,
    progress: bool = False,
) -> pd.DataFrame:
    """Area-weighted scores in the fields' units, in a row for each variable, level and lead.

    The columns are those of `weatherzoo score --json`.

    Args:
        forecast: Anyone's forecast: a dataset, a file, or the folder, pattern or list of its files.
        truth: Analyses at the forecast's valid times, or one table of observations. Beside a
            table, a static file may give the model's ground.
        compare: Other forecasts, to score on the same cases. Their rows gain their differences
            from the first forecast, with 95% confidence intervals.
        region: Names such as `tropics`, or boxes (north, west, south, east), each scored apart.
        climatology: Adds `acc` and `climatology_rmse`.
        threshold: Events such as `msl<980hPa`, one for a field, which add Brier scores.
        tolerance: How far from a valid time a station's report may lie, such as "10min" or 0.
        by_init: Give a row for each initial time, in place of their mean.
        include_training: Keep the cases that a model was trained on, in rows of their own. By
            default they are left out if there are others.
        regrid: Bring all else to the forecast's grid.
        variables: Only these, such as `z,msl` or `z500,t850`.
        levels: Only these, in hPa.
        area: Only this box: north, west, south, east.
        progress: Show a progress bar.
    """
    forecasts = [forecast, *_stored(compare)]
    comparisons = match(
        *(forecasts, truth, climatology, regrid, variables, levels, area, include_training),
        threshold=threshold,
        tolerance=tolerance,
    )
    return scores_of(comparisons, region, threshold, by_init).of_files(progress)


def scores_of(
    comparisons: list[Comparison], region: Regions, threshold: str | Sequence[str], by_init: bool
) -> Scores:
    events = _events(as_list(threshold), comparisons)
    if isinstance(comparisons[0], StationComparison):
        return StationScores(comparisons, region, events, by_init)
    _warn_of_persistence(comparisons)
    regions = find_regions(region, comparisons[0].main.grid) or {"": Region()}
    return Scores(comparisons, regions, events, by_init)


def spectra(
    forecast: Sources,
    *truth: Source,
    compare: Sources = (),
    region: Regions = (),
    include_training: bool = False,
    regrid: bool = False,
    variables: Names | None = None,
    levels: Levels | None = None,
    area: Area | None = None,
    progress: bool = False,
) -> pd.DataFrame:
    """Zonal energy spectra, in a row for each variable, level, lead and wavenumber.

    The options are those of `score`, and the region is by default `midlatitudes`. `energy` and
    `truth_energy` are in metres times the field's unit squared.
    """
    comparisons = match(
        [forecast, *_stored(compare)],
        truth,
        None,
        regrid,
        variables,
        levels,
        area,
        include_training,
    )
    return spectra_of(comparisons, region).of_files(progress)


def check_spectra_options(climatology: object, threshold: object, by_init: bool) -> None:
    """Refuse the options of scores that spectra do not have."""
    if climatology is not None or threshold or by_init:
        raise WeatherZooError("Spectra take no --climatology, --threshold or --by-init.")


def spectra_of(comparisons: list[Comparison], region: Regions) -> Spectra:
    needs = "A zonal spectrum needs whole circles of latitude"
    if isinstance(comparisons[0], StationComparison):
        raise WeatherZooError(f"{needs}, but the truth is a table of places.")
    if not (grid := comparisons[0].main.grid).wraps:
        raise WeatherZooError(f"{needs}, but the grid is {grid}.")
    regions = find_regions(region, grid) or find_regions("midlatitudes", grid)
    for name, one in regions.items():
        if len(np.array(grid.longitude)[one.columns]) < len(grid.longitude):
            raise WeatherZooError(
                f"{needs}, but the region is {name}. Give a belt, like 60,0,30,360."
            )
    masked = {
        one.name for one in comparisons if any(at.take(one.mask).any() for at in regions.values())
    }
    problem = f"{needs}, but {', '.join(sorted(str(Channel(name)) for name in masked))} is masked"
    if not (whole := [one for one in comparisons if one.name not in masked]):
        raise WeatherZooError(f"{problem} on them.")
    if masked:
        log.warning("%s on them, and is left out.", problem)
    return Spectra(whole, regions)


def _stored(compare: Sources) -> list:
    """List the forecasts to compare, and refuse a model among them."""
    if any(map(is_model, as_list(*as_list(compare)))):
        raise WeatherZooError(
            "A model can be compared only beside another, since it needs data to start from. Give "
            "it as --model of `weatherzoo score` or `evaluate`, and the forecast as --compare."
        )
    return as_list(compare)


def _events(texts: Sequence[str], comparisons: list[Comparison]) -> dict[Channel, Event]:
    events: dict[Channel, Event] = {}
    for text in texts:
        event = parse_event(text, comparisons[0].main)
        if not any(event.channel in one.channels for one in comparisons):
            raise WeatherZooError(f"The threshold '{text}' is for a field that is not scored.")
        if events.setdefault(event.channel, event) != event:
            raise WeatherZooError(f"{event.channel} has two thresholds. Score one at a time.")
    return events


def _warn_of_persistence(comparisons: list[Comparison]) -> None:
    remedies = defaultdict(list)
    for one in comparisons:
        remedy = "is unknown"
        if one.starts_from_state:
            remedy = "holds the forecast's own initial state"
        elif one.is_diagnostic:
            remedy = f"is unknown for {Channel(one.name)}"
        remedies[remedy].append(~one.has_initial)
    for remedy, lacking in remedies.items():
        if count := np.any(lacking, 0).sum():
            log.warning("The truth lacks %d initial times, where persistence %s.", count, remedy)
