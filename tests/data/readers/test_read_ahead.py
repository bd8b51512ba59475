"""A chunk that holds several times is unpacked once, and not for each of them."""

import pickle

import numpy as np
import pytest
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

import weatherzoo
from tests.data.weather import HOUR, MSL, assert_same, weather
from weatherzoo.data.readers import header, read_ahead
from weatherzoo.data.readers.read_ahead import ReadAhead

VALUES = np.arange(20 * 3 * 2 * 4 * 5, dtype=np.float32).reshape(20, 3, 2, 4, 5)
DIMS = "time", "number", "level", "y", "x"
STEP_BYTES = VALUES[0].nbytes


class Counted(BackendArray):
    shape, dtype = VALUES.shape, VALUES.dtype

    def __init__(self):
        self.reads = []  # The number of times in each.

    def __getitem__(self, key):
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self.read)

    def read(self, key):
        self.reads.append(len(VALUES[key[0]]))
        return VALUES[key].copy()


def reader_of(**chunks):
    source = Counted()
    lazy = indexing.LazilyIndexedArray(source)
    variable = xr.Variable(DIMS, lazy, encoding={"preferred_chunks": chunks})
    return ReadAhead(variable, ["time", "number"]), source.reads


@pytest.fixture(autouse=True)
def no_slabs(monkeypatch):
    monkeypatch.setattr(read_ahead, "_SLABS", read_ahead.WeakSet())


@pytest.mark.parametrize("room", [10**6, 7 * STEP_BYTES, 100])
def test_any_selection_gives_the_values_of_the_source_within_the_room(monkeypatch, room):
    monkeypatch.setattr(read_ahead, "_room", lambda: room)
    reader, _ = reader_of(time=8, number=2, level=2)
    random = np.random.default_rng(0)
    for _ in range(100):
        selection = {
            "time": random.choice(20, random.integers(1, 5)),
            "number": [slice(None), slice(1, 2), np.array([2, 0])][random.integers(3)],
            "level": [1, slice(None)][random.integers(2)],
            "x": slice(random.integers(2), None),
        }
        found = reader.read(selection)
        np.testing.assert_array_equal(found, xr.Variable(DIMS, VALUES).isel(selection))
        found[:] = -1  # This must not reach a slab.
        assert sum(slab.size for slab in read_ahead._SLABS) <= room


def test_a_walk_through_the_times_reads_each_chunk_once():
    reader, reads = reader_of(time=8)
    for time in range(20):
        reader.read({"time": slice(time, time + 1)})
    assert reads == [8, 8, 4]
    assert pickle.loads(pickle.dumps(reader))._slabs == {}


def test_a_few_reads_of_large_chunks_keep_nothing(monkeypatch):
    monkeypatch.setattr(read_ahead, "FREE_BYTES", 0)
    reader, reads = reader_of(time=8)
    for time in range(20):
        reader.read({"time": slice(time, time + 1)})
    assert reads == [1, 1, 8, 8, 4]


def test_variables_that_do_not_fit_together_take_shorter_slabs(monkeypatch):
    monkeypatch.setattr(read_ahead, "_room", lambda: 40 * STEP_BYTES)
    readers = [reader_of(time=20) for _ in range(4)]
    for time in range(20):
        for reader, _ in readers:
            np.testing.assert_array_equal(reader.read({"time": [time]}), VALUES[[time]])
    assert max(len(reads) for _, reads in readers) <= 8  # Without slabs, it is 20.


@pytest.mark.parametrize("job", ["score", "climatology", "point"])
def test_commands_read_a_compressed_file_once(tmp_path, monkeypatch, job):
    data, path = weather(12)[[MSL]], tmp_path / "cds.nc"
    data.to_netcdf(path, encoding={MSL: {"zlib": True, "chunksizes": (12, 3, 4)}})
    forecast = data.rename(time="step").assign_coords(step=np.arange(12) * 6 * HOUR)
    forecast = forecast.expand_dims(time=data.time.values[:1])
    run = {
        "score": lambda source: weatherzoo.score(forecast, source),
        "climatology": lambda source: weatherzoo.climatology(source).to_dataframe(),
        "point": lambda source: weatherzoo.point(source, (10, 10)),
    }[job]
    reads, read = [], header._DeferredArray._read
    monkeypatch.setattr(header._DeferredArray, "_read", lambda *key: reads.append(1) or read(*key))
    assert run(path).equals(run(data))
    assert len(reads) == 1


def test_zarr_and_files_that_the_user_opened_are_read_ahead_too(tmp_path):
    data = weather(6)
    data.to_netcdf(tmp_path / "a.nc", encoding={MSL: {"zlib": True, "chunksizes": (6, 5, 8)}})
    data.to_zarr(tmp_path / "a.zarr", zarr_format=2, encoding={MSL: {"chunks": (6, 5, 8)}})
    with xr.open_dataset(tmp_path / "a.nc") as opened:
        for source in (opened, tmp_path / "a.zarr"):
            era5 = weatherzoo.open_era5(source)[[MSL]]
            for time in range(6):
                assert_same(era5.isel(time=[time]), data[[MSL]].isel(time=[time]))
            assert 6 in [slab.uses for slab in read_ahead._SLABS]
            read_ahead._SLABS.clear()
