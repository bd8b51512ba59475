"""Open any kind of model as a forecaster."""

from pathlib import Path

import torch

from weatherzoo.checkpoint import load_checkpoint
from weatherzoo.devices import PRECISIONS, check_device
from weatherzoo.errors import WeatherZooError, require_extra
from weatherzoo.forecaster import Forecaster


def load(
    path: str | Path, device: str | torch.device = "cpu", precision: str = "float32"
) -> Forecaster:
    """Open a checkpoint, a training folder or an ONNX file."""
    if precision not in PRECISIONS:
        raise WeatherZooError(f"The precision is '{precision}'; use {' or '.join(PRECISIONS)}.")
    if Path(path).suffix.lower() == ".onnx":
        require_extra("onnx", "onnx", "onnxruntime")
        from weatherzoo.interop.onnx_forecaster import load_onnx

        return load_onnx(path, device, precision)
    forecaster = load_checkpoint(path).to(check_device(device))
    forecaster.precision = PRECISIONS[precision]
    return forecaster
