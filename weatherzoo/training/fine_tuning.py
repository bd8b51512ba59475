"""What a run takes over from the checkpoint that it starts from."""

import json

from weatherzoo.errors import refuse
from weatherzoo.forecaster.card import Card, ModelConfig, PanguConfig
from weatherzoo.training.config.schema import Config, TaskConfig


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
