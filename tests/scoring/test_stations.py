import numpy as np
import pandas as pd
import pytest
import xarray as xr

import weatherzoo
from tests.forecasting.fakes import HOUR, MSL, START, STATISTICS, T2M, Fake, make_data
from tests.scoring.cases import ENSEMBLE, FORECAST, LEAD, MEAN, TRUTH, noisy, perfect, row
from weatherzoo import WeatherZooError, point, score

RANDOM = np.random.default_rng(0)
PLACES = pd.DataFrame(
    {
        "station": [f"S{count}" for count in range(12)],
        "latitude": [10, 47.5, *RANDOM.uniform(-89, 89, 10)],
        "longitude": [-10, 350, *RANDOM.uniform(-180, 180, 10)],
    }
)
TABLE = PLACES.merge(pd.DataFrame({"time": TRUTH.time.values}), "cross")
TABLE["t2m"], TABLE["t850"] = RANDOM.normal([[282], [262]], 2, (2, len(TABLE)))
TABLE["t2m"] = TABLE.t2m.mask(RANDOM.random(len(TABLE)) < 0.3)


def at_places(field):
    """By xarray and SciPy, with the first column repeated beyond the seam."""
    closed = xr.concat([field, field[..., :1].assign_coords(longitude=[360.0])], "longitude")
    where = PLACES.set_index("station").to_xarray()
    return closed.astype(float).interp(latitude=where.latitude, longitude=where.longitude % 360)


def observed(lead, name="t2m", table=TABLE):
    values = table.pivot(index="time", columns="station", values=name).stack().to_xarray()
    values = values.reindex(station=PLACES.station, time=FORECAST.time.values + lead * HOUR)
    return values.assign_coords(time=FORECAST.time)


def rms(errors, dims=None):
    return np.sqrt((errors**2).mean(dims))


def test_every_metric_equals_an_independent_interpolation_pooled_over_observations():
    found = score(ENSEMBLE, TABLE, climatology=MEAN, threshold="t2m>282")
    members, truth = at_places(ENSEMBLE[T2M]).sel({LEAD: 12 * HOUR}), observed(12)
    members = members.where(truth.notnull())
    error, held = members.mean("number") - truth, observed(0)
    held = held.fillna(at_places(ENSEMBLE[T2M]).isel({LEAD: 0, "number": 0}))
    pairs = abs(members - members.rename(number="other")).mean(["number", "other"]) * 4 / 3
    chance = (members > 282).mean("number").where(truth.notnull())
    true_anomaly = truth - at_places(MEAN[T2M])
    anomaly = true_anomaly + error
    acc = (anomaly * true_anomaly).mean("station") / rms(anomaly, "station")
    expected = {
        "rmse": rms(error),
        "bias": error.mean(),
        "mae": abs(error).mean(),
        "persistence_rmse": rms(held - truth),
        "climatology_rmse": rms(true_anomaly),
        "acc": (acc / rms(true_anomaly, "station")).weighted(truth.count("station")).mean(),
        "crps": (abs(members - truth).mean("number") - pairs / 2).mean(),
        "spread": np.sqrt(members.var("number", ddof=1).mean()),
        "brier": ((chance - (truth > 282)) ** 2 - chance * (1 - chance) / 3).mean(),
        "observations": truth.count(),
        "cases": 3,
    }
    for name, value in expected.items():
        assert row(found, lead=12)[name] == pytest.approx(float(value), abs=3e-5), name
    ranks = (members < truth).sum("number").where(truth.notnull()).to_series().dropna()
    shares = np.bincount(ranks.astype(int), minlength=5) / len(ranks)
    np.testing.assert_allclose(row(found, lead=12).rank_histogram, shares)
    aloft = at_places(ENSEMBLE.temperature.sel({"level": 850, LEAD: 6 * HOUR})).mean("number")
    expected = rms(aloft - observed(6, "t850"))
    assert row(found, "temperature", 6, 850).rmse == pytest.approx(float(expected), abs=3e-5)
    assert len(found) == 6


def test_regions_areas_initial_times_and_comparisons_choose_the_right_observations():
    errors = at_places(FORECAST[T2M]).sel({LEAD: 6 * HOUR}) - observed(6)
    box = "50,-12,5,-8"  # it holds no cell, and the two stations that lie across the seam
    found = score(FORECAST, TABLE, region=["southern-extratropics", box], variables="t2m")
    south, boxed = rms(errors.where(errors.latitude <= -20)), rms(errors.sel(station=["S0", "S1"]))
    np.testing.assert_allclose(row(found).rmse, [south, boxed], atol=3e-5)
    assert row(score(FORECAST, TABLE, area=box)).rmse == pytest.approx(float(boxed), abs=3e-5)

    found = row(score(FORECAST, TABLE, by_init=True))
    np.testing.assert_allclose(found.rmse, rms(errors, "station"), atol=3e-5)
    assert list(found.observations) == list(errors.count("station"))

    found = row(score(FORECAST, TABLE, compare=FORECAST + 1)).iloc[1]
    assert found.rmse_difference == pytest.approx(float(rms(errors + 1) - rms(errors)), abs=1e-4)


