"""Move tokens into their windows and back. One gather does the padding, roll and partition.

A *slot* is one place in one window. It holds a token or padding.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from weatherzoo.layers.tuning.constants import constant, index_tensor, is_traced
from weatherzoo.layers.tuning.hooks import tunable
from weatherzoo.layers.windows import PADDING, WindowLayout, groups


class Windows(NamedTuple):
    """The indices that gather tokens into the windows of some types, and scatter them back.

    They cover all the longitude windows of those types, and so every key that their queries need.
    Windows come in groups that share a mask. A global grid has one group, and a regional grid has
    more, for its edges.
    """

    types: slice
    rows: Tensor  # (window, 3, place, type): each slot's query, key and value; see `_qkv_rows`
    slot: Tensor  # (token,): the slot, flattened, in which each token is a query
    is_padded: bool
    group_sizes: list[int]
    regions: list[Tensor | None]  # for each group (type, place), or None if nothing is masked
    # If the fused kernel is to attend within the whole grid's windows: the layout as text, and the
    # type with which the kernel was checked.
    kernel: tuple[str, torch.dtype] | None = None

    def pad(self, tokens: Tensor) -> Tensor:
        """Append to (batch, token, dim) one token of zeros, which all padding slots read."""
        return F.pad(tokens, (0, 0, 0, 1)) if self.is_padded else tokens

    def gather(self, qkv: Tensor) -> Sequence[Tensor]:
        """Gather padded queries, keys and values (batch, token, 3 × dim) into their windows.

        Returns a tensor (batch, window, 3, place, type, dim) for each group.
        """
        thirds = rearrange(qkv, "batch token (third dim) -> batch (token third) dim", third=3)
        # Unlike indexing, `index_select` has a backward pass that is repeatable on many threads.
        slots = thirds.index_select(1, self.rows.flatten()).unflatten(1, self.rows.shape)
        return slots.split(self.group_sizes, 1) if len(self.regions) > 1 else [slots]

    def scatter(self, groups: list[Tensor]) -> Tensor:
        """Put the groups' results (batch, window, place, type, dim) back as (batch, token, dim)."""
        slots = torch.cat(groups, 1) if len(groups) > 1 else groups[0]
        return slots.flatten(1, 3).index_select(1, self.slot)


class Piece(NamedTuple):
    """The windows of a run of types, which can be computed apart from the rest of the grid."""

    tokens: Tensor  # where the piece's tokens lie in the flattened grid
    windows: Windows  # over those tokens alone


@tunable
class Partition(nn.Module):
    """Holds the indices of a `WindowLayout` as tensors on the layer's device."""

    # A compiler or an exporter reads these buffers. Eager calls share tensors that are made once.
    source: Tensor
    slot: Tensor
    region: Tensor

    def __init__(self, layout: WindowLayout) -> None:
        super().__init__()
        index = _index(layout)
        self.layout, self.types, self.group_sizes = layout, layout.types, index.group_sizes
        self.is_padded = bool(index.is_padded.any())
        self.is_masked = [bool(types.any()) for types in index.is_masked]
        for name in "source", "slot", "region":
            self.register_buffer(name, torch.from_numpy(getattr(index, name)), persistent=False)

    def windows(self) -> Windows:
        """Return the windows of the whole grid."""
        if is_traced():
            rows = _qkv_rows(self.source)
        else:
            rows = _rows_of_grid(self.layout, self.source.device)
        regions = [
            self.region[group] if is_masked else None
            for group, is_masked in enumerate(self.is_masked)
        ]
        types = slice(0, self.types)
        return Windows(types, rows, self.slot, self.is_padded, self.group_sizes, regions)

    def pieces(self, borders: Sequence[int]) -> list[Piece]:
        """Cut the grid into the runs of window types that lie between these borders."""
        return _pieces(self.layout, self.source.device, tuple(borders))

    def order_by_type(self) -> tuple[Tensor, Tensor]:
        """Return the permutation that sorts the tokens by their window's type, and its inverse."""
        return _order_by_type(self.layout, self.source.device)


