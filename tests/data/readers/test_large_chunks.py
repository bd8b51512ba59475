"""The short cut to a Zarr store's chunks gives what the library gives."""

import numcodecs
import numpy as np
import pytest
import xarray as xr

from weatherzoo import WeatherZooError, open_era5
from weatherzoo.data.readers import large_chunks
from weatherzoo.data.synthetic import synthetic_atmosphere

DATA = synthetic_atmosphere(5, 8, 5, (300, 500, 850))[["temperature"]]


@pytest.fixture
def decoded(monkeypatch):
    """For each chunk that the short cut tried, whether it served."""
    served, chunk = [], large_chunks._Chunks._chunk

    def noted(*given):
        served.append((values := chunk(*given)) is not None)
        return values

    monkeypatch.setattr(large_chunks, "LEAST_VALUES", 1)
    monkeypatch.setattr(large_chunks._Chunks, "_chunk", noted)
    return served


def write(path, **encoding):
    plain = {"chunks": (2, 3, 5, 8), "compressors": numcodecs.Blosc()}
    DATA.to_zarr(path, zarr_format=2, encoding={"temperature": plain | encoding})
    return xr.open_dataset(path, engine="zarr", cache=False)


@pytest.mark.parametrize(
    ("key", "served"),
    [
        ((3,), [True]),
        (([3, 2], [2, 0], slice(None, None, -2), [7, 0, 1]), [True]),
        ((4, 1), [True]),  # the last chunk is half empty
        ((slice(1, 3),), [True] * 2),
        (([0, 1, 4], 1, [3, 0]), [True] * 2),
    ],
)
def test_any_part_of_a_chunk(tmp_path, decoded, key, served):
    data = large_chunks.with_large_chunks(write(tmp_path), tmp_path)
    xr.testing.assert_identical(data.temperature[key].load(), DATA.temperature[key])
    assert decoded == served


@pytest.mark.parametrize(
    "encoding",
    [{"add_offset": np.float32(256)}, {"_FillValue": -1}, {"dtype": "f8"}, {"compressors": None}],
)
def test_anything_unusual_is_left_to_the_library(tmp_path, decoded, encoding):
    expected = write(tmp_path / "a.zarr", **encoding).temperature[0]
    np.testing.assert_array_equal(open_era5(tmp_path / "a.zarr").temperature[0], expected)
    assert not decoded


def test_so_is_a_chunk_that_is_absent_or_too_short(tmp_path, decoded):
    write(store := tmp_path / "a.zarr")
    (store / "temperature/0.0.0.0").unlink()
    (store / "temperature/1.0.0.0").write_bytes(numcodecs.Blosc().encode(np.zeros(8, "f4")))
    field = open_era5(store).temperature
    assert field[0].isnull().all() and (field[4] == DATA.temperature[4]).all()
    with pytest.raises(WeatherZooError, match="damaged"):
        field[2].load()
    assert decoded[0] is False and True in decoded and decoded[-1] is False
