"""What every model offers, whether it runs in PyTorch or in ONNX Runtime."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from weatherzoo.arguments import Sources
from weatherzoo.data.differences import difference_maps, open_difference
from weatherzoo.data.forcings import Forcings
from weatherzoo.data.frames import Frames
from weatherzoo.data.plausibility import check_range
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, Task
from weatherzoo.domain.times import HOUR, Time, epoch_seconds, parse_times
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.card import Training
from weatherzoo.forecaster.conversion import (
    Intervene,
    Times,
    as_dataset,
    as_seconds,
    hooked,
    open_for,
)
from weatherzoo.forecaster.recomputation import Recomputation


class Statistics(NamedTuple):
    """One value a channel, in physical units."""

    mean: np.ndarray
    std: np.ndarray
    change_std: np.ndarray | None = None  # of the change over one step, if it is known


class Forecaster(nn.Module):
    """Takes the atmosphere one step ahead, in physical units. A subclass supplies `step`.

    A state's channels are `task.channels`, and its coordinates are those of `grid`.
    """

    task: Task
    grid: Grid
    precision = "float32"  # inside the network only; see `runtime.devices`
    has_gradients = True
    file: Path | None = None  # the one that it was loaded from

    @property
    def statistics(self) -> Statistics | None:
        """The training data's statistics by channel, if they are known."""
        return None

    @property
    def forcing_statistics(self) -> Statistics | None:
        """The statistics of `task.forcing`, if they are known."""
        return None

    @property
    def history(self) -> tuple[Training, ...]:
        """The runs that made the model, as far as they are known, the oldest first."""
        return ()

    @property
    def description(self) -> str:
        return f"{type(self).__name__}, {self.task.step_hours} h step"

    @property
    def details(self) -> dict[str, str]:
        """More facts for `inspect`, by their headings."""
        return {}

    @property
    def device(self) -> torch.device:
        """Where the tensors that go in must be."""
        return torch.device("cpu")

    @property
    def checkpoint(self) -> str:
        """The name and digest of the model's file. Empty if it has none, or has changed since."""
        return ""

    @property
    def land_sea_mask(self) -> np.ndarray | None:
        """(latitude, longitude), from 0 at sea to 1 on land, if the model holds one."""
        return None

    @property
    def noise_shape(self) -> tuple[int, ...]:
        """The shape of one member's noise for one step. Empty for a deterministic model."""
        return ()

    @property
    def mask(self) -> dict[Channel, np.ndarray]:
        """For each of `task.masked`, (latitude, longitude): true where it has no value."""
        return {}

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Turn drop path and its like off for a while, whatever a training loop left on."""
        training = [module for module in self.modules() if module.training]
        for module in training:
            module.training = False
        try:
            yield
        finally:
            for module in training:
                module.training = True

    def step(
        self, state: Tensor, time: Tensor, forcing: Tensor | None, noise: Tensor | None
    ) -> Tensor:
        """`forward`, on inputs that have been checked."""
        raise NotImplementedError

    def forward(
        self, state: Tensor, time: Times, forcing: Tensor | None = None, noise: Tensor | None = None
    ) -> Tensor:
        """The state one step later, (batch, channel, latitude, longitude).

        `state` is (batch, frames, channel, latitude, longitude), with the oldest frame first.
        `time` is the newest frame's: seconds since 1970 or datetimes, one for all or one each.
        `forcing` is (batch, frames + 1, forcing, latitude, longitude), at the frames' times and
        then the target's, for a model that has forcings other than solar radiation.
        `noise` is (batch, *noise_shape), standard normal, for an ensemble model. The default is
        one real draw, which follows from `time`: that of a rollout's first member.
        """
        return self.step(*self.checked(state, time, forcing, noise))

    def checked(
        self, state: Tensor, time: Times, forcing: Tensor | None, noise: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
        """The arguments of `forward` as `step` takes them, with `time` in int64 seconds."""
        task = self.task
        _check_shape("state", state, task.frames, len(task.channels), *self.grid.shape)
        seconds = as_seconds(time, state.shape[0])
        if task.forcing and forcing is None:
            try:
                forcing = self.forcing(None, seconds)
            except WeatherZooError as error:
                raise WeatherZooError(
                    f"The model needs the forcings {', '.join(map(str, task.forcing))}. "
                    "Pass forcing=model.forcing(data, time)."
                ) from error
        if forcing is not None:
            _check_shape("forcing", forcing, task.frames + 1, len(task.forcing), *self.grid.shape)
        if noise is None:
            noise = self._first_member(seconds, 1)
        else:
            if not self.noise_shape:
                raise WeatherZooError(f"The model ({self.description}) takes no noise.")
            _check_shape("noise", noise, *self.noise_shape)
        return state, seconds.to(state.device, non_blocking=seconds.is_cpu), forcing, noise

    def draw_noise(
        self, seed: int, members: Iterable[int], starts: Iterable[int], lead: int
    ) -> Tensor:
        """(batch, *noise_shape) for the step that ends `lead` hours after each start, in seconds.

        The numbers come from NumPy, since torch's differ from one device to another.
        """
        keys = (
            (seed, member, start % 2**64, lead)
            for member, start in zip(members, starts, strict=True)
        )
        drawn = [np.random.default_rng(key).standard_normal(self.noise_shape, "f") for key in keys]
        return torch.from_numpy(np.stack(drawn)).to(self.device, non_blocking=True)

    def _first_member(self, seconds: Tensor, step: int) -> Tensor | None:
        """Zero noise is no neutral choice. Noise also picks how the globe is turned, and a model
        that always sees it one way adds up the errors of its patches, which otherwise cancel.
        """
        if not self.noise_shape:
            return None
        starts = seconds.reshape(-1).tolist()
        return self.draw_noise(0, [0] * len(starts), starts, step * self.task.step_hours)

    def check_state(self, state: np.ndarray) -> None:
        """Refuse (…, channel, latitude, longitude) that is far outside the training data."""
        if (known := self.statistics) is not None:
            check_range(state, self.task.channels, known.mean, known.std)

    def check_forcing(self, forcing: np.ndarray) -> None:
        """Refuse (…, forcing, latitude, longitude) that is far outside the training data."""
        if (known := self.forcing_statistics) is not None:
            check_range(forcing, self.task.forcing, known.mean, known.std)

    def check_deviation(self) -> None:
        """Refuse a model that has not learned the standard deviation of its error."""
        raise WeatherZooError(
            f"The model ({self.description}) gives no standard deviation. --deviation needs "
            "a checkpoint that was trained with model.log_variance=true, and not an ONNX file."
        )

    def with_deviation(
        self, state: Tensor, time: Times, forcing: Tensor | None = None, noise: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The next state, and the predicted standard deviation of this one step's error."""
        self.check_deviation()
        raise NotImplementedError

    def inputs(
        self, data: Sources, init: Time | Iterable[Time], *, regrid: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The `state` and `time` that the model takes, read from `data` and checked.

        `data` is anything that `open_era5` takes, and `init` a time, `START/END/EVERY` or a list.
        The batch has one item for each initial time. `state` is on the model's device.
        `time` stays on the CPU, where checking it does not hold a GPU up.
        """
        times = parse_times(init)
        era5 = open_for(self.task, data, self.grid if regrid else None)
        frames = Frames(era5, self.task, self.grid, diagnostics=False, mask=self.mask)
        states = frames.read(self._times_around(times, steps=0))
        self.check_state(states)
        state = torch.from_numpy(states).unflatten(0, (len(times), -1))
        return state.to(self.device), torch.from_numpy(epoch_seconds(times))

    def forcing(
        self, data: Sources | None, time: Times, steps: int = 1, *, regrid: bool = False
    ) -> Tensor:
        """The forcings of `steps` steps from `time`, the newest frame's, on the model's device.

        The shape is (batch, frames + steps, forcing, latitude, longitude), in physical units.
        Solar radiation is computed where `data` lacks it, or is None.
        """
        times = as_seconds(time).cpu().numpy().astype("datetime64[s]")
        era5 = None if data is None else open_for(self.task, data, self.grid if regrid else None)
        forcings = Forcings(era5, self.task, self.grid, mask=self.mask)
        maps = forcings.read(self._times_around(times, steps))
        self.check_forcing(maps)
        return torch.from_numpy(maps).unflatten(0, (len(times), -1)).to(self.device)

    def _times_around(self, times: np.ndarray, steps: int) -> np.ndarray:
        """For each time in turn, those of the input frames and of `steps` targets."""
        leads = np.arange(1 - self.task.frames, steps + 1) * self.task.step_hours * HOUR
        return (times[:, None] + leads).ravel()

    def unroll(
        self,
        state: Tensor,
        time: Times,
        steps: int,
        forcing: Tensor | None = None,
        noise: Tensor | None = None,
        *,
        intervene: Intervene | None = None,
        recompute: bool | None = None,
    ) -> Iterator[Tensor]:
        """Yield the next `steps` states, each (batch, channel, latitude, longitude).

        Gradients flow back through all the steps. `forcing` covers the frames and every step:
        (batch, frames + steps, forcing, latitude, longitude). `noise` is (batch, steps, ...).
        `intervene(state, time)` returns the state to keep after each step, as in `rollout`.

        With `recompute`, only each step's input is kept, and the backward pass redoes the rest. By
        default, that is done where the activations would take over a quarter of the memory.
        """
        task, seconds = self.task, as_seconds(time, state.shape[0])
        if forcing is not None and forcing.shape[1] < task.frames + steps:
            raise WeatherZooError(
                f"{steps} steps need forcings at {task.frames + steps} times, but there are "
                f"{forcing.shape[1]}. Pass forcing=model.forcing(data, time, steps={steps})."
            )
        _check_shape("state", state, task.frames, len(task.channels), *self.grid.shape)
        frames, advance = state.unbind(1), Recomputation(self, state, steps, recompute)
        for step in range(steps):
            window = None if forcing is None else forcing[:, step : step + task.frames + 1]
            now = seconds + step * task.step_hours * 3600
            drawn = self._first_member(seconds, step + 1) if noise is None else noise[:, step]
            ahead = advance(now, window, drawn, *frames)
            if intervene is not None:
                valid = (now.cpu().numpy() + task.step_hours * 3600).astype("M8[s]")
                ahead = hooked(intervene, ahead, valid.astype("M8[ns]"))
            with advance.keeping(ahead) as kept:
                yield ahead
            frames = (*frames[1:], kept)

    def to_dataset(self, fields: Tensor) -> xr.Dataset:
        """Put names, levels and coordinates on a tensor, such as a state or its gradient.

        Its axes are ([batch, [frame,]] channel, latitude, longitude). It may hold any quantity,
        so the result declares no units.
        """
        return as_dataset(fields, self.task, self.grid)

    def to_tensor(self, fields: xr.Dataset, *, regrid: bool = False) -> Tensor:
        """The inverse of `to_dataset`, on the model's device. What is absent is zero.

        The axes are (…, channel, latitude, longitude), with the dataset's other axes first.
        Units are converted as those of a difference, so 2 °C is 2 K. `inputs` reads weather.
        """
        try:
            maps = difference_maps(open_difference(fields), self.task, self.grid, regrid)
        except WeatherZooError as error:
            raise WeatherZooError(f"The dataset cannot be made a tensor. {error}") from error
        return torch.from_numpy(maps.values).to(self.device)

    def attention(
        self,
        state: Tensor,
        time: Times,
        forcing: Tensor | None = None,
        *,
        layer: str,
        at: tuple[float, float],
        channel: str | None = None,
    ) -> xr.DataArray:
        """Where one point looks in one layer: (batch, head, channel, latitude, longitude).

        `layer` is a name such as `stage1.1.attention`, `at` a latitude and longitude, and
        `channel` a name such as `z500`, by default the layer's first. A token covers several
        cells and channels, and each of them shows the whole token's share of the attention.
        """
        raise self.needs_pytorch("show its attention")

    def with_legacy_mask(self, legacy_mask: bool = True) -> "Forecaster":
        """A copy that has PhysicsNeMo's longitude mask, which cuts the globe open, or lacks it."""
        raise self.needs_pytorch("change its mask")

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the model, with its weights as they are now, as a checkpoint."""
        raise self.needs_pytorch("be saved as a checkpoint")

    def needs_pytorch(self, wish: str) -> WeatherZooError:
        """The error for what only a checkpoint can do."""
        return WeatherZooError(
            f"The model ({self.description}) cannot {wish}. That needs a PyTorch checkpoint."
        )


def _check_shape(name: str, tensor: Tensor, *expected: int) -> None:
    if tensor.shape[1:] != expected:
        raise WeatherZooError(
            f"For {name}, expected the shape (batch, {', '.join(map(str, expected))}), "
            f"but got {tuple(tensor.shape)}."
        )
