"""Maps are lent to our own readers, and copied for everyone else."""

import numpy as np
import pytest

from weatherzoo import WeatherZooError, open_era5
from weatherzoo.data import frames
from weatherzoo.data.assembly.lazy import borrow
from weatherzoo.data.summary import holdings
from weatherzoo.data.synthetic import synthetic_atmosphere


def test_only_a_borrower_shares_the_sources_memory_and_cannot_change_it():
    given = synthetic_atmosphere(5, 8, 3, (500, 850))
    data = open_era5(open_era5(given))
    for name, key in (("temperature", 1), ("land_sea_mask", ...)):
        own = data[name][key].values
        assert own.flags.writeable and not np.shares_memory(own, given[name].values)
    lent = borrow(data.variables["temperature"][1])
    assert np.shares_memory(lent, given.temperature.values) and not lent.flags.writeable
    assert given.temperature.values.flags.writeable


def test_threads_read_the_same_frames_and_find_the_same_faults(monkeypatch):
    given = synthetic_atmosphere(5, 8, 3, (500, 850)).drop_vars("land_sea_mask")
    given.temperature[2, 1, 2, 2], given.geopotential[2, 0, 1, 1] = 900, np.nan
    reader = frames.Frames(data := open_era5(given), holdings(data))
    found = []
    for least in (2**30, 1):
        monkeypatch.setattr(frames, "THREAD_VALUES", least)
        with pytest.raises(WeatherZooError, match=r"(?s)(?=.*z500.*NaN).*t850.*900") as error:
            reader.read(reader.times)
        found.append((reader.read(reader.times[:2]).tobytes(), str(error.value)))
    assert found[0] == found[1]
