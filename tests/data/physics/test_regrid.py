import numpy as np
import pytest
import xarray as xr

from tests.data.weather import MSL, ORO, T2M, weather
from weatherzoo import WeatherZooError
from weatherzoo.data.assembly.era5 import open_era5
from weatherzoo.data.physics.regrid import regrid
from weatherzoo.domain.grid import Grid

OFF_POLE = Grid(tuple(np.arange(87.5, -90, -5)), tuple(np.arange(2.5, 360, 5)))


def field(grid, formula, name="f"):
    latitude, longitude = np.meshgrid(grid.latitude, grid.longitude, indexing="ij")
    values = formula(np.deg2rad(latitude), np.deg2rad(longitude))
    coords = {"latitude": list(grid.latitude), "longitude": list(grid.longitude)}
    return xr.Dataset({name: (list(coords), values)}, coords)


def smooth(lat, lon):
    return np.sin(lat) + np.cos(lat) * np.sin(lon + 1) + np.cos(lat) ** 2 * np.cos(2 * lon)


def noise(lat, lon):
    return np.random.default_rng(0).normal(size=lat.shape)


def box(north, west, rows, columns, step):
    return Grid(tuple(north - step * np.arange(rows)), tuple(west + step * np.arange(columns)))


@pytest.mark.parametrize("source", [Grid.globe(37, 72), OFF_POLE])
@pytest.mark.parametrize("target", [Grid.globe(7, 12), Grid.globe(12, 23)])
def test_coarsening_keeps_the_global_mean(source, target):
    def mean(data):
        rows = data.latitude.values
        half = (rows[0] - rows[1]) / 2
        area = np.subtract(*np.sin(np.deg2rad(np.clip([rows + half, rows - half], -90, 90))))
        return np.average(data.f.values.mean(1), weights=area)

    data = field(source, noise)
    assert mean(regrid(data, target)) == pytest.approx(mean(data), abs=1e-7)


def test_coarsening_averages_across_the_prime_meridian():
    data = field(Grid.globe(3, 8), lambda lat, lon: 0 * lat + np.array([1, 2, 0, 0, 0, 0, 0, 10]))
    result = regrid(data, Grid.globe(3, 4)).f[1]
    np.testing.assert_allclose(result, [10 / 4 + 1 / 2 + 2 / 4, 2 / 4, 0, 10 / 4])


def test_refining_is_bilinear():
    def plane(lat, lon):
        return lat * lon + 2 * lat - lon

    target = box(59.5, 350.25, 30, 40, 0.25)
    result = regrid(field(box(60, 350, 10, 12, 1.0), plane), target)
    np.testing.assert_allclose(result.f, field(target, plane).f, atol=1e-6)


@pytest.mark.parametrize("target", [Grid.globe(91, 180), box(20, 340, 10, 30, 2.0)])
def test_refining_is_periodic_and_reaches_the_poles(target):
    result = regrid(field(OFF_POLE, smooth), target)
    np.testing.assert_allclose(result.f, field(target, smooth).f, atol=0.01)


def test_a_pole_has_one_temperature_and_one_wind():
    target = Grid.globe(91, 180)
    scalar = regrid(field(OFF_POLE, noise), target).f
    assert np.ptp(scalar.values[[0, -1]], axis=1).max() < 1e-6
    # A flow straight across the pole, whose eastward component goes round as a sine.
    name = "u_component_of_wind"
    wind = regrid(field(OFF_POLE, lambda lat, lon: np.sin(lon), name), target)[name]
    np.testing.assert_allclose(wind[0], np.sin(np.deg2rad(target.longitude)), atol=2e-3)


