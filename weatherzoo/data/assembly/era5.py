"""Assemble weather data, however it was saved, into one canonical dataset."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from math import prod

import numpy as np
import xarray as xr

from weatherzoo.arguments import Names, Source, as_list
from weatherzoo.data.assembly.annotations import (
    Origin,
    Renamed,
    coverage_of,
    holding_of,
    with_origin,
)
from weatherzoo.data.assembly.mosaic import Mosaic
from weatherzoo.data.assembly.triage import Triage
from weatherzoo.data.physics.accumulations import without_running_totals
from weatherzoo.data.physics.derived import with_derived, with_era5_humidity, with_stored_names
from weatherzoo.data.physics.regrid import is_finer
from weatherzoo.data.provenance import Provenance
from weatherzoo.data.readers.gather import Contents, gather
from weatherzoo.data.readers.stored import AXES, StoredField
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.times import LEAD
from weatherzoo.domain.units import conversion
from weatherzoo.domain.variable_table import LAND
from weatherzoo.domain.variables import (
    accumulation_hours,
    era5_units,
    is_basic,
    is_column,
    short_name,
)
from weatherzoo.errors import WeatherZooError
from weatherzoo.keywords import checks_keywords
from weatherzoo.runtime.inputs import PATHS

log = logging.getLogger(__name__)

STATIC_COPIES = 4  # compared with each other; an archive may repeat them in every file
_AXIS_UNITS = {"level": "hPa", "latitude": "degrees_north", "longitude": "degrees_east"}


@checks_keywords
def open_era5(
    *sources: Source | xr.DataArray | Iterable[Source | xr.DataArray],
    grid: Grid | None = None,
    needed: Names | None = None,
    regrid: bool = False,
) -> xr.Dataset:
    """Open analyses in netCDF, GRIB or Zarr as one lazy dataset, in ERA5's names and units.

    Values are read only when they are asked for, and `.chunk()` gives dask arrays. A forecast that
    weatherzoo wrote is left out if the other sources have any of its variables.

    Args:
        *sources: Files, zips, folders, patterns, Zarr stores or their URLs, and xarray objects, or
            lists of these. The name `sample` stands for the real week of ERA5 that comes with the
            package.
        grid: A grid to which every source is regridded, such as `model.grid`. Without it or
            `regrid`, the needed variables must share one grid, though static fields may be on a
            finer one.
        needed: The variables that matter, by long or short name. By default they are those of the
            published models and their like. Any other variable that cannot be read beside them is
            left out with a warning. A named variable that the data lacks, such as vorticity, is
            derived if it can be, unless it is a column total.
        regrid: Bring sources that lie on several grids to one: that of the published models'
            variables, or else the finest.

    Returns:
        A dataset of float32 variables with ERA5's long names and units, such as K, Pa and m s-1.
        Its dimensions are `time` (the valid time in UTC), `number` (only if there are several
        members), `level` (hPa, ascending), `latitude` (degrees, north to south) and `longitude`
        (degrees east, ascending from a value in [0, 360)). Surface fields have no `level`, and
        static fields have only the last two. A variable that lacks some of the others' times or
        levels is named in a warning and is NaN there; training and rollouts treat it as missing.

    Raises:
        WeatherZooError: If a source cannot be read, or if the sources contradict each other.
    """
    contents = gather(as_list(*sources))
    return assemble(contents, grid or (common_grid(contents, needed) if regrid else None), needed)


def common_grid(contents: Contents, needed: Iterable[str] | None) -> Grid | None:
    """Choose the grid to which sources on several grids are brought. None if they share one."""
    return Triage(needed, contents).common_grid(contents.fields)


def assemble(
    contents: Contents, grid: Grid | None, needed: Iterable[str] | None, by_lead: bool = False
) -> xr.Dataset:
    """Build the canonical dataset of `open_era5` from the fields that `gather` has found.

    With `by_lead` it is laid out as a forecast: `time` is the initial time, and the leads follow.
    """
    triage = Triage(needed, contents)
    regrid_all = grid is not None
    stored = contents.fields
    if grid is None and stored:
        grid, stored = triage.on_one_grid(stored)
    stored = _shared_among_members(stored, triage, by_lead)
    labels = _labels(stored, by_lead)
    groups = _by_variable(stored)
    lands = groups.get(LAND, [])

    fields, notes = {}, [*contents.notes]
    if not by_lead:  # A forecast keeps the order of its files' variables.
        groups = dict(sorted(groups.items()))
    for name, group in groups.items():
        assert grid is not None
        with triage.unless_unneeded(group[0]):
            if not any("time" in field.labels for field in group):
                group = _static_copies(group, grid, regrid_all)
            fields[name] = _variable(group, labels, grid, lands)
            notes += [note for field in group for note in field.notes]
            others = {id(field.grid): field.grid for field in group}.values()
            notes += [
                f"{name} regridded from {other}" for other in others if not other.matches(grid)
            ]
    kept = [field for name in fields for field in groups[name]]
    left_out = triage.report(kept)

    assert grid is not None, "with no field at all, `report` refuses"
    labels = {
        axis: values
        for axis, values in labels.items()
        if any(axis in variable.dims for variable in fields.values())
    }
    labels |= {"latitude": np.array(grid.latitude), "longitude": np.array(grid.longitude)}
    inherited = Provenance.merged(part.provenance.passed_on() for part in contents.parts)
    data = xr.Dataset(fields, labels, inherited.attributes())
    for axis in _AXIS_UNITS.keys() & labels.keys():
        data[axis].attrs["units"] = _AXIS_UNITS[axis]
    data.encoding[PATHS] = list(dict.fromkeys(contents.paths))
    origin = Origin(
        tuple(dict.fromkeys(field.source for field in kept)),
        tuple(dict.fromkeys(contents.origins)),
        tuple(dict.fromkeys(notes)),
        contents.left_out | left_out,
        contents.renamed | {field.alias: _renamed(field) for field in kept if field.alias},
    )
    data = with_origin(without_running_totals(data, kept), origin)
    data = with_stored_names(with_era5_humidity(data, kept), triage.named)
    if by_lead:
        return data
    for name in ("specific_humidity", *triage.named):
        # A column total depends on its levels, so the code that reads it derives it.
        if not is_column(name):
            data = with_derived(data, name)
    _warn_of_gaps(data, stored)
    return data


def _renamed(field: StoredField) -> Renamed:
    """Record the variable, level and units behind the name that a field has in its file."""
    levels = field.labels.get("level", np.empty(0))
    is_in_name = len(levels) == 1 and field.alias.removesuffix("mb").endswith(f"{levels[0]:g}")
    return Renamed(field.name, float(levels[0]) if is_in_name else None, field.units, field.unit)


def _shared_among_members(
    fields: list[StoredField], triage: Triage, by_lead: bool
) -> list[StoredField]:
    """Repeat each variable that has no members for all members, if a needed one has several."""
    numbered = [field for field in fields if "number" in field.labels]
    if not any(by_lead or triage.is_needed(field.name) for field in numbered):
        return fields
    numbers = np.unique(np.concatenate([field.labels["number"] for field in numbered]))
    varying = {field.name for field in numbered}
    plain = [field for field in fields if "time" in field.labels and "number" not in field.labels]
    if any(field.name in varying for field in plain):
        numbers = np.union1d(numbers, [0])  # A control run often has no number.
    shared = {field for field in plain if field.name not in varying and len(numbers) > 1}
    return [field.for_members(numbers) if field in shared else field for field in fields]


def _labels(fields: list[StoredField], by_lead: bool) -> dict[str, np.ndarray]:
    """Collect the sorted coordinates of all the fields along each axis but the grid's."""
    along = {
        axis: [field.labels[axis] for field in fields if axis in field.labels] for axis in AXES
    }
    if by_lead:
        dated = (field for field in fields if field.starts is not None)
        runs = {(id(field.starts), id(field.labels["time"])): field for field in dated}.values()
        leads: dict = {
            "time": [field.starts for field in runs],
            LEAD: [field.leads for field in runs],
        }
        along = leads | {axis: along[axis] for axis in AXES[1:]}
    labels = {
        axis: np.unique(np.concatenate(list({id(values): values for values in arrays}.values())))
        for axis, arrays in along.items()
        if arrays
    }
    if len(labels.get("number", ())) == 1:
        if not by_lead:
            del labels["number"]
    elif "number" in labels and any(
        "time" in field.labels and "number" not in field.labels for field in fields
    ):
        labels["number"] = np.union1d(labels["number"], [0])  # a control run often has no number
    return labels


