"""Features tried together: tiny runs on synthetic weather, in which each pair of values meets.

To add a feature, give it a factor or a value in `FACTORS`. A value holds settings for `train` and
options for `rollout`. A promise that must always hold is one more test under `@cases()`.
"""

import random
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations, count, product
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from torch.optim.optimizer import register_optimizer_step_pre_hook

import weatherzoo
from tests.compiling import graphs  # noqa: F401
from weatherzoo.data.synthetic import synthetic_atmosphere
from weatherzoo.forecasting import batches


@dataclass
class Value:
    train: dict = field(default_factory=dict)
    rollout: dict = field(default_factory=dict)


PANGU = {"name": "pangu", "patch": [2, 2, 2], "depths": [1, 1, 1, 1], "heads": [1, 1, 1, 1]}
FENGWU = {"name": "fengwu", "patch": [2, 2], "depths": [1, 1, 1], "heads": [1, 1]}
SIZES = {"dim": 8, "window": [2, 2, 4], "mlp_ratio": 1, "drop_path": 0}
RELAXED = {"residual": True, "mean_state": True, "relax": True}
RELEASED = {"name": "fengwu-released", "dim": 4, "depths": [1], "heads": [1], "window": [2, 4]}
FUSER = {"fuser_dim": 8, "fuser_depths": [1, 0], "fuser_heads": 1}

DATA = synthetic_atmosphere(9, 16, 22, (500, 850), extra=["sst", "tp06"])
DRAIN = xr.Dataset({"msl": (-3 * np.cos(np.deg2rad(DATA.latitude))).assign_attrs(units="hPa")})
EXPERIMENT = {
    "tendency": DRAIN.broadcast_like(DATA.longitude),
    "nudge": "0,330,-25,30",
    "nudge_time": "12h",
}

# No two values have the same name.
FACTORS = {
    "model": {
        "pangu": Value({"model": PANGU | SIZES | RELAXED | {"merge_surface": True}}),
        "fengwu": Value({"model": FENGWU | SIZES | {"clock": ["day"]}, "task.frames": 2}),
        "released": Value({"model": RELEASED | FUSER | {"residual": True}}),
    },
    "kinds": {
        "plain": Value(),
        "forced": Value({"task.forcing": "tisr,sst,stl1"}),
        "rain": Value({"task.diagnostic": "tp,cp", "task.bounds": {"tp": [0, None]}}),
        "ocean": Value({"task.surface": "msl,sst,tcc,u10,v10", "task.upper": "t,z500"}),
    },
    "region": {
        "globe": Value(),
        "box": Value({"data.area": [70, -90, -50, 120]}, {"boundary": True}),
    },
    "adapting": {"fresh": Value(), "adapted": Value()},
    "weights": {"whole": Value(), "lora": Value({"training.lora.rank": 2})},
    "noise": {"quiet": Value(), "noisy": Value({"model.noise": 3, "loss.name": "crps"})},
    "validation": {
        "step": Value(),
        "lead": Value({"training.valid_lead": "24h", "training.keep": 1}),
    },
    "hierarchy": {"6h": Value(), "6h+12h": Value()},
    "members": {"single": Value(), "members": Value(rollout={"members": 3})},
    "experiment": {"free": Value(), "steered": Value(rollout=EXPERIMENT)},
    "format": {"nc": Value(), "zarr": Value(), "grib2": Value()},
    "files": {"one": Value(), "each": Value()},
    "resuming": {"unbroken": Value(), "resumed": Value()},
    "export": {"torch": Value(), "onnx": Value()},
}
NEVER_TOGETHER: list[set[str]] = []  # pairs of values that weatherzoo refuses

CONFIG = {
    "task": {"surface": "msl", "upper": "t"},
    "data": {"train": "2020-01-01/2020-01-03", "valid": "2020-01-04/2020-01-04"},
    "loss": {"name": "mse", "scale_by_change": True},
    "optimizer": {"learning_rate": 3e-3},
    "training": {"steps": 2, "batch_size": 1, "checkpoint_every": 1, "roll": True, "mirror": True},
}
# The first start's first steps are in the training period.
FORECASTS = {"init": ["2020-01-03T06", "2020-01-05T00", "2020-01-05T06"], "lead": "18h"}
LEAD = "prediction_timedelta"

