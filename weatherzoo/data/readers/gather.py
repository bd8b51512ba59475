"""The pieces in everything that a user gave."""

import logging
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

import xarray as xr

from weatherzoo.data.readers.containers import few_open_files, open_netcdf, open_zarr
from weatherzoo.data.readers.coordinates import in_utc
from weatherzoo.data.readers.labelled import Guard, labelled_pieces
from weatherzoo.data.readers.sources import DataFile, find_sources
from weatherzoo.data.readers.stored import StoredField
from weatherzoo.errors import WeatherZooError, refuse, require_extra
from weatherzoo.runtime.inputs import has_our_attributes, is_own_product

log = logging.getLogger(__name__)


def gather(given: tuple) -> tuple[list[StoredField], dict, list[str], list[str]]:
    """The pieces, the attributes to keep and earlier notes. One error lists all bad sources."""
    given = tuple(one for each in given for one in (each if isinstance(each, list) else [each]))
    if not given:
        raise WeatherZooError("No data was given. Name at least one file, store or folder.")
    pieces: list[StoredField] = []
    attrs: dict = {}
    notes: list[str] = []
    problems: list[str] = []
    paths: list[str] = []
    for label, source in _distinct(given, problems):
        try:
            pieces += _pieces(source, label, attrs)
        except ValueError as error:  # ours, and xarray's when it cannot decode
            problems.append(f"{label}: {error}")
        if isinstance(source, xr.Dataset):
            notes += source.encoding.get("notes", [])
            paths += source.encoding.get("paths", [])
        else:
            paths.append(source.archive or source.location)
    if not (pieces or problems):
        raise WeatherZooError(
            f"{', '.join(map(str, given))} holds only weatherzoo's own output. To read a forecast "
            "as data, name its file."
        )
    if len(problems) == 1:
        raise WeatherZooError(problems[0])
    refuse("The data cannot be read", problems)
    return pieces, attrs, notes, paths


def _distinct(given: tuple, problems: list[str]) -> Iterator[tuple[str, DataFile | xr.Dataset]]:
    seen: set[tuple[str, bool]] = set()
    for count, one in enumerate(given, 1):
        if isinstance(one, xr.DataArray) and one.name:
            one = one.to_dataset()
        if isinstance(one, xr.Dataset):
            names = one.encoding.get("sources", [one.encoding.get("source")])
            yield (names[0] if len(names) == 1 and names[0] else f"dataset {count}"), one
        elif not isinstance(one, str | Path):
            problems.append(f"Expected a path or an xarray.Dataset, not {type(one).__name__}.")
        else:
            try:
                found = {source.location: source for source in find_sources(one)}
            except WeatherZooError as error:
                problems.append(str(error))
                continue
            for new in found.values():
                # A forecast that was left out of its folder is still read if it is named.
                if not {(new.location, True), (new.location, new.named)} & seen:
                    seen.add((new.location, new.named))
                    yield new.label, new


def _pieces(source: DataFile | xr.Dataset, label: str, attrs: dict) -> list[StoredField]:
    """Also adds to `attrs` those of the source that are kept."""
    guard: Guard = nullcontext
    if isinstance(source, xr.Dataset):
        data = xr.decode_cf(in_utc(source), decode_timedelta=False)  # in case it was opened raw
    elif source.kind == "zarr":
        data = open_zarr(source.location)
    elif source.kind == "netcdf":
        data, guard = open_netcdf(source.location), few_open_files
    elif not source.named and is_own_product(Path(source.location)):
        log.warning("%s is weatherzoo's own output, not observed weather, and is left out.", label)
        return []
    else:
        require_extra("grib", "cfgrib", "eccodes")
        from weatherzoo.data.readers.grib import grib_pieces

        return grib_pieces(Path(source.location), label)
    if isinstance(source, DataFile) and not source.named and has_our_attributes(data.attrs):
        log.warning("%s is weatherzoo's own output, not observed weather, and is left out.", label)
        return []
    attrs |= {key: data.attrs[key] for key in {"synthetic"} & data.attrs.keys()}
    return labelled_pieces(data, label, guard)
