"""Opening any forecast in WeatherBench 2's layout, or analyses in its place."""

import logging
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import xarray as xr

from weatherzoo.arguments import Names, Source, Sources, as_list, as_words
from weatherzoo.data.era5 import open_era5
from weatherzoo.data.readers.containers import open_netcdf, open_zarr
from weatherzoo.data.readers.coordinates import NAMES
from weatherzoo.data.readers.sources import find_sources
from weatherzoo.data.summary import describe_times, holdings
from weatherzoo.data.supply import provide, why_left_out
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import parse_channel
from weatherzoo.domain.times import Time, format_time, parse_time
from weatherzoo.domain.variable_table import LAND
from weatherzoo.errors import WeatherZooError, refuse, require_extra
from weatherzoo.evaluation.lazy_forecast import Forecast
from weatherzoo.migrations import lift_result
from weatherzoo.runtime.inputs import is_own_product, public_url

log = logging.getLogger(__name__)


def open_raw(source: Source) -> xr.Dataset | None:
    """A dataset as it is stored, if the source is one netCDF file, Zarr store or GRIB of ours."""
    raw = _open_stored(source)
    return None if raw is None else lift_result(raw, label_of(source))


def _open_stored(source: Source) -> xr.Dataset | None:
    if isinstance(source, xr.Dataset):
        return source
    found = list(find_sources(source))
    if len(found) > 1:
        return None
    if found[0].kind == "grib":
        if not is_own_product(path := Path(found[0].location)):
            return None
        require_extra("grib", "eccodes")
        from weatherzoo.forecasting.grib_reading import open_grib_forecast

        return open_grib_forecast(path)
    try:
        return (open_zarr if found[0].kind == "zarr" else open_netcdf)(found[0].location)
    except ValueError as error:  # ours, and xarray's when it cannot decode
        raise WeatherZooError(f"{label_of(source)}: {error}") from error


def label_of(source: Source) -> str:
    return "The dataset" if isinstance(source, xr.Dataset) else public_url(source)


def open_forecast(source: Source, grid: Grid | None = None) -> Forecast:
    if (forecast := find_forecast(source, grid)) is None:
        raise WeatherZooError(
            f"{label_of(source)} is not a forecast, which is what rollout wrote, or one netCDF "
            "file or Zarr store with the axes time and prediction_timedelta. "
            "The forecast comes first, then the truth."
        )
    return forecast


def find_forecast(source: Source, grid: Grid | None = None) -> Forecast | None:
    """The forecast in a source, unless it holds other data. With `grid`, it is regridded."""
    if (raw := open_raw(source)) is None:
        return None
    # A scalar `step` is not enough: analyses that were once GRIB have one.
    axis = next((name for name in NAMES["step"] if name in raw.dims), "prediction_timedelta")
    if axis not in raw.coords or "time" not in raw.coords:
        return None
    leads = np.atleast_1d(xr.decode_cf(raw.coords.to_dataset(), decode_timedelta=True)[axis].values)
    if leads.dtype.kind != "m" or not len(np.unique(leads)) == len(leads) > 0:
        raise WeatherZooError(
            f"{label_of(source)}: {axis} must hold distinct durations, with units such as 'hours'."
        )
    order = np.argsort(leads)
    raw = raw.reset_coords({LAND} & set(raw.coords))

    def open_lead(names: list, lead: int) -> xr.Dataset:
        # One lead can be opened like analyses, with the initial times as their times.
        part = raw[names].isel({axis: order[lead]}, missing_dims="ignore")
        return open_era5(part.drop_vars([axis, "valid_time"], errors="ignore"), grid=grid)

    @cache
    def field(name: str, lead: int) -> xr.DataArray:
        return open_lead([stored[name]], lead)[name]

    # One at a time, so that no variable is derived from the others, or blocks them.
    first, problems = xr.Dataset(), []
    stored: dict = {}  # each variable's name in the file
    for name in (name for name, one in raw.items() if one.ndim >= 2 and not _is_bounds(name)):
        try:
            opened = open_lead([name], 0)
            first = xr.merge([first, opened], join="exact", compat="override")
        except WeatherZooError as error:
            problems.append(str(error).removeprefix("dataset 1: "))
        except ValueError:
            problems.append(f"{name} has other cells or levels than the variables before it.")
        else:
            stored |= dict.fromkeys(opened, name)
    if not holdings(first).channels:
        refuse(f"{label_of(source)} has no field that can be read", problems or ["It has no maps."])
    if problems:
        log.warning("%s: some is left out.\n  - %s", label_of(source), "\n  - ".join(problems))
    return Forecast(first, leads[order].astype("timedelta64[ns]"), field, dict(raw.attrs))


def _is_bounds(name: object) -> bool:
    return str(name).endswith(("_bnds", "_bounds"))


def open_series(
    given: Sources,
    start: Time | None = None,
    variables: Names | None = None,
) -> Forecast:
    """A forecast, or else analyses as if they were one, from `start` or their first time."""
    sources = as_list(given)
    if len(sources) == 1 and (forecast := find_forecast(sources[0])):
        return forecast
    data = open_analyses(sources, variables)
    if "time" not in data.dims:
        raise WeatherZooError(f"{label_of(sources[0])} has only static fields.")
    if start is not None:
        data = data.isel(time=slice(index_of(parse_time(start), data.time.values), None))
    leads = data.time.values - data.time.values[0]

    def field(name: str, lead: int) -> xr.DataArray:
        return data[name].isel(time=[lead])

    return Forecast(data.isel(time=[0]), leads, field, dict(data.attrs), analyses=True)


def open_analyses(sources: Sequence[Source], variables: Names | None) -> xr.Dataset:
    """The `variables` are derived or summed if need be. Others are kept if they can be read."""
    if variables is None:
        return open_era5(*sources)
    needed = [parse_channel(word).variable for word in as_words(variables)]
    data = provide(open_era5(*sources, needed=needed), needed)
    refuse("The data does not fit", why_left_out(data, [one for one in needed if one not in data]))
    return data


def index_of(time: np.datetime64, times: np.ndarray) -> int:
    if time not in times:
        raise WeatherZooError(f"{format_time(time)} is not among {describe_times(times)}.")
    return int(np.searchsorted(times, time))
