"""`import` and the name fengwu-v1, on small stand-ins with the released files' channels."""

import errno
import shutil

import numpy as np
import onnx
import pytest
import torch

import weatherzoo
from tests import plain_fengwu
from tests.loading import graphs
from weatherzoo import WeatherZooError
from weatherzoo.data.synthetic import synthetic_atmosphere
from weatherzoo.forecaster import checkpoint
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.loading import opening
from weatherzoo.loading.onnx import session
from weatherzoo.loading.published import cache, fengwu_onnx, onnx_import
from weatherzoo.loading.published.catalogue import LEVELS, MODELS

GROUPS = (4, *[13] * 5)
SIZES = plain_fengwu.Sizes((9, 16), GROUPS, depths=(1,), heads=(2,), fuser_depths=(1, 2))
MEAN, STD = (torch.tensor(one).view(69, 1, 1) for one in graphs.moments(graphs.FENGWU_ORDER))
NAME = "fengwu-v1"


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    return plain_fengwu.export(plain_fengwu.make(SIZES), tmp_path_factory.mktemp("f") / "f.onnx")


@pytest.fixture
def folder(stand_in, tmp_path, monkeypatch):
    """A cache with the downloaded files, and nothing imported."""
    monkeypatch.setenv("WEATHERZOO_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "_download", pytest.fail)
    shutil.copy(stand_in, tmp_path / "fengwu_v1.onnx")
    np.save(tmp_path / "global_means.npy", MEAN.ravel())
    np.save(tmp_path / "global_stds.npy", STD.ravel())
    return tmp_path


@torch.no_grad()
def assert_forecasts_as_the_stand_in(model, sizes=SIZES):
    maps = plain_fengwu.example(sizes)
    state = (maps.unflatten(1, (sizes.frames, 69)) * STD + MEAN).float()
    found = (model(state, 0) - MEAN) / STD
    np.testing.assert_allclose(found, plain_fengwu.make(sizes)(maps)[:, :69], 0, 1e-3)
    assert model.task.names[:5] == ["u10", "v10", "t2m", "msl", "z50"]
    assert [run.train for run in model.history] == ["1979/2017"]


def test_a_file_is_imported_and_compared_unasked(cli, folder):
    graph = onnx.load(folder / "fengwu_v1.onnx")
    onnx.save(onnx.compose.add_prefix(graph, "own "), folder / "fengwu_v1.onnx")  # the ports too
    result = cli("import", folder / "fengwu_v1.onnx", "--out", folder / "out.safetensors")
    assert "matches the file in ONNX Runtime" in result.out and "CC BY-NC-SA" in result.err
    model = weatherzoo.load(folder / "out.safetensors")
    assert_forecasts_as_the_stand_in(model)
    assert model.card.origin["licence"] == "CC BY-NC-SA 4.0"
    with pytest.raises(WeatherZooError, match="bounds were not imported"):
        model.check_deviation()


def test_a_file_that_differs_writes_nothing(cli, folder, monkeypatch):
    monkeypatch.setattr("weatherzoo.models.released_fengwu.EPSILON", 0.1)
    result = cli("import", NAME, "--out", folder / "out.safetensors")
    assert result.status == 2 and "differs from ONNX Runtime's" in result.err
    assert not list(folder.glob("*.safetensors"))


def test_the_authors_checkpoint_is_imported_with_its_frames_and_step(cli, folder):
    sizes = plain_fengwu.Sizes((97, 192), GROUPS, 1, 12, (1, 1, 1), (3, 6, 6), 24, (4,), 6, (6, 12))
    path, out = folder / "best.pth", folder / "out.safetensors"
    torch.save({"model": {"lgunet_all": plain_fengwu.make(sizes).state_dict()}}, path)
    assert cli("import", path, "--out", out, "--step", "3h").status == 0
    model = weatherzoo.load(out)
    assert_forecasts_as_the_stand_in(model, sizes)
    assert (model.task.step_hours, model.grid.shape) == (3, (97, 192))
    assert "licence" not in model.card.origin


def test_the_name_is_imported_once_and_can_be_differentiated(folder):
    weatherzoo.load(NAME)
    (folder / "fengwu_v1.onnx").unlink()
    model = weatherzoo.load(NAME)
    assert_forecasts_as_the_stand_in(model)
    state = model.denormalise(torch.randn(1, 2, 69, 9, 16))
    assert all(parameter.requires_grad for parameter in model.parameters())
    model(state.requires_grad_(), 0)[0, 3, 4, 0].backward()
    assert state.grad.all()


def test_the_name_can_be_fine_tuned_and_keeps_its_geography(folder, caplog):
    caplog.set_level("INFO", "weatherzoo")
    config = {"training": {"steps": 1, "batch_size": 1, "roll": True, "lora": {"rank": 2}}}
    data = synthetic_atmosphere(9, 16, 12, LEVELS)
    tuned = weatherzoo.train(config, data, out=folder / "run", start_from=NAME, device="cpu")
    before, after = (
        m.network.fuser.whole_grid[0].attention for m in (weatherzoo.load(NAME), tuned)
    )
    assert not torch.equal(before.qkv.weight, after.qkv.weight)
    assert tuned.history[-1].symmetries == () and "hold its geography" in caplog.text


def raising(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize(
    ("module", "name", "value", "reason"),
    [
        (fengwu_onnx, "TOLERANCE", 0, "is not the released FengWu"),
        (fengwu_onnx, "memory_of", lambda: 1000, "this machine has 1.0 kB"),
        (fengwu_onnx, "assemble", raising(IndexError("unforeseen")), "unforeseen"),
        (checkpoint, "save_checkpoint", raising(OSError(errno.ENOSPC, "No space")), "No space"),
    ],
    ids=["another network", "memory", "a fault of ours", "disk"],
)
def test_a_failed_import_falls_back_with_one_message_and_is_not_repeated(
    cli, folder, monkeypatch, caplog, module, name, value, reason
):
    with monkeypatch.context() as patch:
        patch.setattr(module, name, value)
        assert_forecasts_as_the_stand_in(weatherzoo.load(NAME))
    assert "in ONNX" in weatherzoo.load(NAME).description
    (message,) = [one.message for one in caplog.records if one.levelname == "WARNING"]
    assert reason in message and "send us" in message and str(MODELS[NAME].failure_note) in message
    assert "for ONNX Runtime" in cli("models").out
    MODELS[NAME].failure_note.unlink()
    assert isinstance(weatherzoo.load(NAME), TorchForecaster)


def test_an_import_that_was_killed_is_not_repeated_but_an_interrupted_one_is(
    folder, monkeypatch, caplog
):
    def interrupted(_):
        during.extend(folder.glob(".*.importing"))
        raise KeyboardInterrupt

    during = []
    monkeypatch.setattr(onnx_import, "import_onnx", interrupted)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            weatherzoo.load(NAME)
    during[0].touch()  # as a kill leaves it
    assert "in ONNX" in weatherzoo.load(NAME).description and "was killed" in caplog.text


def test_a_read_only_cache_of_the_downloads_still_runs(folder, monkeypatch, caplog):
    monkeypatch.setattr(cache, "holding", raising(OSError(errno.EROFS, "Read-only file system")))
    for _ in range(2):
        assert_forecasts_as_the_stand_in(weatherzoo.load(NAME))
    assert caplog.text.count("Read-only file system") == 1


@pytest.mark.parametrize(("tolerance", "device"), [(1e-3, "auto"), (0, "cpu")])
def test_a_first_use_gets_a_device_that_the_fallback_has(folder, monkeypatch, tolerance, device):
    monkeypatch.setattr(fengwu_onnx, "TOLERANCE", tolerance)
    monkeypatch.setattr(session, "runtime_devices", lambda: ["cpu"])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert opening.resolve_device("auto", [NAME]) == device
