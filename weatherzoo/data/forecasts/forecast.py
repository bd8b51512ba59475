"""Read a forecast a few maps at a time, in canonical names, units and orientation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import xarray as xr

from weatherzoo.data.assembly.annotations import coverage_of, holding_of
from weatherzoo.data.assembly.lazy import as_slice, borrow
from weatherzoo.data.physics.masks import common_mask, placeholder_points
from weatherzoo.data.plausibility import describe_impossible, is_possible
from weatherzoo.data.provenance import Provenance
from weatherzoo.data.summary import holdings
from weatherzoo.domain.area import Cut, cells_in, cut
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.selection import Selection
from weatherzoo.domain.task import Channel, Task
from weatherzoo.domain.times import HOUR, LEAD, format_time
from weatherzoo.domain.variable_table import SST
from weatherzoo.domain.variables import DEVIATION, accumulation_hours, is_basic
from weatherzoo.errors import WeatherZooError

MASK_STEPS = 4  # So many steps are read to find a forecast's mask.


@dataclass(frozen=True)
class Forecast:
    """A forecast whose values are read when they are asked for.

    Attributes:
        data: The lazy, canonical dataset. Analyses, and a lone lead 0, have no axis of leads.
        leads: The leads, ascending.
        attrs: The global attributes of its files.
        analyses: Whether it is analyses, which are read as one forecast from their first time.
        is_planned: Whether it is a placeholder for a forecast that is still to be made. Only its
            pattern of NaN is then real.
    """

    data: xr.Dataset
    leads: np.ndarray
    attrs: dict
    analyses: bool = False
    is_planned: bool = False

    @cached_property
    def first(self) -> xr.Dataset:
        """The first lead, whose `time` holds the initial times."""
        return self.data.isel(self._at_lead(0))

    def _at_lead(self, lead: int) -> dict:
        """Return the selection that takes one lead out of `data`."""
        if self.analyses:
            return {"time": [lead]}
        return {LEAD: lead} if LEAD in self.data.dims else {}

    @property
    def times(self) -> np.ndarray:
        """The initial times."""
        return self.first.time.values

    @property
    def members(self) -> np.ndarray | None:
        """The members' numbers, or None if it is no ensemble."""
        return self.first.number.values if "number" in self.first.dims else None

    @property
    def size(self) -> int:
        """The number of members, which is 1 for a single forecast."""
        return self.first.sizes.get("number", 1)

    @cached_property
    def grid(self) -> Grid:
        return Grid.of(self.first)

    @cached_property
    def task(self) -> Task:
        return holdings(self.first)

    @property
    def deviations(self) -> set[str]:
        """The variables that hold another's predicted standard deviation."""
        return {f"{name}{DEVIATION}" for name in self.first} & set(self.first)

    @cached_property
    def provenance(self) -> Provenance:
        """How it was made, as far as its attributes say."""
        return Provenance.read(self.attrs)

    def own_part(self, grid: Grid) -> Cut:
        """Find the box of a grid that was forecast, and not copied from the data as a rim."""
        try:
            return cut(grid, self.provenance.boundary_interior or None)
        except WeatherZooError:
            raise WeatherZooError(
                f"All of {grid} lies in the forecast's rim, which was copied from the data. The "
                f"forecast itself is {self.provenance.boundary_interior} (N,W,S,E)."
            ) from None

    def nudged(self, grid: Grid) -> np.ndarray:
        """Mark the cells (latitude, longitude) that were nudged to the data, and show no skill."""
        if not self.provenance.nudged_area:
            return np.zeros(grid.shape, bool)
        return cells_in(grid, self.provenance.nudged_area)

    def units(self, name: str) -> str:
        return self.first[name].attrs.get("units", "")

    def name_of(self, channel: Channel) -> str:
        """Return the short name of a channel, which no other of its channels has."""
        return self._names[channel]

    @cached_property
    def _names(self) -> dict[Channel, str]:
        return dict(zip(self.task.channels, self.task.names, strict=True))

    def describe_step(self, start: int, lead: int) -> str:
        """Name a step for a message. `start` and `lead` are indices."""
        time = self.times[start]
        if self.analyses:
            return f"at {format_time(time + self.leads[lead])}"
        return f"at a lead of {self.leads[lead] / HOUR:g} h from {format_time(time)}"

    def has(self, channel: Channel) -> bool:
        """Tell whether a channel has values.

        A model of single channels, such as z500 and t850, writes NaN on the other levels.
        """
        return channel in self._names and channel not in self._gaps(channel.variable).omitted

    def without_omitted(self, channels: Sequence[Channel]) -> list[Channel]:
        """Keep the channels that have values, and refuse if there is none."""
        if not (kept := list(filter(self.has, channels))):
            names = ", ".join(map(self.name_of, channels))
            raise WeatherZooError(f"The forecast does not have {names}: there it holds only NaN.")
        return kept

    def is_diagnostic(self, channel: Channel) -> bool:
        """Tell whether a channel is forecast without being read, so that lead 0 lacks it."""
        return channel in self._gaps(channel.variable).diagnostic

    def held(self, name: str) -> np.ndarray:
        """Mark the steps (initial time, lead) at which the files have a variable."""
        return self._held(name)

    @cached_property
    def _held(self) -> Callable[[str], np.ndarray]:
        @cache
        def held(name: str) -> np.ndarray:
            steps = len(self.times), len(self.leads)
            if holding_of(self.data.variables[name]).coverage is None:
                return np.ones(steps, bool)
            coverage = coverage_of(self.data[name]).values
            return np.asarray(coverage.reshape(*steps, -1).any(-1))

        return held

    def mask(self, name: str, levels: Sequence[float | None]) -> np.ndarray:
        """Mark the cells (level, latitude, longitude) in which a field is NaN at every step.

        Variables such as temperature have a value everywhere, so they are never masked.
        """
        mask = np.zeros((len(levels), *self.grid.shape), bool)
        if is_basic(name):
            return mask
        for points, level in zip(mask, levels, strict=True):
            steps = np.argwhere(self.held(name))
            if self.is_diagnostic(Channel(name, level)):
                steps = steps[steps[:, 1] > 0]
            spread = steps[np.linspace(0, len(steps) - 1, min(len(steps), MASK_STEPS)).astype(int)]
            reads = (self.read(name, [level], [start], lead, member=0) for start, lead in spread)
            found = common_mask(np.isnan(maps[0, 0, 0]) for maps in reads)
            if found is not None:
                points[:] = found
        return mask

    @cached_property
    def _gaps(self) -> Callable[[str], "_Gaps"]:
        return cache(partial(_find_gaps, self))

    def read(
        self,
        name: str,
        levels: Sequence[float | None],
        starts: Sequence[int] | np.ndarray,
        lead: int,
        member: int | None = None,
        box: Cut | Selection | None = None,
    ) -> np.ndarray:
        """Read one lead's maps, as the read-only array (time, member, level, latitude, longitude).

        `starts`, `lead` and `member` are indices. With a `box`, only its cells are given.
        """
        where = {"time": np.asarray(starts)} | self._at_lead(int(lead))
        if member is not None:
            where["number"] = [member]
        if box is not None:
            where |= {"latitude": box.rows, "longitude": box.columns}
        maps = self._borrow(name, levels, where)
        if name == SST:
            land = [placeholder_points(sea) for sea in maps.reshape(-1, *maps.shape[-2:])]
            maps = np.where(np.reshape(land, maps.shape), np.nan, maps)
        return maps.reshape(len(starts), -1, len(levels), *maps.shape[-2:])

    def read_cells(
        self,
        name: str,
        levels: Sequence[float | None],
        starts: np.ndarray,
        leads: slice,
        rows: np.ndarray,
        columns: np.ndarray,
    ) -> np.ndarray:
        """Read some rows and columns at several leads. All but `name` and `levels` are indices.

        Returns:
            The read-only array (time, lead, member, level, row, column).
        """
        indices = range(len(self.leads))[leads]
        if name == SST:  # Only a whole map shows which value stands for the land.
            steps = [
                self.read(name, levels, [start], lead)[0][..., rows, :][..., columns]
                for start in starts
                for lead in indices
            ]
            cells = np.stack(steps)
        else:
            where: dict = {"time": leads} if self.analyses else {"time": starts, LEAD: leads}
            cells = self._borrow(name, levels, where | {"latitude": rows, "longitude": columns})
        return cells.reshape(len(starts), len(indices), -1, len(levels), len(rows), len(columns))

    def _borrow(self, name: str, levels: Sequence[float | None], where: dict) -> np.ndarray:
        """Read a variable on these levels, at indices along any of the dimensions that it has."""
        variable = self.data.variables[name]
        if "level" in variable.dims:
            held = self.data.variables["level"].values
            where = where | {"level": np.searchsorted(held, np.array(levels))}
        return borrow(variable.isel(where, missing_dims="ignore"))

    def check(self, channel: Channel, values: np.ndarray, when: str, label: str = "") -> None:
        """Refuse values that cannot be weather, unless the forecast records that it has such.

        NaN is passed over. `when` follows the channel's name in the message.
        """
        if self.provenance.unphysical or not values.size:
            return
        ends = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
        if np.isfinite(ends).all() and not is_possible(channel, *ends):
            fault = describe_impossible(channel, when, values[~np.isnan(values)])
            raise WeatherZooError(f"{label or 'The data'}: {fault}")

    def subset(self, times: np.ndarray, leads: np.ndarray, box: Cut) -> "Forecast":
        """Cut the forecast down to some of its initial times, leads and cells."""
        is_all = len(times) == len(self.times) and len(leads) == len(self.leads)
        if is_all and box.grid == self.grid:
            return self  # This keeps what is known of its gaps.
        starts = as_slice(np.searchsorted(self.times, times))
        where = {"time": starts, "latitude": box.rows, "longitude": box.columns}
        kept = as_slice(np.searchsorted(self.leads, leads))
        where |= {"time": kept} if self.analyses else {LEAD: kept}
        data = self.data.isel(where, missing_dims="ignore")
        return replace(
            self, data=data.assign_coords(longitude=list(box.grid.longitude)), leads=leads
        )


