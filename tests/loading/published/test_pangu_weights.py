import csv
import hashlib
from dataclasses import replace

import numpy as np
import pytest

import weatherzoo
from tests.loading import graphs, published_pangu
from tests.loading.graphs import PANGU_ORDER
from weatherzoo.forecaster.card import PanguConfig
from weatherzoo.forecaster.checkpoint import load_checkpoint
from weatherzoo.loading.onnx.comparison import noise_inputs
from weatherzoo.loading.onnx.file import OnnxFile
from weatherzoo.loading.published import pangu_weights
from weatherzoo.loading.published.catalogue import MODELS, RemoteFile

SHAPE, DIM = (25, 96), 8


@pytest.fixture(autouse=True)
def narrow_network(monkeypatch):
    sizes = PanguConfig(dim=DIM, heads=(2, 4, 4, 2), built_in_maps=True)
    monkeypatch.setattr(pangu_weights, "SIZES", sizes)


@pytest.fixture(scope="module")
def tensors():
    return published_pangu.make_tensors(SHAPE, DIM)


def write(folder, tensors, name="pangu_weather_6.onnx"):
    return graphs.write_graph(folder / name, *graphs.pangu_ports(SHAPE), tensors=tensors)


@pytest.mark.parametrize("folds", [True, False])
def test_an_import_forecasts_what_the_published_network_does(cli, tmp_path, tensors, folds):
    if not folds:
        bias = tensors["onnx::Add_9905"].copy()
        bias[..., ::2, 1::3] += 2
        tensors = tensors | {"onnx::Add_9905": bias}
    out = tmp_path / "model.safetensors"
    result = cli("import", write(tmp_path, tensors), "--out", out)
    assert result.status == 0
    assert "CC BY-NC-SA 4.0" in result.err
    model = load_checkpoint(out)
    assert model.card.origin["licence"] == "CC BY-NC-SA 4.0"
    assert model.network.stage1[0].attention.bias_table.shape[-1] == (3312 if folds else 144**2)

    data = graphs.weather(shape=SHAPE)
    actual = graphs.stack(graphs.forecast(cli, tmp_path, out, data, 6), PANGU_ORDER)
    expected = published_pangu.forward(tensors, graphs.stack(data.isel(time=1), PANGU_ORDER))
    assert np.abs((actual - expected) / graphs.moments(PANGU_ORDER)[1]).max() < 1e-4


def test_an_import_can_be_fine_tuned_and_keeps_its_licence(cli, tmp_path, tensors):
    first, run, data = tmp_path / "model.safetensors", tmp_path / "run", tmp_path / "data.nc"
    assert cli("import", write(tmp_path, tensors), "--out", first).status == 0
    times = np.datetime64("2026-01-01", "ns") + np.arange(4) * np.timedelta64(6, "h")
    graphs.weather(shape=SHAPE).isel(time=[0, 1, 0, 1]).assign_coords(time=times).to_netcdf(data)
    (tmp_path / "tune.yaml").write_text("training: {steps: 1, batch_size: 1}")
    result = cli("train", tmp_path / "tune.yaml", data, "--from", first, "--out", run)
    assert result.status == 0, result.err
    before, after = (load_checkpoint(path) for path in (first, run))
    assert after.card.origin["licence"] == "CC BY-NC-SA 4.0"
    assert 0 < (after.network.up.mix.weight - before.network.up.mix.weight).abs().max() < 0.01
    assert after.network.static_upper.equal(before.network.static_upper)


def test_the_generated_tensors_have_the_published_names(oracles, tensors):
    with (oracles / "published_pangu/tensors.csv").open() as file:
        assert {row["name"] for row in csv.DictReader(file)} == set(tensors)


def test_a_file_that_runs_as_it_is_has_statistics_for_the_range_check(tmp_path, tensors):
    statistics = weatherzoo.load(write(tmp_path, tensors)).statistics
    order = graphs.fields(["msl", "u10", "v10", "t2m"], "zqtuv", graphs.FROM_THE_GROUND[::-1])
    np.testing.assert_array_equal(statistics[:2], graphs.moments(order).squeeze())


def test_the_step_comes_from_the_name_or_the_option(cli, tmp_path, tensors):
    path, out = write(tmp_path, tensors, "weights.onnx"), tmp_path / "model.safetensors"
    assert "nothing in it tells its step" in cli("import", path, "--out", out).err
    assert "24 h step" in cli("import", path, "--out", out, "--step", "1d").out
    assert "pass --overwrite" in cli("import", path, "--out", out, "--step", "1d").err
    path = path.rename(tmp_path / "pangu_weather_3.onnx")
    result = cli("import", path, "--out", out, "--step", "6h", "--overwrite")
    assert "a step of 3 h, and --step gives 6 h" in result.err


