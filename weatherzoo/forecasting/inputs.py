"""What a rollout takes from the data: initial states, forcings, and the states to nudge to."""

import logging
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from weatherzoo.arguments import Names, Source, as_words
from weatherzoo.data.assembly.annotations import WINDOWS
from weatherzoo.data.assembly.era5 import assemble
from weatherzoo.data.assembly.runs import assemble_forecast, is_forecast, run_of
from weatherzoo.data.forcings import Forcings, Held, is_solar
from weatherzoo.data.frames import Frames, variables_of
from weatherzoo.data.readers.gather import Contents, gather_apart, with_own_output, with_sets_named
from weatherzoo.data.readers.stored import StoredField
from weatherzoo.data.summary import describe_origin
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import by_variable
from weatherzoo.domain.times import HOUR, LEAD, format_time, parse_times
from weatherzoo.domain.variables import long_name, quantity, short_name
from weatherzoo.errors import Problems, WeatherZooError
from weatherzoo.forecaster.base import Forecaster
from weatherzoo.forecasting.batches import MAX_BATCH, ForecastBatch
from weatherzoo.forecasting.hierarchy import StepPlan
from weatherzoo.forecasting.model_set import ModelSet
from weatherzoo.forecasting.options import Options, When
from weatherzoo.migrations import lift_result

log = logging.getLogger(__name__)


class Inputs:
    """Tensors are (batch, channel, latitude, longitude), on the models' device.

    Members that share their data are copied on the device, so each value is sent there once.
    """

    def __init__(self, sources: Sequence[Source], models: ModelSet, options: Options) -> None:
        self.models = models
        # The parts of the grid that the data gives at every step.
        self._nudged = ["the rim"] * options.boundary + ["the nudged box"] * (
            options.nudge is not None
        )
        self._has_seen_later = False
        first, problems = models.first, Problems()
        self.data, outer = data, _ = _open(sources, models, options)
        self.outer = None if outer is None else OuterData(outer, first)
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
        """The initial times, or else the last possible one. All that is needed must be there."""
        if self.outer is not None:
            times = initial_times(self.frames, init, plan.initial)
            if not self.outer.choose_runs(times, self._nudged_leads(plan)):
                log.warning(
                    "%s lacks some of the rim's times, and is left out.",
                    describe_origin(self.outer.data),
                )
                self.outer = None
        if self.outer is None:
            times = initial_times(self.frames, init, plan.initial + self._nudged_leads(plan))
        for model, leads in self._forcing_leads(plan):
            for time in times:
                self.forcings[model].require(time + np.array(leads) * HOUR, self._held(time))
        self._has_seen_later = _lie_within_windows(times, self.data)
        return times

    @property
    def from_future(self) -> list[str]:
        """What is read from after the initial time, which no real forecast could know."""
        forcings = (one for model in self.models.all for one in model.task.forcing)
        names = by_variable(one for one in forcings if not is_solar(one))
        read = [name for name in names if name not in self.persisted]
        read += ["assimilated observations"] * self._has_seen_later
        if self.outer is None or LEAD not in self.outer.data.dims:
            return read + self._nudged
        inherited = str(self.outer.data.attrs.get("future_inputs", "")).split(", ")
        return [*dict.fromkeys(filter(None, read + inherited))]

    @property
    def later_source(self) -> str:
        """Where a rim or a nudged box comes from, in words."""
        return "the data" if self.outer is None else describe_origin(self.outer.data)

    @property
    def trained_on(self) -> list[str]:
        """The periods whose weather the models have seen, or the model that made the rim."""
        outer = {} if self.outer is None else self.outer.data.attrs
        return sorted({*self.models.trained_on, *as_words(str(outer.get("trained_on", "")))})

    def _nudged_leads(self, plan: StepPlan) -> list[int]:
        return [call.lead for call in plan.calls if call.advances and self._nudged]

    def state(self, batch: ForecastBatch, states: list[np.ndarray]) -> Tensor:
        """A start's states at one lead, in a tensor of their own."""
        values = states[0][None] if len(states) == 1 else np.stack(states)
        return send(values, batch, self.models.first.device, copy=len(states) == 1)

    def forcing(self, model: Forecaster, batch: ForecastBatch, lead: int) -> Tensor:
        return send(self._read_forcing(model, batch, lead), batch, model.device)

    def read_states(self, times: np.ndarray, member: int | None) -> np.ndarray:
        """Checked initial states: (time, channel, latitude, longitude)."""
        states = self.frames.read(times, member)
        self.models.first.check_state(states)
        return states

    def check_later(self, batch: ForecastBatch, plan: StepPlan) -> int:
        """Refuse bad forcings or nudging data before the batch runs. Returns their checksum.

        They are read again at each step, since keeping them would make memory grow with the lead.
        """
        checksum = 0
        for lead in self._nudged_leads(plan):
            checksum = zlib.crc32(self.read_later(batch, lead).data, checksum)
        for model, leads in self._forcing_leads(plan):
            for lead in leads:
                checksum = zlib.crc32(self._read_forcing(model, batch, lead).data, checksum)
        return checksum

    def _forcing_leads(self, plan: StepPlan) -> Iterator[tuple[Forecaster, list[int]]]:
        for index, group in enumerate(self.models.by_step):
            calls = [call for call in plan.calls if call.model == index]
            leads = sorted({lead for call in calls for lead in (*call.inputs, call.lead)})
            yield from ((model, leads) for model in group if leads and model in self.forcings)

    def read_later(self, batch: ForecastBatch, lead: int) -> np.ndarray:
        """The checked state of each initial time, or of each forecast if the data has members."""
        if self.outer is not None:
            each = [self.outer.read(batch.times, lead, member) for member in self.members_of(batch)]
        else:
            times = batch.times + lead * HOUR
            each = [self.frames.read(times, member) for member in self.members_of(batch)]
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


