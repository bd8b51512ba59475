"""Recognise a published ONNX file by its ports, and import it as a PyTorch forecaster."""

from pathlib import Path

from weatherzoo.errors import WeatherZooError, require_extra
from weatherzoo.forecaster.tensor_file import CARD_KEY
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.loading.onnx.file import OnnxFile
from weatherzoo.loading.published.catalogue import FENGWU_TASK, LICENCE
from weatherzoo.loading.published.fengwu_weights import statistics_beside
from weatherzoo.loading.published.pangu_weights import import_pangu
from weatherzoo.loading.published.ports import has_fengwu_ports, has_pangu_ports


def import_onnx(
    path: Path, step_hours: int | None = None, will_verify: bool = False
) -> TorchForecaster:
    """Import a published Pangu-Weather or FengWu ONNX file as a PyTorch forecaster.

    FengWu is always compared with ONNX Runtime, and its card's origin records how closely.
    `will_verify` says that the caller will make that comparison for Pangu-Weather.
    """
    file = OnnxFile(path)
    if CARD_KEY in file.metadata:
        raise WeatherZooError(f"{path} is a weatherzoo export. Use its checkpoint.")
    if has_pangu_ports(file):
        return import_pangu(file, step_hours, will_verify)
    # An export of the authors' code names its port freely, and may read one frame or two.
    if [shape[1:-2] for shape in file.inputs.values()] not in ([(69,)], [(138,)]):
        raise WeatherZooError(
            f"{path} is not a published Pangu-Weather or FengWu file ({file.ports})."
        )
    if has_fengwu_ports(file) and step_hours not in (None, FENGWU_TASK.step_hours):
        raise WeatherZooError("The published FengWu has a step of 6 h. Leave out --step.")
    require_extra("onnx", "onnxruntime")
    from weatherzoo.loading.published.fengwu_onnx import read_fengwu_onnx

    statistics = statistics_beside(path)  # refuse missing statistics before the long work
    weights, difference = read_fengwu_onnx(file)
    verified = f"{difference:.1e} standard deviations"
    return weights.forecaster(path, statistics, step_hours, licence=LICENCE, verified=verified)