DATA["cp06"] = (DATA.tp06 / 2).assign_attrs(units="m")
DATA["stl1"] = DATA["2m_temperature"]
DATA["tcc"] = (DATA["10m_v_component_of_wind"] / 40 + 0.5).clip(0, 1).assign_attrs(units="1")
OTHER_UNITS = {
    "mean_sea_level_pressure": (0.01, 0, "hPa"),
    "temperature": (1, -273.15, "degC"),
    "sst": (1, -273.15, "degC"),
    "stl1": (1.8, -459.67, "degF"),
    "tcc": (100, 0, "%"),
    "tp06": (1000, 0, "mm"),
    "cp06": (1000, 0, "kg m-2"),
}


def pairs_in(values):
    return set(map(frozenset, combinations(values, 2)))


def pairwise(seed):
    """Cases, each a value of every factor, until all pairs have met. The best of 30 tries wins."""
    chance, banned = random.Random(seed), set(map(frozenset, NEVER_TOGETHER))
    each = (product(one, other) for one, other in combinations(FACTORS.values(), 2))
    left = {frozenset(pair) for pairs in each for pair in pairs} - banned

    def attempt():
        case = chance.choice(sorted(map(sorted, left)))
        for values in chance.sample(list(FACTORS.values()), len(FACTORS)):
            if not values.keys() & case:
                allowed = [one for one in values if not pairs_in([*case, one]) & banned]
                case.append(max(allowed, key=lambda one: len(pairs_in([*case, one]) & left)))
        return case

    while left:
        best = max((attempt() for _ in range(30)), key=lambda case: len(pairs_in(case) & left))
        left -= pairs_in(best)
        yield {name: next(iter(values.keys() & best)) for name, values in FACTORS.items()}


def cost(cases):
    """In units of about a second. Tracing an export takes longer than all the rest of a case."""
    exported = [case["model"] for case in cases if case["export"] == "onnx"]
    return 3 * len(cases) + 6 * len(exported) + 8 * exported.count("fengwu")


CASES = min((list(pairwise(seed)) for seed in range(12)), key=cost)
CASES = {"-".join(case.values()): case for case in CASES}


class Interruption:
    """A hook that counts its calls, and presses Ctrl-C at one of them."""

    def __init__(self, at=None):
        self.at, self.calls = at, 0

    def __call__(self, *_):
        self.calls += 1
        if self.calls == self.at:
            raise KeyboardInterrupt


@contextmanager
def before_each_forecast_step(hook):
    forward = weatherzoo.Forecaster.forward
    with patch.object(weatherzoo.Forecaster, "forward", lambda *given: hook() or forward(*given)):
        yield


