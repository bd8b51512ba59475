"""The fields in everything that a user gave."""

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from urllib.parse import urlsplit

import xarray as xr

from weatherzoo.data.readers.containers import open_zarr
from weatherzoo.data.readers.header import Header, dataset_header
from weatherzoo.data.readers.index import HeaderIndex
from weatherzoo.data.readers.labelled import labelled_fields
from weatherzoo.data.readers.sources import DataFile, find_sources, looks_like_data
from weatherzoo.data.readers.stored import Omission, StoredField
from weatherzoo.errors import WeatherZooError, refuse, require_extra
from weatherzoo.runtime.inputs import has_our_attributes, is_own_product

log = logging.getLogger(__name__)

# The global attributes that may name who made the data, the most telling first.
_PRODUCER = ("fetched_from", "GRIB_centreDescription", "institution", "source")


@dataclass
class Contents:
    fields: list[StoredField] = field(default_factory=list)
    omissions: list[Omission] = field(default_factory=list)
    own_outputs: list[str] = field(default_factory=list)  # named directly, and so read
    attrs: dict = field(default_factory=dict)  # the global attributes that are kept
    notes: list[str] = field(default_factory=list)  # of datasets that were opened before
    left_out: dict[str, str] = field(default_factory=dict)  # likewise
    paths: list[str] = field(default_factory=list)  # absolute, of what must not be overwritten
    origins: list[tuple[str, str]] = field(default_factory=list)  # a file's name, and its producer

    def add(self, found: Iterable[StoredField | Omission]) -> None:
        for one in found:
            if isinstance(one, Omission):
                self.omissions.append(one)
            else:
                self.fields.append(one)


def gather(given: tuple) -> Contents:
    """What the sources hold. One error lists all those that cannot be opened."""
    given = tuple(one for each in given for one in (each if isinstance(each, list) else [each]))
    if not given:
        raise WeatherZooError("No data was given. Name at least one file, store or folder.")
    contents = Contents()
    problems: list[str] = []
    sources = list(_distinct(given, problems))
    files = [source for _, source in sources if isinstance(source, DataFile)]
    index = HeaderIndex([one.location for one in files if one.kind == "netcdf" and not one.archive])
    for label, source in sources:
        try:
            if isinstance(source, xr.Dataset):
                _add_dataset(source, label, contents)
            else:
                _add_file(source, index, contents)
        except ValueError as error:  # ours, and xarray's when it cannot decode
            if isinstance(source, DataFile) and not looks_like_data(source):
                log.warning("%s is left out: %s", label, error)
            else:
                problems.append(f"{label}: {error}")
    index.save()
    if len(sources) > 1:  # as when a shell has expanded era5/*.nc
        for label in contents.own_outputs:
            log.warning(
                "%s is weatherzoo's own output. It is read as data, since it is named.", label
            )
    if not (contents.fields or contents.omissions or problems):
        raise WeatherZooError(
            f"{', '.join(map(str, given))} holds only weatherzoo's own output. To read a forecast "
            "as data, name its file."
        )
    refuse_data(problems)
    return contents


def refuse_data(problems: list[str]) -> None:
    if len(problems) == 1:
        raise WeatherZooError(problems[0])
    refuse("The data cannot be read", problems)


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
                found = list(find_sources(one))
            except WeatherZooError as error:
                problems.append(str(error))
                continue
            for new in found:
                # A forecast that was left out of its folder is still read if it is named.
                if not {(new.location, True), (new.location, new.named)} & seen:
                    seen.add((new.location, new.named))
                    yield new.label, new


def _add_dataset(data: xr.Dataset, label: str, contents: Contents) -> None:
    contents.notes += data.encoding.get("notes", [])
    contents.left_out |= data.encoding.get("left_out", {})
    contents.paths += data.encoding.get("paths", [data.encoding.get("source", "")])
    name = _without_folders(data.encoding.get("source", "a dataset in memory"))
    contents.origins += data.encoding.get("origins") or [(name, _producer(data.attrs))]
    _add_labelled(dataset_header(data), label, contents)


def _add_file(file: DataFile, index: HeaderIndex, contents: Contents) -> None:
    header = None
    if file.kind == "zarr":
        header = dataset_header(open_zarr(file.location))
    elif file.kind == "netcdf":
        header = index.header(file.location)
    if has_our_attributes(header.attrs) if header else is_own_product(Path(file.location)):
        if not file.named:
            log.warning("%s is weatherzoo's own output, and is left out.", file.label)
            return
        contents.own_outputs.append(file.label)

    if header:
        _add_labelled(header, file.label, contents)
        producer = _producer(header.attrs)
    else:
        require_extra("grib", "cfgrib", "eccodes")
        from weatherzoo.data.readers.grib import grib_fields

        found, producer = grib_fields(Path(file.location), file.label)
        contents.add(found)
    contents.paths.append(file.archive or file.location)
    contents.origins.append((_without_folders(file.archive or file.label), producer))


def _add_labelled(header: Header, label: str, contents: Contents) -> None:
    contents.attrs |= {key: header.attrs[key] for key in {"synthetic"} & header.attrs.keys()}
    contents.add(labelled_fields(header, label))


def _producer(attrs: dict) -> str:
    text = next((str(attrs[key]) for key in _PRODUCER if attrs.get(key)), "")
    return re.sub(r"\w+://\S+|(?<!\S)/\S+", lambda path: _without_folders(path[0]), text)


def _without_folders(location: str) -> str:
    """Forecasts are passed on, so they record neither a user's folders nor a URL's password."""
    if "://" not in location or location.startswith("file://"):
        return PurePath(location).name
    url = urlsplit(location)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
