"""Derived fields by name, in each command."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import weatherzoo
from tests.forecasting.fakes import HOUR, START, Fake, make_data
from tests.scoring.cases import LEAD, a_year_earlier, perfect
from weatherzoo import WeatherZooError, climatology, point, rollout, score
from weatherzoo.domain.task import Task

G, RANDOM = 9.80665, np.random.default_rng(0)
LEVELS = [300.0, 500, 850, 1000]
FLAT = make_data(steps=5).mean_sea_level_pressure * 0
DEEP = FLAT.expand_dims(level=LEVELS, axis=1)
DATA = xr.Dataset(
    {name: FLAT + RANDOM.normal(0, 8, FLAT.shape) for name in ("u10", "v10")}
    | {name: DEEP + RANDOM.normal(0, 8, DEEP.shape) for name in "uv"}
    | {"q": DEEP + RANDOM.uniform(0, 0.01, DEEP.shape)}
    | {"z": DEEP + 7e4 * np.log(1000 / DEEP.level) + RANDOM.normal(0, 99, DEEP.shape)}
).astype("float32")
FEWER = DATA.sel(level=LEVELS[1:])
MODEL = Fake(Task.of(6, ["u10", "v10"], "zquv", LEVELS[1:]), gain=0)
NAMES = "ws10,ws850,vo850,d500,thickness,tcwv,ivt"


def total(field):
    return field.integrate("level") * 100 / G


def by_hand(data):
    return {
        "ws10": np.hypot(data.u10, data.v10),
        "ws850": np.hypot(data.u, data.v).sel(level=850),
        "thickness": (data.z.sel(level=500) - data.z.sel(level=1000)) / G,
        "tcwv": total(data.q),
        "ivt": np.hypot(total(data.q * data.u), total(data.q * data.v)),
    }


def test_an_ensembles_fields_are_derived_for_each_member():
    exact = perfect(DATA, 2)
    opposed = exact.assign({name: -exact[name] for name in ("u10", "v10", "u", "v")})
    ensemble = xr.concat([exact, opposed], "number").assign_coords(number=[0, 1])
    table = point(ensemble, (45, 90), variables=NAMES)
    for name, field in by_hand(ensemble).items():
        expected = field.sel(latitude=45, longitude=90).transpose("time", "number", LEAD)
        np.testing.assert_allclose(table[name], expected.values.ravel(), 1e-5)
    # The mean wind is calm, but each member has the true speed.
    found = score(ensemble, DATA, threshold="ws10>20knots")
    speed = found[found.variable == "10m_wind_speed"]
    assert len(speed) == 3 and (speed.rmse == 0).all() and speed.frequency.between(0.2, 0.7).all()


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_a_rollout_writes_them_and_is_scored_over_its_own_levels(tmp_path, suffix):
    options = {"lead": "6h", "variables": NAMES, "area": "50,40,-50,140"}
    with rollout(MODEL, DATA, START, out=(path := tmp_path / f"f{suffix}"), **options) as forecast:
        assert len(forecast) == 7 and forecast.wind_speed.sel(level=500).isnull().all()
    table = point(path, (45, 90))
    for name, field in by_hand(FEWER.isel(time=0)).items():
        np.testing.assert_allclose(table[name], field.sel(latitude=45, longitude=90), 1e-5)
    found = score(path, DATA.assign(tcwv=FLAT + 9, vo=DEEP)).query("lead_hours == 0")
    later = score(path, DATA).query("lead_hours == 6")
    assert len(found) == 7 and (found.rmse.values < 1e-5 * later.rmse.values).all()


def test_a_model_with_relative_humidity_or_other_units_gives_the_same():
    dry = FEWER.assign(t=FEWER.q * 0 + 290)
    table = Task.of(6, [], "rtuv", LEVELS[1:]).channels
    table = [replace(one, units="knots") if str(one)[0] == "u" else one for one in table]
    model = Fake(Task(6, tuple(table)), gain=0)
    expected = by_hand(FEWER.isel(time=0))["ivt"].sel(latitude=45, longitude=90)
    for variables in ("ivt", None):
        forecast = rollout(model, dry, START, lead="6h", variables=variables)
        np.testing.assert_allclose(point(forecast, (45, 90), variables="ivt").ivt, expected, 1e-4)


def test_totals_over_other_levels_are_never_compared():
    with pytest.raises(WeatherZooError, match=r"over 500, 850, 1000 hPa is not .* over 300, 500"):
        score(perfect(DATA), FEWER, variables="tcwv")
    with pytest.raises(WeatherZooError, match="is not the forecast's whole column"):
        score(perfect(xr.Dataset({"tcwv": FLAT})), DATA)
    with pytest.raises(WeatherZooError, match="total_column_water_vapour"):
        rollout(Fake(Task.of(6, ["tcwv"])), DATA, START, lead="6h")


def test_a_climatology_is_the_mean_of_the_speed_and_not_the_speed_of_the_mean():
    earlier = a_year_earlier(DATA)
    usual = climatology(earlier, variables="ws10,ivt")
    expected = by_hand(DATA)["ws10"].isel(time=[0, 4]).mean("time")
    np.testing.assert_allclose(usual["10m_wind_speed"].sel(hour=0), expected, 1e-5)
    found = score(perfect(DATA), DATA, variables="ws10,ivt", climatology=usual, by_init=True)
    at_midnight = (found.init + found.lead_hours * HOUR).dt.hour == 0
    assert ((found.climatology_rmse > 1e-3) == at_midnight).all()  # other hours have one time
    with pytest.raises(WeatherZooError, match="with ws10 among its"):
        score(perfect(DATA), DATA, variables="ws10", climatology=climatology(earlier))
    with pytest.raises(WeatherZooError, match="is not the forecast's total over 500"):
        score(perfect(FEWER), DATA, variables="ivt", climatology=usual)


def test_a_table_of_speeds_and_a_model_without_a_file_need_no_names():
    table = point(DATA, [(45, 90), (20, 20)], variables="ws10,ivt")
    found = score(perfect(DATA), table)
    assert found.variable.nunique() == 2 and found.rmse.max() < 1e-4
    found = weatherzoo.evaluate(MODEL, DATA, START, lead="6h", variables="tcwv")
    change = by_hand(FEWER)["tcwv"].diff("time")[0]
    assert found.rmse.iloc[0] < 1e-4
    assert found.rmse.iloc[1] == pytest.approx(found.persistence_rmse.iloc[1], 1e-5)
    assert abs(change).min() < found.rmse.iloc[1] < abs(change).max()


def test_what_cannot_be_derived_is_refused_with_its_ingredients():
    with pytest.raises(WeatherZooError, match="thickness is derived from z at 500 and 1000 hPa"):
        rollout(Fake(), make_data(), lead="6h", variables="thickness")
    with pytest.raises(WeatherZooError, match="ws10 is derived from u10, v10"):
        point(make_data(), (0, 0), variables="ws10")
    with pytest.raises(WeatherZooError, match="no deviation of the derived ws10"):
        rollout(MODEL, DATA, lead="6h", variables="ws10", deviation=True)
