"""The loop that calls the models."""

from collections.abc import Callable, Iterator, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import HOUR, epoch_seconds, format_time
from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.forecaster.torch_forecaster import Forecaster, TorchForecaster
from weatherzoo.forecasting.schedule import Schedule


class NonFiniteError(WeatherZooError):
    """A model gave NaN or infinity."""


def check_team(models: Sequence[Forecaster]) -> None:
    """Refuse models that cannot hand their states to each other."""
    if not models:
        raise WeatherZooError("A rollout needs a model.")
    first, problems = models[0], []
    steps = [model.task.step_hours for model in models]
    if len(set(steps)) < len(steps):
        problems.append(f"Their steps must differ, but are {', '.join(map(str, steps))} h.")
    for number, model in enumerate(models[1:], 2):
        if odd := set(first.task.channels) ^ set(model.task.channels):
            names = ", ".join(sorted(map(str, odd)))
            problems.append(f"Only one of models 1 and {number} forecasts {names}.")
        if not model.grid.matches(first.grid):
            problems.append(f"Model 1 is on {first.grid}, but model {number} on {model.grid}.")
    refuse("These models cannot roll out together", problems)


def check_deviation(models: Sequence[Forecaster]) -> None:
    for model in models:
        if not (isinstance(model, TorchForecaster) and model.card.model.log_variance):
            raise WeatherZooError(
                f"The model ({model.description}) gives no standard deviation. --deviation needs "
                "a checkpoint that was trained with model.log_variance=true, and not an ONNX file."
            )


def channel_order(have: list[Channel], want: list[Channel]) -> slice | list[int]:
    """The index that turns one order of channels into another, without a copy where they agree."""
    return slice(None) if have == want else [have.index(channel) for channel in want]


@torch.inference_mode()
def march(
    models: Sequence[Forecaster],
    schedule: Schedule,
    times: np.ndarray,
    initial: Callable[[int], Tensor],
    constrain: Callable[[int, Tensor], Tensor] | None = None,
    deviation: bool = False,
) -> Iterator[tuple[int, Tensor, Tensor | None]]:
    """Yield the lead, state and deviation at 0 and after each call. Only needed states are kept.

    A state is (batch, channel, latitude, longitude), with the first model's order of channels.
    `times` holds the batch's initial times, and `initial` gives its state at a lead up to 0.
    """
    channels = models[0].task.channels
    inward = [channel_order(channels, model.task.channels) for model in models]
    outward = [channel_order(model.task.channels, channels) for model in models]
    last_use = {lead: call for call in schedule.calls for lead in call.inputs}
    states = {lead: initial(lead) for lead in schedule.initial}
    yield 0, states[0], torch.zeros_like(states[0]) if deviation else None
    for call in schedule.calls:
        model = models[call.model]
        frames = torch.stack([states[lead].to(model.device) for lead in call.inputs], 1)
        states = {lead: one for lead, one in states.items() if last_use.get(lead, call) > call}
        newest = torch.as_tensor(epoch_seconds(times + call.inputs[-1] * HOUR), device=model.device)
        frames, order, std = frames[:, :, inward[call.model]], outward[call.model], None
        if deviation:
            state, std = cast(TorchForecaster, model).with_deviation(frames, newest)
            state, std = state[:, order], std[:, order]
        else:
            state = model(frames, newest)[:, order]
        del frames
        _check_finite(state, channels, times, call.lead)
        states[call.lead] = state = constrain(call.lead, state) if constrain else state
        yield call.lead, state, std


def _check_finite(state: Tensor, channels: list[Channel], times: np.ndarray, lead: int) -> None:
    # The extremes pass NaN on, and need no mask of the state's size.
    finite = state.amin((2, 3)).isfinite() & state.amax((2, 3)).isfinite()
    if not finite.all():
        sample, channel = (~finite).nonzero()[0].tolist()
        others = int((~finite[sample]).sum()) - 1
        raise NonFiniteError(
            f"The forecast from {format_time(times[sample])} turned non-finite at a lead of "
            f"{lead} h, in {channels[channel]}{f' and {others} more' if others else ''}."
        )
