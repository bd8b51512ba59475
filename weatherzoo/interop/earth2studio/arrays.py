"""The protocol from Earth2Studio 1.0 on: DataArrays, and an iterator of forecasts alone."""

from collections.abc import Iterator
from typing import Self

import numpy as np
import torch
import xarray as xr
from earth2studio.grids import LatLonGrid
from earth2studio.models.px.utils import PrognosticMixin
from earth2studio.utils.coords import coord_array, coord_array_like
from earth2studio.utils.cupy import from_torch

from weatherzoo.forecaster.torch_forecaster import Forecaster
from weatherzoo.interop.earth2studio.stepper import Stepper, valid_times

History = xr.DataArray | None  # the frames that the next step needs beside the newest


class ArrayPrognostic(PrognosticMixin):
    def __init__(self, model: Forecaster) -> None:
        self._stepper = Stepper(model)

    def input_coords(self) -> xr.DataArray:
        axes, batch = self._stepper.axes(), ("batch", "time")
        grid = LatLonGrid(axes.pop("lat"), axes.pop("lon"))
        return coord_array((*batch, *axes, *grid.dims), axes, dynamic=batch, grid=grid)

    def output_coords(self, input_coords: xr.DataArray) -> xr.DataArray:
        axes = {str(axis): input_coords[axis].values for axis in input_coords.dims}
        return coord_array_like(input_coords, {"lead_time": self._stepper.next_lead(axes)})

    def to(self, device: str | torch.device) -> Self:
        self._stepper.to(device)
        return self

    def __call__(self, x: xr.DataArray) -> xr.DataArray:
        return self.initialize(x)[0]

    def create_iterator(self, x: xr.DataArray) -> Iterator[xr.DataArray]:
        return self._default_create_iterator(x)

    def initialize(self, x: xr.DataArray) -> tuple[xr.DataArray, History]:
        self.output_coords(x)
        self._stepper.check_start(x.e2s.to_torch()[0], _valid_times(x))
        return self._advance(x)

    def step(self, y: xr.DataArray, state: History) -> tuple[xr.DataArray, History]:
        if state is not None:
            y = xr.concat([state, y], "lead_time", coords="minimal", compat="equals", join="exact")
        return self._advance(y)

    def _advance(self, x: xr.DataArray) -> tuple[xr.DataArray, History]:
        output = self.output_coords(x)
        y = from_torch(self._stepper.advance(x.e2s.to_torch()[0], _valid_times(x)), output)
        return y, x.isel(lead_time=slice(1, None)).copy() if x.sizes["lead_time"] > 1 else None


def _valid_times(x: xr.DataArray) -> np.ndarray:
    time = x.time.variable.set_dims(x.dims[:-4]).values if "time" in x.coords else None
    return valid_times(time, x.lead_time.values, x.shape[:-4])
