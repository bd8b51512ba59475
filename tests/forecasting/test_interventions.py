"""Increments, tendencies, nudging and hooks, against loops that are written by hand."""

import time

import numpy as np
import pytest
import torch
import xarray as xr

import weatherzoo
from tests.forecasting.fakes import (
    GLOBE,
    HOUR,
    MSL,
    START,
    STATISTICS,
    T2M,
    Fake,
    make_data,
    make_task,
)
from tests.forecasting.kinds import DATA as WITH_SEA
from tests.forecasting.kinds import LAND, SST, Forced, Rainy, every_kind
from weatherzoo import WeatherZooError, evaluate, iterate, rollout, score
from weatherzoo.domain.grid import Grid
from weatherzoo.forecasting.output import formats

DATA, LEAD = make_data(), "prediction_timedelta"
PATTERN = np.arange(40, dtype="f").reshape(5, 8) / 16
BOX = "45,315,0,45"  # across 0°
IN_BOX = np.isin(GLOBE.latitude, [45, 0])[:, None] & np.isin(GLOBE.longitude, [315, 0, 45])


def maps(values=PATTERN, name="t2m", grid=GLOBE, **attrs):
    return xr.Dataset({name: (("latitude", "longitude"), values, attrs)}, grid.coordinates())


def response(model=None, data=DATA, init=START, lead="12h", **options):
    model = model or Fake()
    return rollout(model, data, init, lead=lead, **options) - rollout(model, data, init, lead=lead)


@pytest.mark.parametrize("kind", ["increment", "tendency"])
def test_a_difference_takes_no_humidity_below_zero(kind):
    data = DATA[[T2M]].assign(q=xr.full_like(DATA.temperature, 0.002))
    data.q.values[..., 0, 0] = -1e-5  # As a published model may leave it.
    model = Fake(make_task(surface=[T2M], upper=["specific_humidity"]), gain=0)
    drying = maps(np.full((5, 8), -0.009, "f"), "q850")
    found = rollout(model, data, START, lead="6h", **{kind: drying}).specific_humidity[0, -1]
    assert (found.sel(level=850)[1:] == 0).all() and found[1, 0, 0] == np.float32(-1e-5)
    assert (found.sel(level=500)[1:] == np.float32(0.002)).all()


def test_zero_changes_no_bit():
    model, options = weatherzoo.load("sample-ensemble"), {"lead": "12h", "members": 2}
    zero = model.to_dataset(torch.zeros(2, *model.grid.shape))
    plain = rollout(model, "sample", **options)
    nothing = {"increment": zero, "tendency": zero, "intervene": lambda state, _: state}
    for name, field in rollout(model, "sample", **options, **nothing).items():
        assert field.values.tobytes() == plain[name].values.tobytes()


def test_a_tendency_and_an_increment_equal_a_loop_by_hand():
    model, init = weatherzoo.load("sample"), "2026-02-01"
    bump = torch.zeros(2, *model.grid.shape)
    bump[0, 10:20, 5:15] = 300
    state, time = model.inputs("sample", init)
    state = state - bump
    with torch.no_grad():
        for step in range(3):
            ahead = model(state, time + 6 * 3600 * step) + bump / 4
            state = torch.stack([state[:, 1], ahead], 1)
    options = {"increment": model.to_dataset(-bump), "tendency": model.to_dataset(bump)}
    found = rollout(model, "sample", init, lead="18h", **options)
    np.testing.assert_allclose(found[MSL][:, -1], ahead[:, 0], rtol=3e-7)


def test_each_model_of_a_hierarchy_adds_its_own_share():
    models = [Fake(make_task(6)), Fake(make_task(24))]
    found = response(models, lead="36h", tendency=maps())[T2M][0]
    np.testing.assert_allclose(found, np.arange(7)[:, None, None] / 4 * PATTERN, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "units", "scale"),
    [
        ("t2m", "degC", 1),
        ("2m_temperature", "degF", 5 / 9),
        ("t2m", "K/day", 1),
        ("t2m", "degC d-1", 1),
        ("t2m", "K h-1", 24),
        ("t2m", "K s**-1", 86_400),
        ("msl", "hPa per day", 100),
        ("msl", "Pa/s", 86_400),
        ("gh500", "", 9.80665),
        ("z500", "dam", 98.0665),
    ],
)
def test_units_are_those_of_a_difference(name, units, scale):
    found = response(lead="24h", tendency=maps(PATTERN / scale, name, units=units))
    total = found.isel({LEAD: -1, "time": 0}).to_array().sum(["variable", "level"])
    np.testing.assert_allclose(total / (1 if "500" in name else 2), PATTERN, atol=0.02)


