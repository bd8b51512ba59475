"""The graphs do something different at each position of their ports, so any wrong order shows."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import weatherzoo
from tests.loading import graphs
from tests.loading.graphs import COLUMNS, FENGWU_ORDER, PANGU_ORDER, PATTERN, ROWS, fengwu_file
from weatherzoo import WeatherZooError
from weatherzoo.loading.opening import resolve_device

PANGU_CHANGE = graphs.moments(PANGU_ORDER)[1] * PATTERN


def pangu_file(path):
    nodes = [("Add", ["input", "a"], "output"), ("Add", ["input_surface", "b"], "output_surface")]
    tensors = {"a": PANGU_CHANGE[4:].reshape(5, 13, ROWS, COLUMNS), "b": PANGU_CHANGE[:4]}
    return graphs.write_graph(path, *graphs.pangu_ports(), nodes, tensors)


def test_published_pangu_gets_its_order_of_fields_and_levels(cli, tmp_path):
    data, model = graphs.weather(), pangu_file(tmp_path / "pangu_weather_3.onnx")
    actual = graphs.stack(graphs.forecast(cli, tmp_path, model, data, 6), PANGU_ORDER)
    expected = graphs.stack(data.isel(time=1), PANGU_ORDER) + 2 * PANGU_CHANGE
    assert np.abs((actual - expected) / graphs.moments(PANGU_ORDER)[1]).max() < 1e-4


@pytest.mark.parametrize("batch", [1, "batch"])
def test_published_fengwu_gets_its_order_frames_and_normalisation(cli, tmp_path, batch):
    data, (mean, std) = graphs.weather(), graphs.moments(FENGWU_ORDER)
    frames = [(graphs.stack(data.isel(time=at), FENGWU_ORDER) - mean) / std for at in (0, 1)]
    for _ in range(2):
        frames.append(frames[-1] * PATTERN - frames[-2] / 4 + PATTERN)
    actual = graphs.forecast(cli, tmp_path, fengwu_file(tmp_path, batch), data, 12)
    np.testing.assert_allclose(
        (graphs.stack(actual, FENGWU_ORDER) - mean) / std, frames[-1], atol=1e-4
    )


def test_files_without_a_batch_take_one(tmp_path):
    for path in pangu_file(tmp_path / "pangu_weather_6.onnx"), fengwu_file(tmp_path):
        model = weatherzoo.load(path)
        state, time = torch.randn(3, model.task.frames, 69, ROWS, COLUMNS), torch.arange(3)
        assert torch.equal(model(state, time)[2:], model(state[2:], time[2:]))
        with pytest.raises(ValueError, match="expected the shape"):
            model(state[:, :, 1:], time)


@pytest.mark.parametrize(
    ("name", "hours"),
    [("pangu_weather_1.onnx", 1), ("pangu_weather_24 (1).onnx", 24), ("PANGU_WEATHER_6.ONNX", 6)],
)
def test_the_step_comes_from_the_name(tmp_path, name, hours):
    assert weatherzoo.load(pangu_file(tmp_path / name)).task.step_hours == hours


@pytest.mark.parametrize("name", ["model.onnx", "pangu_weather_12.onnx", "pangu_v1.onnx"])
def test_a_step_is_never_guessed(tmp_path, name):
    with pytest.raises(WeatherZooError, match="nothing in it tells its step"):
        weatherzoo.load(pangu_file(tmp_path / name))


def test_fengwu_statistics_are_checked_and_never_unpickled(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return Path.mkdir, (tmp_path / "ran",)

    path = fengwu_file(tmp_path)
    np.save(tmp_path / "data_mean.npy", np.array([MakesFolder()] * 69), allow_pickle=True)
    (tmp_path / "data_std.npy").unlink()
    with pytest.raises(WeatherZooError, match=r"(?s)mean.npy is cut short.*std.npy: No such file"):
        weatherzoo.load(path)
    assert not (tmp_path / "ran").exists()

    np.save(tmp_path / "data_mean.npy", np.zeros(70))
    np.save(tmp_path / "data_std.npy", np.zeros(69))
    with pytest.raises(WeatherZooError, match=r"(?s)shape \(70,\), not \(69,\).*not positive"):
        weatherzoo.load(path)


def test_foreign_and_damaged_files_get_a_message(tmp_path):
    path = tmp_path / "pangu_weather_6.onnx"
    with pytest.raises(WeatherZooError, match="no model at"):
        weatherzoo.load(path)
    whole = pangu_file(path).read_bytes()
    for content in whole[: len(whole) // 2], b"", b"<html>Quota exceeded</html>":
        path.write_bytes(content)
        with pytest.raises(WeatherZooError, match="cut short, or is not an ONNX file"):
            weatherzoo.load(path)

    graphs.write_graph(path, {"image": (1, 3, 8, 8)}, {"label": (1,)})
    with pytest.raises(WeatherZooError, match=r"neither.*inputs: image \(1, 3, 8, 8\)"):
        weatherzoo.load(path)

    graphs.write_graph(path, *graphs.pangu_ports())
    with pytest.raises(WeatherZooError, match="ONNX Runtime cannot load"):
        weatherzoo.load(path)(torch.zeros(1, 1, 69, ROWS, COLUMNS), torch.zeros(1))


def test_an_absent_device_or_precision_is_an_error(tmp_path, monkeypatch):
    path = pangu_file(tmp_path / "pangu_weather_6.onnx")
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(WeatherZooError, match=r"(?s)no cuda device.*uninstall.*not bfloat16"):
        weatherzoo.load(path, torch.device("cuda"), "bfloat16")
    with pytest.raises(WeatherZooError, match="no mps device"):
        weatherzoo.load(path, "mps")


@pytest.mark.parametrize(("precision", "tf32"), [("float32", 0), ("tf32", 1)])
def test_cuda_gets_its_settings_and_never_falls_back(tmp_path, monkeypatch, precision, tf32):
    real = onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])

    def on_the_cpu(path, options, providers, **_):
        settings = {"device_id": 1, "use_tf32": tf32, "arena_extend_strategy": "kSameAsRequested"}
        assert providers[0] == ("CUDAExecutionProvider", settings)
        return real(path, options, providers[1:])

    monkeypatch.setattr(onnxruntime, "InferenceSession", on_the_cpu)
    model = weatherzoo.load(pangu_file(tmp_path / "pangu_weather_6.onnx"), "cuda:1", precision)
    with pytest.raises(WeatherZooError, match="could not start CUDA"):
        model(torch.zeros(1, 1, 69, ROWS, COLUMNS), torch.zeros(1))


def test_auto_takes_no_device_that_onnx_runtime_lacks(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in "run", "model.onnx":
        Path(name).touch()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    assert resolve_device("auto", ["run", "model.onnx"]) == "cpu"
    assert resolve_device("auto", ["run"]) == "auto"
    assert resolve_device("cuda", ["model.onnx"]) == "cuda"
