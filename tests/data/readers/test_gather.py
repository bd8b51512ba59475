"""Files that cannot be used get a message that names the cause."""

import shutil
import tempfile
import zipfile

import numpy as np
import pytest
import xarray as xr

from tests.data.weather import HOUR, MSL, ORO, T2M, packed, save, weather, write_grib
from weatherzoo import WeatherZooError
from weatherzoo.data.assembly import mosaic
from weatherzoo.data.assembly.era5 import open_era5
from weatherzoo.data.readers import sources

TRUE = weather()


def refusal(*given):
    with pytest.raises(WeatherZooError) as caught:
        open_era5(*given)
    return str(caught.value)


def zipped(path, entries):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\n<!DOCTYPE html><html>403 Forbidden</html>", "HTML"),
        (b'{"error": "licence not accepted"}', "JSON"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (b"\x1f\x8b\x08", "Unpack it first"),
        (b"time,msl\n", "not netCDF, GRIB"),
        (b"CDF", "truncated"),
        (b"GRIB", "truncated"),
    ],
)
def test_files_that_are_not_data(tmp_path, content, cause):
    (tmp_path / "era5.nc").write_bytes(content)
    for given in (tmp_path / "era5.nc", tmp_path):
        assert "era5.nc" in refusal(given) and cause in refusal(given)


@pytest.mark.parametrize("lost", [8, 400])
@pytest.mark.parametrize("kind", ["netcdf3", "netcdf4", "grib", "zip"])
def test_truncated_files(tmp_path, kind, lost):
    path = tmp_path / "cut.nc"
    if kind == "grib":
        write_grib(TRUE, path)
    elif kind == "netcdf3":
        save(TRUE.assign_attrs(title="météo"), path, format="NETCDF3_64BIT", encoding=packed(TRUE))
    else:
        save(TRUE, path)
    if kind == "zip":
        zipped(path, {"a.nc": path.read_bytes()})
    whole = shutil.copy(path, tmp_path / "whole.nc")
    assert open_era5(whole).sizes["time"] == 4
    path.write_bytes(path.read_bytes()[:-lost])
    assert "cut.nc" in refusal(path) and "truncated" in refusal(path)


def test_a_damaged_chunk_is_named_when_it_is_read(tmp_path):
    path = save(TRUE, tmp_path / "a.zarr")
    (path / MSL / "c/0/0/0").write_bytes(b"rubbish")
    with pytest.raises(WeatherZooError, match=rf"Cannot read {MSL} from .*a\.zarr"):
        open_era5(path).load()


def test_one_message_lists_every_bad_source(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "bad.zarr").mkdir()
    (tmp_path / "bad.zarr/zarr.json").write_text("{")
    message = refusal(tmp_path / "absent.nc", TRUE, tmp_path / "empty", tmp_path / "bad.zarr")
    for cause in ("absent.nc' does not exist", "empty holds no", "bad.zarr: it is not"):
        assert cause in message
    assert "No data" in refusal()


def test_a_misspelt_keyword_and_a_source_of_the_wrong_kind_are_named():
    with pytest.raises(WeatherZooError, match="Did you mean `regrid`"):
        open_era5(TRUE, regird=True)
    assert "not 3" in refusal(TRUE, 3)
    assert open_era5([TRUE[MSL]], needed="msl").sizes == open_era5(TRUE[[MSL]]).sizes


BAD = {
    "'time' is not decoded": TRUE.assign_coords(time=[0, 6, 12, 18]),
    "'time_index' is not decoded": TRUE.drop_vars("time").rename(time="time_index"),
    "has no time": TRUE.isel(time=0, drop=True),
    "'level' has no values": TRUE.drop_vars("level"),
    "'time' is empty": TRUE.isel(time=slice(0)),
    "members have names": TRUE.expand_dims(member=["a", "b"]),
    "has blanks": TRUE.assign_coords(time=TRUE.time.where(TRUE.time > TRUE.time[0]).values),
    "steps have no units": TRUE.assign_coords(step=6),
    "no latitude and longitude": TRUE.rename(latitude="y"),
    "not on a latitude-longitude grid": TRUE.stack(cell=["latitude", "longitude"]).reset_index(
        "cell"
    ),
    "from -90 to 90": TRUE.assign_coords(latitude=TRUE.latitude + 90),
    "not pressures": TRUE.assign_coords(
        level=TRUE.level.assign_attrs(long_name="model_level_number")
    ),
    "is in 'furlongs'": TRUE.assign({MSL: TRUE[MSL].assign_attrs(units="furlongs")}),
    "is a surface field": TRUE.temperature.to_dataset(name="t2m"),
    "no maps along time": TRUE[[MSL]].expand_dims(soil=2),
}


@pytest.mark.parametrize("cause", BAD)
def test_datasets_that_cannot_be_understood(cause):
    assert cause in refusal(BAD[cause])


