"""netCDF and Zarr files that are filled a piece at a time, so that none need fit in memory."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr

from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.files import nearest_existing

# As classes, since for a name xarray first imports every plugin.
ENGINES = {".nc": xr.backends.NetCDF4BackendEntrypoint, ".zarr": xr.backends.ZarrBackendEntrypoint}

Arrays = Mapping[Any, Any]  # by variable name; each takes `array[index] = values`


def check_format(path: Path) -> None:
    if path.suffix.lower() not in ENGINES:
        raise WeatherZooError(f"The name {path} must end in .nc (netCDF) or .zarr.")


def check_room(size: int, path: Path | None, remedy: str) -> None:
    """Refuse more bytes than the disk has free or, with no path, than half the memory."""
    if path is None:
        place, room = "half this machine's memory is", _memory() // 2
    else:
        folder = nearest_existing(path)
        place, room = f"the free space in {folder} is", shutil.disk_usage(folder).free
    if size > room:
        raise WeatherZooError(
            f"The output would take {size / 1e9:,.1f} GB, but {place} {room / 1e9:,.1f} GB. "
            + remedy
        )


def _memory() -> int:
    if not hasattr(os, "sysconf"):  # Windows
        return 2**35
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@contextmanager
def create(blank: xr.Dataset, path: Path) -> Iterator[Arrays]:
    """Write a dask-backed dataset's metadata, and yield its variables, all NaN, to fill."""
    if path.suffix.lower() == ".zarr":
        import zarr  # slow to import, and most forecasts are netCDF

        encoding = {
            name: {"chunks": _chunks(field, "level", "latitude", "longitude")}
            for name, field in blank.items()
        }
        # Format 2, as WeatherBench 2 has it: only there is consolidated metadata standard.
        blank.to_zarr(path, compute=False, zarr_format=2, consolidated=True, encoding=encoding)
        group = zarr.open_group(path, mode="r+")
        yield {name: group[str(name)] for name in blank}
        return
    blank.drop_vars(list(blank)).to_netcdf(path, engine="netcdf4")
    with netCDF4.Dataset(path, "a") as file:
        for name, field in blank.items():
            variable = file.createVariable(
                str(name),
                "f4",
                tuple(map(str, field.dims)),
                fill_value=np.nan,
                chunksizes=_chunks(field, "latitude", "longitude"),
            )
            variable.setncatts(field.attrs)
            # Chunks are written whole and once, so a cache would only hold memory.
            variable.set_var_chunk_cache(size=1)
        file.set_auto_maskandscale(False)
        yield file.variables


def _chunks(field: xr.DataArray, *whole: str) -> tuple[int, ...]:
    return tuple(size if dim in whole else 1 for dim, size in field.sizes.items())


def open_stored(path: Path) -> xr.Dataset:
    """Open, lazily, what `create` wrote."""
    return xr.open_dataset(path, engine=ENGINES[path.suffix.lower()], decode_timedelta=True)
