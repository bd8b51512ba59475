"""Open any kind of model as a forecaster."""

from collections.abc import Iterable
from pathlib import Path

import torch

from weatherzoo.errors import WeatherZooError, require_extra
from weatherzoo.forecaster.checkpoint import fingerprint, load_checkpoint
from weatherzoo.forecaster.torch_forecaster import Forecaster
from weatherzoo.runtime.devices import PRECISIONS, check_device


def load(
    path: str | Path, device: str | torch.device = "cpu", precision: str = "float32"
) -> Forecaster:
    """Open a checkpoint, a training folder or an ONNX file."""
    if precision not in PRECISIONS:
        raise WeatherZooError(f"The precision is '{precision}'; use {' or '.join(PRECISIONS)}.")
    if _is_onnx(path):
        from weatherzoo.loading.onnx.forecaster import load_onnx

        return load_onnx(path, device, precision)
    forecaster = load_checkpoint(path).to(check_device(device))
    forecaster.precision = PRECISIONS[precision]
    forecaster.checkpoint = fingerprint(path)
    return forecaster


def settle_device(device: str, paths: Iterable[str | Path]) -> str:
    """With an ONNX file among the models, `auto` is limited to what ONNX Runtime has."""
    if device != "auto" or not any(map(_is_onnx, paths)):
        return device
    from weatherzoo.loading.onnx.forecaster import runtime_devices

    return "cuda" if "cuda" in runtime_devices() and torch.cuda.is_available() else "cpu"


def _is_onnx(path: str | Path) -> bool:
    is_onnx = Path(path).suffix.lower() == ".onnx"
    if is_onnx:
        require_extra("onnx", "onnx", "onnxruntime")
    return is_onnx
