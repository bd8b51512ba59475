import pytest
import torch
from safetensors.torch import load_file

from tests.training.helpers import (
    assert_close_runs,
    assert_same_run,
    before_step,
    interrupt,
    rows,
)
from tests.training.launch import finish
from weatherzoo.data.synthetic import synthetic_atmosphere
from weatherzoo.domain.grid import Grid
from weatherzoo.forecaster.checkpoint import load_checkpoint, read_card
from weatherzoo.layers.tuning.hooks import accepts_pieces
from weatherzoo.training import job
from weatherzoo.training.config.reading import load_config
from weatherzoo.training.config.schema import TrainingConfig
from weatherzoo.training.parent import adapted_grid
from weatherzoo.training.trainable import choose_trainable, merged

LORA = ["training.lora={rank: 2, alpha: 6}", "training.steps=4"]


@pytest.fixture(scope="module")
def parent(config, tmp_path_factory):
    out = tmp_path_factory.mktemp("parent")
    settings = {"training.steps": 1, "task.upper": [], "loss.area_weights": True}
    job.train(config, out=out, settings=settings, device="cpu")
    return out


def changes(folder, parent):
    ours, theirs = (load_file(one / "model.safetensors") for one in (folder, parent))
    assert ours.keys() == theirs.keys()
    return {name: ours[name] - theirs[name] for name in ours if not ours[name].equal(theirs[name])}


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_frozen_weights_stay_and_have_no_optimiser_state(train, parent, tmp_path, optimizer):
    freeze = 'training.freeze=["stage1.*", network.down, "*.bias_table"]'
    train("--from", parent, freeze, "training.steps=2", f"optimizer.name={optimizer}")
    names = [name for name, _ in load_checkpoint(parent).named_parameters()]
    free = {
        one for one in names if one.split(".")[1] not in ("stage1", "down") and "table" not in one
    }
    assert changes(tmp_path / "run", parent).keys() == free
    state = load_file(tmp_path / "run/resume.safetensors")
    assert {key.split("/")[1] for key in state if key.startswith("optimizer")} == free


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("training.freeze=[stage1, encoder]", "Names look like embed_surface.weight, stage1.0."),
        ("training.freeze='*'", "nothing to train"),
        ("training.lora.targets=query", "match no linear layer"),
        ("training.lora.rnk=4", "Did you mean training.lora.rank?"),
        ("task.upper=t", "without --adapt"),
        ("data.area=70,0,0,90", "data.area cuts"),
    ],
)
def test_refusals(train, parent, tmp_path, override, message):
    assert message in train("--from", parent, override, status=2).err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("option", ["--adapt", LORA[0]])
def test_what_needs_a_parent_says_so(train, option):
    assert "--from" in train(option, status=2).err


def test_merged_adapters_compute_the_same_as_an_ordinary_model(parent):
    torch.manual_seed(0)
    model, plain = load_checkpoint(parent), load_checkpoint(parent)
    inputs = torch.randn(1, 2, 1, 8, 16), model.context(torch.tensor([0]))
    targets = ["*.attention.*", "*.mlp_in"]
    choose_trainable(
        model.network, TrainingConfig(lora={"rank": 2, "alpha": 6, "targets": targets})
    )
    assert accepts_pieces(model.network.stage1[0])  # or a large grid would not fit
    before = plain.predict(*inputs).mean
    torch.testing.assert_close(model.predict(*inputs).mean, before)
    layer = model.network.stage1[0].mlp_in
    for name, parameter in model.named_parameters():
        if name.endswith("up_weight"):
            parameter.data.normal_()
    plain.load_state_dict(merged(model).state_dict())
    expected = layer.weight + 3 * layer.up_weight @ layer.down_weight
    torch.testing.assert_close(plain.network.stage1[0].mlp_in.weight, expected)
    for needs_gradients in (True, False):
        with torch.set_grad_enabled(needs_gradients):
            after = model.predict(*inputs).mean
            torch.testing.assert_close(plain.predict(*inputs).mean, after, atol=1e-4, rtol=0)
    assert (after - before).abs().max() > 0.01


