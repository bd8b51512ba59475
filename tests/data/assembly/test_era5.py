"""The same weather, however it was saved, gives the same dataset."""

import zipfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.data.weather import HOUR, MSL, ORO, T2M, assert_same, packed, save, weather, write_grib
from tests.servers import serve
from weatherzoo.data.assembly.era5 import open_era5
from weatherzoo.data.summary import describe_data

TRUE = weather()
CHANGING = TRUE.drop_vars([ORO, "land_sea_mask"])

PERTH = pd.date_range("2020-01-01T08:00+08:00", periods=4, freq="6h")


def relabel(data, axis, values, **attrs):
    return data.assign_coords({axis: (axis, np.asarray(values), attrs)})


def in_units(name, units, scale=1.0, offset=0.0, called=None):
    field = (TRUE[name].astype(float) - offset) / scale
    field.attrs = {"units": units} if units else {}
    return TRUE.drop_vars(name).assign({called or name: field})


def as_forecast(step="step", durations=None):
    steps = (TRUE.time - TRUE.time[0]).values if durations is None else durations
    return TRUE.rename(time=step).assign_coords({step: steps, "time": TRUE.time.values[0]})


def with_expver():
    final = TRUE.time < TRUE.time[2]
    versions = [(CHANGING + 1).where(final, CHANGING), CHANGING.where(final)]
    return xr.concat(versions, xr.DataArray([5, 1], dims="expver")).assign(
        TRUE[[ORO, "land_sea_mask"]]
    )


FORMS = {
    "valid_time": TRUE.rename(time="valid_time"),
    "times descend": TRUE.isel(time=[3, 1, 2, 0]),
    "times repeat": TRUE.isel(time=[0, 1, 1, 2, 3]),
    "time in seconds": TRUE.assign_coords(time=TRUE.time.values.astype("datetime64[s]")),
    "time to be decoded": relabel(TRUE, "time", [0, 6, 12, 18], units="hours since 2020-01-01"),
    "time zone": TRUE.assign_coords(time=PERTH),
    "time zone beside the axis": TRUE.drop_vars("time").assign_coords(valid_time=("time", PERTH)),
    "time zone of one time": as_forecast().assign_coords(time=PERTH[0]),
    "time zone of a selection": as_forecast().assign_coords(time=PERTH).isel(time=0),
    "time zones that differ": TRUE.assign_coords(time=[*PERTH[:2], *PERTH[2:].tz_convert("UTC")]),
    "date": TRUE.rename(time="date"),
    "valid_time renamed": TRUE.assign_coords(
        time=TRUE.time.assign_attrs(standard_name="time"), step=("time", 6 * HOUR * np.arange(4))
    ),
    "time and step": as_forecast(),
    "step in hours": as_forecast(durations=("step", [0, 6, 12, 18], {"units": "hours"})),
    "our forecast": as_forecast("prediction_timedelta").expand_dims("time"),
    "scalar step": TRUE.assign_coords(time=TRUE.time - 3 * HOUR, step=3 * HOUR),
    **{
        name: TRUE.rename(level=name) for name in ("pressure_level", "isobaricInhPa", "plev", "lev")
    },
    "millibars": relabel(TRUE, "level", [250, 500, 850], units="millibars"),
    "ARCO's hPa": relabel(TRUE, "level", [250, 500, 850], units="Hectopascal(hPa)"),
    "levels in Pa": relabel(TRUE, "level", TRUE.level * 100, units="Pa"),
    "levels in Pa, undeclared": relabel(TRUE, "level", TRUE.level * 100),
    "levels descend": TRUE.isel(level=[2, 1, 0]),
    "lat and lon": TRUE.rename(latitude="lat", longitude="lon"),
    "south first": TRUE.sortby("latitude"),
    "from -180": relabel(TRUE, "longitude", (TRUE.longitude + 180) % 360 - 180).sortby("longitude"),
    "east to west": TRUE.sortby("longitude", ascending=False),
    "360 repeated": relabel(TRUE.isel(longitude=[*range(8), 0]), "longitude", np.arange(9) * 45),
    "dimensions reversed": TRUE.transpose("longitude", "latitude", "level", "time"),
    "float64": TRUE.astype(float),
    "dask": TRUE.chunk(time=1),
    "short names": TRUE.rename({MSL: "msl", T2M: "t2m", "geopotential": "z", "temperature": "t"}),
    "GRIB and GFS names": TRUE.rename({T2M: "2t", MSL: "prmsl", ORO: "orog"}),
    "NCAR names": TRUE.rename({T2M: "VAR_2T", MSL: "MSL", "geopotential": "Z"}),
    "z without levels": TRUE.rename({ORO: "z"}),
    "static in time": TRUE.assign({ORO: TRUE[ORO].expand_dims(time=TRUE.time)}).rename({ORO: "z"}),
    "height of one": TRUE.assign({T2M: TRUE[T2M].expand_dims(height=[2])}),
    "no units": in_units("geopotential", None),
    "CDS units": in_units("geopotential", "m**2 s**-2"),
    "hPa": in_units(MSL, "hPa", 100),
    "°C": in_units(T2M, "°C", offset=273.15),
    "degC": in_units("temperature", "degC", offset=273.15),
    "g/kg": in_units("specific_humidity", "g/kg", 0.001),
    "z in metres": in_units("geopotential", "m", 9.80665),
    "gh": in_units("geopotential", None, 9.80665, called="gh"),
    "orography": in_units(ORO, "m", 9.80665, called="orography"),
    "expver coordinate": TRUE.assign_coords(expver=("time", ["0001"] * 2 + ["0005"] * 2), number=0),
    "expver dimension": with_expver(),
}


