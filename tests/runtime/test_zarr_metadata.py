import json

import numpy as np
import xarray as xr

from weatherzoo.domain.grid import Grid
from weatherzoo.forecasting.output.layout import add_static, forecast_axes
from weatherzoo.runtime import storage, zarr_metadata


def test_a_store_is_laid_out_as_the_library_would(tmp_path):
    times = np.array(["2020-01-01T06", "2020-01-03"], "M8[ns]")
    axes = forecast_axes(times, [0, 6], np.arange(3), [500, 850], Grid.globe(3, 4))
    fields = {"z": {"units": "m", "range": np.float32([0, 1])}, "température": {}}
    blank = storage.blank_dataset(axes, fields, {"format_version": np.int64(3)}, upper=["z"])
    add_static(blank, "land_sea_mask", np.eye(3, 4))
    storage.lay_out_zarr(blank, ours := tmp_path / "ours.zarr", {"number": 2})
    encoding = {name: {"compressors": [zarr_metadata.compressor()]} for name in blank.variables}
    encoding["z"]["chunks"] = 1, 1, 2, 2, 3, 4
    encoding["température"]["chunks"] = 1, 1, 2, 3, 4
    theirs = tmp_path / "theirs.zarr"
    blank = blank.copy()
    for name, own in encoding.items():
        blank.variables[name].encoding |= own
    blank.to_zarr(theirs, compute=False, zarr_format=2)

    assert json.loads((ours / ".zmetadata").read_text()) == json.loads(
        (theirs / ".zmetadata").read_text()
    )
    for consolidated in (True, False):
        found = xr.open_zarr(ours, consolidated=consolidated)
        xr.testing.assert_identical(found.load(), xr.open_zarr(theirs).load())
