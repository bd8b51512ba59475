"""One forecast by the parent and one by the adapted model, and how far they lie apart."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from weatherzoo.domain.task import Channel
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.training.adapting.maps import move_maps

Maps = dict[Channel, Tensor]


@dataclass(frozen=True)
class FirstForecast:
    """The data and the initial time of the forecasts, and where they are made."""

    data: xr.Dataset
    time: np.datetime64
    device: torch.device

    def prepare(self, model: TorchForecaster, steps: int = 1) -> tuple[Maps, Callable[[], Maps]]:
        """The initial state, and a function that forecasts with the weights as they are then."""
        task, data = model.task, self.data.isel(number=0, missing_dims="ignore")
        state, time = model.inputs(data, self.time, regrid=True)
        forcing = model.forcing(data, time, steps, regrid=True) if task.forcing else None

        def forecast() -> Maps:
            there = model if model.device == self.device else copy.deepcopy(model).to(self.device)
            given = None if forcing is None else forcing.to(self.device)
            with there.evaluating():
                # With no noise, an ensemble that was made from the parent forecasts as it does.
                shape = model.noise_shape
                noise = torch.zeros(1, steps, *shape, device=self.device) if shape else None
                *_, last = there.unroll(state.to(self.device), time, steps, given, noise)
            return dict(zip(task.channels, last[0].cpu(), strict=True))

        start = dict(zip(task.channels, state[0, -1].cpu(), strict=True))
        for channel in task.diagnostic:
            start[channel] = model.mean[task.channels.index(channel)].cpu().expand(model.grid.shape)
        return start, forecast


def compare(
    parent: TorchForecaster, child: TorchForecaster, first: FirstForecast
) -> dict[Channel, float]:
    """How far the forecast of each known channel moved, as a share of the parent's change."""
    steps, rest = divmod(child.task.step_hours, parent.task.step_hours)
    if rest:
        raise WeatherZooError("No number of the parent's steps makes one of the new model's.")
    known = [channel for channel in child.task.channels if channel in parent.task.channels]
    if not known:
        raise WeatherZooError("The two models have no channel in common.")
    start, forecast = first.prepare(parent, steps)
    start, before = (
        {one: move_maps(fields[one], parent.grid, child.grid, one.variable) for one in known}
        for fields in (start, forecast())
    )
    return shares_of_change(start, before, first.prepare(child)[1](), child.grid.area_weights())


def shares_of_change(
    start: Maps, before: Maps, after: Maps, area_weights: np.ndarray
) -> dict[Channel, float]:
    """For the channels of `before`: the RMS of after − before, over that of before − start."""
    weights = torch.from_numpy(area_weights)[:, None]

    def rms(values: Tensor) -> Tensor:
        return (weights * values.square()).nanmean().sqrt()

    return {
        one: float((rms(after[one] - before[one]) / rms(before[one] - start[one])).nan_to_num())
        for one in before
    }