@pytest.mark.parametrize("form", FORMS)
def test_form(form):
    assert_same(open_era5(FORMS[form]), TRUE, rtol=3e-7)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.nc", {"format": "NETCDF3_CLASSIC"}),
        ("a.nc", {"format": "NETCDF3_64BIT", "encoding": packed(TRUE), "unlimited_dims": ["time"]}),
        ("météo [1].nc", {}),
        ("netcdf.grib", {}),
        ("a.zarr", {"zarr_format": 2, "consolidated": True}),
        ("a.zarr", {"zarr_format": 3}),
    ],
)
def test_container(tmp_path, name, options):
    assert_same(open_era5(save(TRUE, tmp_path / name, **options)), TRUE)


@pytest.mark.parametrize(
    ("edition", "form", "keys"),
    [
        (1, "from -180", {}),
        (2, "south first", {"step": 6}),
        (2, "levels descend", {"jPointsAreConsecutive": 1}),
    ],
)
def test_grib_with_mixed_kinds_of_level(tmp_path, edition, form, keys):
    path = write_grib(FORMS[form], tmp_path / "a.grib", edition, **keys)
    assert_same(open_era5(path), TRUE)
    assert list(tmp_path.iterdir()) == [path]


def test_grib_temperature_at_the_ground_and_on_other_levels_is_kept_apart(tmp_path):
    path = write_grib(TRUE, tmp_path / "a.grib")
    ground = TRUE[["temperature"]].isel(level=0, drop=True) + 5
    write_grib(ground, path, typeOfLevel="surface")
    write_grib(ground, path, typeOfLevel="tropopause")
    data = open_era5(path)
    assert_same(data.drop_vars("temperature_at_surface"), TRUE)
    np.testing.assert_allclose(data.temperature_at_surface, ground.temperature, atol=1e-3)


def test_grib_after_a_bulletins_heading(tmp_path):
    (tmp_path / "bulletin").write_bytes(b"\x01\r\r\n001\r\r\nHTXA50 ECMF 010000\r\r\n")
    assert_same(open_era5(write_grib(TRUE, tmp_path / "bulletin")), TRUE)


def test_grib_gaps_are_nan(tmp_path):
    field = TRUE[[T2M]].where(TRUE.latitude < 90)
    path = write_grib(field.fillna(9999), tmp_path / "a.grib", bitmapPresent=1)
    np.testing.assert_allclose(open_era5(path)[T2M], field[T2M], atol=1e-3)


