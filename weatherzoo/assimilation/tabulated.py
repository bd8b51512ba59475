"""The observation operator for a table: values at any places, levels and times."""

import logging
import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from weatherzoo.arguments import Names
from weatherzoo.assimilation.observing import Window, chosen, maps_of
from weatherzoo.data.forecasts.ground import report_unknown_ground, warming
from weatherzoo.data.summary import describe_times
from weatherzoo.domain.area import Area, cut
from weatherzoo.domain.interpolation import corners_of, covers
from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import HOUR, TOLERANCE, format_period, parse_tolerance
from weatherzoo.domain.variables import accumulation_hours
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.base import Forecaster
from weatherzoo.runtime.inputs import public_name
from weatherzoo.tables.csv_files import TableLike
from weatherzoo.tables.observations import T2M, held_levels, read_observations
from weatherzoo.tables.reports import Observations

log = logging.getLogger(__name__)

GROSS = 5  # Standard deviations from the background, beyond which an observation is rejected.
ENOUGH = 20  # Observations of one channel, to tell from them how good the background is.
# A longer step misses the daily cycle, so only observations this near to its ends are used.
LONGEST_STEP_HOURS, REACH_HOURS = 6, 1
BLOCK = 2**16  # Observations whose weights are worked out at once, which bounds the memory.


class _Observed(NamedTuple):
    """One channel's usable values, in time order."""

    steps: np.ndarray  # The time in steps from the first window's start.
    reports: np.ndarray
    values: np.ndarray  # In ERA5's units, and NaN for an impossible one.

    def take(self, positions: np.ndarray | slice) -> "_Observed":
        return _Observed._make(column[positions] for column in self)


class _Terms(NamedTuple):
    """What one state adds to some observations' values."""

    observations: Tensor  # (observation,)
    cells: Tensor  # (observation, corner): positions in the flattened maps.
    weights: Tensor  # (observation, corner)


