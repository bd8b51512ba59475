"""The loop that calls the models."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import HOUR, epoch_seconds
from weatherzoo.forecaster.base import Forecaster
from weatherzoo.forecasting.batches import ForecastBatch
from weatherzoo.forecasting.guard import StateGuard
from weatherzoo.forecasting.hierarchy import Call
from weatherzoo.forecasting.inputs import Inputs
from weatherzoo.forecasting.members import Members
from weatherzoo.forecasting.model_set import summed_channels, written_task
from weatherzoo.forecasting.plan import RolloutPlan
from weatherzoo.forecasting.starts import Start


class Step(NamedTuple):
    """A batch's state at one lead, in hours, with its predicted standard deviation if asked for.

    The tensors are (batch, channel, latitude, longitude), with the first model's channels and on
    its device. The next step may change them in place.
    """

    lead: int
    state: Tensor
    deviation: Tensor | None


# On a generator, this mode holds only while it runs, and not in the caller between steps.
@torch.inference_mode()
def autoregress(rollout: RolloutPlan, start: Start) -> Iterator[Step]:
    """Run one batch's forecast, and yield its state at lead 0 and after each step.

    Only the states that a later call needs are kept. At a lead that is written, an accumulation is
    the sum since the previous written lead.
    """
    plan, inputs, members, batch = rollout.steps, rollout.inputs, rollout.members, start.batch
    deviation = rollout.options.deviation
    models, written = inputs.models.of_member(batch.member_span.start), set(plan.leads)
    steppers = [_Stepper(model, inputs, members, batch, plan.interval) for model in models]
    task, device = inputs.models.first.task, inputs.models.first.device
    summed = channel_index(task.channels, list(summed_channels(task, plan.interval)), device)
    last_use = {
        lead: call_index for call_index, call in enumerate(plan.calls) for lead in call.inputs
    }
    jumps = {(lead, call.model) for call in plan.calls for lead in call.jumps}
    guard = StateGuard(inputs.models.first, batch, rollout.options.allow_unphysical)

    states = {lead: inputs.state(batch, start.states.pop(lead)) for lead in plan.initial}
    members.perturb(states, batch)
    for intervention in rollout.interventions:
        intervention.at_start([*states.values()])
    # The initial state's deviation is 0, and NaN at masked points.
    yield Step(0, states[0], states[0] - states[0] if deviation else None)
    own_states: dict[tuple[int, int], Tensor] = {}  # a model's own state at each of its jumps
    total: Tensor | None = None
    for call_index, call in enumerate(plan.calls):
        frames = _frames(call, states, own_states, is_last=last_use[call.inputs[0]] == call_index)
        states = {
            lead: kept
            for lead, kept in states.items()
            if last_use.get(lead, call_index) > call_index
        }
        own_states = {
            key: kept for key, kept in own_states.items() if last_use[key[0]] > call_index
        }
        state, std = steppers[call.model](call, frames, deviation)
        del frames
        is_kept = call.advances or (call.lead, call.model) in jumps
        interventions = rollout.interventions if is_kept else []
        guard.check(state, call.lead, limits=not interventions)
        if call.adds:
            total = state[:, summed] if total is None else total + state[:, summed]
        if total is not None and call.advances and call.lead in written:
            state[:, summed], total = total, None  # no model reads a diagnostic
        hours = call.lead - call.inputs[-1]
        for intervention in interventions:
            state = intervention.after_step(state, batch, call.lead, hours)
            std = None if std is None else intervention.deviation_after(std, hours)
        if interventions:
            guard.check(state, call.lead)
        if call.advances:
            states[call.lead] = state
            yield Step(call.lead, state, std)
        elif is_kept:
            own_states[call.lead, call.model] = state


def _frames(
    call: Call, states: dict[int, Tensor], own_states: dict[tuple[int, int], Tensor], is_last: bool
) -> Tensor:
    """Stack a call's input frames: (batch, frames, channel, latitude, longitude).

    `is_last` says that no later call reads the oldest of them, which then need not be copied.
    """
    if len(call.inputs) == 1 and is_last:
        return states[call.inputs[0]][:, None].contiguous()
    frames = torch.stack([states[lead] for lead in call.inputs], 1)
    for lead in call.jumps:
        jump = states[lead] - own_states[lead, call.model]
        frames[:, : call.inputs.index(lead)] += jump[:, None]
    return frames


class _Stepper:
    """Calls one model for one batch, with its forcings and noise.

    States come and go in the first model's order of channels, and on the first model's device.
    """

    def __init__(
        self, model: Forecaster, inputs: Inputs, members: Members, batch: ForecastBatch, hours: int
    ) -> None:
        self.model, self.inputs, self.members, self.batch = model, inputs, members, batch
        first = inputs.models.first
        shared = written_task(first.task, hours).channels
        own = written_task(model.task, hours).channels
        self.home = first.device
        self.to_model = channel_index(shared, own, self.home)
        self.from_model = channel_index(own, shared, self.home)
        self.forcings: dict[int, Tensor] = {}

    def __call__(self, call: Call, frames: Tensor, deviation: bool) -> tuple[Tensor, Tensor | None]:
        """Take one step from `frames`, and return the new state and any predicted deviation."""
        model = self.model
        frames = frames[:, :, self.to_model].to(model.device)
        time = torch.from_numpy(epoch_seconds(self.batch.each_time + call.inputs[-1] * HOUR))
        given = frames, time, self._forcing(call), self.members.noise(model, self.batch, call.lead)
        with model.evaluating():
            state, std = model.with_deviation(*given) if deviation else (model(*given), None)
        std = None if std is None else std.to(self.home)[:, self.from_model]
        return state.to(self.home)[:, self.from_model], std

    def _forcing(self, call: Call) -> Tensor | None:
        """Stack the forcings at a call's input times and its target time.

        Those that the previous call used are not read again.
        """
        if not self.model.task.forcing:
            return None
        known, model = self.forcings, self.model
        self.forcings = {
            lead: known[lead] if lead in known else self.inputs.forcing(model, self.batch, lead)
            for lead in (*call.inputs, call.lead)
        }
        return torch.stack(list(self.forcings.values()), 1)


def channel_index(have: list[Channel], want: list[Channel], device: torch.device) -> slice | Tensor:
    """Return the index that picks the channels `want` out of `have`.

    If the two lists are equal, it is a slice, so that indexing makes no copy.
    """
    if have == want:
        return slice(None)
    return torch.tensor([have.index(channel) for channel in want], dtype=torch.int64).to(device)
