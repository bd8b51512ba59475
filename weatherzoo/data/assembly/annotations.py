"""What a canonical dataset knows beyond its values. xarray carries it along in `encoding`."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from weatherzoo.data.readers.stored import AXES
from weatherzoo.domain.times import LEAD
from weatherzoo.domain.units import Unit

_KEY = "weatherzoo"


class Renamed(NamedTuple):
    """What a field became that its file calls by another tool's name, such as `slp` or `z500`."""

    variable: str
    level: float | None  # if the name held one
    units: str  # as declared
    unit: Unit


@dataclass(frozen=True)
class Origin:
    """Where a dataset came from, and what happened to it as it was read."""

    sources: tuple[str, ...] = ()  # as the user knows them
    producers: tuple[tuple[str, str], ...] = ()  # each file's name, and who made it
    conversions: tuple[str, ...] = ()
    left_out: dict[str, str] = field(default_factory=dict)  # the reason, by variable
    renamed: dict[str, Renamed] = field(default_factory=dict)  # by the file's name for it


@dataclass(frozen=True)
class Holding:
    """What the maps of one variable cover."""

    coverage: xr.DataArray | None = None  # false where a labelled map is absent
    hours: int | None = None  # of a sum that is not in the table; 0 if unclear or varying


def origin_of(data: xr.Dataset) -> Origin:
    return data.encoding.get(_KEY, Origin())


def with_origin(data: xr.Dataset, origin: Origin, **changes: Any) -> xr.Dataset:
    data = data.copy()
    data.encoding = data.encoding | {_KEY: replace(origin, **changes)}
    return data


def holding_of(variable: xr.Variable | xr.DataArray) -> Holding:
    return variable.encoding.get(_KEY, Holding())


def with_holding(variable: xr.Variable, holding: Holding) -> xr.Variable:
    """Annotate a variable that has just been made. A coverage with no gap is dropped."""
    if holding.coverage is not None and holding.coverage.all():
        holding = replace(holding, coverage=None)
    variable.encoding[_KEY] = holding
    return variable


def coverage_of(field: xr.DataArray) -> xr.DataArray:
    """Where a variable of a canonical dataset has a map, along all but its grid's axes."""
    labels = {axis: field[axis].values for axis in field.dims if axis in (*AXES, LEAD)}
    whole = xr.DataArray(np.broadcast_to(True, [*map(len, labels.values())]), labels, list(labels))
    if (coverage := holding_of(field).coverage) is None:
        return whole
    # The dataset may have been cut down since, even to a single label.
    known = {axis: np.atleast_1d(field[axis]) for axis in coverage.dims if axis in field.coords}
    coverage = coverage.reindex(known, fill_value=True)
    return whole & coverage.any([axis for axis in coverage.dims if axis not in labels])
