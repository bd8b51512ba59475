"""`evaluate` gives the rows of `score(rollout(...))`, however it is run."""

import json
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import weatherzoo
from tests.forecasting import kinds
from tests.forecasting.fakes import MSL, REGION, T2M, Fake, make_data
from tests.forecasting.killing import killing_script
from tests.forecasting.kinds import SST, Rainy, every_kind
from tests.tasks import task_of
from weatherzoo import WeatherZooError, evaluate, load, rollout, score
from weatherzoo.data.synthetic import synthetic_atmosphere
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, Task
from weatherzoo.domain.variables import long_name
from weatherzoo.forecasting import batches
from weatherzoo.runtime.output import receipt_of
from weatherzoo.scoring.tally import Tally

WINDS = tuple(map(long_name, "zqtuv"))
RAIN = "total_precipitation_6hr"
# Half of it is dry, so that members tie with the truth.
SHOWERS = np.random.default_rng(0).normal(0, 0.005, kinds.DATA[T2M].shape).clip(0).astype("f4")
DATA = kinds.DATA.assign({RAIN: (kinds.DATA[T2M].dims, SHOWERS, {"units": "m"})})
STARTS = {"init": "2020-01-01/2020-01-02T00/6h", "lead": "24h"}
ENSEMBLE = STARTS | {"members": 3}


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(batches, "MAX_BATCH", 2)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    every_kind().save(path := tmp_path_factory.mktemp("hindcasts") / "m.safetensors")
    return path


def assert_same(ours, theirs):
    if "rank_histogram" in theirs:
        histograms = (one.rank_histogram.dropna().tolist() for one in (ours, theirs))
        np.testing.assert_allclose(*histograms, atol=1e-12)
    rest = (one.drop(columns="rank_histogram", errors="ignore") for one in (ours, theirs))
    pd.testing.assert_frame_equal(*rest, rtol=1e-9, atol=1e-14)


def both_ways(model, data, forecasting, truth=None, **scoring):
    expected = score(
        rollout(model, data, **forecasting), data if truth is None else truth, **scoring
    )
    found = evaluate(model, data, **forecasting, **scoring, truth=() if truth is None else truth)
    if "forecast" in expected:  # the model has its file's name, and the forecast in memory a number
        expected["forecast"] = expected.forecast.replace("forecast 1", found.forecast[0])
    assert_same(found, expected)
    assert found.attrs == expected.attrs
    return found


@pytest.mark.parametrize(
    ("members", "scoring"),
    [
        (3, {"threshold": ["tp06>1mm", "t850<262"], "region": ["tropics", "90,300,0,50"]}),
        (None, {"by_init": True, "area": "50,270,-50,90", "levels": 500}),
    ],
)
def test_with_rain_a_mask_and_single_levels(model, members, scoring):
    table = both_ways(model, DATA, STARTS | {"members": members}, **scoring)
    assert table.variable.str.contains("precipitation").any() and table.rmse.notna().all()


def test_beside_a_climatology_and_a_forecast_with_other_steps(model):
    other = rollout(model, DATA, "2020-01-01T06/2020-01-02T00/6h", lead="24h", seed=1, members=3)
    other = other.isel(prediction_timedelta=[1, 3, 4]).copy(deep=True)
    other[T2M][1, 1] = np.nan  # a step that was never written
    usual = DATA.groupby("time.hour").mean()
    table = both_ways(
        model, DATA, ENSEMBLE, compare=other, climatology=usual, variables="t2m,sst,tp"
    )
    assert table.crps_difference.abs().max() > 0 and set(table.cases) == {3, 4}


def test_checkpoints_as_members_and_a_sum_over_each_interval():
    both_ways([Fake(gain=1), Fake(gain=3)], DATA, STARTS | {"members": 4, "perturbation": 0})
    table = both_ways([Rainy(6), Rainy(12)], DATA, STARTS | {"every": "12h"})
    assert "total_precipitation_12hr" in set(table.variable)
    table = both_ways(Rainy(), DATA, ENSEMBLE | {"lead": "36h"}, variables="tp24")
    assert table.lead_hours.tolist() == [24, 30, 36]
    uneven = STARTS | {"lead": "18h", "every": "12h"}  # which no sum can follow
    assert set(evaluate(Rainy(), DATA, **uneven, variables="t2m").lead_hours) == {0, 12, 18}


