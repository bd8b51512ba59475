"""Tables of forecasts against the truth: their scores, and their spectra."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from weatherzoo.domain.area import Area
from weatherzoo.domain.selection import Levels, Names
from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import HOUR
from weatherzoo.errors import WeatherZooError
from weatherzoo.evaluation.events import Event, parse_event
from weatherzoo.evaluation.forecasts import PathOrDataset, listed
from weatherzoo.evaluation.scores import bootstrap
from weatherzoo.evaluation.scores.comparison import Comparison, Step
from weatherzoo.evaluation.scores.formulas import Errors, Terms, energy, finish
from weatherzoo.evaluation.scores.matching import match
from weatherzoo.evaluation.scores.regions import Region, Regions, find_regions
from weatherzoo.runtime.progress import progress_bar

log = logging.getLogger(__name__)

Rows = Callable[[Comparison, Iterable[Step]], Iterator[pd.DataFrame]]


def score(
    forecast: PathOrDataset,
    *truth: PathOrDataset,
    compare: PathOrDataset | Sequence[PathOrDataset] = (),
    region: Regions = (),
    climatology: PathOrDataset | None = None,
    threshold: str | Sequence[str] = (),
    by_init: bool = False,
    regrid: bool = False,
    variables: Names | None = None,
    levels: Levels | None = None,
    area: Area | None = None,
    progress: bool = False,
) -> pd.DataFrame:
    """Area-weighted scores in the fields' units, in a row for each variable, level and lead.

    The columns are those of `weatherzoo score --json`.

    Args:
        forecast: In WeatherBench 2's layout.
        truth: Analyses at the forecast's valid times.
        compare: Other forecasts, to score on the same cases. Their rows gain their differences
            from the first forecast, with 95% confidence intervals.
        region: Names such as `tropics`, or boxes (north, west, south, east), each scored apart.
        climatology: Adds `acc` and `climatology_rmse`.
        threshold: Events such as `msl<980hPa`, one for a field, which add Brier scores.
        by_init: Give a row for each initial time, in place of their mean.
        regrid: Bring all else to the forecast's grid.
        variables: Only these, such as `z,msl` or `z500,t850`.
        levels: Only these, in hPa.
        area: Only this box: north, west, south, east.
        progress: Show a progress bar.
    """
    forecasts = [forecast, *listed(compare)]
    comparisons = match(forecasts, truth, climatology, regrid, variables, levels, area)
    events = _events([threshold] if isinstance(threshold, str) else threshold, comparisons)
    _warn_of_persistence(comparisons)
    regions = find_regions(region, comparisons[0].main.grid) or {"": Region()}
    rows = partial(_score_rows, regions=regions, events=events, by_init=by_init)
    return _tabulate(comparisons, rows, progress)


def spectra(
    forecast: PathOrDataset,
    *truth: PathOrDataset,
    compare: PathOrDataset | Sequence[PathOrDataset] = (),
    region: Regions = (),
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
    comparisons = match([forecast, *listed(compare)], truth, None, regrid, variables, levels, area)
    needs = "A zonal spectrum needs whole circles of latitude"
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
    return _tabulate(whole, partial(_spectrum_rows, regions=regions), progress)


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


def _tabulate(comparisons: list[Comparison], rows: Rows, progress: bool) -> pd.DataFrame:
    main, tables = comparisons[0].main, []
    with progress_bar(progress) as bar:
        job = bar.add_task("Scoring", total=sum(int(one.is_scored.sum()) for one in comparisons))
        for one in comparisons:
            tables += rows(one, one.read(partial(bar.advance, job)))
    if not tables:
        raise WeatherZooError("The forecast holds only NaN at the times that the truth has.")
    if blank := set().union(*(one.blank for one in comparisons)):
        log.warning("%d of the forecast's steps hold only NaN, and are left out.", len(blank))

    table = pd.concat(tables, ignore_index=True)
    names = {one.name: main.units(one.name) for one in comparisons}
    order = np.lexsort([table.level.fillna(0), pd.Index(names).get_indexer(table.variable)])
    needless = ["region"] * (table.region[0] == "") + ["forecast"] * (table.forecast.nunique() == 1)
    table = table.iloc[order].drop(columns=needless).reset_index(drop=True)
    table.attrs = {
        "units": names,
        "surface": list(main.task.surface),  # beside which the channels' names are told apart
        "synthetic": "synthetic" in comparisons[0].data.attrs,
    }
    return table


def _score_rows(
    comparison: Comparison,
    steps: Iterable[Step],
    regions: dict[str, Region],
    events: dict[Channel, Event],
    by_init: bool,
) -> Iterator[pd.DataFrame]:
    main, own_events = comparison.main, [events.get(one) for one in comparison.channels]
    errors = {
        name: Errors(main.grid, at, comparison.mask, own_events) for name, at in regions.items()
    }
    blocks: dict[tuple[str, int, str], list[Terms]] = defaultdict(list)
    for label, lead, starts, maps in steps:
        for region, formulas in errors.items():
            blocks[region, lead, label].append({"init": main.times[starts]} | formulas.terms(maps))

    has_ensemble = any(one.size > 1 for one in comparison.forecasts.values())
    for region, lead in product(regions, sorted({lead for _, lead, _ in blocks})):
        base = None
        for label in comparison.forecasts:
            parts = blocks[region, lead, label]
            terms = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            times = terms.pop("init")
            if by_init:
                columns = {"init": times[None].repeat(len(own_events), 0)}
                columns |= finish({name: one.swapaxes(0, 1) for name, one in terms.items()})
            else:
                means = finish({name: one.mean(0) for name, one in terms.items()})
                if base is not None:
                    means |= _differences(terms, base, has_ensemble, times, main.leads[lead])
                columns = {name: one[:, None] for name, one in means.items()}
            if any(own_events):
                texts = np.array([event and event.text for event in own_events], object)
                columns["threshold"] = np.broadcast_to(texts[:, None], columns["rmse"].shape)
            yield _rows(comparison, region, lead, label, columns)
            base = base or terms


def _differences(
    terms: Terms, base: Terms, has_ensemble: bool, times: np.ndarray, lead: np.timedelta64
) -> Terms:
    names = ["rmse", *["crps"] * has_ensemble, *(name for name in ("acc", "brier") if name in base)]
    columns = {}
    for name in names:
        # The CRPS of a single forecast is its mean absolute error.
        own, other = (one.get(name, one["mae"]) for one in (terms, base))
        root = np.sqrt if name == "rmse" else np.positive
        ends = bootstrap.difference(own, other, root, times, lead)
        for suffix, values in zip(("", "_low", "_high"), ends, strict=True):
            columns[f"{name}_difference{suffix}"] = values
    return columns


def _spectrum_rows(
    comparison: Comparison, steps: Iterable[Step], regions: dict[str, Region]
) -> Iterator[pd.DataFrame]:
    grid = comparison.main.grid
    totals: dict[tuple[str, int, str], np.ndarray | float] = defaultdict(float)
    counts: dict[tuple[int, str], int] = defaultdict(int)
    for label, lead, starts, maps in steps:
        counts[lead, label] += len(starts)
        for name, region in regions.items():
            # The members' own spectra, since their mean is smooth on purpose.
            both = energy(maps.members, grid, region).mean(1), energy(maps.truth, grid, region)
            totals[name, lead, label] += np.sum(both, 1)
    for name, (lead, label) in product(regions, sorted(counts, key=lambda case: case[0])):
        own, true = np.divide(totals[name, lead, label], counts[lead, label])
        columns = {"wavenumber": np.indices(own.shape)[1], "energy": own, "truth_energy": true}
        yield _rows(comparison, name, lead, label, columns)


def _rows(
    comparison: Comparison, region: str, lead: int, label: str, columns: dict[str, np.ndarray]
) -> pd.DataFrame:
    """`columns` are (level, row). A third axis, as a histogram has, becomes a list in each cell."""
    hours = comparison.main.leads / HOUR
    hours = hours if (hours % 1).any() else hours.astype(int)
    case = {
        "variable": comparison.name,
        "level": np.array(comparison.levels, float).repeat(next(iter(columns.values())).shape[1]),
        "lead_hours": hours[lead],
        "region": region,
        "forecast": label,
    }
    cells = {
        name: one.ravel() if one.ndim == 2 else one.reshape(-1, one.shape[-1]).tolist()
        for name, one in columns.items()
    }
    return pd.DataFrame(case | cells)
