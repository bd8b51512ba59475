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
from weatherzoo.evaluation.forecasts import Source
from weatherzoo.evaluation.scores.comparison import Comparison
from weatherzoo.evaluation.scores.matching import match
from weatherzoo.evaluation.scores.regions import Region, Regions, find_regions
from weatherzoo.evaluation.scores.sums import Errors, Spectra, Sums
from weatherzoo.runtime.progress import progress_bar

log = logging.getLogger(__name__)


def score(
    forecast: Source,
    *truth: Source,
    compare: Source | Sequence[Source] = (),
    region: Regions = (),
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
    parts = match(_listed(forecast, compare), truth, climatology, regrid, variables, levels, area)
    if unseen := (~np.all([part.seen for part in parts], 0)).sum():
        remedy = (
            "is unknown" if parts[0].main.leads[0] else "holds the forecast's own initial state"
        )
        log.warning("The truth lacks %d initial times, where persistence %s.", unseen, remedy)
    regions = find_regions(region, Grid.of(parts[0].data))
    return _tabulate(parts, Errors, regions or {"": Region()}, progress)


def spectra(
    forecast: Source,
    *truth: Source,
    compare: Source | Sequence[Source] = (),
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
    parts = match(_listed(forecast, compare), truth, None, regrid, variables, levels, area)
    if not (grid := Grid.of(parts[0].data)).wraps:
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
    return _tabulate(parts, Spectra, regions, progress)


def _listed(forecast: Source, others: Source | Sequence[Source]) -> list[Source]:
    return [forecast, others] if isinstance(others, Source) else [forecast, *others]


def _tabulate(
    parts: list[Comparison], kind: type[Sums], regions: dict[str, Region], progress: bool
) -> pd.DataFrame:
    data, tables = parts[0].data, []
    grid = Grid.of(data)
    with progress_bar(progress) as bar:
        job = bar.add_task("Scoring", total=sum(int(part.known.sum()) for part in parts))
        for part in parts:
            cases = product(regions, range(len(part.main.leads)), part.forecasts)
            sums = {case: kind(grid, regions[case[0]]) for case in cases}
            for label, position, maps in part.read(partial(bar.advance, job)):
                for name in regions:
                    sums[name, position, label].add(maps)
            if rows := list(_rows(part, sums)):
                tables.append(pd.concat(rows).sort_values("level", kind="stable"))
    if not tables:
        raise WeatherZooError("The forecast holds only NaN at the times that the truth has.")
    if blank := set().union(*(part.blank for part in parts)):
        log.warning("%d of the forecast's steps hold only NaN, and are left out.", len(blank))
    needless = ["region"] * ("" in regions) + ["forecast"] * (len(parts[0].forecasts) == 1)
    table = pd.concat(tables, ignore_index=True).drop(columns=needless)
    table.attrs["units"] = {part.name: data[part.name].attrs.get("units", "") for part in parts}
    table.attrs["synthetic"] = "synthetic" in data.attrs
    return table


def _rows(part: Comparison, sums: dict[tuple[str, int, str], Sums]) -> Iterator[pd.DataFrame]:
    hours = part.main.leads / HOUR
    hours = hours if (hours % 1).any() else hours.astype(int)
    for (region, position, label), one in sums.items():
        if one.count:
            columns = one.columns()
            each = next(iter(columns.values()))[0].size  # rows for a level
            case = {
                "variable": part.name,
                "level": np.array(part.levels, float).repeat(each),
                "lead_hours": hours[position],
                "region": region,
                "forecast": label,
            }
            yield pd.DataFrame(case | {name: values.ravel() for name, values in columns.items()})
