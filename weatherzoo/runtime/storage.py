"""Fill netCDF and Zarr files a piece at a time, so that none need fit in memory."""

import re
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import dask.array
import numpy as np
import xarray as xr
from rich.filesize import decimal

from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime import netcdf, zarr_metadata
from weatherzoo.runtime.files import nearest_existing, writing
from weatherzoo.runtime.memory import memory_of

SUFFIXES = (".nc", ".zarr")

_WHOLE = ("level", *netcdf.MAP_AXES)  # the axes along which a Zarr chunk is not cut
Arrays = Mapping[Any, Any]  # by variable name; each takes `array[index] = values`


def blank_dataset(
    axes: Mapping[str, Any],
    fields: Mapping[str, Mapping],
    attrs: Mapping,
    upper: Collection[str] = (),
    static: Collection[str] = (),
) -> xr.Dataset:
    """Make a float32 dataset with all its metadata and no values, which takes no memory.

    `axes` holds the coordinates in the order of the dimensions, and `fields` each variable's
    attributes. Only the fields in `upper` have a level, and those in `static` are single maps.
    """
    coords = {dim: axis for dim, axis in axes.items() if upper or dim != "level"}
    blank = xr.Dataset(coords=coords, attrs=dict(attrs))
    for name, described in fields.items():
        dims = [dim for dim in coords if dim != "level" or name in upper]
        dims = dims[-2:] if name in static else dims
        shape = [blank.sizes[dim] for dim in dims]
        # Without a name, dask would spend milliseconds on making one.
        values = dask.array.empty(shape, dtype=np.float32, chunks=-1, name=f"blank-{shape}")
        blank[name] = dims, values, dict(described)
    return blank


def empty_arrays(blank: xr.Dataset) -> dict[Any, np.ndarray]:
    """Make an array in memory for each of a blank dataset's variables, all of it to be filled."""
    return {name: np.empty(field.shape, np.float32) for name, field in blank.items()}


def check_format(path: Path) -> None:
    """Refuse a name that ends in neither .nc nor .zarr."""
    if path.suffix.lower() not in SUFFIXES:
        raise WeatherZooError(f"The name {path} must end in .nc (netCDF) or .zarr.")


def free_space(path: Path) -> int:
    """Return the bytes that are free on the disk to which `path` would be written."""
    return shutil.disk_usage(nearest_existing(path)).free


def check_room(size: int, path: Path | None, remedy: str) -> None:
    """Refuse more bytes than the disk has free or, with no path, than half the memory."""
    if path is None:
        place, room = "half this machine's memory is", memory_of() // 2
    else:
        place, room = f"the free space in {nearest_existing(path)} is", free_space(path)
    if size > room:
        raise WeatherZooError(
            f"The output would take {decimal(size)}, but {place} {decimal(room)}. {remedy}"
        )


@contextmanager
def create(blank: xr.Dataset, path: Path) -> Iterator[Arrays]:
    """Write a blank dataset's metadata, and yield its variables, all NaN, to fill."""
    check_names(blank, path)
    if is_zarr(path):
        lay_out_zarr(blank, path)
        yield reopen_zarr(blank, path)
        return
    writer = netcdf.Writer(blank, path)
    try:
        writer.open()
        yield {name: _Array(partial(writer.write, str(name)), path) for name in blank}
    except BaseException:
        with suppress(WeatherZooError):  # closing may fail too, which would hide the cause
            writer.close()
        raise
    writer.close()


def zarr_chunks(field: xr.Variable, lengths: Mapping[str, int]) -> tuple[int, ...]:
    """Return a chunk's shape: all levels of whole maps, and `lengths` or 1 along other axes."""
    return tuple(
        size if dim in _WHOLE else min(size, lengths.get(str(dim), 1))
        for dim, size in field.sizes.items()
    )


def reopen_zarr(blank: xr.Dataset, path: Path) -> Arrays:
    """Open the variables of a store to fill them. Several processes may fill different maps."""
    import zarr  # slow to import, and most forecasts are netCDF

    group = zarr.open_group(path, mode="r+")
    return {name: _Array(group[str(name)].__setitem__, path) for name in blank}


def lay_out_zarr(blank: xr.Dataset, path: Path, lengths: Mapping[str, int] | None = None) -> None:
    """Write a store's metadata afresh, and keep whatever maps it has."""
    check_names(blank, path)
    chunks = {name: zarr_chunks(blank.variables[name], lengths or {}) for name in blank}
    with writing(path):
        zarr_metadata.write_metadata(blank, path, chunks)


def chunk_files(blank: xr.Dataset, path: Path, **spans: slice) -> Iterator[Path]:
    """Yield the files of a store that hold these positions. A chunk that is all NaN has none."""
    for name, field in blank.variables.items():
        if name in blank.data_vars:
            counts = {dim: 1 if dim in _WHOLE else size for dim, size in field.sizes.items()}
            places = (
                range(count)[spans.get(str(dim), slice(None))] for dim, count in counts.items()
            )
            files = (path / str(name) / ".".join(map(str, place)) for place in product(*places))
            yield from filter(Path.exists, files)


def is_zarr(path: Path) -> bool:
    return path.suffix.lower() == ".zarr"


def check_names(blank: xr.Dataset, path: Path) -> None:
    """Refuse variables whose names the format cannot hold."""
    fits = _fits_zarr if is_zarr(path) else netcdf.is_valid_name
    if odd := [repr(name) for name in blank if not fits(str(name))]:
        raise WeatherZooError(
            f"{path.name} cannot hold a variable named {' or '.join(odd)}. A name that begins with "
            "a letter, and has no slash and no space at its end, fits every format. Rename the "
            "variable in the data, or leave it out with --variables."
        )


def _fits_zarr(name: str) -> bool:
    """Tell whether a name can be that of a variable's folder, beside files such as `.zattrs`."""
    return bool(re.fullmatch(r"[^./\\][^/\\]*", name))


@dataclass
class _Array:
    """A variable that takes `array[index] = values`, and names its file if that fails."""

    write: Callable[[Any, np.ndarray], None]
    path: Path

    def __setitem__(self, index: Any, values: np.ndarray) -> None:
        with writing(self.path):
            self.write(index, values)


def open_stored(path: Path) -> xr.Dataset:
    """Open, lazily, what `create` wrote."""
    if not is_zarr(path):
        return netcdf.open_lazily(path)
    engine = xr.backends.ZarrBackendEntrypoint  # for a name, xarray would import every plugin
    return xr.open_dataset(path, engine=engine, decode_timedelta=True)
