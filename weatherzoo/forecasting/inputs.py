"""What a rollout takes from the data: initial states, forcings and a regional grid's rim."""

import logging
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from weatherzoo.arguments import Names, Source, as_words
from weatherzoo.data.era5 import assemble
from weatherzoo.data.forcings import Forcings, Held, is_solar
from weatherzoo.data.frames import Frames, variables_of
from weatherzoo.data.readers.gather import Contents, gather_apart, with_own_output
from weatherzoo.data.summary import describe_origin
from weatherzoo.domain.area import rim
from weatherzoo.domain.task import Role, by_variable
from weatherzoo.domain.times import HOUR, format_time, parse_times
from weatherzoo.domain.variables import long_name, short_name
from weatherzoo.errors import Problems, WeatherZooError
from weatherzoo.forecaster.base import Forecaster
from weatherzoo.forecasting.batches import ForecastBatch
from weatherzoo.forecasting.hierarchy import StepPlan
from weatherzoo.forecasting.model_set import ModelSet
from weatherzoo.forecasting.options import Options, When

log = logging.getLogger(__name__)


class Inputs:
    """Tensors are (batch, channel, latitude, longitude), on the models' device.

    Members that share their data are copied on the device, so each value is sent there once.
    """

    def __init__(self, sources: Sequence[Source], models: ModelSet, options: Options) -> None:
        self.models, self.boundary = models, options.boundary
        first, problems = models.first, Problems()
        self.data, self.outer = data, _ = _open(sources, models, options)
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
        self.rim_frames = self.frames

    def choose_times(self, init: When | None, plan: StepPlan) -> np.ndarray:
        """The initial times, or else the last possible one. All that is needed must be there."""
        if self.outer is not None:
            first = self.models.first
            times = initial_times(self.frames, init, plan.initial)
            rim_frames = Frames(
                self.outer, first.task, first.grid, diagnostics=False, mask=first.mask
            )
            if rim_frames.covers(times[:, None] + np.array(self._rim_leads(plan)) * HOUR).all():
                self.rim_frames = rim_frames
            else:
                log.warning(
                    "%s lacks some of the rim's times, and is left out.",
                    describe_origin(self.outer),
                )
                self.outer = None
        if self.outer is None:
            times = initial_times(self.frames, init, plan.initial + self._rim_leads(plan))
        for model, leads in self._forcing_leads(plan):
            for time in times:
                self.forcings[model].require(time + np.array(leads) * HOUR, self._held(time))
        return times

    @property
    def from_future(self) -> list[str]:
        """What is read from after the initial time, which no real forecast could know."""
        forcings = (one for model in self.models.all for one in model.task.forcing)
        names = by_variable(one for one in forcings if not is_solar(one))
        read = [name for name in names if name not in self.persisted]
        return read + ["the rim"] * (self.boundary and self.outer is None)

    def _rim_leads(self, plan: StepPlan) -> list[int]:
        return [call.lead for call in plan.calls if call.advances and self.boundary]

    def state(self, batch: ForecastBatch, states: list[np.ndarray]) -> Tensor:
        """A start's states at one lead, in a tensor of their own."""
        values = states[0][None] if len(states) == 1 else np.stack(states)
        return _send(values, batch, self.models.first.device, copy=len(states) == 1)

    def forcing(self, model: Forecaster, batch: ForecastBatch, lead: int) -> Tensor:
        return _send(self._read_forcing(model, batch, lead), batch, model.device)

    def with_rim(self, state: Tensor, batch: ForecastBatch, lead: int) -> Tensor:
        """The state, with the data's values on the rim."""
        values = self._read_state(batch, lead)[:, self._rim]
        return state.masked_scatter(self.rim, _send(values, batch, state.device))

    @cached_property
    def rim(self) -> Tensor:
        """(channel, latitude, longitude): true where the boundary replaces the forecast."""
        return torch.from_numpy(self._rim).to(self.models.first.device)

    @cached_property
    def _rim(self) -> np.ndarray:
        task = self.models.first.task
        is_read = np.array([channel.role == Role.PROGNOSTIC for channel in task.channels])
        return is_read[:, None, None] & rim(self.models.first.grid)

    def read_states(self, times: np.ndarray, member: int | None) -> np.ndarray:
        """Checked initial states: (time, channel, latitude, longitude)."""
        states = self.frames.read(times, member)
        self.models.first.check_state(states)
        return states

    def check_later(self, batch: ForecastBatch, plan: StepPlan) -> int:
        """Refuse a bad rim or forcing before the batch runs. Returns a checksum of the values.

        They are read again at each step, since keeping them would make memory grow with the lead.
        """
        checksum = 0
        for lead in self._rim_leads(plan):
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
        frames = self.rim_frames if lead > 0 else self.frames
        each = [frames.read(times, member) for member in self.members_of(batch)]
        states = each[0] if len(each) == 1 else np.stack(each, 1).reshape(-1, *each[0].shape[1:])
        self.models.first.check_state(states)
        return states

    def _read_forcing(self, model: Forecaster, batch: ForecastBatch, lead: int) -> np.ndarray:
        maps = np.concatenate(
            [
                self.forcings[model].read([time + lead * HOUR], member, self._held(time))
                for time in batch.times
                for member in self.members_of(batch)
            ]
        )
        model.check_forcing(maps)
        return maps

    def members_of(self, batch: ForecastBatch) -> Iterable[int | None]:
        """The data's members that a batch reads, or only None if the data has none."""
        return [None] if self.frames.members is None else batch.numbers

    def _held(self, time: np.datetime64) -> Held:
        return dict.fromkeys(self.persisted, time)


