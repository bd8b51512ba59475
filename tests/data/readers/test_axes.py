"""Axes are known by their attributes, and one that is not understood is never ignored."""

import numpy as np
import pytest
import xarray as xr

from tests.data.weather import HOUR, MSL, ORO, T2M, assert_same, save, weather, write_grib
from weatherzoo import WeatherZooError
from weatherzoo.data.assembly.era5 import open_era5
from weatherzoo.domain.units import conversion

TRUE = weather()
TIMES = TRUE.time.values
Z500 = TRUE.geopotential.sel(level=500, drop=True).rename("z")
T850 = TRUE.temperature.sel(level=850, drop=True).rename("t")


@pytest.fixture(params=["memory", "netcdf"])
def read(request, tmp_path):
    """Opens a dataset directly, and by way of a file, whose header is read by other code."""
    if request.param == "memory":
        return open_era5
    return lambda data: open_era5(save(data, tmp_path / "a.nc"))


def renamed(data, old, new, values=None, **attrs):
    data = data.rename({old: new})
    return data.assign_coords({new: (new, data[new].values if values is None else values, attrs)})


def at(field, name, value, as_axis=False, **attrs):
    field = field.assign_coords({name: ((), value, attrs)})
    return field.expand_dims(name) if as_axis else field


def dated(values, name="time", **attrs):
    return renamed(TRUE, "time", name, np.asarray(values), **attrs)


def by_lead(initial, lead, **attrs):
    steps = renamed(TRUE, "time", lead, [6, 12, 18, 24], **attrs)
    return steps.expand_dims({initial: TIMES[:1] - 6 * HOUR})


FORMS = {
    "pressure by units": renamed(TRUE, "level", "p", units="mbar"),
    "pressure by standard name": renamed(TRUE, "level", "k", standard_name="air_pressure"),
    "levelist": renamed(TRUE, "level", "levelist", units="millibars"),
    "pressure": TRUE.rename(level="pressure"),
    "isobaric3 in Pa": renamed(TRUE, "level", "isobaric3", [25e3, 5e4, 85e3], units="Pa"),
    "latitude by units": renamed(TRUE, "latitude", "g0_lat_1", units="degrees_north"),
    "longitude by standard name": renamed(TRUE, "longitude", "x", standard_name="longitude"),
    "time by units": dated([0, 6, 12, 18], "t0", units="hours since 2020-01-01"),
    "CDO's absolute time": dated(20200101 + np.arange(4) / 4, units="day as %Y%m%d.%f"),
    "NCAR's digits": dated(2020010100 + 6 * np.arange(4), "utc_date"),
    "NCAR's forecasts": by_lead("forecast_initial_time", "forecast_hour", units="hours"),
    "lead by standard name": by_lead("time", "k", units="h", standard_name="forecast_period"),
    "NOMADS": dated(737_426 + np.arange(4) / 4 - 1e-9, units="days since 1-1-1 00:00:0.0"),
    "text": dated(np.datetime_as_string(TIMES, "m")),
    "cftime": TRUE.convert_calendar("proleptic_gregorian", use_cftime=True),
    "GraphCast": dated(TIMES - TIMES[0])
    .expand_dims("batch")
    .assign_coords(datetime=(("batch", "time"), TIMES[None])),
    "CF's notes on a forecast": dated(TIMES, standard_name="time").assign_coords(
        forecast_period=("time", [6, 12, 18, 24], {"units": "hours"}),
        forecast_reference_time=TIMES[0] - 6 * HOUR,
    ),
    "a scalar forecast hour": at(dated(TIMES - 24 * HOUR), "fhr", 24, units="hours"),
    "a time axis for each variable": TRUE.assign({MSL: TRUE[MSL].rename(time="time_2")}),
    "CDO's numbers": TRUE.rename({MSL: "var151", T2M: "var167", "geopotential": "var129"}),
    "t at 2 m": TRUE.drop_vars(T2M).assign(T=at(TRUE[T2M], "height", 2, True, units="m")),
    "cfgrib's scalars": TRUE.assign_coords(surface=0.0, meanSea=0.0, heightAboveGround=2.0),
    "a projection": at(TRUE, "crs", 0, grid_mapping_name="latitude_longitude"),
}


@pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
@pytest.mark.parametrize("form", FORMS)
def test_form(read, form, caplog):
    assert_same(read(FORMS[form]), TRUE, rtol=3e-7)
    assert not caplog.text


