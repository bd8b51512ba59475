"""Channels by name, and each kind of them: single, masked and diagnostic."""

import logging

import numpy as np
import pytest
import xarray as xr

from tests.forecasting.fakes import HOUR, MSL, START, T2M
from tests.plotting.figures import headings
from tests.scoring.cases import (
    FORECAST,
    LEAD,
    TRUTH,
    WEIGHTS,
    a_year_earlier,
    assert_same,
    noisy,
    perfect,
    row,
)
from weatherzoo import WeatherZooError, climatology, plot_map, score, spectra
from weatherzoo.plotting.curves import plot_scores
from weatherzoo.plotting.maps.scenes import read_scenes
from weatherzoo.points import point
from weatherzoo.scoring.text import scores_table
from weatherzoo.tables.score_rows import field_names


@pytest.fixture(autouse=True)
def only_warnings(caplog):
    caplog.set_level(logging.WARNING, "weatherzoo")


def test_the_10_m_wind_and_the_wind_at_10_hpa_stay_apart(tmp_path):
    calm = 0 * TRUTH[T2M]
    truth = xr.Dataset({"u10": calm, "u": calm.expand_dims(level=[10])})
    forecast = perfect(xr.Dataset({"u10": truth.u10 + 1, "u": truth.u + 2}))
    table = score(forecast, truth)
    assert [line.split()[0] for line in scores_table(table).splitlines()[1::3]] == ["u10", "u10hPa"]
    panels = plot_scores(table).axes
    assert {axes.get_title(): list(axes.lines[0].get_ydata()) for axes in panels} == {
        "u10": pytest.approx([1] * 3),
        "u10hPa": pytest.approx([2] * 3),
    }
    assert set(field_names(score(forecast, truth, variables="u10hPa"))) == {"u10hPa"}
    assert point(forecast, (0, 0)).iloc[0, 4:].to_dict() == {"u10": 1, "u10hPa": 2}
    assert headings(plot_map(forecast, variable="u10hPa"))[0] == "Eastward wind at 10 hPa"


def test_single_channels_can_be_chosen():
    every = score(FORECAST, TRUTH)
    chosen = every[np.isin(field_names(every), ["z850", "t500"])]
    assert_same(score(FORECAST, TRUTH, variables="z850,t500"), chosen)
    climate = climatology(a_year_earlier(TRUTH), variables="z850,t500")
    assert climate.geopotential.isnull().all(["hour", "latitude", "longitude"]).values.tolist() == [
        *(True, False)
    ]
    found = score(FORECAST, TRUTH, variables="z850,t500", climatology=climate).acc
    assert list(found) == list(
        score(FORECAST, TRUTH, climatology=climatology(a_year_earlier(TRUTH))).acc[chosen.index]
    )


def test_levels_that_a_model_omits_are_not_holes(caplog):
    forecast = FORECAST.copy(deep=True)
    forecast.geopotential[:, :, 0] = forecast.temperature[:, :, 1] = np.nan
    assert_same(score(forecast, TRUTH), score(FORECAST, TRUTH, variables="msl,t2m,z850,t500"))
    assert set(field_names(spectra(forecast, TRUTH))) == {"msl", "t2m", "z850", "t500"}
    assert list(point(forecast, (0, 0)))[4:] == ["msl", "t2m", "z850", "t500"]
    assert read_scenes(forecast, variable="z").chart.title.endswith("850 hPa")
    assert not caplog.text
    assert set(score(FORECAST, TRUTH, compare=forecast, variables="z").level) == {850}
    assert "forecast 2 lacks them: z500" in caplog.text
    with pytest.raises(WeatherZooError, match="does not have z500"):
        score(forecast, TRUTH, variables="z500")


SST = "sea_surface_temperature"
LAND = (TRUTH.latitude >= 0) & (TRUTH.longitude <= 90)
SEA = xr.Dataset({"sst": TRUTH[T2M].where(~LAND).assign_attrs(units="K")})
SEA_ENSEMBLE = noisy(perfect(SEA).expand_dims(number=3, axis=2), 5).assign_coords(number=[0, 1, 2])
SEA_ENSEMBLE.sst.attrs["units"] = "K"


