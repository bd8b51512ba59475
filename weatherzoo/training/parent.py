"""What a fine-tuning run inherits from the model that it starts from, its parent."""

import json
import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from os import PathLike

import torch

from weatherzoo.domain.area import corners, cut, rim
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Task
from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.forecaster.card import Card
from weatherzoo.forecaster.model_config import ModelConfig
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.loading.opening import ModelLike, as_forecaster
from weatherzoo.models.registry import MODELS
from weatherzoo.training.config.reading import load_config
from weatherzoo.training.config.schema import Config, DataConfig, ModelChanges
from weatherzoo.training.config.tasks import describe_task, resolve_task

log = logging.getLogger(__name__)

# The keys of `model` that may always differ from the parent's.
FREE = {"drop_path"}
# The keys that may differ with --adapt.
ADAPTABLE = {"noise", "clock", "mean_state", "log_variance"}
# The keys that only affect how new weights are initialised.
IGNORED = {"local_start"}


def open_trainable(
    model: ModelLike, device: torch.device | None = None, precision: str | None = None
) -> TorchForecaster:
    """Open a model, and refuse it unless it is a PyTorch model that can be trained."""
    forecaster = as_forecaster(model, device, precision)
    if not isinstance(forecaster, TorchForecaster):
        name = model if isinstance(model, str | PathLike) else f"A {type(model).__name__}"
        raise WeatherZooError(
            f"{name} cannot be trained. Start from a checkpoint; `weatherzoo import` makes one "
            "from a published ONNX file."
        )
    return forecaster


def has_own_maps(card: Card) -> bool:
    """Tell whether the network holds its static fields, as the published Pangu-Weather does."""
    return bool(card.model.options.get("built_in_maps"))


def with_named_model(config: Config, parent: Card | None) -> Config:
    """Return the config with the parent's `model` keys filled in, if it gives no `model.name`."""
    if not isinstance(config.model, ModelChanges):
        return config
    if parent is None:
        raise WeatherZooError(
            f"model.name is missing. Choose from {', '.join(MODELS.names())}, or name a model to "
            "start from with --from."
        )
    whole = load_config({"model": dict(parent.model) | config.model.given()})
    return config.model_copy(update={"model": whole.model})


def check_kept(config: Config, parent: Card, offered: Task) -> None:
    """Refuse a config that differs from the parent in something that fine-tuning cannot change.

    `offered` has all the channels of the data.
    """
    given = {key: getattr(config.model, key) for key in config.model.model_fields_set}
    fixed = dict(parent.model).keys() - FREE - IGNORED
    if config.adapt:
        fixed -= ADAPTABLE
    if parent.model.relax:  # which decays towards the mean state
        fixed.add("mean_state")
    conflicts = [
        _conflict(f"model.{key}", value, getattr(parent.model, key))
        for key, value in sorted(given.items())
        if key in fixed and value != getattr(parent.model, key)
    ]
    if not config.adapt:
        wanted = describe_task(resolve_task(config.task, offered, parent.task))
        kept = describe_task(parent.task)
        keys = set(config.task.given())
        if has_own_maps(parent):
            keys.discard("static")
        for key in sorted(keys):
            ours, theirs = getattr(wanted, key), getattr(kept, key)
            if key == "levels":
                ours = config.task.levels
            is_same = set(ours) == set(theirs) if isinstance(ours, tuple) else ours == theirs
            if not is_same:
                conflicts.append(_conflict(f"task.{key}", ours, theirs))
        if not cut(parent.grid, config.data.area).grid.matches(parent.grid):
            conflicts.append(f"data.area cuts the checkpoint's grid, {parent.grid}")
    kept_parts = (
        "sizes" if config.adapt else "sizes and, without --adapt, its inputs, outputs and grid"
    )
    refuse(
        f"Fine-tuning keeps the checkpoint's {kept_parts}. "
        "Remove these from the config, or undo them with --set KEY=null",
        conflicts,
    )


def _conflict(key: str, ours: object, theirs: object) -> str:
    ours, theirs = (json.dumps(value, default=str) for value in (ours, theirs))
    return f"{key} is {ours}, but the checkpoint has {theirs}".replace('"', "")


def kept_model(config: Config, parent: Card) -> ModelConfig:
    """Return the parent's `model` section, with the changes that `check_kept` allows."""
    keys = config.model.model_fields_set & dict(parent.model).keys() & (FREE | ADAPTABLE)
    return parent.model.model_copy(update={key: getattr(config.model, key) for key in keys})


def adapted_grid(config: Config, parent: Grid, data: Grid) -> Grid:
    """Return an adapted model's grid: the data's, or with `data.regrid` the parent's.

    It is cut to `data.area` or, if that is left out, to a regional parent's region.
    """
    grid = parent if config.data.regrid else data
    if config.data.area is None and rim(parent).any():
        north, west, south, east = corners(parent)
        with suppress(WeatherZooError):  # the data lies elsewhere
            return cut(
                grid, (north, 0, south, 360) if parent.wraps else (north, west, south, east)
            ).grid
    return cut(grid, config.data.area).grid


def with_inherited_recipe(
    config: Config, loss: Mapping | None, symmetries: Collection[str]
) -> Config:
    """Fill in the loss and augmentation that the config leaves out, from an earlier run's."""
    given = {key: value for key, value in config.loss if key in config.loss.model_fields_set}
    if "name" not in given:
        whole = load_config({"loss": dict(loss or {}) | given}).loss
        config = config.model_copy(update={"loss": whole})
    left_out = {"roll", "mirror"} - config.training.model_fields_set
    return config.changed("training", **{name: name in symmetries for name in left_out})


def inherited_periods(
    data: DataConfig, parent: Card, holds_sample: Callable[[str | None, str | None], bool]
) -> DataConfig:
    """Fill in `data.train` and `data.valid` from the parent's last run, where the data has them.

    So the days on which the parent is tested stay unseen. `holds_sample(period, gap)` tells whether
    the data has a sample within `period` and outside `gap`.
    """
    if not parent.history:
        return data
    run, train, valid = parent.history[-1], data.train, data.valid
    if train is None and holds_sample(run.train, valid or run.valid):
        train = run.train
    if (
        valid is None
        and run.valid
        and holds_sample(run.valid, None)
        and holds_sample(train, run.valid)
    ):
        valid = run.valid
    for key, given, now in (("train", data.train, train), ("valid", data.valid, valid)):
        if given != now:
            log.info("data.%s is the parent's: %s.", key, now)
    return data.model_copy(update={"train": train, "valid": valid})
