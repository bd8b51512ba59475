"""The symmetries of a rotating globe: turning it about its axis, and swapping north for south."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

if TYPE_CHECKING:
    from weatherzoo.forecaster.torch_forecaster import TorchForecaster


def mirror_states(states: Tensor, forecaster: "TorchForecaster") -> Tensor:
    """Swap north and south in normalised states (..., channel, latitude, longitude)."""
    zero = -forecaster.mean / forecaster.std
    return _reverse(states.flip(-2), forecaster.rules.changes_sign, zero)


def mirror_context(context: Tensor, forecaster: "TorchForecaster") -> Tensor:
    """Swap north and south in the context maps (batch, map, latitude, longitude).

    The maps of latitude are flipped too, so the model still knows which hemisphere it sees.
    """
    count = [context_map.kind for context_map in forecaster.card.context].count
    sizes = [count("static"), count("mean"), count("sin") + count("cos"), count("forcing")]
    static, means, angles, forcings = context.split(sizes, 1)
    if count("mean"):
        means = mirror_states(means, forecaster)
    if count("forcing"):
        zero = -forecaster.forcing_mean / forecaster.forcing_std
        by_time = forcings.flip(-2).unflatten(1, (-1, len(forecaster.task.forcing)))
        forcings = _reverse(by_time, forecaster.rules.forcing_changes_sign, zero).flatten(1, 2)
    return torch.cat([static.flip(-2), means, angles.flip(-2), forcings], 1)


def _reverse(maps: Tensor, changes_sign: Tensor, zero: Tensor) -> Tensor:
    """Negate the channels that change sign in a mirror, such as northward wind and vorticity.

    The maps are normalised, and `zero` is the normalised value of a physical 0 in each channel.
    """
    return torch.where(changes_sign, 2 * zero[:, None, None] - maps, maps)


class GlobeView(NamedTuple):
    """The rotation and reflection that each ensemble member applies to the globe for one step.

    Part of a network's error depends on where its patches and windows happen to lie. Members
    with different views do not share that part, so it turns into spread and leaves their mean.
    """

    shift: Tensor  # (batch,): the columns by which the globe is turned eastward
    is_mirrored: Tensor  # (batch,)

    @classmethod
    def drawn(cls, noise: Tensor, symmetries: Sequence[str], columns: int) -> "GlobeView":
        """Pick each member's view from the first entry of its noise. Zero picks the identity."""
        # A normal variable that is wrapped at its standard deviation is all but uniform.
        pick = (noise.flatten(1)[:, 0] * (2 * columns)).floor().long() % (2 * columns)
        shift = pick // 2 if "roll" in symmetries else torch.zeros_like(pick)
        return cls(shift, (pick % 2 if "mirror" in symmetries else torch.zeros_like(pick)) == 1)

    def of(self, maps: Tensor, mirrored: Tensor) -> Tensor:
        """Apply the views to maps (batch, ..., latitude, longitude), given their mirror image."""
        each = (-1, *[1] * (maps.ndim - 1))
        columns = torch.arange(maps.shape[-1], device=maps.device)
        sources = (columns - self.shift.view(each)) % maps.shape[-1]
        chosen = torch.where(self.is_mirrored.view(each), mirrored, maps)
        return chosen.gather(-1, sources.expand_as(maps))

    def inverse(self) -> "GlobeView":
        """Return the views that undo these."""
        return GlobeView(-self.shift, self.is_mirrored)
