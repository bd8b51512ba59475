"""Make sums over a stated period, such as six hours' rain, from the sums that the data has."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import prod

import numpy as np
import xarray as xr

from weatherzoo.data.assembly.annotations import Holding, coverage_of, with_holding
from weatherzoo.data.assembly.lazy import as_slice, lazy_maps
from weatherzoo.data.readers.stored import StoredField
from weatherzoo.data.summary import describe_times
from weatherzoo.domain.times import HOUR, LEAD, MAX_HOURS, format_time
from weatherzoo.domain.variables import (
    accumulated_name,
    accumulation_hours,
    era5_units,
    lookup,
    quantity,
    short_name,
)
from weatherzoo.errors import WeatherZooError

REACH = 13  # maps to each side of a suspect one, so that a whole day's are looked at


def summed(data: xr.Dataset, name: str) -> xr.Variable | None:
    """The lazy sum that `name` stands for, or None if the data has no such field.

    If it has one that cannot be summed to that period, the error says why. The terms are of one
    variable, so that observed rain is never patched with a reanalysis's.
    """
    alike = [stored for stored in map(str, data) if quantity(stored) == quantity(name)]
    held = [stored for stored in alike if "time" in data.variables[stored].dims]
    if name in held and _hours(name) > 1:
        return data.variables[name]
    # Longer sums first, since fewer of them must be read.
    for stored in sorted(held, key=lambda stored: -_hours(stored)):
        if (result := _Sums([data[stored]], _hours(name)).variable()) is not None:
            return result
    if held:
        raise WeatherZooError(" ".join(_why_not(data[stored], name) for stored in held))
    return None


def without_running_totals(data: xr.Dataset, fields: Sequence[StoredField]) -> xr.Dataset:
    """Turn the totals since a forecast's start, or a bucket's, into sums from step to step."""
    stated = defaultdict(list)
    for field in fields:
        if field.hours is not None and accumulation_hours(field.name) and field.name in data:
            stated[quantity(field.name)].append(field)
    for name, group in stated.items():
        if len(names := list(dict.fromkeys(field.name for field in group))) > 1:
            pieces, data = [data[stored] for stored in names], data.drop_vars(names)
            for hours in _intervals(group):
                if (result := _Sums(pieces, hours).variable()) is not None:
                    data[accumulated_name(name, hours) if hours > 1 else name] = result
    return data


def _intervals(fields: list[StoredField]) -> list[int]:
    """The periods, in hours, between running totals. CDO's lone short sum at an end is left out."""
    rows, sources = [], {field.source: number for number, field in enumerate(fields)}
    for field in fields:
        ends = (field.labels["time"] - np.datetime64(0, "s")) // HOUR
        source = sources[field.source]
        runs = np.full(len(ends), source) if field.starts is None else field.starts.view(np.int64)
        rows.append(np.c_[runs, ends - _hours(field.name), ends])
    runs, begins, ends = np.unique(np.concatenate(rows), axis=0).T
    goes_on = np.append(False, (np.diff(runs) == 0) & (np.diff(begins) == 0))
    hours, counts = np.unique_counts(ends - np.where(goes_on, np.roll(ends, 1), begins))
    usual = hours[counts == counts.max()].max()
    return hours[(counts > 1) | (hours % usual == 0) | (usual % hours == 0) & (hours > 1)].tolist()


def _hours(name: object) -> int:
    return accumulation_hours(str(name)) or 0


class _Steps:
    """An accumulated variable's maps, numbered along one axis of seconds.

    A forecast's runs are placed far apart on that axis, so that no sum reaches across two of them.
    """

    def __init__(self, field: xr.DataArray) -> None:
        self.field, self.name = field.variable, str(field.name)
        self.valid = field.time.values
        self.seconds = self.valid.astype("datetime64[s]").astype(np.int64)
        self.shape: tuple[int, ...] = field.shape[:1]
        if LEAD in field.dims:
            self.shape, leads = field.shape[:2], field[LEAD].values
            runs = np.arange(len(self.valid))[:, None] * MAX_HOURS * 3600
            self.seconds = (runs + leads.astype("timedelta64[s]").astype(np.int64)).ravel()
            self.valid = (self.valid[:, None] + leads).ravel()
        self.held = coverage_of(field).values.reshape(len(self.valid), -1)  # (step, member)

    def position(self, seconds: np.ndarray) -> np.ndarray:
        """The step at each of these seconds, or -1 where there is none."""
        at = np.searchsorted(self.seconds, seconds).clip(max=len(self.seconds) - 1)
        return np.where(self.seconds[at] == seconds, at, -1)

    def read(self, steps: np.ndarray, members: Sequence, stride: int = 1) -> np.ndarray:
        """Read some steps in one request, so that a chunk that holds many is fetched once."""
        along, places = zip(
            *map(np.unique_inverse, np.unravel_index(steps, self.shape)), strict=True
        )
        cells = [slice(None, None, stride)] * 2
        return self.field[(*map(as_slice, along), *members, *cells)].values[places]


