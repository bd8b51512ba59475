"""Open every file, store and dataset that a user gave, and list the fields in them."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from weatherzoo.data.assembly.annotations import Renamed, origin_of
from weatherzoo.data.provenance import Provenance
from weatherzoo.data.readers.containers import open_zarr
from weatherzoo.data.readers.header import Header, HeaderIndex, dataset_header
from weatherzoo.data.readers.labelled import labelled_fields
from weatherzoo.data.readers.large_chunks import with_large_chunks
from weatherzoo.data.readers.periods import named_by_period
from weatherzoo.data.readers.sources import DataFile, find_sources, looks_like_data
from weatherzoo.data.readers.stored import Omission, StoredField
from weatherzoo.data.readers.unchanged import Stamped, load_uninterrupted
from weatherzoo.domain.variables import quantity
from weatherzoo.errors import WeatherZooError, abridged, refuse, require_extra
from weatherzoo.runtime.inputs import (
    PATHS,
    files_read,
    grib_attributes,
    has_our_attributes,
    public_name,
)

log = logging.getLogger(__name__)

OWN_TRUTH = "A forecast cannot be its own truth. Give analyses after it."
# The global attributes that may name who made the data, the most telling first.
_PRODUCER = ("fetched_from", "GRIB_centreDescription", "institution", "source")


class Part(NamedTuple):
    """One file or dataset among the sources."""

    label: str
    provenance: Provenance
    fields: list[StoredField]

    def leads_by_start(self) -> dict[np.datetime64, set[np.timedelta64]]:
        """Return the leads that this source holds for each initial time."""
        leads = defaultdict(set)
        for stored in self.fields:
            if stored.starts is not None:
                for start, lead in zip(stored.starts, stored.leads, strict=True):
                    leads[start].add(lead)
        return leads


@dataclass
class Contents:
    """The fields found in some sources, what could not be read, and where it all came from."""

    fields: list[StoredField] = field(default_factory=list)
    omissions: list[Omission] = field(default_factory=list)
    attrs: dict = field(default_factory=dict)  # the global attributes; a later source wins
    parts: list[Part] = field(default_factory=list)
    # `notes`, `left_out` and `renamed` come from sources that are results of `open_era5`.
    notes: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    renamed: dict[str, Renamed] = field(default_factory=dict)
    paths: list[str] = field(default_factory=list)  # absolute; no output may overwrite them
    origins: list[tuple[str, str]] = field(default_factory=list)  # a file's name, and its producer

    def extend(self, other: "Contents") -> None:
        """Add the fields and the records of other sources."""
        self.fields += other.fields
        self.omissions += other.omissions
        self.attrs |= other.attrs
        self.parts += other.parts
        self.paths += other.paths
        self.origins += other.origins

    @property
    def provenance(self) -> Provenance:
        """The records of all the sources, merged."""
        return Provenance.merged(part.provenance for part in self.parts)

    def only(self, fields: list[StoredField]) -> "Contents":
        """Return a copy with only these fields. A source with none left leaves `origins`."""
        gone = {public_name(stored.source) for stored in self.fields}
        gone -= {public_name(stored.source) for stored in fields}
        origins = [origin for origin in self.origins if origin[0] not in gone]
        copies: dict = {
            "omissions": [*self.omissions],
            "paths": [*self.paths],
            "parts": [*self.parts],
            "attrs": {**self.attrs},
        }
        return replace(self, fields=fields, origins=origins, **copies)

    def without(self, fields: list[StoredField]) -> "Contents":
        """Return a copy without these fields."""
        unwanted = set(fields)
        return self.only([stored for stored in self.fields if stored not in unwanted])

    @property
    def changing(self) -> set[str]:
        """The names of the variables that have a time axis."""
        return {quantity(stored.name) for stored in self.fields if "time" in stored.labels}

    def add(self, label: str, attrs: dict, found: Iterable[StoredField | Omission]) -> None:
        """Take in one source's global attributes and what was found in it."""
        items = list(named_by_period(found))
        fields = [item for item in items if isinstance(item, StoredField)]
        self.omissions += [item for item in items if isinstance(item, Omission)]
        self.fields += fields
        self.attrs |= attrs
        self.parts.append(Part(label, Provenance.read(attrs), fields))