@pytest.mark.parametrize("target", [Grid.globe(10, 16), Grid.globe(50, 100)])
def test_soil_type_takes_the_nearest_value(target):
    source = Grid(tuple(np.arange(87.3, -90, -5)), tuple(np.arange(1.01, 360, 5)))
    data = field(source, lambda lat, lon: np.floor(abs(noise(lat, lon)) * 2), "soil_type")
    rows = abs(np.subtract.outer(target.latitude, source.latitude)).argmin(1)
    columns = np.cos(np.deg2rad(np.subtract.outer(target.longitude, source.longitude))).argmax(1)
    expected = data.soil_type.values[rows][:, columns]
    np.testing.assert_array_equal(regrid(data, target).soil_type, expected)


def test_a_box_on_the_same_points_is_cut_out_exactly():
    data = field(Grid.globe(19, 36), noise).astype("f4")
    expected = data.f.sel(latitude=[60, 50], longitude=[340, 350, 0, 10])
    np.testing.assert_array_equal(regrid(data, box(60, 340, 2, 4, 10.0)).f, expected)


def test_a_gap_spreads_only_to_the_cells_that_touch_it():
    data = field(Grid.globe(19, 36), smooth)
    data.f[6, 9] = np.nan
    assert np.argwhere(np.isnan(regrid(data, Grid.globe(7, 12)).f.values)).tolist() == [[2, 3]]


@pytest.mark.parametrize(
    "target",
    [Grid.globe(7, 12), box(61, 0, 3, 3, 1.0), box(55, 359, 3, 3, 1.0), box(55, 8, 3, 3, 1.0)],
)
def test_it_does_not_extrapolate(target):
    data = weather(latitude=60 - np.arange(10.0), longitude=np.arange(10.0))
    for attempt in (lambda: regrid(data, target), lambda: open_era5(data, grid=target)):
        with pytest.raises(WeatherZooError, match=r"10 × 10 regional.*does not cover"):
            attempt()


def test_files_on_different_grids_meet_on_the_one_asked_for(reads):
    fine = weather(latitude=np.linspace(90, -90, 9), longitude=np.arange(16) * 22.5)
    coarse = weather()
    data = open_era5(coarse[[MSL]], fine[[T2M]], grid=Grid.of(coarse))
    assert not reads
    np.testing.assert_array_equal(data[MSL], coarse[MSL])
    np.testing.assert_array_equal(data[T2M], regrid(fine, Grid.of(coarse))[T2M])
    # Static fields need not be asked.
    data = open_era5(coarse[[MSL]], fine[[ORO]])
    np.testing.assert_array_equal(data[ORO], regrid(fine, Grid.of(coarse))[ORO])


def test_a_grid_that_stops_one_row_short_of_a_pole():
    globe = Grid.globe(19, 36)
    data = field(Grid(globe.latitude[:-1], globe.longitude), noise)
    result = regrid(data, globe).f.values
    np.testing.assert_allclose(result[:-1], data.f, atol=1e-6)
    np.testing.assert_allclose(result[-1], data.f[-1].mean(), atol=1e-6)
    assert np.isfinite(regrid(data.rename(f="tp"), Grid.globe(37, 72)).tp).all()
    with pytest.raises(WeatherZooError, match="does not cover"):
        regrid(data.isel(latitude=slice(-1)), globe)


def test_a_sea_field_is_the_mean_of_the_sea_in_a_cell():
    row = np.array([np.nan, 280, 290, np.nan, np.nan, np.nan, 300, 270])
    data = field(Grid.globe(3, 8), lambda lat, lon: 0 * lat + row, "sst")
    expected = [275, (280 + 2 * 290) / 3, np.nan, (2 * 300 + 270) / 3]
    np.testing.assert_allclose(regrid(data, Grid.globe(3, 4)).sst[1], expected)


def test_rain_keeps_its_total_on_a_finer_grid():
    source, target = Grid.globe(7, 12), Grid.globe(20, 31)
    data = field(source, lambda lat, lon: noise(lat, lon).clip(0), "tp")
    result = regrid(data, target).tp.values
    expected = np.average(data.tp.mean("longitude"), weights=source.area_weights())
    assert np.average(result.mean(1), weights=target.area_weights()) == pytest.approx(expected)
    assert result.min() >= 0
