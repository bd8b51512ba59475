"""What a model remembers of its training, and what its descendants inherit. Synthetic weather."""

import numpy as np
import pytest
import torch
import yaml

import weatherzoo
from tests.training.helpers import CONFIG, atmosphere
from weatherzoo import WeatherZooError, rollout
from weatherzoo.training import run as run_module

DATA = atmosphere()
MSL = "mean_sea_level_pressure"
TINY = {key: one for key, one in yaml.safe_load(CONFIG).items() if key in ("model", "task")}
TRAIN, VALID = "2020-01-01/2020-01-04", "2020-01-05/2020-01-06"
PERIODS = {"data.train": TRAIN, "data.valid": VALID}
NOISY = {"model.noise": 3, "model.drop_path": 0, "loss.name": "crps"}


@pytest.fixture
def fit(tmp_path):
    """One step of a new model or, from a parent, with a config that says nothing else."""

    def run(settings=(), parent=None, data=DATA, **options):
        settings = {"training.steps": 1, "training.batch_size": 1} | dict(settings)
        out = tmp_path / str(len(list(tmp_path.iterdir())))
        config = {} if parent else TINY
        return weatherzoo.train(
            config, data, out=out, settings=settings, start_from=parent, device="cpu", **options
        )

    return run


def periods(model):
    return [(run.train, run.valid) for run in model.history]


@pytest.mark.parametrize("adapt", [False, True])
def test_periods_pass_down_the_generations(fit, adapt):
    child = fit(parent=fit(PERIODS), adapt=adapt)
    untrained = fit({"training.steps": 0}, child, adapt=adapt)
    assert periods(fit(parent=untrained, adapt=adapt)) == [(TRAIN, VALID)] * 3


def test_a_period_that_is_given_wins_and_every_ancestors_is_kept(fit):
    later = "2020-01-07/2020-01-08"
    grandchild = fit(parent=fit({"data.train": later}, fit(PERIODS)))
    assert periods(grandchild) == [(TRAIN, VALID), (later, VALID), (later, VALID)]
    assert rollout(grandchild, DATA, lead="6h").trained_on == (
        "2020-01-01T00:00/2020-01-04T23:59, 2020-01-07T00:00/2020-01-08T23:59"
    )


def test_data_of_another_year_is_used_whole(fit):
    data = DATA.assign_coords(time=DATA.time + np.timedelta64(366, "D"))
    _, (train, valid) = periods(fit(parent=fit(PERIODS), data=data))
    assert (train, valid[:13]) == ("2021-01-01T00:00/2021-01-08T06:00", "2021-01-07T18")


def test_validation_within_the_training_period_is_not_counted_as_seen(fit):
    (run,) = fit({"data.train": "2020-01-01/2020-01-08", "data.valid": VALID}).history
    assert run.periods == ["2020-01-01T00:00/2020-01-04T23:59", "2020-01-07T00:00/2020-01-08T23:59"]


@pytest.mark.parametrize("area", [[60, -50, -20, 70], [45, 0, -45, 360], [90, 100, 0, 250]])
@pytest.mark.parametrize("cut_data", [False, True])
def test_a_region_or_a_band_of_latitude_stays(fit, area, cut_data):
    parent = fit({"data.area": area, "training.steps": 0})
    data = DATA.isel(latitude=slice(-1)) if cut_data else DATA
    assert fit({"training.steps": 0}, parent, data, adapt=True).grid == parent.grid


def test_a_band_still_goes_round_the_globe_on_a_finer_grid(fit):
    parent = fit(
        {"data.area": [45, 0, -45, 360], "training.steps": 0},
        data=DATA.isel(longitude=slice(None, None, 2)),
    )
    grid = fit({"training.steps": 0}, parent, adapt=True).grid
    assert grid.wraps and (grid.latitude, grid.shape[1]) == (parent.grid.latitude, 16)


