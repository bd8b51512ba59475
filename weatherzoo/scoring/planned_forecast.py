"""A forecast that is never stored, as `score` would find it in a file."""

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
        levels = [chosen.levels[at] for at in positions[-1]] if name in chosen.upper else [None]
        low, high = known.limits if (known := lookup(name)) else (1, 1)
        value = 0 if accumulation_hours(name) else (2 * low + high) / 3
        for at, level in enumerate(levels):
            if (channel := Channel(name, level)) in chosen.channels:
                gaps = model.mask.get(own[channel], False)
                is_known = (positions[1] > 0) | (own[channel].role != Role.DIAGNOSTIC)
                by_level[..., at, :, :][:, is_known] = np.where(gaps, np.nan, value)
        return maps

    data, cells = plan.blank[chosen.variables], prod(chosen.grid.shape)
    for name, field in list(data.items()):
        data[name] = lazy_maps(field.dims, field.shape, partial(read, str(name)), cells)
        data[name].attrs = field.attrs
    return data


class StepFields:
    """Any channel that can be scored, from the steps of all the members at one lead."""

    def __init__(
        self, plan: RolloutPlan, described: xr.Dataset, scored: Sequence[Channel], box: Cut
    ) -> None:
        """`described` is the `stand_in`, and `box` the part of the model's grid that is scored."""
        self._grid, self._box = plan.selection.grid, box
        self._channels, self._units = list(plan.task.channels), dict[int, Unit]()
        # The reader says what each variable would be called, and how it would be converted.
        for name in described:
            [field] = (one for one in gather_forecast([described[[name]]]).fields if one.labels)
            for at, channel in enumerate(plan.task.channels):
                if channel.variable == name:
                    level = channel.level or field.labels.get("level", [None])[0]
                    self._channels[at] = Channel(field.name, level)
                    self._units |= {} if field.unit.is_identity else {at: field.unit}
        self._terms = {
            one: _longest_term(one, self._channels)
            for one in scored
            if accumulation_hours(one.variable) and one not in self._channels
        }
        self._earlier: dict[Channel, dict[int, Tensor]] = {one: {} for one in self._terms}
        self._states: list[tuple[ForecastBatch, Tensor]] = []
        self._size, self._lead = described.sizes.get("number", 1), 0

    def add(self, step: Step, batch: ForecastBatch) -> bool:
        """Returns whether this lead now has all its members."""
        # Apple's GPU has no float64, so its states are scored on the host.
        state = step.state if can_pin(step.state.device) else step.state.cpu()
        state = state.clone() if self._units else state
        for at, unit in self._units.items():
            state[:, at] = state[:, at].double() * unit.scale + unit.offset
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
        """(time, member, channel, latitude, longitude), of one variable."""
        if term := self._terms.get(total := channels[0]):
            ends = range(self._lead, self._lead - _hours(total), -_hours(term))
            return torch.stack([self._earlier[total][end] for end in ends]).double().sum(0).float()
        (batch, state), (rows, columns, grid) = self._states[0], self._box
        maps = state.new_empty(len(batch.times), self._size, len(channels), *grid.shape)
        for batch, state in self._states:
            for at, channel in enumerate(channels):
                own = derive(channel, self._channels, state, self._grid)[:, rows][..., columns]
                maps[:, batch.member_span, at] = own.unflatten(0, (len(batch.times), -1))
        return maps

    def clear(self) -> None:
        """Let go of the steps."""
        self._states = []


def _hours(channel: Channel) -> int:
    return accumulation_hours(channel.variable) or 0


def _longest_term(total: Channel, channels: Sequence[Channel]) -> Channel:
    alike = (one for one in channels if quantity(one.variable) == quantity(total.variable))
    return max((one for one in alike if _hours(total) % _hours(one) == 0), key=_hours)