def test_each_variable_is_on_its_own_pressure_axis(read):
    z, t = at(Z500, "plev_2", 5e4, True, units="Pa"), at(T850, "plev", 85e3, True, units="Pa")
    data = read(xr.merge([z, t]))
    np.testing.assert_array_equal(data.geopotential.sel(level=500), Z500)
    np.testing.assert_array_equal(data.temperature.sel(level=850), T850)
    assert data.geopotential.sel(level=850).isnull().all()


OTHER_LEVELS = {
    "hybrid": (137, {}),
    "theta": (320.0, {"units": "K"}),
    "tropopause": (0.0, {}),
    "levelist": (330, {}),
    "level": (330, {"long_name": "levelist"}),
    "lev": (0.995, {"standard_name": "atmosphere_sigma_coordinate"}),
    "lv_SPDY5": (3000, {"units": "Pa"}),
    "k": (3, {"axis": "Z"}),
    "p": (500, {}),
}


@pytest.mark.parametrize("as_axis", [False, True])
@pytest.mark.parametrize("name", OTHER_LEVELS)
def test_z_on_another_kind_of_level_is_neither_orography_nor_pressure(read, name, as_axis):
    value, attrs = OTHER_LEVELS[name]
    with pytest.raises(WeatherZooError, match=f"{name} = {value}.*not pressures"):
        read(at(Z500, name, value, as_axis, **attrs).to_dataset())


def test_a_level_that_only_an_attribute_tells(read):
    with pytest.raises(WeatherZooError, match="tropopause"):
        read(T850.assign_attrs(GRIB_typeOfLevel="tropopause").to_dataset())


def test_a_level_that_labels_another_axis(read):
    on_theta = Z500.expand_dims("k").assign_coords(theta=("k", [320.0]))
    moving = Z500.assign_coords(level=("time", [500, 500, 850, 850]))
    for field, cause in ((on_theta, "theta = 320"), (moving, "differs from map to map")):
        with pytest.raises(WeatherZooError, match=cause):
            read(field.to_dataset())


def test_maps_with_the_names_of_axes_and_fields_that_are_no_maps(read, caplog):
    data = read(
        TRUE.assign(
            pressure=TRUE[MSL], height=TRUE[MSL], u=TRUE.temperature[..., 0].drop_vars("longitude")
        )
    )
    assert_same(data.drop_vars(["pressure", "height"]), TRUE)
    assert "Left out: u." in caplog.text


def test_levels_numbered_one_by_one_are_model_levels():
    with pytest.raises(WeatherZooError, match="not pressures"):
        open_era5(TRUE.temperature.assign_coords(level=[135, 136, 137]))
    assert open_era5(TRUE.temperature.assign_coords(level=[1, 2, 3])).level[-1] == 3


def test_a_scalar_level_is_that_of_the_upper_air_fields(read, caplog):
    others = dict.fromkeys(["tp", "swh", "pv"], TRUE[MSL].drop_attrs()) | {"orog": TRUE[ORO]}
    data = read(at(Z500.to_dataset().assign(others), "level", 500))
    assert {name for name in data if "level" in data[name].dims} == {
        "geopotential",
        "potential_vorticity",
    }
    assert "level of 'swh'" in caplog.text and "'tp'" not in caplog.text
    assert "level" in open_era5(at(TRUE[MSL].rename("tracer"), "level", 500)).tracer.dims


def test_two_scalar_levels_are_ambiguous(read):
    with pytest.raises(WeatherZooError, match="which level 'z' is at"):
        read(xr.merge([at(Z500, "plev", 5e4), at(T850, "plev_2", 85e3)]))


def test_a_surface_field_at_another_height():
    with pytest.raises(WeatherZooError, match="at 80 m, and not at 2 m"):
        open_era5(at(TRUE[T2M], "height", 80, True))


def test_an_unknown_scalar_is_named(read, caplog):
    assert_same(read(at(TRUE, "quantile", 0.9)), TRUE)
    assert "without regard to quantile = 0.9" in caplog.text


def test_what_is_left_out_is_named(read, tmp_path, caplog):
    assert_same(read(TRUE.assign(stl=TRUE[MSL].expand_dims(soil=2))), TRUE)
    assert "along soil" in caplog.text and "Left out: stl." in caplog.text
    path = write_grib(TRUE, tmp_path / "a.grib")
    open_era5(write_grib(T850.to_dataset(), path, typeOfLevel="tropopause"))
    assert "Left out: t, on tropopause." in caplog.text


