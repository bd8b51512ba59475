"""Other people's forecasts. Each layout holds the truth plus 1 for every 6 h of lead."""

import shutil
import subprocess

import numpy as np
import pytest
import xarray as xr

from tests.data.weather import MSL, T2M, save, weather, write_grib
from tests.forecasting.fakes import Fake
from tests.tasks import task_of
from weatherzoo import WeatherZooError, open_era5, point, rollout, score
from weatherzoo.data.forecasts.opening import open_series
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.times import LEAD

Z = "geopotential"
TRUTH = weather(8, levels=(100, 500))[[MSL, T2M, Z]]
STARTS, LEADS = TRUTH.time.values[[2, 3]], np.array([0, 6, 12], "m8[h]").astype("m8[ns]")
VALID = xr.DataArray(STARTS[:, None] + LEADS, dims=("start", LEAD))
OURS = TRUTH.sel(time=VALID).drop_vars("time").rename(start="time")
OURS = (OURS + xr.DataArray([0, 1, 2], dims=LEAD)).assign_coords({"time": STARTS, LEAD: LEADS})
OURS = OURS.drop_attrs()


def along_valid_time(run, leads=slice(None)):
    one = OURS.isel({"time": run, LEAD: leads}).drop_vars("time").rename({LEAD: "time"})
    return one.assign_coords(time=STARTS[run] + LEADS[leads])


def earth2studio(ensemble=False):
    maps = {"msl": OURS[MSL], "t2m": OURS[T2M]}
    maps |= {f"z{level}": OURS[Z].sel(level=level, drop=True) for level in (100, 500)}
    data = xr.Dataset(maps).rename({LEAD: "lead_time", "latitude": "lat", "longitude": "lon"})
    return data.expand_dims(ensemble=[0, 1]) if ensemble else data


def graphcast():
    data = OURS.rename({"time": "batch", LEAD: "time"}).drop_vars("batch").isel(time=[1, 2])
    data = data.assign_coords(datetime=(("batch", "time"), VALID.values[:, 1:]))
    return data.rename(latitude="lat", longitude="lon").sortby("lat")


def noaa(folder):
    for run, start in enumerate(STARTS):
        data = along_valid_time(run).rename({MSL: "msl", T2M: "t2", Z: "z"})
        data.attrs["initialization_time"] = str(start.astype("M8[s]"))
        save(data.isel(level=[1, 0]), folder / f"{run}.nc")
    return folder


def grib(folder, name="{step}.grib", edition=2):
    for run, step in np.ndindex(2, 3):
        path = folder / name.format(step=step)
        write_grib(along_valid_time(run, [step]), path, edition, 6 * step, bitsPerValue=24)
    return folder / name.format(step="*")


def by_valid_time():
    runs = [OURS.isel({LEAD: [at]}).assign_coords(time=VALID.values[:, at]) for at in range(3)]
    return [one.rename(time="valid_time") for one in runs]


