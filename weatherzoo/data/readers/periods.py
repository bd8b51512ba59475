"""Find the period of each stored sum from what its file says, and put it in the sum's name."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import xarray as xr

from weatherzoo.data.assembly.annotations import holding_of
from weatherzoo.data.readers.axes import Axes
from weatherzoo.data.readers.dates import as_dates, as_durations, has_durations
from weatherzoo.data.readers.header import Header
from weatherzoo.data.readers.stored import Omission, StoredField
from weatherzoo.domain.times import HOUR
from weatherzoo.domain.units import is_flux
from weatherzoo.domain.variables import (
    accumulated_name,
    accumulation_hours,
    quantity,
    short_name,
    stated_hours,
)
from weatherzoo.runtime.inputs import has_our_attributes

# NOAA's long name, the comment in our own forecasts, and NCL's and WeatherBench 2's endings.
_IN_WORDS = re.compile(
    r"(\d+)[- _]?h(?:ou)?r?s?(?:ly)?[- _]accum|sum over the (\d+) h|_acc(\d+)h$|_(\d+)hr$", re.I
)
_CDO_SUM = re.compile(r"\bcdo\b.*?(?:tim|timsel|run|hour|day|mon)sum\b")
_CDO_OTHER = re.compile(r"\bcdo\b.*?(?:tim|timsel|run|hour|day|mon|year)(?:mean|avg|max|min)\b")


def described_hours(name: str, variable: xr.Variable) -> int | None:
    """The period that a variable's name or description gives in words."""
    texts = (name, *(str(variable.attrs.get(key, "")) for key in ("long_name", "comment")))
    found = next(filter(None, map(_IN_WORDS.search, texts)), None)
    return stated_hours(name) or (found and int("".join(found.groups(""))))


def stated_periods(
    stored_name: str, name: str, axes: Axes, header: Header
) -> tuple[np.ndarray, np.ndarray | None]:
    """Read when each map's period ends and, for a sum, how many hours it covers.

    The hours are 0 if the file is unclear, and None if the variable's name gives them.
    """
    variable, times = header.variables[stored_name], axes.times
    assert times is not None
    ends, methods = times.flat_valid, str(variable.attrs.get("cell_methods", ""))
    is_sum = bool(re.search(r"time\w*: sum", methods))
    if not (is_known := bool(accumulation_hours(name))):
        if (hours := holding_of(variable).hours) is not None:  # from an earlier `open_era5`
            return ends, np.broadcast_to(hours, ends.shape)
        if not (is_sum or variable.attrs.get("GRIB_stepType") == "accum"):
            return ends, None
    named, history = described_hours(stored_name, variable), str(header.attrs.get("history", ""))
    # A mean of hourly sums is still an hour's.
    is_mean = re.search(r"time\w*: (mean|max|min)", methods) or _CDO_OTHER.search(history)
    if (is_sum or not is_mean) and (bounds := _bounds(axes, header)) is not None:
        first, last = bounds
        widths = _bounded_hours(first, last, named, bool(_CDO_SUM.search(history)))
        return last, widths if is_known else np.where(last == ends, widths, 0)
    if not (named or has_our_attributes(header.attrs) or _may_be_era5(axes)):
        return ends, np.zeros(ends.shape, int)
    if is_known and (named or 1) == accumulation_hours(name):
        return ends, None
    return ends, np.broadcast_to(named or 1, ends.shape)


def _bounds(axes: Axes, header: Header) -> np.ndarray | None:
    """The start and the end of each map's period as (2, time), from CF bounds, or None."""
    times = axes.times
    assert times is not None
    for role in ("valid_time", "time", "step"):
        for clock in axes.roles.get(role, {}).values():
            stored = header.variables.get(clock.attrs.get("bounds") or clock.encoding.get("bounds"))
            if stored is None or stored.shape != (*clock.shape, 2):
                continue
            limits = xr.Variable(stored.dims, stored.values, clock.attrs | stored.attrs)
            if role == "step" and times.start is not None and has_durations(limits):
                limits = times.start + as_durations(limits)
            elif role != "step" and clock.size == times.valid.size:
                limits = as_dates(limits, "bounds")
            else:
                continue
            return limits.set_dims({stored.dims[-1]: 2, **times.valid.sizes}).values.reshape(2, -1)
    return None


def _bounded_hours(
    first: np.ndarray, last: np.ndarray, named: int | None, by_cdo: bool
) -> np.ndarray:
    """The hours that each sum covers, from its bounds, or 0 where that is unclear.

    CF's bounds enclose the period. CDO's are the first and the last time that it has added up, and
    the sum at its first time began earlier, which shows as a gap after the bounds before.
    """
    widths, gaps = (last - first) / HOUR, np.unique((first[1:] - last[:-1]) / HOUR)
    widest, term = widths.max(), named or 1
    gap = gaps[0] if len(gaps) and gaps[0] > 0 else None
    if gap and widest and not (widths % gap).any():
        if named == widest + gap or (gap == term and (by_cdo or named != widest)):
            widths = widths + gap
        elif by_cdo:  # one hour in six was added up, or sums whose own period is not known
            widths = 0 * widths
    elif by_cdo and not (len(gaps) and gaps[0] == 0):  # one sum alone, or running sums
        if named == widest + 1 or (not named and widest % 3 == 2):
            widths = widths + 1
        elif named and named < widest:
            widths = 0 * widths
    return np.where(widths % 1, 0, np.where(last == first, term, widths)).astype(int)


def _may_be_era5(axes: Axes) -> bool:
    """Whether sums with no stated period can be taken for ERA5's hourly ones.

    ERA5's come from short forecasts at 06 and 18 UTC. Other forecasts sum from their start, in
    buckets or over each step, and neither cfgrib nor most stores keep which.
    """
    times = axes.times
    assert times is not None
    if times.flat_start is None:
        return True
    leads = np.unique(times.flat_valid - times.flat_start) / HOUR
    starts = times.flat_start.astype("datetime64[h]").astype(int) % 12
    is_short = leads[-1] <= 18 and (leads[0] > 0 or (np.diff(leads) == 1).all())
    return not leads.any() or bool(is_short and (starts == 6).all())


def named_by_period(found: Iterable[StoredField | Omission]) -> Iterator[StoredField | Omission]:
    """Split each of the table's sums into one field for each period, which its name then states.

    Maps that cover no time, as at a forecast's step 0, are kept only for their times.
    """
    for field in found:
        if isinstance(field, Omission) or not (named := accumulation_hours(field.name)):
            yield field
        elif field.hours is None:
            yield _summed_over(field, named)
        elif not field.hours.any() and (field.starts is None or field.leads.any()):
            yield Omission(
                field.name,
                field.source,
                "it does not say over what period it is summed, and forecasts differ in that. Give "
                "the GRIB file, which does, or add time bounds. If its values are sums over 6 h, "
                f"say, rename it {short_name(accumulated_name(field.name, 6))}.",
            )
        else:
            for hours in np.unique(field.hours).tolist():
                part = field.take(np.flatnonzero(field.hours == hours))
                if hours not in (0, named):
                    name = (
                        accumulated_name(field.name, hours) if hours > 1 else quantity(field.name)
                    )
                    part = replace(part, name=name)
                yield _summed_over(part, hours)


def _summed_over(field: StoredField, hours: int) -> StoredField:
    """Scale a field that is stored as a mean flux to its sum over `hours`."""
    if not is_flux(field.units):
        return field
    return replace(field, unit=field.unit._replace(scale=field.unit.scale * hours))
