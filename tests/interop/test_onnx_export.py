"""Tracing is slow, so there are three tiny exports, which the tests share."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import onnx
import onnx_ir
import onnxruntime
import pytest
import torch

import weatherzoo
from tests.interop.prognostics import LAND, with_every_kind
from tests.loading import graphs
from tests.loading.graphs import LONG, PANGU_ORDER
from tests.tasks import changed, task_of
from weatherzoo import WeatherZooError
from weatherzoo.domain.grid import Grid
from weatherzoo.forecaster.base import Statistics
from weatherzoo.forecaster.card import Card, FengWuConfig, PanguConfig
from weatherzoo.forecaster.checkpoint import save_checkpoint
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.interop import onnx_export
from weatherzoo.interop.exporting import export
from weatherzoo.interop.onnx_graph import trace
from weatherzoo.layers.earth_attention import EarthAttention
from weatherzoo.loading.opening import as_forecaster

SHAPE = (9, 22)  # padded on both axes
PLAIN = PanguConfig(
    dim=4, heads=(1, 1, 1, 1), depths=(1, 1, 1, 1), window=(2, 2, 4), patch=(2, 2, 2)
)
FROZEN = Path(__file__).parents[1] / "fixtures/export_v1.onnx"


def make(config, surface=("msl",), upper="t", levels=(500, 850), frames=2):
    names = (tuple(LONG[name] for name in group) for group in (surface, upper))
    task = task_of(6, *names, tuple(map(float, levels)), ("land_sea_mask",), frames)
    mean, std = graphs.moments(graphs.fields(surface, upper, levels)).squeeze((2, 3))
    torch.manual_seed(0)
    card = Card(model=config, task=task, grid=Grid.globe(*SHAPE))
    model = TorchForecaster(card, Statistics(mean, std, std / 2), torch.rand(1, *SHAPE).numpy())
    for parameter in model.parameters():
        parameter.detach().add_(0.2 * torch.randn_like(parameter))
    return model.eval()


def exported(model, tmp_path_factory, layout="native"):
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    export(model, path, layout=layout)
    return model, path


@pytest.fixture(scope="module")
def pangu(tmp_path_factory):
    changes = {"depths": (2, 1, 1, 1), "clock": ("day", "year"), "residual": True}
    return exported(make(PLAIN.model_copy(update=changes)), tmp_path_factory)


@pytest.fixture(scope="module")
def fengwu(tmp_path_factory):
    sizes = {"dim": 4, "heads": (1, 2), "depths": (1, 1, 1), "window": (2, 2, 4), "patch": (2, 2)}
    return exported(make(FengWuConfig(**sizes, log_variance=True)), tmp_path_factory)


@pytest.fixture(params=["pangu", "fengwu"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def traced(pangu, monkeypatch):
    """Whatever is exported gets the graph of `pangu`, at no cost."""
    monkeypatch.setattr(onnx_export, "_build", lambda *_: onnx_ir.load(pangu[1]))
    return pangu[0]


def session(source):
    return onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])


@pytest.mark.parametrize("batch", [1, 3])
def test_the_graph_matches_pytorch_at_any_batch_and_time(either, batch):
    model, path = either
    state = model.denormalise(torch.randn(batch, 2, 3, *SHAPE))
    time = torch.tensor([1_770_000_001, -600_000_000, 4_200_000_000][:batch])
    feeds = {"state": state.numpy()} | ({"time": time.numpy()} if model.card.model.clock else {})
    runtime = session(path)
    assert [port.name for port in runtime.get_inputs()] == list(feeds)
    assert runtime.get_outputs()[0].shape == ["batch", 3, *SHAPE]
    actual = torch.from_numpy(runtime.run(["next_state"], feeds)[0])
    with torch.no_grad():
        assert (model.normalise(actual) - model.normalise(model(state, time))).abs().max() < 1e-4


def test_rollout_runs_an_export_and_checks_the_range_of_its_input(cli, tmp_path, either):
    model, path = either
    save_checkpoint(model, tmp_path / "model.safetensors")
    data, order = graphs.weather([500, 850], SHAPE), graphs.fields(["msl"], "t", [500, 850])
    expected, actual = (
        graphs.stack(graphs.forecast(cli, tmp_path, source, data, 18), order)
        for source in (tmp_path / "model.safetensors", path)
    )
    assert np.abs((actual - expected) / graphs.moments(order)[1]).max() < 1e-3
    np.testing.assert_array_equal(weatherzoo.load(path).statistics, model.statistics)
    with pytest.raises(WeatherZooError, match="far outside what the model was trained on"):
        weatherzoo.rollout(
            weatherzoo.load(path), data.assign(temperature=data.temperature + 90), lead="6h"
        )


def test_the_file_is_standard_and_describes_itself(either):
    model, path = either
    file = onnx.load(path)
    assert {node.domain for node in file.graph.node} == {""}
    assert not file.functions
    metadata = {entry.key: entry.value for entry in file.metadata_props}
    assert json.loads(metadata["channels"]) == ["msl", "t500", "t850"]
    assert Card.model_validate_json(metadata["weatherzoo"]) == model.card
    for text in str(Path(weatherzoo.__file__).parent), "site-packages", "pkg.torch", "stack_trace":
        assert text.encode() not in path.read_bytes()


def test_no_bias_or_mask_is_expanded_in_the_file(either):
    model, path = either
    stored = [onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer]
    floats = sum(values.size for values in stored if values.dtype == np.float32)
    assert floats < sum(tensor.numel() for tensor in model.state_dict().values()) + 100
    assert not [values.shape for values in stored if values.shape[-2:] == (16, 16)]


def test_exact_exclusion_survives():
    torch.manual_seed(0)
    layer = EarthAttention(4, 1, (8, 8), (4, 4), (2, 2))
    graph = trace(layer, {"x": torch.zeros(2, 8, 8, 4)}, ["y"])
    runtime = session(onnx_ir.to_proto(graph).SerializeToString())
    x = torch.randn(1, 8, 8, 4).numpy()
    storm = x.copy()
    storm[:, 0, 0] *= 1e6  # logits far beyond a mask of -100
    calm, stormy = (runtime.run(None, {"x": one})[0][0] for one in (x, storm))
    reached = np.zeros((8, 8), bool)
    reached[:2, [6, 7, 0, 1]] = True  # round the globe, and not over the pole
    np.testing.assert_array_equal((calm != stormy).any(-1), reached)


def test_the_pangu_layout_has_the_published_ports(cli, tmp_path):
    own = ["t2m", "msl", "v10", "u10"], "tzvqu", graphs.FROM_THE_GROUND[::-1]
    model, path = make(PLAIN, *own, frames=1), tmp_path / "pangu_weather_24.onnx"
    save_checkpoint(model, tmp_path / "model.safetensors")
    result = cli("export", tmp_path / "model.safetensors", "--out", path, "--layout", "pangu")
    assert result.status == 0
    assert "not the published files' 721 × 1440" in result.err
    assert weatherzoo.load(path).task.step_hours == 6  # the card counts, not the name

    data, order = graphs.weather(shape=SHAPE).isel(time=0), graphs.fields(*own)
    state = graphs.stack(data, PANGU_ORDER)
    feeds = {"input": state[4:].reshape(5, 13, *SHAPE), "input_surface": state[:4]}
    upper, surface = session(path).run(None, feeds)
    assert (upper.shape, surface.shape) == ((5, 13, *SHAPE), (4, *SHAPE))
    with torch.no_grad():
        expected = model(torch.from_numpy(graphs.stack(data, order))[None, None], torch.zeros(1))
    expected = expected[0, [order.index(field) for field in PANGU_ORDER]].numpy()
    actual = np.concatenate([surface, *upper])
    assert np.abs((actual - expected) / graphs.moments(PANGU_ORDER)[1]).max() < 1e-4


def test_the_pangu_layout_refuses_other_models(tmp_path):
    model = make(PLAIN.model_copy(update={"clock": ("day",)}), upper="r")
    with pytest.raises(WeatherZooError, match=r"(?s)z1000.*r500; r850.*2 frames.*takes the time"):
        onnx_export.export_onnx(model, tmp_path / "model.onnx", "pangu")


@pytest.mark.parametrize("change", [0.01, float("nan")])
def test_a_graph_that_differs_from_pytorch_gets_no_name(traced, tmp_path, change):
    other = make(traced.card.model)
    other.network.recover_surface.bias.detach().add_(change)
    (tmp_path / "model.onnx").write_text("older")
    with pytest.raises(WeatherZooError, match="differs from PyTorch"):
        onnx_export.export_onnx(other, tmp_path / "model.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["older"]


def test_large_weights_go_beside_the_file(cli, traced, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_export, "INLINE_BYTES", 1000)
    checkpoint, out = tmp_path / "model.safetensors", tmp_path / "first/model.onnx"
    save_checkpoint(traced, checkpoint)
    assert cli("export", checkpoint, "--out", out).status == 0
    assert "pass --overwrite" in cli("export", checkpoint, "--out", out).err
    assert cli("export", checkpoint, "--out", out, "--overwrite").status == 0
    assert sorted(path.name for path in out.parent.iterdir()) == ["model.onnx", "model.onnx.data"]

    moved = out.parent.rename(tmp_path / "second")
    state, time = traced.denormalise(torch.randn(2, 2, 3, *SHAPE)), torch.arange(2)
    torch.testing.assert_close(
        weatherzoo.load(moved / "model.onnx")(state, time), traced(state, time), rtol=1e-5, atol=0
    )
    with pytest.raises(WeatherZooError, match=r"lacks:\n  - model\.onnx\.data"):
        weatherzoo.load(shutil.copy(moved / "model.onnx", tmp_path))


def test_wrong_names_are_refused_before_any_work(cli, tmp_path, pangu):
    assert "must end in .onnx" in cli("export", "run", "--out", tmp_path / "model.pt").err
    assert "no model at" in cli("export", tmp_path / "run", "--out", tmp_path / "model.onnx").err
    result = cli("import", pangu[1], "--out", tmp_path / "model.safetensors")
    assert "is a weatherzoo export" in result.err


def test_wrong_keywords_are_refused(tmp_path):
    with pytest.raises(WeatherZooError, match="`layout` must be 'native' or 'pangu'"):
        export("sample", tmp_path / "model.onnx", layout="fengwu")
    with pytest.raises(WeatherZooError, match="Did you mean `precision`"):
        weatherzoo.load("sample", precison="tf32")


def test_a_registered_model_with_every_kind_of_variable_and_noise(tmp_path):
    model, noise = with_every_kind(noise=4), torch.randn(3, 4)
    assert export(model, tmp_path / "model.onnx") < 1e-4
    runtime = session(tmp_path / "model.onnx")
    metadata = runtime.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["channels"]) == ["msl", "sst", "tp06", "z500", "t850"]
    assert json.loads(metadata["forcings"]) == ["tisr", "siconc"]

    state, forcing = model.denormalise(torch.randn(3, 2, 5, *SHAPE)), torch.rand(3, 3, 2, *SHAPE)
    state[:, :, 2] = state[:, :, 1, LAND] = forcing[:, :, 1, LAND] = torch.nan
    feeds = {"state": state.numpy(), "forcing": forcing.numpy(), "noise": noise.numpy()}
    actual = torch.from_numpy(runtime.run(None, feeds)[0])
    assert actual[:, 1].isnan().equal(LAND.expand(3, -1, -1))
    assert actual.isnan().sum() == 3 * LAND.sum()
    assert actual[:, 2].min() == 0 < actual[:, 2].max()
    with torch.no_grad():
        expected = model.normalise(model(state, 0, forcing, noise))
    torch.testing.assert_close(model.normalise(actual), expected, atol=1e-4, rtol=0, equal_nan=True)

    loaded = weatherzoo.load(tmp_path / "model.onnx")
    torch.testing.assert_close(loaded(state, 0, forcing, noise), actual, equal_nan=True)
    quiet, parent = (model.normalise(one(state, 0, forcing))[:, 0] for one in (loaded, model))
    assert (quiet - parent).abs().max() < 1e-4 and (quiet - expected[:, 0]).abs().max() > 0.01
    assert loaded.task == model.task
    np.testing.assert_equal(loaded.mask, model.mask)


def test_a_network_that_cannot_be_traced_gets_a_message(tmp_path):
    model = with_every_kind()
    model.network.register_forward_pre_hook(lambda _, given: given if given[0].sum() > 0 else None)
    with pytest.raises(WeatherZooError, match=r"\(export-test, 6 h step\) cannot be exported"):
        export(model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_model_in_memory_is_left_as_it_is(traced, tmp_path):
    model = as_forecaster(make(traced.card.model).train(), precision="bfloat16")
    assert export(model, str(tmp_path / "model.onnx")) < 1e-4
    assert model.training and model.precision == "bfloat16"
    with pytest.raises(WeatherZooError, match="an ONNX file already"):
        export(tmp_path / "model.onnx", tmp_path / "again.onnx")


@pytest.mark.parametrize("name", ["model.onnx", "model.onnx.data"])
def test_an_export_never_replaces_a_training_folder_s_weights(cli, traced, tmp_path, name):
    save_checkpoint(traced, tmp_path / name)
    (tmp_path / "run").mkdir()
    (tmp_path / "run/model.safetensors").symlink_to(tmp_path / name)
    result = cli("export", tmp_path / "run", "--out", tmp_path / "model.onnx", "--overwrite")
    assert result.status == 2 and "also an input" in result.err


def test_sigterm_leaves_nothing_behind(cli, traced, tmp_path, monkeypatch):
    def terminate(draft):
        assert draft.exists()
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL, "this would end the process"
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(onnx.checker, "check_model", terminate)
    save_checkpoint(traced, checkpoint := tmp_path / "model.safetensors")
    assert cli("export", checkpoint, "--out", tmp_path / "model.onnx").status == 143
    assert list(tmp_path.iterdir()) == [checkpoint]


def test_a_newer_card_says_to_upgrade(pangu, tmp_path):
    file = onnx.load(pangu[1])
    metadata = {entry.key: entry.value for entry in file.metadata_props}
    onnx.helper.set_model_props(file, metadata | {"weatherzoo": '{"format_version": 99}'})
    onnx.save(file, tmp_path / "model.onnx")
    with pytest.raises(WeatherZooError, match="Upgrade weatherzoo"):
        weatherzoo.load(tmp_path / "model.onnx")


def test_an_export_of_format_1_still_runs():
    """The file holds a residual model whose last layers give a change of one `change_std`."""
    model = weatherzoo.load(FROZEN)
    assert changed(model.task, static=()) == task_of(6, (LONG["msl"],), (LONG["t"],), (500,))
    state = torch.tensor([100_000.0, 250.0])[:, None, None].expand(1, 1, 2, *SHAPE)
    change = model(state, torch.zeros(1)) - state[:, 0]
    np.testing.assert_allclose(change[0].permute(1, 2, 0), np.full((*SHAPE, 2), [450, 3.25]))


def test_an_export_of_format_2_runs_without_the_package_of_its_network():
    """The task of `with_every_kind`, in a network whose normalised output is -1 everywhere."""
    model = weatherzoo.load(FROZEN.with_name("export_v2.onnx"))
    assert model.description == "unregistered in ONNX, 6 h step" and model.noise_shape == (4,)
    actual = model(torch.zeros(1, 2, 5, *SHAPE), 0, torch.zeros(1, 3, 2, *SHAPE))[0]
    expected = torch.tensor([100_000.0, 280, 0, 51_000, 260])[:, None, None].repeat(1, *SHAPE)
    expected[1, LAND] = torch.nan
    torch.testing.assert_close(actual, expected, equal_nan=True)
    np.testing.assert_array_equal(list(model.mask.values()), [LAND, LAND])
