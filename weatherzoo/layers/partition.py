"""Move tokens into their windows and back. One gather stands for pad, roll and partition."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from weatherzoo.layers.tuning.hooks import tunable
from weatherzoo.layers.windows import PADDING, WindowLayout, groups


class Windows(NamedTuple):
    """All the longitude windows of some window types, and so every key of their queries.

    Windows come in groups that share a mask. A global grid has one group, and a regional grid
    has more, for its edges.
    """

    types: slice
    source: Tensor  # (window, place, type): the token in each slot; padding is one past the last
    slot: Tensor  # (token,): the slot, flattened, in which each token is a query
    is_padded: bool
    group_sizes: list[int]
    regions: list[Tensor | None]  # for each group (type, place), or None if nothing is masked

    def pad(self, tokens: Tensor) -> Tensor:
        """Add to (batch, token, dim) the one token of zeros that all padding slots read."""
        return F.pad(tokens, (0, 0, 0, 1)) if self.is_padded else tokens

    def gather(self, qkv: Tensor) -> Sequence[Tensor]:
        """Padded (batch, token, 3 × dim) -> for each group (batch, window, 3, place, type, dim)."""
        thirds = rearrange(qkv, "batch token (third dim) -> batch (token third) dim", third=3)
        third = torch.arange(3, device=qkv.device)[:, None, None]
        rows = 3 * self.source[:, None] + third
        # Unlike indexing, `index_select` has a backward pass that is repeatable on many threads.
        slots = thirds.index_select(1, rows.flatten()).unflatten(1, rows.shape)
        return slots.split(self.group_sizes, 1) if len(self.regions) > 1 else [slots]

    def scatter(self, groups: list[Tensor]) -> Tensor:
        """For each group (batch, window, place, type, dim) -> (batch, token, dim)."""
        slots = torch.cat(groups, 1) if len(groups) > 1 else groups[0]
        return slots.flatten(1, 3).index_select(1, self.slot)


@tunable
class Partition(nn.Module):
    """A `WindowLayout` as index tensors, which follow the layer to its device."""

    source: Tensor  # as in `Windows`, for all types
    slot: Tensor
    region: Tensor  # (group, type, place)
    by_type: Tensor  # the tokens, sorted by the type of their window
    rank: Tensor  # where each token stands in `by_type`

    def __init__(self, layout: WindowLayout) -> None:
        super().__init__()
        self.types = layout.types
        arrays, self.starts, self.group_sizes, self.masked, self.padded = _index(layout)
        for name, array in arrays.items():
            self.register_buffer(name, torch.from_numpy(array), persistent=False)

    def tokens(self, types: slice) -> Tensor:
        """Where in the flattened grid the tokens of these window types lie."""
        return self.by_type[self.starts[types.start] : self.starts[types.stop]]

    def windows(self, types: slice | None = None) -> Windows:
        """The windows of the whole grid, or those of some types over `self.tokens(types)`."""
        if types is None:
            types, source, slot = slice(0, self.types), self.source, self.slot
        else:
            first, count = self.starts[types.start], len(self.tokens(types))
            source = self.source[..., types]
            ranks = self.rank[source.clamp(max=len(self.rank) - 1)] - first
            source = torch.where(source == len(self.rank), count, ranks)
            slot = self.slot[self.tokens(types)]
            slot = slot // self.types * source.shape[-1] + slot % self.types - types.start
        regions = [
            self.region[group, types] if any(masked[types]) else None
            for group, masked in enumerate(self.masked)
        ]
        return Windows(types, source, slot, any(self.padded[types]), self.group_sizes, regions)


class _Index(NamedTuple):
    arrays: dict[str, np.ndarray]
    starts: list[int]  # where each type begins in `by_type`
    group_sizes: list[int]
    masked: list[list[bool]]  # for each group and type
    padded: list[bool]  # for each type


@lru_cache(maxsize=32)  # so that the blocks of a network share their arrays
def _index(layout: WindowLayout) -> _Index:
    slots = layout.slots()
    runs = groups(slots)
    region = slots.region[[run.start for run in runs]]
    # With the type last, types and heads are neighbours, and merge into one axis with no copy.
    token, is_query = slots.token.swapaxes(1, 2), slots.is_query.swapaxes(1, 2)
    slot = np.flatnonzero(is_query)[token[is_query].argsort()]
    type_of_token = slot % layout.types
    by_type = type_of_token.argsort(kind="stable")
    arrays = {
        "source": np.where(token == PADDING, len(slot), token),
        "slot": slot,
        "region": region,
        "by_type": by_type,
        "rank": by_type.argsort(),
    }
    return _Index(
        {name: np.ascontiguousarray(array, np.int32) for name, array in arrays.items()},
        starts=np.searchsorted(type_of_token[by_type], np.arange(layout.types + 1)).tolist(),
        group_sizes=[run.stop - run.start for run in runs],
        masked=(region != region[..., :1]).any(-1).tolist(),
        padded=(token == PADDING).any((0, 1)).tolist(),
    )
