"""Choose the format in which a forecast is written by its suffix, and write netCDF and Zarr."""

from collections.abc import Collection, Mapping
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import xarray as xr

from weatherzoo.domain.task import Channel
from weatherzoo.errors import WeatherZooError, require_extra
from weatherzoo.forecasting.output.layout import open_grib_forecast
from weatherzoo.runtime import netcdf, storage, zarr_metadata
from weatherzoo.runtime.write_queue import Write

GRIB_SUFFIXES = (".grib2", ".grb2", ".grib", ".grb")

Place = tuple[slice, ...]  # of a batch's step, along time, lead and any members


class File(Protocol):
    """One file that is being filled. Its first write makes it."""

    def encode(self, name: str, place: Place, values: np.ndarray) -> Write:
        """Encode a variable's values on any thread, and return the function that writes them.

        The writes are called in order, and `values` stay as they are until then.
        """

    def close(self) -> None:
        """Close the file. A later write opens it again."""


def check_suffix(path: Path) -> None:
    """Refuse an unknown suffix, or that of GRIB if its libraries are absent."""
    if is_grib(path):
        require_extra("grib", "cfgrib", "eccodes")
    elif path.suffix.lower() not in storage.SUFFIXES:
        raise WeatherZooError(f"The name {path} must end in .nc (netCDF), .zarr or .grib2.")


def check_fit(blank: xr.Dataset, path: Path) -> None:
    """Refuse a forecast that the format cannot hold."""
    if is_grib(path):
        from weatherzoo.forecasting.output.grib_writing import check_grib

        check_grib(blank)
    else:
        storage.check_names(blank, path)


def new_file(
    blank: xr.Dataset, path: Path, channels: Collection[Channel], chunks: Mapping[str, int]
) -> File:
    """Begin a file. `chunks` says by dimension how many times and members come together."""
    if is_grib(path):
        from weatherzoo.forecasting.output.grib_writing import GribFile

        return GribFile(blank, path, channels)
    return _ZarrFile(blank, path, chunks) if storage.is_zarr(path) else _NetCDFFile(blank, path)


def finish(path: Path, attributes: Mapping[Any, Any]) -> None:
    """Give a closed file its global attributes, of which the recipe is known only at the end."""
    with storage.writing(path):
        if is_grib(path):
            from weatherzoo.forecasting.output.grib_writing import finish_grib

            finish_grib(path, attributes)
        elif storage.is_zarr(path):
            zarr_metadata.add_attributes(path, attributes)
        else:
            netcdf.add_attributes(path, attributes)


def open_written(path: Path) -> xr.Dataset:
    """Open a finished file, lazily."""
    if is_grib(path):
        return open_grib_forecast([path])
    return storage.open_stored(path)


def is_grib(path: Path) -> bool:
    return path.suffix.lower() in GRIB_SUFFIXES


class _NetCDFFile(netcdf.Writer):
    def encode(self, name: str, place: Place, values: np.ndarray) -> Write:
        return partial(self._write, name, place, values)

    def _write(self, name: str, place: Place, values: np.ndarray) -> list[Path]:
        self.write(name, place, values)
        return [self._path]


class _ZarrFile:
    """Writes a store's chunks directly, each as a file. A place is always whole chunks.

    The library's own writing costs a millisecond a call, and two more copies of the values.
    """

    def __init__(self, blank: xr.Dataset, path: Path, chunks: Mapping[str, int]) -> None:
        self._blank, self._path, self._chunks = blank, path, chunks

    def encode(self, name: str, place: Place, values: np.ndarray) -> Write:
        field, files = self._blank.variables[name], {}
        shape = storage.zarr_chunks(field, self._chunks)
        along = map(_chunks_in, place, field.shape, shape)
        for indices, parts in (zip(*pairs, strict=True) for pairs in product(*along)):
            chunk = values[parts]
            if chunk.shape != shape:  # at the end of an axis
                chunk, known = np.full(shape, np.nan, np.float32), chunk
                chunk[tuple(map(slice, known.shape))] = known
            key = ".".join(map(str, indices + (0,) * (field.ndim - len(place))))
            files[self._path / name / key] = zarr_metadata.compressor().encode(
                np.ascontiguousarray(chunk)
            )
        return partial(self._write, files)

    def _write(self, files: dict[Path, bytes]) -> Collection[Path]:
        if not self._path.exists():
            storage.lay_out_zarr(self._blank, self._path, self._chunks)
        with storage.writing(self._path):
            for file, content in files.items():
                file.write_bytes(content)
        return list(files)

    def close(self) -> None:
        pass


def _chunks_in(span: slice, size: int, length: int) -> list[tuple[int, slice]]:
    """List the chunks that a span fills along one axis, each with its part of the span."""
    positions = range(size)[span]
    return [
        (positions[at] // length, slice(at, at + length)) for at in range(0, len(positions), length)
    ]
