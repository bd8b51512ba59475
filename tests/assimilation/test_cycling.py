"""4D-Var on linear models, whose analyses the Kalman formula gives."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import weatherzoo
from tests.forecasting.fakes import HOUR, MSL, REGION, START, T2M, make_data
from tests.forecasting.kinds import DATA as WITH_SEA
from tests.forecasting.kinds import LAND, SST, every_kind
from weatherzoo import WeatherZooError, assimilate, rollout
from weatherzoo.assimilation.covariance import CovarianceRoot
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Task
from weatherzoo.forecaster.base import Forecaster, Statistics
from weatherzoo.forecasting.inputs import Inputs

GRID, KM = Grid.globe(7, 12), 3000
CELLS = 7 * 12
RANDOM = np.random.default_rng(0)
EXACT = {"length_scale": KM, "tolerance": 1e-4, "iterations": 200}


class Westerlies(Forecaster):
    """Moves all one column east in 6 h, and damps it towards `centre`."""

    statistics, checkpoint = None, "westerlies sha256:1"

    def __init__(self, task=None, centre=280.0, fatal=None):
        super().__init__()
        self.task, self.grid, self.fatal, self.times = (
            task or Task.of(6, ["t2m"]),
            GRID,
            fatal,
            set(),
        )
        self.centre = torch.tensor(centre).reshape(-1, 1, 1)
        self.statistics = Statistics(*np.broadcast_arrays(np.ravel(centre), 9.0, 1.0))

    def step(self, state, time, forcing, noise):
        self.times.add(hours := (time.item() - 1577836800) // 3600)
        if hours == self.fatal:
            raise KeyboardInterrupt
        return self.centre + 0.9 * (state[:, -1] - self.centre).roll(1, -1)


M = 0.9 * np.roll(np.eye(CELLS).reshape(CELLS, 7, 12), 1, -1).reshape(CELLS, CELLS).T


def data_of(maps, hours=(0,)):
    coords = {"time": START + HOUR * np.array(hours)} | GRID.coordinates()
    return xr.Dataset({T2M: (list(coords), 280 + np.reshape(maps, (-1, 7, 12)))}, coords)


FIRST_GUESS = RANDOM.normal(size=CELLS)
BACKGROUND = data_of(FIRST_GUESS)
HOURS = np.r_[0, 24, RANDOM.integers(1, 25, 38)]
TABLE = pd.DataFrame(
    {
        "time": START + HOUR * HOURS,
        "latitude": RANDOM.uniform(-90, 90, 40),
        "longitude": RANDOM.uniform(-180, 180, 40),
        "t2m": 280 + RANDOM.normal(size=40),
    }
)


def b_matrix(size):
    root = CovarianceRoot(Task.of(6, ["t2m"]), GRID, np.array([size]), KM, 24)
    half = torch.autograd.functional.jacobian(root, torch.zeros(root.shape), vectorize=True)
    return (half := half.reshape(CELLS, -1).double().numpy()) @ half.T


def h_matrix(table, since):
    """From the window's first state to the observations, by tent functions."""
    rows = []
    for hours, (_, one) in zip(since, table.iterrows(), strict=True):
        across = (1 - abs(np.array(GRID.latitude) - one.latitude) / 30).clip(0)
        along = (1 - abs((np.array(GRID.longitude) - one.longitude + 180) % 360 - 180) / 30).clip(0)
        shares = (1 - abs(np.arange(3) - hours / 6)).clip(0)
        moved = sum(share * np.linalg.matrix_power(M, n) for n, share in enumerate(shares))
        rows.append(np.outer(across, along).ravel() @ moved)
    return np.array(rows)


def kalman(background, b, h, observed, variances):
    gain = b @ h.T @ np.linalg.inv(h @ b @ h.T + np.diag(variances * np.ones(len(h))))
    return background + gain @ (observed - h @ background)


