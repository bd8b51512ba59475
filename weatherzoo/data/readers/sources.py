"""From the paths that users give to the files and stores behind them, told apart by content."""

import atexit
import glob
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from weatherzoo.errors import WeatherZooError

MAX_ZIP_BYTES = 200 * 10**9
MAX_ZIP_ENTRIES = 200_000
MAX_ZIP_RATIO = 100  # weather shrinks a few times; applies above ZIP_ALLOWANCE
ZIP_ALLOWANCE = 10**8

_SUFFIXES = {".nc", ".nc4", ".netcdf", ".cdf", ".grib", ".grib1", ".grib2", ".grb", ".grb2", ".zip"}
_SIGNATURES = {b"CDF": "netcdf", b"\x89HDF": "netcdf", b"PK": "zip"}


class Source(NamedTuple):
    kind: Literal["netcdf", "grib", "zarr"]
    location: str
    label: str  # as the user knows it


def find_sources(given: str | Path) -> Iterator[Source]:
    """The data at a URL, a path or a pattern with `*`."""
    if "://" in str(given):
        yield Source("zarr", str(given), str(given))
        return
    path = Path(given).expanduser()
    paths = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
    if not (paths and str(given)):
        raise WeatherZooError(f"'{given}' does not exist.")
    for path in paths:
        found = list(_sources(path, str(path), named=True, zipped=False))
        if not found:
            raise WeatherZooError(f"{path} holds no netCDF, GRIB or Zarr data.")
        yield from found


def _sources(path: Path, label: str, named: bool, zipped: bool) -> Iterator[Source]:
    if any((path / name).exists() for name in ("zarr.json", ".zgroup", ".zmetadata")):
        yield Source("zarr", str(path.resolve()), label)
    elif path.is_dir():
        for entry in sorted(path.iterdir()):
            loops = entry.is_symlink() and path.resolve().is_relative_to(entry.resolve())
            if not (entry.name.startswith((".", "__MACOSX")) or loops):
                yield from _sources(entry, f"{label}/{entry.name}", False, zipped)
    else:
        expected = named or path.suffix.lower() in _SUFFIXES
        if not path.is_file():
            if expected:
                raise WeatherZooError(f"{label} is a broken link, or not a plain file.")
            return
        with path.open("rb") as file:
            head = file.read(512)
        kind = next((kind for mark, kind in _SIGNATURES.items() if head.startswith(mark)), None)
        if kind is None and re.search(rb"GRIB...[\x01\x02]", head, re.DOTALL):  # the edition
            yield Source("grib", str(path.resolve()), label)  # perhaps after a bulletin's heading
        elif kind == "netcdf" and (expected or not path.suffix):
            yield Source("netcdf", str(path.resolve()), label)
        elif expected and kind == "zip" and not zipped:
            yield from _sources(_unzip(path, label), label, False, True)
        elif expected:
            raise WeatherZooError(f"{label} {_diagnose(head)}")


def _diagnose(head: bytes) -> str:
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
    if head.startswith((b"PK", b"\x1f\x8b", b"BZh")):
        return "is a compressed archive that cannot be read in place. Unpack it first."
    return f"is not netCDF, GRIB, Zarr or a zip: it starts with {head[:16]!r}."


def _unzip(path: Path, label: str) -> Path:
    """Unpack into a folder that lasts as long as this process, since reading is lazy."""
    try:
        with zipfile.ZipFile(path) as archive:
            _check_zip(archive.infolist(), path.stat().st_size, label)
            folder = tempfile.mkdtemp(prefix="weatherzoo-")
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
            archive.extractall(folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise WeatherZooError(
            f"{label} seems to be a truncated or damaged zip ({error}). Download it again."
        ) from error
    return Path(folder)


def _check_zip(entries: list[zipfile.ZipInfo], packed: int, label: str) -> None:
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