class _Index(NamedTuple):
    """A layout's indices as NumPy arrays, from which each device's tensors are made."""

    source: np.ndarray  # (window, place, type): each slot's token; padding is one past the last
    slot: np.ndarray  # as in `Windows`
    region: np.ndarray  # (group, type, place)
    by_type: np.ndarray  # the tokens, sorted by the type of their window
    starts: np.ndarray  # where each type begins in `by_type`
    group_sizes: list[int]
    is_masked: np.ndarray  # (group, type)
    is_padded: np.ndarray  # (type,)


@lru_cache(maxsize=32)  # so that the blocks of a network share their arrays
def _index(layout: WindowLayout) -> _Index:
    """Work out which token fills each slot, and in which slot each token is a query."""
    slots = layout.slots()
    runs = groups(slots)
    region = slots.region[[run.start for run in runs]]
    # With the type last, types and heads are neighbours, and merge into one axis with no copy.
    token, is_query = slots.token.swapaxes(1, 2), slots.is_query.swapaxes(1, 2)
    slot = np.flatnonzero(is_query)[token[is_query].argsort()]
    source = np.where(token == PADDING, len(slot), token)
    type_of_token = slot % layout.types
    by_type = type_of_token.argsort(kind="stable")
    return _Index(
        source=np.ascontiguousarray(source, np.int32),
        slot=slot.astype(np.int32),
        region=np.ascontiguousarray(region, np.int32),
        by_type=by_type.astype(np.int32),
        starts=np.searchsorted(type_of_token[by_type], np.arange(layout.types + 1)),
        group_sizes=[run.stop - run.start for run in runs],
        is_masked=(region != region[..., :1]).any(-1),
        is_padded=(token == PADDING).any((0, 1)),
    )


def _qkv_rows(source: Tensor) -> Tensor:
    """Turn each slot's token into the three rows that hold its query, key and value.

    The rows are those of the projection reshaped to (token × 3, dim).
    """
    third = torch.arange(3, dtype=source.dtype, device=source.device)
    return 3 * source[:, None] + third[:, None, None]


@constant
def _rows_of_grid(layout: WindowLayout, device: torch.device) -> Tensor:
    return _qkv_rows(index_tensor(_index(layout).source, device))


@constant
def _order_by_type(layout: WindowLayout, device: torch.device) -> tuple[Tensor, Tensor]:
    by_type = _index(layout).by_type
    return index_tensor(by_type, device), index_tensor(by_type.argsort(), device)


@constant
def _pieces(layout: WindowLayout, device: torch.device, borders: tuple[int, ...]) -> list[Piece]:
    """Build the `Piece` of each run of window types between two neighbouring borders."""
    index, pieces = _index(layout), []
    number_in_piece = np.empty(len(index.slot) + 1, np.int32)  # of each token, and of the padding
    for start, stop in pairwise(borders):
        types, tokens = slice(start, stop), index.by_type[index.starts[start] : index.starts[stop]]
        number_in_piece[tokens], number_in_piece[-1] = np.arange(len(tokens)), len(tokens)
        window_and_place, window_type = np.divmod(index.slot[tokens], layout.types)
        windows = Windows(
            types,
            rows=_qkv_rows(index_tensor(number_in_piece[index.source[..., types]], device)),
            slot=index_tensor(window_and_place * (stop - start) + window_type - start, device),
            is_padded=bool(index.is_padded[types].any()),
            group_sizes=index.group_sizes,
            regions=[
                index_tensor(region[types], device) if is_masked[types].any() else None
                for region, is_masked in zip(index.region, index.is_masked, strict=True)
            ],
        )
        pieces.append(Piece(index_tensor(tokens, device, np.int64), windows))
    return pieces