def _send(
    values: np.ndarray, batch: ForecastBatch, device: torch.device, copy: bool = False
) -> Tensor:
    tensor, copies = torch.from_numpy(values).to(device, copy=copy), batch.size // len(values)
    return tensor if copies == 1 else tensor.repeat_interleave(copies, 0)


def _persisted(names: Names | None, models: ModelSet) -> list[str]:
    """The forcings that are held at their initial values."""
    forcings = sorted({one.variable for model in models.all for one in model.task.forcing})
    if unknown := [f"'{word}'" for word in as_words(names) if long_name(word) not in forcings]:
        have = f"has only {', '.join(map(short_name, forcings))}" if forcings else "has none"
        raise WeatherZooError(
            f"--persist takes a forcing, not {', '.join(unknown)}. The model {have}."
        )
    return sorted(set(map(long_name, as_words(names))))


def _open(
    sources: Sequence[Source], models: ModelSet, options: Options
) -> tuple[xr.Dataset, xr.Dataset | None]:
    """The data and, for the rim, a forecast of ours on a larger grid if one lies beside it."""
    grid = models.first.grid
    needed = [name for model in models.all for name in variables_of(model.task)]
    opened = partial(assemble, grid=grid if options.regrid else None, needed=needed)
    data, own = gather_apart(sources)
    outer = Contents()
    for file, contents in list(own) if options.boundary and data.changing else ():
        if contents.changing and not any(one.grid.matches(grid) for one in contents.fields):
            outer.extend(contents)
            own.remove((file, contents))
    return opened(with_own_output(data, own)), opened(outer) if outer.fields else None


def _possible_times(frames: Frames, leads: Sequence[int]) -> np.ndarray:
    """The times from which the data holds each of `leads`."""
    times = frames.times
    for lead in leads:
        times = times[np.isin(times + lead * HOUR, frames.times)]
    return times


def initial_times(frames: Frames, init: When | None, leads: Sequence[int]) -> np.ndarray:
    """The times in `init`, or else the last possible one. The data must hold each of `leads`."""
    offsets = np.array(leads) * HOUR
    if init is None:
        times = _possible_times(frames, leads)
        # With no such time, the last one gets the message that says what the data lacks.
        times = (times if len(times) else frames.times)[-1:]
    else:
        times = np.unique(parse_times(init))
    # In parts, since the times and leads of a long hindcast make too large a table.
    for needed in np.array_split(times, 1 + len(times) * len(offsets) // 2**22):
        frames.require(np.unique(needed[:, None] + offsets))
    if init is None:
        log.info("Starting from %s, the last time that the data allows.", format_time(times[0]))
    return times
