"""`score` and `spectra`: tables of how stored forecasts compare with the truth."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from weatherzoo.arguments import Levels, Names, Source, Sources, as_list
from weatherzoo.data.forecasts.events import Event, parse_event
from weatherzoo.domain.area import Area
from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import TOLERANCE, Duration
from weatherzoo.errors import WeatherZooError
from weatherzoo.keywords import checks_keywords
from weatherzoo.loading.naming import is_model
from weatherzoo.scoring.comparison import Comparison
from weatherzoo.scoring.matching import match
from weatherzoo.scoring.outputs import ScoreOutputs
from weatherzoo.scoring.regions import Region, Regions, find_regions
from weatherzoo.scoring.rows import Scores, Spectra
from weatherzoo.scoring.stations import StationComparison, StationScores
from weatherzoo.tables.csv_files import TableLike

log = logging.getLogger(__name__)


@checks_keywords
def score(
    forecast: Sources,
    *truth: Sources | TableLike,
    compare: Source | Sequence[Sources] = (),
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
    out: str | Path | None = None,
    plot: str | Path | None = None,
    scorecard: str | Path | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> pd.DataFrame:
    """Score a stored forecast against the truth, beside persistence and any climatology.

    Args:
        forecast: Anyone's forecast: a Dataset, a file, or the folder, pattern or list of its files.
        truth: Analyses at the forecast's valid times, or one table of observations. Beside a
            table, a static file may give the height of the model's ground.
        compare: Other forecasts, to score on the same cases. Their rows gain their differences
            from the first forecast, with 95% confidence intervals.
        region: Names such as "tropics", or a list of boxes (north, west, south, east) in degrees.
            Each region is scored apart.
        climatology: A climatology's file or Dataset. It adds `acc` and `climatology_rmse`.
        threshold: Events such as "msl<980hPa", at most one for each field. They add Brier scores.
        tolerance: How far from a valid time a station's report may lie, such as "10min" or 0.
        by_init: Give a row for each initial time, in place of their mean.
        include_training: Keep the cases that a model was trained on, in rows of their own. By
            default they are left out if there are others.
        regrid: Bring the truth and all other inputs to the forecast's grid.
        variables: Use only these, such as "z,msl" or "z500,t850". They may be derived.
        levels: Use only these levels, in hPa.
        area: Use only this box (north, west, south, east), in degrees.
        out: A `.csv` file to write the rows to.
        plot: A `.png`, `.pdf` or `.svg` file for the picture of `plot_scores`.
        scorecard: Such a file for the picture of `plot_scorecard`. It needs `compare`.
        overwrite: Replace those files if they exist.
        progress: Show a progress bar.

    Returns:
        A row for each `variable`, `level` (hPa) and `lead_hours`, with area-weighted scores such as
        `rmse`, `bias`, `mae` and `persistence_rmse` in the field's units, which `attrs["units"]`
        gives. An ensemble also has `crps` and `spread`.
    """
    forecasts, outputs = (
        [forecast, *_stored(compare)],
        ScoreOutputs(out, plot, scorecard, overwrite),
    )
    outputs.check(as_list(*forecasts, *truth, climatology), len(forecasts) > 1 and not by_init)
    comparisons = match(
        forecasts,
        as_list(*truth),
        climatology,
        regrid,
        variables,
        levels,
        area,
        include_training,
        threshold=threshold,
        tolerance=tolerance,
    )
    table = scores_of(comparisons, region, threshold, by_init).of_files(progress)
    outputs.write(table)
    return table


def scores_of(
    comparisons: list[Comparison], region: Regions, threshold: str | Sequence[str], by_init: bool
) -> Scores:
    """Set up the scores of some comparisons, on a grid or at stations."""
    events = _events(as_list(threshold), comparisons)
    if isinstance(comparisons[0], StationComparison):
        return StationScores(comparisons, region, events, by_init)
    _warn_of_persistence(comparisons)
    regions = find_regions(region, comparisons[0].main.grid) or {"": Region()}
    return Scores(comparisons, regions, events, by_init)


@checks_keywords
def spectra(
    forecast: Sources,
    *truth: Sources,
    compare: Source | Sequence[Sources] = (),
    region: Regions = (),
    include_training: bool = False,
    regrid: bool = False,
    variables: Names | None = None,
    levels: Levels | None = None,
    area: Area | None = None,
    out: str | Path | None = None,
    plot: str | Path | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> pd.DataFrame:
    """Compute the zonal energy spectra of a stored forecast and of the truth.

    Args:
        forecast: Anyone's forecast on a grid that goes round the globe: a Dataset, a file, or the
            folder, pattern or list of its files.
        truth: Analyses at the forecast's valid times.
        compare: Other forecasts, whose spectra are taken on the same cases.
        region: The belts of latitude to average over: names such as "tropics", or a list of boxes
            such as (60, 0, 30, 360). By default "midlatitudes".
        include_training: Keep the cases that a model was trained on, in rows of their own. By
            default they are left out if there are others.
        regrid: Bring the truth and all other inputs to the forecast's grid.
        variables: Use only these, such as "z,msl" or "z500,t850". They may be derived.
        levels: Use only these levels, in hPa.
        area: Use only this box (north, west, south, east), in degrees.
        out: A `.csv` file to write the rows to.
        plot: A `.png`, `.pdf` or `.svg` file for the picture of `plot_spectra`.
        overwrite: Replace those files if they exist.
        progress: Show a progress bar.

    Returns:
        A row for each `variable`, `level` (hPa), `lead_hours` and `wavenumber`. Its `energy` and
        `truth_energy` are in metres times the square of the field's units.
    """
    forecasts, outputs = [forecast, *_stored(compare)], ScoreOutputs(out, plot, None, overwrite)
    outputs.check(as_list(*forecasts, *truth), has_differences=False)
    comparisons = match(
        forecasts, as_list(*truth), None, regrid, variables, levels, area, include_training
    )
    table = spectra_of(comparisons, region).of_files(progress)
    outputs.write(table)
    return table


def check_spectra_options(
    climatology: object, threshold: object, by_init: bool, scorecard: object
) -> None:
    """Refuse the options of scores that spectra do not have."""
    if climatology is not None or threshold or by_init or scorecard:
        raise WeatherZooError(
            "Spectra take no --climatology, --threshold, --by-init or --scorecard."
        )


def spectra_of(comparisons: list[Comparison], region: Regions) -> Spectra:
    """Set up the spectra of those comparisons that have whole, unmasked circles of latitude."""
    needs = "A zonal spectrum needs whole circles of latitude"
    if isinstance(comparisons[0], StationComparison):
        raise WeatherZooError(f"{needs}, but the truth is a table of places.")
    grid = comparisons[0].main.grid
    if not grid.wraps:
        raise WeatherZooError(f"{needs}, but the grid is {grid}.")
    regions = find_regions(region, grid) or find_regions("midlatitudes", grid)
    for name, cells in regions.items():
        if len(np.array(grid.longitude)[cells.columns]) < len(grid.longitude):
            raise WeatherZooError(
                f"{needs}, but the region is {name}. Give a belt, like 60,0,30,360."
            )
    masked = {
        comparison.name
        for comparison in comparisons
        if any(cells.take(comparison.mask).any() for cells in regions.values())
    }
    problem = f"{needs}, but {', '.join(sorted(str(Channel(name)) for name in masked))} is masked"
    whole = [comparison for comparison in comparisons if comparison.name not in masked]
    if not whole:
        raise WeatherZooError(f"{problem} on them.")
    if masked:
        log.warning("%s on them, and is left out.", problem)
    return Spectra(whole, regions)


def _stored(compare: Source | Sequence[Sources]) -> list:
    """List the forecasts to compare, and refuse a model among them."""
    if any(map(is_model, as_list(*as_list(compare)))):
        raise WeatherZooError(
            "A model can be compared only beside another, since it needs data to start from. Give "
            "it as --model of `weatherzoo score` or `evaluate`, and the forecast as --compare."
        )
    return as_list(compare)


def _events(texts: Sequence[str], comparisons: list[Comparison]) -> dict[Channel, Event]:
    """Parse the thresholds into an event for each channel. Refuse one that cannot be scored."""
    events: dict[Channel, Event] = {}
    for text in texts:
        event = parse_event(text, comparisons[0].main)
        if not any(event.channel in comparison.channels for comparison in comparisons):
            raise WeatherZooError(f"The threshold '{text}' is for a field that is not scored.")
        if events.setdefault(event.channel, event) != event:
            raise WeatherZooError(f"{event.channel} has two thresholds. Score one at a time.")
    return events


def _warn_of_persistence(comparisons: list[Comparison]) -> None:
    """Warn if the truth lacks initial times, and say what persistence holds at those."""
    remedies = defaultdict(list)
    for comparison in comparisons:
        remedy = "is unknown"
        if comparison.starts_from_state:
            remedy = "holds the forecast's own initial state"
        elif comparison.is_diagnostic:
            remedy = f"is unknown for {Channel(comparison.name)}"
        remedies[remedy].append(~comparison.has_initial)
    for remedy, lacking in remedies.items():
        if count := np.any(lacking, 0).sum():
            log.warning("The truth lacks %d initial times, where persistence %s.", count, remedy)
