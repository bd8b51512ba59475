import importlib.util
from pathlib import Path

import pytest

from weatherzoo import WeatherZooError
from weatherzoo.training.config.reading import dump_config, load_config
from weatherzoo.training.config.sources import PRESETS

CLEAN = """\
model:
  name: fengwu
  residual: true
task:
  step: 24h
  surface: [msl, t2m]
  levels: [500, 850]
data:
  train: 2020-01-01/2020-01-31
optimizer:
  learning_rate: 0.001
training:
  steps: 1000
  seed: 10
"""


@pytest.fixture
def load(tmp_path):
    def read(text, *overrides, encoding="utf-8"):
        (tmp_path / "my config.yaml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "my config.yaml", overrides)

    return read


def test_values(load):
    config = load(CLEAN)
    assert (config.model.name, config.model.residual) == ("fengwu", True)
    assert config.task.surface == ("mean_sea_level_pressure", "2m_temperature")
    assert (config.task.step_hours, config.task.levels, config.task.upper) == (24, (500, 850), None)
    assert (config.optimizer.learning_rate, config.training.steps) == (0.001, 1000)


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("0.001", "1e-3"),
        ("1000", "1e3"),
        ("1000", "1_000"),
        ("seed: 10", "seed: 010"),
        ("24h", "24H"),
        ("24h", "1d"),
        ("true", "Yes"),
        ("[500, 850]", "[850, 500.0]"),
        ("[500, 850]", "500, 850"),
        ("[msl, t2m]", "[mean_sea_level_pressure, 2t]"),
        ("2020-01-01/2020-01-31", "'2020-01-01/2020-01-31'"),
        ("\n", "\r\n"),
        ("model:", "\ufeff---\nmodel:"),
        ("training:", "replay:\ntraining:"),
        ("  steps: 1000", "  <<: [{steps: 1000, seed: 3}, {steps: 5}]"),
        ("training:\n  steps: 1000", "x-base: &base {steps: 1000}\ntraining:\n  <<: *base"),
    ],
)
def test_spellings_agree(load, clean, typed):
    assert load(CLEAN.replace(clean, typed)) == load(CLEAN)


def test_encodings(load):
    assert load(CLEAN, encoding="utf-16") == load(CLEAN)
    with pytest.raises(WeatherZooError, match="UTF-8"):
        load(CLEAN + "# météo\n", encoding="cp1252")


def test_paths_are_relative_to_where_they_were_written(load, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    monkeypatch.setenv("HOME", "/home/ada")
    text = "data:\n  paths: [données d'été.nc, ~/b.nc, 'gs://bucket/c.zarr', 2020-01-01]"
    assert load(text).data.paths == (
        str(tmp_path / "données d'été.nc"),
        "/home/ada/b.nc",
        "gs://bucket/c.zarr",
        str(tmp_path / "2020-01-01"),
    )
    assert load(text, "data.paths=a.nc").data.paths == (str(Path.cwd() / "a.nc"),)
    assert load_config("fengwu", data=["a.nc"]).data.paths == (str(Path.cwd() / "a.nc"),)


def test_overrides(load):
    config = load(CLEAN, "task.levels=850", "loss.weights.z=2", "training.multi_step.0.8=3")
    assert config.task.levels == (850,)
    assert (config.loss.weights, config.training.multi_step) == ({"geopotential": 2}, {0.8: 3})
    config = load(CLEAN, "data.train=null", "training.seed=null")
    assert (config.data.train, config.training.seed) == (None, 0)
    with pytest.raises(WeatherZooError, match="write it like"):
        load(CLEAN, "training.steps=")  # as an unset shell variable leaves it


def test_one_message_has_every_problem(load):
    overrides = [
        "model.dimm=8",
        "steps=3",
        "trainig.seed=1",
        "task.step=6",
        "data.valid=2020-02-01",
    ]
    overrides += ["optimizer.learning_rate=nan", "training.batch_size=true", "task.upper=z,gh", "x"]
    with pytest.raises(WeatherZooError) as error:
        load(CLEAN, *overrides)
    for expected in (
        "model.dimm: unknown key. Did you mean model.dim?",
        "steps: unknown key. Did you mean training.steps?",
        "Did you mean training?",
        "task.step: '6' is not a duration",
        "data.valid: '2020-02-01' is not a period",
        "optimizer.learning_rate: should be a finite number",
        "training.batch_size: should be a valid integer",
        "task.upper: geopotential is given twice",
        "the setting x: write it like",
    ):
        assert expected in str(error.value)


ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "  steps: 5\n", "line 15: the key 'steps' is given twice"),
        ("loss: {weights: {z: 1, geopotential: 2}}", "geopotential is given twice"),
        ("task:\n\tstep: 6h", "line 2.*not tabs"),
        ("task:\n  step:\xa06h\n  frames: 2", "no-break spaces"),
        ("", "not a config"),
        ("training: {steps: 2.000}", "steps: 2.000 could mean 2 or 2000"),
        ("model: {name: pangu, depths: [2, 1.000, 2, 2]}", "depths: 1.000 could mean"),
        ("training: {steps: 2.500}", "steps: 2.500 has a separator"),
        ("training:\n  steps: 2,000", "steps: 2,000 has a separator"),
        ("training: {steps: 2,000}", "training: a comma cuts a number before 000"),
        ("optimizer:\n  learning_rate: 0,001", "0,001 has a separator"),
        ("training: {<<: base}", "line 1: << takes keys"),
        ("model: {name: graphcast}", "no model named 'graphcast', only .*pangu"),
        ("model: {name: pangu, depths: [1, 1]}", "model.depths: the list is too short"),
        ("format_version: 2", "newer weatherzoo"),
        ("task: !!python/object/apply:os.getcwd []", "task: should hold keys"),
        (ALIASES, "too large"),
        ("a: &a [*a]", "too large"),
        ("[" * 5000, "too large"),
        ("#" * 1_000_001, "too large"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(load, text, message):
    with pytest.raises(WeatherZooError, match=message):
        load(text)


def test_an_unknown_preset_lists_the_known():
    with pytest.raises(WeatherZooError, match=r"fengwu-replay.*pangu-lite"):
        load_config("pangu")


@pytest.mark.parametrize("name", PRESETS)
def test_presets_survive_a_dump(load, name):
    assert load(dump_config(load_config(name))) == load_config(name)


def test_the_reference_page_is_current():
    script = Path(__file__).parents[3] / "scripts" / "config_reference.py"
    spec = importlib.util.spec_from_file_location("config_reference", script)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    assert module.PAGE.read_text("utf-8") == module.reference(), f"Run {script.name}."


def test_variables_may_have_the_names_that_cdo_gives_them():
    task = {"surface": "var167,SSTK", "upper": "var130"}
    config = load_config({"task": task, "loss": {"weights": {"var34": 2}}})
    assert config.task.surface == ("2m_temperature", "sea_surface_temperature")
    assert config.task.upper == ("temperature",)
    assert config.loss.weights == {"sea_surface_temperature": 2}
