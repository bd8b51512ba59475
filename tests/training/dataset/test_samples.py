import numpy as np
import pandas as pd
import pytest
import torch

from tests.training.helpers import atmosphere, plan_for
from weatherzoo import WeatherZooError
from weatherzoo.data.synthetic import synthetic_atmosphere
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.runtime.processes import Processes
from weatherzoo.training import loader
from weatherzoo.training.dataset import cache as cache_module
from weatherzoo.training.dataset.samples import Sample, make_batch, read_frames
from weatherzoo.training.dataset.statistics import measure_statistics
from weatherzoo.training.schedule import TrainingSchedule

ALONE = Processes(torch.device("cpu"))
PERIODS = ["data.train=2020-01-02/2020-01-05", "data.valid=2020-01-06/2020-01-06"]


def saved(data, tmp_path):
    data.to_netcdf(tmp_path / "other.nc")
    return [tmp_path / "other.nc"]


def as_channels(data):
    surface = data.mean_sea_level_pressure.values[:, None]
    return np.concatenate([surface, data.temperature.values], 1)


def indices(times, hours=6):
    return ((times - np.datetime64("2020-01-01")) // np.timedelta64(hours, "h")).tolist()


def test_a_sample_belongs_to_the_period_of_its_targets(config):
    plan = plan_for(config, *PERIODS, "training.multi_step={0.5: 3}")
    # Training targets are frames 4 to 19; a sample's time is that of its newest input.
    assert indices(plan.train[1].times) == list(range(3, 19))
    assert indices(plan.train[3].times) == list(range(3, 17))
    assert indices(plan.valid.times) == list(range(19, 23))


def test_validation_is_taken_out_of_training(config, tmp_path):
    plan = plan_for(config)
    assert (indices(plan.period), indices(plan.valid.times)) == (list(range(27)), [26, 27, 28])
    plan = plan_for(config, "data.valid=2020-01-03/2020-01-03")
    assert indices(plan.period) == [*range(8), *range(12, 30)]
    plan = plan_for(config, paths=saved(atmosphere(4), tmp_path))
    assert (len(plan.train[1]), len(plan.valid)) == (1, 1)


def test_no_sample_spans_a_gap(config, tmp_path, caplog):
    plan = plan_for(config, *PERIODS, paths=saved(atmosphere().drop_isel(time=10), tmp_path))
    assert indices(plan.train[1].times) == [*range(3, 9), *range(12, 19)]
    assert "2 training samples would span a gap" in caplog.text


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.train=2021/2021", "(?s)data.train .* no sample.*2020-01-01T00:00.*2020-01-08T06:00"),
        ("data.valid=2021/2021", "data.valid .* no sample"),
        ("task.step=4h", "(?s)4 h apart.*The data has .*6 ?h"),
        ("task.static=slt", "soil_type"),
        ("replay={size: 100, disk_gb: 1e-6}", "needs 0.000614 GB"),
    ],
)
def test_refusals(config, override, message):
    with pytest.raises(WeatherZooError, match=message):
        plan_for(config, override)


@pytest.mark.parametrize("hours", [6, 1])
def test_statistics_are_those_of_the_training_period(config, tmp_path, monkeypatch, hours):
    monkeypatch.setattr(cache_module, "BLOCK_BYTES", 5 * 3 * 8 * 16 * 4)
    data = atmosphere().assign_coords(time=pd.date_range("2020", periods=30, freq=f"{hours}h"))
    data.temperature[27:] += 20
    plan = plan_for(config, paths=saved(data, tmp_path))
    statistics, maps, _ = measure_statistics(plan.cache, plan.period, ALONE, True)
    mean, std, change_std = statistics
    values, lag = as_channels(data)[:27].astype(np.float64), 6 // hours
    np.testing.assert_allclose(mean, values.mean((0, 2, 3)), 1e-12)
    np.testing.assert_allclose(maps, values.mean(0), 1e-12)
    np.testing.assert_allclose(std, values.std((0, 2, 3)), 1e-12)
    np.testing.assert_allclose(change_std, (values[lag:] - values[:-lag]).std((0, 2, 3)), 1e-12)
    assert indices(plan.train[1].times, hours) == list(range(lag, 27 - lag))


