"""Every sum knows its period. Expected values are plain sums of one hourly series."""

import shutil
import subprocess
import zipfile
from collections import Counter

import numpy as np
import pytest
import xarray as xr
from zarr.storage import LocalStore

import weatherzoo
from tests.data.weather import HOUR, MSL, save, weather, write_grib
from weatherzoo import WeatherZooError, open_era5, point, score
from weatherzoo.data.supply import provide
from weatherzoo.domain.times import LEAD

BASE = weather(49, hours=1)[[MSL]]
HOURS = BASE.time.values
RAIN = BASE[MSL].copy(data=np.random.default_rng(0).normal(0, 1e-3, (49, 5, 8)).clip(0))
RAIN = RAIN.rename("tp").assign_attrs(units="m")
TP06 = "total_precipitation_6hr"
TINY = {"name": "pangu", "dim": 8, "heads": [1] * 4, "depths": [1] * 4, "window": [2, 2, 4]}


def between(first, last, rain=RAIN):
    return rain.values[first + 1 : last + 1].sum(0)


def six_hours(*sources, name=TP06, ends=(6, 12)):
    data = provide(open_era5(*sources), [name])
    return data[name].sel(time=HOURS[list(ends)]).values


def bounded(spans, label=1.0, name="tp", stamps=0, **attrs):
    """With `stamps`, the bounds are CDO's, which begin so many hours into the period."""
    first, last = HOURS[np.transpose(spans)]
    maps = [between(*span) for span in spans]
    data = RAIN[: len(spans)].copy(data=maps).assign_attrs(attrs).to_dataset(name=name)
    data = data.assign_coords(time=first + (last - first) * label)
    data.time.attrs["bounds"] = "time_bnds"
    return data.assign(time_bnds=(("time", "bnds"), np.c_[first + stamps * HOUR, last]))


STEPS = [(0, 6), (6, 12), (12, 18)]
FORMS = {
    "dated at the start": bounded(STEPS, 0),
    "dated in the middle": bounded(STEPS, 0.5),
    "CDO's": bounded(STEPS, 0.6, stamps=1),
    "CDO's, renamed": bounded(STEPS, name="tp06", stamps=1),
    "CDO's, of 3 h sums": bounded(STEPS, name="tp03", stamps=3)
    .assign_attrs(history="cdo timselsum,2 a.nc b.nc"),
    "CDO's, with a short end": bounded([*STEPS, (18, 23)], stamps=1),
    "under a wrong name": bounded([(n, n + 3) for n in range(0, 12, 3)], name="tp06"),
    "totals with bounds": bounded([(0, 3), (0, 6), (0, 12)]),
    "in words": bounded(STEPS, name="apcp", long_name="6-hr accumulated precipitation")
    .drop_vars("time_bnds"),
    "in NCL's name": bounded(STEPS, name="A_PCP_2_SFC_acc6h").drop_vars("time_bnds"),
}  # fmt: skip


@pytest.mark.parametrize("form", FORMS)
def test_the_files_own_word_comes_first(form):
    np.testing.assert_allclose(six_hours(FORMS[form]), [between(0, 6), between(6, 12)], atol=1e-8)


def test_the_canonical_form_has_no_running_total_and_names_each_period():
    data = open_era5(bounded([(0, 3), (0, 6), (0, 12), (0, 18)]))
    assert set(data) == {"total_precipitation_3hr", TP06}
    np.testing.assert_allclose(data[TP06][-1], between(12, 18), atol=1e-8)
    assert list(open_era5(FORMS["CDO's, with a short end"])) == [TP06]
    assert list(open_era5(bounded([(5, 6), (11, 12)]))) == ["total_precipitation"]
    assert list(open_era5(bounded(STEPS, cell_methods="time: mean"))) == ["total_precipitation"]


@pytest.mark.skipif(not shutil.which("cdo"), reason="needs CDO")
@pytest.mark.parametrize(
    ("operators", "hours", "end"),
    [
        ("timselsum,6,1", 6, 12),
        ("--timestat_date last -timselsum,2 -timselsum,3,1", 6, 12),
        ("runsum,6", 6, 12),
        ("shifttime,1hour -daysum -shifttime,-1hour", 24, 48),
        ("timsum -seltimestep,2/25", 24, 24),
    ],
)
def test_cdos_own_sums(tmp_path, operators, hours, end):
    hourly, sums = save(RAIN, tmp_path / "a.nc"), tmp_path / "b.nc"
    subprocess.run(["cdo", "-s", *operators.split(), hourly, sums], check=True)
    found = six_hours(sums, name=f"total_precipitation_{hours}hr", ends=[end])
    np.testing.assert_allclose(found[0], between(end - hours, end), atol=1e-8)