class Run:
    """One case: its models, and the forecast of the PyTorch models in memory."""

    def __init__(self, case, folder):
        self.case, self.folder, self.names = case, folder, count()
        chosen = [FACTORS[factor][value] for factor, value in case.items()]
        self.settings = {key: one for value in chosen for key, one in value.train.items()}
        self.options = FORECASTS | {
            key: one for value in chosen for key, one in value.rollout.items()
        }
        self.parent = None
        if case["adapting"] == "adapted":
            self.parent = self.train(FACTORS["model"][case["model"]].train)
        elif case["weights"] == "lora":
            self.parent = self.train(self.settings | {"training.lora": None})
        with register_optimizer_step_pre_hook(updates := Interruption()):
            self.models = [self.train(self.settings)]
        self.updates = updates.calls
        for step in case["hierarchy"].split("+")[1:]:
            settings = self.settings | {"task.step": step}
            self.models.append(self.train(settings, start_from=self.models[0], adapt=True))
        self.forecast = self.rollout(self.models, DATA)

    def train(self, settings, out=None, **options):
        out = out or self.folder / str(next(self.names))
        config = CONFIG
        if self.parent or options.get("start_from"):  # whose periods it must inherit
            config = {key: one for key, one in CONFIG.items() if key != "data"}
            options = {
                "start_from": self.parent,
                "adapt": self.case["adapting"] == "adapted",
            } | options
            if not options["adapt"]:
                del config["task"]
                settings = {
                    key: one for key, one in settings.items() if not key.startswith("task.")
                }
        weatherzoo.train(config, DATA, out=out, settings=settings, device="cpu", **options)
        return out

    def rollout(self, models, data, **options):
        return weatherzoo.rollout(models, data, **self.options | options, device="cpu")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Each case is trained when it is first asked for."""
    with patch.object(batches, "MAX_BATCH", 2):  # so that a rollout has several parts
        yield cache(lambda name: Run(CASES[name], tmp_path_factory.mktemp("case")))


@pytest.fixture
def run(runs, case):
    return runs(case)


def cases(*values):
    """Run a test on the cases that have all these values."""
    chosen = [name for name, case in CASES.items() if set(values) <= set(case.values())]
    return pytest.mark.parametrize("case", chosen)


def assert_close(actual, expected, share):
    """Within a share of each field's standard deviation, and NaN at the same points."""
    assert set(actual) == set(expected)
    for name, maps in expected.items():
        np.testing.assert_allclose(actual[name], maps, 0, share * float(maps.std()), err_msg=name)


def test_every_pair_of_values_meets():
    values = [value for one in FACTORS.values() for value in one]
    assert len(set(values)) == len(values)
    for one, other in combinations(FACTORS, 2):
        met = {(case[one], case[other]) for case in CASES.values()}
        wanted = product(FACTORS[one], FACTORS[other])
        assert met == {pair for pair in wanted if set(pair) not in NEVER_TOGETHER}


@cases()
def test_the_same_weather_in_other_units_gives_the_same_forecast(run):
    converted = {
        name: (DATA[name].astype(float) * scale + offset).assign_attrs(units=units)
        for name, (scale, offset, units) in OTHER_UNITS.items()
    }
    assert_close(run.rollout(run.models, DATA.assign(converted)), run.forecast, 1e-3)


@pytest.mark.usefixtures("graphs")
@cases("released", "noisy")
def test_compiling_changes_neither_the_training_nor_the_forecast(run):
    trained = run.train(run.settings | {"training.compile": True})
    models = [weatherzoo.load(model) for model in (trained, *run.models[1:])]
    assert_close(run.rollout(models, DATA, compile=True), run.forecast, 1e-3)
    assert all(model.compilation.compiled_calls for model in models)
    assert not any(model.compilation.eager_calls for model in models)


@cases()
def test_members_differ_and_each_step_changes_the_weather(run):
    pressure = run.forecast.mean_sea_level_pressure[..., 2:-2, 2:-2]
    assert np.isfinite(pressure).all() and pressure.diff(LEAD).any(pressure.dims[-2:]).all()
    assert pressure.sizes.get("number") == run.options.get("members")
    if "number" in pressure.dims:
        for maps in pressure[:, 1:].values.reshape(-1, *pressure.shape[2:]):
            assert len(np.unique(maps, axis=0)) == len(maps)


