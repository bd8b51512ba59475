import os
import shutil

import pytest

from tests.forecasting.fakes import T2M, make_data
from weatherzoo import WeatherZooError, open_era5


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
@pytest.mark.parametrize("was_read", [False, True])
def test_a_source_that_is_replaced_is_not_read_under_its_old_dates(tmp_path, suffix, was_read):
    old, new = tmp_path / f"era5{suffix}", tmp_path / f"new{suffix}"
    for path, first in ((old, 0), (new, 4)):
        part = make_data().isel(time=slice(first, first + 4))
        part.to_netcdf(path) if suffix == ".nc" else part.to_zarr(path, zarr_format=2)
    for file in (old, *old.glob(".z*")):
        os.utime(file, (0, 0))
    data = open_era5(old)
    if was_read:
        assert data[T2M][0, 0, 0] == 280
    shutil.rmtree(old, ignore_errors=True)
    new.replace(old)
    with pytest.raises(WeatherZooError, match=f"era5{suffix} has been changed, replaced"):
        data[T2M][1].load()
    assert open_era5(old)[T2M][0, 0, 0] == 284
