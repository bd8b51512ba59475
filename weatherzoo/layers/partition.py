"""Run a function over the windows of a layout: one gather in, and one out."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from weatherzoo.layers.kernels import works_in_pieces
from weatherzoo.layers.windows import PADDING, WindowLayout, groups


class Piece(NamedTuple):
    """Windows of a few types that share their masks. Slots run (window, place, type)."""

    types: slice
    region: Tensor | None  # (types, places); None if nothing is masked
    padding: Tensor | None  # (slots, 1); None if there is none
    queries: Tensor | None  # the slots that give an output; None if all do

    def select_queries(self, slots: Tensor) -> Tensor:
        return slots if self.queries is None else slots.index_select(1, self.queries)


class _Span(NamedTuple):
    """Where a piece lies in the flat arrays."""

    types: slice
    regions: slice
    slots: slice
    queries: slice
    is_masked: bool
    is_padded: bool


class Partition(nn.Module):
    """A layout's windows, cut into pieces of at most `types_per_piece` window types."""

    source: Tensor  # the token in each slot
    padding: Tensor
    region: Tensor
    queries: Tensor
    target: Tensor  # the token of each query
    inverse: Tensor  # the query of each token

    def __init__(self, layout: WindowLayout, types_per_piece: int) -> None:
        super().__init__()
        self.spans, self.rereads, arrays = _plan(layout, types_per_piece)
        self.piece_sizes = [span.slots.stop - span.slots.start for span in self.spans]
        for name, array in arrays.items():
            self.register_buffer(name, torch.from_numpy(array), persistent=False)

    def forward(
        self, x: Tensor, function: Callable[[Tensor, Piece], Tensor], overwrite: bool = False
    ) -> Tensor:
        """`function` maps a piece's (batch, slots, dim) to (batch, queries, dim).

        With `overwrite`, the result may take the place of `x`.
        """
        tokens = x.flatten(1, -2)
        if len(self.spans) == 1 or not works_in_pieces(x):
            parts = tokens.index_select(1, self.source).split(self.piece_sizes, 1)
            results = [function(p, self._piece(s)) for p, s in zip(parts, self.spans, strict=True)]
            joined = results[0] if len(results) == 1 else torch.cat(results, 1)
            return joined.index_select(1, self.inverse).view(x.shape)

        out = tokens if overwrite and not self.rereads else None
        for span in self.spans:
            result = function(tokens.index_select(1, self.source[span.slots]), self._piece(span))
            out = result.new_empty(tokens.shape) if out is None else out
            out.index_copy_(1, self.target[span.queries], result)
        assert out is not None
        return out.view(x.shape)

    def _piece(self, span: _Span) -> Piece:
        all_ask = span.queries.stop - span.queries.start == span.slots.stop - span.slots.start
        return Piece(
            types=span.types,
            region=self.region[span.regions] if span.is_masked else None,
            padding=self.padding[span.slots, None] if span.is_padded else None,
            queries=None if all_ask else self.queries[span.queries],
        )


@lru_cache(maxsize=32)  # so that the blocks of a network share their index arrays
def _plan(
    layout: WindowLayout, types_per_piece: int
) -> tuple[list[_Span], bool, dict[str, np.ndarray]]:
    """The pieces, whether one reads a token that an earlier one gives, and the flat arrays."""
    slots = layout.slots()
    is_given, rereads = np.zeros(math.prod(layout.resolution), bool), False
    spans: list[_Span] = []
    parts: dict[str, list[np.ndarray]] = {"token": [], "region": [], "queries": [], "target": []}
    ends = dict.fromkeys(parts, 0)

    def append(name: str, values: np.ndarray) -> slice:
        parts[name].append(values)
        ends[name] += len(values)
        return slice(ends[name] - len(values), ends[name])

    for windows in groups(slots):
        for first in range(0, layout.types, types_per_piece):
            types = slice(first, min(first + types_per_piece, layout.types))
            # With the type last, types and heads are neighbours and merge without a copy.
            token = slots.token[windows, types].swapaxes(1, 2).ravel()
            queries = np.flatnonzero(slots.is_query[windows, types].swapaxes(1, 2))
            region = slots.region[windows.start, types]
            if len(queries) == 0:
                continue
            rereads |= bool(is_given[token[token != PADDING]].any())
            is_given[token[queries]] = True
            append("target", token[queries])
            spans.append(
                _Span(
                    types,
                    append("region", region),
                    append("token", token),
                    append("queries", queries),
                    is_masked=bool((region != region[:, :1]).any()),
                    is_padded=bool((token == PADDING).any()),
                )
            )

    token, region, queries, target = (np.concatenate(part) for part in parts.values())
    return (
        spans,
        rereads,
        {
            "source": token.clip(0).astype(np.int32),
            "padding": token == PADDING,
            "region": region.astype(np.int32),
            "queries": queries.astype(np.int32),
            "target": target.astype(np.int64),
            "inverse": target.argsort().astype(np.int32),
        },
    )