@pytest.mark.parametrize(
    ("options", "size", "error"),
    [({}, 2, 0.4), ({"error": {"t2m": "0.9 degF"}, "background_error": "t2m=1.5"}, 1.5, 0.5)],
)
def test_each_cycle_equals_the_kalman_formula(options, size, error):
    found = assimilate(
        Westerlies(), BACKGROUND, observations=TABLE, window="12h", cycles=2, **EXACT | options
    )
    b, early, late = b_matrix(size), HOURS <= 12, HOURS > 12
    h = h_matrix(TABLE[early], HOURS[early]), h_matrix(TABLE[late], HOURS[late] - 12)
    first = kalman(FIRST_GUESS, b, h[0], TABLE.t2m[early] - 280, error**2)
    second = kalman(M @ M @ first, b, h[1], TABLE.t2m[late] - 280, error**2)
    expected = data_of(
        [first, M @ first, M @ M @ first, M @ second, M @ M @ second], range(0, 25, 6)
    )
    assert abs(first - FIRST_GUESS).max() > 1
    xr.testing.assert_allclose(found, expected, rtol=0, atol=0.01)

    def rms(*starts):
        fitted = np.r_[h[0] @ starts[0], h[1] @ starts[1]]
        return np.sqrt(np.mean((fitted + 280 - np.r_[TABLE.t2m[early], TABLE.t2m[late]]) ** 2))

    _, used, rejected, *fit, units = found.fit.splitlines()[1].split()
    assert (used, rejected, units) == ("40", "0", "K")
    np.testing.assert_allclose(
        np.float64(fit), [rms(FIRST_GUESS, M @ M @ first), rms(first, second)], 3e-3
    )


def test_a_known_outcome_in_a_box_equals_the_kalman_formula():
    outcome = RANDOM.normal(size=CELLS)
    options = {
        "window": "12h",
        "area": "60,330,30,30",
        "background_error": "t2m=4",
        "error": "t2m=0.3",
    }
    found = assimilate(
        Westerlies(), BACKGROUND, observations=data_of(outcome, [12]), **options | EXACT
    )
    cells = [12 * row + column for row in (1, 2) for column in (11, 0, 1)]
    bands = -np.diff(np.sin(np.deg2rad([75, 45, 15]))).repeat(3)
    worth = 6371**2 * bands * np.pi / 6 / (2 * np.pi * KM**2) * 12 / 24
    expected = kalman(FIRST_GUESS, b_matrix(4), (M @ M)[cells], outcome[cells], 0.09 / worth)
    np.testing.assert_allclose(found[T2M][0].values.ravel() - 280, expected, atol=0.01)


def test_an_outcome_out_of_reach_leaves_the_start_plausible():
    options = {"observations": data_of(FIRST_GUESS + 30, [6]), "window": "6h", "error": "t2m=0.1"}
    found = assimilate(Westerlies(), BACKGROUND, **options)
    assert 0.9 < abs(found - BACKGROUND)[T2M].max() < 2.5 * 0.4 + 1e-4


def test_derived_fields_and_other_levels_are_fitted():
    task, centre = Task.of(6, ["u10", "v10"], ["t"], [500, 850]), [3.0, 4, 250, 280]
    model = Westerlies(task, centre)
    calm = model.to_dataset(model.centre.expand(-1, 7, 12)).expand_dims(time=[START])
    hpa = np.sqrt(500 * 850)
    table = TABLE[:1].drop(columns="t2m").assign(ws10=7, **{f"t{hpa:.3f}": 266})
    options = {"window": "6h", "error": "ws10=0.01,t=0.01"}
    found = assimilate(
        model, calm, observations=table.assign(latitude=30, longitude=60), **options | EXACT
    )
    there = found.sel(latitude=30, longitude=60, time=START)
    np.testing.assert_allclose([there[name] for name in task.surface], [4.2, 5.6], atol=0.02)
    np.testing.assert_allclose(there.temperature, [251, 281], atol=0.02)


def test_gross_errors_are_counted_and_change_nothing():
    gross = TABLE[:2].assign(t2m=[310, 15], latitude=5)
    found, clean = (
        assimilate(Westerlies(), BACKGROUND, observations=table, **EXACT)
        for table in (pd.concat([TABLE, gross]), TABLE)
    )
    assert found.fit.splitlines()[1].split()[1:3] == ["40", "2"]
    xr.testing.assert_allclose(found, clean, rtol=0, atol=1e-3)


def test_a_poor_background_does_not_reject_good_observations():
    found = assimilate(Westerlies(), data_of(20 * FIRST_GUESS), observations=TABLE, iterations=1)
    assert found.fit.splitlines()[1].split()[1:3] == ["40", "0"]