@cases()
def test_a_file_scores_as_the_forecast_in_memory_does_however_it_was_made(run):
    """It is written in the case's format, by its exported models, and with its interruption."""
    stem = "forecast" + "_{init}_{lead}" * (run.case["files"] == "each")
    models, out = list(run.models), run.folder / "written" / f"{stem}.{run.case['format']}"
    if run.case["export"] == "onnx":
        models[0] = run.folder / "model.onnx"
        weatherzoo.export(run.models[0], models[0])
    if resume := run.case["resuming"] == "resumed":
        with before_each_forecast_step(whole := Interruption()):
            unbroken = run.rollout(models, DATA)
        with before_each_forecast_step(Interruption(whole.calls)), pytest.raises(KeyboardInterrupt):
            run.rollout(models, DATA, out=out, resume=True)
    with before_each_forecast_step(rest := Interruption()):
        written = run.rollout(models, DATA, out=out, resume=resume).load()
    assert_close(written, run.forecast, 1e-3)
    if resume:
        assert rest.calls < whole.calls and written.attrs == unbroken.attrs
        assert_close(written, unbroken, 1e-4 * (out.suffix == ".grib2"))  # GRIB packs in 24 bits

    scored = out if out.exists() else out.parent, run.forecast
    tables = (weatherzoo.score(one, DATA).query("lead_hours > 0") for one in scored)
    ours, theirs = (one.sort_values(["variable", "level", "lead_hours"]) for one in tables)
    ours, theirs = (
        one.drop(columns=["bias", "rank_histogram"], errors="ignore").reset_index(drop=True)
        for one in (ours, theirs)
    )
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-3, atol=0)
    assert (ours.rmse > 0).all() and not ours.trained_on.any()
    assert (ours.cases == np.where(ours.lead_hours < 18, 2, 3)).all()


@cases()
def test_scores_without_a_file_are_those_of_the_forecast(run):
    scored = {"variables": "msl" + {"rain": ",tp", "ocean": ",sst"}.get(run.case["kinds"], "")}
    ours = weatherzoo.evaluate(run.models, DATA, **run.options, **scored, device="cpu")
    theirs = weatherzoo.score(run.forecast, DATA, **scored)
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-9, atol=0)


@cases()
def test_a_forecast_starts_at_the_truth_and_has_the_storms_of_its_first_member(run):
    start = run.forecast.isel(time=[-1])
    values = weatherzoo.point(start, (20, 10), truth=DATA).query("init == time")
    np.testing.assert_allclose(values.msl, values.msl_truth, 1e-6 + 1e-2 * ("number" in start.dims))
    first = start.isel(number=0, missing_dims="ignore").drop_vars("number", errors="ignore")
    tracks = weatherzoo.track(start, against=weatherzoo.track(first))
    tracks = tracks[tracks.number == 0] if "number" in tracks else tracks
    assert tracks.error_km.max() == 0 and not tracks.lost.any()


@cases("free")
def test_a_rollout_from_an_analysis_follows_it(run):
    init, options = FORECASTS["init"][1], {"boundary": "boundary" in run.options, "device": "cpu"}
    seen = weatherzoo.point(DATA, [(20, 10), (-10, 350)], variables="msl")
    options |= {"observations": seen.assign(msl=seen.msl + 50), "window": "12h", "iterations": 3}
    analyses = weatherzoo.assimilate(run.models[0], DATA, init, **options)
    *_, before, after, _ = analyses.fit.split()
    assert float(after) < float(before)
    forecast = weatherzoo.rollout(run.models[0], analyses, init, lead="6h", device="cpu").isel(
        time=0
    )
    inside = {"latitude": slice(1, -1), "longitude": slice(1, -1)}
    ours, theirs = forecast.isel({LEAD: 1} | inside), analyses.isel({"time": -2} | inside)
    assert_close(ours, theirs[list(ours)], 1e-3)
    assert "assimilated observations" in forecast.future_inputs and forecast.earlier_models
    assert weatherzoo.score(analyses, DATA, variables="msl").cases.sum() == analyses.sizes["time"]
    with pytest.raises(weatherzoo.WeatherZooError, match="`truth`"):
        weatherzoo.evaluate(run.models[0], analyses, init, lead="6h", device="cpu")


