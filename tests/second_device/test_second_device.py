"""Off the CPU, whole jobs give the CPU's results, and copy and wait no more than they must."""

import csv

import numpy as np
import pytest
import torch
import xarray as xr

from tests.second_device import jobs
from tests.second_device.jobs import STATE_BYTES
from tests.second_device.transfers import SMALL, added, size, waits

both_models = pytest.mark.parametrize("name", jobs.MODELS)
RICH = {
    "optimizer.name": "muon",
    "model.mean_state": True,
    "model.log_variance": True,
    "loss.name": "nll",
    "training.average": 0.9,
    "training.multi_step": {0.5: 2},
    "training.recompute_activations": True,
}
REPLAY = {"replay.size": 4, "replay.ratio": 1, "training.steps": 4}

LORA = {"training.lora.rank": 2, "training.freeze": ["down.*"]}
ENSEMBLE = {
    "model.noise": 4,
    "loss": {"name": "crps", "members": 2},
    "optimizer.new_learning_rate": 0.1,
    "training.multi_step": {0.5: 2},
}
# A regional model with a masked field, single levels, forcings and a bounded diagnostic.
KINDS = {
    "task.surface": ["msl", "sst"],
    "task.upper": ["z500", "t850"],
    "task.forcing": ["tisr", "v10"],
    "task.diagnostic": ["tp"],
    "task.bounds": {"tp": [0, None]},
    "data.area": [70, 0, -70, 180],
    "training.multi_step": {0.5: 2},
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("second_device")
    for name in jobs.MODELS:
        jobs.train(name, folder / name, RICH, device="cpu")
    jobs.train("pangu", folder / "kinds", KINDS, device="cpu")
    jobs.train("pangu", folder / "one frame", {"task.frames": 1}, device="cpu")
    jobs.train("pangu", folder / "winds", {"task.upper": ["q", "u", "v"]}, device="cpu")
    return folder


def metrics(folder):
    with (folder / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    return [float(row[name]) for row in rows for name in row if row[name] and name != "seconds"]


@pytest.mark.parametrize(
    "code",
    [
        "here + there",
        "torch.nn.functional.linear(there, here)",
        "there.index_select(0, torch.tensor([0]))",
        "here[there.long()]",
        "torch.cat([there, here])",
        "here.sum().add_(there.sum())",
        "there.numpy()",
        "torch.rand(2, device=there.device, generator=torch.Generator())",
    ],
)
def test_the_device_refuses_what_cuda_refuses(on_device, code):
    with pytest.raises((RuntimeError, TypeError), match=r"on one device|its own device|numpy"):
        on_device(jobs.statement, code)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("there * here.sum()", []),
        ("there.sum().item()", [("to host", 0, True)]),
        ("there[there > 0]", [("to host", 0, True)]),
        ("there.cpu()", [("to host", 16, True)]),
        ("there[[1]]", [("to device", 8, True)]),
        ("torch.ones(99).to(there, non_blocking=True)", [("to device", 396, True)]),
        ("torch.ones(99).pin_memory().to(there, non_blocking=True)", [("to device", 396, False)]),
        ("torch.empty(99, pin_memory=True).to(there)", [("to device", 396, True)]),
    ],
)
def test_the_device_notes_copies_and_waits(on_device, code, expected):
    assert [transfer[:3] for transfer in on_device(jobs.statement, code)[1]] == expected


def test_this_process_knows_nothing_of_the_device(on_device):
    on_device(jobs.statement, "pass")
    assert not hasattr(torch, "second")


@both_models
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_model_neither_copies_nor_waits(on_device, trained, name, precision):
    once, twice = (
        on_device(jobs.passes, trained / name, count=n, precision=precision)[1] for n in (1, 2)
    )
    assert [one for one in added(once, twice) if one.waits or one.size > SMALL] == []


@both_models
def test_training_gives_the_cpus_losses(on_device, trained, tmp_path, name):
    on_device(jobs.train, name, tmp_path, RICH)
    assert metrics(tmp_path) == pytest.approx(metrics(trained / name), rel=1e-4)


@both_models
def test_a_run_with_replay_resumes_to_the_cpus_losses(on_device, tmp_path, name):
    settings = REPLAY | {"training.checkpoint_every": 2}
    jobs.train(name, tmp_path / "cpu", settings, device="cpu")
    on_device(jobs.train_in_two_sittings, name, tmp_path / "second", settings)
    assert metrics(tmp_path / "second") == pytest.approx(metrics(tmp_path / "cpu"), rel=1e-4)


