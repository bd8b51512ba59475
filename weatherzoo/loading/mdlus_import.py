"""Import a PhysicsNeMo checkpoint as a forecaster.

The `.mdlus` format records no variables, levels, statistics or step, so the user supplies them.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import ValidationError
from torch import Tensor

from weatherzoo import __version__
from weatherzoo.data.assembly.era5 import open_era5
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import AS_IMPORTED, Channel, Role, Task
from weatherzoo.domain.variables import STANDARD_LEVELS, long_name, lookup, short_name
from weatherzoo.errors import refuse
from weatherzoo.forecaster.base import Statistics
from weatherzoo.forecaster.card import Card, FengWuConfig, PanguConfig
from weatherzoo.forecaster.checkpoint import field_problems, list_names
from weatherzoo.forecaster.model_config import ModelConfig
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.layers.conventions import PHYSICSNEMO
from weatherzoo.loading.mdlus import Arguments, check_fit, read_mdlus
from weatherzoo.loading.mdlus_weights import translate
from weatherzoo.loading.npy_files import read_array

log = logging.getLogger(__name__)

# The orders that are assumed unless the user gives others: by class, and by number of levels.
VARIABLES = {"Pangu": "msl,u10,v10,t2m,z,q,t,u,v", "Fengwu": "u10,v10,t2m,msl,z,r,u,v,t"}
LEVELS = {
    13: list(reversed(STANDARD_LEVELS)),
    37: [
        *(*range(1000, 750, -25), *range(750, 250, -50), *range(250, 75, -25)),
        *(70, 50, 30, 20, 10, 7, 5, 3, 2, 1),
    ],
}
# Pangu's three static maps get neutral names and are used as given, since the file says neither
# what they are nor how they were scaled.
MASKS = [Channel(f"surface_mask_{n}", role=Role.STATIC, units=AS_IMPORTED) for n in (1, 2, 3)]


@dataclass(frozen=True)
class Setting:
    """What the model's inputs were in training. Each field is an option of `weatherzoo import`."""

    step_hours: int | None = None
    mean: Path | None = None
    std: Path | None = None
    static: Path | None = None
    grid: str | None = None  # data on the model's grid
    variables: Sequence[str] | None = None
    levels: Sequence[float] | None = None
    legacy_mask: bool = False


def import_mdlus(path: Path, setting: Setting) -> TorchForecaster:
    """Build a forecaster from a `.mdlus` file. All mistakes in `setting` are reported together."""
    name, stored, state = read_mdlus(path)
    is_pangu = name == "Pangu"
    arguments, model = _sizes(path, is_pangu, stored)

    problems: list[str] = []
    count = 13 if is_pangu else arguments.pressure_level
    variables = _variables(setting.variables or VARIABLES[name].split(","), problems)
    levels = _levels(setting.levels or LEVELS.get(count), count, problems)
    grid = _grid(Grid.of(open_era5(setting.grid)) if setting.grid else None, arguments, problems)
    if setting.step_hours is None:
        problems.append("--step is missing: how far one call advances, such as 6h")
    channels = (4 + 5 * count,)
    mean = _option("--mean", setting.mean, channels, "the mean of each channel", problems)
    std = _option("--std", setting.std, channels, "each channel's standard deviation", problems)
    masks = None
    if is_pangu:
        what = "the surface masks exactly as they went into the model"
        masks = _option("--static", setting.static, (3, *arguments.img_size), what, problems)
    elif setting.static:
        problems.append("--static does not apply: Fengwu takes no static fields")
    refuse(f"To import {path}, say how the model was fed", problems)
    assert setting.step_hours is not None

    surface, upper = variables[:4], variables[4:]
    theirs = [*map(Channel, surface), *(Channel(v, level) for v in upper for level in levels)]
    task = Task(setting.step_hours, (*theirs, *(MASKS if is_pangu else ())))
    order = [theirs.index(channel) for channel in task.channels]
    refuse(f"The means in {setting.mean} do not fit the order of channels", _misfits(theirs, mean))
    top_down = list(levels) == sorted(levels)
    card = Card(
        model=model,
        conventions=replace(
            PHYSICSNEMO, legacy_mask=setting.legacy_mask, top_down=is_pangu and top_down
        ),
        task=task,
        grid=grid,
        has_change_std=False,
        origin={"weatherzoo": __version__, "imported": path.name},
    )
    tensors = translate(state)
    check_fit(path, lambda: TorchForecaster(card).network, tensors)
    forecaster = TorchForecaster(card, Statistics(mean[order], std[order]), masks)
    forecaster.static_mean.fill_(0)  # the masks go in as they are
    forecaster.static_std.fill_(1)

    if not (is_pangu or top_down):
        _reverse_levels(tensors, count)
    forecaster.network.load_state_dict(tensors)
    _announce(card, levels)
    return forecaster.eval()


