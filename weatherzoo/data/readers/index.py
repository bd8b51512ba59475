"""The headers of a large archive's netCDF files, kept so that it opens quickly the next time.

The netCDF library needs several milliseconds to open a file, and a forecast reads two files of
perhaps ten thousand.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from weatherzoo import __version__
from weatherzoo.data.readers.header import Description, Header, describe_netcdf, netcdf_header
from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.cache import cache_folder
from weatherzoo.runtime.files import atomic_output

MIN_FILES = 100  # fewer open in about a second, and are not worth a file in the cache


class HeaderIndex:
    """A file is described again if its size or either of its dates has changed."""

    def __init__(self, locations: Sequence[str]) -> None:
        self._path: Path | None = None
        self._files: dict[str, tuple[list[int], Description]] = {}
        self._changed = False
        if len(locations) < MIN_FILES:
            return
        # An index that cannot be read or written costs time, and nothing else.
        with suppress(OSError, ValueError, LookupError, TypeError):
            archive = os.fsencode(f"{__version__} {os.path.commonpath(locations)}")
            self._path = cache_folder() / "headers" / f"{hashlib.sha256(archive).hexdigest()}.json"
            saved = json.loads(self._path.read_bytes())
            self._files = {
                location: (stamp, Description(attrs, [saved["variables"][at] for at in places]))
                for location, (stamp, attrs, places) in saved["files"].items()
            }

    def header(self, location: str) -> Header:
        status = Path(location).stat()
        stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        if location not in self._files or self._files[location][0] != stamp:
            self._files[location], self._changed = (stamp, describe_netcdf(location)), True
        return netcdf_header(location, self._files[location][1])

    def save(self) -> None:
        """Most variables are described alike in every file, so each description is stored once."""
        if not (self._path and self._changed):
            return
        places: dict[str, int] = {}
        files = {
            location: (stamp, attrs, [places.setdefault(one, len(places)) for one in variables])
            for location, (stamp, (attrs, variables)) in self._files.items()
        }
        with suppress(OSError, WeatherZooError), atomic_output(self._path) as draft:
            draft.write_text(json.dumps({"variables": list(places), "files": files}), "utf-8")