LAYOUTS = {
    "WeatherBench-X": lambda _: OURS.rename({"time": "init_time", LEAD: "lead_time"}),
    "leads first and unsorted": lambda _: OURS.isel({LEAD: [2, 0, 1]}).transpose(LEAD, ...),
    "cfgrib": lambda _: OURS.rename({LEAD: "step"}).assign_coords(
        valid_time=(("time", "step"), VALID.values)
    ),
    "a stale valid time": lambda _: OURS.assign_coords(valid_time=("time", STARTS)),
    "by valid time": lambda _: by_valid_time(),
    "CF": lambda _: [
        along_valid_time(run).assign_coords(forecast_reference_time=STARTS[run]) for run in (0, 1)
    ],
    "Earth2Studio": lambda path: save(earth2studio(), path / "f.zarr"),
    "Earth2Studio's members": lambda path: save(earth2studio(True), path / "f.nc"),
    "Earth2Studio in Zarr 3.0": lambda _: earth2studio().assign_coords(
        time=STARTS.view("i8"), lead_time=LEADS.view("i8")
    ),
    "GraphCast": lambda path: save(graphcast(), path / "f.nc"),
    "GenCast": lambda _: graphcast().expand_dims(sample=[0, 1]),
    "GraphCast with a start added": lambda _: [
        graphcast().drop_vars("datetime").isel(batch=[run]).assign_coords(init_time=STARTS[run])
        for run in (0, 1)
    ],
    "NOAA": noaa,
    "GRIB 1": lambda path: grib(path, "f.grib", 1),
    "GRIB for each step": grib,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_lead_is_scored_against_its_own_valid_time(tmp_path, layout):
    table = score(LAYOUTS[layout](tmp_path), TRUTH)
    assert set(table.variable) == {MSL, T2M, Z} and set(table.level.dropna()) == {100, 500}
    assert {6, 12} <= set(table.lead_hours) and (table.cases == 2).all()
    np.testing.assert_allclose(table.bias, table.lead_hours / 6, atol=0.02)
    assert ("crps" in table) == (layout in ("GenCast", "Earth2Studio's members"))


@pytest.mark.parametrize(
    ("forecast", "cause"),
    [
        (graphcast().drop_vars("datetime"), "has leads, but no initial time"),
        (OURS.assign_coords(time=OURS.time.assign_attrs(standard_name="time")), "valid time"),
        (TRUTH + 1, "is not a forecast"),
        ([OURS, OURS + 5], "disagree"),
    ],
)
def test_a_forecast_whose_times_are_unclear_is_refused(forecast, cause):
    with pytest.raises(WeatherZooError, match=cause):
        score(forecast, TRUTH)


def test_a_forecasts_members_may_differ_in_only_some_fields():
    spread = xr.DataArray([-1.0, 1], {"number": [1, 2]})
    table = score(OURS.assign({T2M: OURS[T2M] + spread}), TRUTH)
    np.testing.assert_allclose(table.bias, table.lead_hours / 6, atol=0.02)
    assert list(table.spread > 0) == list(table.variable == T2M)


def test_forecasts_of_different_lengths_are_scored_where_they_have_steps(caplog):
    table = score([OURS.isel(time=[0]), OURS.isel({"time": [1], LEAD: [0, 1]})], TRUTH)
    assert table.query("variable == @MSL").cases.tolist() == [2, 2, 1] and not caplog.text


def test_short_forecasts_that_follow_each_other_are_a_series(tmp_path):
    assert open_series(write_grib(TRUTH, tmp_path / "a.grib", step=6)).analyses
    assert not open_series(write_grib(TRUTH, tmp_path / "b.grib", step=30)).analyses
    table = point(grib(tmp_path, "c.grib"), (0, 0), variables="msl")
    np.testing.assert_array_equal(table.time, VALID.values.ravel())


def test_a_forecast_gets_derived_fields_as_analyses_do():
    winds = xr.Dataset({"u": (TRUTH[Z] * 0 + 20) * np.cos(np.deg2rad(TRUTH.latitude))})
    winds = winds.assign(v=0 * winds.u).drop_attrs()
    forecast = 2 * winds.sel(time=VALID).drop_vars("time").rename(start="time")
    forecast = forecast.assign_coords(OURS.coords)
    values = [point(data, (45, 0), variables="vo500").vo500 for data in (forecast, winds)]
    np.testing.assert_allclose(values[0], 2 * values[1][0], rtol=1e-5)
    assert values[1][0] > 1e-6 and (score(forecast, winds, variables="vo500").rmse > 1e-6).all()


NAMES = {"u100": 5, "v100": -5, "tcwv": 30, "tcc": 0.5, "tisr06": 1e6, "tp06": 1e-3, "cp06": 1e-3}
STATE = xr.Dataset({name: 0 * TRUTH[MSL].drop_attrs() + value for name, value in NAMES.items()})
KEEPER = Fake(task_of(6, tuple(NAMES)), rule=lambda state, time: state[:, -1] * 1.25)


def test_we_restart_from_our_grib_on_every_kind_of_level_and_in_any_files(tmp_path):
    whole = rollout(KEEPER, STATE, STARTS[0], lead="18h")
    rollout(KEEPER, STATE, STARTS[0], lead="12h", out=tmp_path / "f.grib2").close()
    for name, field in rollout(KEEPER, tmp_path / "f.grib2", lead="6h").items():
        np.testing.assert_allclose(field[0, -1], whole[name][0, -1], rtol=1e-6)


def test_one_forecast_of_ours_in_a_file_for_each_lead(tmp_path):
    forecast = rollout(KEEPER, STATE, STARTS, lead="12h", out=tmp_path / "f.nc").load()
    forecast = forecast.rename({LEAD: "step"})  # so that only its times say what each file is
    (folder := tmp_path / "leads").mkdir()
    files = [save(forecast.isel(step=[at]), folder / f"{at}.nc") for at in range(3)]
    expected = score(forecast, STATE).rmse
    for given in ([folder], [folder / "*.nc"], files):  # the last is as a shell gives it
        np.testing.assert_allclose(score(*given, STATE).rmse, expected)
    with pytest.raises(WeatherZooError, match="only weatherzoo's own output"):
        open_era5(tmp_path)  # which holds each step twice
    assert rollout(KEEPER, folder, lead="6h").time == VALID[1, 2]
    with pytest.raises(WeatherZooError, match="the forecast from 2020-01-01T18:00"):
        rollout(KEEPER, folder, STARTS[1], lead="6h")


@pytest.mark.skipif(not shutil.which("cdo"), reason="needs CDO")
def test_our_grib_is_still_a_forecast_after_cdo(tmp_path):
    ours, theirs = tmp_path / "ours.grib2", tmp_path / "theirs.grib2"
    rollout(KEEPER, STATE, STARTS[0], lead="12h", members=2, out=ours).close()
    subprocess.run(["cdo", "-s", "sellonlatbox,0,180,-50,50", ours, theirs], capture_output=True)
    tables = [score(path, STATE, area="50,0,-50,180") for path in (ours, theirs)]
    assert len(tables[1]) == 3 * len(NAMES)
    np.testing.assert_allclose(tables[1].crps, tables[0].crps, rtol=1e-3, atol=1e-9)


def test_an_instant_wins_over_a_mean_in_grib(tmp_path):
    path, one = tmp_path / "a.grib", TRUTH[[MSL]].isel(time=[1])
    write_grib(one + 50, path, 1, 6, stepType="avg", stepRange="0-6")
    np.testing.assert_allclose(open_era5(write_grib(one, path, 1, 6))[MSL], one[MSL], atol=0.1)


def test_sources_on_several_grids_go_to_that_of_the_usual_variables(cli, tmp_path):
    fine = weather(8, **{axis: at[1] for axis, at in Grid.globe(9, 16).coordinates().items()})
    rain = (0 * fine[MSL] + 2).rename("tp06").assign_attrs(units="mm")
    files = save(TRUTH, tmp_path / "a.nc"), save(rain, tmp_path / "b.nc")
    data = open_era5(*files, regrid=True)
    assert Grid.of(data) == Grid.of(TRUTH)
    np.testing.assert_allclose(data.total_precipitation_6hr, 2e-3, rtol=1e-6)
    commands = {"c.csv": ["point", "--at", "0,0"], "c.nc": ["climatology"]}
    for out, command in commands.items():
        command += [*files, "--variables", "msl,tp06", "--out", tmp_path / out]
        assert "--regrid" in cli(*command).err and cli(*command, "--regrid").status == 0
    assert "regridded from 9 × 16" in cli("inspect", *files, "--regrid").out