def test_a_region_counts_only_the_cases_in_which_it_has_an_observation():
    table = TABLE[(TABLE.latitude > -20) | (TABLE.time == START + 6 * HOUR)]
    found = score(FORECAST, table, region="southern-extratropics", variables="t850")
    assert list(zip(found.lead_hours, found.cases, strict=True)) == [(0, 1), (6, 1)]


def test_a_difference_has_an_interval_given_enough_days():
    truth = noisy(make_data(steps=130)[[T2M]], 0) - np.arange(130)[:, None, None]
    table = point(truth, PLACES).sample(frac=0.7, random_state=0)
    exact = perfect(truth, 128)
    found = row(score(noisy(exact, 1), table, compare=noisy(exact, 2) + 1)).iloc[1]
    assert 0 < found.rmse_difference_low < found.rmse_difference < found.rmse_difference_high < 1


def test_what_point_writes_at_a_tables_places_scores_its_forecast_perfectly(tmp_path):
    PLACES.to_csv(places := tmp_path / "places.csv", index=False)
    forecast = FORECAST.isel(time=[0])
    table = point(forecast, places, out=tmp_path / "f.csv")
    assert list(table.station) == list(PLACES.station.repeat(3))
    np.testing.assert_allclose(table.t2m, at_places(forecast[T2M])[0].T.values.ravel(), 1e-6)
    found = score(forecast, tmp_path / "f.csv")
    assert len(found) == 6 * 3 and (found.rmse / table.msl.mean()).max() < 1e-7
    assert (found.observations == 12).all()


def test_a_meteogram_takes_observations_as_its_truth(tmp_path):
    found = point(FORECAST, PLACES[:2], truth=TABLE, out=tmp_path / "a.png", variables="t2m")
    expected = found.drop(columns="t2m").merge(TABLE, "left", ["station", "time"]).t2m
    np.testing.assert_array_equal(found.t2m_truth, expected)
    with pytest.raises(WeatherZooError, match="no value at these places"):
        point(FORECAST, (3, 3), truth=TABLE)


def test_places_outside_a_region_and_on_its_mask_are_left_out(caplog):
    sea = xr.full_like(FORECAST[T2M], 290).where(FORECAST.longitude > 45)
    forecast = sea.isel(longitude=slice(4)).to_dataset(name="sst")
    table = pd.DataFrame({"longitude": [20, 60, 100, 200], "sst [degC]": [5, 15.85, 13.85, 5]})
    found = score(forecast, table.assign(time=START + 6 * HOUR, latitude=10)).iloc[-1]
    assert found.observations == 2 and found.bias == pytest.approx(2, abs=1e-4)
    assert "1 of the table's places lie outside" in caplog.text


@pytest.mark.parametrize("members", [None, 2])
def test_a_model_is_scored_at_stations_as_its_file_is(members):
    data, options = make_data(), {"lead": "12h", "members": members}
    model, init = Fake(statistics=STATISTICS), "2020-01-01/2020-01-01T12/6h"
    expected = score(weatherzoo.rollout(model, data, init, **options), TABLE, climatology=MEAN)
    found = weatherzoo.evaluate(model, [data, TABLE], init, climatology=MEAN, **options)
    pd.testing.assert_frame_equal(found, expected)


def test_rain_is_summed_over_the_tables_period_and_a_threshold_includes_its_edge():
    rain = xr.full_like(FORECAST[T2M], 0.0005).to_dataset(name="tp06").isel(time=[0])
    table = PLACES.assign(time=START + 12 * HOUR, **{"tp12 [mm]": 1.0})
    [found] = score(rain, table, threshold="tp12>=1mm").itertuples()
    assert found.rmse < 1e-9 and found.frequency == pytest.approx(1) and found.brier == 0


def uniform(name, value):
    return xr.full_like(FORECAST[T2M], value).to_dataset(name=name).isel(time=[0])


def reports(minutes, **columns):
    """Rows so many minutes after the first initial time."""
    times = START + np.array(minutes) * np.timedelta64(1, "m")
    return pd.DataFrame({"time": times, "station": "A", "lat": 10, "lon": 20} | columns)


@pytest.mark.parametrize(
    ("tolerance", "expected"), [("30min", [281, 284]), ("10min", [281]), ("2h", [281, 284])]
)
def test_each_stations_nearest_report_within_the_tolerance_counts(tolerance, expected):
    table = reports([293, 353, 358, 380, 690, 750], t2m=[270, 281, None, 283, 284, 285])
    found = score(uniform("t2m", 280), table, tolerance=tolerance)
    assert list(280 - found.bias) == expected and (found.observations == 1).all()
    with pytest.raises(WeatherZooError, match="within 0 min"):
        score(uniform("t2m", 280), table, tolerance=0)
    at = point(uniform("t2m", 280), (10, 20), truth=table, tolerance=tolerance)
    assert list(at.t2m_truth.dropna()) == expected


