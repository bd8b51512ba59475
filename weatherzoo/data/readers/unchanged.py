"""Guards on the late reads of a lazy source, whose labels were read long before its values."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from weatherzoo.data.readers.stored import Load
from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.signals import UNINTERRUPTED

_STORE_METADATA = ("zarr.json", ".zmetadata", ".zgroup")

Stamp = tuple[int, int] | None  # a file's size and the time of its last change, unless it is gone


class Stamped(NamedTuple):
    """A file, or a store's metadata, as it was before its labels were read."""

    label: str
    file: Path
    stamp: Stamp

    @classmethod
    def now(cls, label: str, location: str) -> "Stamped":
        files = (Path(location, name) for name in _STORE_METADATA)
        file = next(filter(Path.exists, files), Path(location))
        return cls(label, file, _stamp(file))

    def load(self, load: Load, *positions: np.ndarray) -> np.ndarray:
        """Read values, and refuse them if the file is no longer the one that labelled them."""
        try:
            return load(*positions)
        finally:
            if _stamp(self.file) != self.stamp:
                raise WeatherZooError(
                    f"{self.label} has been changed, replaced or deleted since it was opened, so "
                    "its values may be of other times. Start again, on data that stays as it is."
                )


def load_uninterrupted(load: Load, *positions: np.ndarray) -> np.ndarray:
    """Read from a netCDF file that the user opened. xarray locks it, but lets signals be lost."""
    with UNINTERRUPTED:
        return load(*positions)


def _stamp(file: Path) -> Stamp:
    try:
        status = file.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_size, status.st_mtime_ns
