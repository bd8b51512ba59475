"""Describe a canonical dataset in words, for messages and for `inspect`."""

import numpy as np
import xarray as xr

from weatherzoo.data.assembly.annotations import coverage_of, holding_of, origin_of
from weatherzoo.data.provenance import Provenance
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, Role, Task
from weatherzoo.domain.times import HOUR, format_time
from weatherzoo.domain.variables import long_name, short_name
from weatherzoo.text import describe_levels, fact_table


def describe_times(times: np.ndarray) -> str:
    """Describe sorted times by their number, their range, their usual step and their gaps."""
    if len(times) < 2:
        return f"only {format_time(times[0])}" if len(times) else "no times"
    steps, counts = np.unique(np.diff(times), return_counts=True)
    usual, others = steps[counts.argmax()], len(times) - 1 - counts.max()
    return (
        f"{len(times):,} times from {format_time(times[0])} to {format_time(times[-1])}, "
        f"{'mostly ' if others else ''}every {usual / HOUR:g} h"
        + (f" ({others:,} of the steps differ)" if others else "")
    )


def levels_held(field: xr.DataArray) -> np.ndarray:
    """Return the levels, in hPa, at which a variable has any data."""
    coverage = coverage_of(field)
    return field.level.values[coverage.any([dim for dim in coverage.dims if dim != "level"]).values]


def both_names(name: str) -> str:
    """Write a variable's long name, followed by its short name in brackets if it has one."""
    return name if short_name(name) == name else f"{name} ({short_name(name)})"


def names_by_kind(data: xr.Dataset) -> dict[str, list[str]]:
    """Sort a dataset's variable names into surface, upper-air and static ones."""
    kinds: dict[str, list[str]] = {"surface": [], "upper-air": [], "static": []}
    for name in data.data_vars:
        dims = data.variables[name].dims
        kind = "upper-air" if "level" in dims else "surface" if "time" in dims else "static"
        kinds[kind].append(str(name))
    return kinds


def describe_holdings(data: xr.Dataset) -> str:
    """List a dataset's surface, upper-air and static variables in one sentence."""
    kinds = names_by_kind(data).items()
    held = "; ".join(f"{', '.join(names)} ({kind})" for kind, names in kinds if names)
    return f"The data has {held}."


def describe_origin(data: xr.Dataset) -> str:
    """Name the files behind `open_era5`'s result and, where they say so, who made them."""
    by_producer: dict[str, list[str]] = {}
    for name, producer in origin_of(data).producers:
        by_producer.setdefault(producer, []).append(name)
    parts = []
    for producer, names in by_producer.items():
        files = (
            ", ".join(names)
            if len(names) <= 4
            else f"{len(names):,} files, {names[0]} to {names[-1]}"
        )
        parts.append(f"{files} ({producer})" if producer else files)
    return "; ".join(parts)


def describe_data(data: xr.Dataset) -> str:
    """Write `inspect`'s report of what the files hold and what was converted. No map is read."""
    lines = [f"grid     {Grid.of(data)}"]
    if "time" in data.dims:
        lines.append(f"times    {describe_times(data.time.values)}")
    if "level" in data.dims:
        lines.append(f"levels   {describe_levels(data.level.values)}")
    if "number" in data.dims:
        lines.append(f"members  {', '.join(map(str, data.number.values))}")
    if any(producer for _, producer in origin_of(data).producers):
        lines.append(f"from     {describe_origin(data)}")
    record = Provenance.read(data.attrs)
    if record.synthetic:
        lines.append("This data is synthetic.")
    if record.is_modelled:
        lines += ["A model made this data.", fact_table(record.facts())]

    groups = {
        kind: [_describe_field(data[name]) for name in names]
        for kind, names in names_by_kind(data).items()
    }
    groups["converted"] = list(origin_of(data).conversions)
    by_reason: dict[str, list[str]] = {}
    for name, reason in origin_of(data).left_out.items():
        if long_name(name) not in data:
            by_reason.setdefault(reason, []).append(name)
    groups["left out"] = [f"{', '.join(names)} in {why}" for why, names in by_reason.items()]
    for heading, entries in groups.items():
        if entries:
            lines += [f"{heading}:", *(f"  {entry}" for entry in entries)]
    return "\n".join(lines)


def _describe_field(field: xr.DataArray) -> str:
    """Give a variable's names and units and, if it has gaps, the levels and times that it has."""
    parts = [both_names(str(field.name))]
    if "units" in field.attrs:
        parts.append(field.attrs["units"])
    if holding_of(field).coverage is not None:
        coverage = coverage_of(field)
        if "level" in field.dims and len(levels := levels_held(field)) < field.sizes["level"]:
            parts.append(f"only at {describe_levels(levels)}")
            coverage = coverage.sel(level=levels)
        whole = coverage.all([dim for dim in coverage.dims if dim != "time"]).values
        if not whole.all():
            parts.append(f"complete at {describe_times(field.time.values[whole])}")
    return ", ".join(parts)


def holdings(data: xr.Dataset) -> Task:
    """List all the channels of a canonical dataset, with their units, as a task with no step."""
    table = []
    for name, field in data.data_vars.items():
        levels = levels_held(field).tolist() if "level" in field.dims else [None]
        role = Role.PROGNOSTIC if "time" in field.dims else Role.STATIC
        units = str(field.attrs.get("units", ""))
        table += [Channel(str(name), level and float(level), role, units) for level in levels]
    return Task(0, tuple(table))