def gather(given: Sequence, without: Collection[Path] = ()) -> Contents:
    """List the fields in all the sources, skipping the files `without`.

    If some sources cannot be read, one error names them all.
    """
    return with_own_output(*gather_apart(given, without))


def with_own_output(data: Contents, own: list[tuple[DataFile, Contents]]) -> Contents:
    """Add to the data those files written by weatherzoo that the user means as data.

    A shell expands era5/*.nc to a list that may include one of our forecasts, which must not be
    mistaken for analyses. So our own output is read only if it was named, and only if no other
    source has any of its variables. Named results of `assimilate` are data like any other, and are
    refused later if the other sources disagree with them.
    """
    rivals = data.changing
    static = {stored.name for stored in data.fields if not stored.labels}
    if not rivals:
        own = with_sets_named(own)
    for file, contents in own:
        has_rival = rivals & contents.changing or (rivals and not contents.changing)
        if file.named and (contents.provenance.assimilation_windows or not has_rival):
            data.extend(
                contents.only([stored for stored in contents.fields if stored.name not in static])
            )
        else:
            log.warning("%s is weatherzoo's own output, and is left out.", file.label)
    if not (data.fields or data.omissions):
        labels = abridged(file.label for file, _ in own)
        raise WeatherZooError(
            f"The data holds only weatherzoo's own output ({labels}). "
            "To read a forecast as data, name its file."
        )
    return data


def are_parts(files: Sequence[Contents]) -> bool:
    """Tell whether files that weatherzoo wrote hold different steps of one and the same run."""
    parts = [part for file in files for part in file.parts]
    if len(recipes := {part.provenance.recipe for part in parts}) > 1 or "" in recipes:
        return False
    steps = [
        (start, lead)
        for part in parts
        for start, leads in part.leads_by_start().items()
        for lead in leads
    ]
    return len(set(steps)) == len(steps) > 0


def with_sets_named(own: list[tuple[DataFile, Contents]]) -> list[tuple[DataFile, Contents]]:
    """Treat the files that together form one forecast as if the user had named each.

    A forecast that lies in several files can thus be given as a folder or a pattern.
    """
    is_set = len(own) > 1 and are_parts([contents for _, contents in own])
    return [(file._replace(named=file.named or is_set), contents) for file, contents in own]


def gather_apart(
    given: Sequence, without: Collection[Path] = ()
) -> tuple[Contents, list[tuple[DataFile, Contents]]]:
    """List the fields in all the sources, keeping weatherzoo's own output separate.

    Returns the contents of all other sources together, and each of our files with its contents.
    """
    if not given:
        raise WeatherZooError("No data was given. Name at least one file, store or folder.")
    data, own, problems = Contents(), [], list[str]()
    sources = [
        (label, source)
        for label, source in _distinct(given, problems)
        if not _is_among(source, without)
    ]
    files = [source for _, source in sources if isinstance(source, DataFile)]
    index = HeaderIndex(
        [file.location for file in files if file.kind == "netcdf" and not file.archive]
    )
    for label, source in sources:
        try:
            if isinstance(source, xr.Dataset):
                _add_dataset(source, label, data)
                continue
            stamped = Stamped.now(label, source.location)
            header = _header(source, index)
            attrs = header.attrs if header else grib_attributes(Path(source.location))
            if has_our_attributes(attrs):
                own.append((source, Contents()))
            contents = own[-1][1] if has_our_attributes(attrs) else data
            _add_file(source, header, attrs, stamped, contents)
        except ValueError as error:  # ours, and xarray's when it cannot decode
            if isinstance(source, DataFile) and not looks_like_data(source):
                log.warning("%s is left out: %s", label, error)
            else:
                problems.append(f"{label}: {error}")
    index.save()
    refuse_data(problems)
    if not sources:
        raise WeatherZooError(OWN_TRUTH)
    return data, own