def test_masked_cells_are_left_out_of_every_score(caplog):
    climate = climatology(a_year_earlier(SEA))
    assert (climate[SST].isnull() == LAND).all()
    found = row(score(SEA_ENSEMBLE, SEA, climatology=climate, threshold="sst>9C"), SST)
    assert not caplog.text

    def mean(maps):
        return float(maps.where(~LAND).weighted(WEIGHTS).mean())

    members, truth = (one.sst.isel({LEAD: 1}).astype(float) for one in (SEA_ENSEMBLE, perfect(SEA)))
    usual = climate[SST].sel(hour=(truth.time + truth[LEAD]).dt.hour)
    expected = {
        "rmse": mean((members.mean("number") - truth) ** 2) ** 0.5,
        "persistence_rmse": mean((SEA.sst[:3] - truth) ** 2) ** 0.5,
        "climatology_rmse": mean((usual - truth) ** 2) ** 0.5,
        "spread": mean(members.var("number", ddof=1)) ** 0.5,
        "frequency": mean(truth > 282.15),
    }
    assert found[list(expected)].to_dict() == pytest.approx(expected, 1e-5)
    ranks = (members < truth).sum("number")
    assert found.rank_histogram == pytest.approx([mean(ranks == at) for at in range(4)], 1e-5)
    assert np.isnan(row(score(SEA_ENSEMBLE, SEA, region=["90,0,0,90"]), SST).rmse)


def test_any_other_nan_in_a_masked_field_is_an_error(caplog):
    forecast, truth = SEA_ENSEMBLE.copy(deep=True), SEA.copy(deep=True)
    forecast.sst[0, 2, 1, 3, 5] = truth.sst[2, 3] = np.nan
    with pytest.raises(WeatherZooError, match=r"has 1 NaN.*sst.*lead of 12 h"):
        score(forecast, SEA)
    with pytest.raises(WeatherZooError, match=r"NaN.*sst"):
        point(forecast, (-45, 225))
    for action in (lambda: score(SEA_ENSEMBLE, truth), lambda: climatology(truth)):
        with pytest.raises(WeatherZooError, match="2020-01-01T12:00"):
            action()
    with pytest.raises(WeatherZooError, match="climatology of sst has 8 NaN"):
        score(SEA_ENSEMBLE, SEA, climatology=SEA.mean("time").where(SEA.latitude > -90))
    read_scenes(SEA_ENSEMBLE, [SEA])
    assert not caplog.text
    read_scenes(forecast)
    assert "sst has 1 NaN or infinite values at a lead of 12 h" in caplog.text


def test_a_masked_field_has_a_spectrum_only_on_whole_circles(caplog):
    forecast, truth = xr.merge([perfect(SEA), FORECAST[[MSL]]]), xr.merge([SEA, TRUTH[[MSL]]])
    assert set(spectra(forecast, truth).variable) == {MSL}
    assert "sst is masked on them, and is left out" in caplog.text
    south = spectra(forecast, truth, variables="sst", region=["-45,0,-45,360"])
    assert south.energy.gt(0).all() and south.energy.equals(south.truth_energy)


def test_a_place_on_a_coast_takes_the_sea_beside_it(caplog):
    table = point(SEA, [(45, 100), (45, 45)])
    assert list(table.sst[:9]) == list(SEA.sst[:, 1, 3].values)
    assert table.sst[9:].isna().all()
    assert "sst is masked at 1 of the places" in caplog.text


def test_the_truth_and_the_forecast_may_each_have_other_units():
    celsius = xr.Dataset({"sst": (SEA.sst - 273.15).assign_attrs(units="degC")})
    in_celsius = SEA_ENSEMBLE.assign(sst=(SEA_ENSEMBLE.sst - 273.15).assign_attrs(units="degC"))
    expected = score(SEA_ENSEMBLE, SEA).rmse, read_scenes(SEA_ENSEMBLE, [SEA]).error
    for forecast, truth in ((SEA_ENSEMBLE, celsius), (in_celsius, SEA)):
        np.testing.assert_allclose(score(forecast, truth).rmse, expected[0], 1e-4)
        np.testing.assert_allclose(read_scenes(forecast, [truth]).error, expected[1], atol=1e-3)
    np.testing.assert_allclose(read_scenes(celsius).panels[""][0], celsius.sst[0], atol=1e-4)


TP06 = "total_precipitation_6hr"
# In the hour before h hours from the start, h + 6 tenths of a millimetre fall everywhere.
RAIN = xr.DataArray(1e-4 * np.arange(31), {"time": START + HOUR * np.arange(-6, 25)})
RAIN = (RAIN + 0 * TRUTH[T2M][0].drop_vars("time")).assign_attrs(units="m").to_dataset(name="tp")
RAIN_FORECAST = (0 * FORECAST[T2M] + 0.01).where(FORECAST[LEAD] > 0 * HOUR)
RAIN_FORECAST = RAIN_FORECAST.assign_attrs(units="m").to_dataset(name=TP06)


