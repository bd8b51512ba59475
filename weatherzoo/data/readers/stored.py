"""What one source holds of one variable, labelled but not yet read."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import xarray as xr

from weatherzoo.data.readers.coordinates import Orientation
from weatherzoo.data.readers.units import SAME, Unit
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.variables import long_name
from weatherzoo.errors import WeatherZooError

AXES = ("time", "number", "level")

# Takes positions along AXES, and returns (time, number, level, row, column) as the source has it.
Load = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


@dataclass(eq=False)
class StoredField:
    name: str
    source: str
    labels: dict[str, np.ndarray]  # along those of AXES that it has, in the source's order
    orientation: Orientation
    load: Load
    units: str = ""  # as declared
    unit: Unit = SAME
    packing: float = 0  # the step between the values that the source can hold, in its units
    coverage: xr.DataArray | None = None  # false where a labelled map is absent
    part: str = ""  # which part of the source, if it has several that may overlap
    notes: list[str] = field(default_factory=list)

    @property
    def grid(self) -> Grid:
        return self.orientation.grid

    def __str__(self) -> str:
        return f"{self.source} ({self.part})" if self.part else self.source

    def read(self, times: np.ndarray, members: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Maps in canonical orientation and units."""
        try:
            maps = self.load(times, members, levels)
        except (WeatherZooError, MemoryError):
            raise
        except Exception as error:  # every codec and protocol has its own exceptions
            raise UnreadableError(
                f"Cannot read {self.name} from {self.source}, which seems damaged or out of "
                f"reach: {error or type(error).__name__}"
            ) from error
        maps = maps[..., self.orientation.rows, :][..., self.orientation.columns]
        return self.unit.to_era5(maps).astype(np.float32, copy=False)


class UnreadableError(WeatherZooError):
    """A read that failed, and might succeed if tried again."""


def canonical_name(name: str, has_levels: bool) -> str:
    name = long_name(name)
    return "geopotential_at_surface" if name == "geopotential" and not has_levels else name
