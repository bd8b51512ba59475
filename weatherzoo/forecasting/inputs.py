"""What a rollout takes from the data: initial states, forcings, and the states to nudge to."""

import logging
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from weatherzoo.arguments import Names, Source, as_list, as_words
from weatherzoo.data.assembly.era5 import assemble
from weatherzoo.data.assembly.runs import assemble_forecast, gather_forecast, is_forecast, run_of
from weatherzoo.data.forcings import Forcings, Held, is_solar
from weatherzoo.data.frames import Frames, variables_of
from weatherzoo.data.provenance import Provenance
from weatherzoo.data.readers.gather import Contents, gather_apart, with_own_output, with_sets_named
from weatherzoo.data.readers.sources import DataFile
from weatherzoo.data.readers.stored import StoredField
from weatherzoo.data.summary import describe_origin, describe_times
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import by_variable
from weatherzoo.domain.times import HOUR, LEAD, format_time, parse_times
from weatherzoo.domain.variables import long_name, short_name
from weatherzoo.errors import Problems, WeatherZooError
from weatherzoo.forecaster.base import Forecaster
from weatherzoo.forecasting.batches import MAX_BATCH, ForecastBatch
from weatherzoo.forecasting.hierarchy import StepPlan
from weatherzoo.forecasting.model_set import ModelSet
from weatherzoo.forecasting.options import Options, When
from weatherzoo.migrations import lift_result

log = logging.getLogger(__name__)


class Inputs:
    """Opens a rollout's data, and reads its initial states, forcings and later states from it.

    Tensors are (batch, channel, latitude, longitude), on the models' device. Members that share
    their data are copied on the device, so each value is sent there once.
    """

    def __init__(self, sources: Sequence[Source], models: ModelSet, options: Options) -> None:
        self.models = models
        first, problems = models.first, Problems()
        data, outer, is_beside = _open(sources, models, options)
        self.data = data
        self.outer = None if outer is None else OuterData(outer, first)
        self._is_rim_unnamed = is_beside
        # The parts of the grid that `data` gives at every step.
        self._later_parts = ["the rim"] if options.takes_rim and outer is None else []
        if options.nudge is not None:
            self._later_parts.append("the nudged box")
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

    def choose_times(self, init: When | None, plan: StepPlan) -> np.ndarray:
        """Return the initial times in `init`, or else the last possible one.

        Data that lacks a state or a forcing that these forecasts would read is refused.
        """
        later = _state_leads(plan) if self._later_parts else []
        times = initial_times(self.frames, init, plan.initial + later)
        if self.outer is not None:
            first_step = times + _state_leads(plan)[0] * HOUR
            if self._is_rim_unnamed and self.frames.covers(first_step).any():
                raise WeatherZooError(
                    f"The rim could come from the data's later times, or from the forecast in "
                    f"{describe_origin(self.outer.data)}. Name its source with --boundary-from."
                )
            self.outer.choose_runs(times, _state_leads(plan))
        for model, leads in self._forcing_leads(plan):
            for time in times:
                self.forcings[model].require(time + np.array(leads) * HOUR, self._held(time))
        return times

    @property
    def datasets(self) -> list[xr.Dataset]:
        """The data and, if there is one, the rim's source."""
        return [self.data] if self.outer is None else [self.data, self.outer.data]

    def future_inputs(self, times: np.ndarray) -> tuple[str, ...]:
        """Name what is read from after these initial times, which no real forecast could know."""
        forcings = (channel for model in self.models.all for channel in model.task.forcing)
        names = by_variable(channel for channel in forcings if not is_solar(channel))
        read = [name for name in names if name not in self.persisted]
        if Provenance.read(self.data.attrs).has_seen_later(times):
            read.append("assimilated observations")
        if self.outer is not None and LEAD not in self.outer.data.dims:
            read.append("the rim")
        return (*read, *self._later_parts)

    def state(self, batch: ForecastBatch, states: list[np.ndarray]) -> Tensor:
        """Stack a batch's initial states at one lead into a new tensor, which may be changed."""
        values = states[0][None] if len(states) == 1 else np.stack(states)
        return send(values, batch, self.models.first.device, copy=len(states) == 1)

    def forcing(self, model: Forecaster, batch: ForecastBatch, lead: int) -> Tensor:
        """Read a model's forcings for a batch at `lead` hours, onto the model's device."""
        return send(self._read_forcing(model, batch, lead), batch, model.device)

    def read_states(self, times: np.ndarray, member: int | None) -> np.ndarray:
        """Read and check initial states, as (time, channel, latitude, longitude)."""
        states = self.frames.read(times, member)
        self.models.first.check_state(states)
        return states

    def check_later(self, batch: ForecastBatch, plan: StepPlan) -> int:
        """Read and check all of a batch's forcings and nudging data, and return their checksum.

        They are read again at each step, since keeping them would make memory grow with the lead.
        """
        checksum = 0
        for lead in _state_leads(plan):
            if self._later_parts:
                checksum = zlib.crc32(self.read_later(batch, lead).data, checksum)
            if self.outer is not None:
                checksum = zlib.crc32(self.read_rim(batch, lead).data, checksum)
        for model, leads in self._forcing_leads(plan):
            for lead in leads:
                checksum = zlib.crc32(self._read_forcing(model, batch, lead).data, checksum)
        return checksum

    def _forcing_leads(self, plan: StepPlan) -> Iterator[tuple[Forecaster, list[int]]]:
        """Yield each model that has forcings, with the leads at which its calls read them."""
        for index, group in enumerate(self.models.by_step):
            calls = [call for call in plan.calls if call.model == index]
            leads = sorted({lead for call in calls for lead in (*call.inputs, call.lead)})
            for model in group:
                if leads and model in self.forcings:
                    yield model, leads

    def read_later(self, batch: ForecastBatch, lead: int) -> np.ndarray:
        """Read the data's states at `lead` hours after a batch's initial times.

        There is one state for each initial time or, if the data has members, for each forecast.
        """
        times = batch.times + lead * HOUR
        return self._joined([self.frames.read(times, member) for member in self.members_of(batch)])

    def read_rim(self, batch: ForecastBatch, lead: int) -> np.ndarray:
        """Read the states from which the rim is taken, in the shape that `read_later` gives."""
        outer = self.outer
        if outer is None:
            return self.read_later(batch, lead)
        return self._joined(
            [outer.read(batch.times, lead, member) for member in self.members_of(batch)]
        )

    def _joined(self, by_member: list[np.ndarray]) -> np.ndarray:
        """Join each member's states in the order of a batch, and check them."""
        states = by_member[0]
        if len(by_member) > 1:
            states = np.stack(by_member, 1).reshape(-1, *states.shape[1:])
        self.models.first.check_state(states)
        return states

    def _read_forcing(self, model: Forecaster, batch: ForecastBatch, lead: int) -> np.ndarray:
        """Read and check a model's forcings at `lead` hours after a batch's initial times."""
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
        """List the members of the data that a batch reads: `[None]` if the data has no members."""
        return [None] if self.frames.members is None else batch.numbers

    def _held(self, time: np.datetime64) -> Held:
        """Map each forcing that persists to the initial time whose values it keeps."""
        return dict.fromkeys(self.persisted, time)


