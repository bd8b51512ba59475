"""A canonical dataset in words, for messages and for `inspect`."""

from collections.abc import Iterable

import numpy as np
import xarray as xr

from weatherzoo.data.mosaic import coverage_of
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.times import HOUR, format_time
from weatherzoo.domain.variables import short_name


def describe_times(times: np.ndarray) -> str:
    """The range, the usual step and the gaps."""
    if len(times) < 2:
        return f"only {format_time(times[0])}" if len(times) else "no times"
    steps, counts = np.unique(np.diff(times), return_counts=True)
    usual, others = steps[counts.argmax()], len(times) - 1 - counts.max()
    return (
        f"{len(times):,} times from {format_time(times[0])} to {format_time(times[-1])}, "
        f"{'mostly ' if others else ''}every {usual / HOUR:g} h"
        + (f" ({others:,} of the steps differ)" if others else "")
    )


def describe_levels(levels: Iterable[float]) -> str:
    return ", ".join(f"{level:g}" for level in levels) + " hPa"


def levels_held(field: xr.DataArray) -> np.ndarray:
    """The levels at which a variable has any data."""
    coverage = coverage_of(field)
    return field.level.values[coverage.any([dim for dim in coverage.dims if dim != "level"]).values]


def both_names(name: str) -> str:
    return name if short_name(name) == name else f"{name} ({short_name(name)})"


def names_by_kind(data: xr.Dataset) -> dict[str, list[str]]:
    kinds: dict[str, list[str]] = {"surface": [], "upper-air": [], "static": []}
    for name in data.data_vars:
        dims = data.variables[name].dims
        kind = "upper-air" if "level" in dims else "surface" if "time" in dims else "static"
        kinds[kind].append(str(name))
    return kinds


def describe_data(data: xr.Dataset) -> str:
    """What the files hold, and what was converted. No values are read."""
    lines = [f"grid     {Grid.of(data)}"]
    if "time" in data.dims:
        lines.append(f"times    {describe_times(data.time.values)}")
    if "level" in data.dims:
        lines.append(f"levels   {describe_levels(data.level.values)}")
    if "number" in data.dims:
        lines.append(f"members  {', '.join(map(str, data.number.values))}")
    if "synthetic" in data.attrs:
        lines.append("This data is synthetic.")

    groups = {
        kind: [_describe_field(data[name]) for name in names]
        for kind, names in names_by_kind(data).items()
    }
    groups["converted"] = data.encoding.get("notes", [])
    for heading, entries in groups.items():
        lines += [f"{heading}:", *(f"  {entry}" for entry in entries)] if entries else []
    return "\n".join(lines)


def _describe_field(field: xr.DataArray) -> str:
    parts = [both_names(str(field.name))]
    parts += [field.attrs["units"]] if "units" in field.attrs else []
    if "coverage" in field.encoding:
        coverage = coverage_of(field)
        if "level" in field.dims and len(levels := levels_held(field)) < field.sizes["level"]:
            parts.append(f"only at {describe_levels(levels)}")
            coverage = coverage.sel(level=levels)
        whole = coverage.all([dim for dim in coverage.dims if dim != "time"]).values
        if not whole.all():
            parts.append(f"complete at {describe_times(field.time.values[whole])}")
    return ", ".join(parts)
