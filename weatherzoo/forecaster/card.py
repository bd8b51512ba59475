"""A model's card: all that is needed to build the model again, except for its tensors."""

import math
from typing import Any, Literal, NamedTuple, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    model_validator,
)

from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, Task
from weatherzoo.domain.times import parse_period, period_without
from weatherzoo.forecaster.model_config import AnyModelConfig, config_class
from weatherzoo.layers.conventions import Conventions
from weatherzoo.migrations import VERSIONS
from weatherzoo.models import Fields

MAX_INPUT_VALUES = 2**32  # FengWu's two frames at 0.25° are a tenth of this

PanguConfig, FengWuConfig = config_class("pangu"), config_class("fengwu")
Symmetry = Literal["roll", "mirror"]


class ContextMap(NamedTuple):
    """One of the maps that go into a network beside the state."""

    kind: str  # static, mean, sin, cos or forcing
    of: str | Channel
    steps_ahead: int = 0  # of a forcing: 0 at the newest frame, 1 at the target


class Training(BaseModel):
    """One training run of a model or its ancestors. A period is `START/END`; None is unknown."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    train: str
    valid: str | None = None  # never trained on, even where it lies within `train`
    # The periods of a statistics file, if they are so short that it holds their weather.
    statistics: tuple[str, ...] = ()
    loss: dict[str, Any] | None = None  # the config's section
    symmetries: tuple[Symmetry, ...] | None = None  # by which the samples were augmented

    @property
    def periods(self) -> list[str]:
        """The periods whose weather the run has seen."""
        return [*period_without(self.train, self.valid), *self.statistics]

    @model_validator(mode="after")
    def _has_periods(self) -> Self:
        list(map(parse_period, self.periods))
        return self


class TaskOnGrid(BaseModel):
    """The part of a card that says what is forecast and learnt from, whatever the network."""

    format_version: int = VERSIONS["card"]
    task: Task
    grid: Grid
    history: tuple[Training, ...] = ()  # the oldest ancestor's run first
    has_change_std: bool = True  # an import's is unknown until it is measured

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        task = self.task
        if min(task.step_hours, task.frames, *self.grid.shape) < 1:
            raise ValueError("the step, the frames and the grid's sides must be at least 1")
        maps = (task.frames + 1) * len(task.forcing) + len(task.static)
        maps += task.frames * (len(task.surface) + len(task.upper) * len(task.levels))
        if maps > 2**16 or maps * math.prod(self.grid.shape) > MAX_INPUT_VALUES:
            raise ValueError(
                f"one input would be {maps:,} maps on {self.grid}; "
                f"the limits are {2**16:,} maps and {MAX_INPUT_VALUES:,} values"
            )
        return self


class Card(TaskOnGrid):
    """The JSON description of a PyTorch model that its checkpoint and its ONNX export carry."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    model: AnyModelConfig
    conventions: Conventions = Conventions()
    # The rotations and reflections that each ensemble member applies to its input.
    symmetries: tuple[Symmetry, ...] = ()
    has_trained_variance: bool = True  # only some losses train a log-variance head
    origin: dict[str, str] = {}  # for people to read: the version, a licence, the steps taken

    @property
    def context(self) -> list[ContextMap]:
        """The maps that the network is given beside the state, in the order of their channels."""
        task, clock = self.task, self.model.clock
        angles = ("latitude", *clock) if clock else ()
        times = range(1 - task.frames, 2)
        maps = [ContextMap("static", channel) for channel in task.static]
        if self.model.mean_state:
            maps += [ContextMap("mean", channel) for channel in task.channels]
        maps += [ContextMap(wave, angle) for angle in angles for wave in ("sin", "cos")]
        maps += [ContextMap("forcing", channel, time) for time in times for channel in task.forcing]
        return maps

    @property
    def fields(self) -> Fields:
        """The sizes of the network's input: its grid, variables, levels, frames and context."""
        return Fields(
            grid=self.grid.shape,
            surface=len(self.task.surface),
            upper=len(self.task.upper),
            levels=len(self.task.levels),
            frames=self.task.frames,
            context=len(self.context),
            wrap_longitude=self.grid.wraps,
        )
