"""What the readers find: fields that are labelled but not yet read, and what they leave out."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from weatherzoo.data.assembly.lazy import as_slice
from weatherzoo.data.physics.masks import may_have_fill_values, without_fill_values
from weatherzoo.data.readers.orientation import Orientation
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.limits import MOIST_LEVEL, looks_like_fill
from weatherzoo.domain.units import SAME, Unit, unit_of
from weatherzoo.domain.variables import era5_units, lookup
from weatherzoo.errors import WeatherZooError

AXES = ("time", "number", "level")

# Takes positions along AXES, and returns (time, number, level, row, column) as the source has it.
# If a field has `loads_boxes`, its loader also takes a slice of the rows and one of the columns.
Load = Callable[..., np.ndarray]

HUMIDITY, IVT = "relative_humidity", "integrated_vapor_transport"
LEAST_HUMIDITY = 3  # %. A map that stays below this holds fractions.
LEAST_IVT = 30  # kg m-1 s-1. A map that stays below this was integrated over hPa.


@dataclass(eq=False)
class StoredField:
    """What one source holds of one variable."""

    name: str
    source: str
    labels: dict[str, np.ndarray]  # along those of AXES that it has, in the source's order
    orientation: Orientation
    load: Load
    loads_boxes: bool = False
    stored_name: str = ""
    units: str = ""  # as declared
    unit: Unit = SAME
    packing: float = 0  # the step between the values that the source can hold, in its units
    coverage: xr.DataArray | None = None  # false where a labelled map is absent
    hours: np.ndarray | None = None  # of a sum at each time, 0 if unclear; None if as named
    starts: np.ndarray | None = None  # the initial time behind each time, if the source gives it
    is_forecast: bool | None = None  # if its layout says so; otherwise its times must show it
    alias: str = ""  # another tool's name, under which the source has it
    part: str = ""  # which part of the source, if it has several that may overlap
    notes: list[str] = field(default_factory=list)  # what was converted, for `inspect`
    warnings: list[str] = field(default_factory=list)

    @property
    def grid(self) -> Grid:
        return self.orientation.grid

    def __str__(self) -> str:
        return f"{self.source} ({self.part})" if self.part else self.source

    @property
    def leads(self) -> np.ndarray:
        """The time from the initial time to each of the field's times."""
        assert self.starts is not None
        return self.labels["time"] - self.starts

    @property
    def has_leads(self) -> bool:
        """Whether it can be read as a forecast, and is more than the initial state of one."""
        return self.starts is not None and bool(self.is_forecast or self.leads.any())

    def take(self, positions: np.ndarray) -> Self:
        """The field at some of its times."""
        if len(positions) == len(self.labels["time"]):
            return self
        return replace(
            self,
            labels=self.labels | {"time": self.labels["time"][positions]},
            load=partial(_load_some, self.load, positions),
            hours=None if self.hours is None else self.hours[positions],
            starts=None if self.starts is None else self.starts[positions],
        )

    def for_members(self, numbers: np.ndarray) -> Self:
        """The field, which has no members, with the same maps for each of these."""
        labels = self.labels | {"number": numbers}
        return replace(self, labels=labels, load=partial(_load_for_members, self.load))

    def declare(self, stored_name: str, usual_name: str, units: str) -> None:
        """Record the name and the units that the source gives, and work out the conversion.

        `usual_name` is the table's name for `stored_name`.
        """
        self.stored_name, self.units = stored_name, units
        self.notes += self.orientation.changes
        if stored_name != self.name:
            self.notes.append(f"{stored_name} read as {self.name}")
        if lookup(self.name):
            self.unit = unit_of(usual_name if lookup(usual_name) else self.name, units)
        if not self.unit.is_identity:
            self.notes.append(f"{self.name} converted from {self.unit.label}")

    def read(self, times: np.ndarray, members: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Read maps as (time, member, level, row, column), in canonical orientation and units."""
        maps = self._load(times, members, levels)
        maps = maps[..., self.orientation.rows, :][..., self.orientation.columns]
        maps = without_fill_values(
            maps, self.name, self._hpa(levels), self.units, self.unit, self.packing
        )
        return self.unit.convert(maps).astype(np.float32, copy=False)

    def read_cells(
        self,
        times: np.ndarray,
        members: np.ndarray,
        levels: np.ndarray,
        rows: np.ndarray,
        columns: np.ndarray,
    ) -> np.ndarray:
        """Return these rows and columns of what `read` gives, but load only the box round them."""
        own_rows = _stored_positions(self.orientation.rows, rows)
        own_columns = _stored_positions(self.orientation.columns, columns)
        top, left = int(own_rows.min()), int(own_columns.min())
        box = slice(top, int(own_rows.max()) + 1), slice(left, int(own_columns.max()) + 1)
        cells = self._load(times, members, levels, *box)
        cells = cells[..., as_slice(own_rows - top), :][..., as_slice(own_columns - left)]
        is_suspect = may_have_fill_values(
            cells, self.name, self._hpa(levels), self.units, self.unit, self.packing
        )
        values = self.unit.convert(cells).astype(np.float32, copy=bool(is_suspect.any()))
        # Only a whole map shows whether a number such as -999 is a fill value.
        for time, member in np.argwhere(is_suspect.any(-1)):
            maps = self.read(times[[time]], members[[member]], levels)[0, 0]
            values[time, member] = maps[:, rows][..., columns]
        return values

    def _hpa(self, levels: np.ndarray) -> np.ndarray | None:
        return self.labels["level"][levels] if "level" in self.labels else None

    def _load(
        self, times: np.ndarray, members: np.ndarray, levels: np.ndarray, *box: slice
    ) -> np.ndarray:
        """Read the stored values, and turn a failure into a message that names the file."""
        try:
            if self.name in (HUMIDITY, IVT) and not self.units:
                self._infer_units(times[:1], members[:1])
            return self.load(times, members, levels, *box)
        except (WeatherZooError, MemoryError):
            raise
        except Exception as error:  # every codec and protocol has its own exceptions
            raise UnreadableError(
                f"Cannot read {self.name} from {self.source}, which seems damaged or out of "
                f"reach: {error or type(error).__name__}"
            ) from error

    def _infer_units(self, time: np.ndarray, member: np.ndarray) -> None:
        """Tell from one map whether a field without units is stored as in WeatherBench 2.

        There, relative humidity is a fraction, and vapour transport is integrated over hPa.
        """
        levels = self.labels.get("level", np.array([MOIST_LEVEL]))
        values = self.load(time, member, np.array([levels.argmax()]))
        values = values[np.isfinite(values) & ~looks_like_fill(values)]
        if not values.any():
            return
        if values.max() >= (LEAST_IVT if self.name == IVT else LEAST_HUMIDITY):
            units = era5_units(self.name)
        elif self.stored_name == IVT:
            units = "100 kg m-1 s-1"
        elif self.name == HUMIDITY and levels.max() >= MOIST_LEVEL:
            units = "1"
        else:
            choices = "'kg m-1 s-1' or '100 kg m-1 s-1'" if self.name == IVT else "'%' or '1'"
            raise WeatherZooError(
                f"{self.source} states no units for {self.stored_name}, whose values reach only "
                f"{values.max():.2g}. Give it the attribute units, as {choices}."
            )
        # Another thread converts as soon as it sees the units, so the conversion is set first.
        self.unit = unit_of(self.name, units)
        self.units = units


def _stored_positions(order: slice | np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Find where the source has some of a grid's rows or columns, which lie in `order`."""
    if isinstance(order, slice):
        return (order.start or 0) + (order.step or 1) * wanted
    return order[wanted]


def _load_some(load: Load, taken: np.ndarray, times: np.ndarray, *others: np.ndarray) -> np.ndarray:
    return load(taken[times], *others)


def _load_for_members(
    load: Load, times: np.ndarray, members: np.ndarray, *others: np.ndarray | slice
) -> np.ndarray:
    return load(times, np.zeros(1, int), *others).repeat(len(members), 1)


class Omission(NamedTuple):
    """A variable that a source holds, and that is left out."""

    name: str  # as stored
    source: str
    reason: str
    faulty: bool = False  # a mistake in the source, and not just a kind of field that we skip
    kind_of_level: str = ""  # of a GRIB message


class UnsupportedError(WeatherZooError):
    """A field of a kind that is not read, such as one on the tropopause."""


class UnreadableError(WeatherZooError):
    """A read that failed, and might succeed if tried again."""
