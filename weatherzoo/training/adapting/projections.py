"""The first and last layers, whose weights come in one labelled block for each map."""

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
    kind: str
    variable: str
    level: float | None = None
    hours: int = 0  # after the newest frame
    is_used: bool = True  # the weights of an unused map have never been trained


def input_labels(card: Card) -> list[Label]:
    """The state's frames, then the context. A field has one label, as a channel or a forcing."""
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
    """A residual model forecasts changes, but values for its diagnostics. They are not alike."""
    task, written = card.task, set(card.task.channels)
    changes = set(task.prognostic if card.model.residual else ())
    return [
        _label(
            f"{moment} of the {'change' if channel in changes else 'value'}", channel, task, 0, used
        )
        for moment in ("mean", "log-variance")[:moments]
        for channel, used in ((channel, channel in written) for channel in task.padded_channels)
    ]


def _label(kind: str, channel: Channel, task: Task, steps: int, is_used: bool = True) -> Label:
    variable = channel.variable
    if accumulation_hours(variable) == task.step_hours:
        # In normalised units, the rain of a day is much like that of six hours.
        variable = f"{accumulated_name(variable, 1)} over a step"
    return Label(kind, variable, channel.level, steps * task.step_hours, is_used)


class Blocks(NamedTuple):
    """What the blocks of one layer's weights stand for."""

    fields: list[Label]  # with no level, if the weights serve several
    is_used: np.ndarray  # (field, level in a patch)
    places: dict[float | None, tuple[int, int]]  # of each pressure: token level, level in a patch


def blocks_of(role: Reads | Writes, labels: list[Label]) -> Blocks:
    numbers = np.asarray(role.maps)
    labels = labels + [Label("own", str(one)) for one in range(numbers.max() + 1 - len(labels))]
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
    """(new block, old block): the share of each old block's weights that goes to each new one."""
    shares = np.kron(_match_fields(old.fields, new.fields), _match_levels(old, new))
    return shares * np.outer(new.is_used, old.is_used)


def mix(old: Tensor, shares: np.ndarray, axis: int, fresh: Tensor) -> Tensor:
    """The new weights. Blocks that get no share are those of `fresh`."""
    old, fresh = (
        tensor.movedim(axis, 0).unflatten(0, (count, -1))
        for tensor, count in ((old, shares.shape[1]), (fresh, shares.shape[0]))
    )
    mixed, has_share = fresh.clone(), torch.from_numpy(shares.any(1))
    mixed[has_share] = torch.tensordot(torch.from_numpy(shares).to(old), old, 1)[has_share]
    return mixed.flatten(0, 1).movedim(0, axis)


def _match_fields(old: list[Label], new: list[Label]) -> np.ndarray:
    """A time that the new model does not see is interpolated from those that it does.

    Past its oldest frame, the state is taken as steady. To drop that frame's weights instead
    would be far worse, since a network takes the difference of two nearly equal frames.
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
    """Within a patch, weights follow their pressure if the known levels are grouped as before.

    If not, they keep their place: the lower level of a token, then the upper.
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
