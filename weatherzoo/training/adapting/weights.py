"""Fill each tensor of the adapted network from the parent's.

How a tensor is carried over depends on its role, which the network's `roles` method states.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.models.roles import Joins, OnGrid, OnTokens, Reads, Serves, Writes
from weatherzoo.training.adapting.maps import covers, is_cut_out, move_maps, token_shares
from weatherzoo.training.adapting.position_bias import move_bias, tokens_of
from weatherzoo.training.adapting.projections import (
    Blocks,
    blocks_of,
    input_labels,
    mix,
    mixing,
    output_labels,
)
from weatherzoo.training.adapting.report import Carried


class Weights:
    """Fills the child's network from the parent's when it is constructed.

    Attributes:
        carried: How each of the child's tensors was carried over, by its name.
        dropped: The names of the parent's tensors that the child has no use for.
        towards_new: Bias tables, each with a mask of where a known token attends to a new one.
    """

    def __init__(self, parent: TorchForecaster, child: TorchForecaster) -> None:
        self.parent, self.child = parent, child
        self.old_roles, self.roles = parent.network.roles(), child.network.roles()
        self.old_layers = parent.network.attention_layers()
        self.layers = child.network.attention_layers()
        self.modules, self.new_modules = self._match_modules()
        self.towards_new: list[tuple[Tensor, Tensor]] = []
        self.carried: dict[str, Carried] = {}

        old = parent.network.state_dict()
        for name, tensor in child.network.state_dict().items():
            source = old.get(self._source(name))
            how = self._carry(name, tensor, None if source is None else source.cpu())
            self.carried[name] = Carried.NEW if name.startswith(self.new_modules) else how
        used = set(map(self._source, self.carried))
        self.dropped = [name for name in old if name not in used]

    def _match_modules(self) -> tuple[dict[str, str], tuple[str, ...]]:
        """Pair modules such as FengWu's branches with the parent's, by the variables they serve.

        Returns the prefix of the parent's module for each of the child's, and the prefixes of
        the modules that serve only new variables. Those start as copies of the parent's last.
        """
        old, new = _served(self.parent), _served(self.child)
        sources, added = {}, []
        for prefix, variables in new.items():
            sources[prefix] = max(reversed(old), key=lambda module: len(old[module] & variables))
            if not old[sources[prefix]] & variables:
                added.append(prefix)
        return sources, tuple(added)

    def _source(self, name: str) -> str:
        """Return the name of the parent's tensor from which the child's tensor `name` comes."""
        for ours, theirs in self.modules.items():
            if name.startswith(ours):
                return theirs + name.removeprefix(ours)
        return name

    def _carry(self, name: str, tensor: Tensor, old: Tensor | None) -> Carried:
        """Fill one tensor in place from the parent's `old`, if it has one, and say how."""
        layer, _, part = name.rpartition(".")
        role = self.roles.get(name) or self.roles.get(layer)
        if old is None:
            if isinstance(role, Writes) or (isinstance(role, Reads) and role.shares_tokens):
                tensor.zero_()
            return Carried.NEW
        if isinstance(role, Writes) or (isinstance(role, Reads) and part == "weight"):
            return self._carry_projection(layer, role, tensor, old)
        if isinstance(role, OnGrid):
            return self._carry_maps(name, role, tensor, old)
        if isinstance(role, OnTokens):
            return self._carry_table(name, role, tensor, old)
        if isinstance(role, Joins) and name.startswith(self.new_modules):
            tensor.zero_()
            return Carried.NEW
        if part == "bias_table" and layer in self.layers:
            return self._carry_bias(layer, tensor, old)
        if old.shape != tensor.shape:
            return Carried.NEW
        tensor.copy_(old)
        return Carried.KEPT

    def _carry_projection(
        self, layer: str, role: Reads | Writes, tensor: Tensor, old: Tensor
    ) -> Carried:
        """Fill a first or last layer's tensor, each block from that of the same map."""
        blocks = _blocks(self.child, layer)
        shares = mixing(_blocks(self.parent, self._source(layer)), blocks)
        # With zeros, a new input disturbs nothing, and a new output is persistence or the mean.
        # A new module keeps its random weights, so that its tokens hold something from the start.
        is_random = isinstance(role, Reads) and layer.startswith(self.new_modules)
        fresh = tensor if is_random else torch.zeros_like(tensor)
        tensor.copy_(mix(old, shares, role.axis if tensor.ndim > 1 else 0, fresh))
        if (blocks.is_used.ravel() & ~shares.any(1)).any():
            return Carried.EXTENDED
        return Carried.KEPT if np.count_nonzero(shares, 1).max() <= 1 else Carried.INTERPOLATED

    def _carry_maps(self, name: str, role: OnGrid, tensor: Tensor, old: Tensor) -> Carried:
        """Fill a tensor that lies on the grid, by regridding and taking the nearest levels."""
        before, after = self.parent.grid, self.child.grid
        is_copy = is_cut_out(before, after)
        if role.levels is not None:
            old_role = self.old_roles[self._source(name)]
            assert isinstance(old_role, OnGrid)
            theirs = np.take(self.parent.task.levels, np.asarray(old_role.levels))
            gaps = abs(np.subtract.outer(np.take(self.child.task.levels, role.levels), theirs))
            old, is_copy = old[..., gaps.argmin(1), :, :], is_copy and not gaps.min(1).any()
        self._require_cover(name)
        if not before.matches(after):
            old = move_maps(old[..., : before.shape[0], : before.shape[1]], before, after)
            padding = (0, tensor.shape[-1] - after.shape[1], 0, tensor.shape[-2] - after.shape[0])
            old = F.pad(old.reshape(-1, *after.shape), padding, "replicate")
        tensor.copy_(old.reshape(tensor.shape))
        return Carried.KEPT if is_copy else Carried.INTERPOLATED

    def _carry_table(self, name: str, role: OnTokens, table: Tensor, old: Tensor) -> Carried:
        """Fill a table with a vector for each token, by interpolating between tokens."""
        old_role = self.old_roles[self._source(name)]
        assert isinstance(old_role, OnTokens)
        self._require_cover(name)
        rows, columns = token_shares(old_role, self.parent.grid, role, self.child.grid)
        table.copy_(columns @ torch.tensordot(rows, old, 1))
        is_copy = all((shares.amax(1) == 1).all() for shares in (rows, columns))
        return Carried.KEPT if is_copy else Carried.INTERPOLATED

    def _require_cover(self, name: str) -> None:
        before, after = self.parent.grid, self.child.grid
        if not covers(before, after):
            raise WeatherZooError(
                f"The model holds maps of its own ({name}) on {before}, so it cannot be adapted "
                f"to {after}. Choose an area inside its grid."
            )

    def _carry_bias(self, layer: str, table: Tensor, old: Tensor) -> Carried:
        """Fill an attention layer's position bias, by latitude and pressure."""
        source = self._source(layer)
        moved, towards_new = move_bias(
            old,
            tokens_of(self.parent, source, self.old_layers[source].layout),
            tokens_of(self.child, layer, self.layers[layer].layout),
        )
        table.copy_(moved)
        if towards_new.any():
            self.towards_new.append((self.layers[layer].bias_table, towards_new))
            return Carried.EXTENDED
        return Carried.KEPT if torch.equal(moved, old) else Carried.INTERPOLATED


def _served(model: TorchForecaster) -> dict[str, set[str]]:
    """Return the variables of each module that serves only some channels, by the module's prefix.

    All surface fields count as one variable, whose name is empty.
    """
    names = [
        "" if channel.level is None else channel.variable for channel in model.task.padded_channels
    ]
    return {
        f"{name}.": {names[index] for index in role.channels}
        for name, role in model.network.roles().items()
        if isinstance(role, Serves)
    }


def _blocks(model: TorchForecaster, layer: str) -> Blocks:
    """Label the blocks of weights in one of a model's first or last layers."""
    role = model.network.roles()[layer]
    if isinstance(role, Reads):
        return blocks_of(role, input_labels(model.card))
    assert isinstance(role, Writes)
    return blocks_of(role, output_labels(model.card, model.network.moments))
