"""A `WindowLayout` as the index tables that the kernel's programs read."""

import json
from dataclasses import asdict
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from weatherzoo.layers.conventions import Conventions
from weatherzoo.layers.tuning.constants import constant, index_tensor
from weatherzoo.layers.windows import PADDING, WindowLayout, groups


class Tables(NamedTuple):
    """Where each slot of each window reads and writes.

    A *spare* slot is no token's query. It holds padding, or repeats a token of the first columns.
    The spare slots are numbered with the repeats first.
    """

    query_tokens: Tensor  # (window, type, place): the token, or -2 - n in the spare slot number n
    key_tokens: Tensor  # (window, type, place): the token; padding is one past the last
    regions: Tensor  # (group, type, place)
    bias_rows: Tensor  # (query, key)
    repeats: Tensor  # the token in each spare slot that repeats one
    spares: int
    groups: list[slice]  # the longitude windows that share a mask


@constant
def tables_of(layout: WindowLayout, device: torch.device) -> Tables:
    slots = layout.slots()
    runs = groups(slots)
    is_padding = slots.token == PADDING
    is_repeat = ~slots.is_query & ~is_padding
    repeats, spares = int(is_repeat.sum()), int((~slots.is_query).sum())
    query_tokens = slots.token.copy()
    query_tokens[is_repeat] = -2 - np.arange(repeats)
    query_tokens[is_padding] = -2 - np.arange(repeats, spares)
    return Tables(
        query_tokens=index_tensor(query_tokens, device),
        key_tokens=index_tensor(np.where(is_padding, slots.is_query.sum(), slots.token), device),
        regions=index_tensor(slots.region[[run.start for run in runs]], device),
        bias_rows=index_tensor(layout.bias_rows(), device),
        repeats=index_tensor(slots.token[is_repeat], device),
        spares=spares,
        groups=runs,
    )


@cache
def as_text(layout: WindowLayout) -> str:
    """The layout as JSON, since an operator's arguments can be text but not objects."""
    return json.dumps(asdict(layout), default=int)


@cache
def from_text(text: str) -> WindowLayout:
    """Rebuild a `WindowLayout` from the JSON of `as_text`."""

    def with_tuples(fields: dict) -> dict:
        return {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in fields.items()
        }

    fields = json.loads(text, object_hook=with_tuples)
    return WindowLayout(**fields | {"conventions": Conventions(**fields["conventions"])})
