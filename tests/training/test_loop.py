import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from tests.training.helpers import (
    REPLAY,
    assert_close_runs,
    assert_same_run,
    atmosphere,
    plan_for,
    rows,
)
from weatherzoo.data.synthetic import synthetic_atmosphere
from weatherzoo.forecaster.base import Statistics
from weatherzoo.forecaster.checkpoint import load_checkpoint, read_card, save_checkpoint
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.layers.conventions import PUBLISHED_PANGU
from weatherzoo.layers.tuning import compiling
from weatherzoo.training import loop
from weatherzoo.training.config.sources import PRESETS
from weatherzoo.training.dataset.samples import Sample
from weatherzoo.training.state.replay import ReplayBuffer

ONE_STEP = ["training.steps=1", "training.batch_size=1"]


def test_a_run_learns_and_reports_its_true_error(train, tmp_path):
    train("training.steps=60", "training.checkpoint_every=60", "optimizer.learning_rate=1e-2")
    model, last = load_checkpoint(tmp_path / "run"), rows(tmp_path / "run")[-1]
    data = atmosphere()
    frames = np.concatenate([data.mean_sea_level_pressure.values[:, None], data.temperature], 1)
    frames = torch.from_numpy(frames)
    seconds = 1_577_836_800 + 21_600 * torch.arange(26, 29)
    forecast = model(torch.stack([frames[25:28], frames[26:29]], 1), seconds).detach()
    areas = torch.tensor(model.grid.area_weights())[:, None]
    for column, guess in (("valid_rmse", forecast), ("persistence_rmse", frames[26:29])):
        squares = ((guess - frames[27:]) / model.std[:, None, None]) ** 2
        assert float(last[column]) == pytest.approx((squares * areas).mean().sqrt().item(), 1e-4)
    assert float(last["valid_rmse"]) < 0.8 * float(last["persistence_rmse"])
    origin = model.card.origin
    assert (origin["steps"], model.history[0].valid) == (
        "60 of 60",
        "2020-01-07T18:00/2020-01-08T06:00",
    )
    assert "synthetic" in origin and str(tmp_path.parent) not in str(origin)


def test_the_saved_config_repeats_the_run(train, cli, tmp_path):
    train("training.seed=5", "training.multi_step={0.5: 2}")
    again = cli(
        "train", tmp_path / "run/config.yaml", "--out", tmp_path / "again", "--device", "cpu"
    )
    assert again.status == 0
    assert_same_run(tmp_path / "run", tmp_path / "again")


def test_how_the_work_is_done_does_not_change_it(train, tmp_path):
    train()
    train("training.recompute_activations=true", "data.workers=2", "data.cache_gb=0", out="lean")
    assert_same_run(tmp_path / "run", tmp_path / "lean")


def test_accumulation_equals_one_pass(train, tmp_path):
    train("model.drop_path=0")
    train("model.drop_path=0", "training.micro_batch=3", out="passes")
    assert_close_runs(tmp_path / "run", tmp_path / "passes")


def test_bfloat16_is_close_and_keeps_float32_weights(train, tmp_path):
    train(*ONE_STEP)
    train(*ONE_STEP, "--precision", "bfloat16", out="half")
    full, half = (
        np.float64([*filter(None, rows(tmp_path / name)[0].values())]) for name in ("run", "half")
    )
    assert 0 < np.abs(half / full - 1).max() < 0.05
    assert {t.dtype for t in load_file(tmp_path / "half/model.safetensors").values()} == {
        torch.float32
    }


def test_the_best_checkpoint_is_kept(train, tmp_path, monkeypatch):
    validate, losses = loop.validate, iter([3, 1, 2])

    def scripted(*arguments):
        scores, line = validate(*arguments)
        return scores._replace(valid_loss=next(losses)), line

    monkeypatch.setattr(loop, "validate", scripted)
    train()
    assert read_card(tmp_path / "run/best.safetensors").origin["steps"] == "4 of 6"
    assert read_card(tmp_path / "run").origin["steps"] == "6 of 6"


