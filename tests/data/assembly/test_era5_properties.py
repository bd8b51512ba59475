"""The forms, composed at random."""

import zipfile

import numpy as np
import pytest

from tests.data.weather import HOUR, MSL, ORO, T2M, assert_same, packed, save, weather, write_grib
from weatherzoo.data.assembly.era5 import open_era5

NAMES = {
    MSL: ["msl", "MSL", "prmsl"],
    T2M: ["t2m", "2t", "VAR_2T"],
    "geopotential": ["z", "Z"],
    "temperature": ["t", "Temperature"],
    "specific_humidity": ["q", "Q"],
    ORO: ["orog"],
    "land_sea_mask": ["lsm", "LSM"],
    "time": ["valid_time"],
    "level": ["pressure_level", "isobaricInhPa", "plev", "lev"],
    "latitude": ["lat"],
    "longitude": ["lon"],
}
OTHER_UNITS = {
    "Pa": ("hPa", lambda x: x / 100),
    "K": ("degC", lambda x: x - 273.15),
    "m2 s-2": ("gpm", lambda x: x / 9.80665),
    "kg kg-1": ("g kg**-1", lambda x: x * 1000),
}
GRIDS = [{}, {"longitude": 330.0 + 15 * np.arange(5)}, {"longitude": 150.0 + 15 * np.arange(5)}]


def split(data, random):
    """In two along an axis or by variable, perhaps with an overlap."""
    axis = random.choice(["time", "level", "variable"])
    labels = random.permutation(list(data) if axis == "variable" else data[axis].values)
    if len(labels) < 2:
        return [data]
    cut = random.integers(1, len(labels))
    halves = labels[: cut + random.integers(2)], labels[cut:]
    if axis == "variable":
        return [data[half.tolist()].assign_coords(data.coords) for half in halves]
    return [data.sel({axis: half}) for half in halves]


def disguise(data, path, random):
    def maybe():
        return random.random() < 0.5

    if maybe():
        data = data.sortby("latitude")
    container = random.choice(["memory", "nc3", "nc4", "packed", "zarr2", "zarr3", "grib", "zip"])
    if container == "grib":
        west = data.longitude - 360 * (data.longitude[-1] > 360)
        data = data.assign_coords(longitude=west)
        return write_grib(data, path, int(random.integers(1, 3)), step=6 * maybe())

    shift = random.choice([0, 180])
    data = data.assign_coords(longitude=(data.longitude + shift) % 360 - shift).sortby("longitude")
    data = data.transpose(*random.permutation(list(data.dims)).tolist())
    if maybe():
        data = data.assign_coords({a: data[a].astype("f4") for a in ("latitude", "longitude")})
    if maybe():
        data = data.assign_coords(level=(data.level * 100).assign_attrs(units="Pa"))
    for name, field in list(data.items()):
        if field.units in OTHER_UNITS and maybe():
            units, convert = OTHER_UNITS[field.units]
            data[name] = convert(field.astype(float)).assign_attrs(units=units)
    data = data.squeeze() if maybe() else data
    if maybe():
        data = data.rename(
            {old: str(random.choice(NAMES[old])) for old in data.variables if maybe()}
        )
    elif maybe():
        data = data.assign_coords(time=data.time - 12 * HOUR, step=12 * HOUR)

    if container == "memory":
        return data
    if container.startswith("zarr"):
        return save(data, path.with_suffix(".zarr"), zarr_format=int(container[-1]))
    options = {"nc3": {"format": "NETCDF3_64BIT"}, "packed": {"encoding": packed(data)}}
    save(data, path, **options.get(container, {}))
    if container == "zip":
        with zipfile.ZipFile(path.with_suffix(".zip"), "w") as archive:
            archive.write(path, "data.nc")
        return path.with_suffix(".zip")
    return path


@pytest.mark.parametrize("seed", range(20))
def test_any_composition_gives_the_canonical_dataset(tmp_path, seed):
    random = np.random.default_rng(seed)
    true = weather(3, **GRIDS[seed % 3])
    parts = [true]
    for _ in range(random.integers(3)):
        parts = [half for part in parts for half in split(part, random)]
    sources = [disguise(part, tmp_path / f"{n}.nc", random) for n, part in enumerate(parts)]
    assert_same(open_era5(*(sources[n] for n in random.permutation(len(sources)))), true)
