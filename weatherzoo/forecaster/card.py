"""The description of a forecaster: all that is needed to build it again, but for its tensors."""

import math
from typing import Any, Literal, NamedTuple, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, Task
from weatherzoo.forecaster.model_config import AnyModelConfig, config_class
from weatherzoo.layers.conventions import Conventions
from weatherzoo.models import Fields

FORMAT_VERSION = 2
TASK_KEYS_OF_VERSION_2 = ("omitted", "diagnostic", "forcing", "masked", "bounds")
MAX_INPUT_VALUES = 2**32  # FengWu's two frames at 0.25° are a tenth of this

PanguConfig, FengWuConfig = config_class("pangu"), config_class("fengwu")
Symmetry = Literal["roll", "mirror"]


class ContextMap(NamedTuple):
    """One of the maps that go into a network beside the state."""

    kind: str  # static, mean, sin, cos or forcing
    of: str | Channel
    steps_ahead: int = 0  # of a forcing: 0 at the newest frame, 1 at the target


class TaskOnGrid(BaseModel):
    """The part of a card that says what is forecast, whatever the network."""

    format_version: int = 1
    task: Task
    grid: Grid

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
    model_config = ConfigDict(extra="forbid", frozen=True)

    model: AnyModelConfig
    conventions: Conventions = Conventions()
    # Those by which an ensemble's members view the globe, each in its own way.
    symmetries: tuple[Symmetry, ...] = ()
    origin: dict[str, str] = {}

    @property
    def context(self) -> list[ContextMap]:
        """The maps of `TorchForecaster.context`, in order."""
        task, clock = self.task, self.model.clock
        angles = ("latitude", *clock) if clock else ()
        times = range(1 - task.frames, 2)
        return [
            *(ContextMap("static", name) for name in task.static),
            *(ContextMap("mean", channel) for channel in task.channels if self.model.mean_state),
            *(ContextMap(wave, angle) for angle in angles for wave in ("sin", "cos")),
            *(ContextMap("forcing", one, time) for time in times for one in task.forcing),
        ]

    @property
    def fields(self) -> Fields:
        """What the network is built for."""
        return Fields(
            grid=self.grid.shape,
            surface=len(self.task.surface),
            upper=len(self.task.upper),
            levels=len(self.task.levels),
            frames=self.task.frames,
            context=len(self.context),
            wrap_longitude=self.grid.wraps,
        )

    @model_serializer(mode="wrap")
    def _in_oldest_format(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A model that uses nothing new is written as version 1, which every release reads."""
        values = serialize(self)
        is_new = any(getattr(self.task, key) for key in TASK_KEYS_OF_VERSION_2)
        is_new |= self.model.needs_version_2 or bool(self.symmetries)
        if not self.symmetries:
            values.pop("symmetries", None)
        for key in TASK_KEYS_OF_VERSION_2 if not is_new else ():
            values.get("task", {}).pop(key, None)
        for key in self.model.later_keys if not is_new else ():
            values.get("model", {}).pop(key, None)
        if "format_version" in values:
            values["format_version"] = 2 if is_new else 1
        return values