@pytest.mark.parametrize("name", [name for name in PRESETS if name != "ensemble-tiny"])
def test_every_preset_takes_steps(cli, era5, tmp_path, name):
    depths, heads = (4, 4) if "pangu" in name else (3, 2)
    overrides = ["model.dim=12", f"model.depths={[1] * depths}", f"model.heads={[1] * heads}"]
    if name == "fengwu-released":
        overrides += ["model.heads=[1, 1, 1]", "model.fuser_dim=24", "model.fuser_depths=[1, 1]"]
    overrides += [
        "training.steps=2",
        "training.batch_size=1",
        "training.compile=false",
        "data=null",
    ]
    overrides += [f"task.{key}=null" for key in ("surface", "upper", "levels", "static")]
    result = cli("train", name, era5, "--out", tmp_path, *(f"--set={one}" for one in overrides))
    assert result.status == 0, result.err
    assert all(float(row["gradient_norm"]) > 0 for row in rows(tmp_path))


def test_fine_tuning_keeps_all_but_the_weights(train, cli, config, era5, tmp_path):
    card = plan_for(config).card
    card = card.model_copy(update={"conventions": PUBLISHED_PANGU, "origin": {"licence": "NC"}})
    statistics = TorchForecaster(card).statistics._replace(
        mean=np.array([1e5, 250, 280]), std=np.array([1000, 15, 15])
    )
    base = TorchForecaster(card, statistics)
    save_checkpoint(base, tmp_path / "base.safetensors")
    (tmp_path / "tune.yaml").write_text(
        "start_from: base.safetensors\ntraining: {steps: 1}\noptimizer: {learning_rate: 1e-4}"
    )
    assert cli("train", tmp_path / "tune.yaml", era5, "--out", tmp_path / "run").status == 0

    tuned = load_checkpoint(tmp_path / "run")
    assert (tuned.card.model, tuned.card.conventions) == (card.model, PUBLISHED_PANGU)
    assert tuned.card.origin["licence"] == "NC"
    torch.testing.assert_close(dict(tuned.named_buffers()), dict(base.named_buffers()))
    moved = [
        (a - b).abs().max() for a, b in zip(tuned.parameters(), base.parameters(), strict=True)
    ]
    assert max(moved).item() == pytest.approx(1e-4, 0.01)

    start = ["--from", tmp_path / "base.safetensors"]
    error = train(*start, "model.dim=16", "task.step=24h", out="no", status=2).err
    assert "model.dim is 16, but the checkpoint has 8" in error and "task.step is 24h" in error
    assert "starts from" in train("--from", tmp_path / "run", "--overwrite", status=2).err


def test_built_in_maps_are_neither_asked_for_nor_turned(train, config, tmp_path):
    card = plan_for(config, "model.built_in_maps=true", "task.static=[]").card
    statistics = Statistics(np.array([1e5, 250, 280]), np.array([1000, 15, 15]), np.ones(3))
    save_checkpoint(TorchForecaster(card, statistics), tmp_path / "published.safetensors")
    start = [*ONE_STEP, "--from", tmp_path / "published.safetensors", "task.static=lsm,slt"]
    train(*start)
    train(*start, "training.roll=false", out="unturned")
    assert_same_run(tmp_path / "run", tmp_path / "unturned")

    finer = synthetic_atmosphere(rows=15, columns=32, levels=(500, 850))
    finer.to_netcdf(tmp_path / "finer.nc")
    assert "--regrid" in train(*start, tmp_path / "finer.nc", out="finer", status=2).err
    train(*start, tmp_path / "finer.nc", "--regrid", out="finer")
    assert read_card(tmp_path / "finer").grid == card.grid


def test_replay_trains_on_predictions_against_the_next_truth(train, monkeypatch):
    calls, forward = [], loop.Objective.forward

    def spy(self, batch):
        losses, states = forward(self, batch)
        calls.append((batch, states))
        return losses, states

    monkeypatch.setattr(loop.Objective, "forward", spy)
    train("replay.size=1", "training.batch_size=1", "training.steps=2", "training.roll=false")
    (real, predicted), (replayed, _) = calls
    assert torch.equal(replayed.state, predicted) and not replayed.state.requires_grad
    truth = atmosphere().mean_sea_level_pressure.values.astype(np.float64)
    truth = (truth - truth[:27].mean()) / truth[:27].std()
    first, second = (
        np.abs(truth - batch.targets[0, 0, 0].numpy()).max((1, 2)).argmin()
        for batch in (real, replayed)
    )
    assert second == first + 1