@both_models
def test_training_in_bfloat16_stays_near_float32(on_device, trained, tmp_path, name):
    on_device(jobs.train, name, tmp_path, RICH, precision="bfloat16")
    assert metrics(tmp_path) != pytest.approx(metrics(trained / name), rel=1e-5)
    assert metrics(tmp_path) == pytest.approx(metrics(trained / name), rel=0.05)


def test_training_with_every_kind_of_variable_gives_the_cpus_losses(on_device, trained, tmp_path):
    on_device(jobs.train, "pangu", tmp_path, KINDS)
    assert metrics(tmp_path) == pytest.approx(metrics(trained / "kinds"), rel=1e-4)


@pytest.mark.parametrize(
    ("settings", "adapt"), [(LORA, False), (ENSEMBLE, True)], ids=["lora", "crps"]
)
def test_fine_tuning_resumes_to_the_cpus_losses(on_device, trained, tmp_path, settings, adapt):
    settings = settings | {"training.checkpoint_every": 1}
    options = {"start_from": trained / "pangu", "adapt": adapt}
    jobs.train("pangu", tmp_path / "cpu", settings, device="cpu", **options)
    on_device(jobs.train_in_two_sittings, "pangu", tmp_path / "second", settings, **options)
    assert metrics(tmp_path / "second") == pytest.approx(metrics(tmp_path / "cpu"), rel=1e-4)


@pytest.mark.parametrize(("settings", "kept"), [({}, 0), (REPLAY, 2)], ids=["plain", "replay"])
def test_a_training_step_sends_its_frames_and_waits_once(on_device, tmp_path, settings, kept):
    def transfers(steps):
        changes = settings | {"training.steps": steps, "training.micro_batch": 1}
        return on_device(jobs.train_with_one_validation, "pangu", tmp_path / str(steps), changes)[1]

    extra, steps, samples = added(transfers(2), transfers(4)), 2, 4
    # A sample is two input frames and a target. The replay buffer takes two frames back.
    assert 0 <= size(extra, "to device") - samples * 3 * STATE_BYTES <= samples * SMALL, extra
    assert size(extra, "to host") <= samples * (kept * STATE_BYTES + SMALL), extra
    assert len(waits(extra)) <= steps, waits(extra)


@both_models
@pytest.mark.parametrize(
    "options",
    [{"deviation": True, "init": "2020-01-01T06/2020-01-01T12/6h"}, {"members": 3, "seed": 1}],
    ids=["hindcast", "ensemble"],
)
def test_a_rollout_gives_the_cpus_forecast(on_device, trained, name, options):
    forecast, _ = on_device(jobs.rollout, [trained / name], lead="12h", **options)
    expected = jobs.rollout([trained / name], "cpu", lead="12h", **options)
    xr.testing.assert_allclose(forecast, expected, rtol=1e-5)


@pytest.mark.parametrize("members", [None, 2])
def test_a_rollout_step_fetches_only_what_is_written(on_device, trained, members):
    def transfers(lead):
        options = {"lead": lead, "every": "12h", "members": members, "variables": "msl"}
        return on_device(jobs.rollout, [trained / "pangu"], **options)[1]

    extra, steps, maps = added(transfers("12h"), transfers("24h")), 2, members or 1
    assert size(extra, "to device") <= steps * SMALL, extra
    assert 0 <= size(extra, "to host") - maps * STATE_BYTES // 3 <= steps * SMALL, extra
    # One wait a step checks that the state is finite, and one more fetches the written lead.
    assert len(waits(extra)) <= steps + 1, waits(extra)


@pytest.mark.parametrize("name", ["f.nc", "f.zarr", "f_{lead}.grib2"])
def test_a_file_is_the_cpus_forecast_however_far_the_writing_lags(
    on_device, trained, tmp_path, name
):
    (forecast, _), _ = on_device(jobs.to_a_slow_disk, trained / "one frame", tmp_path / name)
    expected, _ = jobs.to_a_slow_disk(trained / "one frame", None, "cpu")
    xr.testing.assert_allclose(forecast.reset_coords(drop=True), expected.reset_coords(drop=True))