class OuterData:
    """The forecast or the analyses from which a regional model takes its rim."""

    def __init__(self, data: xr.Dataset, model: Forecaster) -> None:
        self.data, self._model = data, model
        self._runs: dict[np.datetime64, int] = {}  # the run for each regional initial time
        self._frames = lru_cache(maxsize=2 * MAX_BATCH)(self._open)

    def choose_runs(self, times: np.ndarray, leads: Sequence[int]) -> None:
        """Choose the latest run at or before each initial time, of those that last long enough."""
        for time in times:
            known = np.searchsorted(self.data.time.values, time, "right")
            valid = time + np.array(leads) * HOUR
            runs: Iterable[int] = [0]
            if LEAD in self.data.dims:
                ends = self.data.time.values[:known] + self.data[LEAD].values[-1]
                runs = np.flatnonzero(ends >= valid[-1])[::-1].tolist()
            whole = (run for run in runs if self._frames(run).covers(valid).all())
            if (run := next(whole, None)) is None:
                raise WeatherZooError(
                    f"The forecast from {format_time(time)} needs its rim at "
                    f"{describe_times(valid)}, but {describe_origin(self.data)} has "
                    f"{self._describe()}. Shorten --lead, or give more with --boundary-from."
                )
            self._runs[time] = run

    def _describe(self) -> str:
        """Say which times, or which runs, the source holds."""
        times = describe_times(self.data.time.values)
        if LEAD not in self.data.dims:
            return times
        return f"runs of {self.data[LEAD].values[-1] / HOUR:g} h from {times}"

    def read(self, times: np.ndarray, lead: int, member: int | None) -> np.ndarray:
        """Read (time, channel, latitude, longitude) at `lead` hours after each initial time."""
        states = [self._frames(self._runs[time]).read(time + lead * HOUR, member) for time in times]
        return np.concatenate(states)

    def _open(self, run: int) -> Frames:
        """Make a reader for one run of the forecast, or for the analyses."""
        data, model = run_of(self.data, run) if LEAD in self.data.dims else self.data, self._model
        return Frames(data, model.task, model.grid, diagnostics=False, mask=model.mask)


