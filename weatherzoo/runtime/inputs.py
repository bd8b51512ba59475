"""The files and stores that a user's paths, folders and patterns stand for."""

import glob
import json
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path, PurePath
from typing import Any

from weatherzoo.arguments import local_path
from weatherzoo.errors import without_secrets

DATA_SUFFIXES = {
    ".nc",
    ".nc4",
    ".netcdf",
    ".cdf",
    ".grib",
    ".grib1",
    ".grib2",
    ".grb",
    ".grb2",
    ".zip",
}
PATHS = "paths"  # the key in a Dataset's `encoding` under which `open_era5` lists its files
GRIB_MARK = b"\0\0weatherzoo\0"  # in our GRIB files, the attributes follow it as JSON
GRIB_SECTION = b"\0\0\0\7\2w"  # begins our local section, which ends with the format's version


def is_store(path: Path) -> bool:
    """Tell whether a path is the folder of a Zarr group."""
    return any((path / name).exists() for name in ("zarr.json", ".zgroup", ".zmetadata"))


def is_draft(path: Path) -> bool:
    """Tell whether a path is the unfinished output of a running or killed command."""
    return path.match(".unfinished-*") or path.match(".*.resumable")


def matches(pattern: str | Path) -> list[Path]:
    """List what a glob pattern matches. Existing folders, like `era [2020]`, are literal."""
    path = local_path(pattern)
    root = next((folder for folder in path.parents if folder.is_dir()), Path())
    rest = str(path.relative_to(root))
    # Brackets are a set of characters, or else part of a name: `era [2020]*.nc`.
    for text in (rest, rest.replace("[", "[[]")):
        if found := glob.glob(text, root_dir=root):  # noqa: PTH207
            return sorted(root / name for name in found)
    return []


def contents(path: Path) -> Iterator[Path]:
    """Yield the files and stores at or below a path. Of hidden ones, only drafts are yielded."""
    if is_store(path) or not path.is_dir():
        yield path
        return
    for entry in sorted(path.iterdir()):
        loops = entry.is_symlink() and path.resolve().is_relative_to(entry.resolve())
        if is_draft(entry):
            yield entry
        elif not (entry.name.startswith((".", "__MACOSX")) or loops):
            yield from contents(entry)


def files_read(inputs: Iterable[object]) -> Iterator[tuple[Path, bool]]:
    """Yield each local file or store behind the inputs, and whether the user named it directly."""
    for name in names_of(inputs):
        path = local_path(name.removeprefix("file://"))
        for match in [path] if path.exists() else matches(path):
            for found in contents(match):
                yield found, found == path
                if is_store(found):  # its arrays may be links into another store
                    yield from ((array, True) for array in found.iterdir() if array.is_symlink())


def names_of(inputs: Iterable[object]) -> set[str]:
    """Return the paths, folders and patterns among the inputs, and behind their datasets."""
    return {name for given in inputs for name in _names(given)}


def _names(given: object) -> list[str]:
    """Return the paths behind one input: itself, or those in a Dataset's `encoding`."""
    if isinstance(given, str | PathLike):
        return [str(given)] if given else []
    parts = [given, *getattr(given, "variables", {}).values()]
    notes = [getattr(part, "encoding", {}) for part in parts]
    return [name for note in notes for name in [note.get("source"), *note.get(PATHS, ())] if name]


def is_own_product(path: Path) -> bool:
    """Tell whether weatherzoo computed this file or store, such as a forecast or a climatology."""
    return has_our_attributes(stored_attributes(path))


def stored_attributes(path: Path) -> dict[str, Any]:
    """Read the global attributes of a netCDF file, or of our own Zarr or GRIB. Others have none."""
    try:
        if path.is_dir():  # our stores are in Zarr's format 2
            return dict(json.loads((path / ".zattrs").read_bytes()))
        with path.open("rb") as stream:
            head = stream.read(4)
        if head == b"GRIB":
            return grib_attributes(path)
        from weatherzoo.runtime import netcdf  # slow to import, and `--help` loads this module

        with netcdf.opened(path) as file:
            return file.__dict__
    except (OSError, ValueError, TypeError):
        return {}


def grib_attributes(path: Path) -> dict[str, Any]:
    """Read the global attributes of a GRIB forecast that we wrote. Other GRIB files have none."""
    with path.open("rb") as stream:
        head = stream.read(200)
        if head[37:].startswith(GRIB_SECTION):  # they follow the last message
            stream.seek(max(0, path.stat().st_size - 2**20))
        elif GRIB_MARK in head:
            stream.seek(0)
        else:
            return {}
        _, mark, text = stream.read(2**20).partition(GRIB_MARK)
    if not mark:  # another tool has copied the messages alone
        return {"source": "weatherzoo messages", "format_version": head[43]}
    return json.JSONDecoder().raw_decode(text.decode("latin-1"))[0]


def has_our_attributes(attributes: Mapping[Any, Any]) -> bool:
    """Tell whether these global attributes are those of a file that weatherzoo computed."""
    source = str(attributes.get("source"))
    return source.startswith("weatherzoo ") and "format_version" in attributes


def public_name(location: str) -> str:
    """Name a file or URL for a result's attributes, without its folder or any password."""
    if "://" not in location or location.startswith("file://"):
        return PurePath(location).name
    return public_url(location)


def public_url(location: object) -> str:
    """Remove a URL's login and query, even if they hold a space. A path stays as it is."""
    return without_secrets(str(location).replace(" ", "\0")).replace("\0", " ")
