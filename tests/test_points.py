import numpy as np
import pandas as pd
import pytest

from tests.forecasting.fakes import MSL, REGION, T2M, make_data
from tests.scoring.cases import ENSEMBLE, FORECAST, LEAD, TRUTH, a_year_earlier
from weatherzoo import WeatherZooError
from weatherzoo.data.forecasts import series
from weatherzoo.data.readers import header
from weatherzoo.domain.grid import Grid
from weatherzoo.plotting.meteograms import plot_meteogram
from weatherzoo.points import point


@pytest.mark.parametrize("block", [1, 2**24])
def test_places_on_both_sides_of_longitude_0_against_xarray(monkeypatch, block):
    monkeypatch.setattr(series, "BLOCK_VALUES", block)
    places = [(51.5, -0.1), (-10, 359), (90, 3), (-90, 180), (45, 315)]
    table = point(ENSEMBLE, places, variables="t2m,t850").set_index(["latitude", "longitude"])
    assert list(table) == ["init", "time", "number", "t2m", "t850"]
    closed = ENSEMBLE.isel(longitude=[*range(8), 0]).assign_coords(longitude=range(0, 361, 45))
    for latitude, longitude in places:
        there = closed.interp(latitude=latitude, longitude=longitude % 360).sel(level=850)
        rows = table.loc[[(latitude, longitude)]]
        expected = there.to_dataframe(["time", "number", LEAD]).reset_index()
        np.testing.assert_allclose(rows[["t2m", "t850"]], expected[[T2M, "temperature"]], 1e-6)
        assert list(rows.time) == list(expected.time + expected[LEAD])
        assert (list(rows.init), list(rows.number)) == (list(expected.time), list(expected.number))


def test_analyses_on_a_box_across_longitude_0():
    data = make_data(REGION)
    table = point(data, (55.25, -0.5), init="2020-01-02", variables="msl")
    expected = data[MSL][4:].interp(latitude=55.25, longitude=359.5)
    np.testing.assert_allclose(table.msl, expected, 1e-7)
    assert list(table.time) == list(table.init) == list(expected.time.values)
    with pytest.raises(WeatherZooError, match=r"outside it:\n  - 55,7\n  - 0,55$"):
        point(data, ["55,6", "55,7", "0,55"])


def test_a_grid_with_no_row_at_the_pole_still_reaches_it():
    data = make_data(Grid((60.0, 0.0, -60.0), (0.0, 120.0, 240.0)))
    assert list(point(data, (89, 120)).t2m) == list(data[T2M][:, 0, 1].values)


def test_a_step_never_written_stays_empty_and_a_hole_is_refused(caplog):
    forecast = FORECAST[[T2M]].copy(deep=True)
    forecast[T2M][1, 2] = np.nan
    forecast[T2M][2, 1, 1, 0] = np.nan
    assert list(np.flatnonzero(point(forecast, (0, 0)).t2m.isna())) == [5]
    assert "t2m holds only NaN at 1 steps" in caplog.text
    with pytest.raises(WeatherZooError, match=r"NaN.*t2m.*lead of 6 h from 2020-01-01T12"):
        point(forecast, (1, 0))


def test_the_command_writes_a_table_in_which_names_stay_text(cli, tmp_path):
    FORECAST[[MSL, T2M]].rename({T2M: "=1+1"}).to_zarr(tmp_path / "f.zarr", zarr_format=2)
    asked = "point", tmp_path / "f.zarr", "--at", "45,-45", "--at=-45,0", "--init", "2020-01-01T06"
    assert cli(*asked, "--out", tmp_path / "p.csv").status == 0
    table = pd.read_csv(tmp_path / "p.csv")
    assert list(table) == ["latitude", "longitude", "init", "time", "'=1+1", "msl"]
    assert list(table.iloc[2, :4]) == [45, -45, "2020-01-01T06:00:00", "2020-01-01T18:00:00"]
    assert np.float32(table.msl[2]) == FORECAST[MSL][1, 2, 1, 7]
    assert cli(*asked, "--out", tmp_path / "p.pdf").status == 0
    assert (tmp_path / "p.pdf").read_bytes().startswith(b"%PDF")
    assert ".csv, .png" in cli(*asked, "--out", tmp_path / "p.txt").err


def test_an_ensembles_meteogram_has_its_median_and_range(caplog):
    table = point(ENSEMBLE, (45, 90), variables="t2m")
    figure = plot_meteogram(table)
    (axes,), members = figure.axes, ENSEMBLE[T2M].values[0, :, :, 1, 2] - 273.15
    np.testing.assert_allclose(axes.lines[0].get_ydata(), np.median(members, 1), atol=1e-4)
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((members.min(), members.max()), abs=1e-4)
    assert (axes.get_ylabel(), figure.get_suptitle().split("\n")[0]) == ("°C", "45°N 90°E")
    assert "first initial time" in caplog.text


@pytest.mark.parametrize("at", ["London", (91, 0), [], "51.5"])
def test_what_is_no_place_is_refused(at):
    with pytest.raises(WeatherZooError, match="not a position"):
        point(TRUTH, at)


def test_the_truth_is_matched_by_valid_time_on_its_own_grid(caplog):
    truth = make_data(REGION).isel(time=slice(4))[[T2M, MSL]]
    truth[T2M] = (truth[T2M] - 273.15).assign_attrs(units="degC")
    table = point(ENSEMBLE, [(55.25, -0.5), (55, 1)], truth=truth, variables="t2m,t850")
    there = truth[T2M].interp(latitude=55.25, longitude=359.5).to_series() + 273.15
    rows = table[table.longitude == -0.5]
    np.testing.assert_allclose(rows.t2m_truth, there.reindex(rows.time), 1e-6)
    assert "t850_truth" not in table and "lacks t850" in caplog.text and "lacks 1 of" in caplog.text

    axes = plot_meteogram(rows).axes[0]
    np.testing.assert_allclose(axes.lines[1].get_ydata(), there[:3] - 273.15, atol=1e-4)
    for wrong, message in ((ENSEMBLE, "truth"), (a_year_earlier(truth), "none of the forecast's")):
        with pytest.raises(WeatherZooError, match=message):
            point(ENSEMBLE, (55, 1), truth=wrong)


@pytest.mark.parametrize("west", [0, -180])
def test_only_the_box_round_a_place_is_read_and_all_its_steps_at_once(tmp_path, monkeypatch, west):
    whole = make_data()[[MSL]]
    stored = whole.assign_coords(longitude=(whole.longitude - west) % 360 + west)
    stored.sortby(["latitude", "longitude"]).to_netcdf(tmp_path / "a.nc")
    shapes, read = [], header._DeferredArray._read

    def noted(*key):
        values = read(*key)
        shapes.append(values.shape)
        return values

    monkeypatch.setattr(header._DeferredArray, "_read", noted)
    table = point(tmp_path / "a.nc", (20, 250))
    np.testing.assert_allclose(table.msl, whole[MSL].interp(latitude=20, longitude=250), 1e-7)
    assert shapes == [(whole.sizes["time"], 2, 2)]


def test_an_undeclared_fill_value_beside_a_place_is_no_weather():
    data = make_data()[[MSL]].copy(deep=True)
    data[MSL][2, 1, 1] = -9999
    with pytest.raises(WeatherZooError, match="NaN or infinite values in msl"):
        point(data, (data.latitude[1].item() - 1, data.longitude[1].item() + 1))