def test_a_buffer_that_is_reused_too_early_shows(on_device, trained, tmp_path):
    given = trained / "one frame", tmp_path / "f.nc"
    (forecast, _), _ = on_device(jobs.to_a_slow_disk, *given, reuses_early=True)
    expected, _ = jobs.to_a_slow_disk(given[0], None, "cpu")
    with pytest.raises(AssertionError, match="Differing data variables"):
        xr.testing.assert_allclose(forecast, expected)


def test_a_written_step_takes_no_new_buffer_and_no_wait(on_device, trained, tmp_path):
    (_, shorter), ((_, buffers), longer) = (
        on_device(jobs.to_a_slow_disk, trained / "one frame", tmp_path / f"{n}.nc", steps=n)
        for n in (2, 8)
    )
    extra, steps = added(shorter, longer), 6
    assert buffers == 4  # for two steps of two variables
    assert 0 <= size(extra, "to host") - steps * STATE_BYTES <= steps * SMALL, extra
    assert len(waits(extra)) == steps, waits(extra)  # for the check that the state is finite


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("kinds", {"threshold": "tp>1mm", "region": ["tropics", "50,20,0,90"], "boundary": True}),
        ("pangu", {"spectra": True, "variables": "msl"}),
        ("winds", {"variables": "msl,vo850,ivt", "stations": [(12, -3), (80, 100), (-90, 7)]}),
    ],
)
def test_scores_are_the_cpus(on_device, trained, name, options):
    found, _ = on_device(jobs.evaluate, trained / name, lead="12h", **options)
    expected = jobs.evaluate(trained / name, "cpu", lead="12h", **options)
    for column in expected.select_dtypes("number"):
        np.testing.assert_allclose(found[column], expected[column], 1e-4, 1e-9, err_msg=column)
    for column in expected.filter(["rank_histogram"]):
        np.testing.assert_allclose(found[column].tolist(), expected[column].tolist(), atol=1e-9)


def test_a_scored_step_sends_its_truth_without_a_wait_and_fetches_no_map(on_device, trained):
    shorter, longer = (
        on_device(jobs.evaluate, trained / "pangu", lead=f"{n}h")[1] for n in (6, 18)
    )
    extra, steps, frames = added(shorter, longer), 2, 2 * 2  # truth and climate, for two starts
    sent = [one for one in extra if one.kind == "to device" and one.size > SMALL]
    assert size(sent, "to device") == steps * frames * STATE_BYTES and not waits(sent), sent
    assert max(one.size for one in extra if one.kind == "to host") < STATE_BYTES / 3, extra


def test_a_regional_rollout_sends_only_its_forcings_and_boundary(on_device, trained):
    folders, options = [trained / "kinds"], {"boundary": True, "every": "12h", "variables": "sst"}
    _, shorter = on_device(jobs.rollout, folders, lead="12h", **options)
    forecast, longer = on_device(jobs.rollout, folders, lead="24h", **options)
    xr.testing.assert_allclose(forecast, jobs.rollout(folders, "cpu", lead="24h", **options))
    one_map = 4 * forecast.sizes["latitude"] * forecast.sizes["longitude"]
    # Each step takes two forcings at three times, and a state of five channels for its rim.
    extra, steps, maps = added(shorter, longer), 2, 2 * 3 + 5
    assert size(extra, "to device") <= steps * (maps * one_map + SMALL), extra


def test_an_ensemble_model_draws_the_cpus_noise_and_sends_only_that(on_device, trained, tmp_path):
    jobs.train("pangu", tmp_path, ENSEMBLE, start_from=trained / "pangu", adapt=True, device="cpu")
    options = {"members": 2, "every": "12h", "variables": "msl"}
    _, shorter = on_device(jobs.rollout, [tmp_path], lead="12h", **options)
    forecast, longer = on_device(jobs.rollout, [tmp_path], lead="24h", **options)
    expected = jobs.rollout([tmp_path], "cpu", lead="24h", **options)
    # The difference between the members, since the noise is small beside the pressure itself.
    spread, expected = (one.diff("number").mean_sea_level_pressure for one in (forecast, expected))
    assert abs(spread - expected).max() < 0.05 * abs(expected).max()
    extra, steps = added(shorter, longer), 2
    assert size(extra, "to device") <= steps * SMALL, extra
    assert len(waits(extra)) <= steps + 1, waits(extra)


def test_analyses_and_interventions_give_the_cpus_values(on_device, trained):
    found, _ = on_device(jobs.experiment, trained / "kinds")
    for ours, theirs in zip(found, jobs.experiment(trained / "kinds", "cpu"), strict=True):
        xr.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-3)
