"""`weatherzoo.export`: the checks that come before an export, and need no ONNX library."""

from os import PathLike
from pathlib import Path
from typing import Literal

from weatherzoo.errors import WeatherZooError, require_extra
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.loading.opening import ModelLike, as_forecaster, model_files
from weatherzoo.runtime.files import check_output


def export(
    model: ModelLike,
    out: str | PathLike[str],
    *,
    layout: Literal["native", "pangu"] = "native",
    overwrite: bool = False,
) -> float:
    """Write a model as an ONNX file that takes and gives physical units.

    `model` is a PyTorch forecaster, a checkpoint, a training folder or a name. A forecaster is
    left as it is, and exported in float32 wherever it runs. With `layout="native"` the file maps
    `state` (batch, frames, channel, latitude, longitude) to `next_state`; with `"pangu"` it has
    the ports of the published Pangu-Weather.

    Returns the largest difference between ONNX Runtime and PyTorch over one step, in standard
    deviations. If that is above 0.001, nothing is written.
    """
    require_extra("onnx", "onnx", "onnxruntime", "onnxscript")
    from weatherzoo.interop.onnx_export import data_path, export_onnx

    out = Path(out).expanduser()
    if out.suffix.lower() != ".onnx":
        raise WeatherZooError(f"The name {out} must end in .onnx.")
    if layout not in ("native", "pangu"):
        raise WeatherZooError(f"The layout is '{layout}'; use native or pangu.")
    for path in out, data_path(out):
        check_output(path, overwrite, model_files(model))
    forecaster = as_forecaster(model)
    if not isinstance(forecaster, TorchForecaster):
        raise WeatherZooError(f"The model ({forecaster.description}) is an ONNX file already.")
    return export_onnx(forecaster, out, layout)