def send(
    values: np.ndarray, batch: ForecastBatch, device: torch.device, copy: bool = False
) -> Tensor:
    """Move a batch's values to the device, and repeat them there for members that share them."""
    tensor, copies = torch.from_numpy(values).to(device, copy=copy), batch.size // len(values)
    return tensor if copies == 1 else tensor.repeat_interleave(copies, 0)


def _persisted(names: Names | None, models: ModelSet) -> list[str]:
    """Return the long names of the forcings in `persist`, and refuse a name that is no forcing."""
    forcings = sorted({channel.variable for model in models.all for channel in model.task.forcing})
    if unknown := [f"'{word}'" for word in as_words(names) if long_name(word) not in forcings]:
        have = f"has only {', '.join(map(short_name, forcings))}" if forcings else "has none"
        raise WeatherZooError(
            f"--persist takes a forcing, not {', '.join(unknown)}. The model {have}."
        )
    return sorted(set(map(long_name, as_words(names))))


def _open(
    sources: Sequence[Source], models: ModelSet, options: Options
) -> tuple[xr.Dataset, xr.Dataset | None, bool]:
    """Open the data, and the source of the rim unless that is the data's own later times.

    The third result says that the rim's source was not named, but lay beside the data.
    """
    grid = models.first.grid
    needed = [name for model in models.all for name in variables_of(model.task)]
    target = grid if options.regrid else None
    data, own = gather_apart(sources)
    beside = None
    if options.boundary and options.boundary_from is None:
        data, own, beside = _without_outer_forecast(data, own, grid)
    start = with_own_output(data, own)
    opened = assemble(start, target, needed)
    if options.boundary_from is not None:
        outer = gather_forecast(as_list(options.boundary_from))
    elif beside is not None:
        outer = beside
    elif options.boundary and is_forecast(start.fields):
        outer = start  # a forecast that is given alone is both the initial state and the rim
    else:
        return opened, None, False
    if not is_forecast(outer.fields):
        return opened, assemble(outer, target, needed), False
    forecast = lift_result(assemble_forecast(outer, target, needed), "The rim's forecast")
    return opened, forecast, beside is not None


def _without_outer_forecast(
    data: Contents, own: list[tuple[DataFile, Contents]], grid: Grid
) -> tuple[Contents, list[tuple[DataFile, Contents]], Contents | None]:
    """Take out a forecast on another grid than the model's, if one lies beside other data.

    It is the rim where the data ends at the initial time, since then nothing else could be.
    """

    def elsewhere(contents: Contents) -> list[StoredField]:
        dated = (field for field in contents.fields if field.starts is not None)
        return [field for field in dated if not field.grid.matches(grid)]

    foreign = elsewhere(data) if is_forecast(elsewhere(data)) else []
    outer, rest, others = data.only(foreign) if foreign else Contents(), data.without(foreign), []
    for file, contents in with_sets_named(own):
        if file.named and elsewhere(contents):
            outer.extend(contents)
        else:
            others.append((file, contents))
    has_start = rest.changing or any(file.named and contents.changing for file, contents in others)
    return (rest, others, outer) if outer.fields and has_start else (data, own, None)


def _state_leads(plan: StepPlan) -> list[int]:
    """List the leads at which a step gives a new state."""
    return [call.lead for call in plan.calls if call.advances]


def _possible_times(frames: Frames, leads: Sequence[int]) -> np.ndarray:
    """Return the initial times for which the data holds a state at each of `leads`, in hours."""
    times = frames.times
    for lead in leads:
        times = times[np.isin(times + lead * HOUR, frames.times)]
    return times


def initial_times(frames: Frames, init: When | None, leads: Sequence[int]) -> np.ndarray:
    """Return the times in `init`, or else the last possible one.

    Data that lacks the state at any of `leads`, in hours from an initial time, is refused.
    """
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