def test_an_error_that_all_the_values_share_is_rejected(caplog):
    found = assimilate(Westerlies(), BACKGROUND, observations=TABLE.assign(t2m=TABLE.t2m + 30))
    assert found.fit.splitlines()[1].split()[1:3] == ["0", "40"]
    assert "Most values of t2m are rejected" in caplog.text


def test_a_repeated_report_weighs_no_more():
    once, thrice = (
        assimilate(Westerlies(), BACKGROUND, observations=table, iterations=3)
        for table in (TABLE, pd.concat([TABLE, TABLE[:9], TABLE[:9]]))
    )
    xr.testing.assert_allclose(once, thrice, rtol=0, atol=1e-4)


def test_a_long_step_takes_only_what_lies_near_its_ends(caplog):
    daily = Westerlies(Task.of(24, ["t2m"]))
    found = assimilate(daily, BACKGROUND, observations=TABLE, iterations=1)
    assert found.fit.splitlines()[1].split()[1] == str(np.isin(HOURS, [0, 1, 23, 24]).sum())
    assert "between the model's steps of 24 h" in caplog.text


def test_temperature_is_assimilated_at_the_height_of_the_models_ground():
    flat = BACKGROUND.assign(z_surface=xr.zeros_like(BACKGROUND[T2M][0].drop_vars("time")))
    on_hills = TABLE.assign(elevation=1000, t2m=TABLE.t2m - 6.5)
    expected, found = (
        assimilate(Westerlies(), flat, observations=table, iterations=3)
        for table in (TABLE, on_hills)
    )
    xr.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)


def test_a_row_between_levels_is_linear_in_the_logarithm_of_pressure():
    model = Westerlies(Task.of(6, [], ["t"], [400, 900]), centre=[250.0, 280.0])
    levels = xr.DataArray([-30.0, 0], {"level": [400, 900]})
    data = (data_of(0 * FIRST_GUESS)[T2M] + levels).to_dataset(name="t")
    # 600 hPa lies halfway in the logarithm, and 1000 hPa beyond the model's levels.
    rows = TABLE[:3].drop(columns="t2m").assign(pressure=[600, 900, 1000], t=[265, 280, 290])
    found = assimilate(model, data, observations=rows, iterations=3)
    assert sum(int(line.split()[1]) for line in found.fit.splitlines()[1:]) == 2
    assert float(abs(found.temperature - (280 + levels)).max()) < 1e-3


def test_it_says_what_has_not_converged_and_what_had_no_observations(caplog):
    found = assimilate(Westerlies(), BACKGROUND, observations=TABLE, cycles=2, iterations=2)
    assert found.converged == "1 of 2 windows"
    assert "2020-01-01T00:00 has not converged" in caplog.text
    assert "2020-01-02T00:00 has no observations" in caplog.text


def test_masks_rain_and_forcings(tmp_path):
    model = every_kind()
    table = pd.DataFrame({"latitude": [40, 45], "longitude": [50, 45], "sst": 284.0, "tp06": 1e-3})
    table = table.assign(time=START + HOUR * np.array([0, 6]))  # the second is on land
    options = {"observations": table, "window": "6h", "iterations": 5, "out": tmp_path / "a.zarr"}
    found = assimilate(model, WITH_SEA, START, **options)
    rows = [line.split() for line in found.fit.splitlines()[1:]]
    assert [row[:3] for row in rows] == [["sst", "1", "0"], ["tp06", "1", "0"]]
    assert float(rows[0][4]) < float(rows[0][3]) / 2 and (found[SST].isnull() == LAND).all()
    again = rollout(model, tmp_path / "a.zarr", START, lead="6h")
    np.testing.assert_allclose(again[SST][0], found[SST], rtol=1e-6)


def test_a_forecast_knows_if_its_analysis_has_seen_the_future(tmp_path):
    options = {"observations": TABLE, "window": "12h", "cycles": 2, "iterations": 1}
    found = assimilate(Westerlies(), BACKGROUND, **options, out=tmp_path / "a.nc")
    for data in (tmp_path / "a.nc", weatherzoo.open_era5(found)):
        made = (rollout(Westerlies(), data, START + n * HOUR, lead="6h") for n in range(0, 25, 6))
        assert ["future_inputs" in one.attrs for one in made] == [True, True, False, True, False]
    with pytest.raises(WeatherZooError, match=r"a\.nc"):  # never the background in its place
        rollout(Westerlies(), [tmp_path / "a.nc", BACKGROUND], START, lead="6h")


