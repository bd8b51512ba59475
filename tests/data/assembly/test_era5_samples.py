"""Real files, with values that were read from them by other means."""

import numpy as np
import pytest
import xarray as xr

import weatherzoo
from tests.data.weather import MSL, ORO, T2M
from tests.tasks import task_of
from weatherzoo import WeatherZooError
from weatherzoo.data.assembly.era5 import open_era5
from weatherzoo.data.frames import Frames
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.variables import STANDARD_LEVELS, long_name
from weatherzoo.forecaster.base import Statistics
from weatherzoo.forecaster.card import Card, PanguConfig
from weatherzoo.forecaster.torch_forecaster import TorchForecaster

# file, variable, time, level, latitude, longitude, value
VALUES = [
    ("winter_msl.zarr", MSL, "2026-02-01T00", None, 60, 340, 99032.625),
    ("winter_vo850.zarr", "vorticity", "2026-02-01T00", 850, 60, 340, -2.8447e-05),
    ("norway_levels.nc", "temperature", "2025-06-03T12", 850, 60, 10, 276.6111),
    ("norway_surface.nc", ORO, None, None, 61.5, 8, 12398.67),
    ("gaussian_37_levels.nc", "geopotential", "1959-01-02T00", 500, 47.07, 90, 52608.76),
    ("cds_legacy_packed.nc", "temperature", "2020-02-23T16", 850, 42, 273, 275.6336),
    ("cds_new_37_levels.nc", "temperature", "2020-02-23T16", 850, 42, 273, 275.6335),
    ("members.grib", "temperature", "2017-01-02T00", 500, 45, 30, 250.4214),
    ("western_usa_surface.grib", T2M, "2025-01-02T00", None, 40, 240, 280.7141),
    ("open_data_surface.grib2", MSL, "2023-11-25T12", None, 50, 340, 101258),
    ("gfs_forecast.grib2", "geopotential", "2011-01-15T12", 500, 50, 10, 55216.63),
    ("ncar_orography.nc", ORO, None, None, 30, 90, 52157.30),
    ("weatherbench1_constants.nc", ORO, None, None, 30.9375, 90, 48072.46),
    ("ncep_air.zarr", "air", "2014-01-01T00", None, 40, 255, 277.1),
]


@pytest.mark.parametrize("row", VALUES, ids=lambda row: row[0])
def test_value(samples, row):
    file, name, time, level, latitude, longitude, expected = row
    data = open_era5(samples / file)
    labels = {"time": time and np.datetime64(time), "level": level}
    labels["number"] = 3 if file == "members.grib" else None
    field = data[name].sel({axis: at for axis, at in labels.items() if at})
    value = field.sel(latitude=latitude, longitude=longitude, method="nearest", tolerance=0.01)
    assert value.item() == pytest.approx(expected, rel=2e-5 if name == "vorticity" else 5e-7)
    for axis, direction in {"time": 1, "level": 1, "latitude": -1, "longitude": 1}.items():
        if axis in data.dims:
            assert data.indexes[axis][::direction].is_monotonic_increasing


def test_height_in_decametres_is_refused(samples):
    data = open_era5(samples / "height_in_decametres.grib2")
    frames = Frames(data, task_of(6, upper=("geopotential",), levels=(850,)))
    with pytest.raises(WeatherZooError, match=r"z850.*too low.*decametres"):
        frames.read(frames.times)


@pytest.mark.filterwarnings("ignore:Object at")
def test_the_cyclone_week_is_refused_until_its_times_are_decoded(samples):
    with pytest.raises(WeatherZooError, match="time axis 'time_index' is not decoded"):
        open_era5(samples / "cyclone_week.zarr")
    raw = xr.open_zarr(samples / "cyclone_week.zarr", consolidated=False)
    raw.time_index.attrs["units"] = "hours since 1940-01-01"
    pressure = open_era5(raw)[MSL].sel(time="2026-03-26T19", latitude=-21, longitude=114)
    assert pressure.item() == pytest.approx(96300, abs=5)


def test_a_model_with_the_papers_69_fields_starts_from_gfs(samples):
    # The statistics are those of real ERA5, so the check of ranges has its say.
    surface, upper = (tuple(map(long_name, x.split())) for x in ("msl u10 v10 t2m", "z q t u v"))
    task = task_of(6, surface, upper, STANDARD_LEVELS, (ORO, "land_sea_mask"))
    ground = open_era5(samples / "western_usa_surface.grib")
    aloft = open_era5(samples / "gaussian_37_levels.nc")
    fields = [
        aloft[one.variable].sel(level=one.level) if one.level else ground[one.variable]
        for one in task.channels
    ]
    mean, std = np.array([(field.values.mean(), field.values.std()) for field in fields]).T
    sizes = PanguConfig(dim=8, heads=(1, 1, 1, 1), depths=(1, 1, 1, 1), window=(2, 2, 4))

    data = open_era5(samples / "gfs_forecast.grib2")
    for grid, regrid in ((Grid.globe(73, 144), False), (Grid.globe(33, 64), True)):
        static = Frames(data, task, grid, regrid).static()
        card = Card(model=sizes, task=task, grid=grid)
        model = TorchForecaster(card, Statistics(mean, std, std), static).eval()
        forecast = weatherzoo.rollout(model, data, lead="6h", regrid=regrid)
        assert forecast.geopotential.shape == (1, 2, 13, *grid.shape)
        assert np.isfinite(forecast.specific_humidity).all()
    with pytest.raises(WeatherZooError, match=r"levels of specific_humidity \(q\): 20 hPa"):
        Frames(data, task_of(6, surface, upper, (10, 20)))

    # u and v share their messages here. Geostrophy tells whether each was taken from its own.
    aloft = data.sel(level=300, latitude=slice(70, 30))
    for wind, axis, sign in (("u", "latitude", -1), ("v", "longitude", 1)):
        slope = sign * aloft.geopotential.differentiate(axis)
        assert xr.corr(aloft[long_name(wind)], slope) > 0.8


def test_a_preset_trains_on_a_variable_that_no_table_knows(samples, cli, tmp_path):
    settings = ["training.steps=2", "data.train=2013-01-01/2013-01-10"]
    settings = [part for setting in settings for part in ("--set", setting)]
    result = cli(
        "train", "pangu-tiny", samples / "ncep_air.zarr", "--out", tmp_path / "run", *settings
    )
    assert result.status == 0
    assert weatherzoo.load(tmp_path / "run").task.surface == ("air",)


def test_old_and_new_cds_files_agree_within_their_packing(samples):
    old = open_era5(samples / "cds_legacy_packed.nc")
    box = {"latitude": slice(43, 41), "longitude": slice(-88, -86)}
    new = xr.open_dataset(samples / "cds_new_37_levels.nc").sel(box)
    assert open_era5(samples / "cds_legacy_packed.nc", new).load().sizes == {
        **old.sizes,
        "level": 37,
    }


def test_static_fields_from_a_finer_file(samples):
    coarse = open_era5(samples / "weatherbench1_constants.nc")
    made = open_era5(samples / "ncar_orography.nc", grid=Grid.of(coarse))
    assert xr.corr(made[ORO], coarse[ORO]) > 0.97
    winter = open_era5(samples / "winter_msl.zarr", samples / "ncar_orography.nc")
    assert winter[ORO].shape == (73, 144)
