"""The part of the Earth2Studio adapter that its two protocols share."""

from collections.abc import Mapping

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from weatherzoo.data.forcings import Forcings
from weatherzoo.data.plausibility import check_values, to_era5
from weatherzoo.domain.grid import TOLERANCE
from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import HOUR, epoch_seconds, format_time
from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.forecaster.base import Forecaster
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.runtime.devices import check_device

# The winds at a height in metres. Earth2Studio reads `u10` as 10 hPa, and needs `u10m`.
_AT_HEIGHT = {"u10", "v10", "u100", "v100"}


def variable_name(channel: Channel) -> str:
    """Return Earth2Studio's name for a channel, such as `z500` or `u10m`."""
    name = str(channel)
    return f"{name}m" if channel.level is None and name in _AT_HEIGHT else name


class Stepper:
    """Checks inputs and advances a forecaster, with Earth2Studio's axes, names and units."""

    def __init__(self, model: Forecaster, forcing: xr.Dataset | None = None) -> None:
        self.model, task = model, model.task
        self.interval = task.step_hours * HOUR
        self.outputs = np.array([variable_name(channel) for channel in task.channels])
        # The positions of the outputs that the next step reads: all but the diagnostics.
        self.read = [task.channels.index(channel) for channel in task.prognostic]
        self._forcings = Forcings(forcing, task, model.grid, mask=model.mask)
        self._random: np.random.Generator | None = None
        # Earth2Studio has ERA5's units, and a model may have been trained in others.
        units = [to_era5(channel)[1:] for channel in task.channels]
        self._to_era5 = torch.tensor(units, dtype=torch.float32).T[..., None, None]

    def axes(self) -> dict[str, np.ndarray]:
        """Return the labels of an input's last four axes. Any axes before them are the batch."""
        task, grid = self.model.task, self.model.grid
        return {
            "lead_time": self.interval * np.arange(1 - task.frames, 1),
            "variable": self.outputs[self.read],
            "lat": np.array(grid.latitude),
            # Our longitudes in a box across 0° run past 360, but Earth2Studio's sources stop there.
            "lon": (np.array(grid.longitude) % 360).round(8),
        }

    def to(self, device: str | torch.device) -> None:
        """Move a PyTorch model to a device. An ONNX file stays on the one it was loaded for."""
        device = check_device(device)
        if isinstance(self.model, TorchForecaster):
            self.model.to(device)

    def set_rng(self, seed: int, reset: bool) -> None:
        if reset or self._random is None:
            self._random = np.random.default_rng(seed)

    def new_seed(self) -> int:
        """Draw the seed for the noise of a rollout's first step. Each later step adds 1 to it."""
        self._random = self._random or np.random.default_rng()
        return int(self._random.integers(2**62))

    def output_axes(self, coords: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Check an input's coordinates, and return the output's `lead_time` and `variable`."""
        wanted = self.axes()
        if list(coords)[-4:] != list(wanted):
            raise WeatherZooError(
                f"The input's axes are {list(coords)}, but must end in {list(wanted)}."
            )
        leads = coords["lead_time"]
        if leads.dtype.kind != "m" or not len(leads):
            raise WeatherZooError(f"lead_time must hold timedeltas, but is {leads}.")
        wanted["lead_time"] = (wanted["lead_time"] + leads[-1]) / HOUR
        given = {**coords, "lead_time": leads / HOUR}
        problems = [_difference(axis, given[axis], labels) for axis, labels in wanted.items()]
        refuse("The input does not match input_coords()", list(filter(None, problems)))
        return {"lead_time": leads[-1:] + self.interval, "variable": self.outputs}

    def with_diagnostics(self, x: Tensor) -> Tensor:
        """Give an input all the output's variables, by adding the diagnostics as NaN."""
        if not self.model.task.diagnostic:
            return x
        whole = x.new_full((*x.shape[:-3], len(self.outputs), *x.shape[-2:]), torch.nan)
        whole[..., self.read, :, :] = x
        return whole

    def _as_state(self, x: Tensor) -> Tensor:
        """Convert an input to the model's channels and units."""
        scale, offset = self._to_era5.to(x.device)
        return (self.with_diagnostics(x) - offset).div_(scale)

    def check_start(self, x: Tensor, valid: np.ndarray) -> None:
        """Refuse initial frames with missing or implausible values, as `rollout` does.

        `x` and `valid` are as in `advance`.
        """
        task = self.model.task
        maps = self._as_state(x.detach().flatten(0, -4).float().cpu())
        times = valid[..., None] + self.axes()["lead_time"]
        when = [f" at {format_time(time)}" for time in times.ravel()]
        check_values(maps[:, self.read].numpy(), task.prognostic, when, mask=self.model.mask)
        self.model.check_state(maps.numpy())

    @torch.no_grad()
    def advance(self, x: Tensor, valid: np.ndarray, seed: int) -> Tensor:
        """Take one step, from (…, frames, variable, lat, lon) to (…, 1, variable, lat, lon).

        The result is on the device of `x`. `valid` holds the valid time of each newest frame, and
        has the shape of the batch. `seed` decides an ensemble model's noise.
        """
        model, times, forcing, noise = self.model, valid.ravel(), None, None
        frames = self._as_state(x.reshape(-1, *x.shape[-4:]).to(model.device, torch.float32))
        if model.task.forcing:
            window = times[:, None] + self.interval * np.arange(1 - model.task.frames, 2)
            maps = torch.from_numpy(self._forcings.read(window.ravel()))
            model.check_forcing(maps.numpy())
            forcing = maps.unflatten(0, window.shape).to(model.device)
        if model.noise_shape:
            draws = np.random.default_rng(seed).standard_normal((len(times), *model.noise_shape))
            noise = torch.from_numpy(draws).float().to(model.device)
        with model.evaluating():
            state = model(frames, torch.from_numpy(epoch_seconds(times)), forcing, noise)
        self._check_finite(state, times)
        scale, offset = self._to_era5.to(state.device)
        state = torch.addcmul(offset, state, scale)
        return state.reshape(*x.shape[:-4], 1, *state.shape[-3:]).to(x.device)

    def _check_finite(self, state: Tensor, times: np.ndarray) -> None:
        """Raise an error if a step's result is not finite anywhere outside the model's masks."""
        is_sound, channels = state.isfinite(), self.model.task.channels
        for channel, missing in self.model.mask.items():
            if channel in channels:
                is_sound[:, channels.index(channel)] |= torch.from_numpy(missing).to(state.device)
        if not (finite := is_sound.flatten(1).all(1).cpu().numpy()).all():
            start = format_time(times[finite.argmin()])
            raise WeatherZooError(f"The forecast turned non-finite in the step from {start}.")


def valid_times(time: np.ndarray | None, leads: np.ndarray, batch: tuple[int, ...]) -> np.ndarray:
    """Add the newest lead to the initial times `time`, and broadcast the result to `batch`."""
    if time is None or time.dtype.kind != "M" or np.isnat(time).any():
        raise WeatherZooError("The input needs a coordinate `time`, with its initial times.")
    return np.broadcast_to(time + leads[-1], batch)


def _difference(axis: str, given: np.ndarray, wanted: np.ndarray) -> str | None:
    """Describe the first difference between an axis's labels and the wanted ones, if any."""
    if given.shape != wanted.shape:
        return f"{axis} has {given.size} values, but the model needs {wanted.size}."
    same = given == wanted if axis == "variable" else abs(given - wanted) <= TOLERANCE
    if same.all():
        return None
    at, unit = same.argmin(), " h" if axis == "lead_time" else ""
    return f"{axis}[{at}] is {given[at]}{unit}, but the model needs {wanted[at]}{unit}."
