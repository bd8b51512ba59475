"""Observations at any places, levels and times."""

import logging
import math
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from weatherzoo.arguments import Names
from weatherzoo.assimilation.observing import Window, chosen, maps_of
from weatherzoo.data.summary import describe_times
from weatherzoo.domain.area import Area, cut
from weatherzoo.domain.interpolation import corners_of, covers
from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import format_period
from weatherzoo.domain.variables import accumulation_hours
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.base import Forecaster
from weatherzoo.runtime.inputs import public_name
from weatherzoo.tables.csv_files import TableLike
from weatherzoo.tables.observations import levels_around, read_observations

log = logging.getLogger(__name__)

GROSS = 5  # standard deviations from the background, beyond which an observation is rejected
ENOUGH = 20  # observations of one channel, to tell from them how good the background is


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
    ) -> None:
        self._model, grid = model, model.grid
        self._table = found = read_observations(table, model.task.channels, between_levels=True)
        self.label = "a table" if found.label == "The table" else public_name(found.label)
        self.channels = chosen(variables, list(found.values), found.label)
        self._steps = (found.times - times[0]) / (times[1] - times[0])
        is_inside = covers(cut(grid, area).grid, found.latitude, found.longitude)
        is_inside &= (self._steps >= 0) & (self._steps <= len(times) - 1)
        has_value = np.any([~np.isnan(found.values[one]) for one in self.channels], 0)
        if not (is_inside & has_value).any():
            raise WeatherZooError(
                f"{found.label} has nothing on the grid {cut(grid, area).grid} in "
                f"{format_period(times[0], times[-1])}. It has "
                f"{describe_times(np.unique(found.times))}."
            )
        if not is_inside.all():
            log.info("%d rows lie outside the windows or the area.", (~is_inside).sum())
        for one in self.channels:  # most of a column cannot be gross errors
            if found.is_impossible(one).sum() > (~np.isnan(found.values[one])).sum() / 2:
                found.refuse_impossible([one])
        rows = np.flatnonzero(is_inside)
        self._rows = rows[np.argsort(self._steps[rows], kind="stable")]
        self._sorted_steps = self._steps[self._rows]
        columns = (
            self._steps,
            found.latitude,
            found.longitude,
            *map(found.values.get, self.channels),
        )
        self.checksum = zlib.crc32(np.array(columns)[:, self._rows].copy().data)

    def window(self, steps: slice) -> Window:
        """The first window has the observations at its very start too."""
        first, last = np.searchsorted(self._sorted_steps, [steps.start, steps.stop - 1], "right")
        rows = self._rows[first if steps.start else 0 : last]
        model, table, since = self._model, self._table, self._steps[rows] - steps.start
        corners = corners_of(model.grid, np.c_[table.latitude[rows], table.longitude[rows]])
        cells = corners.rows * model.grid.shape[1] + corners.columns
        around = [levels_around(one, model.task.channels) for one in self.channels]
        maps, masks = list(dict.fromkeys(one for levels in around for one in levels)), model.mask
        terms, values, kinds, count = [], [], [], 0
        rejected = np.zeros(len(self.channels), int)
        for kind, (channel, levels) in enumerate(zip(self.channels, around, strict=True)):
            weights = corners.weights
            for mask in (masks[one] for one in levels if one in masks):
                weights = weights * ~mask.ravel()[cells]  # masked cells give way to the others
            is_usable = ~np.isnan(table.values[channel][rows]) & weights.any(1)
            if accumulation_hours(channel.variable):  # a sum is known only where a step ends
                is_usable &= since % 1 == 0
            if channel in model.task.diagnostic:
                is_usable &= since >= 1
            is_impossible = is_usable & table.is_impossible(channel)[rows]
            rejected[kind] = is_impossible.sum()
            at = np.flatnonzero(is_usable & ~is_impossible)
            weights, late = weights[at] / weights[at].sum(1, keepdims=True), since[at, None] % 1
            for level, share in levels.items():
                places = maps.index(level) * math.prod(model.grid.shape) + cells[at]
                for step, part in ((np.floor(since[at]), 1 - late), (np.ceil(since[at]), late)):
                    owners = count + np.arange(len(at))[:, None]
                    term = np.broadcast_arrays(
                        step[:, None], owners, places, share * part * weights
                    )
                    terms.append(np.reshape(term, (4, -1)))
            values.append(table.values[channel][rows[at]])
            kinds.append(np.full(len(at), kind))
            count += len(at)
        return _Points(model, maps, np.hstack(terms), np.hstack(values), np.hstack(kinds), rejected)


class _Terms(NamedTuple):
    """What one state adds to the observations' values."""

    observations: Tensor
    places: Tensor  # in the flattened maps
    weights: Tensor


class _Points:
    def __init__(
        self,
        model: Forecaster,
        maps: list[Channel],
        terms: np.ndarray,
        values: np.ndarray,
        kinds: np.ndarray,
        rejected: np.ndarray,
    ) -> None:
        """`terms` has a row of steps, and one for each of `_Terms`. `kinds` index the channels."""
        self._model, self._maps, self._kinds, self.rejected = model, maps, kinds, rejected
        self._terms, terms = {}, terms[:, terms[3] > 0]  # zero times a masked point would be NaN
        for step in np.unique(terms[0]):
            *indices, weights = torch.from_numpy(terms[1:, terms[0] == step])
            own = *(one.long() for one in indices), weights.float()
            self._terms[int(step)] = _Terms(*(one.to(model.device) for one in own))
        self._values = torch.tensor(values, dtype=torch.float32).to(model.device)
        self._use(np.ones(len(values), bool))

    def _use(self, is_used: np.ndarray) -> None:
        self.used = self.weights = np.bincount(self._kinds[is_used], minlength=len(self.rejected))
        indices = np.flatnonzero(is_used), self._kinds[is_used]
        self._used, self._used_kinds = (torch.tensor(at).to(self._model.device) for at in indices)

    def _departures(self, states: Iterable[Tensor]) -> Tensor:
        """The model's values less the observed ones. The weights of each add up to 1."""
        total = torch.zeros_like(self._values)
        for step, state in enumerate(states):
            if terms := self._terms.get(step):
                near = maps_of(self._model, self._maps, state).flatten()[terms.places]
                part = terms.weights * (near - self._values[terms.observations])
                total = total.index_add(0, terms.observations, part)
        return total

    def screen(self, background: Sequence[Tensor], expected: np.ndarray) -> None:
        sizes = self._departures(background).abs().cpu().numpy()
        limits = GROSS * expected
        for kind in np.flatnonzero(self.used >= ENOUGH):  # a poor background must not reject all
            usual = np.median(sizes[self._kinds == kind]) / 0.6745  # as of a normal distribution
            limits[kind] = max(limits[kind], GROSS * usual)
        before = self.used
        self._use(sizes <= limits[self._kinds])
        self.rejected = self.rejected + before - self.used

    def squares(self, states: Iterable[Tensor]) -> Tensor:
        squares = self._departures(states)[self._used].square()
        return squares.new_zeros(len(self.used)).index_add(0, self._used_kinds, squares)
