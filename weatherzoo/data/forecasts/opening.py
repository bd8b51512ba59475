"""Open any forecast, or analyses in its place."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path

import numpy as np
import xarray as xr

from weatherzoo.arguments import Names, Source, Sources, as_list, as_words
from weatherzoo.data.assembly.era5 import assemble, common_grid, open_era5
from weatherzoo.data.assembly.runs import assemble_forecast, gather_forecast, is_forecast
from weatherzoo.data.forecasts.forecast import Forecast
from weatherzoo.data.readers.containers import open_container
from weatherzoo.data.readers.gather import Contents, are_parts
from weatherzoo.data.readers.sources import find_sources
from weatherzoo.data.summary import describe_times
from weatherzoo.data.supply import provide, why_left_out
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import parse_channel
from weatherzoo.domain.times import LEAD, Time, format_time, parse_time
from weatherzoo.domain.variables import accumulation_hours, quantity
from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.migrations import lift_result
from weatherzoo.runtime.inputs import is_own_product, public_url


def open_raw(source: Source) -> xr.Dataset | None:
    """Open one netCDF file or Zarr store as it is stored. Return None for any other source."""
    if isinstance(source, xr.Dataset):
        return lift_result(source, label_of(source))
    found = list(find_sources(source))
    if len(found) > 1 or found[0].kind == "grib":
        return None
    try:
        raw = open_container(found[0])
    except ValueError as error:  # ours, and xarray's when it cannot decode
        raise WeatherZooError(f"{label_of(source)}: {error}") from error
    return lift_result(raw, label_of(source))


def label_of(given: Sources) -> str:
    """Name some sources for a message, by the first of them."""
    source = as_list(given)[0]
    return "The dataset" if isinstance(source, xr.Dataset) else public_url(source)


def open_forecast(
    given: Sources,
    grid: Grid | None = None,
    variables: Names | None = None,
    like: Sequence[str] = (),
    attrs: Mapping | None = None,
) -> Forecast:
    """Open a forecast from one file or several. With `grid`, it is regridded.

    The `variables` are derived or summed. So are those named in `like`, where that can be done, and
    in the way of the forecast whose attributes are `attrs`.
    """
    contents = gather_forecast(as_list(given))
    if contents.changing and not any(field.has_leads for field in contents.fields):
        if contents.provenance.assimilation_windows:
            return _at_lead_zero(contents, grid, variables, like, attrs)
        raise WeatherZooError(
            f"{label_of(given)} is not a forecast, which has initial times and leads: as axes, as "
            "GRIB's steps, or as a coordinate init_time beside its times. "
            "The forecast comes first, then the truth. Put a pattern of several files in quotes."
        )
    return _forecast(contents, label_of(given), grid, variables, like, attrs)


def _at_lead_zero(
    contents: Contents,
    grid: Grid | None,
    variables: Names | None,
    like: Sequence[str],
    attrs: Mapping | None,
) -> Forecast:
    """Open analyses of ours as forecasts that have only lead 0, one from each of their times."""
    data = assemble(contents, grid, _needed(variables) or like)
    data = provide(_with_variables(data, variables), like, attrs)
    return Forecast(data, np.zeros(1, "m8[ns]"), dict(data.attrs))


def other_files(forecast: Sources, beside: Sequence[Source]) -> list[Source]:
    """Find the forecast's other files, which a shell has put among the next arguments."""

    def is_ours(source: Source) -> bool:
        return isinstance(source, str | Path) and is_own_product(Path(source))

    ours = list(takewhile(is_ours, beside))
    files = (gather_forecast(as_list(source)) for source in [forecast, *ours])
    return ours if ours and are_parts(list(files)) else []


def find_forecast(source: Source) -> Forecast | None:
    """Open the forecast in a source, or return None if it holds other data."""
    contents = gather_forecast([source])
    if not is_forecast(contents.fields):
        return None
    return _forecast(contents, label_of(source), None, None)


def _forecast(
    contents: Contents,
    label: str,
    grid: Grid | None,
    variables: Names | None,
    like: Sequence[str] = (),
    attrs: Mapping | None = None,
) -> Forecast:
    """Put the fields that were gathered together as a forecast. See `open_forecast`."""
    data = lift_result(assemble_forecast(contents, grid, _needed(variables) or like), label)
    if LEAD not in data.dims:
        raise WeatherZooError(f"{label} has only static fields.")
    data = provide(_with_variables(data, variables), like, attrs)
    data = data.isel(number=0, drop=True) if data.sizes.get("number") == 1 else data
    return Forecast(data, data[LEAD].values, dict(data.attrs))


def open_series(
    given: Sources,
    start: Time | None = None,
    variables: Names | None = None,
    regrid: bool = False,
) -> Forecast:
    """Open a forecast, or else analyses as one forecast from `start` or their first time.

    With `regrid`, sources on several grids are brought to one.
    """
    contents, needed = gather_forecast(as_list(given)), _needed(variables)
    grid = common_grid(contents, needed) if regrid else None
    if is_forecast(contents.fields):
        return _forecast(contents, label_of(given), grid, variables)
    data = _with_variables(assemble(contents, grid, needed), variables)
    if "time" not in data.dims:
        raise WeatherZooError(f"{label_of(given)} has only static fields.")
    if start is not None:
        data = data.isel(time=slice(index_of(parse_time(start), data.time.values), None))
    leads = data.time.values - data.time.values[0]
    return Forecast(data, leads, dict(data.attrs), analyses=True)


def open_analyses(
    sources: Sequence[Source], variables: Names | None, regrid: bool = False
) -> xr.Dataset:
    """Open analyses, and derive or sum the `variables`. Others are kept if they can be read."""
    return _with_variables(open_era5(*sources, needed=_needed(variables), regrid=regrid), variables)


def _needed(variables: Names | None) -> list[str] | None:
    """List the long names of the variables that words such as `z500` ask for."""
    if variables is None:
        return None
    return [parse_channel(word).variable for word in as_words(variables)]


def _with_variables(data: xr.Dataset, variables: Names | None) -> xr.Dataset:
    """Derive or sum the variables that were asked for, and refuse those that were left out.

    `tp` names no period, so it means whichever sums of rain there are.
    """
    held = [*map(str, data)]
    needed = _needed(variables) or [name for name in held if accumulation_hours(name)]
    sums = {quantity(name) for name in held if accumulation_hours(name)}
    needed = [name for name in needed if name in held or name not in sums]
    data = provide(data, needed)
    refuse(
        "The data does not fit", why_left_out(data, [name for name in needed if name not in data])
    )
    return data


def index_of(time: np.datetime64, times: np.ndarray) -> int:
    """Find a time among ascending times, and refuse one that is absent."""
    if time not in times:
        raise WeatherZooError(f"{format_time(time)} is not among {describe_times(times)}.")
    return int(np.searchsorted(times, time))
