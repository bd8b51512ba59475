"""Measure how much adapting changed a model, by comparing one forecast with the parent's."""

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
    """The data, initial time and device of the forecast by which two models are compared."""

    data: xr.Dataset
    time: np.datetime64
    device: torch.device

    def prepare(self, model: TorchForecaster, steps: int = 1) -> tuple[Maps, Callable[[], Maps]]:
        """Read a model's inputs for this forecast of `steps` steps.

        Returns the initial state, and a function that makes the forecast with whatever weights the
        model has when it is called. Both give a map for each channel, in physical units. A
        diagnostic has no initial value, so its mean stands in.
        """
        task, data = model.task, self.data.isel(number=0, missing_dims="ignore")
        state, time = model.inputs(data, self.time, regrid=True)
        forcing = model.forcing(data, time, steps, regrid=True) if task.forcing else None

        def forecast() -> Maps:
            placed = model if model.device == self.device else copy.deepcopy(model).to(self.device)
            given = None if forcing is None else forcing.to(self.device)
            with placed.evaluating():
                # With no noise, an ensemble that was made from the parent forecasts as it does.
                shape = model.noise_shape
                noise = torch.zeros(1, steps, *shape, device=self.device) if shape else None
                *_, last = placed.unroll(state.to(self.device), time, steps, given, noise)
            return dict(zip(task.channels, last[0].cpu(), strict=True))

        start = dict(zip(task.channels, state[0, -1].cpu(), strict=True))
        for channel in task.diagnostic:
            start[channel] = model.mean[task.channels.index(channel)].cpu().expand(model.grid.shape)
        return start, forecast


def compare(
    parent: TorchForecaster, child: TorchForecaster, first: FirstForecast
) -> dict[Channel, float]:
    """Return how far the child's forecast is from the parent's, in each channel that both have.

    The distance is a share of the change that the parent forecasts. See `shares_of_change`.
    """
    steps, rest = divmod(child.task.step_hours, parent.task.step_hours)
    if rest:
        raise WeatherZooError("No number of the parent's steps makes one of the new model's.")
    known = [channel for channel in child.task.channels if channel in parent.task.channels]
    if not known:
        raise WeatherZooError("The two models have no channel in common.")
    start, forecast = first.prepare(parent, steps)
    start, before = (
        {
            channel: move_maps(fields[channel], parent.grid, child.grid, channel.variable)
            for channel in known
        }
        for fields in (start, forecast())
    )
    _, child_forecast = first.prepare(child)
    return shares_of_change(start, before, child_forecast(), child.grid.area_weights())


def shares_of_change(
    start: Maps, before: Maps, after: Maps, area_weights: np.ndarray
) -> dict[Channel, float]:
    """Return the area-weighted RMS(after − before) / RMS(before − start) of each channel.

    `start` is an initial state, and `before` and `after` are two forecasts from it.
    """
    weights = torch.from_numpy(area_weights)[:, None]

    def rms(values: Tensor) -> Tensor:
        return (weights * values.square()).nanmean().sqrt()

    shares = {}
    for channel, forecast in before.items():
        share = rms(after[channel] - forecast) / rms(forecast - start[channel])
        shares[channel] = float(share.nan_to_num())
    return shares
