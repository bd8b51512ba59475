"""The input and output ports of the published ONNX files, and the order of their fields."""

import re
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, Task
from weatherzoo.errors import WeatherZooError
from weatherzoo.loading.onnx.file import OnnxFile, Shape
from weatherzoo.loading.published.catalogue import GRID, LEVELS, PANGU_TASK

PANGU_INPUTS, PANGU_OUTPUTS = ["input", "input_surface"], ["output", "output_surface"]
# The channels of the upper-air port, whose levels run from the ground up, and then the surface's.
PANGU_CHANNELS = [
    *(Channel(name, level) for name in PANGU_TASK.upper for level in reversed(LEVELS)),
    *map(Channel, PANGU_TASK.surface),
]


def has_pangu_ports(file: OnnxFile) -> bool:
    return (
        file.inputs.keys() == set(PANGU_INPUTS)
        and file.outputs.keys() == set(PANGU_OUTPUTS)
        and file.inputs["input"][:-2] == (5, 13)
        and file.inputs["input_surface"][:-2] == (4,)
    )


def has_fengwu_ports(file: OnnxFile) -> bool:
    return list(file.inputs) == ["input"] and file.inputs["input"][1:-2] == (138,)


def grid_of(port: Shape) -> Grid:
    """Return the grid for a port's shape, which is 0.25° if the shape leaves its size open.

    The files store no coordinates. Their grids run from pole to pole, and eastward from 0°.
    """
    return Grid.globe(port[-2] or GRID.shape[0], port[-1] or GRID.shape[1])


def pangu_task(path: Path, step_hours: int | None = None) -> Task:
    """Return a Pangu-Weather file's task, with the step from its name or from `step_hours`.

    The four published files differ in their step, but only their names say so.
    """
    match = re.search(r"pangu_weather_(1|3|6|24)(?!\d)", path.stem.lower())
    named = int(match[1]) if match else None
    if named and step_hours and named != step_hours:
        raise WeatherZooError(
            f"The name of {path} gives a step of {named} h, and --step gives {step_hours} h. "
            "Leave out --step, or rename the file."
        )
    if not (hours := step_hours or named):
        raise WeatherZooError(
            f"{path} has Pangu-Weather's ports, but nothing in it tells its step. Give it its "
            "published name, pangu_weather_N.onnx with N = 1, 3, 6 or 24, or convert it with "
            "`weatherzoo import --step`."
        )
    return replace(PANGU_TASK, step_hours=hours)


def to_pangu_ports(state: Tensor, task: Task) -> tuple[Tensor, Tensor]:
    """Split (channel, ...) in the task's order into upper air (5, 13, ...) and surface (4, ...)."""
    order = torch.tensor([task.channels.index(channel) for channel in PANGU_CHANNELS])
    upper, surface = (state.index_select(0, part) for part in order.split([65, 4]))
    return upper.unflatten(0, (5, 13)), surface


def from_pangu_ports(upper: Tensor, surface: Tensor, task: Task) -> Tensor:
    """Join upper air (5, 13, ...) and surface (4, ...) into (channel, ...) in the task's order."""
    order = torch.tensor([PANGU_CHANNELS.index(channel) for channel in task.channels])
    return torch.cat([upper.flatten(0, 1), surface]).index_select(0, order)
