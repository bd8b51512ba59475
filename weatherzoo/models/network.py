"""The interface of every network, and what the networks of this package share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
import torch.nn.functional as F
from annotated_types import Interval
from torch import Tensor

from weatherzoo.layers.earth_attention import EarthAttention
from weatherzoo.layers.patches import OverlappingRecovery, PatchRecovery
from weatherzoo.layers.tuning.compiling import Compilable, compilable
from weatherzoo.layers.tuning.pieces import Recomputable, by_rows, recomputed
from weatherzoo.models.roles import TensorRole, TokenMap

LOG_VARIANCE_BOUNDS = (-10.0, 0.5)

# The options that the networks share, with their limits and meanings in a config.
Extent = Annotated[int, Interval(ge=1, le=32)]
Count = Annotated[int, Interval(ge=1, le=128)]

Width = Annotated[int, Interval(ge=1, le=4096), "Token width; doubled at half resolution."]
Window = Annotated[
    tuple[Extent, Extent, Extent], "Tokens in a window: levels or modalities, rows, columns."
]
MlpRatio = Annotated[int, Interval(ge=1, le=16), "Hidden width of the MLP over `dim`."]
DropPath = Annotated[float, Interval(ge=0, lt=1), "The highest rate of skipping a branch."]
Noise = Annotated[
    int, Interval(ge=0, le=1024), "Random numbers for each member and step of an ensemble."
]
LocalStart = Annotated[bool, "Start the position bias so that each head favours a neighbour."]
LogVariance = Annotated[bool, "Also predict each output's log-variance."]


@dataclass(frozen=True)
class Fields:
    """The grid of a network's input, and how many fields of each kind it has.

    Args:
        grid: The numbers of latitudes and of longitudes.
        surface: The number of surface fields.
        upper: The number of upper-air variables.
        levels: The number of pressure levels of each upper-air variable.
        frames: The number of consecutive states that go in.
        context: The number of maps that go in but are not forecast, such as the orography.
        wrap_longitude: Whether the grid goes round the globe.
    """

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
        """The number of maps in one state: the surface fields, and each variable at each level."""
        return self.surface + self.upper * self.levels


class _BoundLogVariance(Recomputable):
    """Clamp log-variances (..., lat, lon) smoothly to `LOG_VARIANCE_BOUNDS`."""

    @compilable
    @by_rows(axis=-2, to_axis=-2)
    @recomputed
    def forward(self, x: Tensor) -> Tensor:
        low, high = LOG_VARIANCE_BOUNDS
        return low + F.softplus(high - F.softplus(high - x) - low)


class Network(Compilable):
    """The base class of all networks, which map normalised states to the next one.

    It checks the inputs' shapes and bounds the log-variance. A subclass supplies `advance`. A
    network that takes noise sets `noise_shape`, and its `advance` gets the noise as a third
    argument.

    Args:
        fields: The grid, and the number of fields of each kind.
        log_variance: Whether the network also predicts the log-variance of each output.
    """

    noise_shape: tuple[int, ...] = ()
    # Whether each step gives every parameter a gradient. If so, training on several processes need
    # not search for the parameters that got none.
    uses_every_weight: bool = False
    # Whether the network learns a vector for each position, in which it can store geography.
    has_position_tables: bool = False

    def __init__(self, fields: Fields, log_variance: bool = False) -> None:
        super().__init__()
        self.fields = fields
        self.moments = 2 if log_variance else 1
        self.bound_log_variance = _BoundLogVariance()

    def forward(
        self, state: Tensor, context: Tensor | None = None, noise: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Predict the next state, in normalised units.

        Args:
            state: The last states, (batch, frame, channel, lat, lon), the newest last. The channels
                are the surface fields, and then each upper-air variable by ascending pressure.
            context: The maps that are not forecast, (batch, map, lat, lon), if there are any.
            noise: Standard normal values, ``(batch, *noise_shape)``, for a network that takes
                noise. The default is zeros.

        Returns:
            The mean, (batch, channel, lat, lon), and the log-variance in the same shape. The
            log-variance is None if the network does not predict it.
        """
        fields = self.fields
        context = state[:, 0, :0] if context is None else context
        expected = (fields.frames, fields.channels, *fields.grid), (fields.context, *fields.grid)
        if (state.shape[1:], context.shape[1:]) != expected:
            raise ValueError(
                f"after the batch axis, state and context must have the shapes {expected}, "
                f"but have {tuple(state.shape[1:]), tuple(context.shape[1:])}"
            )
        inputs = state, context, *self._noise_argument(state, noise)
        out = self._call_advance(*inputs).to(state.dtype)
        if self.moments == 1:
            return out[:, 0], None
        return out[:, 0], self.bound_log_variance(out[:, 1])

    @compilable
    def _call_advance(self, *inputs: Tensor) -> Tensor:
        return self.advance(*inputs)

    @property
    def compiles_whole(self) -> bool:
        """A network of Earth attention is compiled block by block, and any other in one piece."""
        return not self.attention_layers()

    def _noise_argument(self, state: Tensor, noise: Tensor | None) -> list[Tensor]:
        """Check the noise, and return it as the last argument of `advance`, if that takes one."""
        if not self.noise_shape:
            if noise is not None:
                raise ValueError("this network takes no noise")
            return []
        shape = (state.shape[0], *self.noise_shape)
        if noise is not None and noise.shape != shape:
            raise ValueError(f"noise must have the shape {shape}, but has {tuple(noise.shape)}")
        return [state.new_zeros(shape) if noise is None else noise]

    def advance(self, state: Tensor, context: Tensor) -> Tensor:
        """Compute the network's raw output. A subclass must implement this.

        Args:
            state: Normalised states, (batch, frame, channel, lat, lon).
            context: The maps that are not forecast, (batch, map, lat, lon). There may be 0 maps.

        Returns:
            A tensor (batch, moment, channel, lat, lon). The first moment is the mean. With
            `log_variance` there is a second, the log-variance before it is bounded.
        """
        raise NotImplementedError

    @staticmethod
    def check_options(options: Mapping[str, Any]) -> None:
        """Raise `ValueError` if options that are each valid do not go together.

        Args:
            options: The constructor's keyword arguments, from the config's `model` section.
        """

    def start_near_zero(self) -> None:
        """Shrink the initial output, so that a residual model starts training near persistence."""

    def recompute_activations(self, enabled: bool = True) -> None:
        """Trade time for memory in training: keep only the input of each block and resampling."""
        for module in self.modules():
            if isinstance(module, Recomputable):
                module.recompute = enabled

    def attention_layers(self) -> dict[str, EarthAttention]:
        """Return the network's Earth attention layers, by their names in `named_modules`."""
        return {
            name: module
            for name, module in self.named_modules()
            if isinstance(module, EarthAttention)
        }

    def roles(self) -> dict[str, TensorRole]:
        """Say which layers and tensors depend on the fields or the grid, for adapting weights.

        Returns:
            A role from `weatherzoo.models.roles` for each of them, by its name in the network.
        """
        return {}

    def input_numbers(self) -> tuple[np.ndarray, np.ndarray]:
        """Number the inputs for `Reads`: the state's as (frame, channel), then the context's."""
        frames, channels = self.fields.frames, self.fields.channels
        state = np.arange(frames * channels).reshape(frames, channels)
        return state, state.size + np.arange(self.fields.context)

    def output_numbers(self) -> np.ndarray:
        """Number the output maps for `Writes`, as an array (moment, channel)."""
        return np.arange(self.moments * self.fields.channels).reshape(self.moments, -1)

    def token_map(self, layer: str) -> TokenMap:
        """Say which token holds each channel and cell, in the named one of `attention_layers`."""
        raise NotImplementedError(f"{type(self).__name__} does not say what its tokens cover")

    @property
    def never_shifts(self) -> bool:
        """Whether there are several windows and none shifts, so that nothing crosses an edge."""
        layouts = [layer.layout for layer in self.attention_layers().values()]
        is_cut = any(max(layout.counts) > 1 for layout in layouts)
        return is_cut and not any(any(layout.shift) for layout in layouts)


