"""What every network takes and gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from weatherzoo.layers.block import Stage
from weatherzoo.layers.earth_attention import EarthAttention
from weatherzoo.layers.patches import PatchRecovery

LOG_VARIANCE_BOUNDS = (-10.0, 0.5)


@dataclass(frozen=True)
class Fields:
    """How many fields of each kind there are, and on what grid."""

    grid: tuple[int, int]
    surface: int = 4
    upper: int = 5
    levels: int = 13
    frames: int = 1
    context: int = 0  # maps that are given and not forecast, such as orography
    wrap_longitude: bool = True

    def __post_init__(self) -> None:
        if not self.channels or (self.upper and not self.levels):
            raise ValueError("a network needs surface fields, or upper-air fields with levels")

    @property
    def channels(self) -> int:
        return self.surface + self.upper * self.levels


class Network(nn.Module):
    """The channel order and the log-variance head. A subclass supplies `advance`."""

    def __init__(self, fields: Fields, log_variance: bool = False) -> None:
        super().__init__()
        self.fields = fields
        self.moments = 2 if log_variance else 1

    def forward(self, state: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """The next state's mean and, if the network has that head, its log-variance.

        `state` is (batch, frames, channel, lat, lon): the surface fields, then each upper-air
        variable by ascending pressure. `context` is (batch, map, lat, lon).
        """
        fields = self.fields
        context = state[:, 0, :0] if context is None else context
        expected = (fields.frames, fields.channels, *fields.grid), (fields.context, *fields.grid)
        if (state.shape[1:], context.shape[1:]) != expected:
            raise ValueError(
                f"after the batch axis, state and context must have the shapes {expected}, "
                f"but have {tuple(state.shape[1:]), tuple(context.shape[1:])}"
            )
        out = self.advance(state, context).to(state.dtype)
        if self.moments == 1:
            return out[:, 0], None
        low, high = LOG_VARIANCE_BOUNDS
        return out[:, 0], low + F.softplus(high - F.softplus(high - out[:, 1]) - low)

    def advance(self, state: Tensor, context: Tensor) -> Tensor:
        """Return (batch, moment, channel, lat, lon)."""
        raise NotImplementedError

    @staticmethod
    def check_options(options: Mapping[str, Any]) -> None:
        """Raise `ValueError` if a config's values, valid one by one, do not go together."""

    def start_near_zero(self) -> None:
        """Shrink the initial output, so that a residual model starts training near persistence."""

    def recompute_activations(self, enabled: bool = True) -> None:
        """Trade time for memory in training: keep only each block's input."""
        for module in self.modules():
            if isinstance(module, Stage):
                module.recompute = enabled


class WindowTransformer(Network):
    """A network of patches and stages of Earth attention, as both papers' are."""

    def favour_neighbours(self) -> None:
        for module in self.modules():
            if isinstance(module, EarthAttention):
                module.favour_neighbours()

    def start_near_zero(self) -> None:
        for module in self.modules():
            if isinstance(module, PatchRecovery):
                module.weight.detach().mul_(0.1)


def stack_maps(frames: Tensor, context: Tensor) -> Tensor:
    """All the frames of some fields, then the context, as one stack of maps."""
    maps = frames.flatten(1, 2)
    if not context.shape[1]:
        return maps
    return torch.cat([maps, context], 1) if maps.shape[1] else context


def rising_rates(highest: float, outer: int, inner: int) -> tuple[list[float], list[float]]:
    """Drop-path rates for the full and the half resolution, which rise towards the middle."""
    rates = np.linspace(0, highest, outer + inner).tolist()
    return rates[:outer], rates[outer:]
