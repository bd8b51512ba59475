"""Other tools' names for the table's variables."""

import numpy as np
import pytest
import xarray as xr

from tests.data.weather import MSL, T2M, weather
from tests.forecasting.fakes import Fake
from tests.tasks import task_of
from weatherzoo import open_era5, rollout, score
from weatherzoo.data.summary import holdings

TRUE = weather()
FLAT, ALOFT = TRUE[T2M].drop_attrs(), TRUE.temperature.drop_attrs()


def read(*names, like=FLAT, **attrs):
    data = xr.Dataset({name: like.assign_attrs(attrs) for name in names})
    return {*holdings(open_era5(data)).names}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("air uwnd vwnd omega shum", "t u v w q"),
        ("TMP_2_ISBL U_GRD_2_ISBL V_VEL_2_ISBL HGT_2_ISBL SPF_H_2_ISBL", "t u w z q"),
        ("TMP_P0_L100_GLL0 VGRD_P0_L100_GLL0 Z_GDS0_ISBL", "t v z"),
    ],
)
def test_on_levels(names, expected):
    found = read(*names.split(), like=ALOFT.sel(level=[500]))
    assert found == {f"{name}500" for name in expected.split()}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("air uwnd slp omega", "t2m u10 msl omega"),
        ("TMP_2_HTGL V_GRD_2_HTGL PRMSL_2_MSL PRES_2_SFC", "t2m v10 msl sp"),
        ("TMP_2_TRO HGT_2_ISBL", "TMP_2_TRO HGT_2_ISBL"),
        ("slp msl", "slp msl"),
        ("t2 u10 apcp r2 z0", "t2m u10 apcp r2 z0"),
    ],
)
def test_without_levels(names, expected):
    assert read(*names.split()) == {*expected.split()}


@pytest.mark.parametrize(
    ("names", "is_aloft"),
    [
        ("u100 u100m", True),
        ("u100 u10m", True),
        ("u100 u850", True),
        ("u100 t100", True),
        ("u100 t2m", False),
        ("u100 u10 u850", False),
    ],
)
def test_u100_is_at_100_hpa_only_among_earth2studios_names(names, is_aloft):
    data = open_era5(xr.Dataset({name: FLAT + at for at, name in enumerate(names.split())}))
    wind = data.u_component_of_wind.sel(level=100) if is_aloft else data["100m_u_component_of_wind"]
    np.testing.assert_array_equal(wind, FLAT)


def test_attributes_can_say_that_it_is_something_else():
    assert read("air", long_name="Air temperature at sigma level 995") == {"air"}
    assert read("air", level_desc="2 m") == {"t2m"}
    assert read("u200", long_name="200 metre U wind component") == {"u200"}
    assert not open_era5(FLAT.rename("u200").assign_attrs(long_name="200 m wind")).get("level")
    assert read("slp", units="m") == {"slp"}


def test_a_model_that_knows_a_field_by_its_files_name_gets_it_in_its_files_units():
    height = (TRUE.geopotential.sel(level=500, drop=True) / 9.80665).assign_attrs(units="m")
    data = xr.Dataset({"slp": (TRUE[MSL] / 100).assign_attrs(units="hPa"), "z500": height})
    opened = open_era5(data)
    np.testing.assert_allclose(opened[MSL], TRUE[MSL], rtol=1e-6)
    np.testing.assert_allclose(opened.geopotential[:, 0], TRUE.geopotential[:, 1], rtol=1e-6)
    for given in (data, opened):
        forecast = rollout(Fake(task_of(6, ("slp", "z500"))), given, TRUE.time.values[0], lead="6h")
        for name, field in data.items():
            np.testing.assert_allclose(forecast[name][0, 1], field[0] + 1, rtol=1e-6)
        bias = score(forecast, given).query("lead_hours == 6").bias
        np.testing.assert_allclose(bias, 1 - np.array([0.6, 30 / 9.80665]), atol=2e-3)


