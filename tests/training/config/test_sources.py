"""Configs that extend others."""

import pytest

from weatherzoo import WeatherZooError
from weatherzoo.training.config.reading import dump_config, load_config


@pytest.fixture
def write(tmp_path):
    def to_file(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return to_file


@pytest.mark.parametrize(
    ("preset", "text", "settings"),
    [
        ("pangu-6h", "model: {dim: 96}", ["model.dim=96"]),
        ("pangu-lite", "task: {levels: [500]}", ["task.levels=[500]"]),
        ("pangu-6h", "loss: {weights: {z: 2, q: ~}}", ["loss.weights.z=2", "loss.weights.q=null"]),
        ("pangu-6h", "loss: {weights: {}}", ["loss.weights={}"]),
        ("pangu-6h", "training: {micro_batch: null, lora: {}}",
         ["training.micro_batch=null", "training.lora={}"]),
        ("pangu-6h", "data: {cache_gb: null}", ["data.cache_gb=null"]),
        ("fengwu-replay", "model: null", ["model=null"]),
        ("pangu-6h", "training:\n  # steps: 5\noptimizer: {}", []),
        ("ensemble-tiny", "training: {multi_step: {0.5: 3}}", ["training.multi_step={0.5: 3}"]),
    ],
)  # fmt: skip
def test_keys_are_laid_over_as_by_set(write, preset, text, settings):
    ours = load_config(write("mine.yaml", f"extends: {preset}\n{text}"))
    expected = load_config(preset, settings)
    assert ours == expected
    # Fine-tuning inherits the keys that are left out, so those must be the same too.
    assert ours.model_dump(exclude_unset=True) == expected.model_dump(exclude_unset=True)


def test_each_file_keeps_its_own_folder(write, tmp_path, monkeypatch):
    write("site/base.yaml", "extends: pangu-24h\ndata: {paths: era5.zarr, statistics: old.nc}")
    write("trials/wide.yaml", "extends: ../site/base.yaml\ndata: {statistics: new.nc}")
    write("trials/deep/a.yaml", "extends: ../wide.yaml\ntraining: {steps: 7, seed: 1}")
    monkeypatch.chdir(tmp_path / "site")
    config = load_config("../trials/deep/a.yaml", ["training.seed=2"])
    paths = [(tmp_path / path).resolve() for path in (*config.data.paths, config.data.statistics)]
    assert paths == [tmp_path / "site/era5.zarr", tmp_path / "trials/new.nc"]
    assert (config.task.step, config.training.steps, config.training.seed) == ("24h", 7, 2)
    assert load_config({"extends": "base.yaml"}) == load_config("base.yaml")


def test_a_stored_config_stands_alone(write):
    base = write("base.yaml", "optimizer: {clip: 3}")
    config = load_config(write("mine.yaml", "extends: base.yaml"))
    base.unlink()
    assert load_config(write("stored.yaml", dump_config(config))).optimizer.clip == 3


@pytest.mark.parametrize(
    ("mine", "other", "message"),
    [
        ("extends: ./a.yaml", "", r"circle: .*a\.yaml extends .*a\.yaml\."),
        ("extends: b.yaml", "extends: a.yaml", r"a\.yaml extends .*b\.yaml extends .*a\.yaml\."),
        ("extends: c.yaml", "", "extends 'c.yaml', which is neither.*pangu-6h"),
        ("extends: [b.yaml, fengwu]", "", "takes one preset or file"),
        ("extends: b.yaml", "model: [", r"b\.yaml, line 1"),
        ("extends: b.yaml\nformat_version: 1", "format_version: 99", r"b\.yaml .* newer"),
        ("extend: b.yaml", "", "Did you mean extends?"),
    ],
)
def test_refusals(write, mine, other, message):
    write("b.yaml", other)
    with pytest.raises(WeatherZooError, match=message):
        load_config(write("a.yaml", mine))


def test_extends_is_no_setting():
    with pytest.raises(WeatherZooError, match="Write it in the config"):
        load_config("fengwu", ["extends=pangu-6h"])


def test_a_long_chain_is_refused(write):
    files = [write(f"{number}.yaml", f"extends: {number + 1}.yaml") for number in range(22)]
    with pytest.raises(WeatherZooError, match="more than 20"):
        load_config(files[0])
