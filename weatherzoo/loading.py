"""Open any kind of model as a forecaster."""

from pathlib import Path

import torch

from weatherzoo.checkpoint import load_checkpoint
from weatherzoo.devices import PRECISIONS, check_device
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster import Forecaster


def load(
    path: str | Path, device: str | torch.device = "cpu", precision: str = "float32"
) -> Forecaster:
    """Open a checkpoint, a training folder or an ONNX file."""
    if precision not in PRECISIONS:
        raise WeatherZooError(f"The precision is '{precision}'; use {' or '.join(PRECISIONS)}.")
    forecaster = load_checkpoint(path).to(check_device(device))
    forecaster.precision = PRECISIONS[precision]
    return forecaster