def test_derived_fields_and_their_thresholds():
    data = synthetic_atmosphere(9, 16, 6, (500, 850, 1000))
    task = task_of(
        6, ("10m_u_component_of_wind", "10m_v_component_of_wind"), WINDS, (500, 850, 1000)
    )
    wanted = {
        "variables": "ws10,vo850,r500,thickness,ivt",
        "threshold": "ws10>5",
        "area": "60,300,0,60",
    }
    fake = Fake(task, rule=lambda state, _: state[:, 0].roll(1, -1), grid=Grid.of(data))
    options = {"init": "2020-01-01/2020-01-01T12/6h", "lead": "12h"}
    table = evaluate(fake, data, **options, **wanted)
    expected = score(rollout(fake, data, **options), data, **wanted)
    ahead = table.lead_hours > 0  # NumPy and PyTorch round differently, so lead 0 is not exact
    pd.testing.assert_frame_equal(
        *(one[ahead].drop(columns="bias") for one in (table, expected)), atol=0
    )
    assert table.variable.nunique() == 5 and table.brier.max() > 0


def test_the_rim_is_left_out_and_the_future_is_named():
    table = both_ways(Fake(grid=REGION, gain=2), make_data(REGION), STARTS | {"boundary": True})
    assert set(table.future_inputs) == {"the rim"}
    assert table.rmse.tolist() == pytest.approx(table.lead_hours / 6)


def test_a_model_in_other_units_is_scored_in_era5s():
    task = Task(6, (Channel(MSL, units="hPa"),))
    table = both_ways(Fake(task), DATA, STARTS)
    assert table.bias.tolist() == pytest.approx(99 * table.lead_hours / 6, abs=0.01)


def test_persistence_holds_the_initial_state_where_the_truth_lacks_it(model):
    table = both_ways(
        model, DATA, ENSEMBLE, truth=DATA.isel(time=slice(1, None)), variables="sst,tp"
    )
    assert table.persistence_rmse[table.variable == SST].notna().all()


def test_a_forecast_with_nothing_to_score_is_not_made():
    table = evaluate(
        fake := Fake(), DATA, "2020-01-01/2020-01-03T00/6h", lead="6h", truth=DATA.isel(time=[1, 2])
    )
    assert sum(map(len, fake.calls)) == 4 and table.cases.max() == 2


def test_spectra(model):
    options = {"region": "global", "variables": "t2m,z500"}
    expected = weatherzoo.spectra(rollout(model, DATA, **ENSEMBLE), DATA, **options)
    assert_same(evaluate(model, DATA, **ENSEMBLE, **options, spectra=True), expected)


def test_what_is_kept_does_not_grow_with_the_initial_times(monkeypatch):
    sizes, merge = [], Tally.merge

    def noted(self, other):
        merge(self, other)
        sizes.append(len(self.to_bytes()))

    monkeypatch.setattr(Tally, "merge", noted)
    evaluate(Fake(), DATA, **STARTS)
    assert len(sizes) == 3 and len(set(sizes)) == 1


def saved(stop_after=None):
    def rule(state, _):
        if stop_after is not None and len(fake.calls) > stop_after:
            raise KeyboardInterrupt
        return state[:, 0] + 2

    fake = Fake(rule=rule)
    fake.checkpoint = "model.safetensors sha256:1"
    return fake


def test_resuming_repeats_nothing_and_refuses_any_change(tmp_path):
    options = STARTS | {"out": tmp_path / "s.csv", "by_init": True, "data": DATA}
    with pytest.raises(KeyboardInterrupt):
        evaluate(saved(stop_after=9), **options)
    with pytest.raises(WeatherZooError, match=r"Unfinished work.*resume=True"):
        evaluate(saved(), **options)
    later = DATA.copy(deep=True)
    later[T2M][5, 2, 2] += 0.01  # no forecast starts from it, and none that is finished ends there
    changes = {
        "the data's values": {"data": later},
        "the leads": {"lead": "18h"},
        "the regions": {"region": "tropics"},
        "the thresholds": {"threshold": "t2m>280"},
        "the variables": {"levels": 500},
        "the kind of scores": {"by_init": False},
    }
    for name, change in changes.items():
        with pytest.raises(WeatherZooError, match=f"differs in .*{name}"):
            evaluate(saved(), **options | change, resume=True)
    table = evaluate(fake := saved(), **options, resume=True)
    assert len(fake.calls) == 4 and {*tmp_path.iterdir()} == {
        options["out"],
        receipt_of(options["out"]),
    }
    assert_same(table, score(rollout(saved(), DATA, **STARTS), DATA, by_init=True))
    assert pd.read_csv(options["out"]).rmse.tolist() == pytest.approx(table.rmse, rel=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resume": True}, "needs a file"),
        ({"out": "s.nc"}, "must end in .csv"),
        ({"out": "s.csv", "resume": True}, "Save it first"),
        ({"variables": "q"}, "no variable 'q'"),
        ({"threshold": "msl<980"}, "beyond any weather"),
        ({"init": "2020-01-03"}, "none of the times"),
    ],
)
def test_a_mistake_is_refused_before_any_step(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(WeatherZooError, match=message):
        evaluate(fake := Fake(), DATA, **STARTS | options)
    assert not fake.calls and not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("era5.nc --model m", "needs --lead"),
        ("f.nc era5.nc --members 3 --resume", "Only --model takes --members, --resume."),
        ("f.nc", "Give a forecast and then the truth"),
    ],
)
def test_the_command_tells_its_two_forms_apart(cli, words, message):
    result = cli("score", *words.split())
    assert result.status == 2 and message in result.err


