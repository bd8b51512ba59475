"""The loop that calls the models."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import HOUR, epoch_seconds, format_time
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.base import Forecaster
from weatherzoo.forecasting.batches import ForecastBatch
from weatherzoo.forecasting.hierarchy import Call
from weatherzoo.forecasting.inputs import Inputs
from weatherzoo.forecasting.members import Members
from weatherzoo.forecasting.model_set import summed_channels, written_task
from weatherzoo.forecasting.plan import RolloutPlan
from weatherzoo.forecasting.starts import Start


class NonFiniteError(WeatherZooError):
    """A model gave NaN or infinity."""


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

    states = {lead: inputs.state(batch, start.states.pop(lead)) for lead in plan.initial}
    members.perturb(states, batch)
    for intervention in rollout.interventions:
        intervention.at_start([*states.values()])
    yield Step(0, states[0], states[0] - states[0] if deviation else None)  # 0, or NaN in a gap
    total: Tensor | None = None
    for turn, call in enumerate(plan.calls):
        if len(call.inputs) == 1 and last_use[call.inputs[0]] == turn:
            frames = states[call.inputs[0]][:, None].contiguous()  # no copy, and no later use
        else:
            frames = torch.stack([states[lead] for lead in call.inputs], 1)
        states = {lead: one for lead, one in states.items() if last_use.get(lead, turn) > turn}
        state, std = steppers[call.model](call, frames, deviation)
        del frames
        if call.adds:
            total = state[:, summed] if total is None else total + state[:, summed]
        if not call.advances:
            continue
        if total is not None and call.lead in written:
            state[:, summed], total = total, None  # these are never read, so no later step changes
        hours = call.lead - call.inputs[-1]
        for intervention in rollout.interventions:
            state = intervention.after_step(state, batch, call.lead, hours)
            std = None if std is None else intervention.deviation_after(std, hours)
        states[call.lead] = state
        yield Step(call.lead, state, std)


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
        gaps = {one: points for one, points in model.mask.items() if one in model.task.channels}
        self.masked = channel_index(model.task.channels, list(gaps), model.device)
        self.gaps = torch.from_numpy(np.array([*gaps.values()])).to(model.device) if gaps else None

    def __call__(self, call: Call, frames: Tensor, deviation: bool) -> tuple[Tensor, Tensor | None]:
        model = self.model
        frames = frames[:, :, self.to_model].to(model.device)
        time = torch.from_numpy(epoch_seconds(self.batch.each_time + call.inputs[-1] * HOUR))
        given = frames, time, self._forcing(call), self.members.noise(model, self.batch, call.lead)
        with model.evaluating():
            state, std = model.with_deviation(*given) if deviation else (model(*given), None)
        self._check_finite(state, call.lead)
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

    def _check_finite(self, state: Tensor, lead: int) -> None:
        # NaN and infinity show in a map's sum, which needs no mask as large as the state.
        finite = state.sum((2, 3)).isfinite()
        if self.gaps is not None:
            finite[:, self.masked] = (state[:, self.masked].isfinite() | self.gaps).all(3).all(2)
        if len(faults := np.argwhere(~finite.cpu().numpy())):
            sample, channel = faults[0]
            others = (faults[:, 0] == sample).sum() - 1
            raise NonFiniteError(
                f"The forecast from {format_time(self.batch.each_time[sample])} turned non-finite "
                f"at a lead of {lead} h, in {self.model.task.names[channel]}"
                f"{f' and {others} more' if others else ''}."
            )


def channel_index(have: list[Channel], want: list[Channel], device: torch.device) -> slice | Tensor:
    """The index that picks `want` out of `have`. Where they agree, it makes no copy."""
    if have == want:
        return slice(None)
    return torch.tensor([have.index(channel) for channel in want], dtype=torch.int64).to(device)
