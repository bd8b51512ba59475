"""`weatherzoo.export`. It checks its arguments before any ONNX library is imported."""

from os import PathLike
from typing import Literal

from weatherzoo.arguments import local_path
from weatherzoo.errors import WeatherZooError, require_extra
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.keywords import checks_keywords
from weatherzoo.loading.opening import ModelLike, as_forecaster, model_files
from weatherzoo.runtime.files import check_output


@checks_keywords
def export(
    model: ModelLike,
    out: str | PathLike[str],
    *,
    layout: Literal["native", "pangu"] = "native",
    overwrite: bool = False,
) -> float:
    """Write a model as an ONNX file that takes and gives physical units.

    The file gets its name only after one step in ONNX Runtime has matched PyTorch.

    Args:
        model: A PyTorch forecaster, a checkpoint, a training folder or a name. A forecaster is left
            as it is, and is exported in float32 whatever its device and precision.
        out: The `.onnx` file to write. Weights past 2 GB go beside it, into `NAME.onnx.data`.
        layout: The file's ports. With "native", it maps `state` (batch, frames, channel, latitude,
            longitude) to `next_state` (batch, channel, latitude, longitude), and also takes `time`,
            `forcing` and `noise` if the model does. With "pangu", it has the published
            Pangu-Weather's `input` (5, 13, latitude, longitude) and `input_surface` (4, latitude,
            longitude), and outputs of the same shapes.
        overwrite: Replace `out` if it exists.

    Returns:
        The largest difference between ONNX Runtime and PyTorch over one step, in standard
        deviations of each channel.

    Raises:
        WeatherZooError: If that difference is above 0.001, or the network cannot be traced. Nothing
            is written then.
    """
    require_extra("onnx", "onnx", "onnxruntime", "onnxscript")
    from weatherzoo.interop.onnx_export import data_path, export_onnx

    out = local_path(out)
    if out.suffix.lower() != ".onnx":
        raise WeatherZooError(f"The name {out} must end in .onnx.")
    for path in out, data_path(out):
        check_output(path, overwrite, model_files(model))
    forecaster = as_forecaster(model)
    if not isinstance(forecaster, TorchForecaster):
        raise WeatherZooError(f"The model ({forecaster.description}) is an ONNX file already.")
    return export_onnx(forecaster, out, layout)
