"""Wrap a network with its task, grid and statistics, so that it works in physical units."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from weatherzoo.arguments import local_path
from weatherzoo.data.plausibility import to_era5
from weatherzoo.domain.task import AS_IMPORTED, Channel
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.attention import attention_map
from weatherzoo.forecaster.base import Forecaster, Statistics
from weatherzoo.forecaster.card import Card, Training
from weatherzoo.forecaster.channel_rules import ChannelRules
from weatherzoo.forecaster.conversion import Times
from weatherzoo.forecaster.symmetry import GlobeView, mirror_context, mirror_states
from weatherzoo.forecaster.tensor_file import CARD_KEY, checksum, write_tensors
from weatherzoo.layers.tuning.compiling import compile_layers
from weatherzoo.runtime.devices import arithmetic
from weatherzoo.runtime.files import check_output

SECONDS = {"day": 86_400, "year": 31_556_952}
SLOWEST_RELAXATION_HOURS = 20 * 24  # for an anomaly to fall to 1/e, with `model.relax`


class Prediction(NamedTuple):
    """The next state in normalised units. It is finite everywhere, masked points included."""

    mean: Tensor
    log_variance: Tensor | None


class TorchForecaster(Forecaster):
    """A `Forecaster` that can be trained, saved and exported. Its state dict is the checkpoint."""

    mean: Tensor
    std: Tensor
    change_std: Tensor
    static: Tensor
    static_mean: Tensor
    static_std: Tensor
    mean_state: Tensor
    relaxation: Tensor  # for each channel, the share of an anomaly that is lost in a step
    forcing_mean: Tensor
    forcing_std: Tensor
    latitude: Tensor
    longitude: Tensor

    def __init__(
        self,
        card: Card,
        statistics: Statistics | None = None,
        static: np.ndarray | None = None,
        mean_state: np.ndarray | None = None,
        *,
        forcing_statistics: Statistics | None = None,
        missing: np.ndarray | None = None,
    ) -> None:
        """Build the network that `card` describes, and store the constants that it needs.

        `static`, `mean_state` and `missing` are (field, latitude, longitude). `missing` is true
        where each of `task.masked` has no value. Whatever is left out can be loaded from a state
        dict later.
        """
        super().__init__()
        self.card, self.task, self.grid = card, card.task, card.grid
        self._stamp, self._as_loaded = "", ""
        self.network = card.model.build(card.fields, card.conventions)
        self.rules = ChannelRules(card.task, card.grid.shape, missing)

        task, shape = card.task, card.grid.shape
        for name in Statistics._fields:
            values = statistics and getattr(statistics, name)
            self._add_constant(name, values, len(task.channels))
        self._deviations: list[Tensor] | None = None  # where `step` leaves them, if asked
        self._add_constant("static", static, len(task.static), *shape)
        centre = None if static is None else static.mean((1, 2), dtype=np.float64)
        spread = None if static is None else static.std((1, 2), dtype=np.float64)
        self._add_constant("static_mean", centre, len(task.static))
        self._add_constant("static_std", spread, len(task.static))
        self.static_std.masked_fill_(self.static_std == 0, 1)
        if card.model.mean_state:
            self._add_constant("mean_state", mean_state, len(task.channels), *shape)
            self.mean_state.nan_to_num_()  # masked points are never read
        if card.model.relax:
            rates = None
            if statistics is not None and mean_state is not None:
                rates = _relaxation_rates(statistics, mean_state, task.step_hours)
            self._add_constant("relaxation", rates, len(task.channels))
            self.relaxation.masked_fill_(self.rules.is_diagnostic.flatten(), 0)
        if task.forcing:
            for name in ("mean", "std"):
                values = forcing_statistics and getattr(forcing_statistics, name)
                self._add_constant(f"forcing_{name}", values, len(task.forcing))
        for name in ("latitude", "longitude"):
            radians = torch.tensor(getattr(card.grid, name), dtype=torch.float32).deg2rad()
            self.register_buffer(name, radians, persistent=False)

    def _add_constant(self, name: str, values: np.ndarray | None, *shape: int) -> None:
        """Register a float32 buffer. Without values, a standard deviation is 1 and all else 0."""
        if values is None:
            self.register_buffer(name, torch.full(shape, 1.0 if name.endswith("std") else 0.0))
        else:
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))

    @property
    def statistics(self) -> Statistics:
        change_std = self.change_std.cpu().numpy() if self.card.has_change_std else None
        return Statistics(self.mean.cpu().numpy(), self.std.cpu().numpy(), change_std)

    @property
    def forcing_statistics(self) -> Statistics | None:
        if not self.task.forcing:
            return None
        return Statistics(self.forcing_mean.cpu().numpy(), self.forcing_std.cpu().numpy())

    @property
    def history(self) -> tuple[Training, ...]:
        return self.card.history

    @property
    def description(self) -> str:
        return f"{self.card.model.name}, {self.task.step_hours} h step"

    @property
    def details(self) -> dict[str, str]:
        options = self.card.model.model_dump(mode="json", exclude={"name"})
        return {
            "parameters": f"{sum(parameter.numel() for parameter in self.parameters()):,}",
            "network": ", ".join(f"{key} {value}" for key, value in options.items()),
        } | self.card.origin

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def checkpoint(self) -> str:
        return self._stamp if self._stamp and self._as_loaded == self._signature() else ""

    @checkpoint.setter
    def checkpoint(self, stamp: str) -> None:
        """The name and digest of the model's file. Empty if the model has changed since loading."""
        self._stamp, self._as_loaded = stamp, self._signature()

    def _signature(self) -> str:
        """Return a checksum that changes with any weight, replaced layer or added hook."""
        layers = [
            (type(module), len(module._forward_hooks), len(module._forward_pre_hooks))
            for module in self.modules()
        ]
        return checksum(self.state_dict(), f"{self.card.model_dump_json()}{layers}")

    def static_map(self, variable: str) -> np.ndarray | None:
        for channel, values in zip(self.task.static, self.static, strict=True):
            if channel.variable == variable and channel.units != AS_IMPORTED:
                return to_era5(channel).convert(values.cpu().numpy())
        return None

    @property
    def noise_shape(self) -> tuple[int, ...]:
        return self.network.noise_shape

    @property
    def mask(self) -> dict[Channel, np.ndarray]:
        return dict(zip(self.task.masked, self.rules.missing.cpu().numpy(), strict=True))

    def compile_layers(self, enabled: bool = True) -> None:
        if enabled != (self.compilation is not None):
            self.compilation = compile_layers(self.network, enabled)

    def normalise(self, state: Tensor) -> Tensor:
        """Convert a state (..., channel, latitude, longitude) to deviations from the mean."""
        return (state - _maps(self.mean)).div_(_maps(self.std))

    def denormalise(self, state: Tensor) -> Tensor:
        """Convert a normalised state (..., channel, latitude, longitude) to physical units."""
        return (state * _maps(self.std)).add_(_maps(self.mean))

    def context(self, time: Tensor, forcing: Tensor | None = None) -> Tensor:
        """Build the maps that go in beside the state, as (batch, map, latitude, longitude).

        They are the static fields, mean state, clock and forcings that `card.context` lists. The
        arguments are those of `step`.
        """
        # Each stack broadcasts to (batch, map, latitude, longitude). Stacks are kept whole, since
        # an export would trace operators for every single map.
        stacks = []
        if self.task.static:
            stacks.append((self.static - _maps(self.static_mean)) / _maps(self.static_std))
        if self.card.model.mean_state:
            stacks.append(self.rules.fill_masked(self.normalise(self.mean_state), 0))
        angles = [self.latitude[:, None]] if self.card.model.clock else []
        for cycle in self.card.model.clock:
            # The remainder comes first, in integers: float32 cannot hold seconds since 1970.
            angle = _maps(time % SECONDS[cycle]).float() * (2 * math.pi / SECONDS[cycle])
            angles.append(angle + self.longitude if cycle == "day" else angle)
        stacks += [wave(angle).unsqueeze(-3) for angle in angles for wave in (torch.sin, torch.cos)]
        if self.task.forcing:
            assert forcing is not None
            forcing = (forcing - _maps(self.forcing_mean)) / _maps(self.forcing_std)
            stacks.append(self.rules.fill_forcing(forcing).flatten(1, 2))
        if not stacks:
            return self.static.expand(time.shape[0], -1, -1, -1)
        return torch.cat([stack.expand(time.shape[0], -1, *self.grid.shape) for stack in stacks], 1)

    def predict(
        self,
        state: Tensor,
        context: Tensor,
        noise: Tensor | None = None,
        gaps: Tensor | None = None,
    ) -> Prediction:
        """Take one step in normalised units, as training does.

        `state` is (batch, frame, channel, latitude, longitude). `gaps` marks the state's masked
        points, and is needed if augmentation has moved them.
        """
        state = self.rules.fill_unread(state, gaps)
        if noise is not None and self.card.symmetries:
            mean, log_variance = self._advance_in_view(state, context, noise)
        else:
            mean, log_variance = self._advance(state, context, noise)
        if self.rules.has_bounds:
            mean = mean.clamp(*self.normalise(self.rules.limits))
        return Prediction(mean, log_variance)

    def _advance_in_view(self, state: Tensor, context: Tensor, noise: Tensor) -> Prediction:
        """Take a step on the globe rolled and mirrored as the noise says, and undo that after."""
        view = GlobeView.drawn(noise, self.card.symmetries, self.grid.shape[1])
        # A diagnostic's input stands for nothing, so a mirror must not change its sign.
        mirrored = mirror_states(state, self).masked_fill(self.rules.is_diagnostic, 0)
        mean, log_variance = self._advance(
            view.of(state, mirrored), view.of(context, mirror_context(context, self)), noise
        )
        back = view.inverse()
        if log_variance is not None:
            log_variance = back.of(log_variance, log_variance.flip(-2))
        return Prediction(back.of(mean, mirror_states(mean, self)), log_variance)

    def _advance(self, state: Tensor, context: Tensor, noise: Tensor | None) -> Prediction:
        """Call the network and, for a residual model, add its scaled output to persistence."""
        with arithmetic(self.precision, state.device):
            mean, log_variance = self.network(self.rules.pad(state), context, noise)
        mean = self.rules.unpad(mean)
        log_variance = None if log_variance is None else self.rules.unpad(log_variance)
        if self.card.model.residual:
            scale = _maps(self.change_std / self.std)
            mean = self._persistence(state, context) + scale * mean
            log_variance = None if log_variance is None else log_variance + 2 * scale.log()
        return Prediction(mean, log_variance)

    def _persistence(self, state: Tensor, context: Tensor) -> Tensor:
        """Return what a residual model adds to: the newest frame, damped if `relax` is set.

        A token holds fewer numbers than its patch, so the network cannot see every pattern in the
        state. Without damping, errors in those patterns add up from step to step.
        """
        if not self.card.model.relax:
            return state[:, -1]
        # The context's copy of the mean state has been turned and mirrored with the state.
        mean_state = context.narrow(1, len(self.task.static), len(self.task.channels))
        return state[:, -1] + _maps(self.relaxation) * (mean_state - state[:, -1])

    def step(
        self, state: Tensor, time: Tensor, forcing: Tensor | None, noise: Tensor | None
    ) -> Tensor:
        mean, log_variance = self.predict(self.normalise(state), self.context(time, forcing), noise)
        if self._deviations is not None and log_variance is not None:
            deviation = (log_variance.float() / 2).exp() * _maps(self.std)
            self._deviations.append(self.rules.fill_masked(deviation, math.nan))
        return self._physical(mean)

    def _physical(self, mean: Tensor) -> Tensor:
        """Convert a prediction to physical units, within its bounds and NaN at masked points."""
        state = self.denormalise(mean)
        if self.rules.has_bounds:
            # Undoing the normalisation rounds, which could leave rain just below zero.
            state = state.clamp(*self.rules.limits)
        return self.rules.fill_masked(state, math.nan)

    def check_deviation(self) -> None:
        if self.network.moments == 1:
            super().check_deviation()
        if not self.card.has_trained_variance:
            raise WeatherZooError(
                f"The model ({self.description}) has an untrained standard deviation, or one whose "
                "bounds were not imported. --deviation needs training with loss.name=nll."
            )

    def with_deviation(
        self, state: Tensor, time: Times, forcing: Tensor | None = None, noise: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        self.check_deviation()
        self._deviations = []
        try:  # an ordinary call, so that the user's hooks run
            return self(state, time, forcing, noise), self._deviations[-1]
        finally:
            self._deviations = None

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
        # Noise would turn the globe under the point, and zeros leave it as it is.
        noise = state.new_zeros(len(state), *self.noise_shape) if self.noise_shape else None
        run = partial(self, state, time, forcing, noise)
        with self.evaluating():
            return attention_map(self.network, run, self.task, self.grid, layer, at, channel)

    def with_legacy_mask(self, legacy_mask: bool = True) -> "TorchForecaster":
        conventions = replace(self.card.conventions, legacy_mask=legacy_mask)
        with torch.random.fork_rng(devices=[]):
            copy = TorchForecaster(self.card.model_copy(update={"conventions": conventions}))
        copy.load_state_dict(self.state_dict())
        copy.precision = self.precision
        copy.compile_layers(self.compilation is not None)
        return copy.to(self.device).train(self.training)

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        path = local_path(path)
        check_output(path, overwrite)
        write_tensors(path, CARD_KEY, self.card.model_dump_json(), self.state_dict())


def _relaxation_rates(
    statistics: Statistics, mean_state: np.ndarray, step_hours: int
) -> np.ndarray:
    """Return the share of its anomaly that each channel loses in a step, from 0 to 1.

    That is one minus the autocorrelation r of the anomalies: if their variance is v, that of their
    changes is 2 v (1 - r). In a channel whose anomalies are mostly seasonal, errors would then
    hardly decay, so no channel takes longer than `SLOWEST_RELAXATION_HOURS`.
    """
    assert statistics.change_std is not None
    anomaly_variance = statistics.std**2 - np.nanvar(mean_state, (1, 2), dtype=np.float64)
    lost_variance = statistics.change_std**2 / 2
    rates = lost_variance / np.maximum(anomaly_variance, lost_variance)
    return np.maximum(rates, 1 - math.exp(-step_hours / SLOWEST_RELAXATION_HOURS))


def _maps(values: Tensor) -> Tensor:
    """Reshape one value for each map to (map, 1, 1), so that it broadcasts over the grid."""
    return values[:, None, None]
