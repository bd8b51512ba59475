"""Files that ONNX Runtime's own tools have converted."""

from pathlib import Path

import onnx
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

import weatherzoo
from tests.loading import graphs
from tests.loading.onnx.test_forecaster import pangu_file
from weatherzoo import WeatherZooError

EXPORT = Path(__file__).parents[2] / "fixtures/export_v1.onnx"


@pytest.mark.parametrize("keep_io_types", [True, False])
@pytest.mark.parametrize("kind", ["export", "published"])
def test_a_file_in_float16_is_refused(cli, tmp_path, kind, keep_io_types):
    path = tmp_path / "pangu_weather_6.onnx"
    original = onnx.load(EXPORT if kind == "export" else pangu_file(path))
    onnx.save(convert_float_to_float16(original, keep_io_types=keep_io_types), path)
    with pytest.raises(WeatherZooError, match="converted to float16"):
        weatherzoo.load(path)
    graphs.weather().to_netcdf(tmp_path / "data.nc")
    out = tmp_path / "f.nc"
    result = cli("rollout", tmp_path / "data.nc", "--model", path, "--lead", "6h", "--out", out)
    assert result.status == 2 and "converted to float16" in result.err and not out.exists()
    if kind == "published":
        assert (
            "converted to float16" in cli("import", path, "--out", tmp_path / "m.safetensors").err
        )


def test_one_cast_between_float32_weights_and_ports_is_found(tmp_path):
    model = onnx.load(EXPORT)
    for node in model.graph.node:
        node.input[:] = ["rounded" if name == "state" else name for name in node.input]
    down = onnx.helper.make_node("Cast", ["state"], ["short"], to=onnx.TensorProto.BFLOAT16)
    up = onnx.helper.make_node("Cast", ["short"], ["rounded"], to=onnx.TensorProto.FLOAT)
    model.graph.node.insert(0, up)
    model.graph.node.insert(0, down)
    onnx.save(model, tmp_path / "model.onnx")
    with pytest.raises(WeatherZooError, match="converted to bfloat16"):
        weatherzoo.load(tmp_path / "model.onnx")


def test_a_quantised_file_is_refused(tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(EXPORT, tmp_path / "model.onnx")
    with pytest.raises(WeatherZooError, match="converted to quantised numbers"):
        weatherzoo.load(tmp_path / "model.onnx")
