"""Which models made a forecast, down to the bytes of their files."""

from collections.abc import Sequence
from pathlib import Path

from weatherzoo.forecaster.checkpoint import fingerprint
from weatherzoo.forecaster.torch_forecaster import Forecaster


def provenance(models: Sequence[Forecaster]) -> dict[str, str]:
    attrs = {"model": "; ".join(model.description for model in models)}
    if any(files := [_file_of(model) for model in models]):
        attrs["checkpoint"] = "; ".join(file or "none" for file in files)
    return attrs


def _file_of(model: Forecaster) -> str:
    # ONNX Runtime reads its file only when it is first used, whereas `load` read a checkpoint.
    path = getattr(model, "path", None)
    return fingerprint(path) if isinstance(path, Path) else getattr(model, "checkpoint", "")
