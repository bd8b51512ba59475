"""What every model offers, whether it runs in PyTorch or in ONNX Runtime."""

import logging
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
from weatherzoo.domain.variable_table import LAND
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
from weatherzoo.forecaster.summary import summarise
from weatherzoo.layers.tuning.compiling import Compilation

log = logging.getLogger(__name__)


class Statistics(NamedTuple):
    """The mean and standard deviations of the training data, by channel, in physical units."""

    mean: np.ndarray
    std: np.ndarray
    change_std: np.ndarray | None = None  # of the change over one step, if it is known


class Forecaster(nn.Module):
    """A weather model that advances the atmosphere by one step, in physical units.

    `weatherzoo.load` and `weatherzoo.train` return one. It is a `torch.nn.Module`: call it for one
    step, or use `unroll` for several. A subclass implements `step`.

    Attributes:
        task: The step, the number of input frames, and the channels of a state, in their order.
        grid: The latitudes and longitudes of a state.
        precision: The arithmetic inside the network. States are always float32.
        compilation: After `compile_layers`, the record of what has run compiled, and why not.
        file: The file from which the model was loaded, if any.
    """

    task: Task
    grid: Grid
    precision = "float32"
    compilation: Compilation | None = None
    has_gradients = True
    file: Path | None = None

    def __repr__(self) -> str:
        """Summarise the model. `print(model.network)` lists its layers."""
        return summarise(self, self.description)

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
        """The known training runs of the model and its ancestors, the oldest first."""
        return ()

    @property
    def description(self) -> str:
        """The model's kind and step in a few words, for messages and forecasts' attributes."""
        return f"{type(self).__name__}, {self.task.step_hours} h step"

    @property
    def details(self) -> dict[str, str]:
        """Further lines for `weatherzoo inspect`, as a heading and a text each."""
        return {}

    @property
    def device(self) -> torch.device:
        """The device on which the model's inputs must lie."""
        return torch.device("cpu")

    @property
    def checkpoint(self) -> str:
        """The name and digest of the model's file. Empty if it has none, or has changed since."""
        return ""

    @property
    def land_sea_mask(self) -> np.ndarray | None:
        """The model's land-sea mask (latitude, longitude), 0 at sea and 1 on land, if any."""
        return self.static_map(LAND)

    def static_map(self, variable: str) -> np.ndarray | None:
        """One of the model's static fields (latitude, longitude) in ERA5's units, if it has it."""
        return None

    @property
    def noise_shape(self) -> tuple[int, ...]:
        """The shape of one member's noise for one step. Empty for a deterministic model."""
        return ()

    @property
    def mask(self) -> dict[Channel, np.ndarray]:
        """A map (latitude, longitude) for each masked channel, true where it has no value."""
        return {}

    def compile_layers(self, enabled: bool = True) -> None:
        """Run the network's layers through `torch.compile` from the next call on, or stop that."""
        if enabled:
            log.warning("The model (%s) is no PyTorch network to compile.", self.description)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Put the model in evaluation mode within a block, then restore each module's mode."""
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
        """Advance the state by one step, as `forward` does, without checking the arguments."""
        raise NotImplementedError

    def forward(
        self, state: Tensor, time: Times, forcing: Tensor | None = None, noise: Tensor | None = None
    ) -> Tensor:
        """Advance the atmosphere by one step.

        Args:
            state: The input frames in physical units, oldest first, of shape
                (batch, frames, channel, latitude, longitude).
            time: The time of the newest frame, as datetimes or as seconds since 1970. Give one for
                the whole batch, or one for each item.
            forcing: The forcings at the frames' times and at the target time, of shape
                (batch, frames + 1, forcing, latitude, longitude). Only a model with forcings other
                than solar radiation needs them.
            noise: Standard normal noise of shape `(batch, *noise_shape)`, for an ensemble model.
                The default is the noise that a rollout's first member draws at this `time`.

        Returns:
            The state one step later, of shape (batch, channel, latitude, longitude).
        """
        return self.step(*self.checked(state, time, forcing, noise))

    def checked(
        self, state: Tensor, time: Times, forcing: Tensor | None, noise: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
        """Check the arguments of `forward`, and fill in defaults. `time` becomes int64 seconds."""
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
        """Draw the noise (batch, *noise_shape) of the step that ends at `lead` hours.

        Each item of the batch has a member's number, and an initial time in seconds since 1970.
        The numbers come from NumPy, since torch's differ from one device to another.
        """
        keys = (
            (seed, member, start % 2**64, lead)
            for member, start in zip(members, starts, strict=True)
        )
        drawn = [np.random.default_rng(key).standard_normal(self.noise_shape, "f") for key in keys]
        return torch.from_numpy(np.stack(drawn)).to(self.device, non_blocking=True)

    def _first_member(self, seconds: Tensor, step: int) -> Tensor | None:
        """Draw member 0's noise for a step, or return None for a deterministic model.

        Zero would be a poor default. The noise also picks how the globe is turned, and a model
        that always sees it one way adds up the errors of its patches, which otherwise cancel.
        """
        if not self.noise_shape:
            return None
        starts = seconds.reshape(-1).tolist()
        return self.draw_noise(0, [0] * len(starts), starts, step * self.task.step_hours)

    def check_state(self, state: np.ndarray) -> None:
        """Refuse states (…, channel, latitude, longitude) far outside the training data's range."""
        if (known := self.statistics) is not None:
            check_range(state, self.task.channels, known.mean, known.std)

    def check_forcing(self, forcing: np.ndarray) -> None:
        """Refuse forcings (…, forcing, latitude, longitude) far outside the training range."""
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
        """Advance one step like `forward`, and also predict the error's standard deviation.

        Returns:
            The next state and the deviation of this one step's error. Both are in physical units,
            and of shape (batch, channel, latitude, longitude).
        """
        self.check_deviation()
        raise NotImplementedError

    def inputs(
        self, data: Sources, init: Time | Iterable[Time], *, regrid: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Read and check the initial frames of one or several forecasts.

        Args:
            data: Analyses, as anything that `open_era5` takes.
            init: The initial times: a time, `START/END/EVERY` or a list.
            regrid: Bring data on another grid to the model's.

        Returns:
            The arguments `state` and `time` of a call of the model, with one item for each initial
            time. `state` is (batch, frames, channel, latitude, longitude), on the model's device.
            `time` is (batch,) in seconds since 1970, and stays on the CPU.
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
        """Read and check the forcings of one or several steps.

        Args:
            data: Analyses, as anything that `open_era5` takes. Solar radiation is computed where
                they lack it, so a model with no other forcing may be given None.
            time: The time of each item's newest input frame.
            steps: The number of steps ahead to cover.
            regrid: Bring data on another grid to the model's.

        Returns:
            A tensor (batch, frames + steps, forcing, latitude, longitude) in physical units, on the
            model's device.
        """
        times = as_seconds(time).cpu().numpy().astype("datetime64[s]")
        era5 = None if data is None else open_for(self.task, data, self.grid if regrid else None)
        forcings = Forcings(era5, self.task, self.grid, mask=self.mask)
        maps = forcings.read(self._times_around(times, steps))
        self.check_forcing(maps)
        return torch.from_numpy(maps).unflatten(0, (len(times), -1)).to(self.device)

    def _times_around(self, times: np.ndarray, steps: int) -> np.ndarray:
        """List the times of the input frames and of `steps` targets, for each initial time."""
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
        """Run the model for several steps, with gradients through all of them.

        Args:
            state: The input frames, of shape (batch, frames, channel, latitude, longitude).
            time: The time of the newest frame, as in `forward`.
            steps: The number of steps.
            forcing: The forcings of the frames and of every step, of shape
                (batch, frames + steps, forcing, latitude, longitude).
            noise: An ensemble model's noise, of shape `(batch, steps, *noise_shape)`.
            intervene: A function `intervene(state, time)` that returns the state to keep after
                each step, as in `rollout`.
            recompute: Keep only each step's input, and redo the step in the backward pass. By
                default this is done if the activations would take over a quarter of the memory.

        Yields:
            Each new state in physical units, of shape (batch, channel, latitude, longitude).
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
        """Label a tensor, such as a state or its gradient, with names, levels and coordinates.

        Args:
            fields: A tensor of shape ([batch, [frame,]] channel, latitude, longitude).

        Returns:
            A Dataset with a variable for each of the task's. The tensor may hold any quantity, so
            the Dataset declares no units.
        """
        return as_dataset(fields, self.task, self.grid)

    def to_tensor(self, fields: xr.Dataset, *, regrid: bool = False) -> Tensor:
        """Turn a Dataset of differences, such as an increment, into a tensor of channels.

        This is the inverse of `to_dataset`. Use `inputs` to read weather itself.

        Args:
            fields: Some or all of the model's fields. Absent ones become zero. Units are converted
                as those of a difference, so 2 °C is 2 K.
            regrid: Bring fields on another grid to the model's.

        Returns:
            A tensor (…, channel, latitude, longitude) on the model's device, with the Dataset's
            other axes first.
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
        """Map the attention that one point pays to all others in one layer.

        Args:
            state: The input frames, as in `forward`.
            time: The time of the newest frame, as in `forward`.
            forcing: The forcings, as in `forward`.
            layer: The name of an attention layer, such as `stage1.1.attention`.
            at: The point's latitude and longitude, in degrees.
            channel: The point's channel, such as `z500`. The default is the layer's first.

        Returns:
            Attention weights of shape (batch, head, channel, latitude, longitude). A token covers
            several cells and channels, and each of them shows the whole token's weight.
        """
        raise self.needs_pytorch("show its attention")

    def with_legacy_mask(self, legacy_mask: bool = True) -> "Forecaster":
        """Return a copy with PhysicsNeMo's longitude mask or, given False, without it."""
        raise self.needs_pytorch("change its mask")

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the model's present weights to a `.safetensors` checkpoint at `path`."""
        raise self.needs_pytorch("be saved as a checkpoint")

    def needs_pytorch(self, wish: str) -> WeatherZooError:
        """Make the error which says that an ONNX model cannot do `wish`, such as "be saved"."""
        return WeatherZooError(
            f"The model ({self.description}) cannot {wish}. That needs a PyTorch checkpoint."
        )


def _check_shape(name: str, tensor: Tensor, *expected: int) -> None:
    if tensor.shape[1:] != expected:
        raise WeatherZooError(
            f"For {name}, expected the shape (batch, {', '.join(map(str, expected))}), "
            f"but got {tuple(tensor.shape)}."
        )