def test_lora_changes_only_attention_by_a_low_rank_and_resumes(
    train, parent, tmp_path, monkeypatch
):
    train("--from", parent, *LORA, out="whole")
    changed = changes(tmp_path / "whole", parent)
    assert len(changed) == 8 and all(
        name.endswith(("qkv.weight", "out.weight")) for name in changed
    )
    assert {torch.linalg.matrix_rank(one, atol=1e-6).item() for one in changed.values()} == {2}
    before_step(monkeypatch, 4, interrupt)
    train("--from", parent, *LORA, "training.recompute_activations=true", status=130)
    train("--from", parent, *LORA, "--resume")
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_two_processes_train_the_same_adapters_as_one(train, config, parent, tmp_path):
    settings = [f"start_from={parent}", *LORA, "training.freeze=stage2", "model.drop_path=0"]
    train(*settings)
    finish(config, tmp_path / "two", settings, processes=2)
    assert_close_runs(tmp_path / "two", tmp_path / "run")


def test_a_dry_run_counts_what_is_trained(train, parent):
    # Rank 2 on qkv (d + 3d) and out (d + d), in two blocks of width 8 and two of 16.
    assert "of which 576 are trained" in train("--from", parent, *LORA, "--dry-run").out


def test_another_loss_than_the_parents_is_announced(train, parent, tmp_path):
    (run,) = read_card(parent).history
    assert run.loss["name"] == "mse" and run.loss["area_weights"]
    notice = "The loss differs from the parent's in area_weights."
    assert notice in train("--from", parent, "--dry-run", "loss.area_weights=false").err
    assert "loss" not in train("--from", parent, "--dry-run").err
    train("--from", parent, "training.steps=0", "loss.name=l1")
    assert read_card(tmp_path / "run").history == (run,)


def test_no_steps_only_write_the_adapted_model(train, parent, tmp_path):
    assert "also has t" in train("--from", parent, "--adapt", "training.steps=0").err
    assert not changes(tmp_path / "run", parent) and not rows(tmp_path / "run")
    train("--from", parent, "--adapt", "training.steps=1", "--resume")
    assert changes(tmp_path / "run", parent)


def test_an_adapted_run_trains_new_weights_under_lora_and_resumes(
    train, parent, tmp_path, monkeypatch
):
    def run(*more, **options):
        return train(
            "--from",
            parent,
            "--adapt",
            "task.upper=t850",
            "data.area=90,0,0,90",
            *LORA,
            *more,
            **options,
        )

    assert "Channels kept: msl; new: t850." in run(out="whole").err
    before_step(monkeypatch, 3, interrupt)
    run(status=130)
    assert "task.frames was 2" in run("--resume", "task.frames=1", status=2).err
    run("--resume")
    assert_same_run(tmp_path / "run", tmp_path / "whole")
    assert read_card(tmp_path / "run").grid.shape == (4, 5)
    assert "optimizer/network.recover_upper.bias/step" in load_file(
        tmp_path / "run/resume.safetensors"
    )


def test_the_grid_of_an_adapted_model():
    coarse, fine, box = Grid.globe(7, 12), Grid.globe(13, 24), Grid((60, 30), (330, 360, 390))
    plain, regridded = (load_config({"data": {"regrid": regrid}}) for regrid in (False, True))
    assert adapted_grid(plain, coarse, fine) == fine
    assert adapted_grid(regridded, coarse, fine) == coarse
    assert adapted_grid(plain, box, fine) == Grid((60, 45, 30), (330, 345, 360, 375, 390))


def test_on_resuming_what_is_left_out_is_still_the_parents(train, tmp_path):
    train("training.steps=0", "task.levels=850", out="parent")
    # The run's own levels are 500 and 850, but a bare `t` must still mean t850 alone.
    more = synthetic_atmosphere(rows=8, columns=16, steps=8, levels=(500, 850))
    more.to_netcdf(tmp_path / "more.nc")
    start = [tmp_path / "more.nc", "--from", tmp_path / "parent", "--adapt", "--resume"]
    train(*start, "task.upper=t,z500", "training.steps=1")
    assert "Resuming" in train(*start, "task.upper=t,z500", "training.steps=1").err
    assert read_card(tmp_path / "run").task.names == ["msl", "t850", "z500"]