def test_two_processes_finish_a_killed_run_with_the_rows_of_a_file(model, tmp_path):
    DATA.to_netcdf(tmp_path / "data.nc")
    (tmp_path / "command.py").write_text(killing_script())
    words = [word for key, value in ENSEMBLE.items() for word in (f"--{key}", str(value))]
    words += ["--model", model, "--out", "s.csv", "--device", "cpu", "--json", "--resume"]

    def run(fatal, *launcher):
        command = [sys.executable, *launcher, "command.py", fatal, "score", "data.nc", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)

    assert run("10").returncode == -signal.SIGKILL
    result = run("0", "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2")
    assert result.returncode == 0, result.stderr
    assert "".join(sorted((tmp_path / "calls").read_text())) == "-" * 9 + "0" * 16 + "1" * 16
    expected = score(rollout(model, DATA, **ENSEMBLE), DATA)
    assert_same(pd.DataFrame(json.loads(result.stdout)), expected)
    assert len(pd.read_csv(tmp_path / "s.csv")) == len(expected)
    assert [*tmp_path.glob(".*")] == [receipt_of(tmp_path / "s.csv")]


@pytest.mark.parametrize("members", [None, 3])
def test_models_are_compared_as_their_forecasts_are(members):
    """The rivals have another step, and several checkpoints, so their batches differ."""
    rivals = [Rainy(12), [Rainy(), Rainy()]]
    options = STARTS | {"members": members}
    forecasts = [rollout(given, DATA, **options) for given in (Rainy(), *rivals)]
    scored = {"variables": "t2m,tp12"}
    found = evaluate(Rainy(), DATA, **options, **scored, compare=[*rivals, forecasts[0]])
    expected = score(forecasts[0], DATA, **scored, compare=[*forecasts[1:], forecasts[0].copy()])
    assert found.forecast.nunique() == 4
    assert_same(found, expected)


def test_compared_models_are_named_and_need_a_model_beside_them(model, tmp_path):
    every_kind().save(other := tmp_path / "other.safetensors")
    found = evaluate(model, DATA, **STARTS, variables="t2m", compare=other)
    assert found.forecast.unique().tolist() == ["m.safetensors", "other.safetensors"]
    loaded, stored = load(other), rollout(model, DATA, **STARTS)
    found = evaluate(loaded, DATA, **STARTS, variables="t2m", compare=stored)
    assert found.forecast.unique().tolist() == ["other.safetensors", "forecast 2"]
    found = evaluate(loaded, DATA, **STARTS, variables="t2m", compare=load(other))
    assert found.forecast.unique().tolist() == ["forecast 1", "forecast 2"]
    with pytest.raises(WeatherZooError, match="beside another"):
        score(rollout(model, DATA, lead="6h"), DATA, compare=other)


def test_a_requeued_job_keeps_its_picture_and_draws_one_that_is_missing(model, tmp_path):
    plot = tmp_path / "s.png"
    job = STARTS | {"out": tmp_path / "s.csv", "plot": plot, "variables": "t2m", "resume": True}
    plot.write_text("another job's")
    with pytest.raises(WeatherZooError, match="exists"):
        evaluate(model, DATA, **job)
    plot.unlink()
    evaluate(model, DATA, **job)
    drawn = plot.stat().st_mtime_ns
    evaluate(model, DATA, **job)
    assert plot.stat().st_mtime_ns == drawn
    plot.unlink()
    evaluate(model, DATA, **job)
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_a_finished_table_is_accepted_by_its_own_job_alone(model, tmp_path):
    out = tmp_path / "s.csv"
    job = STARTS | {"out": out, "by_init": True}
    first, written = evaluate(model, DATA, **job), out.stat().st_mtime_ns
    assert_same(evaluate(model, DATA, **job, resume=True), first)
    assert out.stat().st_mtime_ns == written
    with pytest.raises(WeatherZooError, match="differs in the data's values"):
        evaluate(model, DATA, **job, truth=DATA.assign({T2M: DATA[T2M] + 1}), resume=True)
    with pytest.raises(WeatherZooError, match="differs in the leads"):
        evaluate(model, DATA, **job | {"lead": "12h"}, resume=True)
    out.write_text("edited")
    with pytest.raises(WeatherZooError, match="does not record"):
        evaluate(model, DATA, **job, resume=True)
