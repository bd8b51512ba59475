"""Tells a model from data by its name alone, without the seconds that importing torch takes."""

import os
import re

from weatherzoo.arguments import local_path


def is_model(given: object) -> bool:
    """Tell whether something is a forecaster, or a model's name, file or training folder."""
    if not isinstance(given, str | os.PathLike):
        return hasattr(given, "task") and callable(given)
    path = local_path(given)
    if re.fullmatch(r"[\w-]+", str(given)) and not path.exists():
        from weatherzoo.loading.opening import MODEL_NAMES  # only a bare word waits for torch

        return given in MODEL_NAMES
    in_folder = any((path / f"{name}.safetensors").exists() for name in ("model", "best"))
    return in_folder or path.suffix.lower() in (".safetensors", ".onnx")