def _sizes(path: Path, is_pangu: bool, stored: dict[str, object]) -> tuple[Arguments, ModelConfig]:
    """Validate the file's stored arguments, and translate them into our model's config."""
    try:
        arguments = Arguments.model_validate(stored)
        refuse(f"{path} has arguments that are not known", sorted(arguments.model_extra or ()))
        sizes = {
            "dim": arguments.embed_dim,
            "heads": arguments.num_heads if is_pangu else arguments.num_heads[:2],
            "window": arguments.window_size,
        } | ({"patch": arguments.patch_size} if arguments.patch_size else {})
        return arguments, (PanguConfig if is_pangu else FengWuConfig).model_validate(sizes)
    except ValidationError as error:
        problems = field_problems(error)
        refuse(f"The arguments in {path} are not those of a model that can be imported", problems)
        raise


def _variables(names: Sequence[str], problems: list[str]) -> tuple[str, ...]:
    """Return the long names of `--variables`. They must be four surface, then five upper-air."""
    variables = tuple(map(long_name, names))
    kinds = ["surface"] * 4 + ["upper"] * 5
    if (
        len(variables) != 9
        or len(set(variables)) != 9
        or any(
            known and known.kind != kind
            for known, kind in zip(map(lookup, names), kinds, strict=True)
        )
    ):
        problems.append(
            "--variables must be four surface and then five upper-air variables, each once, "
            f"but is {','.join(names)}"
        )
    return variables


def _levels(levels: Sequence[float] | None, count: int, problems: list[str]) -> Sequence[float]:
    """Return `--levels` in hPa. They must be `count` distinct levels that rise or fall."""
    levels = [float(level) for level in levels or ()]
    rising = sorted({level for level in levels if 0 < level <= 1100})
    if len(levels) != count or levels not in (rising, rising[::-1]):
        problems.append(
            f"--levels must be the model's {count} pressure levels in hPa, in its order, which "
            "must rise or fall throughout"
        )
    return levels


def _grid(grid: Grid | None, arguments: Arguments, problems: list[str]) -> Grid:
    """Return the grid of `--grid` or else a globe from pole to pole, if it fits the model."""
    rows, columns = arguments.img_size
    if grid is None:
        if rows % 2 == 0:  # such as 720 rows, without the south pole
            problems.append(f"--grid is missing: data with the coordinates of the {rows} rows")
        return Grid.globe(rows, columns)
    if grid.shape != (rows, columns):
        problems.append(f"--grid is {grid}, but the model is {rows} × {columns}")
    elif not grid.wraps and arguments.window_size[-1] != 12:
        # Only with 12 columns does PhysicsNeMo's longitude mask lie at the region's edge, as ours.
        problems.append("--grid is regional, which needs a model with windows 12 columns wide")
    return grid


def _option(
    option: str, path: Path | None, shape: tuple[int, ...], what: str, problems: list[str]
) -> np.ndarray:
    """Read the `.npy` file that a required option names. `what` describes it for the message."""
    if path is None:
        problems.append(f"{option} is missing: a .npy file of shape {shape} with {what}")
        return np.empty(0)
    return read_array(path, shape, problems, positive=option == "--std")


def _misfits(channels: list[Channel], mean: np.ndarray) -> list[str]:
    """List the signs in the means that the channels are in another order, or in other units.

    A wrong order would give a plausible but wrong forecast, and the means reveal most such cases.
    """
    impossible = [
        f"{channel} = {value:g}"
        for channel, value in zip(channels, mean, strict=True)
        if (known := lookup(channel.variable)) and not known.limits[0] <= value <= known.limits[1]
    ]
    problems = list_names({"check --variables, and ERA5's units; impossible means": impossible})
    heights = sorted(
        (channel.level, value)
        for channel, value in zip(channels, mean, strict=True)
        if channel.variable == "geopotential"
    )
    if heights and heights[0][1] < heights[-1][1]:
        problems.append("check --levels: the mean geopotential rises with pressure")
    return problems


def _reverse_levels(tensors: dict[str, Tensor], count: int) -> None:
    """Reverse the order of a Fengwu's pressure levels in its weights, in place.

    Fengwu treats levels as channels, so only each branch's first and last layers change.
    """
    for branch in range(1, 6):
        for part, axis in {"embed.weight": 1, "recover.weight": 0, "recover.bias": 0}.items():
            name = f"branches.{branch}.{part}"
            by_level = tensors[name].unflatten(axis, (count, -1))
            tensors[name] = by_level.flip(axis).flatten(axis, axis + 1)


def _announce(card: Card, levels: Sequence[float]) -> None:
    """Log the assumed variables, levels and grid, and warn of what the longitude mask changes."""
    log.info(
        "The file does not record what the model was fed. Check that this is right:\n"
        "  --variables  %s, then %s\n  --levels     %s hPa\n  --grid       %s",
        ", ".join(map(short_name, card.task.surface)),
        ", ".join(map(short_name, card.task.upper)),
        ", ".join(f"{level:g}" for level in levels),
        card.grid,
    )
    if card.conventions.legacy_mask:
        log.info(
            "PhysicsNeMo's longitude mask is kept. The outputs are those that it gives, with the "
            "seam where that mask cuts the globe open."
        )
    elif card.grid.wraps:
        log.warning(
            "These weights were trained with a mask that cuts the globe open along a meridian. "
            "That mask is removed, so the outputs differ from PhysicsNeMo's. Score or fine-tune "
            "the model before you rely on it, or pass --legacy-mask to keep the old outputs."
        )