def test_times_that_cannot_be_real(read):
    with pytest.raises(WeatherZooError, match="calendar is 'noleap'"):
        read(TRUE.convert_calendar("noleap"))


def test_seconds_since_1970_are_not_taken_for_digits():
    with pytest.raises(WeatherZooError, match="not decoded"):
        open_era5(dated(1_701_010_100 + np.arange(4)))


def test_a_dataset_that_was_opened_raw(tmp_path):
    encoding = {MSL: {"dtype": "int16", "scale_factor": 0.5, "add_offset": 1e5, "_FillValue": -9}}
    with xr.open_dataset(save(TRUE, tmp_path / "a.nc", encoding=encoding), decode_cf=False) as raw:
        assert_same(open_era5(raw), TRUE)


SPELLINGS = [
    ("m2 s-2", 1, "meter ** 2 / second ** 2|m^2/s^2|m2s-2|m+2 s-2|J kg**-1|m² s⁻²|m2.s-2|J/kg"),
    ("m2 s-2", 9.80665, "m|gpm|Meters|geopotential meters|geopotential_meter"),
    ("m2 s-2", 98.0665, "dam|gpdm"),
    ("Pa", 100, "hPa|mb|millibars|Hectopascal(hPa)|hectopascal"),
    ("Pa", 1, "Pa|pascals|kg m-1 s-2"),
    ("K", 1, "K|degK|°K|degrees_Kelvin|kelvin|degrees K"),
    ("m s-1", 1, "m/s|ms-1|m s**-1|meter s-1|metres per second|meters_per_second|m/sec"),
    ("m s-1", 1 / 3.6, "km/h|kmh-1|kilometer / hour"),
    ("m s-1", 1852 / 3600, "kt|kts|knots"),
    ("kg kg-1", 1, "kg/kg|kgkg-1|g/g|1|dimensionless|kilogram / kilogram"),
    ("kg kg-1", 1e-3, "g/kg|g kg**-1|gkg-1"),
    ("Pa s-1", 100, "hPa/s|hpas-1"),
    ("s-1", 1, "1/s|/s|s**-1|1 / second"),
    ("%", 100, "1|(0 - 1)|0-1|fraction"),
    ("%", 1, "%|percent"),
    ("m", 1e-3, "mm|kg m**-2|kg/m2"),
    ("m", 1, "m of water equivalent"),
    ("J m-2", 1, "J m**-2|W m-2 s"),
]


@pytest.mark.parametrize(("era5", "scale", "spellings"), SPELLINGS)
def test_units_by_their_meaning(era5, scale, spellings):
    for spelling in spellings.split("|"):
        assert conversion(spelling, era5)[1:] == (pytest.approx(scale), 0), spelling


def test_temperature_scales_and_other_quantities():
    for spelling, boiling in {"degree_Celsius": 100, "°C": 100, "deg C": 100, "degF": 212}.items():
        assert conversion(spelling, "K").convert(np.array(boiling)) == pytest.approx(373.15)
    wrong = {"m s-2": "m s-1", "W m-2": "J m-2", "mm/hr": "m", "degC": "Pa", "degrees": "K"}
    assert not any(conversion(*pair) for pair in wrong.items())


@pytest.mark.parametrize("scale", [0.01, 1])
def test_relative_humidity_without_units(scale):
    percent = xr.DataArray([0.5, 40, 90], {"level": TRUE.level}).broadcast_like(TRUE.temperature)
    data = open_era5((percent * scale).to_dataset(name="relative_humidity"))
    np.testing.assert_allclose(data.relative_humidity.sel(level=250), 0.5, rtol=1e-6)


def test_coordinates_may_be_named_unlike_their_axes():
    data = TRUE.drop_vars(["latitude", "longitude", "level"]).assign(
        lat=("latitude", TRUE.latitude.values),
        lon=("longitude", TRUE.longitude.values),
        lev=("level", TRUE.level.values),
    )
    xr.testing.assert_equal(open_era5(data), open_era5(TRUE))


@pytest.mark.parametrize(("levels", "are_pressures"), [([96, 105, 137], 0), ([10, 50, 100], 1)])
def test_bare_model_levels_are_no_pressures(levels, are_pressures):
    data = TRUE[["temperature"]].assign_coords(level=levels)
    if are_pressures:
        assert open_era5(data).level.values.tolist() == levels
    else:
        with pytest.raises(WeatherZooError, match="not pressures"):
            open_era5(data)