def test_rain_is_scored_from_the_first_step_on_against_the_sum_of_its_hours(caplog):
    table = score(
        RAIN_FORECAST, RAIN, climatology=climatology(a_year_earlier(RAIN), variables="tp06")
    )
    assert list(table.lead_hours) == [6, 12]
    # The six hours up to 6, 12 and 18 h bring 5.7, 9.3 and 12.9 mm: each 3.6 more than the last.
    assert list(table.bias) == pytest.approx([0.01 - 0.0093, 0.01 - 0.0129], 1e-4)
    assert list(table.persistence_rmse) == pytest.approx([0.0036, 0.0072], 1e-4)
    assert "NaN" not in caplog.text and "truth lacks" not in caplog.text

    late = score(RAIN_FORECAST, RAIN.sel(time=slice(START, None)))
    assert list(late.bias) == list(table.bias) and late.persistence_rmse.isna().all()
    assert "1 initial times, where persistence is unknown for tp06" in caplog.text


def test_one_hours_rain_is_never_taken_for_six():
    every_sixth = RAIN.isel(time=slice(None, None, 6))
    with pytest.raises(WeatherZooError, match=r"(?s)Nothing can be scored.*hour"):
        score(RAIN_FORECAST, every_sixth)
    with pytest.raises(WeatherZooError, match="hour"):
        point(every_sixth, (0, 0), variables="tp06")


def test_rain_in_pictures_and_at_places(caplog):
    scenes = read_scenes(RAIN_FORECAST, [RAIN], animate=True)
    assert (scenes.chart.title, scenes.chart.units) == ("Precipitation in 6 h", "mm")
    assert list(scenes.panels["Truth"][:, 0, 0]) == pytest.approx([5.7, 9.3])
    with pytest.raises(WeatherZooError, match="lead 0 does not have"):
        plot_map(RAIN_FORECAST, lead="0h")
    series = point(RAIN_FORECAST, (0, 0), init=START).tp06
    assert list(series) == pytest.approx([np.nan, 0.01, 0.01], nan_ok=True)
    assert not caplog.text


def test_what_is_not_needed_blocks_nothing_and_is_named(caplog):
    other_grid = TRUTH[["temperature"]].isel(longitude=slice(None, None, 2))
    wrong_units = TRUTH[[MSL]].assign({MSL: TRUTH[MSL].assign_attrs(units="furlongs")})
    truth = [TRUTH[[T2M]], other_grid, wrong_units]
    forecast = FORECAST[[T2M, MSL]].assign({MSL: FORECAST[MSL].assign_attrs(units="furlongs")})
    assert_same(score(forecast, *truth), score(FORECAST, TRUTH, variables="t2m"))
    assert f"'{MSL}' is in 'furlongs'" in caplog.text
    assert "Left out: t." in caplog.text
    assert list(point(truth, (0, 0), variables="t2m").t2m) == list(TRUTH[T2M][:, 2, 0].values)
    assert list(climatology(truth, variables="t2m")) == [T2M]
    assert read_scenes(truth, variable="t2m").grid.shape == (5, 8)


def test_a_truth_may_be_empty_below_ground_that_moves_with_the_pressure():
    truth, forecast = TRUTH[["temperature"]].copy(deep=True), FORECAST[["temperature"]]
    at_850 = truth.temperature.values[:, 1]
    at_850[:, 0] = at_850[1, 1] = at_850[3, 2] = np.nan  # Whole rows, at all times and at one.
    found = score(forecast, truth)
    south = score(forecast, TRUTH, area=(TRUTH.latitude.values[3], 0, -90, 360))
    np.testing.assert_allclose(found.rmse[found.level == 850], south.rmse[south.level == 850], 1e-6)
    np.testing.assert_allclose(found.rmse[:3], score(forecast, TRUTH).rmse[:3])
    at_850[:, 0] = 260  # With no cell that is always empty, the gaps are not the ground.
    with pytest.raises(WeatherZooError, match=r"t850.*NaN"):
        score(forecast, truth)


def test_anyones_forecast_is_checked_unless_it_says_that_it_is_unphysical():
    heights = (FORECAST[["geopotential"]] / 9.80665).drop_attrs()
    with pytest.raises(WeatherZooError, match=r"z500 .* at a lead of 0 h .* metres of height"):
        score(heights, TRUTH)
    assert score(heights.assign_attrs(unphysical="Allowed."), TRUTH).bias.max() < -1e4