class OuterData:
    """The forecast, or the analyses on another grid, from which a regional model takes its rim."""

    def __init__(self, data: xr.Dataset, model: Forecaster) -> None:
        self.data, self._model = data, model
        self._runs: dict[np.datetime64, int] = {}  # by the regional forecast's initial time
        self._frames = lru_cache(maxsize=2 * MAX_BATCH)(self._open)

    def choose_runs(self, times: np.ndarray, leads: Sequence[int]) -> bool:
        """For each initial time, the newest run that was known then and lasts long enough."""
        for time in times:
            known = np.searchsorted(self.data.time.values, time, "right")
            valid = time + np.array(leads) * HOUR
            runs: Iterable[int] = [0]
            if LEAD in self.data.dims:
                ends = self.data.time.values[:known] + self.data[LEAD].values[-1]
                runs = np.flatnonzero(ends >= valid[-1])[::-1].tolist()
            whole = (run for run in runs if self._frames(run).covers(valid).all())
            if (run := next(whole, None)) is None:
                return False
            self._runs[time] = run
        return True

    def read(self, times: np.ndarray, lead: int, member: int | None) -> np.ndarray:
        """(time, channel, latitude, longitude), at `lead` hours after each initial time."""
        each = [self._frames(self._runs[time]).read(time + lead * HOUR, member) for time in times]
        return np.concatenate(each)

    def _open(self, run: int) -> Frames:
        data, model = run_of(self.data, run) if LEAD in self.data.dims else self.data, self._model
        return Frames(data, model.task, model.grid, diagnostics=False, mask=model.mask)


def send(
    values: np.ndarray, batch: ForecastBatch, device: torch.device, copy: bool = False
) -> Tensor:
    """To the device, where members that share their data get their copies."""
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
    """The data and, for the rim, what lies beside it on another grid than the model's."""
    grid = models.first.grid
    needed = [name for model in models.all for name in variables_of(model.task)]
    target = grid if options.regrid else None
    data, own = gather_apart(sources)
    if not options.boundary:
        return assemble(with_own_output(data, own), target, needed), None
    names = {quantity(one.variable) for one in models.first.task.prognostic}
    # A forecast of ours on the model's own grid is an earlier result, and no rim.
    ours = {
        file: contents
        for file, contents in with_sets_named(own)
        if file.named and any(one.starts is not None for one in _elsewhere(contents, grid))
    }
    others = [(file, contents) for file, contents in own if file not in ours]
    taken = [] if ours else _outer_fields(data, grid, names)
    rest, outer = data.without(taken), data.only(taken) if taken else Contents()
    for contents in ours.values():
        outer.extend(contents)
    if rest.changing or any(file.named and contents.changing for file, contents in others):
        start = with_own_output(rest, others)
    else:  # a forecast that is given alone is the initial state too
        start = with_own_output(data, own)
        outer = start if is_forecast(start.fields) else Contents()
    opened = assemble(start, target, needed)
    if not is_forecast(outer.fields):
        return opened, assemble(outer, target, needed) if taken else None
    return opened, lift_result(assemble_forecast(outer, target, needed), "The outer forecast")


def _elsewhere(contents: Contents, grid: Grid) -> list[StoredField]:
    return [one for one in contents.fields if "time" in one.labels and not one.grid.matches(grid)]


def _outer_fields(data: Contents, grid: Grid, names: set[str]) -> list[StoredField]:
    """The forecast on another grid or, if the state's `names` are on both grids, the analyses."""
    elsewhere = _elsewhere(data, grid)
    ahead = [one for one in elsewhere if one.has_leads and quantity(one.name) in names]
    if is_forecast(ahead):  # its step 0 may be a file of its own
        return [
            one for one in elsewhere if one.starts is not None and one.grid.matches(ahead[0].grid)
        ]
    near = data.only([one for one in data.fields if one.grid.matches(grid)]).changing
    return elsewhere if names <= near & data.only(elsewhere).changing else []


def _lie_within_windows(times: np.ndarray, data: xr.Dataset) -> bool:
    """4D-Var fits a state to all its window's observations, so only the last has seen no later."""
    if WINDOWS not in data.attrs:
        return False
    ends = parse_times(data.attrs[WINDOWS])[1:]
    return bool((~np.isin(times, ends) & (times < ends[-1])).any())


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