def daily_totals(rain):
    days = rain.values[1:].reshape(2, 24, *rain.shape[1:])
    return rain[1:].copy(data=days.cumsum(1).reshape(48, *rain.shape[1:]))


FLUX = (1e5 * np.sin(RAIN.time.dt.hour / 4) + 1e7 * RAIN - 1e5).rename("sshf").drop_attrs()
TOTALS = {
    "across midnight": (daily_totals(RAIN)[12:36], "tp24"),
    "of steady rain": (daily_totals(RAIN + 1e-4), "tp06"),
    "as one hour's": (daily_totals(RAIN), "tp"),
    "every three hours": (daily_totals(RAIN.where(RAIN > 1e-3, 0))[2::3], "tp"),
    "that change sign": (daily_totals(FLUX), "sshf06"),
}


@pytest.mark.parametrize("form", TOTALS)
def test_running_totals_that_do_not_say_so_are_refused(form):
    totals, name = TOTALS[form]
    with pytest.raises(WeatherZooError, match="running total"):
        point(totals.to_dataset(), (0, 0), variables=name)


def test_hourly_sums_that_change_sign_are_added_up():
    found = six_hours(FLUX, name="surface_sensible_heat_flux_6hr", ends=[30])
    np.testing.assert_allclose(found[0], between(24, 30, FLUX), rtol=1e-5)


def test_no_window_of_real_rain_is_taken_for_a_running_total_and_its_totals_are(samples):
    rain = open_era5(samples / "india_rain_week.nc").total_precipitation.load().drop_encoding()
    for size, corner in [(1, 3), (2, 0), (2, 10), (3, 17), (8, 5)]:
        box = rain[:, corner : corner + size, corner : corner + size]
        data = open_era5(box)
        for end in range(6, 168, 5):
            found = provide(data, [TP06])[TP06][end]
            np.testing.assert_allclose(found, between(end - 6, end, box), atol=1e-8)
    with pytest.raises(WeatherZooError, match="running total"):
        provide(open_era5(daily_totals(rain[72:121])), [TP06])[TP06][26].load()


def grib_totals(path, start, steps, edition=2, name="tp", **keys):
    for step in steps:
        total = RAIN[[start + step]].copy(data=[between(start, start + step)])
        ranged = {"stepType": "accum", "stepRange": f"0-{step}"} if edition == 2 else {}
        more = {"typeOfLevel": "surface", "bitsPerValue": 24} | ranged | keys
        write_grib(total.to_dataset(name=name), path, edition, step, **more)
    return path


@pytest.mark.parametrize(("edition", "name"), [(1, "tp"), (2, "tp"), (2, "cp")])
def test_a_forecasts_totals_are_undone_in_each_run(tmp_path, edition, name):
    for start in (6, 12):
        path = grib_totals(tmp_path / "f.grib", start, [0, 3, 6, 12, 18, 24], edition, name)
    truth = RAIN.to_dataset(name=name)
    table = score(path, truth)
    assert table.lead_hours.tolist() == [3, 6, 6, 12, 18, 24] and (table.cases == 2).all()
    daily = score(path, truth, variables=f"{name}24")
    assert daily.lead_hours.tolist() == [24] and max(*table.rmse, *daily.rmse) < 1e-8


def as_forecast(sums, hours):
    leads = hours * HOUR * np.arange(len(sums))
    data = RAIN[: len(sums)].copy(data=sums).assign_coords(time=leads).rename(time=LEAD)
    return data.assign_coords(time=HOURS[12]).to_dataset()


def test_forecasts_are_compared_over_the_first_ones_period():
    first, other = (
        as_forecast([0 * RAIN[0], *(between(n, n + hours) for n in range(12, 24, hours))], hours)
        for hours in (6, 3)
    )
    table = score(first.rename(tp="tp06"), RAIN.to_dataset(), compare=other.rename(tp="tp03"))
    assert table.lead_hours.tolist() == [6, 6, 12, 12] and table.rmse.max() < 1e-8
    with pytest.raises(WeatherZooError, match="does not say over what period"):
        score(first, RAIN.to_dataset())


