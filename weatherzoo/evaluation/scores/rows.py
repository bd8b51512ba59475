"""From the steps of a comparison to the rows of a table."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import HOUR
from weatherzoo.errors import WeatherZooError
from weatherzoo.evaluation.events import Event
from weatherzoo.evaluation.scores import bootstrap
from weatherzoo.evaluation.scores.comparison import Cases, Comparison
from weatherzoo.evaluation.scores.formulas import Errors, Terms, energy, finish
from weatherzoo.evaluation.scores.regions import Region
from weatherzoo.runtime.progress import progress_bar

log = logging.getLogger(__name__)

Rows = Callable[[Comparison, Iterable[Cases]], Iterator[pd.DataFrame]]


def tabulate(comparisons: list[Comparison], rows: Rows, progress: bool) -> pd.DataFrame:
    main = comparisons[0].main
    tables: list[pd.DataFrame] = []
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
    needless += ["future_inputs"] * (not table.future_inputs.any())
    last = ["cases", "trained_on", "future_inputs"]
    table = table[[*table.columns.drop(last), *last]]
    table = table.iloc[order].drop(columns=needless).reset_index(drop=True)
    table.attrs = {
        "units": names,
        "surface": list(main.task.surface),  # beside which the channels' names are told apart
        "synthetic": "synthetic" in comparisons[0].data.attrs,
    }
    return table


def score_rows(
    comparison: Comparison,
    steps: Iterable[Cases],
    regions: dict[str, Region],
    events: dict[Channel, Event],
    by_init: bool,
) -> Iterator[pd.DataFrame]:
    main, own_events = comparison.main, [events.get(one) for one in comparison.channels]
    errors = {
        name: Errors(main.grid, at, comparison.mask, own_events) for name, at in regions.items()
    }
    blocks: dict[tuple[str, bool, int, str], list[Terms]] = defaultdict(list)
    for label, lead, is_seen, starts, maps in steps:
        for region, formulas in errors.items():
            terms = {"init": main.times[starts]} | formulas.terms(maps)
            blocks[region, is_seen, lead, label].append(terms)

    has_ensemble = any(one.size > 1 for one in comparison.forecasts.values())
    for region, (is_seen, lead) in product(regions, sorted({key[1:3] for key in blocks})):
        base = None
        for label in comparison.forecasts:
            parts = blocks[region, is_seen, lead, label]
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
            yield _rows(comparison, region, lead, label, columns).assign(
                cases=1 if by_init else len(times), trained_on=is_seen
            )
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
        limits = {"acc": (-1, 1), "brier": (0, 1)}.get(name, (0, np.inf))
        ends = bootstrap.difference(own, other, root, times, lead, limits)
        for suffix, values in zip(("", "_low", "_high"), ends, strict=True):
            columns[f"{name}_difference{suffix}"] = values
    return columns


def spectrum_rows(
    comparison: Comparison, steps: Iterable[Cases], regions: dict[str, Region]
) -> Iterator[pd.DataFrame]:
    grid = comparison.main.grid
    totals: dict[tuple[str, bool, int, str], np.ndarray | float] = defaultdict(float)
    counts: dict[tuple[bool, int, str], int] = defaultdict(int)
    for label, lead, is_seen, starts, maps in steps:
        counts[is_seen, lead, label] += len(starts)
        for name, region in regions.items():
            # The members' own spectra, since their mean is smooth on purpose.
            both = energy(maps.members, grid, region).mean(1), energy(maps.truth, grid, region)
            totals[name, is_seen, lead, label] += np.sum(both, 1)
    for name, (is_seen, lead, label) in product(regions, sorted(counts, key=lambda case: case[:2])):
        own, true = np.divide(totals[name, is_seen, lead, label], counts[is_seen, lead, label])
        columns = {"wavenumber": np.indices(own.shape)[1], "energy": own, "truth_energy": true}
        yield _rows(comparison, name, lead, label, columns).assign(
            cases=counts[is_seen, lead, label], trained_on=is_seen
        )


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
        "future_inputs": comparison.forecasts[label].future_inputs,
    }
    cells = {
        name: one.ravel() if one.ndim == 2 else one.reshape(-1, one.shape[-1]).tolist()
        for name, one in columns.items()
    }
    return pd.DataFrame(case | cells)
