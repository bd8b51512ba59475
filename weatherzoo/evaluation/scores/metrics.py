"""Tables of forecasts against the truth: their scores, and their spectra."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from weatherzoo.domain.area import Area
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.selection import Levels, Names
from weatherzoo.domain.times import HOUR
from weatherzoo.errors import WeatherZooError
from weatherzoo.evaluation.forecasts import PathOrDataset, listed
from weatherzoo.evaluation.scores.comparison import Comparison
from weatherzoo.evaluation.scores.matching import match
from weatherzoo.evaluation.scores.regions import Region, Regions, find_regions
from weatherzoo.evaluation.scores.sums import Errors, Spectra, Sums
from weatherzoo.runtime.progress import progress_bar

log = logging.getLogger(__name__)


def score(
    forecast: PathOrDataset,
    *truth: PathOrDataset,
    compare: PathOrDataset | Sequence[PathOrDataset] = (),
    region: Regions = (),
    climatology: PathOrDataset | None = None,
    regrid: bool = False,
    variables: Names | None = None,
    levels: Levels | None = None,
    area: Area | None = None,
    progress: bool = False,
) -> pd.DataFrame:
    """Area-weighted scores, in a row for each variable, level and lead.

    The options and the columns are those of `weatherzoo score --json`.
    """
    comparisons = match(
        [forecast, *listed(compare)], truth, climatology, regrid, variables, levels, area
    )
    if lacking := (~np.all([comparison.has_initial for comparison in comparisons], 0)).sum():
        remedy = (
            "is unknown"
            if comparisons[0].main.leads[0]
            else "holds the forecast's own initial state"
        )
        log.warning("The truth lacks %d initial times, where persistence %s.", lacking, remedy)
    regions = find_regions(region, Grid.of(comparisons[0].data))
    return _tabulate(comparisons, Errors, regions or {"": Region()}, progress)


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

    The options and the columns are those of `weatherzoo score --spectra --json`.
    """
    comparisons = match([forecast, *listed(compare)], truth, None, regrid, variables, levels, area)
    if not (grid := Grid.of(comparisons[0].data)).wraps:
        raise WeatherZooError(
            f"A zonal spectrum needs whole circles of latitude, but the grid is {grid}."
        )
    regions = find_regions(region, grid) or find_regions("midlatitudes", grid)
    for name, one in regions.items():
        if len(np.array(grid.longitude)[one.columns]) < len(grid.longitude):
            raise WeatherZooError(
                f"A zonal spectrum needs whole circles of latitude, but the region is {name}. "
                "Give a belt, like 60,0,30,360."
            )
    return _tabulate(comparisons, Spectra, regions, progress)


def _tabulate(
    comparisons: list[Comparison], kind: type[Sums], regions: dict[str, Region], progress: bool
) -> pd.DataFrame:
    data, tables = comparisons[0].data, []
    grid = Grid.of(data)
    with progress_bar(progress) as bar:
        job = bar.add_task(
            "Scoring", total=sum(int(comparison.has_truth.sum()) for comparison in comparisons)
        )
        for comparison in comparisons:
            cases = product(regions, range(len(comparison.main.leads)), comparison.forecasts)
            sums = {case: kind(grid, regions[case[0]]) for case in cases}
            for label, lead, maps in comparison.read(partial(bar.advance, job)):
                for name in regions:
                    sums[name, lead, label].add(maps)
            if rows := list(_rows(comparison, sums)):
                tables.append(pd.concat(rows).sort_values("level", kind="stable"))
    if not tables:
        raise WeatherZooError("The forecast holds only NaN at the times that the truth has.")
    if blank := set().union(*(comparison.blank for comparison in comparisons)):
        log.warning("%d of the forecast's steps hold only NaN, and are left out.", len(blank))
    needless = ["region"] * ("" in regions) + ["forecast"] * (len(comparisons[0].forecasts) == 1)
    table = pd.concat(tables, ignore_index=True).drop(columns=needless)
    table.attrs["units"] = {
        comparison.name: data[comparison.name].attrs.get("units", "") for comparison in comparisons
    }
    table.attrs["synthetic"] = "synthetic" in data.attrs
    return table


def _rows(comparison: Comparison, sums: dict[tuple[str, int, str], Sums]) -> Iterator[pd.DataFrame]:
    hours = comparison.main.leads / HOUR
    hours = hours if (hours % 1).any() else hours.astype(int)
    for (region, lead, label), one in sums.items():
        if one.count:
            columns = one.columns()
            each = next(iter(columns.values()))[0].size  # rows for a level
            case = {
                "variable": comparison.name,
                "level": np.array(comparison.levels, float).repeat(each),
                "lead_hours": hours[lead],
                "region": region,
                "forecast": label,
            }
            yield pd.DataFrame(case | {name: values.ravel() for name, values in columns.items()})