def train(out, *data, **task):
    config = {"model": TINY, "task": task, "training": {"steps": 0, "batch_size": 1}}
    return weatherzoo.train(config, *data, out=out)


@pytest.mark.parametrize(("name", "scale", "units"), [("sf", 1, "m"), ("ssrd", 3600, "W m-2")])
def test_other_accumulations_are_summed_over_the_step(tmp_path, name, scale, units):
    model = train(tmp_path, BASE, RAIN.rename(name).assign_attrs(units=units), diagnostic=name)
    assert model.task.names == ["msl", f"{name}06"]
    assert model.mean[1] == pytest.approx(6 * scale * float(RAIN.mean()), rel=0.05)


def test_an_unknown_sum_must_cover_the_step_and_the_forecasts_period(tmp_path):
    sunshine = RAIN.rename("sund").assign_attrs(units="s", GRIB_stepType="accum")
    with pytest.raises(WeatherZooError, match="sund is a sum over 1 h"):
        train(tmp_path, BASE, sunshine, diagnostic="sund")
    totals = as_forecast([between(12, 12 + n) for n in (0, 6, 12)], 6).tp.rename("sund")
    with pytest.raises(WeatherZooError, match="same period"):
        score(totals.assign_attrs(sunshine.attrs).to_dataset(), sunshine.to_dataset())


def test_a_field_on_levels_is_no_sum_whatever_its_name():
    assert list(open_era5(weather().temperature.rename("sf").drop_attrs())) == ["sf_aloft"]


def test_real_rain_from_training_to_a_scored_forecast(samples, tmp_path):
    path = samples / "india_rain_week.nc"
    task = {"surface": "sp,u10,v10,d2m", "diagnostic": "tp", "bounds": {"tp": [0, None]}}
    config = {"model": TINY, "task": task, "training": {"steps": 2, "batch_size": 1}}
    model = weatherzoo.train(
        config | {"data": {"train": "2023-09-01/2023-09-05"}}, path, out=tmp_path
    )
    forecast = weatherzoo.rollout(model, path, "2023-09-06", lead="12h")
    with zipfile.ZipFile(path) as archive:
        name = next(name for name in archive.namelist() if "accum" in name)
        hourly = xr.load_dataset(archive.extract(name, tmp_path)).tp
    errors = forecast[TP06][0, 2].values - between(126, 132, hourly)
    weights = np.cos(np.deg2rad(hourly.latitude.values))
    expected = np.average(np.square(errors).mean(1), weights=weights) ** 0.5
    assert score(forecast, path, variables="tp").rmse[1] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("stored", ["tp", TP06])
@pytest.mark.parametrize("job", ["fetch", "train", "score"])
def test_rain_in_deep_chunks_takes_no_more_requests_than_pressure(
    cli, tmp_path, monkeypatch, stored, job
):
    data = BASE.assign({stored: RAIN})
    store = save(data.chunk(time=100), tmp_path / "deep.zarr")
    requests, get = Counter(), LocalStore.get

    async def counted(self, key, *arguments, **options):
        if self.root == store and key.split("/")[1:2] == ["c"]:
            requests[key.split("/")[0]] += 1
        return await get(self, key, *arguments, **options)

    monkeypatch.setattr(LocalStore, "get", counted)
    if job == "fetch":
        (config := tmp_path / "c.yaml").write_text("task: {diagnostic: tp}\nmodel: {name: pangu}")
        options = "--for", config, "--source", store, "--out", tmp_path / "out.nc"
        assert cli("fetch", "--time", "2020-01-01T06/2020-01-02", *options).status == 0
    elif job == "train":
        train(tmp_path / "run", store, diagnostic="tp")
    else:
        forecast = as_forecast(RAIN.values[:5], 6).rename(tp=TP06)
        score(forecast.assign(msl=forecast[TP06].drop_attrs() + 1e5), store)
    # One more, to see whether the rain has a mask.
    assert 0 < requests[stored] <= requests[MSL] + 1, requests


def test_steady_rain_after_a_blank_start_is_no_running_total():
    rain = xr.full_like(RAIN, 1e-3).where(RAIN.time > HOURS[1])
    data = provide(open_era5(BASE.assign(tp=rain)), [TP06])
    np.testing.assert_allclose(data[TP06][7:9], 6e-3, 1e-6)
