"""The adapter for Earth2Studio 1.0 and later, whose models take and give DataArrays."""

from collections.abc import Iterator
from typing import Self

import numpy as np
import torch
import xarray as xr
from earth2studio.grids import LatLonGrid
from earth2studio.models.px.utils import PrognosticMixin
from earth2studio.utils.coords import coord_array, coord_array_like
from earth2studio.utils.cupy import from_torch

from weatherzoo.forecaster.base import Forecaster
from weatherzoo.interop.earth2studio.stepper import Stepper, valid_times

# Beside the newest frame, the next step needs the older frames and the seed of its noise.
History = tuple[xr.DataArray | None, int]


class ArrayPrognostic(PrognosticMixin):
    """A forecaster with Earth2Studio 1.0's protocol. Its iterator omits the initial state."""

    def __init__(self, model: Forecaster, forcing: xr.Dataset | None = None) -> None:
        self._stepper = Stepper(model, forcing)
        self.stochastic = bool(model.noise_shape)

    def input_coords(self) -> xr.DataArray:
        """Describe the axes and labels that an input must have."""
        axes, batch = self._stepper.axes(), ("batch", "time")
        grid = LatLonGrid(axes.pop("lat"), axes.pop("lon"))
        return coord_array((*batch, *axes, *grid.dims), axes, dynamic=batch, grid=grid)

    def output_coords(self, input_coords: xr.DataArray) -> xr.DataArray:
        """Describe the result of one step from such an input, or refuse an input that is unfit."""
        axes = {str(axis): input_coords[axis].values for axis in input_coords.dims}
        return coord_array_like(input_coords, self._stepper.output_axes(axes))

    def to(self, device: str | torch.device) -> Self:
        self._stepper.to(device)
        return self

    def set_rng(self, seed: int, reset: bool = True) -> None:
        """Seed an ensemble model's noise. Without `reset`, an earlier seed stays."""
        self._stepper.set_rng(seed, reset)

    def __call__(self, x: xr.DataArray) -> xr.DataArray:
        return self.initialize(x)[0]

    def create_iterator(self, x: xr.DataArray) -> Iterator[xr.DataArray]:
        return self._default_create_iterator(x)

    def initialize(self, x: xr.DataArray) -> tuple[xr.DataArray, History]:
        """Check the initial frames and take the first step. Returns its result and `History`."""
        self.output_coords(x)
        self._stepper.check_start(x.e2s.to_torch()[0], _valid_times(x))
        return self._advance(x, self._stepper.new_seed() if self.stochastic else 0)

    def step(self, y: xr.DataArray, state: History) -> tuple[xr.DataArray, History]:
        """Take the next step from the last result `y`. Returns its result and `History`."""
        (older, seed), x = state, y.sel(variable=self._stepper.axes()["variable"])
        if older is not None:
            x = xr.concat([older, x], "lead_time", coords="minimal", compat="equals", join="exact")
        return self._advance(x, seed)

    def _advance(self, x: xr.DataArray, seed: int) -> tuple[xr.DataArray, History]:
        output = self.output_coords(x)
        y = from_torch(self._stepper.advance(x.e2s.to_torch()[0], _valid_times(x), seed), output)
        older = x.isel(lead_time=slice(1, None)).copy() if x.sizes["lead_time"] > 1 else None
        return y, (older, seed + 1)


def _valid_times(x: xr.DataArray) -> np.ndarray:
    """Return the valid time of the newest frame for each item of an input's batch."""
    time = x.time.variable.set_dims(x.dims[:-4]).values if "time" in x.coords else None
    return valid_times(time, x.lead_time.values, x.shape[:-4])