@pytest.mark.parametrize(("kelvin", "ratio"), [(280, 1), (245, 1.32), (220, 1.66)])
def test_weatherbench_2s_relative_humidity_is_replaced_by_era5s(kelvin, ratio):
    """Air that is half saturated over water, by Bolton's formula."""
    vapour = 0.5 * 6.112 * np.exp(17.67 * (kelvin - 273.15) / (kelvin - 29.65))
    ones = xr.ones_like(ALOFT)
    data = xr.Dataset(
        {"t": kelvin * ones, "q": ones * 0.622 * vapour / (ones.level - 0.378 * vapour)}
    )
    found = open_era5(data.assign(relative_humidity=ones / 2)).relative_humidity
    np.testing.assert_allclose(found, 50 * ratio, rtol=0.02)
    np.testing.assert_array_equal(open_era5(data.assign(r=40 * ones)).relative_humidity, 40)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("H QV T U OMEGA", "z500 q500 t500 u500 w500"),  # MERRA-2
        ("zg hus ta ua wap", "z500 q500 t500 u500 w500"),  # CMIP
    ],
)
def test_other_reanalyses_on_levels(names, expected):
    assert read(*names.split(), like=ALOFT.sel(level=[500])) == {*expected.split()}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("SLP PS T2M U10M TQV H500 T850 U250", "msl sp t2m u10 tcwv z500 t850 u250"),
        ("psl tas uas ta", "msl t2m u10 ta"),
        ("PRMSL_meansealevel TMP_2maboveground UGRD_10maboveground", "msl t2m u10"),
        ("HGT_500mb HGT_850mb RH_700mb PRES_surface TMP_surface", "z500 z850 r700 sp skt"),
        ("TMP_80maboveground TMP_tropopause", "TMP_80maboveground TMP_tropopause"),
    ],
)
def test_other_reanalyses_without_levels(names, expected):
    assert read(*names.split()) == {*expected.split()}


def test_a_height_in_a_name_of_wgrib2s_is_converted():
    data = (TRUE.geopotential.sel(level=500, drop=True) / 9.80665).drop_attrs().rename("HGT_500mb")
    np.testing.assert_allclose(open_era5(data).geopotential[:, 0], data * 9.80665, 1e-6)
    np.testing.assert_allclose(open_era5(data, needed=["HGT_500mb"]).HGT_500mb, data, 1e-6)


def test_a_standard_name_identifies_a_variable_only_where_it_is_sure():
    warm = {"standard_name": "air_temperature"}
    assert read("x", standard_name="air_pressure_at_mean_sea_level") == {"msl"}
    assert read("x", like=ALOFT.sel(level=[500]), **warm) == {"t500"}
    assert read("x", like=FLAT.assign_coords(height=2.0), **warm) == {"t2m"}
    assert read("x", like=FLAT.assign_coords(height=80.0), **warm) == {"x"}
    assert read("x", **warm) == {"x"}
    at_2m = FLAT.assign_coords(height=2.0)
    assert read("tasmax", like=at_2m, cell_methods="time: maximum", **warm) == {"tasmax"}
    assert read("x", "y", like=at_2m, **warm) == {"x", "y"}


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_an_axis_of_variables_is_split_by_its_labels(tmp_path, suffix):
    fields = {"msl": TRUE[MSL], "t2m": FLAT, "t850": ALOFT.sel(level=850, drop=True)}
    array = xr.Dataset(fields).to_dataarray("variable").transpose("time", ...)
    array = array.assign_attrs(units="Pa").assign_coords(variable=np.array([*fields], object))
    (array.to_netcdf if suffix == "nc" else array.to_zarr)(path := tmp_path / f"a.{suffix}")
    xr.testing.assert_equal(data := open_era5(path), open_era5(array))
    np.testing.assert_array_equal(data[T2M], FLAT)
    np.testing.assert_array_equal(data.temperature, ALOFT.sel(level=[850]))