def test_the_loss_and_the_augmentation_are_the_parents_but_for_what_is_given(fit):
    loss = {"name": "l1", "area_weights": True, "weights": {"msl": 3}}
    parent = fit({"loss": loss, "training.roll": True})
    changed = fit({"loss.scale_by_change": True, "training.mirror": True}, parent)
    first, second, third = fit(parent=changed).history
    assert first.loss["name"] == "l1" and first.symmetries == ("roll",)
    assert third.loss == second.loss == first.loss | {"scale_by_change": True}
    assert third.symmetries == ("roll", "mirror")
    named = fit({"loss.name": "mse", "training.roll": False}, parent).history[-1]
    assert not (named.loss["area_weights"] or named.loss["weights"] or named.symmetries)


def test_an_ensemble_goes_on_with_its_loss_and_refuses_one_that_ignores_its_noise(fit):
    ensemble = fit(NOISY | {"loss.inflation": 1.2})
    assert fit(parent=ensemble).history[-1].loss == ensemble.history[0].loss
    with pytest.raises(WeatherZooError, match="mse cannot train the model's noise"):
        fit({"loss.name": "mse"}, ensemble)
    assert not fit({"loss.name": "mse", "model.noise": 0}, ensemble, adapt=True).noise_shape


@pytest.mark.parametrize("trained_with", [(), ("roll",), ("roll", "mirror")])
def test_members_turn_the_globe_only_as_the_parent_has_learnt(fit, trained_with):
    parent = fit({f"training.{name}": True for name in trained_with})
    for more in ({}, {"training.roll": True, "training.mirror": True}):
        assert fit(NOISY | more, parent, adapt=True).card.symmetries == trained_with


def test_the_inflation_is_the_parents_error_on_new_weather_over_that_on_old(fit):
    """The parent adds a constant to msl at each step, which suits its training period better."""
    drift = np.where(np.arange(30) < 16, 100, 40).cumsum()[:, None, None]
    data = DATA[[MSL]].copy(data={MSL: DATA[MSL].values / 100 + 1e5 + drift})
    parent = fit(PERIODS | {"data.valid": "2020-01-06/2020-01-08", "task.frames": 1}, data=data)
    with torch.no_grad():
        parent.network.recover_surface.weight.zero_()
        parent.network.recover_surface.bias.fill_(60 / parent.change_std[0])

    def relative_error(first, last):
        ahead, start = data[MSL].values[first + 4 : last + 1], data[MSL].values[first : last - 3]
        areas = parent.grid.area_weights()[:, None]
        ours, persistence = (((ahead - start - shift) ** 2 * areas).sum() for shift in (240, 0))
        return (ours / persistence) ** 0.5

    expected = relative_error(19, 29) / relative_error(0, 15)
    assert 1.2 < expected < 1.3
    ensemble = fit(NOISY, parent, data, adapt=True)
    assert ensemble.history[-1].loss["inflation"] == pytest.approx(expected, abs=0.011)
    assert fit(NOISY).history[-1].loss["inflation"] == 1


def test_a_measured_inflation_is_kept_for_resuming(fit, tmp_path, monkeypatch):
    monkeypatch.setattr(run_module, "measure_inflation", lambda *_: np.array([1.5, 1.25, 1]))
    parent, job = fit(), {"out": tmp_path / "run", "adapt": True, "resume": True}
    job["settings"] = NOISY | {"training.steps": 1}
    weatherzoo.train({}, DATA, start_from=parent, **job)
    monkeypatch.delattr(run_module, "measure_inflation")
    weatherzoo.train({}, DATA, start_from=parent, **job)
    written = yaml.safe_load((tmp_path / "run/config.yaml").read_text())
    assert written["loss"]["inflation"] == {"msl": 1.5, "t500": 1.25, "t850": 1}


