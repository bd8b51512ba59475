"""Sums over a stated period, such as six hours' rain, from the sums that the data has."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np
import xarray as xr

from weatherzoo.data.annotations import Holding, coverage_of, holding_of, with_holding
from weatherzoo.data.lazy import lazy_maps
from weatherzoo.data.summary import describe_times
from weatherzoo.domain.times import HOUR, format_time
from weatherzoo.domain.variables import accumulated_name, accumulation_hours, lookup, short_name
from weatherzoo.errors import WeatherZooError


def summed(data: xr.Dataset, name: str) -> xr.Variable | None:
    """The lazy sum that `name` stands for, or None if the data has no such field.

    If it has one that cannot be summed to that period, the error says why.
    """
    variable, period = lookup(name), accumulation_hours(name)
    assert variable is not None and period is not None
    held = [str(one) for one in data if lookup(str(one)) is variable and "time" in data[one].dims]
    reasons = []
    # Longer sums first, since fewer of them must be read.
    for stored in sorted(held, key=lambda one: -(accumulation_hours(one) or 0)):
        field = data[stored]
        sums = _Sums(field.variable, stored, field.time.values, _hours(field), period)
        if (coverage := sums.coverage(coverage_of(field))).any():
            result = lazy_maps(field.dims, field.shape, sums.read, 4 * prod(field.shape[-2:]))
            result.attrs["units"] = variable.units
            return with_holding(result, Holding(coverage))
        reasons.append(_why_not(field, name, period))
    if reasons:
        raise WeatherZooError(" ".join(reasons))
    return None


def _hours(field: xr.DataArray) -> np.ndarray:
    """The hours that each time's map covers, or 0 where that is not known."""
    usual = accumulation_hours(str(field.name))
    if usual != 1 or (stated := holding_of(field).hours) is None:
        return np.broadcast_to(usual or 0, field.time.shape)
    return stated.reindex(time=field.time.values, fill_value=usual).values


@dataclass
class _Sums:
    field: xr.Variable
    name: str
    times: np.ndarray
    hours: np.ndarray
    period: int

    def terms(self, ends: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For the sums that end at these positions: each map's position, and its sign or 0.

        Walks back through the period, one stored sum at a time. One that reaches back too far is
        a running total, and the total at the period's start is subtracted. The position is -1
        where the data lacks what is needed.
        """
        start = self.times[ends] - self.period * HOUR
        left = np.full(len(ends), self.period)
        while left.any():
            at = self._position(start + left * HOUR)
            at[self.hours[at] == 0] = -1
            yield at, np.sign(left)
            left = np.where((at < 0) | (left == 0), 0, left - self.hours[at])
            if (left < 0).any():
                before = self._position(start)
                yield np.where(self.hours[before] == -left, before, -1), np.sign(left).clip(max=0)
                left = left.clip(0)

    def _position(self, times: np.ndarray) -> np.ndarray:
        at = np.searchsorted(self.times, times).clip(max=len(self.times) - 1)
        return np.where(self.times[at] == times, at, -1)

    def coverage(self, held: xr.DataArray) -> xr.DataArray:
        """Where all the terms of a sum are there."""
        whole, present = np.ones(held.shape[::-1], bool), held.values.T  # time last, to broadcast
        for at, sign in self.terms(np.arange(len(self.times))):
            whole &= (sign == 0) | ((at >= 0) & present[..., at])
        return held.copy(data=whole.T)

    def read(self, ends: np.ndarray, *others: np.ndarray) -> np.ndarray:
        total = np.zeros((len(ends), *map(len, others), *self.field.shape[-2:]))
        for index, end in enumerate(ends):
            terms = [(at[0], sign[0]) for at, sign in self.terms(np.array([end]))]
            positions, signs = map(np.array, zip(*terms[::-1], strict=True))
            if (positions < 0).any():
                total[index] = np.nan
                continue
            maps = self.field[(positions, *others)].values
            if (signs > 0).all():
                self._refuse_running_totals(maps, end)
            total[index] = np.tensordot(signs, maps, 1)
        return total

    def _refuse_running_totals(self, maps: np.ndarray, end: int) -> None:
        """ERA5-Land's totals run through the day, and its netCDF files do not say so.

        Such a total never falls, and it stays level where the rain has stopped. Hourly rain does
        neither.
        """
        if len(maps) < 3:
            return
        rises = np.diff(maps, axis=0)
        stays_level = ((rises == 0) & (maps[1:] > 0.01 * np.fmax.reduce(maps, None))).any()
        noise = np.fmax.reduce(maps, None) * 1e-4
        if stays_level and (rises > noise).any() and not (rises < -noise).any():
            raise WeatherZooError(
                f"{short_name(self.name)} never falls in the {self.period} h to "
                f"{format_time(self.times[end])}, so it seems to be a running total, as in "
                "ERA5-Land, and not each hour's own. "
                "Give the GRIB file, which states the periods, or take the differences."
            )


def _why_not(field: xr.DataArray, name: str, period: int) -> str:
    coverage = coverage_of(field)
    present = coverage.any([dim for dim in coverage.dims if dim != "time"]).values
    hours = np.unique(_hours(field)[present])
    name = accumulated_name(name, period)
    stored = short_name(str(field.name))
    rename = f"If its values are sums over {period} h already, rename it {short_name(name)}."
    if not hours.any():
        return (
            f"The data's {stored} does not say over what period it is summed, and forecasts "
            f"differ in that. Give the GRIB file, which does. {rename}"
        )
    lengths = " or ".join(map(str, hours[hours > 0][:4]))
    return (
        f"It is the sum over {period} h, but the data's {stored} is summed over {lengths} h, "
        f"at {describe_times(field.time.values[present])}, which do not add up to that. Give "
        f"hourly values, or {name} as WeatherBench 2 has it. {rename}"
    )