def test_grib_on_a_reduced_grid(tmp_path):
    import eccodes

    with (tmp_path / "a.grib").open("wb") as file:
        eccodes.codes_write(eccodes.codes_grib_new_from_samples("reduced_gg_pl_32_grib2"), file)
    assert "reduced_gg" in refusal(tmp_path / "a.grib")


def test_files_on_different_grids(tmp_path):
    other = weather(latitude=np.linspace(90, -90, 7))
    message = refusal(save(TRUE[[MSL]], tmp_path / "a.nc"), save(other[[T2M]], tmp_path / "b.nc"))
    assert all(part in message for part in ("a.nc", "5 × 8", "b.nc", "7 × 8", "regrid=True"))
    assert "coarser" in refusal(other[[T2M]], TRUE[[ORO]])


def test_an_unknown_variable_in_two_units():
    soil = TRUE[T2M].rename("stl1")
    assert "'K' in" in refusal(soil[:2], soil[2:].assign_attrs(units="degF"))


def test_overlaps_may_differ_by_their_packing_and_no_more(tmp_path):
    coarse = {MSL: {"dtype": "int16", "scale_factor": 10.0, "add_offset": 1e5, "_FillValue": -1}}
    first = save(TRUE[[MSL]].isel(time=[0, 1, 2]) + 0, tmp_path / "a.nc", encoding=coarse)
    later = TRUE[[MSL]].isel(time=[1, 2, 3]).copy(deep=True)
    second = save(later, tmp_path / "b.nc")
    for order in ((first, second), (second, first)):
        np.testing.assert_array_equal(open_era5(*order)[MSL][1:], later[MSL])
    later[MSL][1, 2, 3] += 20
    message = refusal(first, save(later, tmp_path / "c.nc"))
    assert all(part in message for part in ("a.nc", "c.nc", "disagree", "msl at 2020-01-01T12:00"))


def test_overlaps_are_sampled_when_opening_and_all_compared_when_read(monkeypatch, reads):
    monkeypatch.setattr(mosaic, "PROBE_CELLS", 1)
    other = TRUE[[MSL]].copy(deep=True)
    other[MSL][2] += 20
    data = open_era5(TRUE[[MSL]], other)
    assert reads == [(MSL, 1), (MSL, 1)]
    with pytest.raises(WeatherZooError, match="disagree about msl at 2020-01-01T12:00"):
        data.load()


def test_two_forecasts_for_one_time():
    steps = TRUE[[MSL]].rename(time="step").assign_coords(step=6 * HOUR * np.arange(4))
    data = open_era5(steps.expand_dims(time=TRUE.time.values[:2]))
    np.testing.assert_array_equal(data[MSL][-1], TRUE[MSL][-1])
    with pytest.raises(WeatherZooError, match=r"from 2020-01-01T00:00.*from 2020-01-01T06:00"):
        data.load()


def test_z_that_lost_its_level_is_not_taken_for_orography():
    data = open_era5(TRUE.geopotential.sel(level=500, drop=True).to_dataset(name="z"))
    with pytest.raises(WeatherZooError, match="'z' has no level"):
        data.load()


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    folder = tmp_path / "temporary" / "inner"
    folder.mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.mark.parametrize("name", ["../escaped.nc", "a/../../escaped.nc", "{}/escaped.nc"])
def test_a_zip_cannot_write_outside_its_folder(tmp_path, scratch, name):
    path = zipped(tmp_path / "a.zip", {name.format(tmp_path): b"CDF"})
    assert "outside its folder" in refusal(path)
    assert not list(tmp_path.rglob("escaped.nc"))


@pytest.mark.parametrize(
    ("limit", "value"), [("ZIP_ALLOWANCE", 10**5), ("MAX_ZIP_BYTES", 10**5), ("MAX_ZIP_ENTRIES", 1)]
)
def test_zip_limits_apply_before_unpacking(tmp_path, scratch, monkeypatch, limit, value):
    monkeypatch.setattr(sources, limit, value)
    path = zipped(tmp_path / "a.zip", {"a.nc": bytes(10**6), "b.nc": bytes(10**6)})
    assert "would expand to 2 MB in 2 files" in refusal(path)
    assert not list(scratch.iterdir())


def test_a_zip_that_would_fill_the_disk(tmp_path, scratch, monkeypatch):
    full = shutil.disk_usage(tmp_path)._replace(free=10)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: full)
    assert "more than is free" in refusal(zipped(tmp_path / "a.zip", {"a.nc": bytes(100)}))


def test_a_zip_within_a_zip(tmp_path):
    inner = zipped(tmp_path / "inner.zip", {"a.nc": bytes(xr.Dataset.to_netcdf(TRUE))})
    assert "Unpack it first" in refusal(zipped(tmp_path / "a.zip", {"b.zip": inner.read_bytes()}))
