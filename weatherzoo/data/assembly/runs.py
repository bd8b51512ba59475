"""Forecasts, whoever made them, as canonical datasets with an axis of leads after the times."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import xarray as xr

from weatherzoo.data.assembly.annotations import Holding, coverage_of, with_holding
from weatherzoo.data.assembly.era5 import assemble
from weatherzoo.data.readers.gather import Contents, gather_apart, with_own_output
from weatherzoo.data.readers.stored import Omission, StoredField
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.times import HOUR, LEAD
from weatherzoo.domain.variables import quantity

SHORT_RUN = 24 * HOUR  # a reanalysis strings together forecasts up to so long


def gather_forecast(sources: Sequence) -> Contents:
    """As `gather`, but forecasts of ours are read however they are named, if there is no other."""
    data, own = gather_apart(sources)
    if not data.changing:
        own = [(file._replace(named=True), contents) for file, contents in own]
    return with_own_output(data, own)


def is_forecast(fields: Sequence[StoredField]) -> bool:
    """Whether fields are meant as a forecast, and not as a series of short ones, as ERA5's rain."""
    changing = [one for one in fields if "time" in one.labels]
    if not any(one.has_leads for one in changing) or any(one.starts is None for one in changing):
        return False
    if said := {one.is_forecast for one in changing} - {None}:
        return all(said)
    steps = defaultdict(list)
    for one in changing:
        steps[quantity(one.name)].append(np.c_[one.labels["time"], one.starts])
    distinct = [np.unique(np.concatenate(own).view(np.int64), axis=0) for own in steps.values()]
    return (
        len(np.unique(np.concatenate(distinct)[:, 1])) == 1
        or any(one.leads.max() > SHORT_RUN for one in changing)
        or any(len(np.unique(own[:, 0])) < len(own) for own in distinct)
    )


def assemble_forecast(
    contents: Contents, grid: Grid | None = None, needed: Iterable[str] = ()
) -> xr.Dataset:
    """The canonical form, in which `time` is the initial time and is followed by the leads.

    The dataset has all the sources' global attributes. Only `needed` fields must be readable.
    """
    undated = [one for one in contents.fields if "time" in one.labels and one.starts is None]
    contents = contents.without(undated)
    contents.omissions += [Omission(one.name, one.source, "it has no leads.") for one in undated]
    return assemble(contents, grid, needed, by_lead=True).assign_attrs(contents.attrs)


def run_of(forecast: xr.Dataset, index: int) -> xr.Dataset:
    """The forecast from one of its initial times, as canonical data along the valid time."""
    run = forecast.isel(time=index)
    valid = run.time.values + run[LEAD].values
    series = run.drop_vars("time").rename({LEAD: "time"}).assign_coords(time=valid)
    for name in (name for name in run if LEAD in run[name].dims):
        held = coverage_of(run[name]).rename({LEAD: "time"}).assign_coords(time=valid)
        series[name] = with_holding(series[name].variable.copy(deep=False), Holding(held))
    return series
