"""Made-up weather in which every value tells its place, and ways to save it."""

import eccodes
import numpy as np
import pandas as pd
import xarray as xr

from tests.tasks import task_of

T2M, MSL, ORO = "2m_temperature", "mean_sea_level_pressure", "geopotential_at_surface"
TASK = task_of(6, (MSL, T2M), ("geopotential", "temperature"), (500.0, 850.0), (ORO,))
SHORT = {MSL: "msl", T2M: "t2m", ORO: "z", "land_sea_mask": "lsm", "geopotential": "z"}
SHORT |= {"temperature": "t", "specific_humidity": "q"}
GLOBE = {"latitude": np.linspace(90, -90, 5), "longitude": np.arange(8) * 45.0}
HOUR = np.timedelta64(1, "h")


def weather(steps=4, levels=(250, 500, 850), start="2020-01-01", hours=6, **grid):
    """Canonical. A value depends on its labels alone, and changes with each of them."""
    axes = {"time": pd.date_range(start, periods=steps, freq=f"{hours}h", unit="ns")}
    axes |= {"level": np.array(levels, float)} | GLOBE | grid
    data = xr.Dataset(coords={name: np.asarray(at) for name, at in axes.items()})
    time = (data.time - np.datetime64("2020-01-01")) / HOUR % 100 / 100
    place = (data.latitude + 90) / 180 + 0.37 * (data.longitude % 360) / 360
    surface = time + place
    upper = surface + data.level / 1000
    fields = {
        T2M: (270 + 10 * surface, "K"),
        MSL: (99_000 + 1000 * surface, "Pa"),
        "geopotential": (500 * upper + 73_000 * np.log(1013 / data.level), "m2 s-2"),
        "temperature": (230 + 10 * upper, "K"),
        "specific_humidity": (0.002 * upper, "kg kg-1"),
        ORO: (3000 * place, "m2 s-2"),
        "land_sea_mask": (place / 2, "1"),
    }
    for name, (values, units) in fields.items():
        data[name] = values.transpose(*axes, missing_dims="ignore").astype(np.float32)
        data[name].attrs = {"units": units}
    return data


def assert_same(actual, expected, rtol=2e-5):
    """The same labels, order of dimensions and units, and values within 16-bit packing."""
    assert set(actual.variables) == set(expected.variables)
    for axis in expected.coords:
        np.testing.assert_array_equal(actual[axis], expected[axis])
    for name, field in expected.items():
        assert (actual[name].dims, actual[name].attrs) == (field.dims, field.attrs)
        assert actual[name].dtype == np.float32
        np.testing.assert_allclose(actual[name], field, 0, rtol * abs(field).max().item())


def packed(data):
    """The encoding of the old CDS."""
    return {
        name: {
            "dtype": "int16",
            "scale_factor": float(field.max() - field.min()) / 65_000 or 1.0,
            "add_offset": float(field.max() + field.min()) / 2,
            "_FillValue": -32767,
        }
        for name, field in data.items()
    }


_GRIB = {MSL: ("msl", "meanSea"), T2M: ("2t", "heightAboveGround"), ORO: ("z", "surface")}
_GRIB |= {"land_sea_mask": ("lsm", "surface")}


def write_grib(data, path, edition=2, step=0, **keys):
    """A message for each map of a dataset with long names, in any orientation."""
    latitude, longitude = data.latitude.values, data.longitude.values
    grid = {
        "Nj": len(latitude),
        "Ni": len(longitude),
        "jScansPositively": int(latitude[0] < latitude[-1]),
        "latitudeOfFirstGridPointInDegrees": float(latitude[0]),
        "latitudeOfLastGridPointInDegrees": float(latitude[-1]),
        "longitudeOfFirstGridPointInDegrees": float(longitude[0]),
        "longitudeOfLastGridPointInDegrees": float(longitude[-1]),
        "jDirectionIncrementInDegrees": float(abs(latitude[1] - latitude[0])),
        "iDirectionIncrementInDegrees": float(longitude[1] - longitude[0]),
    }
    with path.open("ab") as file:
        for name, field in data.items():
            short, kind = _GRIB.get(name, (SHORT.get(name, name), "isobaricInhPa"))
            handle = eccodes.codes_grib_new_from_samples(f"regular_ll_sfc_grib{edition}")
            surface = {"typeOfLevel": "surface" if edition == 1 and name in _GRIB else kind}
            first = grid | surface | {"shortName": short, "step": step, "bitsPerValue": 16} | keys
            for key, value in first.items():
                eccodes.codes_set(handle, key, value)
            field = field.transpose(..., "latitude", "longitude")
            for index in np.ndindex(field.shape[:-2]):
                one = field[index]
                start = pd.Timestamp(one.coords.get("time", data.time[0]).values - step * HOUR)
                eccodes.codes_set(handle, "dataDate", int(f"{start:%Y%m%d}"))
                eccodes.codes_set(handle, "dataTime", start.hour * 100)
                for axis in {"level", "number"} & set(one.coords):
                    eccodes.codes_set(handle, axis, int(one[axis]))
                order = "F" if keys.get("jPointsAreConsecutive") else "C"
                eccodes.codes_set_values(handle, one.values.astype(float).ravel(order))
                eccodes.codes_write(handle, file)
            eccodes.codes_release(handle)
    return path


def save(data, path, **options):
    if path.suffix == ".zarr":
        data.to_zarr(path, **{"consolidated": False} | options)
    else:
        data.to_netcdf(path, engine="netcdf4", **options)
    return path
