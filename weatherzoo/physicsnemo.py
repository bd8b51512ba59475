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
    """What both classes share: they wrap our network, and load PhysicsNeMo's state dicts."""

    def __init__(self, network: models.Network, columns_per_window: int, legacy_mask: bool) -> None:
        super().__init__()
        self.network = network
        self.register_load_state_dict_pre_hook(_accept_physicsnemo_names)
        if not legacy_mask:
            _warn_of_seam(network.fields.grid[1], columns_per_window)

    @classmethod
    def from_checkpoint(cls, file_name: str | Path, legacy_mask: bool = False) -> Self:
        """Load a `.mdlus` file that PhysicsNeMo saved, without running any code in it.

        Args:
            file_name: The checkpoint, which must be of this class.
            legacy_mask: Keep the longitude mask that the weights were trained with.

        Returns:
            The model on the CPU, with the sizes that the file records.
        """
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
        """Raise `ValueError` unless `x` has the shape that `prepare_input` gives."""
        fields = self.network.fields
        expected = (fields.channels + fields.context, *fields.grid)
        if x.shape[1:] != expected:
            raise ValueError(f"expected the shape (batch, *{expected}), but got {tuple(x.shape)}")


class Pangu(_DropIn):
    """Pangu-Weather with the interface of PhysicsNeMo's `Pangu`. It works on normalised fields.

    Args:
        img_size: The grid's rows and columns.
        patch_size: The cells in a token: levels, rows, columns.
        embed_dim: The width of a token at full resolution.
        num_heads: The attention heads of the four stages.
        window_size: The tokens in a window: levels, rows, columns.
        legacy_mask: Mask along longitude as PhysicsNeMo does, which reproduces its outputs and its
            seam.
    """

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
        """Join the inputs into the one tensor (batch, 72, lat, lon) that `forward` takes.

        Args:
            surface: The surface fields, (batch, 4, lat, lon).
            surface_mask: The static maps, (3, lat, lon) or (batch, 3, lat, lon).
            upper_air: Five variables on 13 levels, (batch, 5, 13, lat, lon).
        """
        surface_mask = surface_mask.expand(surface.shape[0], -1, -1, -1)
        return torch.cat([surface, surface_mask, upper_air.flatten(1, 2)], 1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Predict the next surface (batch, 4, lat, lon) and upper air (batch, 5, 13, lat, lon)."""
        self._check(x)
        network, upper_air = self.network, x[:, 7:].unflatten(1, (5, 13))
        if type(network) is not models.Pangu or is_hooked(network):
            # A hook or a replaced network needs an ordinary call. That takes the levels in reverse
            # order, which costs two copies of the state that the shortcut below avoids.
            state = torch.cat([x[:, :4], upper_air.flip(2).flatten(1, 2)], 1)
            mean, _ = network(state[:, None], x[:, 4:7])
            return mean[:, :4], mean[:, 4:].unflatten(1, (5, 13)).flip(2)
        surface, aloft = network.finish(network.stage1(network.embed(x[:, :7], upper_air)))
        assert surface is not None and aloft is not None
        return surface, aloft


class Fengwu(_DropIn):
    """FengWu with the interface of PhysicsNeMo's `Fengwu`. It works on normalised fields.

    Args:
        img_size: The grid's rows and columns.
        pressure_level: The number of levels of each upper-air variable.
        patch_size: The cells in a token: rows, columns.
        embed_dim: The width of a token at full resolution.
        num_heads: The attention heads of the four stages. Only the first two are used.
        window_size: The tokens in a window: modalities, rows, columns.
        legacy_mask: Mask along longitude as PhysicsNeMo does, which reproduces its outputs and its
            seam.
    """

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
        """Join the inputs into the tensor (batch, 4 + 5 × levels, lat, lon) that `forward` takes.

        `surface` is (batch, 4, lat, lon), and each of the others is (batch, levels, lat, lon).
        """
        return torch.cat([surface, z, r, u, v, t], 1)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        """Predict the next surface, z, r, u, v and t, each shaped as in `prepare_input`."""
        self._check(x)
        mean, _ = self.network(x[:, None])
        # Take slices, since autograd forbids changing the results of `split` in place.
        ends = list(accumulate(self.network.modalities, initial=0))
        return tuple(mean[:, start:stop] for start, stop in pairwise(ends))


def _tuple(sizes: Sequence[int]) -> Any:
    """Make a tuple of sizes, which PhysicsNeMo also accepts as a list."""
    return tuple(sizes)


def _accept_physicsnemo_names(
    module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    """Before `load_state_dict`, translate any of PhysicsNeMo's tensors in `state` into ours."""
    theirs = {
        name.removeprefix(prefix): state.pop(name)
        for name in list(state)
        if name.startswith(prefix) and not name.startswith(f"{prefix}network.")
    }
    state.update({f"{prefix}network.{name}": t for name, t in translate(theirs).items()})


def _warn_of_seam(columns: int, multiple: int) -> None:
    """Warn if the grid's columns are no `multiple`, since padding them would leave a seam."""
    if columns % multiple:
        below, above = (multiple * near(columns / multiple) for near in (math.floor, math.ceil))
        warnings.warn(
            f"With {columns} columns, PhysicsNeMo's zero padding lies between the last longitude "
            f"and the first, and leaves a seam there. Multiples of {multiple}, such as "
            f"{below or 2 * above} and {above}, have none; nor has weatherzoo.models on any grid.",
            stacklevel=4,
        )