@cases("fengwu", "6h+12h")
def test_after_the_longer_step_a_model_of_two_frames_sees_its_own_tendency(run):
    frames, options = [], {"init": FORECASTS["init"][1], "members": None}
    short = weatherzoo.load(run.models[0])
    alone = run.rollout(short, DATA, **options).mean_sea_level_pressure[0].values
    short.register_forward_pre_hook(lambda _, given: frames.append(given[0].clone()))
    both = run.rollout([short, run.models[1]], DATA, **options).mean_sea_level_pressure[0].values
    older, newer = frames[-1][0, :, short.task.names.index("msl")].numpy()
    np.testing.assert_array_equal(newer, both[2])
    np.testing.assert_allclose(newer - older, alone[2] - alone[1], atol=0.05)
    assert abs(both[2] - alone[2]).max() > 1


@cases("each")
def test_a_shorter_rollout_replaces_all_the_files_of_a_longer_one(run):
    out = run.folder / "replaced" / f"{{init}}_{{lead}}.{run.case['format']}"
    options = {"init": FORECASTS["init"][1], "variables": "msl", "out": out}
    run.rollout(run.models, DATA, **options).close()
    run.rollout(run.models[0], DATA, **options, lead="6h", seed=1, overwrite=True).close()
    assert weatherzoo.score(out.parent, DATA).lead_hours.tolist() == [0, 6]


@cases()
def test_at_a_station_a_model_scores_as_its_forecast_does(run):
    """The station lies on a cell, so its errors are those of the grid there."""
    cell = run.forecast.isel(latitude=2, longitude=3)
    place = cell.latitude.item(), cell.longitude.item()
    stations = weatherzoo.point(DATA, place, variables="msl")
    found = weatherzoo.score(run.forecast, stations).iloc[-1]
    last = cell.mean_sea_level_pressure.isel({LEAD: -1})
    truth = stations.set_index("time").msl[(last.time + last[LEAD]).values].values
    assert found.bias == pytest.approx((last.astype(float).T - truth).mean().item(), abs=0.01)
    direct = weatherzoo.evaluate(run.models, DATA, truth=stations, **run.options, device="cpu")
    assert direct.bias.iloc[-1] == pytest.approx(found.bias, abs=0.05)


@cases("rain")
def test_a_long_table_of_early_and_repeated_reports_scores_as_a_clean_one(run):
    clean = weatherzoo.point(DATA, [(20, 10), (-10, 350)], variables="msl,tp06").drop(
        columns="init"
    )
    long = clean.melt(["time", "latitude", "longitude"], value_name="observation")
    long = pd.concat([long, long[::3]]).set_index("time").shift(-7, "min")
    ours, theirs = (weatherzoo.score(run.forecast, table) for table in (long, clean))
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-5)
    assert run.forecast.geopotential_at_surface.shape == run.forecast.land_sea_mask.shape


@cases("ocean")
def test_a_rollout_derives_a_field_from_its_own_states(run):
    written = run.rollout(run.models, DATA, variables="ws10")["10m_wind_speed"]
    winds = (run.forecast[f"10m_{name}_component_of_wind"] for name in "uv")
    np.testing.assert_allclose(written, np.hypot(*winds), 1e-4, 1e-4)


@cases("resumed")
def test_a_resumed_training_equals_an_unbroken_one(run):
    out = run.folder / "resumed"
    last = Interruption(run.updates)
    with register_optimizer_step_pre_hook(last), pytest.raises(KeyboardInterrupt):
        run.train(run.settings, out)
    with register_optimizer_step_pre_hook(rest := Interruption()):
        run.train(run.settings, out, resume=True)
    ours, theirs = (weatherzoo.load(folder) for folder in (out, run.models[0]))
    assert rest.calls == run.updates / 2 and ours.card == theirs.card
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)


@cases("zarr")
def test_a_dry_run_times_the_steps_and_every_channel_is_validated(run, capsys, monkeypatch):
    monkeypatch.setattr("weatherzoo.training.duration_estimate.TIMED_STEPS", 1)
    out = run.train(run.settings, dry_run=True)
    assert "Estimated duration" in capsys.readouterr().out and not out.exists()
    rows = (run.models[0] / "validation.csv").read_text().splitlines()
    last = [row.split(",")[1] for row in rows if row.startswith("2,")]
    assert last == weatherzoo.load(run.models[0]).task.names
