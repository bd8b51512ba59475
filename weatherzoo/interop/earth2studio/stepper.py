"""What both protocols share: Earth2Studio's names for a model's axes, the checks, and one step."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from weatherzoo.data.plausibility import check_range, check_values
from weatherzoo.domain.grid import TOLERANCE
from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import HOUR, epoch_seconds, format_time
from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.forecaster.torch_forecaster import Forecaster
from weatherzoo.runtime.devices import check_device

# Winds at a height in metres. Without the m, Earth2Studio would give those at 10 or 100 hPa.
_AT_HEIGHT = {"u10", "v10", "u100", "v100"}


def variable_name(channel: Channel) -> str:
    name = str(channel)
    return f"{name}m" if channel.level is None and name in _AT_HEIGHT else name


class Stepper:
    def __init__(self, model: Forecaster) -> None:
        self.model = model
        self.interval = model.task.step_hours * HOUR

    def axes(self) -> dict[str, np.ndarray]:
        """The last four axes of an input. Any before them are a batch."""
        task, grid = self.model.task, self.model.grid
        return {
            "lead_time": self.interval * np.arange(1 - task.frames, 1),
            "variable": np.array([variable_name(channel) for channel in task.channels]),
            "lat": np.array(grid.latitude),
            # Our box across 0° runs on past 360, where Earth2Studio's sources have no column.
            "lon": (np.array(grid.longitude) % 360).round(8),
        }

    def to(self, device: str | torch.device) -> None:
        """An ONNX file stays on the device that it was loaded for."""
        device = check_device(device)
        if isinstance(self.model, nn.Module):
            self.model.to(device)

    def next_lead(self, coords: Mapping[str, np.ndarray]) -> np.ndarray:
        """The output's lead time, for an input with these axes. Other axes are refused."""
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
        return leads[-1:] + self.interval

    def check_start(self, x: Tensor, valid: np.ndarray) -> None:
        """Refuse the initial states that a rollout would. `valid` is as in `advance`."""
        task, statistics = self.model.task, self.model.statistics
        maps = x.detach().flatten(0, -4).float().cpu().numpy()
        times = valid[..., None] + self.axes()["lead_time"]
        check_values(maps, task.channels, [f" at {format_time(time)}" for time in times.ravel()])
        if statistics is not None:
            check_range(maps, task, statistics.mean, statistics.std)

    @torch.no_grad()
    def advance(self, x: Tensor, valid: np.ndarray) -> Tensor:
        """(…, frames, variable, lat, lon) to (…, 1, variable, lat, lon), on the same device.

        `valid` holds the valid time of each newest frame, and has the shape of the batch.
        """
        device = self.model.device
        frames = x.reshape(-1, *x.shape[-4:]).to(device, torch.float32)
        state = self.model(frames, torch.as_tensor(epoch_seconds(valid.ravel()), device=device))
        if not (finite := state.flatten(1).isfinite().all(1).cpu().numpy()).all():
            start = format_time(valid.ravel()[finite.argmin()])
            raise WeatherZooError(f"The forecast turned non-finite in the step from {start}.")
        return state.reshape(*x.shape[:-4], 1, *x.shape[-3:]).to(x.device)


def valid_times(time: np.ndarray | None, leads: np.ndarray, batch: tuple[int, ...]) -> np.ndarray:
    """When each newest frame holds. `time` has the initial times, and broadcasts to `batch`."""
    if time is None or time.dtype.kind != "M" or np.isnat(time).any():
        raise WeatherZooError("The input needs a coordinate `time`, with its initial times.")
    return np.broadcast_to(time + leads[-1], batch)


def _difference(axis: str, given: np.ndarray, wanted: np.ndarray) -> str | None:
    if given.shape != wanted.shape:
        return f"{axis} has {given.size} values, but the model needs {wanted.size}."
    same = given == wanted if axis == "variable" else abs(given - wanted) <= TOLERANCE
    if same.all():
        return None
    at, unit = same.argmin(), " h" if axis == "lead_time" else ""
    return f"{axis}[{at}] is {given[at]}{unit}, but the model needs {wanted[at]}{unit}."