class _Gaps(NamedTuple):
    """A variable's channels that are empty at every lead, and those that are only at lead 0."""

    omitted: set[Channel]
    diagnostic: set[Channel]


def _find_gaps(forecast: Forecast, name: str) -> _Gaps:
    """Find a variable's empty channels. A file does not list them, so a few steps are read."""
    channels = [channel for channel in forecast.task.channels if channel.variable == name]
    levels = [channel.level for channel in channels]
    if forecast.analyses:
        return _Gaps(set(), set())
    held = forecast.held(name)

    def empty_at(lead: int) -> set[Channel]:
        empty, starts = set(channels), np.flatnonzero(held[:, lead])
        for start in {*starts[:1], *starts[-1:]}:
            if empty and not (accumulation_hours(name) and not forecast.leads[lead]):
                # One cell usually shows that a map is not empty.
                step, corner = slice(lead, lead + 1), np.zeros(1, int)
                cells = forecast.read_cells(name, levels, np.array([start]), step, corner, corner)
                empty &= set(compress(channels, np.isnan(cells[0, 0, 0].ravel())))
            if empty:
                maps = forecast.read(name, levels, [start], lead, member=0)[0, 0]
                is_empty = np.isnan(maps).all((1, 2))
                if accumulation_hours(name) and not forecast.leads[lead]:
                    is_empty |= ~np.nan_to_num(maps).any((1, 2))  # Other tools write 0 for none.
                empty &= set(compress(channels, is_empty))
        return empty

    if not (at_first := empty_at(0)):
        return _Gaps(set(), set())
    leads = np.flatnonzero(held.any(0))
    throughout = at_first
    for lead in {*leads[leads > 0][:1], *leads[-1:]}:
        throughout = throughout & empty_at(lead)
    return _Gaps(
        # A variable with no values at all was never written, which is reported when it is read.
        omitted=throughout if len(throughout) < len(channels) else set(),
        diagnostic=set() if forecast.leads[0] else at_first - throughout,
    )
