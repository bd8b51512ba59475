"""A model and a loss in another installed package, which nothing here imports by name."""

import json
import sys
import textwrap

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import weatherzoo
from weatherzoo import WeatherZooError
from weatherzoo.training import loop

SOURCE = """
    import torch
    from torch import nn

    import weatherzoo


    class Smoother(weatherzoo.models.Network):
        def __init__(self, fields, *, width=4, kernel=(3, 3)):
            super().__init__(fields, log_variance=False)
            self.first = nn.Conv2d(fields.frames * fields.channels, width, kernel, padding="same")
            self.norm = nn.BatchNorm2d(width)
            self.last = nn.Conv2d(width, fields.channels, 1)
            self.last.bias.requires_grad_(False)

        def advance(self, state, context):
            return self.last(self.norm(self.first(state.flatten(1, 2))).tanh())[:, None]


    @weatherzoo.register_loss("log-cosh")
    def log_cosh(prediction, target):
        return torch.log(torch.cosh(prediction - target))
"""
CONFIG = """
    model: {name: smoother, width: 6, kernel: [1, 3], residual: true}
    loss: {name: log-cosh}
    optimizer: {name: muon}
    training: {steps: 4, batch_size: 1, checkpoint_every: 2, average: 0.5}
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Laid out as pip installs it. One entry point is a class, the other a module."""
    info = tmp_path / "site" / "my_weather-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-weather\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[weatherzoo.models]\nsmoother = my_weather:Smoother\nbroken = my_weather_absent\n"
        "[weatherzoo.losses]\nlog-cosh = my_weather\n"
    )
    (info.parent / "my_weather.py").write_text(textwrap.dedent(SOURCE))
    (tmp_path / "config.yaml").write_text(textwrap.dedent(CONFIG))
    monkeypatch.syspath_prepend(info.parent)
    monkeypatch.chdir(tmp_path)


def test_it_trains_resumes_reloads_rolls_out_and_exports(installed, cli, monkeypatch):
    assert cli("train", "config.yaml", "sample", "--out", "whole").status == 0

    with monkeypatch.context() as patch:
        validate, calls = loop.validate, iter([True, False])
        patch.setattr(loop, "validate", lambda *given: validate(*given) if next(calls) else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            cli("train", "config.yaml", "sample", "--out", "cut")
    result = cli("train", "config.yaml", "sample", "--out", "cut", "--resume")
    assert "Resuming after step 2" in result.err
    whole, resumed = (weatherzoo.load(name).state_dict() for name in ("whole", "cut"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    assert whole["network.first.weight"].shape == (6, 2, 1, 3)
    assert whole["network.norm.running_mean"].any()

    assert cli("export", "cut", "--out", "model.onnx").status == 0
    ours, exported = (
        weatherzoo.rollout(path, "sample", lead="12h").mean_sea_level_pressure
        for path in ("cut", "model.onnx")
    )
    assert abs(ours - exported).max() < 0.1
    assert abs(ours[0, -1] - ours[0, 0]).max() > 1


def test_a_file_names_a_model_and_never_a_module(installed, tmp_path):
    weatherzoo.load("sample").save(path := tmp_path / "m")
    with safe_open(path, "pt") as file:
        card = json.loads(file.metadata()["weatherzoo"])
    (tmp_path / "site" / "trap.py").write_text("")
    for name, message in {"trap": "no model named 'trap'", "broken": "cannot be imported"}.items():
        card["model"] = {"name": name}
        save_file(load_file(path), tmp_path / name, {"weatherzoo": json.dumps(card)})
        with pytest.raises(WeatherZooError, match=message):
            weatherzoo.load(tmp_path / name)
    assert "trap" not in sys.modules


def test_a_name_cannot_be_taken_from_another():
    with pytest.raises(WeatherZooError, match=r"belongs to weatherzoo\.models\.pangu"):
        weatherzoo.register_model("pangu")(weatherzoo.models.FengWu)