class _Sums:
    """Adds up sums over `period` hours from variables with the same axes, each of one period."""

    def __init__(self, fields: Sequence[xr.DataArray], period: int) -> None:
        fields = sorted(fields, key=lambda field: _hours(field.name))
        self.pieces, self.period = list(map(_Steps, fields)), period
        self.hours = [_hours(field.name) for field in fields]
        self.labels = coverage_of(fields[0])
        # The last column is for the position -1.
        self.present = np.pad([piece.held.any(1) for piece in self.pieces], [(0, 0), (0, 1)])
        self.is_cleared = False  # of being a running total that its file does not declare

    def variable(self) -> xr.Variable | None:
        """Return the sums as a lazy variable, or None if every sum lacks a term."""
        steps = self.pieces[0]
        has_all_terms = np.ones(steps.held.shape, bool)
        held_by_piece = np.array([piece.held for piece in self.pieces])
        term_count = 0
        for rows, piece, at, _ in self._terms(np.arange(len(has_all_terms))):
            has_all_terms[rows] &= (piece >= 0)[:, None] & held_by_piece[piece, at]
            term_count += 1
        if len(steps.shape) > 1 and self.period not in self.hours:
            # A forecast's sum holds nothing from before its initial time.
            has_all_terms[steps.seconds % (MAX_HOURS * 3600) < self.period * 3600] = False
        if not has_all_terms.any():
            return None
        field = steps.field
        result = lazy_maps(field.dims, field.shape, self.read, term_count * prod(field.shape[-2:]))
        result.attrs["units"] = era5_units(steps.name)
        coverage = self.labels.copy(data=has_all_terms.reshape(self.labels.shape))
        return with_holding(result, Holding(coverage))

    def _terms(self, ends: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, int]]:
        """Yield the terms of the sums that end at the steps `ends`.

        Each item has some rows of `ends` and, for each, a variable, a step in it, and the map's
        sign. The walk goes back through the period by the longest sum that fits. If all reach back
        too far, they are running totals, and the total at the period's start is subtracted. The
        variable is -1 where the data lacks a term.
        """
        steps = self.pieces[0]
        start, left = steps.seconds[ends] - 3600 * self.period, np.full(len(ends), self.period)
        first = steps.position(start)
        while len(rows := np.flatnonzero(left > 0)):
            wanted = left[rows]
            at = steps.position(start[rows] + 3600 * wanted)
            piece, minus = np.full((2, len(rows)), -1)
            for index, hours in enumerate(self.hours):
                piece[self.present[index, at] & (hours <= wanted)] = index
                is_total = self.present[index, at] & (piece < 0)
                if not is_total.any():
                    continue
                for before in range(index):
                    has_start = self.present[before, first[rows]]
                    fits = has_start & (hours - self.hours[before] == wanted)
                    piece[is_total & fits], minus[is_total & fits] = index, before
            yield rows, piece, at, 1
            if (totals := minus >= 0).any():
                yield rows[totals], minus[totals], first[rows[totals]], -1
            left[rows] = np.where(piece < 0, 0, wanted - np.take(self.hours, piece))

    def read(self, *positions: np.ndarray) -> np.ndarray:
        """Read the sums at positions along each axis but the grid's. A sum with a gap is NaN."""
        steps = self.pieces[0]
        along, members = positions[: len(steps.shape)], positions[len(steps.shape) :]
        ends = np.ravel_multi_index(np.ix_(*along), steps.shape).ravel()
        total = np.zeros((len(ends), *map(len, members), *steps.field.shape[-2:]))
        terms = [np.broadcast_arrays(*term) for term in self._terms(ends)]
        rows, pieces, places, signs = map(np.concatenate, zip(*terms[::-1], strict=True))
        total[rows[pieces < 0]] = np.nan
        for index in np.unique(pieces[pieces >= 0]).tolist():
            own = pieces == index
            wanted, order = np.unique_inverse(places[own])
            maps = self.pieces[index].read(wanted, members)
            if len(self.pieces) == 1 and not self.is_cleared:
                self.is_cleared = _is_no_running_total(steps, wanted, maps, members)
            for row, at, sign in zip(rows[own], order, signs[own], strict=True):
                total[row] += maps[at] if sign > 0 else -maps[at]
        return total.reshape(*map(len, positions), *total.shape[-2:])