class Tabulated:
    """A table's values, each linear in time, in the logarithm of pressure, and between cells."""

    is_outcome = False

    def __init__(
        self,
        table: TableLike,
        model: Forecaster,
        times: np.ndarray,
        variables: Names | None,
        area: Area | None,
        ground: np.ndarray | None = None,
    ) -> None:
        """Read a table of observations for the channels that a model has or can derive.

        `ground` is the model's surface geopotential (latitude, longitude), if that is known.
        """
        found = read_observations(table, model.task.channels, assimilating=True)
        self._model, self._reports, self._ground = model, found.reports, ground
        self.label = "a table" if found.label == "The table" else public_name(found.label)
        self.channels = chosen(variables, list(found.values), found.label)
        found.refuse_faults(self.channels, only_general=True)

        grid, sites = cut(model.grid, area).grid, found.reports.sites
        is_inside = covers(grid, sites.latitude, sites.longitude)[found.reports.site]
        every = [_observed(found, channel, times) for channel in self.channels]
        inside = [
            own.take(is_inside[own.reports] & (own.steps >= 0) & (own.steps <= len(times) - 1))
            for own in every
        ]
        if not _count(inside):
            raise WeatherZooError(
                f"{found.label} has nothing on the grid {grid} in "
                f"{format_period(times[0], times[-1])}. It has "
                f"{describe_times(np.unique(found.reports.times))}."
            )
        if outside := _count(every) - _count(inside):
            log.info("%d values lie outside the windows or the area.", outside)
        self._observed = _near_the_steps(inside, model.task.step_hours, found.label)
        if T2M in self.channels and ground is None and not np.isnan(sites.elevation).all():
            report_unknown_ground(found.label)
        self.checksum = self._checksum()

    def _checksum(self) -> int:
        sites, checksum = self._reports.sites, 0
        for channel, (steps, reports, values) in zip(self.channels, self._observed, strict=True):
            site = self._reports.site[reports]
            columns = [steps, values, sites.latitude[site], sites.longitude[site]]
            if channel.level is not None:
                columns.append(self._pressures(channel, reports))
            if channel == T2M and self._ground is not None:
                columns += [sites.elevation[site], self._ground]
            for column in columns:
                checksum = zlib.crc32(column.tobytes(), checksum)
        return checksum

    def window(self, steps: slice) -> Window:
        """The observations of one window. The first window has those at its very start too."""
        points = _Points(self._model, self.channels)
        for kind, (channel, own) in enumerate(zip(self.channels, self._observed, strict=True)):
            first, last = np.searchsorted(own.steps, [steps.start, steps.stop - 1], "right")
            own = own.take(slice(first if steps.start else 0, last))
            own = own._replace(steps=own.steps - steps.start)
            if channel in self._model.task.diagnostic:  # The start of a window has no value of it.
                own = own.take(own.steps >= 1)
            is_impossible = np.isnan(own.values)
            points.rejected[kind] = is_impossible.sum()
            own = own.take(~is_impossible)
            for start in range(0, len(own.values), BLOCK):
                self._add(points, kind, own.take(slice(start, start + BLOCK)))
        points.finish()
        return points

    def _add(self, points: "_Points", kind: int, observed: _Observed) -> None:
        """Add some of one channel's observations to a window, with their weights."""
        grid, channel, sites = self._model.grid, self.channels[kind], self._reports.sites
        site, values = self._reports.site[observed.reports], observed.values
        corners = corners_of(grid, np.c_[sites.latitude[site], sites.longitude[site]])
        if channel == T2M:
            values = values - warming(self._ground, corners, sites.elevation[site])
        cells, weights = corners.rows * grid.shape[1] + corners.columns, corners.weights
        levels, masks = list(self._levels(channel, observed.reports)), self._model.mask
        for level, share in levels:
            if level in masks:  # Masked cells give way to the others.
                weights = weights * ~(masks[level].ravel()[cells] & (share[:, None] > 0))
        at = np.flatnonzero(weights.any(1) & (sum(share for _, share in levels) > 0))
        weights = weights[at] / weights[at].sum(1, keepdims=True)
        # Zero times a masked cell would be NaN, so a corner with no weight repeats another.
        cells = np.where(weights > 0, cells[at], cells[at, weights.argmax(1), None])
        owners, since = points.add_values(kind, values[at]), observed.steps[at]
        for (level, share), step in product(levels, np.union1d(np.floor(since), np.ceil(since))):
            part = share[at] * (1 - abs(since - step))
            if (own := part > 0).any():
                weighted = weights[own] * part[own, None]
                points.add_terms(int(step), level, owners[own], cells[own], weighted)

    def _pressures(self, channel: Channel, reports: np.ndarray) -> np.ndarray:
        """Each report's level in hPa: its own if it lies between levels, or else the channel's."""
        if self._reports.pressure is None:
            return np.full(len(reports), channel.level, float)
        return np.nan_to_num(self._reports.pressure[reports], nan=channel.level or 0)

    def _levels(
        self, channel: Channel, reports: np.ndarray
    ) -> Iterator[tuple[Channel, np.ndarray]]:
        """The model's maps of a variable, each with its share in each report's value."""
        if channel.level is None:
            yield channel, np.ones(len(reports))
            return
        held = held_levels(channel.variable, self._model.task.channels)
        heights = np.log(self._pressures(channel, reports))
        for level, is_level in zip(held, np.eye(len(held)), strict=True):
            if (share := np.interp(heights, np.log(held), is_level, 0, 0)).any():
                yield Channel(channel.variable, level), share


def _count(observed: list[_Observed]) -> int:
    return sum(len(own.values) for own in observed)


def _observed(table: Observations, channel: Channel, times: np.ndarray) -> _Observed:
    """A channel's values in time order, with NaN for those that are impossible."""
    reports, values = table.values[channel].index.to_numpy(), table.values[channel].to_numpy()
    when = table.reports.times[reports]
    impossible = table.faults[channel].reports if channel in table.faults else reports[:0]
    if accumulation_hours(channel.variable):  # A sum is known only where a step ends.
        when, reports, values = table.nearest(channel, times, parse_tolerance(TOLERANCE))
    steps = (np.append(when, table.reports.times[impossible]) - times[0]) / (times[1] - times[0])
    values = np.append(values, np.full(len(impossible), np.nan))
    found = _Observed(steps, np.append(reports, impossible), values)
    return found.take(steps.argsort(kind="stable"))


