"""The models of one rollout: a hierarchy of steps, with one or several checkpoints for each."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from torch.nn.modules import module as torch_module

from weatherzoo.domain.task import Channel, Task, by_variable
from weatherzoo.domain.units import conversion
from weatherzoo.domain.variables import accumulated_name, accumulation_hours, short_name
from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.forecaster.base import Forecaster


class ModelSet:
    """The models of one rollout, grouped by the length of their step.

    The rollout's states have the channels of the `first` model, and are kept on its device.
    """

    def __init__(self, models: Sequence[Forecaster]) -> None:
        """Refuse models that cannot hand their states to each other."""
        if not models:
            raise WeatherZooError("A rollout needs a model.")
        self.all, self.first = list(models), models[0]
        steps = dict.fromkeys(model.task.step_hours for model in models)
        self.by_step = [
            [model for model in models if model.task.step_hours == step] for step in steps
        ]
        self.tasks = [group[0].task for group in self.by_step]
        self.variants = max(map(len, self.by_step))  # the checkpoints that members take in turn
        self.checkpoints = [model.checkpoint for model in models]
        self.has_noise = any(model.noise_shape for model in models)
        refuse("These models cannot roll out together", self._mismatches())

    @property
    def trained_on(self) -> list[str]:
        """The periods whose weather any of the models, or an ancestor of one, has seen."""
        runs = (run for model in self.all for run in model.history)
        return sorted({period for run in runs for period in run.periods})

    @property
    def has_hooks(self) -> bool:
        """Whether a user's function runs inside any of the models."""
        modules = [module for model in self.all for module in model.modules()]
        own = any(module._forward_hooks or module._forward_pre_hooks for module in modules)
        return own or bool(
            torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks
        )

    def of_member(self, position: int) -> list[Forecaster]:
        """Return the models that the member at this position uses, one for each step length."""
        return [group[position % len(group)] for group in self.by_step]

    def _mismatches(self) -> list[str]:
        """Describe each reason why the models cannot roll out together."""
        problems = []
        for step, group in zip((task.step_hours for task in self.tasks), self.by_step, strict=True):
            if len(group) not in (1, self.variants):
                problems.append(
                    f"There are {len(group)} models of {step} h, but {self.variants} of another "
                    "step. Give each step one model, or one for each member."
                )
            if len({model.task.frames for model in group}) > 1:
                problems.append(f"The models of {step} h take different numbers of frames.")
        for number, model in enumerate(self.all[1:], 2):
            problems += _differences(self.first, model, number)
        return problems


def _differ(units: str, other_units: str | None) -> bool:
    """Tell whether two units are both stated and need a conversion."""
    if not (units and other_units):
        return False
    unit = conversion(units, other_units)
    return not (unit and unit.is_identity)


def _differences(first: Forecaster, other: Forecaster, number: int) -> list[str]:
    """Describe how another model differs from the first in channels, units, grid or masks."""
    problems, hours = [], first.task.step_hours
    tasks = [written_task(model.task, hours) for model in (first, other)]
    aspects: dict[str, list[Iterable[Channel]]] = {
        "forecasts {}": [task.channels for task in tasks],
        "reads {}": [task.prognostic for task in tasks],
        "sums {} over its own step": [
            summed_channels(model.task, hours).values() for model in (first, other)
        ],
        "has gaps in {}": [set(task.masked) - set(task.forcing) for task in tasks],
    }
    for phrase, (mine, theirs) in aspects.items():
        if odd := ", ".join(sorted(map(str, set(mine) ^ set(theirs)))):
            problems.append(f"Only one of models 1 and {number} {phrase.format(odd)}.")
            break
    units = {channel: channel.units for channel in tasks[0].channels}
    unlike = [
        channel for channel in tasks[1].channels if _differ(channel.units, units.get(channel))
    ]
    for name in by_variable(unlike):
        problems.append(f"Models 1 and {number} have {short_name(name)} in different units.")
    if not other.grid.matches(first.grid):
        problems.append(f"Model 1 is on {first.grid}, but model {number} on {other.grid}.")
    masks = first.mask, other.mask
    for channel in masks[0].keys() & masks[1].keys() & set(first.task.prognostic):
        if not np.array_equal(masks[0][channel], masks[1][channel]):
            problems.append(f"Models 1 and {number} lack {channel} at different points.")
    return problems


def summed_channels(task: Task, hours: int) -> dict[Channel, Channel]:
    """Map each diagnostic that is a sum over one step to the channel of its sum over `hours`.

    For example, a 6 h model's `tp06` is mapped to `tp24` when a lead is written every 24 h.
    """
    sums = {
        channel: Channel(accumulated_name(channel.variable, hours))
        for channel in task.diagnostic
        if accumulation_hours(channel.variable) == task.step_hours
    }
    # A model that forecasts the longer sum itself keeps both as they are.
    return {old: new for old, new in sums.items() if new == old or new not in task.channels}


def written_task(task: Task, hours: int) -> Task:
    """Return the task with its sums renamed for a forecast that has a lead every `hours`."""
    sums = summed_channels(task, hours)
    return task.with_table(
        replace(channel, variable=sums.get(channel, channel).variable) for channel in task.table
    )
