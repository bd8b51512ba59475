"""A name for each map that a network reads or writes, which means the same in any task."""

from typing import NamedTuple

from weatherzoo.domain.task import Channel, Task
from weatherzoo.domain.variables import accumulated_name, accumulation_hours
from weatherzoo.forecaster.card import Card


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
        _label("field", slot, task, steps, slot in read)
        for steps in range(1 - task.frames, 1)
        for slot in task.slots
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
        _label(f"{moment} of the {'change' if slot in changes else 'value'}", slot, task, 0, used)
        for moment in ("mean", "log-variance")[:moments]
        for slot, used in ((slot, slot in written) for slot in task.slots)
    ]


def _label(kind: str, channel: Channel, task: Task, steps: int, is_used: bool = True) -> Label:
    variable = channel.variable
    if accumulation_hours(variable) == task.step_hours:
        # In normalised units, the rain of a day is much like that of six hours.
        variable = f"{accumulated_name(variable, 1)} over a step"
    return Label(kind, variable, channel.level, steps * task.step_hours, is_used)
