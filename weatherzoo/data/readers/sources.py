"""Find the files and stores behind the paths that users give, and identify their formats."""

import atexit
import logging
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from weatherzoo.arguments import local_path
from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.inputs import (
    DATA_SUFFIXES,
    contents,
    is_draft,
    is_store,
    matches,
    public_url,
)

log = logging.getLogger(__name__)


SAMPLE = Path(__file__).parents[2] / "assets" / "sample.nc"

_COMPRESSED = (b"PK", b"\x1f\x8b", b"BZh")
_NUMPY = b"\x93NUMPY"
_GRIB = re.compile(rb"GRIB...[\x01\x02]", re.DOTALL)  # the edition; a heading may come first


class DataFile(NamedTuple):
    """A file or store that holds data, with its format as told by its first bytes."""

    kind: Literal["netcdf", "grib", "zarr", "zip"]
    location: str
    label: str  # as the user knows it
    named: bool = True  # by the user, and not found in a folder or by a pattern
    archive: str = ""  # the zip that it was unpacked from


def find_sources(given: str | Path) -> Iterator[DataFile]:
    """Yield the data files and stores at a URL, a path or a pattern, with zips unpacked."""
    if "://" in str(given):
        yield DataFile("zarr", str(given), public_url(given))
        return
    path = local_path(given)
    if given == "sample" and not path.exists():
        yield DataFile("netcdf", str(SAMPLE), "sample")
        return
    roots = [path] if path.exists() else matches(path)
    if not (roots and str(given)):
        raise WeatherZooError(f"'{given}' does not exist.")
    entries = [entry for root in roots for entry in contents(root)]
    files = [_identify(entry, str(entry), named=entry == path) for entry in entries]
    if not (found := [member for file in files if file for member in _unpacked(file)]):
        raise WeatherZooError(f"{given} holds no netCDF, GRIB or Zarr data.{_hint(entries)}")
    yield from found


def looks_like_data(file: DataFile) -> bool:
    """Tell whether it is an error if this file cannot be read.

    It is not for a file that was merely found in a folder and may be any kind of HDF5 file.
    """
    return (
        file.named
        or file.kind != "netcdf"
        or Path(file.label).suffix.lower() in {"", *DATA_SUFFIXES}
    )


def _identify(path: Path, label: str, named: bool) -> DataFile | None:
    """Describe a path as a `DataFile`, or return None if it is to be skipped."""
    if is_draft(path) and not named:
        log.warning("%s is an unfinished draft, and is left out.", label)
        return None
    kind = "zarr" if path.is_dir() and is_store(path) else _kind_of(path, label, named)
    return kind and DataFile(kind, str(path.resolve()), label, named)


def _kind_of(path: Path, label: str, named: bool) -> Literal["netcdf", "grib", "zip"] | None:
    """Tell a file's format from its first bytes, or return None if it is to be skipped.

    A file that the user named, or that has a data file's suffix, is refused if it is not data.
    """
    expected = named or path.suffix.lower() in DATA_SUFFIXES
    if not path.is_file():
        if expected:
            raise WeatherZooError(f"{label} is a broken link, or not a plain file.")
        return None
    with path.open("rb") as file:
        head = file.read(512)
    netcdf = head.startswith((b"CDF", b"\x89HDF"))
    compressed = head.startswith(_COMPRESSED)
    if (netcdf or compressed) and not expected and _is_copy(path):
        what = "compressed" if compressed else "a backup or a partial download"
        log.warning("%s seems to be %s, and is left out.", label, what)
    elif netcdf:
        return "netcdf"
    elif expected and head.startswith(b"PK"):
        return "zip"
    elif not compressed and _GRIB.search(head):
        return "grib"
    elif expected:
        raise WeatherZooError(f"{label} {_diagnose(head)}")
    return None


def _is_copy(path: Path) -> bool:
    """Tell whether a name is that of a copy, such as `era5.nc.part` or `era5.grib.gz`."""
    return Path(path.stem).suffix.lower() in DATA_SUFFIXES or path.name.endswith("~")


