"""What a rollout takes from the data: initial states, forcings and a regional grid's rim."""

import zlib
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from weatherzoo.data.forcings import Forcings, Held
from weatherzoo.data.frames import Frames
from weatherzoo.data.plausibility import check_range
from weatherzoo.domain.selection import Names
from weatherzoo.domain.times import HOUR
from weatherzoo.domain.variables import is_same_variable, short_name
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.base import Forecaster
from weatherzoo.forecasting.hierarchy import StepPlan
from weatherzoo.forecasting.model_set import ModelSet
from weatherzoo.forecasting.options import Options
from weatherzoo.forecasting.rim import rim
from weatherzoo.forecasting.starts import ForecastBatch
from weatherzoo.runtime.problems import Problems


class Inputs:
    """Tensors are (batch, channel, latitude, longitude), on the models' device.

    Members that share their data are copied on the device, so each value is sent there once.
    """

    def __init__(self, data: xr.Dataset, models: ModelSet, options: Options) -> None:
        self.models, self.boundary = models, options.boundary
        first, problems = models.first, Problems()
        self.statistics = first.statistics
        with problems:
            self.frames = Frames(data, first.task, first.grid, diagnostics=False, mask=first.mask)
        with problems:
            self.forcings = {
                model: Forcings(data, model.task, model.grid, mask=model.mask)
                for model in models.all
                if model.task.forcing
            }
        with problems:
            self.persisted = _persisted(options.persist, models)
        problems.refuse("The data does not fit")

    def state_leads(self, plan: StepPlan) -> list[int]:
        """Those at which the data must hold the state."""
        return plan.initial + [call.lead for call in plan.calls if call.advances and self.boundary]

    def state(self, batch: ForecastBatch, lead: int) -> Tensor:
        return _send(self._read_state(batch, lead), batch, self.models.first.device)

    def forcing(self, model: Forecaster, batch: ForecastBatch, lead: int) -> Tensor:
        return _send(self._read_forcing(model, batch, lead), batch, model.device)

    def with_rim(self, state: Tensor, batch: ForecastBatch, lead: int) -> Tensor:
        """The state, with the data's values on the rim if the boundary was asked for."""
        if not self.boundary:
            return state
        values = self._read_state(batch, lead)[:, self._rim]
        return state.masked_scatter(self.rim, _send(values, batch, state.device))

    @cached_property
    def rim(self) -> Tensor:
        """(channel, latitude, longitude): true where the boundary replaces the forecast."""
        return torch.from_numpy(self._rim).to(self.models.first.device)

    @cached_property
    def _rim(self) -> np.ndarray:
        task = self.models.first.task
        is_read = np.array([channel not in task.diagnostic for channel in task.channels])
        return is_read[:, None, None] & rim(self.models.first.grid)

    def require_forcings(self, times: np.ndarray, plan: StepPlan) -> None:
        """Refuse forecasts that would run out of a forcing."""
        for model, leads in self._forcing_leads(plan):
            for time in times:
                self.forcings[model].require(time + np.array(leads) * HOUR, self._held(time))

    def check(self, batch: ForecastBatch, plan: StepPlan, initial: bool = True) -> int:
        """Read now what would be read later, so that bad data stops the rollout before it runs.

        Returns a checksum of the values. `initial=False` leaves out the input frames.
        """
        if self.frames.members is None and batch.member_span.start:
            return 0  # the first members have read the same data
        checksum = 0
        for lead in self.state_leads(plan):
            if initial or lead > 0:
                checksum = zlib.crc32(self._read_state(batch, lead).data, checksum)
        for model, leads in self._forcing_leads(plan):
            for lead in leads:
                checksum = zlib.crc32(self._read_forcing(model, batch, lead).data, checksum)
        return checksum

    def _forcing_leads(self, plan: StepPlan) -> Iterator[tuple[Forecaster, list[int]]]:
        for index, group in enumerate(self.models.by_step):
            calls = [call for call in plan.calls if call.model == index]
            leads = sorted({lead for call in calls for lead in (*call.inputs, call.lead)})
            yield from ((model, leads) for model in group if leads and model in self.forcings)

    def _read_state(self, batch: ForecastBatch, lead: int) -> np.ndarray:
        """The checked state of each initial time, or of each forecast if the data has members."""
        times = batch.times + lead * HOUR
        each = [self.frames.read(times, member) for member in self._members(batch)]
        states = each[0] if len(each) == 1 else np.stack(each, 1).reshape(-1, *each[0].shape[1:])
        if self.statistics is not None:
            check_range(states, self.frames.task, self.statistics.mean, self.statistics.std)
        return states

    def _read_forcing(self, model: Forecaster, batch: ForecastBatch, lead: int) -> np.ndarray:
        return np.concatenate(
            [
                self.forcings[model].read([time + lead * HOUR], member, self._held(time))
                for time in batch.times
                for member in self._members(batch)
            ]
        )

    def _members(self, batch: ForecastBatch) -> Iterable[int | None]:
        return [None] if self.frames.members is None else batch.numbers

    def _held(self, time: np.datetime64) -> Held:
        return dict.fromkeys(self.persisted, time)


def _send(values: np.ndarray, batch: ForecastBatch, device: torch.device) -> Tensor:
    tensor, copies = torch.from_numpy(values).to(device), batch.size // len(values)
    return tensor if copies == 1 else tensor.repeat_interleave(copies, 0)


def _persisted(names: Names | None, models: ModelSet) -> list[str]:
    """The models' own names for the forcings that are held at their initial values."""
    forcings = sorted({name for model in models.all for name, _ in model.task.forcing})
    words = " ".join([names] if isinstance(names, str) else names or []).replace(",", " ").split()
    named = {word: [name for name in forcings if is_same_variable(name, word)] for word in words}
    if unknown := [f"'{word}'" for word in words if not named[word]]:
        have = f"has only {', '.join(map(short_name, forcings))}" if forcings else "has none"
        raise WeatherZooError(
            f"--persist takes a forcing, not {', '.join(unknown)}. The model {have}."
        )
    return sorted({name for found in named.values() for name in found})
