"""Gives the fields of a forecast that is never stored as `score` would read them from a file."""

from collections.abc import Sequence
from functools import partial
from math import prod

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from weatherzoo.data.assembly.lazy import lazy_maps
from weatherzoo.data.assembly.runs import gather_forecast
from weatherzoo.data.physics.derived import derive
from weatherzoo.domain.area import Cut
from weatherzoo.domain.task import Channel, Role
from weatherzoo.domain.units import Unit
from weatherzoo.domain.variables import accumulation_hours, lookup, quantity
from weatherzoo.forecasting.batches import ForecastBatch
from weatherzoo.forecasting.plan import RolloutPlan
from weatherzoo.forecasting.stepping import Step
from weatherzoo.runtime.devices import can_pin


def stand_in(plan: RolloutPlan) -> xr.Dataset:
    """Describe a planned forecast as a lazy dataset, in which only the pattern of NaN is real."""
    chosen, model = plan.selection, plan.models.first
    own = dict(zip(plan.task.channels, model.task.channels, strict=True))

    def read(name: str, *positions: np.ndarray) -> np.ndarray:
        maps = np.full([*map(len, positions), *chosen.grid.shape], np.nan, np.float32)
        by_level = maps if name in chosen.upper else maps[..., None, :, :]
        levels = (
            [chosen.levels[index] for index in positions[-1]] if name in chosen.upper else [None]
        )
        known = lookup(name)
        low, high = known.limits if known else (1, 1)
        # The placeholder must lie within the variable's limits, or its units would be doubted.
        value = 0 if accumulation_hours(name) else (2 * low + high) / 3
        for index, level in enumerate(levels):
            if (channel := Channel(name, level)) in chosen.channels:
                gaps = model.mask.get(own[channel], False)
                is_known = (positions[1] > 0) | (own[channel].role != Role.DIAGNOSTIC)
                by_level[..., index, :, :][:, is_known] = np.where(gaps, np.nan, value)
        return maps

    data, cells = plan.blank[chosen.variables], prod(chosen.grid.shape)
    for name, field in list(data.items()):
        data[name] = lazy_maps(field.dims, field.shape, partial(read, str(name)), cells)
        data[name].attrs = field.attrs
    return data


class StepFields:
    """Collects all members' states at one lead, and gives any scored channel from them.

    A channel is converted, derived or summed just as it would be after a trip through a file.
    """

    def __init__(
        self, plan: RolloutPlan, described: xr.Dataset, scored: Sequence[Channel], box: Cut
    ) -> None:
        """Work out how each scored channel follows from the model's channels.

        `described` is the result of `stand_in`, and `box` the scored part of the grid.
        """
        self._grid, self._box = plan.selection.grid, box
        self._channels, self._units = list(plan.task.channels), dict[int, Unit]()
        # The reader says what each variable would be called, and how it would be converted.
        for name in described:
            stored = gather_forecast([described[[name]]]).fields
            [field] = (candidate for candidate in stored if candidate.labels)
            for index, channel in enumerate(plan.task.channels):
                if channel.variable == name:
                    level = channel.level or field.labels.get("level", [None])[0]
                    self._channels[index] = Channel(field.name, level)
                    if not field.unit.is_identity:
                        self._units[index] = field.unit
        # A sum such as tp24 that the model does not give is added up from a shorter one.
        self._terms = {
            total: _longest_term(total, self._channels)
            for total in scored
            if accumulation_hours(total.variable) and total not in self._channels
        }
        self._earlier: dict[Channel, dict[int, Tensor]] = {total: {} for total in self._terms}
        self._states: list[tuple[ForecastBatch, Tensor]] = []
        self._size, self._lead = described.sizes.get("number", 1), 0

    def add(self, step: Step, batch: ForecastBatch) -> bool:
        """Take one batch's step, and tell whether this lead now has all its members."""
        # Apple's GPU has no float64, so its states are scored on the host.
        state = step.state if can_pin(step.state.device) else step.state.cpu()
        state = state.clone() if self._units else state
        for index, unit in self._units.items():
            state[:, index] = state[:, index].double() * unit.scale + unit.offset
        self._states.append((batch, state))
        if sum(len(batch.numbers) for batch, _ in self._states) < self._size:
            return False
        self._lead = step.lead
        for total, term in self._terms.items():
            earlier, start = self._earlier[total], step.lead - _hours(total)
            kept = {lead: maps for lead, maps in earlier.items() if start < lead < step.lead}
            self._earlier[total] = kept | {step.lead: self.read([term])}
        return True

    def read(self, channels: Sequence[Channel]) -> Tensor:
        """Return some channels of one variable, as (time, member, channel, latitude, longitude)."""
        if term := self._terms.get(total := channels[0]):
            ends = range(self._lead, self._lead - _hours(total), -_hours(term))
            return torch.stack([self._earlier[total][end] for end in ends]).double().sum(0).float()
        (batch, state), (rows, columns, grid) = self._states[0], self._box
        maps = state.new_empty(len(batch.times), self._size, len(channels), *grid.shape)
        for batch, state in self._states:
            for index, channel in enumerate(channels):
                own = derive(channel, self._channels, state, self._grid)[:, rows][..., columns]
                maps[:, batch.member_span, index] = own.unflatten(0, (len(batch.times), -1))
        return maps

    def clear(self) -> None:
        """Drop the states of this lead, to free their memory."""
        self._states = []


def _hours(channel: Channel) -> int:
    """Return the hours over which a channel is summed, or 0 if it is not a sum."""
    return accumulation_hours(channel.variable) or 0


def _longest_term(total: Channel, channels: Sequence[Channel]) -> Channel:
    """Find the channel with the longest period that can be added up to the sum `total`."""
    alike = (
        channel for channel in channels if quantity(channel.variable) == quantity(total.variable)
    )
    return max((channel for channel in alike if _hours(total) % _hours(channel) == 0), key=_hours)