def _unpacked(file: DataFile) -> list[DataFile]:
    """Return the data files inside a zip, or just the file itself if it is not a zip."""
    if file.kind != "zip":
        return [file]
    folder = unzip(Path(file.location), file.label)
    labels = {entry: str(file.label / entry.relative_to(folder)) for entry in contents(folder)}
    found = [
        member for entry, label in labels.items() if (member := _identify(entry, label, False))
    ]
    if inner := next((member for member in found if member.kind == "zip"), None):
        raise WeatherZooError(f"{inner.label} {_diagnose(b'PK')}")
    named = file.named and len(found) == 1
    return [member._replace(named=named, archive=file.location) for member in found]


def _hint(entries: list[Path]) -> str:
    """Explain why a NumPy file among the entries cannot be read. Empty if there is none."""
    arrays = [entry.name for entry in entries if entry.suffix == ".npy"]
    return f" {arrays[0]} {_diagnose(_NUMPY)}" if arrays else ""


def _diagnose(head: bytes) -> str:
    """Say what a file is that begins with these bytes, and what to do. Its name goes in front."""
    text = head.lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if not head:
        return "is empty. Download it again."
    if text.startswith((b"<", b"{")):
        kind = "an HTML page" if text.startswith(b"<") else "JSON text"
        return f"is {kind}, probably a server's error message, and not data. Download it again."
    if head.startswith(b"GRIB"):
        return "seems to be a truncated or damaged GRIB file. Download it again."
    if text.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, and not the data. Run git lfs pull."
    if head.startswith(_NUMPY):
        return (
            "is a bare NumPy array, which does not say what it holds, or for what time. "
            "Pangu-Weather's input_upper.npy is z, q, t, u, v at 1000 to 50 hPa, and its "
            "input_surface.npy is msl, u10, v10, t2m. Give the files that they were made from, or "
            "label them in an xarray.Dataset and save that as netCDF: docs/era5.md has the lines "
            "to copy, under 'NumPy arrays'."
        )
    if head.startswith(_COMPRESSED):
        return "is a compressed archive that cannot be read in place. Unpack it first."
    return f"is not netCDF, GRIB, Zarr or a zip: it starts with {head[:16]!r}."


MAX_ZIP_BYTES = 200 * 10**9
MAX_ZIP_ENTRIES = 200_000
MAX_ZIP_RATIO = 100  # weather shrinks a few times; applies above ZIP_ALLOWANCE
ZIP_ALLOWANCE = 10**8


def unzip(path: Path, label: str) -> Path:
    """Unpack a zip into a temporary folder, which lasts until exit because reading is lazy."""
    status = path.stat()
    return _unzip(path, label, status.st_size, status.st_mtime_ns)


@cache
def _unzip(path: Path, label: str, size: int, modified: int) -> Path:
    """Unpack a zip once. `size` and `modified` are only part of the cache's key."""
    try:
        with zipfile.ZipFile(path) as archive:
            _check_zip(archive.infolist(), size, label)
            folder = tempfile.mkdtemp(prefix="weatherzoo-")
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
            archive.extractall(folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise WeatherZooError(
            f"{label} seems to be a truncated or damaged zip ({error}). Download it again."
        ) from error
    return Path(folder)


def _check_zip(entries: list[zipfile.ZipInfo], packed: int, label: str) -> None:
    """Refuse a zip that would expand too far, fill the disk, or write outside its folder."""
    # zipfile writes no more than each entry declares, and makes no links.
    size = sum(entry.file_size for entry in entries)
    limit = min(MAX_ZIP_BYTES, max(ZIP_ALLOWANCE, MAX_ZIP_RATIO * packed))
    if size > limit or len(entries) > MAX_ZIP_ENTRIES:
        raise WeatherZooError(
            f"{label} would expand to {size / 1e6:,.0f} MB in {len(entries):,} files; the limit "
            f"for it is {limit / 1e6:,.0f} MB in {MAX_ZIP_ENTRIES:,}. If you trust it, unpack it."
        )
    if size > shutil.disk_usage(tempfile.gettempdir()).free:
        raise WeatherZooError(
            f"{label} would expand to {size / 1e6:,.0f} MB, more than is free in "
            f"{tempfile.gettempdir()}. Unpack it elsewhere, or set TMPDIR."
        )
    for entry in entries:
        if Path(entry.filename).is_absolute() or ".." in Path(entry.filename).parts:
            raise WeatherZooError(f"{label} has an entry outside its folder: {entry.filename!r}.")
