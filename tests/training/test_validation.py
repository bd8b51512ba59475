"""Which model a run calls its best, and which it keeps."""

import numpy as np
import pytest
import torch
from safetensors.torch import load, load_file

import weatherzoo
from tests.training.helpers import assert_same_run, atmosphere, before_step, interrupt, rows
from weatherzoo.forecaster.checkpoint import read_card
from weatherzoo.training import loop

LEAD = "training.valid_lead=18h", "data.valid=2020-01-07/2020-01-08"


def script(monkeypatch, **columns):
    validate, values = loop.validate, {name: iter(one) for name, one in columns.items()}

    def scripted(*arguments):
        scores, line = validate(*arguments)
        return scores._replace(**{name: next(one) for name, one in values.items()}), line

    monkeypatch.setattr(loop, "validate", scripted)


def kept(folder):
    return [read_card(file).origin["steps"] for file in sorted(folder.glob("step-0*"))]


def test_validation_at_a_lead_scores_what_a_rollout_gives(train, tmp_path):
    assert "RMSE at 18 h" in train(*LEAD, "training.micro_batch=3", "loss.area_weights=true").err
    model, last, data = weatherzoo.load(tmp_path / "run"), rows(tmp_path / "run")[-1], atmosphere()
    forecast = weatherzoo.rollout(model, data, "2020-01-06T18/2020-01-07T12/6h", lead="18h")
    scores = weatherzoo.score(forecast, data).query("lead_hours == 18")
    assert list(scores.cases) == [4] * 3
    for column, errors in (
        ("valid_rmse", scores.rmse),
        ("persistence_rmse", scores.persistence_rmse),
    ):
        squares = np.square(errors / model.statistics.std).mean()
        assert float(last[column]) == pytest.approx(squares**0.5, 1e-4)
    assert float(last["valid_loss"]) == pytest.approx(float(last["valid_rmse"]) ** 2, 1e-4)


@pytest.mark.parametrize(
    ("loss", "best"), [([], "4 of 6"), (["loss.name=nll", "model.log_variance=true"], "6 of 6")]
)
def test_the_best_is_chosen_at_the_lead_even_after_a_rollout_ran_away(
    train, tmp_path, monkeypatch, loss, best
):
    """A predicted deviation is for one step, so its loss says nothing of the lead."""
    script(monkeypatch, valid_loss=[np.nan, 1, 2], valid_rmse=[np.inf, 2, 1])
    train(*LEAD, *loss)
    assert read_card(tmp_path / "run/best.safetensors").origin["steps"] == best


def test_a_lead_that_cannot_be_validated_is_refused(train):
    assert "multiple of the model's step, 6 h" in train("training.valid_lead=9h", status=2).err
    assert "reaches training.valid_lead (120h)" in train("training.valid_lead=5d", status=2).err


def test_the_parent_is_step_0_and_stays_the_best_if_nothing_beats_it(train, tmp_path, monkeypatch):
    train(out="parent")
    tuning = "--from", tmp_path / "parent", "optimizer.learning_rate=1", "training.steps=2"
    assert "No step validated better than the parent" in train(*tuning).err
    first, parent = rows(tmp_path / "run")[0], rows(tmp_path / "parent")
    assert (first["step"], first["loss"], parent[0]["step"]) == ("0", "", "1")
    assert first["valid_loss"] == parent[-1]["valid_loss"]
    best, model = (tmp_path / f"{name}.safetensors" for name in ("run/best", "parent/model"))
    torch.testing.assert_close(load_file(best), load_file(model), rtol=0, atol=0)

    before_step(monkeypatch, 2, interrupt)
    train(*tuning, out="cut", status=130)
    train(*tuning, "--resume", out="cut")
    assert_same_run(tmp_path / "run", tmp_path / "cut")


def test_the_last_saves_are_kept_and_no_other_file_is_removed(train, tmp_path, monkeypatch):
    (run := tmp_path / "run").mkdir()
    (run / "step-2.safetensors").write_text("a user's own")
    before_step(monkeypatch, 5, interrupt)
    train("training.keep=3", status=130)
    assert kept(run) == ["2 of 6", "4 of 6"]
    fourth = (run / "model.safetensors").read_bytes()
    train("training.keep=2", "--resume")
    assert kept(run) == ["4 of 6", "6 of 6"]
    torch.testing.assert_close(load_file(run / "step-000000004.safetensors"), load(fourth))
    own = run / "step-000000006.safetensors"
    assert "which it starts from" in train("--from", own, "--overwrite", status=2).err
    train("training.steps=1", "--overwrite")
    assert not kept(run) and (run / "step-2.safetensors").exists()


@pytest.mark.parametrize(
    ("overall", "pressure", "warning"),
    [
        (0.5, (90, 100), None),
        (0.5, (90, 0), None),
        (1.5, (90, 100), "at 6 h, the normalised RMSE is 1.5, against 1."),
        (np.nan, (90, 100), "the normalised RMSE is nan"),
        (0.5, (120, 100), "the RMSE of msl is 120, against 100."),
    ],
)
def test_a_run_that_ends_worse_than_persistence_says_so(
    train, monkeypatch, overall, pressure, warning
):
    by_channel = [{"msl": (500, 100)}, {"msl": pressure}]
    script(monkeypatch, valid_rmse=[5, overall], persistence_rmse=[1, 1], by_channel=by_channel)
    log = " ".join(train("training.steps=2", "training.checkpoint_every=1").err.split())
    assert log.count("worse than persistence") == (1 if warning else 0)
    assert warning is None or warning in log
