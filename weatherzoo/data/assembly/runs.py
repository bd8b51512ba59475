"""Assemble forecasts from any producer as canonical datasets with an axis of leads."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NoReturn

import numpy as np
import xarray as xr

from weatherzoo.data.assembly.annotations import Holding, coverage_of, with_holding
from weatherzoo.data.assembly.era5 import assemble
from weatherzoo.data.provenance import DATA, Provenance
from weatherzoo.data.readers.gather import Contents, Part, gather_apart, with_own_output
from weatherzoo.data.readers.stored import Omission, StoredField
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.times import HOUR, LEAD
from weatherzoo.domain.variables import quantity
from weatherzoo.errors import WeatherZooError

SHORT_RUN = 24 * HOUR  # a reanalysis strings together forecasts up to so long


def gather_forecast(sources: Sequence) -> Contents:
    """List the fields in sources that are meant to hold a forecast.

    Unlike `gather`, this reads weatherzoo's own forecasts even when they were only found in a
    folder or by a pattern, provided that no other source has a field that changes with time.
    """
    data, own = gather_apart(sources)
    if not data.changing:
        own = [(file._replace(named=True), contents) for file, contents in own]
    return with_own_output(data, own)


def is_forecast(fields: Sequence[StoredField]) -> bool:
    """Tell whether fields are a forecast, and not a series of short ones such as ERA5's rain.

    Unless the files say which they are, they are a forecast if they have only one initial time, a
    lead over 24 hours, or two runs that are valid at the same time.
    """
    changing = [field for field in fields if "time" in field.labels]
    if not any(field.has_leads for field in changing) or any(
        field.starts is None for field in changing
    ):
        return False
    if said := {field.is_forecast for field in changing} - {None}:
        return all(said)
    steps = defaultdict(list)
    for field in changing:
        steps[quantity(field.name)].append(np.c_[field.labels["time"], field.starts])
    distinct = [np.unique(np.concatenate(pairs).view(np.int64), axis=0) for pairs in steps.values()]
    return (
        len(np.unique(np.concatenate(distinct)[:, 1])) == 1
        or any(field.leads.max() > SHORT_RUN for field in changing)
        or any(len(np.unique(pairs[:, 0])) < len(pairs) for pairs in distinct)
    )


def assemble_forecast(
    contents: Contents, grid: Grid | None = None, needed: Iterable[str] = ()
) -> xr.Dataset:
    """Build a canonical forecast, whose first dimensions are the initial `time` and the lead.

    The dataset has all the sources' global attributes. Only `needed` fields must be readable.
    """
    _refuse_different_runs(contents.parts)
    undated = [
        field for field in contents.fields if "time" in field.labels and field.starts is None
    ]
    contents = contents.without(undated)
    contents.omissions += [
        Omission(field.name, field.source, "it has no leads.") for field in undated
    ]
    forecast = assemble(contents, grid, needed, by_lead=True)
    forecast.attrs = contents.attrs | contents.provenance.attributes()
    return forecast


def _refuse_different_runs(parts: Sequence[Part]) -> None:
    """Refuse forecasts of ours that are not parts of one rollout, or of one hindcast."""
    runs: dict[Provenance, list[Part]] = defaultdict(list)
    for part in parts:
        if part.provenance.model and part.provenance.source.startswith("weatherzoo "):
            runs[part.provenance].append(part)
    if len(runs) < 2:
        return

    def refuse(first: Provenance, second: Provenance, causes: list[str]) -> NoReturn:
        raise WeatherZooError(
            f"{runs[first][0].label} and {runs[second][0].label} are from different runs: they "
            f"differ in {', and in '.join(causes)}. Give the files of one run. To score both, "
            "name the second with --compare."
        )

    first, *others = runs
    for other in others:
        if causes := first.differences(other):
            refuse(first, other, causes)
    # Where two runs hold the same maps, those are compared as they are read. But one run must not
    # fill in the leads that another lacks, unless both read the same data.
    seen: dict[np.datetime64, tuple[Provenance, set]] = {}
    for record, files in runs.items():
        own: dict[np.datetime64, set] = defaultdict(set)
        for file in files:
            for start, leads in file.leads_by_start().items():
                own[start] |= leads
        for start, leads in own.items():
            earlier, its_leads = seen.setdefault(start, (record, leads))
            if its_leads != leads and earlier.digests.get(DATA) != record.digests.get(DATA):
                refuse(earlier, record, [DATA])


def run_of(forecast: xr.Dataset, index: int) -> xr.Dataset:
    """Select the run from one initial time, as a canonical dataset along the valid time."""
    run = forecast.isel(time=index)
    valid = run.time.values + run[LEAD].values
    series = run.drop_vars("time").rename({LEAD: "time"}).assign_coords(time=valid)
    for name in (name for name in run if LEAD in run[name].dims):
        held = coverage_of(run[name]).rename({LEAD: "time"}).assign_coords(time=valid)
        series[name] = with_holding(series[name].variable.copy(deep=False), Holding(held))
    return series