def _is_no_running_total(
    steps: _Steps, positions: np.ndarray, maps: np.ndarray, members: Sequence
) -> bool:
    """Whether maps are surely each period's own sum. A running total, as in ERA5-Land, is refused.

    A total grows until it starts again. One shower can do that too, so the maps around a suspect
    one are read until one falls. The result is false while too few have been seen to tell.
    """
    stride = max(1, round((prod(maps.shape[-2:]) / 2**16) ** 0.5))
    stored = maps[..., ::stride, ::stride]
    maps = np.nan_to_num(stored)
    known = lookup(steps.name)
    is_signed = known is not None and known.limits[0] == -known.limits[1]
    if not maps.any():
        return False
    suspect = positions[abs(maps).reshape(len(maps), -1).sum(1).argmax()]
    for reach in (0, 1, REACH):
        if reach:
            first = np.clip(suspect - reach, 0, max(len(steps.held) - 2 * reach - 1, 0))
            positions = np.arange(first, min(first + 2 * reach + 1, len(steps.held)))
            positions = positions[steps.held[positions].any(1)]
            maps = np.nan_to_num(stored := steps.read(positions, members, stride))
        sizes, noise = abs(maps).reshape(len(maps), -1), abs(maps).max() * 1e-4
        hours = np.diff(steps.seconds[positions]) / 3600
        clock = steps.valid[positions[:-1]].astype("datetime64[h]").astype(int)
        # Totals start again after 00 UTC or, in buckets and short forecasts, every 6 or 12 h.
        may_restart = (clock % (2 * hours).clip(6, 24) == 0) & (hours < 24)
        is_blank = np.isnan(stored).reshape(sizes.shape).all(1)  # as a forecast's lead 0 is
        pairs = (hours <= 24) & ~may_restart & ~is_blank[:-1]
        rises = np.diff(sizes, axis=0)
        if (falls := (rises[pairs] < -noise).any()) and not is_signed:
            return True
    wet = sizes[:-1][pairs] > 100 * noise
    level = (wet & (abs(rises[pairs]) <= noise)).sum()
    stays_level = not falls and (rises[pairs] > noise).any() and level > max(2, wet.sum() / 10)
    changes, midnight = abs(np.diff(maps, axis=0)).reshape(rises.shape).mean(1), clock % 24 == 0
    restarts = len(hours) > 4 and (hours == 1).all() and midnight.any()
    restarts = restarts and changes[midnight].max() > 3 * changes[~midnight].max() > 0
    if stays_level or (restarts and sizes[1:][midnight].mean() < sizes[:-1][midnight].mean() / 3):
        raise WeatherZooError(
            f"{short_name(steps.name)} only grows around {format_time(steps.valid[suspect])}, so "
            "it seems to be a running total, as in ERA5-Land, and not each period's own sum. Take "
            "the differences, or give it time bounds from the time at which each total starts."
        )
    return len(hours) >= 24


def _why_not(field: xr.DataArray, name: str) -> str:
    """Say why a stored sum cannot be added up to the sum `name`, and what to give instead."""
    coverage, period = coverage_of(field), _hours(name)
    axis = LEAD if LEAD in field.dims else "time"
    present = field[axis].values[coverage.any(set(coverage.dims) - {axis}).values]
    when = f"{len(present)} leads" if axis == LEAD else describe_times(present)
    name, stored = accumulated_name(name, period), short_name(str(field.name))
    message = (
        f"It is the sum over {period} h, but the data's {stored} is summed over "
        f"{_hours(field.name)} h, at {when}, which do not add up to that. Give hourly values"
        + (f", or {name} as WeatherBench 2 has it." if period > 1 else ".")
    )
    if _hours(field.name) == 1:
        message += f" If its values are sums over {period} h already, rename it {short_name(name)}."
    return message
