"""A GRIB forecast that `rollout` wrote, in the layout of its other formats."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import eccodes
import numpy as np
import xarray as xr

from weatherzoo.data.lazy import lazy_maps
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.times import HOUR, parse_time
from weatherzoo.domain.variables import era5_units
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecasting.grib_writing import (
    ABOVE_GROUND,
    ISOBARIC,
    MISSING,
    parameter_of,
    released,
    variable_of,
)
from weatherzoo.forecasting.layout import LEAD, forecast_axes, variable_attributes
from weatherzoo.runtime.inputs import grib_attributes

Where = dict[str, Any]  # a map's label on each dimension but latitude and longitude


def open_grib_forecast(path: Path) -> xr.Dataset:
    """Open it lazily. A map that has no message reads as NaN."""
    found: dict[str, list[tuple[Where, int]]] = defaultdict(list)
    grids = set()
    with _opened(path) as file:
        while (handle := eccodes.codes_grib_new_from_file(file)) is not None:
            with released(handle):
                if not found:
                    grid, attrs = _grid(handle), grib_attributes(path)
                grids.add(eccodes.codes_get(handle, "md5GridSection"))
                name, where = _identify(handle)
                found[name].append((where, eccodes.codes_get(handle, "offset", int)))
    if len(grids) != 1:
        raise WeatherZooError(f"{path} has messages on {len(grids)} grids, but a forecast has one.")

    def labels(dim: str) -> np.ndarray:
        return np.unique([at[dim] for maps in found.values() for at, _ in maps if dim in at])

    numbers = labels("number")
    axes = forecast_axes(
        labels("time"),
        labels(LEAD) // HOUR,
        numbers if len(numbers) else None,
        labels("level").tolist(),
        grid,
    )
    forecast = xr.Dataset(coords=axes, attrs=attrs)
    for name, maps in found.items():
        dims = [dim for dim in axes if dim in maps[0][0]]
        offsets = np.full([axes[dim].size for dim in dims], -1)
        for where, offset in maps:
            offsets[tuple(np.searchsorted(axes[dim].values, where[dim]) for dim in dims)] = offset
        read = partial(_read, path.absolute(), name, offsets, grid.shape)
        dims, shape = [*dims, "latitude", "longitude"], offsets.shape + grid.shape
        forecast[name] = lazy_maps(dims, shape, read, grid.shape[0] * grid.shape[1])
        forecast[name].attrs = variable_attributes(name, era5_units(name))
    return forecast


def _identify(handle: int) -> tuple[str, Where]:
    get = partial(eccodes.codes_get, handle)
    start, end = get("startStep", int), get("endStep", int)
    time = parse_time(f"{get('dataDate'):08d}T{get('dataTime'):04d}")
    where: Where = {"time": time, LEAD: end * HOUR}
    if eccodes.codes_is_defined(handle, "perturbationNumber"):
        where["number"] = get("perturbationNumber")
    surface, value = get("typeOfFirstFixedSurface", int), get("scaledValueOfFirstFixedSurface")
    if surface == ISOBARIC:
        where["level"] = value / 100
    height = value if surface == ABOVE_GROUND else None
    return variable_of(get("paramId"), end - start, height), where


def _grid(handle: int) -> Grid:
    shape = eccodes.codes_get(handle, "Nj"), eccodes.codes_get(handle, "Ni")
    latitude = eccodes.codes_get_array(handle, "latitudes").reshape(shape)[:, 0]
    longitude = eccodes.codes_get_array(handle, "longitudes")[: shape[1]]
    longitude = longitude[0] % 360 + (longitude - longitude[0]) % 360
    return Grid(tuple(latitude.tolist()), tuple(longitude.tolist()))


def _read(
    path: Path, name: str, offsets: np.ndarray, shape: tuple[int, int], *positions: np.ndarray
) -> np.ndarray:
    wanted = offsets[np.ix_(*positions)]
    maps = np.full(wanted.shape + shape, np.nan, np.float32)
    with _opened(path) as file:
        for index in map(tuple, np.argwhere(wanted >= 0)):
            file.seek(wanted[index])
            with released(eccodes.codes_grib_new_from_file(file)) as handle:
                eccodes.codes_set(handle, "missingValue", MISSING)
                values = eccodes.codes_get_values(handle).reshape(shape)
            maps[index] = np.where(values == MISSING, np.nan, values / parameter_of(name).scale)
    return maps


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb", buffering=0) as file:
            yield file
    except (eccodes.GribInternalError, KeyError, json.JSONDecodeError) as error:
        raise WeatherZooError(
            f"{path} is damaged, or has messages that are not of one weatherzoo forecast ({error})."
        ) from error
