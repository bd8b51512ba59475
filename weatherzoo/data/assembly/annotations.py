"""Records of a canonical dataset's origin and gaps, which xarray carries in `encoding`."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from weatherzoo.data.readers.stored import AXES
from weatherzoo.domain.times import LEAD
from weatherzoo.domain.units import Unit

_KEY = "weatherzoo"


class Renamed(NamedTuple):
    """The ERA5 variable that a file's field was read as, for a name such as `slp` or `z500`."""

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
    """Which maps of a variable exist and, if it is an accumulation, over how many hours."""

    coverage: xr.DataArray | None = None  # false where a labelled map is absent
    hours: int | None = None  # of a sum that is not in the table; 0 if unclear or varying


def origin_of(data: xr.Dataset) -> Origin:
    """Return the record of where a dataset came from, which is empty if it has none."""
    return data.encoding.get(_KEY, Origin())


def with_origin(data: xr.Dataset, origin: Origin, **changes: Any) -> xr.Dataset:
    """Return a copy of a dataset that carries `origin`, with `changes` to its fields."""
    data = data.copy()
    data.encoding = data.encoding | {_KEY: replace(origin, **changes)}
    return data


def holding_of(variable: xr.Variable | xr.DataArray) -> Holding:
    """Return the record of which maps a variable has. With no record, it has them all."""
    return variable.encoding.get(_KEY, Holding())


def with_holding(variable: xr.Variable, holding: Holding) -> xr.Variable:
    """Attach a `Holding` to a new variable, in place. A coverage with no gap is dropped."""
    if holding.coverage is not None and holding.coverage.all():
        holding = replace(holding, coverage=None)
    variable.encoding[_KEY] = holding
    return variable


def coverage_of(field: xr.DataArray) -> xr.DataArray:
    """Mark the times, leads, members and levels at which a canonical variable has a map."""
    labels = {axis: field[axis].values for axis in field.dims if axis in (*AXES, LEAD)}
    whole = xr.DataArray(np.broadcast_to(True, [*map(len, labels.values())]), labels, list(labels))
    if (coverage := holding_of(field).coverage) is None:
        return whole
    # The dataset may have been cut down since, even to a single label.
    known = {axis: np.atleast_1d(field[axis]) for axis in coverage.dims if axis in field.coords}
    coverage = coverage.reindex(known, fill_value=True)
    return whole & coverage.any([axis for axis in coverage.dims if axis not in labels])