def _by_variable(fields: list[StoredField]) -> dict[str, list[StoredField]]:
    """Group the fields by variable.

    GRIB calls temperature `t` both on pressure levels and at the ground. Where a name is used for
    both, the surface field gets the suffix `_at_surface`.
    """
    aloft = {field.name for field in fields if "level" in field.labels}
    groups = defaultdict(list)
    for field in fields:
        if field.hours is not None and not field.hours.any() and accumulation_hours(field.name):
            continue  # a sum over no time
        if field.name in aloft and "level" not in field.labels:
            field = replace(field, name=f"{field.name}_at_surface")
        groups[field.name].append(field)
    return groups


def _variable(
    group: list[StoredField], labels: dict[str, np.ndarray], grid: Grid, lands: list[StoredField]
) -> xr.Variable:
    """Join the stored fields of one variable into a lazy variable on the dataset's axes."""
    name, changing = group[0].name, [field for field in group if "time" in field.labels]
    if changing and (
        static := next((field for field in group if "time" not in field.labels), None)
    ):
        raise WeatherZooError(f"{static.source}: {name} has no time, but has elsewhere.")
    own = {"time", LEAD, "number", *group[0].labels} if changing else set()
    mosaic = Mosaic(group, {axis: labels[axis] for axis in labels if axis in own}, grid, lands)
    if is_basic(name) and changing:
        mosaic.probe_overlaps()
    variable = mosaic.variable()
    if units := era5_units(name) or _shared_units(group):
        variable.attrs["units"] = units
    return variable


