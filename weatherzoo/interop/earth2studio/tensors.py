"""The adapter for Earth2Studio before 1.0, whose models take a tensor and its coordinates."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from itertools import count
from typing import Self

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.base import Forecaster
from weatherzoo.interop.earth2studio.stepper import Stepper, valid_times

Coords = OrderedDict[str, np.ndarray]
Hook = Callable[[Tensor, Coords], tuple[Tensor, Coords]]

LEAD_AXIS = -4


class TensorPrognostic:
    """A forecaster with the protocol of Earth2Studio 0.x."""

    def __init__(self, model: Forecaster, forcing: xr.Dataset | None = None) -> None:
        self._stepper = Stepper(model, forcing)
        self.stochastic = bool(model.noise_shape)
        # The iterator applies these hooks before and after each step, as Earth2Studio's models do.
        self.front_hook: Hook = lambda x, coords: (x, coords)
        self.rear_hook: Hook = self.front_hook

    def input_coords(self) -> Coords:
        """Describe the axes and labels that an input must have."""
        return OrderedDict(batch=np.empty(0), time=np.empty(0), **self._stepper.axes())

    def output_coords(self, input_coords: Coords) -> Coords:
        """Describe the result of one step from such an input, or refuse an input that is unfit."""
        return OrderedDict(input_coords, **self._stepper.output_axes(input_coords))

    def to(self, device: str | torch.device) -> Self:
        self._stepper.to(device)
        return self

    def set_rng(self, seed: int, reset: bool = True) -> None:
        """Seed an ensemble model's noise. Without `reset`, an earlier seed stays."""
        self._stepper.set_rng(seed, reset)

    def __call__(self, x: Tensor, coords: Coords) -> tuple[Tensor, Coords]:
        self._check_start(x, coords)
        return self._step(x, coords, self._stepper.new_seed())

    def create_iterator(self, x: Tensor, coords: Coords) -> Iterator[tuple[Tensor, Coords]]:
        """Yield the initial state, and then one step after another without end."""
        self._check_start(x, coords)
        stepper = self._stepper
        first = OrderedDict(coords, lead_time=coords["lead_time"][-1:], variable=stepper.outputs)
        yield stepper.with_diagnostics(x[..., -1:, :, :, :]), first
        for seed in count(stepper.new_seed()):
            x, coords = self.front_hook(x, coords)
            y, output = self.rear_hook(*self._step(x, coords, seed))
            x = torch.cat([x[..., 1:, :, :, :], y[..., stepper.read, :, :]], LEAD_AXIS)
            leads = np.append(coords["lead_time"][1:], output["lead_time"])
            coords = OrderedDict(output, lead_time=leads, variable=coords["variable"])
            yield y, output

    def _check_start(self, x: Tensor, coords: Coords) -> None:
        """Refuse implausible initial frames, and those whose western hemisphere is one column."""
        self._stepper.check_start(x, self._valid_times(x, coords))
        # Earth2Studio's workflows take the nearest column of a source. If the source ends at 180°,
        # they repeat that column up to 360°.
        repeated = (x[..., 1:] == x[..., :-1]).flatten(0, -2).all(0).cpu().numpy()
        west = coords["lon"] >= 180
        in_west, in_east = repeated[west[1:] & west[:-1]], repeated[~(west[1:] | west[:-1])]
        if in_west.size and in_west.all() and not in_east.any():
            raise WeatherZooError(
                "All the input's columns from 180° to 360° are the same. Earth2Studio does that "
                "to a source with longitudes from -180 to 180: give one from 0 to 360."
            )

    def _step(self, x: Tensor, coords: Coords, seed: int) -> tuple[Tensor, Coords]:
        y = self._stepper.advance(x, self._valid_times(x, coords), seed)
        return y, self.output_coords(coords)

    def _valid_times(self, x: Tensor, coords: Coords) -> np.ndarray:
        """Check an input against its coordinates, and return each newest frame's valid time."""
        self._stepper.output_axes(coords)
        sizes = {axis: len(labels) for axis, labels in coords.items()}
        if tuple(sizes.values()) != x.shape:
            raise WeatherZooError(
                f"The input has the shape {tuple(x.shape)}, but its coordinates have {sizes}."
            )
        along_time = [-1 if axis == "time" else 1 for axis in list(coords)[:LEAD_AXIS]]
        time = coords["time"].reshape(along_time) if "time" in coords else None
        return valid_times(time, coords["lead_time"], x.shape[:LEAD_AXIS])