class WindowTransformer(Network):
    """The base class of the networks built from patches and stages of Earth attention."""

    uses_every_weight = True

    def favour_neighbours(self) -> None:
        """Initialise every layer's position bias so that each head favours one neighbour."""
        for layer in self.attention_layers().values():
            layer.favour_neighbours()

    def start_near_zero(self) -> None:
        for module in self.modules():
            if isinstance(module, PatchRecovery | OverlappingRecovery):
                module.weight.detach().mul_(0.1)


def check_heads(heads: Sequence[int], widths: Sequence[int]) -> None:
    """Raise `ValueError` unless each stage's width divides among its heads."""
    if any(width % count for count, width in zip(heads, widths, strict=True)):
        raise ValueError(f"heads {list(heads)} must divide the stages' widths {list(widths)}")


def stack_maps(frames: Tensor, context: Tensor) -> Tensor:
    """Stack frames (batch, frame, field, lat, lon) and then the context along one axis of maps."""
    maps = frames.flatten(1, 2)
    if not context.shape[1]:
        return maps
    return torch.cat([maps, context], 1) if maps.shape[1] else context


def rising_rates(highest: float, outer: int, inner: int) -> tuple[list[float], list[float]]:
    """Return drop-path rates that rise evenly from 0 to `highest`, split between two stages.

    The first list is for the `outer` blocks at full resolution, and the second for the `inner`
    ones.
    """
    rates = np.linspace(0, highest, outer + inner).tolist()
    return rates[:outer], rates[outer:]
