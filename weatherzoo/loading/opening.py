"""Open any kind of model as a forecaster."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import torch

from weatherzoo.errors import WeatherZooError, require_extra
from weatherzoo.forecaster.checkpoint import fingerprint, load_checkpoint, locate
from weatherzoo.forecaster.torch_forecaster import Forecaster, TorchForecaster
from weatherzoo.runtime.devices import PRECISIONS, check_device

# What everything that takes a model accepts: the model itself, its path or its name.
ModelLike = Forecaster | str | PathLike[str]


def load(
    path: str | PathLike[str], device: str | torch.device = "cpu", precision: str = "float32"
) -> Forecaster:
    """Open a checkpoint, a training folder or an ONNX file."""
    file = model_file(path)
    if _is_onnx(file):
        from weatherzoo.loading.onnx.forecaster import load_onnx

        return load_onnx(file, device, precision)
    forecaster = load_checkpoint(file if str(path) == "sample" else Path(path))
    forecaster.checkpoint = fingerprint(file)
    return as_forecaster(forecaster, device, precision)


def as_forecaster(
    model: ModelLike, device: str | torch.device | None = None, precision: str | None = None
) -> Forecaster:
    """Load a path or a name, or pass on a forecaster.

    A device or precision that is given is applied to a PyTorch forecaster in place, as
    `Module.to` would. Without them a forecaster stays as it is, and a file opens on the CPU in
    float32.
    """
    if precision is not None and precision not in PRECISIONS:
        raise WeatherZooError(f"The precision is '{precision}'; use {' or '.join(PRECISIONS)}.")
    if isinstance(model, str | PathLike):
        return load(model, device or "cpu", precision or "float32")
    if isinstance(model, TorchForecaster):
        if device is not None:
            model.to(check_device(device))
        if precision is not None:
            model.precision = PRECISIONS[precision]
    return model


def model_file(path: str | PathLike[str]) -> Path:
    """The file that a path, a training folder or a name stands for. Nothing is downloaded."""
    if str(path) == "sample" and not Path(path).exists():
        return Path(__file__).parents[1] / "assets" / "sample.safetensors"
    return locate(Path(path))


def model_files(*models: ModelLike) -> list[Path]:
    """The files behind these models, which no output may replace: `inputs` for `check_output`."""
    return [model_file(model) for model in models if isinstance(model, str | PathLike)]


def settle_device(device: str, paths: Iterable[ModelLike]) -> str:
    """With an ONNX file among the models, `auto` is limited to what ONNX Runtime has."""
    if device != "auto" or not any(map(_is_onnx, model_files(*paths))):
        return device
    from weatherzoo.loading.onnx.forecaster import runtime_devices

    return "cuda" if "cuda" in runtime_devices() and torch.cuda.is_available() else "cpu"


def _is_onnx(path: Path) -> bool:
    is_onnx = path.suffix.lower() == ".onnx"
    if is_onnx:
        require_extra("onnx", "onnx", "onnxruntime")
    return is_onnx
