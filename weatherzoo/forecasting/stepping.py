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
    """Tensors are (batch, channel, latitude, longitude), with the first model's channels.

    They are on its device, and the next step may change them.
    """

    lead: int
    state: Tensor
    deviation: Tensor | None


# On a generator, this mode holds only while it runs, and not in the caller between steps.
@torch.inference_mode()
def autoregress(rollout: RolloutPlan, start: Start) -> Iterator[Step]:
    """Yield the state at lead 0 and after each step. Only states that are still needed are kept.

    At a lead that is written, an accumulation is the sum since the one before.
    """
    plan, inputs, members, batch = rollout.steps, rollout.inputs, rollout.members, start.batch
    deviation = rollout.options.deviation
    models, written = inputs.models.of_member(batch.member_span.start), set(plan.leads)
    steppers = [_Stepper(model, inputs, members, batch, plan.interval) for model in models]
    task, device = inputs.models.first.task, inputs.models.first.device
    summed = channel_index(task.channels, list(summed_channels(task, plan.interval)), device)
    last_use = {lead: turn for turn, call in enumerate(plan.calls) for lead in call.inputs}
    jumps = {(lead, call.model) for call in plan.calls for lead in call.jumps}
    guard = StateGuard(inputs.models.first, batch, rollout.options.allow_unphysical)

    states = {lead: inputs.state(batch, start.states.pop(lead)) for lead in plan.initial}
    members.perturb(states, batch)
    for intervention in rollout.interventions:
        intervention.at_start([*states.values()])
    yield Step(0, states[0], states[0] - states[0] if deviation else None)  # 0, or NaN in a gap
    own_states: dict[tuple[int, int], Tensor] = {}  # what a model itself gives at each of its jumps
    total: Tensor | None = None
    for turn, call in enumerate(plan.calls):
        frames = _frames(call, states, own_states, is_last=last_use[call.inputs[0]] == turn)
        states = {lead: kept for lead, kept in states.items() if last_use.get(lead, turn) > turn}
        own_states = {key: kept for key, kept in own_states.items() if last_use[key[0]] > turn}
        state, std = steppers[call.model](call, frames, deviation)
        del frames
        is_kept = call.advances or (call.lead, call.model) in jumps
        interventions = rollout.interventions if is_kept else []
        guard.check(state, call.lead, limits=not interventions)
        if call.adds:
            total = state[:, summed] if total is None else total + state[:, summed]
        if total is not None and call.advances and call.lead in written:
            state[:, summed], total = total, None  # these are never read, so no later step changes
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
    """One model's calls for one batch. States come and go in the first model's order and place."""

    def __init__(
        self, model: Forecaster, inputs: Inputs, members: Members, batch: ForecastBatch, hours: int
    ) -> None:
        self.model, self.inputs, self.members, self.batch = model, inputs, members, batch
        first = inputs.models.first
        shared, own = (written_task(one.task, hours).channels for one in (first, model))
        self.home = first.device
        self.to_model = channel_index(shared, own, self.home)
        self.from_model = channel_index(own, shared, self.home)
        self.forcings: dict[int, Tensor] = {}

    def __call__(self, call: Call, frames: Tensor, deviation: bool) -> tuple[Tensor, Tensor | None]:
        model = self.model
        frames = frames[:, :, self.to_model].to(model.device)
        time = torch.from_numpy(epoch_seconds(self.batch.each_time + call.inputs[-1] * HOUR))
        given = frames, time, self._forcing(call), self.members.noise(model, self.batch, call.lead)
        with model.evaluating():
            state, std = model.with_deviation(*given) if deviation else (model(*given), None)
        std = None if std is None else std.to(self.home)[:, self.from_model]
        return state.to(self.home)[:, self.from_model], std

    def _forcing(self, call: Call) -> Tensor | None:
        """At the input times and the target time. Those of the last call are not read again."""
        if not self.model.task.forcing:
            return None
        known, model = self.forcings, self.model
        self.forcings = {
            lead: known[lead] if lead in known else self.inputs.forcing(model, self.batch, lead)
            for lead in (*call.inputs, call.lead)
        }
        return torch.stack(list(self.forcings.values()), 1)


def channel_index(have: list[Channel], want: list[Channel], device: torch.device) -> slice | Tensor:
    """The index that picks `want` out of `have`. Where they agree, it makes no copy."""
    if have == want:
        return slice(None)
    return torch.tensor([have.index(channel) for channel in want], dtype=torch.int64).to(device)