def test_a_replayed_step_counts_less_the_longer_its_lead(train, tmp_path):
    """With a buffer of one, steps 2 to 4 carry on the forecast that step 1 began."""
    chain = ["replay.size=1", "training.batch_size=1", "training.steps=4", "model.drop_path=0"]
    chain += ["optimizer.learning_rate=1e-12"]
    train(*chain)
    train(*chain, "replay.step_power=0", out="full")
    weighted, full = (
        np.array([float(row["replay_loss"]) for row in rows(tmp_path / name)[1:]])
        for name in ("run", "full")
    )
    np.testing.assert_allclose(weighted / full, [1 / 4, 1 / 9, 1 / 16], rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "lead"),
    [
        (["data.valid=2020-01-05/2020-01-06"], "30h"),  # which 4 of the 8 samples reach
        (["data.valid=2020-01-05/2020-01-06", "training.valid_lead=6h"], "6h"),
        (["data.valid=2020-01-05T00/2020-01-05T00"], None),
    ],
)
def test_replay_validates_at_a_long_lead(config, settings, lead):
    assert plan_for(config, *REPLAY, *settings).config.training.valid_lead == lead


def test_a_compiled_run_learns_the_same(train, tmp_path, monkeypatch):
    graphs = []

    def backend(graph, _):  # generating code would take minutes
        graphs.append(graph)
        return graph

    monkeypatch.setattr(compiling, "BACKEND", backend)
    settings = ["training.steps=2", "model.drop_path=0", "training.average=0.9"]
    train(*settings, out="eager")
    train(*settings, "training.compile=true")
    assert graphs
    assert_close_runs(tmp_path / "run", tmp_path / "eager")


def test_the_replay_buffer_keeps_its_last_save_and_no_more(config, tmp_path):
    plan = plan_for(config, *REPLAY)
    buffer, times = ReplayBuffer(tmp_path, plan, torch.device("cpu")), plan.train[1].times

    def sample(time, number):
        return Sample(time, shift=number, mirrored=number % 2 == 1)

    for number in range(30):
        buffer.add([sample(times[3], number)], torch.full((1, 1), number))
        buffer.flush()
        if number == 9:
            buffer.mark_saved()
        assert len(list(tmp_path.iterdir())) <= 12
    buffer.add([Sample(times[-1])], torch.zeros(1, 1))  # its next target would be a validation time
    assert buffer.count == 30
    buffer.close()
    resumed = ReplayBuffer(tmp_path, plan, torch.device("cpu"), 10)
    samples, states = resumed.read(resumed.draw(6, np.random.default_rng(0)))
    assert sorted(states.flatten().tolist()) == list(range(4, 10))
    assert samples == [sample(times[4], state.item())._replace(steps_before=1) for state in states]


def test_tensorboard_gets_the_metrics(train, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    train("training.tensorboard=true")
    logged = events.EventAccumulator(str(tmp_path / "run/tensorboard")).Reload().Scalars("loss")
    expected = [float(row["loss"]) for row in rows(tmp_path / "run")]
    assert [event.value for event in logged] == pytest.approx(expected, 1e-5)


def test_a_dry_run_counts_and_writes_nothing(train, tmp_path):
    report = train("--dry-run", "replay.size=50000").out
    assert not (tmp_path / "run").exists()
    train(*ONE_STEP)
    parameters = sum(p.numel() for p in load_checkpoint(tmp_path / "run").parameters())
    for expected in (f"{parameters:,} parameters", "Training: 25 samples", "buffer: 0.31 GB"):
        assert expected in report


def test_bad_data_is_found_before_anything_is_replaced(train, tmp_path):
    train(*ONE_STEP)
    before = {file: file.read_bytes() for file in (tmp_path / "run").iterdir()}
    data = atmosphere()
    data.temperature[28, 0, 0, 0] = np.nan  # in the validation period
    data.to_netcdf(tmp_path / "holed.nc")
    error = train(tmp_path / "holed.nc", "data.cache_gb=0", "--overwrite", status=2).err
    assert "2020-01-08T00" in error
    assert {file: file.read_bytes() for file in (tmp_path / "run").iterdir()} == before