AS_SAVED = {
    "south first": lambda one: one.isel(latitude=slice(None, None, -1)),
    "from the date line": lambda one: one.assign_coords(
        longitude=(one.longitude + 180) % 360 - 180
    ).sortby("longitude"),
    "short axes": lambda one: one.rename(latitude="lat", longitude="lon", level="plev").transpose(),
    "in pascals": lambda one: one.assign_coords(level=one.level * 100),
    "with a time": lambda one: one.expand_dims(time=[START - 99 * HOUR]),
    "one level": lambda one: one.sel(level=850),
    "more levels": lambda one: one.reindex(level=[500, 700, 850], fill_value=3),
    "in the name": lambda one: one.sel(level=850, drop=True).rename(t="t850"),
    "with bounds": lambda one: one.assign(lat_bnds=(("latitude", "bnds"), np.ones((5, 2)))),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_an_increment_as_users_save_it(tmp_path, form):
    warm = maps(name="t", units="°C") * xr.DataArray([0, 1], {"level": [500, 850]})
    AS_SAVED[form](warm).to_netcdf(path := tmp_path / "bump.nc")
    found = response(increment=path).isel(time=0)
    np.testing.assert_allclose(found.temperature.sel(level=850), [PATTERN] * 3, atol=1e-4)
    assert not found.temperature.sel(level=500).any() and not found[T2M].any()


def test_a_box_a_zonal_mean_and_another_grid():
    box = maps().isel(latitude=[1, 2], longitude=[7, 0, 1]).assign_coords(longitude=[-45, 0, 45])
    np.testing.assert_array_equal(response(increment=box)[T2M][0, 0], PATTERN * IN_BOX)
    zonal = maps().assign(t2m=("latitude", np.arange(5.0)))
    assert (response(increment=zonal)[T2M][0, 0] == zonal.t2m).all()
    other = maps(np.full((7, 12), 2.0), grid=Grid.globe(7, 12))
    np.testing.assert_allclose(response(increment=other, regrid=True)[T2M], 2, 1e-4)


def test_an_increment_goes_into_every_frame_or_each_into_its_own():
    model = Fake(make_task(frames=2), rule=lambda state, _: state[:, 0] + 0)
    both = response(model, init=START + 6 * HOUR, increment=maps())[T2M][0]
    np.testing.assert_array_equal(both, [PATTERN] * 3)
    each = maps() * xr.DataArray([2, 1], dims="frame")
    found = response(model, init=START + 6 * HOUR, increment=each)[T2M][0]
    np.testing.assert_array_equal(found, [PATTERN, 2 * PATTERN, PATTERN])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"increment": DATA.isel(time=0)[[MSL]]}, "too much for a change"),
        ({"increment": maps(PATTERN + 15, units="degC")}, "more like a temperature"),
        ({"increment": maps(PATTERN + 55_000, "z500")}, "too much for a change"),
        ({"increment": maps(name="t2n")}, "has no t2n"),
        ({"increment": maps(name="t700")}, "has no t700"),
        ({"increment": maps(name="t")}, "Give it a level"),
        ({"increment": maps(units="K/day")}, "cannot be converted"),
        ({"increment": maps().where(IN_BOX)}, "For no change, give 0"),
        ({"increment": maps().expand_dims(time=2)}, "2 maps along time"),
        ({"increment": maps(np.ones((7, 12)), grid=Grid.globe(7, 12))}, "regrid=True"),
        ({"tendency": "absent.nc"}, "tendency absent.nc cannot be used"),
        ({"nudge_time": "6h"}, "needs the box"),
        ({"nudge": "20,10,10,20"}, "holds no point"),
        ({"nudge": BOX, "lead": "72h"}, "The data lacks"),
        ({"intervene": lambda state, _: None}, "must return the state"),
        ({"intervene": lambda state, _: state[:, 0]}, r"not \(1, 5, 8\)"),
        ({"intervene": lambda state, _: state / 0}, "NaN or infinity at 2020-01-01T06"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(WeatherZooError, match=message):
        rollout(Fake(statistics=STATISTICS), DATA, START, **{"lead": "6h"} | options)


def test_what_the_model_never_reads_is_refused():
    with pytest.raises(WeatherZooError, match="never reads tp06"):
        rollout(Rainy(), DATA, START, lead="6h", increment=maps(PATTERN / 1e3, "tp06"))
    with pytest.raises(WeatherZooError, match="forcing of the model"):
        rollout(Forced(), WITH_SEA, START, lead="6h", increment=maps(name="sst"))


def test_a_difference_of_two_states_serves_whatever_the_kinds_of_variable():
    model = every_kind()
    state = model.inputs(WITH_SEA, START)[0]
    bump = model.to_dataset((state + 1) - state)  # NaN on land, in rain and on other levels
    torch.testing.assert_close(model.to_tensor(bump), (state + 1) - state, equal_nan=True)
    options = {"increment": bump, "intervene": lambda state, _: state.nan_to_num()}
    found = response(model, WITH_SEA, **options)[SST][0]
    assert (found[0].values[~LAND] == 1).all() and (found.isnull() == LAND).all()


def test_a_hook_sees_each_member_at_its_valid_time_and_keeps_its_own_tensor():
    model, seen = Fake(rule=lambda state, _: state[:, 0].add_(1)), []
    constant = model.to_tensor(maps(PATTERN + 1))

    def hook(state, time):
        seen.append((state.shape[0], time))
        return constant

    options = {"lead": "12h", "members": 2, "intervene": hook, "allow_unphysical": True}
    found = list(iterate(model, DATA, START + 6 * HOUR * np.arange(2), **options))
    assert [size for size, _ in seen] == [4, 4]
    np.testing.assert_array_equal(seen[1][1], START + HOUR * np.array([12, 12, 18, 18]))
    assert (found[-1][T2M] == PATTERN + 1).all() and not found[-1][MSL].any()
    assert "hook was called" in found[0].attrs["interventions"]


@pytest.mark.parametrize("hours", [None, 12])
def test_nudging_draws_the_box_to_the_data(hours):
    options = {"nudge": BOX, "nudge_time": hours and f"{hours}h"}
    found = rollout(Fake(gain=3), DATA, START, lead="18h", **options)
    kept, error = np.exp(-6 / hours) if hours else 0, 0
    for step in range(1, 4):
        error = kept * (error + 2)
        expected = DATA[T2M][step] + np.where(IN_BOX, error, 2 * step)
        np.testing.assert_allclose(found[T2M][0, step], expected, atol=1e-4)
    assert found.future_inputs == "the nudged box" and BOX in found.interventions


def test_nudged_cells_are_never_scored(tmp_path):
    options = {"lead": "6h", "nudge": BOX}
    rollout(Fake(gain=3), DATA, START, out=tmp_path / "f.nc", **options).close()
    for table in (score(tmp_path / "f.nc", DATA), evaluate(Fake(gain=3), DATA, START, **options)):
        np.testing.assert_allclose(table.query("lead_hours == 6").rmse, 2)
    stations = weatherzoo.point(DATA, [(45, 0), (20, 10), (0, 180)], variables="t2m")
    at_places = score(tmp_path / "f.nc", stations).query("lead_hours == 6")
    assert (at_places.observations.item(), at_places.rmse.item()) == (1, 2)
    figure = weatherzoo.plot_map(tmp_path / "f.nc", DATA, variable="t2m")
    assert "RMSE 2 " in figure.axes[2].get_title()
    with pytest.raises(WeatherZooError, match="was nudged"):
        score(tmp_path / "f.nc", DATA, area=BOX)


def test_only_an_unchanged_file_resumes(tmp_path):
    model = Fake()
    model.checkpoint = "model.safetensors sha256:1"
    options = {
        "lead": "6h",
        "out": tmp_path / "f.nc",
        "resume": True,
        "tendency": tmp_path / "t.nc",
    }
    maps().to_netcdf(tmp_path / "t.nc")
    with rollout(model, DATA, START, **options) as forecast:
        assert "tendency t.nc (t2m by up to 2.44 K)" in forecast.interventions
    rollout(model, DATA, START, **options).close()
    assert len(model.calls) == 1
    maps(2 * PATTERN).to_netcdf(tmp_path / "t.nc")
    with pytest.raises(WeatherZooError, match="differs in the boundary or interventions"):
        rollout(model, DATA, START, **options)
    with pytest.raises(WeatherZooError, match="intervene cannot resume"):
        rollout(model, DATA, START, **options, intervene=lambda state, _: state)
    with pytest.raises(WeatherZooError, match=r"t\.nc"):
        rollout(model, DATA, START, **options | {"out": tmp_path / "t.nc", "overwrite": True})


def test_no_netcdf_is_written_while_a_hook_runs(tmp_path, monkeypatch):
    """The hook may open a file, which would crash the library."""
    write, written, seen = formats._NetCDFFile._write, [], []

    def slowly(*arguments):
        time.sleep(0.01)
        written.append(write(*arguments))
        return written[-1]

    def hook(state, _):
        seen.append(len(written))
        return state

    monkeypatch.setattr(formats._NetCDFFile, "_write", slowly)
    rollout(Fake(), DATA, START, lead="12h", intervene=hook, out=tmp_path / "f.nc").close()
    assert seen == [4, 8]