def test_constant_channels_get_a_scale(config, tmp_path, caplog):
    data = atmosphere()
    data.temperature[:, 0] = 250.1
    data.temperature[:, 1] = data.temperature[0, 1]
    plan = plan_for(config, paths=saved(data, tmp_path))
    (_, std, change_std), *_ = measure_statistics(plan.cache, plan.period, ALONE)
    assert (std[1], change_std[1], change_std[2]) == (1, 1, std[2])
    assert "constant over the training period: t500." in caplog.text


def test_the_cache_keeps_to_its_cap(config, monkeypatch):
    plan = plan_for(config, "data.cache_gb=1.6e-5")  # ten frames of 1,536 bytes
    plan.cache.fill(plan.times)
    read, asked = plan.cache.frames.read, []
    monkeypatch.setattr(plan.cache.frames, "read", lambda t, *m: asked.extend(t) or read(t, *m))
    np.testing.assert_array_equal(plan.cache.read(plan.times, None), as_channels(atmosphere()))
    assert len(asked) == 20


def test_as_many_threads_read_ahead_as_the_cores_and_the_memory_allow(config, monkeypatch):
    monkeypatch.setattr(loader, "READERS", 4)
    uncached = plan_for(config, "data.cache_gb=0", "training.batch_size=2")
    assert loader.count_workers(plan_for(config)) == 1 and loader.count_workers(uncached) == 4
    one_pass = read_frames(uncached.cache, [uncached.train[1][0]] * 2).nbytes
    monkeypatch.setattr(loader, "memory_of", lambda: 16 * 2 * one_pass)
    assert loader.count_workers(uncached) == 2
    assert loader.count_workers(plan_for(config, "data.workers=0")) == 0


def test_members_are_separate_series(config, tmp_path):
    data = atmosphere()[["temperature"]].expand_dims(number=[3, 7], axis=1).copy(deep=True)
    data.temperature[:, 1] += 5
    plan = plan_for(config, paths=saved(data, tmp_path))
    assert len(plan.train[1]) == 50
    first, second = read_frames(plan.cache, [plan.train[1][0], plan.train[1][1]])
    torch.testing.assert_close(second, first + 5)


def test_state_targets_and_context_turn_together(config):
    plan = plan_for(config)
    forecaster = TorchForecaster(plan.card, static=plan.cache.frames.static())
    samples = [Sample(np.datetime64("2020-01-02T06", "ns"), shift=3, steps=2)]
    batch = make_batch(forecaster, samples, read_frames(plan.cache, samples))
    turned = np.roll(as_channels(atmosphere()), 3, -1)
    np.testing.assert_array_equal(batch.state[0], turned[4:6])
    np.testing.assert_array_equal(batch.targets[0], turned[6:8])
    seconds = 1_577_836_800 + 3600 * torch.tensor([30, 36])
    torch.testing.assert_close(batch.context[0], forecaster.context(seconds).roll(3, -1))


def test_a_mirrored_sample_is_what_a_mirrored_planet_would_give(config, tmp_path):
    names = ["geopotential", "u_component_of_wind", "v_component_of_wind", "land_sea_mask"]
    data = synthetic_atmosphere(rows=8, columns=16, steps=12, levels=(500,))[names]
    data["v_component_of_wind"] = data.v_component_of_wind + 5  # so that its mean matters
    plan = plan_for(config, "model.mean_state=true", paths=saved(data, tmp_path))
    static = plan.cache.frames.static()
    statistics, climate, _ = measure_statistics(plan.cache, plan.period, ALONE, True)
    forecaster = TorchForecaster(plan.card, statistics, static, climate)
    samples = [plan.train[1][0], plan.train[1][0]._replace(mirrored=True)]
    batch = make_batch(forecaster, samples, read_frames(plan.cache, samples))

    signs = torch.tensor([1, 1, -1])[:, None, None]
    for plain, mirrored in (batch.state, batch.targets, batch.context[:, :, 1:4]):
        expected = forecaster.denormalise(plain).flip(-2) * signs
        torch.testing.assert_close(forecaster.denormalise(mirrored), expected, rtol=1e-5, atol=1e-4)
    plain, mirrored = batch.context[:, :, [0, 4, 5, 6, 7]]  # land, latitude and clock
    torch.testing.assert_close(mirrored, plain.flip(-2))


