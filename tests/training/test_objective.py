"""Forcings, diagnostics, masked fields, bounds, single channels and areas, through training."""

import numpy as np
import pytest
import torch

from tests.training.helpers import REPLAY, assert_same_run, before_step, interrupt, plan_for, rows
from weatherzoo.data.synthetic import synthetic_atmosphere
from weatherzoo.forecaster.checkpoint import load_checkpoint, read_card
from weatherzoo.runtime.processes import Processes
from weatherzoo.training.dataset.samples import Sample, make_batch, read_frames
from weatherzoo.training.initial_model import initial_model
from weatherzoo.training.objective import Loss, Objective

ALONE = Processes(torch.device("cpu"))
KINDS = [
    "task.surface=[msl, sst]",
    "task.upper=[z500, t850]",
    "task.static=[]",
    "task.forcing=[tisr, v10]",
    "task.diagnostic=[tp]",
    "task.bounds={tp: [0, null]}",
    "model.mean_state=true",
]


@pytest.fixture(scope="module")
def weather():
    return synthetic_atmosphere(8, 16, steps=20, levels=(500, 850), extra=["sst", "tp06", "tisr"])


@pytest.fixture(scope="module")
def kinds(weather, tmp_path_factory):
    path = tmp_path_factory.mktemp("kinds") / "weather.nc"
    weather.to_netcdf(path)
    return [*KINDS, f"data.paths={path}"]


@pytest.fixture(scope="module")
def start(config, kinds):
    plan = plan_for(config, *kinds)
    return plan, initial_model(plan, ALONE)[0].eval()


def field(weather, *names):
    return next(weather[name].values for name in names if name in weather).astype(np.float64)


def batch_of(start, *samples):
    plan, model = start
    return make_batch(model, samples, read_frames(plan.cache, samples))


def test_statistics_leave_masked_points_out_and_cover_forcings(start, weather):
    _, model = start
    assert model.task.names == ["msl", "sst", "tp06", "z500", "t850"]
    assert [str(one) for one in model.task.masked] == ["sst"]
    sst, wind = (field(weather, name)[:18] for name in ("sst", "10m_v_component_of_wind"))
    expected = np.nanmean(sst), np.nanstd(sst), np.nanstd(np.diff(sst, axis=0))
    np.testing.assert_allclose([values[1] for values in model.statistics], expected, 1e-5)
    np.testing.assert_allclose(model.forcing_std[1], wind.std(), 1e-5)
    assert model.change_std[2] == model.std[2]


def test_each_step_of_a_sample_is_the_forecasters_own_step(start, weather):
    plan, model = start
    batch = batch_of(start, Sample(plan.cache.times[4], steps=2))
    _, predicted = Objective(model, Loss(plan.config.loss, model))(batch)
    frames = torch.from_numpy(plan.cache.read(plan.cache.times[3:5], None))[None, :, :5]
    forcing = np.stack([field(weather, "tisr"), field(weather, "10m_v_component_of_wind")], 1)
    forcing = torch.tensor(forcing[None, 3:7], dtype=torch.float32)
    expected = torch.stack(list(model.unroll(frames, plan.cache.times[4], 2, forcing)), 1)
    expected = model.normalise(expected)
    torch.testing.assert_close(
        predicted[~expected.isnan()], expected[~expected.isnan()], atol=1e-4, rtol=0
    )


def test_masks_and_forcings_turn_and_mirror_with_the_sample(start, weather):
    plan, model = start
    plain = Sample(plan.cache.times[4])
    batch = batch_of(start, plain, plain._replace(shift=3, mirrored=True))
    land = np.roll(np.isnan(field(weather, "sst")[0])[::-1], 3, -1)
    np.testing.assert_array_equal(batch.gaps[1, 1], land)
    assert batch.gaps.sum() == 2 * land.sum()
    wind = batch.context[1, 0, -1] * model.forcing_std[1] + model.forcing_mean[1]
    expected = -np.roll(field(weather, "10m_v_component_of_wind")[5, ::-1], 3, -1)
    np.testing.assert_allclose(wind, expected, atol=1e-4)

    seen = []
    with model.network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        Objective(model, Loss(plan.config.loss, model))(batch)
    np.testing.assert_array_equal(seen[0][1, -1, 1] == 0, land)
    assert not seen[0][:, :, 2].any()  # the rain is never read


def test_a_masked_field_counts_as_much_as_a_whole_one(start):
    plan, model = start
    batch = batch_of(start, Sample(plan.cache.times[4], shift=5, mirrored=True))
    loss = Loss(plan.config.loss.model_copy(update={"area_weights": True}), model)
    error = torch.where(batch.gaps, 1000.0, 2.0)
    assert loss((error, None), 0 * error, batch.gaps).item() == pytest.approx(4)


def test_validation_is_over_the_points_with_values(train, kinds, weather, tmp_path):
    line = train(*kinds, "training.steps=1").err
    squares = np.diff(field(weather, "sst")[17:], axis=0) ** 2
    areas = np.array(read_card(tmp_path / "run").grid.area_weights())[:, None] * ~np.isnan(squares)
    persistence = float(line.split(", sst ")[1].split("(")[1].split(")")[0])
    assert persistence == pytest.approx((np.nansum(squares * areas) / areas.sum()) ** 0.5, 1e-3)


@pytest.mark.parametrize("how", [REPLAY, ["training.multi_step={0.5: 2}"]], ids=["replay", "steps"])
def test_a_run_with_every_kind_resumes_and_repeats(train, cli, kinds, tmp_path, monkeypatch, how):
    settings = [*kinds, *how, "training.steps=4"]
    train(*settings, out="whole")
    assert all(
        np.isfinite(float(row["loss"] or row["replay_loss"])) for row in rows(tmp_path / "whole")
    )
    before_step(monkeypatch, 3, interrupt)
    assert cli("train", tmp_path / "whole/config.yaml", "--out", tmp_path / "run").status == 130
    train(*settings, "--resume")
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_fine_tuning_needs_the_parents_mask(train, kinds, weather, tmp_path):
    train(*kinds, "training.steps=0", out="parent")
    weather.roll(longitude=1).to_netcdf(tmp_path / "moved.nc")
    start = [*kinds, "--from", tmp_path / "parent", "training.steps=1"]
    assert "sst" in train(*start, tmp_path / "moved.nc", status=2).err
    train(*start)


def test_an_area_is_cut_out_across_the_first_meridian(train, tmp_path, weather):
    train("data.area=[70, -50, 0, 50]", "training.steps=1")
    model = load_checkpoint(tmp_path / "run")
    assert model.grid.longitude == (315, 337.5, 360, 382.5, 405) and not model.grid.wraps
    assert len(model.grid.latitude) == 3
    np.testing.assert_array_equal(model.static[0], weather.land_sea_mask[1:4, [14, 15, 0, 1, 2]])