def test_a_moving_ship_counts_once_and_its_namesake_too():
    table = reports([340, 350, 370, 355], lat=[10, 10.05, 10.15, 40], t2m=[270, 281, 270, 283])
    [found] = score(uniform("t2m", 280), table).itertuples()
    assert (found.observations, found.bias) == (2, pytest.approx(-2))


def test_a_sum_must_cover_its_period_and_a_silent_gauge_leaves_the_others():
    minutes = np.arange(-307, 360, 60)  # Twelve hours, at 53 minutes past.
    gauges = [reports(minutes, station=name, lat=lat) for lat, name in enumerate("ABC")]
    table = pd.concat([gauges[0], gauges[1].drop(2), gauges[2].drop(8)])
    table["tp [mm]"] = np.where(table.time > START, 1, 0.5)
    rain = uniform("tp06", 0.004).where(lambda data: data[LEAD] > 0 * HOUR)
    [found] = score(rain, table).itertuples()
    assert found.observations == 2 and found.bias == pytest.approx(-0.002)
    assert found.persistence_rmse == pytest.approx(0.003)
    with pytest.raises(WeatherZooError, match="none of the times"):
        score(rain, reports([240], tp06=0.001), tolerance="3h")
    with pytest.raises(WeatherZooError, match="no gauge's reports add up"):
        score(rain, reports([0, 360], tp=0.001))


def test_temperature_is_brought_from_the_models_ground_to_the_stations(tmp_path, caplog):
    flat = FORECAST[T2M].isel({"time": 0, LEAD: 0}, drop=True).drop_attrs()
    ground = (xr.full_like(flat, 500 * 9.80665)).to_dataset(name="z_surface")
    ground.to_netcdf(static := tmp_path / "static.nc")
    table = reports([360] * 3, lat=[0, 10, 20], elevation=[1500, 0, None], t2m=[273.5, 283.25, 280])
    forecast = uniform("t2m", 280)
    carrying = forecast.assign_coords(geopotential_at_surface=ground.z_surface)
    assert score(carrying, table).rmse.item() < 1e-4
    assert score(forecast, table, static).rmse.item() < 1e-4
    assert score(carrying, table, 2 * ground).rmse.item() < 1e-4  # Its own ground comes first.
    written = point(carrying, table, variables="t2m")
    np.testing.assert_allclose(written.t2m[::3], table.t2m, 1e-6)
    assert score(carrying, written).rmse.max() < 1e-4
    assert "not corrected" not in caplog.text
    assert score(forecast, table).rmse.item() > 4 and "not corrected" in caplog.text


def test_a_forecast_carries_the_ground_of_its_data(tmp_path):
    data, model = make_data(), Fake(statistics=STATISTICS)
    data["z_surface"] = xr.full_like(data[T2M].isel(time=0, drop=True), 1000 * 9.80665).drop_attrs()
    table = TABLE.drop(columns="t850")
    plain = weatherzoo.evaluate(model, [data, table], START, lead="6h")
    weatherzoo.rollout(model, data, START, lead="6h", out=tmp_path / "f.nc").close()
    found = score(tmp_path / "f.nc", table.assign(elevation=0))
    np.testing.assert_allclose(found.bias, plain.bias + 6.5, atol=1e-3)
    direct = weatherzoo.evaluate(model, [data, table.assign(elevation=0)], START, lead="6h")
    pd.testing.assert_frame_equal(direct, found)


def test_the_humidity_that_point_writes_reads_back_right():
    levels = xr.DataArray([1.0], {"level": [300]})
    forecast = xr.merge([uniform("t", 233.15) * levels, uniform("q", 2.36e-4) * levels])
    written = point(forecast, PLACES, variables="r300").drop(columns="init")
    assert score(forecast, written).rmse.max() < 1e-3
    sonde = reports([360], r300=60, t300=233.15)  # Over water.
    assert abs(score(forecast, sonde, variables="r300").bias.item()) < 2


@pytest.mark.parametrize(
    ("truth", "options", "message"),
    [
        ([TABLE.assign(msl=1013)], {}, "1013 Pa, which is beyond any weather"),
        ([TABLE.assign(time=TABLE.time + HOUR)], {}, "none of the times"),
        ([TABLE], {"variables": MSL}, "Nothing can be scored"),
        ([TABLE], {"region": "1,0,0,1"}, "holds none of the places"),
        ([TABLE, TRUTH], {}, "one table of observations"),
    ],
)
def test_what_cannot_be_scored_is_refused(truth, options, message):
    with pytest.raises(WeatherZooError, match=message):
        score(FORECAST, *truth, **options)
