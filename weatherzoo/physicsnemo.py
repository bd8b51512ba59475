"""Drop-in replacements for PhysicsNeMo's `Pangu` and `Fengwu`, with the longitude mask removed.

Weights trained there give other outputs here, unless `legacy_mask=True` restores that mask.
"""

import inspect
import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from weatherzoo import models
from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.layers.conventions import PHYSICSNEMO
from weatherzoo.layers.tuning.hooks import is_hooked
from weatherzoo.loading.mdlus import check_fit, read_mdlus
from weatherzoo.loading.mdlus_weights import translate

__all__ = ["Fengwu", "Pangu"]


class _DropIn(nn.Module):
    def __init__(self, network: models.Network, columns_per_window: int, legacy_mask: bool) -> None:
        super().__init__()
        self.network = network
        self.register_load_state_dict_pre_hook(_accept_physicsnemo_names)
        if not legacy_mask:
            _warn_of_seam(network.fields.grid[1], columns_per_window)

    @classmethod
    def from_checkpoint(cls, file_name: str | Path, legacy_mask: bool = False) -> Self:
        """Load a `.mdlus` file that PhysicsNeMo saved."""
        name, arguments, state = read_mdlus(file_name)
        if name != cls.__name__:
            raise WeatherZooError(f"{file_name} holds a {name}, not a {cls.__name__}.")
        unknown = sorted(arguments.keys() - inspect.signature(cls).parameters.keys())
        refuse(f"{file_name} has arguments that {name} does not take", unknown)
        arguments["legacy_mask"] = legacy_mask
        tensors = translate(state)
        # With `legacy_mask`, this trial build does not repeat the warning of a seam.
        trial: dict[str, Any] = arguments | {"legacy_mask": True}
        check_fit(file_name, lambda: cls(**trial).network, tensors)
        model = cls(**arguments)
        model.network.load_state_dict(tensors)
        return model

    def _check(self, x: Tensor) -> None:
        fields = self.network.fields
        expected = (fields.channels + fields.context, *fields.grid)
        if x.shape[1:] != expected:
            raise ValueError(f"expected the shape (batch, *{expected}), but got {tuple(x.shape)}")


class Pangu(_DropIn):
    network: models.Pangu

    def __init__(
        self,
        img_size: Sequence[int] = (721, 1440),
        patch_size: Sequence[int] = (2, 4, 4),
        embed_dim: int = 192,
        num_heads: Sequence[int] = (6, 12, 12, 6),
        window_size: Sequence[int] = (2, 6, 12),
        legacy_mask: bool = False,
    ) -> None:
        network = models.Pangu(
            models.Fields((img_size[0], img_size[1]), context=3),
            dim=embed_dim,
            heads=_tuple(num_heads),
            patch=_tuple(patch_size),
            window=_tuple(window_size),
            conventions=replace(PHYSICSNEMO, legacy_mask=legacy_mask),
        )
        super().__init__(network, 2 * patch_size[-1] * window_size[-1], legacy_mask)

    def prepare_input(self, surface: Tensor, surface_mask: Tensor, upper_air: Tensor) -> Tensor:
        """Join (B, 4), (3) or (B, 3), and (B, 5, 13) maps into (B, 72, lat, lon)."""
        surface_mask = surface_mask.expand(surface.shape[0], -1, -1, -1)
        return torch.cat([surface, surface_mask, upper_air.flatten(1, 2)], 1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The next surface (B, 4, lat, lon) and upper air (B, 5, 13, lat, lon)."""
        self._check(x)
        network, upper_air = self.network, x[:, 7:].unflatten(1, (5, 13))
        if type(network) is not models.Pangu or is_hooked(network):
            # The network's own order of levels is the reverse, which costs two copies of the state.
            state = torch.cat([x[:, :4], upper_air.flip(2).flatten(1, 2)], 1)
            mean, _ = network(state[:, None], x[:, 4:7])
            return mean[:, :4], mean[:, 4:].unflatten(1, (5, 13)).flip(2)
        surface, aloft = network.finish(network.stage1(network.embed(x[:, :7], upper_air)))
        assert surface is not None and aloft is not None
        return surface, aloft


class Fengwu(_DropIn):
    network: models.FengWu

    def __init__(
        self,
        img_size: Sequence[int] = (721, 1440),
        pressure_level: int = 37,
        embed_dim: int = 192,
        patch_size: Sequence[int] = (4, 4),
        num_heads: Sequence[int] = (6, 12, 12, 6),
        window_size: Sequence[int] = (2, 6, 12),
        legacy_mask: bool = False,
    ) -> None:
        network = models.FengWu(
            models.Fields((img_size[0], img_size[1]), levels=pressure_level),
            dim=embed_dim,
            heads=_tuple(num_heads[:2]),
            patch=_tuple(patch_size),
            window=_tuple(window_size),
            conventions=replace(PHYSICSNEMO, legacy_mask=legacy_mask),
        )
        super().__init__(network, 2 * patch_size[-1] * window_size[-1], legacy_mask)

    def prepare_input(
        self, surface: Tensor, z: Tensor, r: Tensor, u: Tensor, v: Tensor, t: Tensor
    ) -> Tensor:
        """Join (B, 4) and five (B, levels) stacks of maps into (B, 4 + 5 × levels, lat, lon)."""
        return torch.cat([surface, z, r, u, v, t], 1)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        """The next surface, z, r, u, v and t."""
        self._check(x)
        mean, _ = self.network(x[:, None])
        # Slices, since autograd forbids changing the results of `split` in place.
        ends = list(accumulate(self.network.modalities, initial=0))
        return tuple(mean[:, start:stop] for start, stop in pairwise(ends))


def _tuple(sizes: Sequence[int]) -> Any:
    """PhysicsNeMo's arguments may be lists, and the networks take tuples of a fixed length."""
    return tuple(sizes)


def _accept_physicsnemo_names(
    module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    theirs = {
        name.removeprefix(prefix): state.pop(name)
        for name in list(state)
        if name.startswith(prefix) and not name.startswith(f"{prefix}network.")
    }
    state.update({f"{prefix}network.{name}": t for name, t in translate(theirs).items()})


def _warn_of_seam(columns: int, multiple: int) -> None:
    if columns % multiple:
        below, above = (multiple * near(columns / multiple) for near in (math.floor, math.ceil))
        warnings.warn(
            f"With {columns} columns, PhysicsNeMo's zero padding lies between the last longitude "
            f"and the first, and leaves a seam there. Multiples of {multiple}, such as "
            f"{below or 2 * above} and {above}, have none; nor has weatherzoo.models on any grid.",
            stacklevel=4,
        )
