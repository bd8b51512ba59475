"""Solve one window of 4D-Var: find the frames whose forecast best fits background and evidence.

The cost is ½ |v|² + ½ Σ (H(M(background + B^½ v)) − observed)² / error², over the control v.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from weatherzoo.assimilation.covariance import CovarianceRoot
from weatherzoo.assimilation.observing import Window
from weatherzoo.domain.task import Channel
from weatherzoo.domain.variable_table import HUMIDITIES
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.base import Forecaster

HISTORY = 20  # L-BFGS remembers so many iterations.
LIMIT = 2.5  # background errors, which an increment nears smoothly if it is fitted to an outcome

# From a window's initial frames to its states: the newest frame, and then each step's.
Run = Callable[[Tensor], Iterator[Tensor]]


class Analysis(NamedTuple):
    """One window's result."""

    states: np.ndarray  # the analysed frames and then each step: (time, channel, lat, lon)
    before: np.ndarray  # by observed channel: the weighted sum of the squared departures
    after: np.ndarray
    gradient: float  # what is left of its norm, as a share of the first
    runs: int  # of the model, forward and back


class _StopError(Exception):
    """Ends the minimiser's loop from within."""


@dataclass
class Minimiser:
    """Minimises the cost by L-BFGS.

    `errors` and `expected` are by observed channel: the standard deviations of an observation's
    error, and of its departure from the background.
    """

    model: Forecaster
    root: CovarianceRoot
    errors: np.ndarray
    expected: np.ndarray
    iterations: int
    tolerance: float
    is_outcome: bool

    def analyse(
        self, background: Tensor, run: Run, window: Window, advance: Callable[[], None]
    ) -> Analysis:
        """Screen a window's observations, and fit the initial frames to them.

        `background` is (frames, channel, latitude, longitude). `advance` is called after each run.
        """
        with torch.no_grad():
            states = list(run(background))
            if not all(map(self._is_finite, states[1:])):
                raise WeatherZooError("The model gave NaN or infinity from the background.")
            window.screen(states, self.expected)
            before = window.squares(states).cpu().numpy()
        frames, gradient, runs = background, 0.0, 0
        if window.used.any():
            del states
            frames, gradient, runs = self._minimise(background, run, window, advance)
            with torch.no_grad():
                states = list(run(frames))
        with torch.no_grad():
            after = window.squares(states).cpu().numpy()
        return Analysis(
            torch.stack([*frames, *states[1:]]).cpu().numpy(), before, after, gradient, runs
        )

    def _minimise(
        self, background: Tensor, run: Run, window: Window, advance: Callable[[], None]
    ) -> tuple[Tensor, float, int]:
        """Return the best frames, the share of the gradient that is left, and the runs made."""
        control = background.new_zeros(self.root.shape, requires_grad=True)
        variances = background.new_tensor(self.errors**2)
        best, least, norms = control.detach().clone(), math.inf, list[float]()
        left = 1.0

        def cost_and_gradient() -> Tensor:
            nonlocal best, least, left
            misfit = window.squares(run(self._frames(background, control))) / variances
            cost = (control.square().sum() + misfit.sum()) / 2
            (control.grad,) = torch.autograd.grad(cost, control)
            norms.append(norm := float(control.grad.norm()))
            advance()
            if not math.isfinite(cost.item() + norm):
                raise _StopError
            if cost.item() < least:
                best, least = control.detach().clone(), cost.item()
                left = norm / norms[0] if norm else 0.0
            if left <= self.tolerance or len(norms) > self.iterations:
                raise _StopError
            return cost

        optimiser = torch.optim.LBFGS(
            [control],
            max_iter=self.iterations + 1,
            history_size=HISTORY,
            line_search_fn="strong_wolfe",
        )
        with _frozen(self.model), suppress(_StopError):
            optimiser.step(cost_and_gradient)
        return self._frames(background, best), left, len(norms)

    def _frames(self, background: Tensor, control: Tensor) -> Tensor:
        """Add a control's increment, but take no value further out of its bounds than it was."""
        increment = self.root(control)
        if self.is_outcome:
            # A model's own error would else be put into the start, as weather that was not there.
            within = increment.clamp(-self.root.amplitudes, self.root.amplitudes)
            room = (LIMIT - 1) * self.root.amplitudes.clamp(min=1e-30)
            increment = within + room * torch.tanh((increment - within) / room)
        frames = background + increment
        if self._limits is None:
            return frames
        low, high = self._limits
        return frames.clamp(background.fmin(low), background.fmax(high))

    @cached_property
    def _limits(self) -> Tensor | None:
        """The channels' lower and upper bounds, (2, channel, 1, 1), unless none has any."""
        bounds = np.array([_bounds(channel) for channel in self.model.task.channels]).T
        if np.isinf(bounds).all():
            return None
        return self.root.amplitudes.new_tensor(bounds)[..., None, None]

    @cached_property
    def _masked_cells(self) -> int:
        masked = (channel for channel in self.model.task.channels if channel.masked)
        return sum(int(self.model.mask[channel].sum()) for channel in masked)

    def _is_finite(self, state: Tensor) -> bool:
        """Tell whether a state has no more NaN or infinite values than its masks explain."""
        return int((~state.isfinite()).sum()) <= self._masked_cells


def _bounds(channel: Channel) -> tuple[float, float]:
    """Return a channel's least and greatest value. Humidity is never below 0."""
    low, high = channel.bounds
    if low is None:
        low = 0 if channel.variable in HUMIDITIES else -math.inf
    return low, math.inf if high is None else high


@contextmanager
def _frozen(model: Forecaster) -> Iterator[None]:
    """Switch the weights' gradients off, so that the backward pass keeps less and runs faster."""
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    try:
        for weight in trained:
            weight.requires_grad_(False)
        yield
    finally:
        for weight in trained:
            weight.requires_grad_(True)
