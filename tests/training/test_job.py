import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import yaml

from tests.training.helpers import CONFIG, assert_same_run, atmosphere, before_step, rows
from weatherzoo import WeatherZooError
from weatherzoo.forecaster.checkpoint import load_checkpoint, read_card
from weatherzoo.training import job, size_estimate

SHORT = {"training.steps": 2, "training.batch_size": 1}


@pytest.fixture
def short(config, tmp_path):
    def run(out="run", settings=None, **options):
        settings = SHORT | (settings or {})
        return job.train(config, out=tmp_path / out, settings=settings, device="cpu", **options)

    return run


def test_a_dict_and_a_dataset_give_the_commands_numbers(train, tmp_path):
    train("training.seed=3", "training.multi_step={0.5: 2}")
    values, out = yaml.safe_load(CONFIG), tmp_path / "python"
    settings = {"training.seed": np.int64(3), "training.multi_step": {0.5: 2}}
    with torch.no_grad():
        model = job.train(values, atmosphere(), out=out, settings=settings, device="cpu")
    assert_same_run(out, tmp_path / "run")
    assert values == yaml.safe_load(CONFIG) and not model.training
    torch.testing.assert_close(model.state_dict(), load_checkpoint(out).state_dict())
    with pytest.raises(WeatherZooError, match="no data"):
        job.train(out / "config.yaml", out=tmp_path / "again")


def test_the_callers_random_state_and_threads_are_left_alone(short):
    def state():
        numpy_state = np.random.get_state()[1].tolist()
        return torch.get_rng_state().tolist(), numpy_state, random.getstate()

    before = state()
    with ThreadPoolExecutor(1) as pool:  # where signal handlers cannot be set
        pool.submit(short, settings={"data.workers": 2}).result()
    assert state() == before
    assert not [one for one in threading.enumerate() if one.name.startswith("weatherzoo")]


def test_an_interrupt_saves_and_does_not_end_python(short, tmp_path, monkeypatch):
    before_step(monkeypatch, 1, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        short(settings={"data.workers": 2})
    assert read_card(tmp_path / "run").origin["steps"] == "1 of 2"
    assert not [one for one in threading.enumerate() if one.name.startswith("weatherzoo")]


def test_a_model_in_memory_is_fine_tuned_like_its_file_and_left_as_it_is(short, tmp_path):
    parent = short("parent")
    short("by path", start_from=tmp_path / "parent")
    short("by model", start_from=parent)
    job.train(tmp_path / "by model/config.yaml", out=tmp_path / "again", device="cpu")
    for name in ("by model", "again"):
        assert_same_run(tmp_path / name, tmp_path / "by path")
    saved = load_checkpoint(tmp_path / "parent").state_dict()
    torch.testing.assert_close(parent.state_dict(), saved, rtol=0, atol=0)


@pytest.mark.parametrize("option", ["resume", "overwrite"])
def test_a_second_run_into_one_folder_is_refused(short, tmp_path, monkeypatch, option):
    def intrude(_):
        with pytest.raises(WeatherZooError, match="Another run is training into"):
            short(**{option: True})

    before_step(monkeypatch, 2, intrude)
    short()
    assert len(rows(tmp_path / "run")) == 2


def test_a_run_that_ends_while_another_starts_is_not_replaced(short, tmp_path, monkeypatch):
    def quicker_run(_):
        monkeypatch.undo()
        short(settings={"training.steps": 1})

    monkeypatch.setattr(size_estimate.Estimate, "require_room", quicker_run)
    with pytest.raises(WeatherZooError, match="Another run"):
        short(resume=True)
    assert read_card(tmp_path / "run").origin["steps"] == "1 of 1"


@pytest.mark.parametrize("option", [["--resume"], ["--overwrite"], []])
def test_the_users_config_is_kept(cli, era5, tmp_path, option):
    text = f"# Why these sizes.{CONFIG}"
    (tmp_path / "config.yaml").write_text(text)
    arguments = [era5, "--set=training.steps=1", *option]
    assert cli("train", tmp_path / "config.yaml", "--out", tmp_path, *arguments).status == 0
    assert (tmp_path / "config.yaml").read_text() == text
    assert yaml.safe_load((tmp_path / "resolved.yaml").read_text())["training"]["steps"] == 1


@pytest.mark.parametrize(
    ("override", "advice"),
    [("training.batch_size=65536", "training.micro_batch to"), ("model.dim=2048", "smaller sizes")],
)
def test_a_run_that_cannot_fit_is_refused(train, tmp_path, monkeypatch, override, advice):
    monkeypatch.setattr(size_estimate, "memory_of", lambda _: 10**9)
    assert "should fit" in train("--dry-run").out
    for text in (train(override, "--dry-run").out, train(override, status=2).err):
        assert "cannot fit" in text and "has 1.00 GB" in text and advice in text
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("depths", "warns"), [("[1, 1, 1, 1]", True), ("[2, 1, 1, 1]", False)])
def test_windows_that_never_shift_are_announced(train, depths, warns):
    assert ("no window ever shifts" in train(f"model.depths={depths}", "--dry-run").err) == warns