def test_statistics_that_hold_the_test_days_are_refused(fit, tmp_path):
    for name, settings in {"all.nc": {}, "own.nc": PERIODS}.items():
        weatherzoo.statistics(TINY, DATA, out=tmp_path / name, settings=settings)
    with pytest.raises(WeatherZooError, match="hold weather that is not trained on"):
        fit(PERIODS | {"data.statistics": tmp_path / "all.nc"})
    assert not fit(PERIODS | {"data.statistics": tmp_path / "own.nc"}).history[0].statistics
    # Days that this run's data lacks are remembered, so that `score` can leave them out.
    early = DATA.sel(time=slice("2020-01-04"))
    settings = {"data.train": TRAIN, "data.valid": "2020-01-04T18/2020-01-04T18"}
    with pytest.raises(WeatherZooError, match="hold weather"):
        fit(settings | {"data.statistics": tmp_path / "all.nc"}, data=early)
    settings["data.valid"] = "2020-01-08/2020-01-08"
    data = DATA.drop_sel(time=DATA.time.sel(time=slice("2020-01-05", "2020-01-07T12")))
    model = fit(settings | {"data.statistics": tmp_path / "all.nc"}, data=data)
    assert "2020-01-01T00:00/2020-01-07T17:59" in model.history[0].periods


@pytest.mark.parametrize(
    "bounds", [{"msl": [870, 1090]}, {"msl": [870, None]}, {"t": [-90, 60]}, {"tcc": [0, 100]}]
)
def test_bounds_in_other_units_are_refused(fit, bounds):
    data = DATA.assign(tcc=(DATA.temperature[:, 1] / 4).drop_vars("level").assign_attrs(units="%"))
    with pytest.raises(WeatherZooError, match="Give the bounds in its units"):
        fit({"task.bounds": bounds}, data=data)


@pytest.mark.parametrize(("rate", "warns"), [(1e-3, True), (5e-6, False)])
def test_replay_asks_for_a_low_learning_rate(fit, caplog, rate, warns):
    fit({"replay.size": 2, "optimizer.learning_rate": rate}, fit({"training.steps": 0}))
    assert ("likely to make the model worse" in caplog.text) == warns


def test_a_relaxed_model_cannot_lose_its_mean_state(fit):
    parent = fit({"model.mean_state": True, "model.relax": True})
    with pytest.raises(WeatherZooError, match=r"model\.mean_state is false, but the checkpoint"):
        fit({"model.name": "pangu", "model.mean_state": False}, parent, adapt=True)


def test_a_new_model_never_forecasts_negative_humidity(fit):
    humidity = (DATA.temperature - DATA.temperature.mean(["latitude", "longitude"])).clip(0) / 1e4
    data = DATA.assign(specific_humidity=humidity.assign_attrs(units="kg kg-1"))
    lowest = [
        rollout(fit(settings, data=data), data, "2020-01-06", lead="24h").specific_humidity.min()
        for settings in ({}, {"task.bounds": {"q": [None, None]}})
    ]
    assert lowest[0] == 0 and lowest[1] < 0


def test_a_dry_map_that_packing_left_just_below_zero_is_accepted(fit):
    rain = (DATA[MSL] * 0 - 3e-7).assign_attrs(units="m")
    model = fit({"task.diagnostic": "tp"}, data=DATA.assign(total_precipitation_6hr=rain))
    assert model.task.diagnostic[0].bounds == (0, None)


def test_an_unknown_change_is_measured_for_every_channel_when_it_is_needed(fit):
    """An import has none. With its `std` in that place, a new variable outweighed all the rest."""
    imported = fit({"training.steps": 0, "task.upper": [], "model.residual": False} | PERIODS)
    imported.card = imported.card.model_copy(update={"has_change_std": False})
    imported.change_std.fill_(1)
    period = DATA.sel(time=slice("2020-01-04"))
    change = [period[MSL].diff("time").std(), period.temperature[:, 1].diff("time").std()]

    def tuned(settings, adapt=False):
        return fit(PERIODS | settings, imported, adapt=adapt).statistics.change_std

    assert tuned({}) is None
    np.testing.assert_allclose(tuned({"loss.scale_by_change": True}), change[:1], 1e-5)
    np.testing.assert_allclose(tuned({"task.upper": "t850"}, adapt=True), change, 1e-5)
