"""Guard lazy reads, which fetch a file's values long after its coordinates were read."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from weatherzoo.data.readers.stored import Load
from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.signals import UNINTERRUPTED

_STORE_METADATA = ("zarr.json", ".zmetadata", ".zgroup")

Stamp = tuple[int, int] | None  # a file's size and the time of its last change, unless it is gone


class Stamped(NamedTuple):
    """The size and date of a file, or of a store's metadata, from before it was opened."""

    label: str
    file: Path
    stamp: Stamp

    @classmethod
    def now(cls, label: str, location: str) -> "Stamped":
        """Record the present size and date of the file or store at `location`."""
        files = (Path(location, name) for name in _STORE_METADATA)
        file = next(filter(Path.exists, files), Path(location))
        return cls(label, file, _stamp(file))

    def load(self, load: Load, *positions: np.ndarray) -> np.ndarray:
        """Read values, and refuse them if the file has changed since it was opened."""
        try:
            return load(*positions)
        finally:
            if _stamp(self.file) != self.stamp:
                raise WeatherZooError(
                    f"{self.label} has been changed, replaced or deleted since it was opened, so "
                    "its values may be of other times. Start again, on data that stays as it is."
                )


def load_uninterrupted(load: Load, *positions: np.ndarray) -> np.ndarray:
    """Read from a netCDF file that the user opened, holding back signals until the read ends.

    xarray takes its own lock on the file, but a signal that arrives during the read can be lost.
    """
    with UNINTERRUPTED:
        return load(*positions)


def _stamp(file: Path) -> Stamp:
    """Return a file's size and the time of its last change, or None if it is gone."""
    try:
        status = file.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_size, status.st_mtime_ns
