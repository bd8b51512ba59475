"""Unpacking a zip, within limits, for as long as this process runs."""

import atexit
import shutil
import tempfile
import zipfile
import zlib
from functools import cache
from pathlib import Path

from weatherzoo.errors import WeatherZooError

MAX_ZIP_BYTES = 200 * 10**9
MAX_ZIP_ENTRIES = 200_000
MAX_ZIP_RATIO = 100  # weather shrinks a few times; applies above ZIP_ALLOWANCE
ZIP_ALLOWANCE = 10**8


def unzip(path: Path, label: str) -> Path:
    """The folder with a zip's contents. It is removed at exit, since reading is lazy."""
    status = path.stat()
    return _unzip(path, label, status.st_size, status.st_mtime_ns)


@cache
def _unzip(path: Path, label: str, size: int, modified: int) -> Path:
    """A zip that is opened again is unpacked again only if its size or date has changed."""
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