def _is_among(source: DataFile | xr.Dataset, files: Collection[Path]) -> bool:
    """Tell whether a source is one of `files`, or was read from one of them alone."""
    if not files:
        return False
    if isinstance(source, DataFile):
        paths = [Path(source.archive or source.location)]
    else:
        paths = [path for path, _ in files_read([source])]
    return len(paths) == 1 and paths[0].exists() and any(map(paths[0].samefile, files))


def refuse_data(problems: list[str]) -> None:
    """Raise one error that lists the problems with the data, if there are any."""
    if len(problems) == 1:
        raise WeatherZooError(problems[0])
    refuse("The data cannot be read", problems)


def _distinct(given: Sequence, problems: list[str]) -> Iterator[tuple[str, DataFile | xr.Dataset]]:
    """Yield each file or dataset once, with its label. Append what is wrong to `problems`."""
    seen: set[tuple[str, bool]] = set()
    for count, source in enumerate(given, 1):
        if isinstance(source, xr.DataArray) and (source.name or "variable" in source.dims):
            source = source.to_dataset(name=source.name or "fields")
        if isinstance(source, xr.Dataset):
            names = origin_of(source).sources or (source.encoding.get("source", ""),)
            yield (names[0] if len(names) == 1 and names[0] else f"dataset {count}"), source
        elif not isinstance(source, str | Path):
            problems.append(f"Expected a path or an xarray.Dataset, not {type(source).__name__}.")
        else:
            try:
                found = list(find_sources(source))
            except WeatherZooError as error:
                problems.append(str(error))
                continue
            for file in found:
                # A forecast that was left out of its folder is still read if it is named.
                if not {(file.location, True), (file.location, file.named)} & seen:
                    seen.add((file.location, file.named))
                    yield file.label, file


def _add_dataset(data: xr.Dataset, label: str, contents: Contents) -> None:
    """Add the fields of an xarray dataset to `contents`, with any record of its origin."""
    origin, source = origin_of(data), data.encoding.get("source", "")
    contents.notes += origin.conversions
    contents.left_out |= origin.left_out
    contents.renamed |= origin.renamed
    contents.paths += data.encoding.get(PATHS, [source])
    name = public_name(source or "a dataset in memory")
    contents.origins += origin.producers or [(name, _producer(data.attrs))]
    found: Iterable[StoredField | Omission] = labelled_fields(dataset_header(data), label)
    if any("source" in variable.encoding for variable in data.variables.values()):
        found = _guarded(found, load_uninterrupted)
    contents.add(label, data.attrs, found)


def _guarded(
    found: Iterable[StoredField | Omission], guard: Callable[..., np.ndarray]
) -> Iterator[StoredField | Omission]:
    """Make each field read its values through `guard(load, *positions)`."""
    for item in found:
        if isinstance(item, StoredField):
            item.load = partial(guard, item.load)
        yield item


def _header(file: DataFile, index: HeaderIndex) -> Header | None:
    """Read the header of a netCDF file or Zarr store. A GRIB file has none."""
    if file.kind == "zarr":
        return dataset_header(with_large_chunks(open_zarr(file.location), Path(file.location)))
    return index.header(file.location) if file.kind == "netcdf" else None


def _add_file(
    file: DataFile, header: Header | None, attrs: dict, stamped: Stamped, contents: Contents
) -> None:
    """Add the fields of a netCDF, Zarr or GRIB file to `contents`."""
    found: Iterable[StoredField | Omission]
    if header:
        found, producer = labelled_fields(header, file.label), _producer(header.attrs)
    else:
        require_extra("grib", "cfgrib", "eccodes")
        from weatherzoo.data.readers.grib import grib_fields

        found, producer = grib_fields(Path(file.location), file.label)
    contents.add(file.label, attrs, _guarded(found, stamped.load) if stamped.stamp else found)
    contents.paths.append(file.archive or file.location)
    contents.origins.append((public_name(file.archive or file.label), producer))


def _producer(attrs: dict) -> str:
    """Name who made the data, from its global attributes, without private paths or URLs."""
    text = next((str(attrs[key]) for key in _PRODUCER if attrs.get(key)), "")
    return re.sub(r"\w+://\S+|(?<!\S)/\S+", lambda path: public_name(path[0]), text)
