"""`train --adapt` on synthetic weather, and the recipes of docs/fine-tuning.md."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch

import weatherzoo
from weatherzoo.data.synthetic import synthetic_atmosphere
from weatherzoo.training import initial_model

PAGE = (Path(__file__).parents[3] / "docs/fine-tuning.md").read_text(encoding="utf-8")
SCRIPT = "".join(re.findall(r"^```sh\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))
SIZES = {"dim": 8, "window": [2, 2, 4], "mlp_ratio": 1, "drop_path": 0, "residual": True}
NETWORKS = {
    "pangu": {"heads": [1, 1, 1, 1], "depths": [1, 1, 1, 1], "patch": [2, 2, 2]},
    "fengwu": {"heads": [1, 1], "depths": [1, 1, 1], "patch": [2, 2]},
}
MSL = "mean_sea_level_pressure"


def weather(rows=9, columns=16):
    return synthetic_atmosphere(rows, columns, 20, (250, 500, 850), extra=["sst", "tp06"])


@pytest.fixture(scope="module")
def data():
    return weather()


def make_parent(data, out, name="pangu", **task):
    model = SIZES | NETWORKS[name] | {"name": name}
    task = {"surface": ["msl"], "upper": [], "frames": 2} | task
    return weatherzoo.train({"model": model, "task": task, "training": {"steps": 0}}, data, out=out)


@pytest.fixture
def adapted(tmp_path, monkeypatch):
    """The untrained model and its report."""

    def run(parent, data, **settings):
        reports, adapt = [], initial_model.adapt
        monkeypatch.setattr(
            initial_model, "adapt", lambda *a: reports.append(adapt(*a)) or reports[0]
        )
        config = {"training": {"steps": 0}} | settings
        model = weatherzoo.train(config, data, out=tmp_path / "new", start_from=parent, adapt=True)
        return model, reports[0]

    return run


def moved(parent, child, data, time="2020-01-03T06"):
    """For msl, from the middle sample, with the cosine of latitude as the weight."""
    before, after = (
        weatherzoo.rollout(model, data, time, lead="6h")[MSL].squeeze() for model in (parent, child)
    )
    weights = np.cos(np.deg2rad(before.latitude))
    errors = after[1] - before[1], before[1] - before[0]
    apart, change = (float((error**2).weighted(weights).mean()) for error in errors)
    return (apart / change) ** 0.5


@pytest.mark.parametrize("name", NETWORKS)
def test_new_tokens_are_held_back_but_not_shut_out(name, data, adapted, tmp_path):
    parent = make_parent(data, tmp_path / "parent", name)
    child, _ = adapted(parent, data, task={"upper": ["t850"]})
    assert 0.001 < moved(parent, child, data) < 0.025


def test_the_report_says_how_far_the_forecast_moved(data, adapted, tmp_path):
    parent = make_parent(data, tmp_path / "parent", surface=["msl", "t2m"])
    child, report = adapted(parent, data, task={"surface": ["msl"]})
    (share,) = report.moved.values()
    assert share > 0.1 and share == pytest.approx(moved(parent, child, data), rel=0.03)
    assert f"as a share of the forecast change: msl {share:.1%}." in str(report)


def test_a_forecast_that_cannot_be_compared_is_not_called_unmoved(data, adapted, tmp_path):
    parent = make_parent(data, tmp_path / "parent")
    child, report = adapted(parent, data[[MSL]].isel(latitude=slice(4), longitude=slice(8)))
    assert not report.moved and "was not compared with the parent's" in str(report)
    assert torch.equal(child.static, parent.static[:, :4, :8])


def test_known_statistics_are_not_measured_again(data, adapted, tmp_path, monkeypatch):
    parent = make_parent(data, tmp_path / "parent")
    monkeypatch.delattr(initial_model, "measure_statistics")
    child, report = adapted(parent, data, model={"noise": 4})
    assert np.array_equal(child.statistics, parent.statistics)
    assert list(report.moved.values()) == [0]


def test_the_recipes(cli, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder, fields in {"era5": data, "finer": weather(17, 32)}.items():
        Path(folder).mkdir()
        fields.to_netcdf(f"{folder}/fields.nc")
    recipe = {
        "model": SIZES | NETWORKS["pangu"] | {"name": "pangu"},
        "task": {"surface": ["msl"], "upper": ["z", "t"], "levels": [500, 850], "frames": 2},
        "data": {"train": "2020-01-01/2020-01-04T06", "valid": "2020-01-04T12/2020-01-04T18"},
        "loss": {"name": "l1", "area_weights": True},
        "training": {"steps": 1, "roll": True},
    }
    weatherzoo.train(recipe, data, out="parent")
    configs = re.findall(r"`(\w+\.yaml)`[^`]*```yaml\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
    for name, text in configs:
        Path(name).write_text(text.replace("steps: 2000", "steps: 1"))
    script = SCRIPT.replace("pangu-weather-24h", "parent").replace("era5.zarr", "era5/")
    for line in script.replace("\\\n", " ").splitlines():
        result = cli(*shlex.split(line)[1:])
        assert result.status == 0, f"{line}\n{result.err}"
        if "--out variables" in line:
            shown = re.search(r"^Adapted the model.*?(?=^```)", PAGE, re.DOTALL | re.MULTILINE)
            assert shown and " ".join(shown[0].split()) in " ".join(result.err.split()), result.err

    # The page promises that what tune.yaml leaves out is the parent's.
    for folder in ("tuned", "variables", "fine"):
        _, run = weatherzoo.load(folder).history
        assert {"train": run.train, "valid": run.valid} == recipe["data"]
        assert (run.loss["name"], run.loss["area_weights"]) == ("l1", True)
        assert run.symmetries == ("roll",)
