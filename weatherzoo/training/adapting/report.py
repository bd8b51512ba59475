"""The report that tells the user what adapting kept, interpolated, added and dropped."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from itertools import accumulate

from weatherzoo.domain.task import Channel
from weatherzoo.domain.variables import short_name
from weatherzoo.errors import abridged
from weatherzoo.forecaster.card import Card


class Carried(Enum):
    """How a tensor was carried over from the parent."""

    KEPT = "kept"
    INTERPOLATED = "interpolated"
    EXTENDED = "partly new"
    NEW = "new"


@dataclass
class Report:
    """What became of the parent's fields and tensors. Its text goes to the log."""

    parent: Card
    card: Card
    carried: dict[str, Carried]  # of the network's tensors, and of interpolated static fields
    dropped: list[str]
    new: list[str]  # the network's parameters that hold any value which the parent lacks
    moved: dict[Channel, float] = field(default_factory=dict)  # as a share of the forecast change
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        lines = _changes(self.parent, self.card)
        for how in Carried:
            if names := [name for name, way in self.carried.items() if way is how]:
                others = self.carried.keys() - names
                listed = "" if how is Carried.KEPT else f" ({_patterns(names, others)})"
                lines.append(f"Tensors {how.value}: {len(names)} of {len(self.carried)}{listed}.")
        if self.dropped:
            listed = _patterns(self.dropped, self.carried.keys() - self.dropped)
            lines.append(f"Tensors dropped: {len(self.dropped)} ({listed}).")
        if self.moved:
            worst: dict[str, float] = {}
            for channel, share in self.moved.items():
                name = short_name(channel.variable)
                worst[name] = max(share, worst.get(name, 0))
            shares = ", ".join(f"{name} {share:.1%}" for name, share in worst.items())
            lines.append(f"The first forecast moved, as a share of the forecast change: {shares}.")
        return "\n  ".join(["Adapted the model.", *lines, *self.notes])


def _changes(parent: Card, card: Card) -> list[str]:
    """Describe how the adapted model's channels, step, frames and grid differ from the parent's."""
    old, new, lines = parent.task, card.task, []
    for what, before, after in [
        ("Channels", old.channels, new.channels),
        ("Forcings", old.forcing, new.forcing),
        ("Static fields", old.static, new.static),
    ]:
        groups = {
            "kept": [str(channel) for channel in after if channel in before],
            "new": [str(channel) for channel in after if channel not in before],
            "dropped": [str(channel) for channel in before if channel not in after],
        }
        if parts := [f"{how}: {abridged(names)}" for how, names in groups.items() if names]:
            lines.append(f"{what} {'; '.join(parts)}.")
    if old.step_hours != new.step_hours:
        lines.append(f"Step: {new.step_hours} h, from {old.step_hours} h.")
    if old.frames != new.frames:
        lines.append(f"Frames: {new.frames}, from {old.frames}.")
    if not parent.grid.matches(card.grid):
        lines.append(f"Grid: {card.grid}, from {parent.grid}.")
    return lines


def _patterns(names: Sequence[str], others: Iterable[str]) -> str:
    """Abbreviate a list of tensors' names, without covering any of the `others`.

    A module's name replaces those of all the tensors in it, and `*` stands for any block.
    """
    mixed = {module for name in others for module in _modules(name)}
    whole = (next(module for module in _modules(name) if module not in mixed) for name in names)
    block = r".*(stage\d|fuser|coder\.\d|whole_grid|windows)\.\d+\."
    patterns = (re.sub(block, "*.", name) for name in whole)
    return abridged(list(dict.fromkeys(patterns)))


def _modules(name: str) -> Iterator[str]:
    """Yield the dotted prefixes of a tensor's name, from the outermost module to the name."""
    return accumulate(name.split("."), "{}.{}".format)
