"""What a run takes over from the checkpoint that it starts from."""

import json
from os import PathLike

import torch

from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.forecaster.card import Card, ModelConfig, PanguConfig
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.loading.opening import ModelLike, as_forecaster
from weatherzoo.training.config.schema import Config, TaskConfig


def open_trainable(
    model: ModelLike, device: torch.device | None = None, precision: str | None = None
) -> TorchForecaster:
    forecaster = as_forecaster(model, device, precision)
    if not isinstance(forecaster, TorchForecaster):
        name = model if isinstance(model, str | PathLike) else f"A {type(model).__name__}"
        raise WeatherZooError(
            f"{name} cannot be trained. Start from a checkpoint; `weatherzoo import` makes one "
            "from the published Pangu-Weather's ONNX file."
        )
    return forecaster


def has_own_maps(card: Card) -> bool:
    return isinstance(card.model, PanguConfig) and card.model.built_in_maps


def kept_model(config: Config, base: Card) -> ModelConfig:
    """The checkpoint's model. The config may repeat its settings, and change only drop path."""
    # Initialisation is past, and the published Pangu-Weather brings its static fields with it.
    free = {"drop_path", "local_start"} | ({"static"} if has_own_maps(base) else set())
    conflicts = []
    for name, section in (("model", base.model), ("task", TaskConfig.of(base.task))):
        kept = section.model_dump()
        given = getattr(config, name).model_dump(exclude_unset=True, exclude_none=True)
        for key, value in given.items():
            if key in free or key not in kept:
                continue
            is_names = key in ("surface", "upper", "static")
            if set(value) != set(kept[key]) if is_names else value != kept[key]:
                ours, theirs = json.dumps(value), json.dumps(kept[key])
                conflicts.append(f"{name}.{key} is {ours}, but the checkpoint has {theirs}")
    refuse(
        "Fine-tuning keeps the checkpoint's model and task. "
        "Remove these from the config, or pass --set KEY=null",
        [conflict.replace('"', "") for conflict in conflicts],
    )
    changes = config.model.model_dump(include={"drop_path"}, exclude_unset=True)
    return base.model.model_copy(update=changes)