@pytest.mark.parametrize(
    ("change", "notice"),
    [
        (lambda data: data, None),
        (lambda data: data.isel(latitude=slice(5)), "not symmetric"),
        (lambda data: data.isel(longitude=slice(8)), "regional"),
        (lambda data: data.assign(swh=data.mean_sea_level_pressure), "whether swh changes sign"),
        (lambda data: data.assign(d2m=data.temperature[:, 1].drop_vars("level")), None),
    ],
)
def test_only_what_has_a_known_mirror_image_is_mirrored(config, tmp_path, caplog, change, notice):
    caplog.set_level("INFO", "weatherzoo")
    plan = plan_for(config, "training.batch_size=16", paths=saved(change(atmosphere()), tmp_path))
    (samples,) = TrainingSchedule(plan, ALONE).passes(0)
    assert {sample.mirrored for sample in samples} == ({False} if notice else {False, True})
    assert any((notice or "") in line for line in caplog.messages if "mirror" in line) == bool(
        notice
    )


def test_only_a_globe_is_turned(config, tmp_path):
    region = saved(atmosphere().isel(longitude=slice(8)), tmp_path)
    for paths, turned in (((), True), (region, False)):
        (samples,) = TrainingSchedule(plan_for(config, paths=paths), ALONE).passes(0)
        assert any(sample.shift for sample in samples) == turned


def test_each_epoch_has_each_sample_once(config):
    schedule = TrainingSchedule(plan_for(config, *PERIODS), ALONE)
    times = indices(np.array([s.time for step in range(8) for s in schedule.passes(step)[0]]))
    assert sorted(times[:16]) == sorted(times[16:]) == list(range(3, 19))
    assert times[:16] != times[16:]


def test_schedules_are_shares_of_the_run(config):
    settings = ["training.steps=10", "optimizer={learning_rate: 1, warmup: 0.2}"]
    schedule = TrainingSchedule(
        plan_for(config, *settings, "training.multi_step={0.9: 4, 0.7: 2}"), ALONE
    )
    rates = [schedule.learning_rate(step) for step in (0, 1, 2, 6, 8)]
    assert rates == pytest.approx([0.5, 1, 1, 0.5, 0.1464466])
    assert [schedule.model_steps(step) for step in range(10)] == [1] * 7 + [2, 2, 4]


@pytest.mark.parametrize(("hold", "last"), [(0.6, [1, 0.8535534, 0.5, 0.1464466]), (1, [1] * 4)])
def test_the_rate_is_held_before_it_falls(config, hold, last):
    settings = f"optimizer={{learning_rate: 1, warmup: 0.2, hold: {hold}}}"
    schedule = TrainingSchedule(plan_for(config, "training.steps=10", settings), ALONE)
    rates = [schedule.learning_rate(step) for step in range(10)]
    assert rates == pytest.approx([0.5, *[1] * 5, *last])


def test_five_replays_follow_each_real_step_once_the_buffer_is_half_full(config):
    schedule = TrainingSchedule(plan_for(config, "replay.size=100", "training.batch_size=1"), ALONE)
    assert (
        "".join("R" if schedule.replays(n) else "." for n in range(62)) == "." * 50 + "RRRRR." * 2
    )


def test_samples_of_several_steps_are_cut_to_what_the_data_allows(config, caplog):
    # 27 training times, of which a sample's inputs take two.
    plan = plan_for(config, "training.multi_step={0.5: 2, 0.9: 40}")
    assert plan.config.training.multi_step == {0.5: 2, 0.9: 25}
    assert "cut to 25 steps" in caplog.text
