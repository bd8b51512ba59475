"""Rearrange the weights of a network's first and last layers for other inputs and outputs.

Those weights have one block for each input or output map. Each block gets a label that says which
map it belongs to, and goes to the block of the new model that has the same label.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from weatherzoo.domain.task import Channel, Task
from weatherzoo.domain.variables import accumulated_name, accumulation_hours
from weatherzoo.forecaster.card import Card
from weatherzoo.models.roles import NO_MAP, Reads, Writes


class Label(NamedTuple):
    """What one input or output map is, in terms that are the same in the parent and the child."""

    kind: str
    variable: str
    level: float | None = None
    hours: int = 0  # from the newest input frame, so negative for older frames
    is_used: bool = True  # the weights of an unused map have never been trained


def input_labels(card: Card) -> list[Label]:
    """Label a model's input maps: each frame's channels, and then the context.

    A field has the same label as a channel and as a forcing, so it can change its role.
    """
    task, read = card.task, set(card.task.prognostic)
    labels = [
        _label("field", channel, task, steps, channel in read)
        for steps in range(1 - task.frames, 1)
        for channel in task.padded_channels
    ]
    for kind, of, steps in card.context:
        channel = of if isinstance(of, Channel) else Channel(of)
        labels.append(_label("field" if kind == "forcing" else kind, channel, task, steps))
    return labels


def output_labels(card: Card, moments: int) -> list[Label]:
    """Label a model's output maps: each channel's mean, and then any log-variance.

    A residual model predicts changes, except for its diagnostics. A change and a value have
    different labels, since the weights for one are of no use for the other.
    """
    task, written = card.task, set(card.task.channels)
    changes = set(task.prognostic if card.model.residual else ())
    labels = []
    for moment in ("mean", "log-variance")[:moments]:
        for channel in task.padded_channels:
            kind = f"{moment} of the {'change' if channel in changes else 'value'}"
            labels.append(_label(kind, channel, task, 0, is_used=channel in written))
    return labels


def _label(kind: str, channel: Channel, task: Task, steps: int, is_used: bool = True) -> Label:
    variable = channel.variable
    if accumulation_hours(variable) == task.step_hours:
        # In normalised units, the rain of a day is much like that of six hours.
        variable = f"{accumulated_name(variable, 1)} over a step"
    return Label(kind, variable, channel.level, steps * task.step_hours, is_used)


class Blocks(NamedTuple):
    """The labels of the blocks in one layer's weights, which are (field, level in a patch)."""

    fields: list[Label]  # without a level, if several token levels share the weights
    is_used: np.ndarray  # (field, level in a patch)
    places: dict[float | None, tuple[int, int]]  # by pressure: (token level, level in a patch)


def blocks_of(role: Reads | Writes, labels: list[Label]) -> Blocks:
    """Label the blocks of a first or last layer, given the labels of all the model's maps."""
    numbers = np.asarray(role.maps)
    labels = labels + [
        Label("own", str(number)) for number in range(numbers.max() + 1 - len(labels))
    ]
    is_shared = numbers.ndim == 3
    numbers = numbers if is_shared else numbers[None, :, None]
    fields: dict[int, Label] = {}
    is_used, places = np.zeros(numbers.shape[1:], bool), {}
    for token, field, within in np.argwhere(numbers != NO_MAP).tolist():
        label = labels[numbers[token, field, within]]
        is_used[field, within] |= label.is_used
        fields[field] = label._replace(level=None) if is_shared else label
        if is_shared and label.level is not None:
            places[label.level] = token, within
    return Blocks([fields[field] for field in sorted(fields)], is_used, places)


def mixing(old: Blocks, new: Blocks) -> np.ndarray:
    """Return the share of each old block's weights that goes to each new one, as (new, old)."""
    shares = np.kron(_match_fields(old.fields, new.fields), _match_levels(old, new))
    return shares * np.outer(new.is_used, old.is_used)


def mix(old: Tensor, shares: np.ndarray, axis: int, fresh: Tensor) -> Tensor:
    """Combine the blocks of the `old` weights along `axis` by the `shares` that `mixing` gives.

    A new block that gets no share keeps its values from `fresh`, which has the new shape.
    """
    old, fresh = (
        tensor.movedim(axis, 0).unflatten(0, (count, -1))
        for tensor, count in ((old, shares.shape[1]), (fresh, shares.shape[0]))
    )
    mixed, has_share = fresh.clone(), torch.from_numpy(shares.any(1))
    mixed[has_share] = torch.tensordot(torch.from_numpy(shares).to(old), old, 1)[has_share]
    return mixed.flatten(0, 1).movedim(0, axis)


def _match_fields(old: list[Label], new: list[Label]) -> np.ndarray:
    """Return the share of each old field's weights that goes to each new field, as (new, old).

    A frame at a time that the new model does not read is interpolated from those that it does.
    Before the new model's oldest frame, the state is taken as steady. To drop the old frame's
    weights would be far worse, since a network takes the difference of two nearly equal frames.
    """
    frames = defaultdict(list)
    for index, label in sorted(enumerate(new), key=lambda pair: pair[1].hours):
        frames[label.kind, label.variable, label.level].append(index)
    shares = np.zeros((len(new), len(old)))
    for column, label in enumerate(old):
        if rows := frames.get((label.kind, label.variable, label.level)):
            place = np.interp(label.hours, [new[row].hours for row in rows], range(len(rows)))
            shares[rows, column] = np.maximum(1 - abs(place - np.arange(len(rows))), 0)
    return shares


def _match_levels(old: Blocks, new: Blocks) -> np.ndarray:
    """Return which old place within a patch each new place takes its weights from, as (new, old).

    Weights follow their pressure if the known levels are grouped into tokens as before. Otherwise
    they keep their place in the patch.
    """
    shares = np.eye(new.is_used.shape[1], old.is_used.shape[1])
    known = [(new.places[level], old.places[level]) for level in new.places.keys() & old.places]
    tokens, places = ({(ours[axis], theirs[axis]) for ours, theirs in known} for axis in (0, 1))
    if known and _is_one_to_one(tokens) and _is_one_to_one(places):
        shares[:] = 0
        shares[tuple(zip(*places, strict=True))] = 1
    return shares


def _is_one_to_one(pairs: set[tuple[int, int]]) -> bool:
    return all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))