def test_wrong_tensors_are_listed_together(cli, tmp_path, tensors):
    wrong = tensors | {
        "stray": np.zeros(2, np.float32),
        "onnx::MatMul_9066": tensors["onnx::MatMul_9066"].T.copy(),
        "b1.a2.bias": np.full(DIM, np.nan, np.float32),
    }
    del wrong["b1.a26.bias"], wrong["/b1/Constant_10"]
    result = cli("import", write(tmp_path, wrong), "--out", tmp_path / "model.safetensors")
    assert result.status == 2
    assert result.err.splitlines()[1:] == [
        "  - missing (2): b1.a26.bias; /b1/Constant_10",
        "  - unexpected (1): stray",
        "  - misshapen (1): onnx::MatMul_9066 is (16, 32), not (32, 16)",
        "  - not finite (1): b1.a2.bias",
    ]
    assert [path.name for path in tmp_path.iterdir()] == ["pangu_weather_6.onnx"]


def test_an_unknown_tensor_is_ignored_in_a_file_with_a_published_checksum(
    cli, tmp_path, tensors, monkeypatch
):
    path, out = write(tmp_path, tensors | {"stray": np.zeros(2)}), tmp_path / "model.safetensors"
    assert "unexpected (1): stray" in cli("import", path, "--out", out).err
    checksum = hashlib.sha256(path.read_bytes()).hexdigest()
    published = replace(MODELS["pangu-weather-6h"], files=(RemoteFile(path.name, None, checksum),))
    monkeypatch.setitem(MODELS, published.name, published)
    result = cli("import", path, "--out", out)
    assert result.status == 0 and "no use for these tensors: stray" in result.err


def test_other_statistics_for_the_output_are_refused(cli, tmp_path, tensors):
    wrong = tensors | {"/b1/Constant_3293": tensors["/b1/Constant_3293"] * 1.01}
    result = cli("import", write(tmp_path, wrong), "--out", tmp_path / "model.safetensors")
    assert "the std of the output differs" in result.err


def test_other_files_and_options_get_advice(cli, tmp_path):
    path, out = tmp_path / "model.onnx", ("--out", tmp_path / "model.safetensors")
    graphs.write_graph(path, {"input": (1, 138, 5, 8)}, {"output": (1, 138, 5, 8)})
    assert "data_mean.npy and data_std.npy beside it" in cli("import", path, *out).err
    graphs.write_graph(path, {"input": (1, 3, 5, 8)}, {"output": (1,)})
    assert "not a published Pangu-Weather or FengWu file" in cli("import", path, *out).err
    assert "only:\n  - --legacy-mask" in cli("import", path, *out, "--legacy-mask").err
    assert "neither an .onnx, an .mdlus nor" in cli("import", tmp_path / "model.h5", *out).err


@pytest.mark.parametrize("error", [0, 0.01])
def test_verify_runs_the_file_itself(cli, tmp_path, tensors, error):
    """The file's graph adds what the independent forward pass makes of the noise that is used."""
    out = tmp_path / "model.safetensors"
    model = pangu_weights.import_pangu(OnnxFile(write(tmp_path, tensors)))
    ours = graphs.fields(["msl", "u10", "v10", "t2m"], "zqtuv", graphs.FROM_THE_GROUND[::-1])
    state = noise_inputs(model)[0][0, 0, [ours.index(field) for field in PANGU_ORDER]].numpy()
    change = np.float32(published_pangu.forward(tensors, state) - state)
    change[-1, 3, 4] += error * graphs.climate(*PANGU_ORDER[-1])[1]
    nodes = [
        ("Add", ["input", "/upper_output_0"], "output"),
        ("Add", ["input_surface", "/surface_output_0"], "output_surface"),
    ]
    tensors = tensors | {"/upper": change[4:].reshape(5, 13, *SHAPE), "/surface": change[:4]}
    tensors["stray"] = np.zeros(2)  # which --verify lets pass
    path = graphs.write_graph(tmp_path / "renamed.onnx", *graphs.pangu_ports(SHAPE), nodes, tensors)
    result = cli("import", path, "--out", out, "--step", "6h", "--verify")
    if error:
        assert "differs from PyTorch by 0.01 standard" in result.err and not out.exists()
    else:
        assert "matches the file in ONNX Runtime within" in result.out
        assert float(load_checkpoint(out).card.origin["verified"].split()[0]) < 1e-4