def _static_copies(group: list[StoredField], grid: Grid, regrid_all: bool) -> list[StoredField]:
    """Choose which copies of a static field to read: those on `grid`, or else the finest."""
    if matching := [field for field in group if field.grid.matches(grid)]:
        return matching[:STATIC_COPIES]
    finest = max(group, key=lambda field: prod(field.grid.shape))
    if not (regrid_all or is_finer(finest.grid, grid)):
        raise WeatherZooError(
            f"{finest.source} has {finest.name} on {finest.grid}, which is coarser than the "
            f"other data's {grid}. Give static fields on that grid or a finer one, or pass "
            "--regrid."
        )
    return [finest]


def _shared_units(group: list[StoredField]) -> str:
    """Return the units of a variable that is not in the table, and refuse if its files disagree."""
    declared = {
        field.units.replace("**", "").replace("^", ""): field for field in group if field.units
    }
    first, *others = [*declared.values()] or group[:1]
    for other in others:
        if not ((unit := conversion(other.units, first.units)) and unit.is_identity):
            raise WeatherZooError(
                f"{first.name} is in '{first.units}' in {first.source} and in '{other.units}' in "
                f"{other.source}. Convert them to one unit."
            )
    return first.units


def _warn_of_gaps(data: xr.Dataset, fields: list[StoredField]) -> None:
    """Warn of variables that lack some times, levels or members, unless their reader has warned."""
    warned_before = {field.name for field in fields if field.coverage is not None}
    names = [str(name) for name in data if holding_of(data.variables[name]).coverage is not None]
    names = [name for name in names if not coverage_of(data[name]).all()]
    if new := [short_name(name) for name in names if name not in warned_before]:
        log.warning(
            "Missing at some of the other variables' times, levels or members: %s.", ", ".join(new)
        )
