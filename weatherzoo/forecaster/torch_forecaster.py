"""A network with its task, grid, statistics and static fields: physical units in and out."""

import math
from contextlib import nullcontext
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Task
from weatherzoo.forecaster.card import Card
from weatherzoo.layers.earth_attention import EarthAttention
from weatherzoo.layers.patches import PatchRecovery
from weatherzoo.models import Fields

SECONDS = {"day": 86_400, "year": 31_556_952}


class Statistics(NamedTuple):
    """One value a channel, in physical units."""

    mean: np.ndarray
    std: np.ndarray
    change_std: np.ndarray  # of the change over one step


class Forecaster(Protocol):
    """Whatever can take the atmosphere one step ahead."""

    @property
    def task(self) -> Task: ...

    @property
    def grid(self) -> Grid: ...

    @property
    def statistics(self) -> Statistics | None: ...

    @property
    def description(self) -> str: ...

    @property
    def device(self) -> torch.device: ...

    def __call__(self, state: Tensor, time: Tensor) -> Tensor:
        """Map (batch, frames, channel, latitude, longitude) to the state one step later.

        The oldest frame is first; `time` is the newest one's, in int64 seconds since 1970.
        """


class Prediction(NamedTuple):
    """The next state in normalised units."""

    mean: Tensor
    log_variance: Tensor | None


class TorchForecaster(nn.Module):
    """A `Forecaster` that can be trained, saved and exported. Its state dict is the checkpoint."""

    mean: Tensor
    std: Tensor
    change_std: Tensor
    static: Tensor
    static_mean: Tensor
    static_std: Tensor
    mean_state: Tensor
    latitude: Tensor
    longitude: Tensor

    def __init__(
        self,
        card: Card,
        statistics: Statistics | None = None,
        static: np.ndarray | None = None,
        mean_state: np.ndarray | None = None,
    ) -> None:
        """The arrays are (field, latitude, longitude). What is left out can be loaded later."""
        super().__init__()
        self.card, self.task, self.grid = card, card.task, card.grid
        self.precision = torch.float32  # inside the network only
        self.checkpoint = ""  # the name and digest of the file that `load` read
        task, clock = card.task, card.model.clock
        means = len(task.channels) if card.model.mean_state else 0
        fields = Fields(
            grid=card.grid.shape,
            surface=len(task.surface),
            upper=len(task.upper),
            levels=len(task.levels),
            frames=task.frames,
            context=len(task.static) + means + (2 + 2 * len(clock) if clock else 0),
            wrap_longitude=card.grid.wraps,
        )
        self.network = card.model.build(fields, card.conventions)
        for module in self.network.modules():
            if card.model.local_start and isinstance(module, EarthAttention):
                module.favour_neighbours()
            if card.model.residual and isinstance(module, PatchRecovery):
                module.weight.detach().mul_(0.1)  # so that training starts near persistence

        ones = np.ones(len(task.channels))
        statistics = statistics or Statistics(0 * ones, ones, ones)
        static = np.zeros((len(task.static), *card.grid.shape)) if static is None else static
        spread = static.std((1, 2), dtype=np.float64)
        constants = statistics._asdict() | {
            "static": static,
            "static_mean": static.mean((1, 2), dtype=np.float64),
            "static_std": np.where(spread > 0, spread, 1),
        }
        if means:
            blank = np.zeros((means, *card.grid.shape))
            constants["mean_state"] = blank if mean_state is None else mean_state
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))
        for name in ("latitude", "longitude"):
            radians = torch.tensor(getattr(card.grid, name), dtype=torch.float32).deg2rad()
            self.register_buffer(name, radians, persistent=False)

    @property
    def statistics(self) -> Statistics:
        return Statistics(*(getattr(self, name).cpu().numpy() for name in Statistics._fields))

    @property
    def description(self) -> str:
        return f"{self.card.model.name}, {self.task.step_hours} h step"

    @property
    def device(self) -> torch.device:
        return self.mean.device

    def normalise(self, state: Tensor) -> Tensor:
        return (state - _maps(self.mean)).div_(_maps(self.std))

    def denormalise(self, state: Tensor) -> Tensor:
        return (state * _maps(self.std)).add_(_maps(self.mean))

    def context(self, time: Tensor) -> Tensor:
        """The maps that go in beside the state: static fields, mean state, latitude and clock."""
        maps = list((self.static - _maps(self.static_mean)) / _maps(self.static_std))
        if self.card.model.mean_state:
            maps += list(self.normalise(self.mean_state))
        angles = [self.latitude[:, None]] if self.card.model.clock else []
        for cycle in self.card.model.clock:
            # The remainder comes first, in integers: float32 cannot hold seconds since 1970.
            angle = _maps(time % SECONDS[cycle]).float() * (2 * math.pi / SECONDS[cycle])
            angles.append(angle + self.longitude if cycle == "day" else angle)
        maps += [wave(angle) for angle in angles for wave in (torch.sin, torch.cos)]
        if not maps:
            return self.static.expand(time.shape[0], -1, -1, -1)
        return torch.stack([one.expand(time.shape[0], *self.grid.shape) for one in maps], 1)

    def predict(self, state: Tensor, context: Tensor) -> Prediction:
        """One step from normalised frames, as training needs it."""
        reduced = self.precision != torch.float32
        with torch.autocast(state.device.type, self.precision) if reduced else nullcontext():
            mean, log_variance = self.network(state, context)
        if self.card.model.residual:
            scale = _maps(self.change_std / self.std)
            mean = state[:, -1] + scale * mean
            log_variance = None if log_variance is None else log_variance + 2 * scale.log()
        return Prediction(mean, log_variance)

    def forward(self, state: Tensor, time: Tensor) -> Tensor:
        return self.denormalise(self.predict(self.normalise(state), self.context(time)).mean)

    def with_deviation(self, state: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        """The next state, and the predicted standard deviation of this one step's error."""
        mean, log_variance = self.predict(self.normalise(state), self.context(time))
        assert log_variance is not None, "the model has no log_variance"
        return self.denormalise(mean), (log_variance.float() / 2).exp() * _maps(self.std)


def _maps(values: Tensor) -> Tensor:
    return values[:, None, None]