def test_zarr_by_url(tmp_path):
    save(TRUE, tmp_path / "a.zarr", zarr_format=2, consolidated=True)
    with serve(tmp_path) as server:
        assert_same(open_era5(f"{server.url}/a.zarr"), TRUE)


def test_cds_zip_under_a_netcdf_name(tmp_path):
    with zipfile.ZipFile(tmp_path / "download.nc", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(save(TRUE[[MSL]], tmp_path / "a.nc"), "data_stream-oper_stepType-instant.nc")
        archive.write(save(TRUE.drop_vars(MSL), tmp_path / "b.nc"), "more/b.nc")
        archive.writestr("__MACOSX/._b.nc", "resource fork")
    assert_same(open_era5(tmp_path / "download.nc"), TRUE)


def test_folder_pattern_and_home(tmp_path, monkeypatch):
    (tmp_path / "era5/2020").mkdir(parents=True)
    save(TRUE.isel(time=[0, 1]), tmp_path / "era5/2020/b.nc")
    save(TRUE.isel(time=[2]), tmp_path / "era5/2020/a.zarr")
    write_grib(TRUE.isel(time=[3]), tmp_path / "era5/2020/gfs.t18z.f000")
    (tmp_path / "era5/README.txt").write_text("GRIB and netCDF files")
    (tmp_path / "era5/loop").symlink_to(tmp_path / "era5")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert_same(open_era5("~/era5"), TRUE)
    assert_same(open_era5(tmp_path / "era5/2020/*", tmp_path / "era5"), TRUE)


def test_scalar_times_and_levels():
    maps = [TRUE.isel(time=time, level=level) for level in (2, 0, 1) for time in (1, 3, 0, 2)]
    assert_same(open_era5(maps), TRUE)


def test_forecasts_that_follow_each_other():
    runs = [
        CHANGING.isel(time=times).rename(time="step").assign_coords(step=[0 * HOUR, 6 * HOUR])
        for times in ([0, 1], [2, 3])
    ]
    data = xr.concat(runs, TRUE.time[::2]).transpose("step", ...)
    assert_same(open_era5(data), CHANGING)
    assert_same(open_era5(data.assign_coords(valid_time=data.step + data.time)), CHANGING)


@pytest.mark.parametrize(
    ("saved", "canonical"),
    [
        ([-20, -10, 0, 10], [340, 350, 360, 370]),
        ([0, 10, 340, 350], [340, 350, 360, 370]),
        ([-180, -170, 160, 170], [160, 170, 180, 190]),
        ([-100, -90], [260, 270]),
        (np.float32([-0.4, 0, 0.4, 0.8]), [359.6, 360, 360.4, 360.8]),
    ],
)
def test_boxes(saved, canonical):
    data = open_era5(weather(longitude=saved, latitude=np.float32([50.1, 50.2])))
    assert_same(data, weather(longitude=canonical, latitude=[50.2, 50.1]))


@pytest.mark.parametrize("container", ["dimension", "files", "grib"])
def test_members(tmp_path, container):
    with xr.set_options(keep_attrs=True):
        members = [(CHANGING * (1 + n / 100)).assign_coords(number=n) for n in (7, 2)]
    expected = xr.concat(members[::-1], "number").transpose("time", ...)
    sources = members if container == "files" else [xr.concat(members, "number")]
    if container == "grib":
        sources = [write_grib(*sources, tmp_path / "a.grib", edition=1)]
    data = open_era5(*sources, TRUE[[ORO]])
    assert_same(data, expected.assign({ORO: TRUE[ORO]}))


def test_a_field_without_members_serves_all_of_them():
    change = xr.DataArray(np.float32([1, 2]), {"number": [3, 4]})
    data = open_era5(CHANGING.assign({T2M: CHANGING[T2M] + change}))
    assert data.number.values.tolist() == [3, 4]
    np.testing.assert_allclose(data[T2M].diff("number"), 1, atol=1e-4)
    for number in (3, 4):
        np.testing.assert_array_equal(data.temperature.sel(number=number), CHANGING.temperature)


def test_a_run_without_a_number_is_member_zero_of_an_ensemble():
    data = open_era5(CHANGING, CHANGING.expand_dims(number=[1, 2]) + 1)
    np.testing.assert_array_equal(data[MSL].sel(number=0), TRUE[MSL])
    np.testing.assert_array_equal(data[MSL].sel(number=1), TRUE[MSL] + 1)


def test_an_unknown_variable_keeps_its_name_and_units():
    data = open_era5(in_units(T2M, "degF", called="Soil"))
    assert data.Soil.attrs == {"units": "degF"}
    np.testing.assert_array_equal(data.Soil, TRUE[T2M])


def test_height_becomes_geopotential():
    data = open_era5(xr.full_like(TRUE.geopotential, 5500).drop_attrs().to_dataset(name="gh"))
    np.testing.assert_allclose(data.geopotential, 53936.575, rtol=1e-7)


@pytest.mark.parametrize(
    ("celsius", "saturation"),
    [(20, 2339), (0, 611.2), (-40, 12.84)],  # Pa, from tables: over water, and lastly over ice
)
def test_specific_humidity_is_derived(celsius, saturation, caplog):
    ones = xr.ones_like(TRUE.temperature).drop_attrs()
    data = open_era5(xr.Dataset({"r": 50 * ones, "t": (273.15 + celsius) * ones}))
    vapour = saturation / 2
    expected = 0.622 * vapour / (100 * TRUE.level - 0.378 * vapour) * ones
    np.testing.assert_allclose(data.specific_humidity, expected.transpose(*ones.dims), rtol=2e-3)
    assert "derived" in caplog.text


def test_given_humidity_is_not_replaced():
    data = open_era5(TRUE.assign(r=xr.full_like(TRUE.temperature, 50).drop_attrs()))
    np.testing.assert_array_equal(data.specific_humidity, TRUE.specific_humidity)


def test_arco_padding_is_cut_off():
    padded = weather(12, start="2019-12-31").assign_attrs(
        valid_time_start="2020-01-01",
        valid_time_stop="2019-10-01",
        valid_time_stop_era5t="2020-01-01",
    )
    assert_same(open_era5(padded), TRUE)


def test_the_synthetic_label_is_kept():
    assert open_era5(TRUE.assign_attrs(synthetic="yes", history="x")).attrs == {"synthetic": "yes"}


def test_lazy_indexing_matches_numpy(monkeypatch):
    monkeypatch.setattr("weatherzoo.data.assembly.lazy.BATCH_CELLS", 100)
    data = open_era5(FORMS["from -180"].isel(time=[0, 2]), FORMS["south first"].isel(time=[3, 1]))
    for selection in (
        {"time": [3, 0, 0], "level": slice(None, None, -1), "longitude": [5, 2]},
        {"time": -1, "latitude": 2},
        {"level": 1, "latitude": slice(1, 3), "longitude": 0},
        {"time": slice(0, 0)},
        {"latitude": xr.DataArray([0, 3]), "longitude": xr.DataArray([1, 4])},
    ):
        xr.testing.assert_equal(data.isel(selection), TRUE.isel(selection))
    xr.testing.assert_equal(data.chunk(time=2).compute(), TRUE)


def test_description_says_what_is_held_and_what_was_converted():
    source = in_units(MSL, "hPa", 100, called="prmsl").sortby("latitude")
    text = describe_data(open_era5(source.drop_vars("temperature"), TRUE.temperature[:3, 1:]))
    for expected in (
        "5 × 8 global",
        "4 times from 2020-01-01T00:00 to 2020-01-01T18:00, every 6 h",
        "250, 500, 850 hPa",
        "temperature (t), K, only at 500, 850 hPa, complete at 3 times",
        "prmsl read as mean_sea_level_pressure",
        "mean_sea_level_pressure converted from hPa",
        "latitudes put north to south",
    ):
        assert expected in text
