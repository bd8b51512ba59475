"""Any forecast in WeatherBench 2's layout, read with canonical names, units and orientation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import xarray as xr

from weatherzoo.data.era5 import open_era5
from weatherzoo.data.lazy import as_slice
from weatherzoo.data.readers.containers import open_netcdf, open_zarr
from weatherzoo.data.readers.coordinates import NAMES
from weatherzoo.data.readers.sources import find_sources
from weatherzoo.data.summary import describe_times, names_by_kind
from weatherzoo.domain.area import Cut
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Task
from weatherzoo.domain.times import Time, format_time, parse_time
from weatherzoo.domain.variables import DEVIATION, LAND
from weatherzoo.errors import WeatherZooError

PathOrDataset = str | Path | xr.Dataset


def listed(data: PathOrDataset | Sequence[PathOrDataset]) -> list[PathOrDataset]:
    return [data] if isinstance(data, PathOrDataset) else list(data)


@dataclass(frozen=True)
class Forecast:
    """A forecast that is read one variable and lead at a time. Analyses can pose as one."""

    first: xr.Dataset  # the first lead, whose `time` holds the initial times
    leads: np.ndarray  # ascending
    field: Callable[[str, int], xr.DataArray]  # by name and index in `leads`; shaped as in `first`
    attrs: dict
    analyses: bool = False

    @property
    def times(self) -> np.ndarray:
        return self.first.time.values

    @property
    def members(self) -> np.ndarray | None:
        return self.first.number.values if "number" in self.first.dims else None

    @property
    def size(self) -> int:
        return self.first.sizes.get("number", 1)

    @property
    def grid(self) -> Grid:
        return Grid.of(self.first)

    @property
    def task(self) -> Task:
        return fields_of(self.first)

    @property
    def deviations(self) -> set[str]:
        """The variables that hold another's predicted standard deviation."""
        return {f"{name}{DEVIATION}" for name in self.first} & set(self.first)

    def read(
        self,
        name: str,
        levels: Sequence[float | None],
        starts: Sequence[int] | np.ndarray,
        lead: int,
        **box: object,
    ) -> np.ndarray:
        """(time, member, level, latitude, longitude). `starts` and `lead` are indices."""
        field = self.field(name, int(lead))
        where = {"time": np.asarray(starts), **box}
        if "level" in field.dims:
            where["level"] = field.indexes["level"].get_indexer(levels)
        maps = field.variable.isel(where).values
        return maps.reshape(len(starts), -1, len(levels), *maps.shape[-2:])

    def subset(self, times: np.ndarray, leads: np.ndarray, box: Cut) -> "Forecast":
        """Some of its initial times, leads and cells."""
        starts = as_slice(np.searchsorted(self.times, times))
        where = {"time": starts, "latitude": box.rows, "longitude": box.columns}
        indices = np.searchsorted(self.leads, leads).tolist()

        @cache
        def field(name: str, lead: int) -> xr.DataArray:
            return self.field(name, indices[lead]).isel(where)

        first = self.first.isel(where).assign_coords(longitude=list(box.grid.longitude))
        return replace(self, first=first, leads=leads, field=field)


def fields_of(data: xr.Dataset) -> Task:
    """The fields of a canonical dataset that change in time. The task has no step."""
    kinds = names_by_kind(data)
    surface, upper = tuple(kinds["surface"]), tuple(kinds["upper-air"])
    return Task(0, surface, upper, tuple(data.level.values.tolist()) if upper else ())


def open_raw(source: PathOrDataset) -> xr.Dataset | None:
    """A dataset as it is stored, if the source is one netCDF file or Zarr store."""
    if isinstance(source, xr.Dataset):
        return source
    found = list(find_sources(source))
    if len(found) > 1 or found[0].kind == "grib":
        return None
    try:
        return (open_zarr if found[0].kind == "zarr" else open_netcdf)(found[0].location)
    except ValueError as error:  # ours, and xarray's when it cannot decode
        raise WeatherZooError(f"{source}: {error}") from error


def label_of(source: PathOrDataset) -> str:
    return "The dataset" if isinstance(source, xr.Dataset) else str(source)


def open_forecast(source: PathOrDataset, grid: Grid | None = None) -> Forecast:
    if (forecast := find_forecast(source, grid)) is None:
        raise WeatherZooError(
            f"{label_of(source)} is not a forecast, which is one netCDF file or Zarr store with "
            "the axes time and prediction_timedelta. The forecast comes first, then the truth."
        )
    return forecast


def find_forecast(source: PathOrDataset, grid: Grid | None = None) -> Forecast | None:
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

    # One at a time, so that no variable is derived from the others.
    maps = [name for name, one in raw.items() if one.ndim >= 2 and _on_grid(one)]
    if not maps:
        raise WeatherZooError(f"{label_of(source)} has no variable on latitude and longitude.")
    each = {name: open_lead([name], 0) for name in maps}
    stored = {canonical: name for name, opened in each.items() for canonical in opened}
    first = xr.merge(each.values(), join="exact", compat="override")
    return Forecast(first, leads[order].astype("timedelta64[ns]"), field, dict(raw.attrs))


def _on_grid(field: xr.DataArray) -> bool:
    dims = {str(dim).lower() for dim in field.dims}
    return all(dims & set(NAMES[axis]) for axis in ("latitude", "longitude"))


def open_series(
    given: PathOrDataset | Sequence[PathOrDataset], start: Time | None = None
) -> Forecast:
    """A forecast, or else analyses as if they were one, from `start` or their first time."""
    sources = listed(given)
    if len(sources) == 1 and (forecast := find_forecast(sources[0])):
        return forecast
    data = open_era5(*sources)
    if "time" not in data.dims:
        raise WeatherZooError(f"{label_of(sources[0])} has only static fields.")
    if start is not None:
        data = data.isel(time=slice(index_of(parse_time(start), data.time.values), None))
    leads = data.time.values - data.time.values[0]

    def field(name: str, lead: int) -> xr.DataArray:
        return data[name].isel(time=[lead])

    return Forecast(data.isel(time=[0]), leads, field, dict(data.attrs), analyses=True)


def index_of(time: np.datetime64, times: np.ndarray) -> int:
    if time not in times:
        raise WeatherZooError(f"{format_time(time)} is not among {describe_times(times)}.")
    return int(np.searchsorted(times, time))