def _near_the_steps(observed: list[_Observed], hours: int, label: str) -> list[_Observed]:
    """Leave out what lies within a step that is too long to interpolate across."""
    if hours <= LONGEST_STEP_HOURS:
        return observed
    reach = (REACH_HOURS * HOUR + np.timedelta64(1, "s")) / (hours * HOUR)
    near = [own.take(abs(own.steps - own.steps.round()) <= reach) for own in observed]
    reason = f"lie between the model's steps of {hours} h, over {REACH_HOURS} h from either end"
    if not _count(near):
        raise WeatherZooError(f"All the values in {label} {reason}. Use a model of 6 h.")
    if left_out := _count(observed) - _count(near):
        log.warning("%d values %s, and are left out.", left_out, reason)
    return near


class _Points:
    """One window's observations. Add their values and terms, and then `finish`."""

    def __init__(self, model: Forecaster, channels: list[Channel]) -> None:
        self._model, self._channels = model, channels
        self.rejected = np.zeros(len(channels), int)
        self._maps: list[Channel] = []
        self._terms: dict[int, list[_Terms]] = defaultdict(list)  # By step.
        self._blocks: list[tuple[int, np.ndarray]] = []

    def add_values(self, kind: int, values: np.ndarray) -> np.ndarray:
        """Add values of the observed channel at position `kind`, and return their numbers."""
        count = sum(len(block) for _, block in self._blocks)
        self._blocks.append((kind, values.astype(np.float32)))
        return count + np.arange(len(values))

    def add_terms(
        self, step: int, level: Channel, owners: np.ndarray, cells: np.ndarray, weights: np.ndarray
    ) -> None:
        """Record the cells and weights that interpolate one map to the observations `owners`."""
        if level not in self._maps:
            self._maps.append(level)
        cells = cells + self._maps.index(level) * math.prod(self._model.grid.shape)
        arrays = owners, cells.astype(np.int32), weights.astype(np.float32)
        self._terms[step].append(_Terms._make(map(self._send, arrays)))

    def finish(self) -> None:
        """Join the values that were added. All of them are used until they are screened."""
        kinds = [np.full(len(block), kind) for kind, block in self._blocks]
        values = [block for _, block in self._blocks]
        self._kinds = np.concatenate([np.empty(0, int), *kinds])
        self._values = self._send(np.concatenate([np.empty(0, np.float32), *values]))
        self._blocks = []
        self._use(np.ones(len(self._kinds), bool))

    def _send(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._model.device)

    def _use(self, is_used: np.ndarray) -> None:
        self.used = self.weights = np.bincount(self._kinds[is_used], minlength=len(self.rejected))
        self._used = self._send(np.flatnonzero(is_used))
        self._used_kinds = self._send(self._kinds[is_used])

    def _departures(self, states: Iterable[Tensor]) -> Tensor:
        """The model's values less the observed ones. The weights of each add up to 1."""
        total = torch.zeros_like(self._values)
        for step, state in enumerate(states):
            if step not in self._terms:
                continue
            maps = maps_of(self._model, self._maps, state).flatten()
            for observations, cells, weights in self._terms[step]:
                near = maps.index_select(0, cells.flatten()).view_as(weights)
                part = (weights * (near - self._values[observations, None])).sum(1)
                total.index_add_(0, observations, part)
        return total

    def screen(self, background: Sequence[Tensor], expected: np.ndarray) -> None:
        """Reject the values that lie `GROSS` standard deviations from the background.

        A poor background must not reject everything, so the deviation is the departures' own where
        that is larger than `expected`. It is taken about their median, so that an error which all
        the values share does not widen it.
        """
        departures = self._departures(background).cpu().numpy()
        limits = GROSS * expected
        for kind in np.flatnonzero(self.used >= ENOUGH):
            own = departures[self._kinds == kind]
            spread = np.median(abs(own - np.median(own))) / 0.6745  # As of a normal distribution.
            limits[kind] = max(limits[kind], GROSS * spread)
        before = self.used
        self._use(abs(departures) <= limits[self._kinds])
        self.rejected = self.rejected + before - self.used
        for kind in np.flatnonzero((before >= ENOUGH) & (self.used < before / 2)):
            log.warning(
                "Most values of %s are rejected. Check their units, or raise --background-error.",
                self._channels[kind],
            )

    def squares(self, states: Iterable[Tensor]) -> Tensor:
        """For each observed channel, the sum of the squared departures of the values in use."""
        squares = self._departures(states)[self._used].square()
        return squares.new_zeros(len(self.used)).index_add(0, self._used_kinds, squares)
