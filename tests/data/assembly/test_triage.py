"""What a task does not need cannot block it, and is never dropped in silence."""

import zipfile

import numpy as np
import pytest

from tests.data.weather import MSL, ORO, T2M, save, weather, write_grib
from tests.tasks import task_of
from weatherzoo import WeatherZooError
from weatherzoo.data.assembly.era5 import open_era5
from weatherzoo.data.frames import Frames
from weatherzoo.data.summary import describe_origin

TRUE = weather()
COARSE = weather(latitude=[90.0, 0, -90], longitude=np.arange(4) * 90.0)

# Each holds a variable that cannot be read beside the others.
OBSTACLES = {
    "grid": [COARSE[[T2M]]],
    "unit": [TRUE[T2M].assign_attrs(units="furlongs").to_dataset()],
    "time axis": [TRUE[[T2M]].assign_coords(time=range(4))],
    "stations": [TRUE[[T2M]].stack(cell=["latitude", "longitude"]).reset_index("cell")],
    "model levels": [TRUE[["temperature"]].assign_coords(level=[135, 136, 137])],
    "coarse static field": [COARSE[[ORO]]],
    "overlap": [TRUE[[T2M]], TRUE[[T2M]] + 1],
}


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_only_what_is_needed_can_block(tmp_path, caplog, obstacle):
    save(TRUE[[MSL]], tmp_path / "msl.nc")
    for count, data in enumerate(OBSTACLES[obstacle]):
        save(data, tmp_path / f"a{count}.nc")
    opened = open_era5(tmp_path, needed=["msl"])
    np.testing.assert_array_equal(
        Frames(opened, task_of(6, (MSL,))).read(opened.time)[:, 0], TRUE[MSL]
    )
    assert list(opened) == [MSL] and "a0.nc" in caplog.text and "Left out: " in caplog.text
    with pytest.raises(WeatherZooError, match=r"a0\.nc"):
        open_era5(tmp_path)


def test_no_command_is_blocked(cli, tmp_path):
    (era5 := tmp_path / "era5").mkdir()
    save(TRUE[[MSL]], era5 / "msl.nc")
    for name in ("grid", "model levels"):
        save(*OBSTACLES[name], era5 / f"{name}.nc")
    run, forecast = tmp_path / "run", tmp_path / "f.nc"
    settings = ["--set=task.surface=[msl]", "--set=training.steps=0"]
    for command in (
        ["train", "pangu-tiny", era5, *settings, "--out", run],
        ["inspect", era5, "--for", run, "--check"],
        ["rollout", era5, "--model", run, "--init=2020-01-01T06", "--lead=6h", "--out", forecast],
        ["score", forecast, era5],
        ["climatology", era5, "--variables=msl", "--out", tmp_path / "c.nc"],
        ["plot", "map", era5, "--variable=msl", "--out", tmp_path / "m.png"],
        ["point", era5, "--at=0,0", "--variables=msl", "--out", tmp_path / "p.csv"],
    ):
        result = cli(*command)
        assert result.status == 0 and "Left out: t2m." in result.err, (command[0], result.err)


def test_members_of_another_variable():
    sources = TRUE[[MSL]], TRUE[[T2M]].expand_dims(number=[1, 2])
    # Where the ensemble's variable is needed, the one without members serves them all.
    assert open_era5(*sources)[MSL].number.values.tolist() == [1, 2]
    data = open_era5(*sources, needed=[MSL])
    single, ensemble = (Frames(data, task_of(6, (name,))) for name in (MSL, T2M))
    assert single.members is None and ensemble.members.tolist() == [1, 2]
    np.testing.assert_array_equal(single.read(data.time)[:, 0], TRUE[MSL])


def test_a_missing_variable_comes_with_the_reason():
    data = open_era5(TRUE[[MSL]], *OBSTACLES["unit"], needed=["msl", "t2m"])
    with pytest.raises(WeatherZooError, match=r"(?s)Missing surface.*t2m.*furlongs"):
        Frames(data, task_of(6, (MSL, T2M)))


def test_the_needed_variables_decide_the_grid(tmp_path, caplog):
    with zipfile.ZipFile(path := tmp_path / "download.zip", "w") as archive:
        archive.write(save(TRUE[[MSL]], tmp_path / "oper.nc"), "oper.nc")
        archive.write(save(COARSE[T2M].to_dataset(name="swh"), tmp_path / "a.nc"), "a.nc")
    assert list(open_era5(path)) == [MSL] and "Left out: swh." in caplog.text
    assert open_era5(path, needed=["swh"]).swh.shape == (4, 3, 4)
    with pytest.raises(WeatherZooError, match="different grids"):
        open_era5(path, needed=["swh", "msl"])


def test_two_grids_in_one_file(tmp_path):
    import eccodes

    waves = COARSE[T2M].rename(latitude="lat_2", longitude="lon_2")
    path = write_grib(TRUE[[MSL]], tmp_path / "a.grib")
    with path.open("ab") as file:
        eccodes.codes_write(eccodes.codes_grib_new_from_samples("reduced_gg_pl_32_grib2"), file)
    for source in (TRUE[[MSL]].assign({T2M: waves}), path):
        assert list(open_era5(source, needed=["msl"])) == [MSL]


def test_the_origin_has_names_and_producers_and_no_folders(tmp_path):
    fetched = TRUE[[T2M]].assign_attrs(fetched_from="https://me:secret@example.org/era5.zarr?key=1")
    data = open_era5(write_grib(TRUE[[MSL]], tmp_path / "a.grib"), save(fetched, tmp_path / "b.nc"))
    expected = "a.grib (European Centre for Medium-Range Weather Forecasts); "
    expected += "b.nc (https://example.org/era5.zarr)"
    assert describe_origin(data) == describe_origin(open_era5(data.isel(time=[0]))) == expected
    local = TRUE.assign_attrs(fetched_from=str(tmp_path / "era5.zarr"))
    assert describe_origin(open_era5(local)) == "a dataset in memory (era5.zarr)"