def test_cycles_resume_to_the_same_values_unless_the_job_has_changed(tmp_path):
    options = {"observations": TABLE, "window": "6h", "cycles": 4, "iterations": 5}
    to_file = options | {"out": tmp_path / "a.nc", "resume": True}
    with pytest.raises(KeyboardInterrupt):
        assimilate(Westerlies(fatal=12), BACKGROUND, **to_file)
    changes = {"observations": TABLE[1:], "error": "t2m=1", "iterations": 6}
    for name, value in changes.items():
        with pytest.raises(WeatherZooError, match=f"differs in the {name}"):
            assimilate(Westerlies(), BACKGROUND, **to_file | {name: value})
    with pytest.raises(WeatherZooError, match="differs in the background"):
        assimilate(Westerlies(), BACKGROUND + 1, **to_file)
    for expected in ({0, 12, 18}, set()):  # one step from the start gives the usual changes
        with assimilate(model := Westerlies(), BACKGROUND, **to_file) as found:
            xr.testing.assert_identical(found, assimilate(Westerlies(), BACKGROUND, **options))
        assert model.times == expected
    assert [path.name for path in tmp_path.iterdir()] == ["a.nc"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": "9h", "cycles": 2}, "multiple of the step"),
        ({"cycles": 0, "length_scale": 5}, "cycles.*length_scale"),
        ({"error": {"msl": 100}}, "names 'msl', but takes only t2m"),
        ({"error": "t2m=0"}, "above 0 in K"),
        ({"error": "t2m=1hPa"}, "above 0 in K"),
        ({"variables": "msl"}, "share only t2m"),
        ({"observations": TABLE.assign(t2m=TABLE.t2m - 273)}, "state the units"),
        ({"observations": TABLE.assign(time=START - HOUR)}, "has nothing on the grid"),
        ({"observations": BACKGROUND}, "none of the steps' ends"),
        ({"observations": [TABLE, BACKGROUND]}, "one table"),
        ({"resume": True}, "needs a file"),
        ({"out": "a.grib2"}, "must end in"),
    ],
)
def test_refusals_come_before_any_step(options, message):
    with pytest.raises(WeatherZooError, match=message):
        assimilate(model := Westerlies(), BACKGROUND, **{"observations": TABLE} | options)
    assert not model.times


def test_the_command_on_real_weather(cli, tmp_path):
    places = [(50, 359), (-89, 20), (40, 200)]
    seen = weatherzoo.point("sample", places, variables="msl")
    seen.assign(msl=seen.msl + 500).to_csv(table := tmp_path / "obs.csv", index=False)
    options = "--model sample --init 2026-02-01 --window 6h --iterations 4 --error msl=1hPa"
    result = cli(
        "assimilate",
        "sample",
        *options.split(),
        "--observations",
        table,
        "--out",
        tmp_path / "a.nc",
    )
    assert result.status == 0, result.err
    _, used, _, before, after, _ = result.out.splitlines()[1].split()
    assert used == "6" and float(after) < float(before) / 3
    with xr.open_dataset(tmp_path / "a.nc") as found:
        assert str(found.time.values[0]).startswith("2026-01-31T18") and found[MSL].shape == (
            3,
            73,
            144,
        )


def test_the_rim_is_not_read_again_at_each_iteration(monkeypatch):
    model, data = Westerlies(), make_data(REGION)
    model.grid = REGION
    table = TABLE[:8].assign(latitude=np.linspace(53, 57, 8), longitude=np.linspace(-2, 3, 8))
    reads, read_rim = [], Inputs.read_rim
    monkeypatch.setattr(Inputs, "read_rim", lambda *given: reads.append(1) or read_rim(*given))
    counts = []
    for iterations in (1, 6):
        options = {"boundary": True, "length_scale": 100, "iterations": iterations, "tolerance": 0}
        assimilate(model, data, START, observations=table, **options)
        counts.append(len(reads))
        reads.clear()
    assert counts[0] == counts[1] >= 4
