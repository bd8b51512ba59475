"""Write the metadata and the coordinates of a Zarr store, in format 2.

That is WeatherBench 2's format, and the only one in which consolidated metadata is standard. The
library needs 50 ms for a store, which a forecast with a file for each lead would pay for each.
"""

import json
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.conventions import encode_cf_variable, encode_dataset_coordinates


def compressor() -> Any:
    """Return the compressor of every store that we write, which is the format's default."""
    from numcodecs import Blosc

    return Blosc("lz4", 5, Blosc.SHUFFLE)


def write_metadata(
    blank: xr.Dataset, path: Path, chunks: Mapping[Hashable, tuple[int, ...]]
) -> None:
    """Write all of a store but the values of its float32 variables, which have these `chunks`."""
    variables, attributes = encode_dataset_coordinates(blank)
    documents: dict[str, Any] = {".zgroup": {"zarr_format": 2}, ".zattrs": attributes}
    for name, variable in variables.items():
        (path / str(name)).mkdir(parents=True, exist_ok=True)
        if name in chunks:
            shape, fill_value = chunks[name], np.nan
        else:
            variable = encode_cf_variable(variable, name=name)
            shape, fill_value = variable.shape, variable.attrs.pop("_FillValue", None)
            values = compressor().encode(np.ascontiguousarray(variable.values))
            (path / str(name) / ".".join("0" * max(1, variable.ndim))).write_bytes(values)
        documents[f"{name}/.zattrs"] = variable.attrs | {"_ARRAY_DIMENSIONS": variable.dims}
        documents[f"{name}/.zarray"] = {
            "zarr_format": 2,
            "shape": variable.shape,
            "chunks": shape,
            "dtype": variable.dtype.str,
            "fill_value": "NaN" if fill_value is not None and np.isnan(fill_value) else fill_value,
            "order": "C",
            "filters": None,
            "dimension_separator": ".",
            "compressor": compressor().get_config(),
        }
    for name, document in documents.items():
        _write_json(document, path / name)
    _write_json({"zarr_consolidated_format": 1, "metadata": documents}, path / ".zmetadata")


def add_attributes(path: Path, attributes: Mapping[Any, Any]) -> None:
    """Add to a store's global attributes, and to their consolidated copy."""
    whole = json.loads((path / ".zmetadata").read_bytes())
    whole["metadata"][".zattrs"].update(attributes)
    _write_json(whole["metadata"][".zattrs"], path / ".zattrs")
    _write_json(whole, path / ".zmetadata")


def _write_json(document: Mapping, path: Path) -> None:
    path.write_text(json.dumps(document, default=lambda value: value.tolist()))
