"""Which models made a forecast, down to the bytes of their files."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from weatherzoo.checkpoint import locate
from weatherzoo.forecaster import Forecaster


def fingerprint(path: str | Path) -> str:
    """A model file's name and digest. Training folders all use the same names, so add theirs."""
    file = locate(path).absolute()
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    folder = f"{file.parent.name}/" if file.stem in ("model", "best") else ""
    return f"{folder}{file.name} sha256:{digest}"


def provenance(models: Sequence[Forecaster]) -> dict[str, str]:
    attrs = {"model": "; ".join(model.description for model in models)}
    if any(files := [_file_of(model) for model in models]):
        attrs["checkpoint"] = "; ".join(file or "none" for file in files)
    return attrs


def _file_of(model: Forecaster) -> str:
    # ONNX Runtime reads its file only when it is first used, whereas `load` read a checkpoint.
    path = getattr(model, "path", None)
    return fingerprint(path) if isinstance(path, Path) else getattr(model, "checkpoint", "")
