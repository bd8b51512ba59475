"""One variable of a forecast against the truth, a block of initial times at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod

import numpy as np
import xarray as xr

from weatherzoo.errors import WeatherZooError
from weatherzoo.evaluation.climatology import Climatology
from weatherzoo.evaluation.forecasts import Forecast
from weatherzoo.evaluation.reference import frames_of, read_maps
from weatherzoo.evaluation.sums import Sums
from weatherzoo.selection import Selection
from weatherzoo.task import Channel
from weatherzoo.times import HOUR, format_time

BLOCK_VALUES = 2**21  # small grids are read several initial times at once, up to this


@dataclass
class Comparison:
    forecast: Forecast
    selection: Selection
    name: str
    levels: list[float | None]
    data: xr.Dataset
    climate: Climatology | None
    blank: set = field(default_factory=set)  # the steps found never to have been written

    def __post_init__(self) -> None:
        self.truth = frames_of(self.data, self.name, self.levels)
        self.valid = self.forecast.times[:, None] + self.forecast.leads
        self.known = np.isin(self.valid, self.truth.times)
        self.seen = np.isin(self.forecast.times, self.truth.times)
        if self.climate:
            self.climate.require(self.name, self.levels, self.valid[self.known])

    def rows(self, advance: Callable[[int], None]) -> list[dict]:
        """The scores by level and lead. `advance` is told how many steps were just done."""
        grid, leads = self.selection.grid, self.forecast.leads
        sums = [Sums(grid.area_weights()) for _ in leads]
        size = self.forecast.first.sizes.get("number", 1) * len(self.levels) * prod(grid.shape)
        room = max(1, BLOCK_VALUES // size)
        verifiable = np.flatnonzero(self.known.any(1))
        for block in np.split(verifiable, range(room, len(verifiable), room)):
            initial = self._initial(block)
            for position in np.flatnonzero(self.known[block].any(0)).tolist():
                places = block[self.known[block, position]]
                advance(len(places))
                members, places = self._written(places, position)
                if len(places):
                    valid = self.valid[places, position]
                    sums[position].add(
                        members,
                        self.truth.read(valid),
                        initial[np.searchsorted(block, places)],
                        self.climate.read(self.name, self.levels, valid) if self.climate else None,
                    )
        hours = leads / HOUR
        hours = hours if (hours % 1).any() else hours.astype(int)
        scored = [(lead, one.scores()) for lead, one in zip(hours, sums, strict=True) if one.count]
        return [
            {"variable": self.name, "level": level, "lead_hours": lead}
            | {key: values[at] for key, values in scores.items()}
            for at, level in enumerate(self.levels)
            for lead, scores in scored
        ]

    def _initial(self, places: np.ndarray) -> np.ndarray:
        """What persistence holds: the truth at the initial time, or else the forecast's lead 0."""
        shape = len(places), len(self.levels), *self.selection.grid.shape
        initial, seen = np.full(shape, np.nan, np.float32), self.seen[places]
        if seen.any():
            initial[seen] = self.truth.read(self.forecast.times[places[seen]])
        if not seen.all() and not self.forecast.leads[0]:
            initial[~seen] = self._read(places[~seen], 0)[:, 0]
        return initial

    def _read(self, places: np.ndarray, position: int) -> np.ndarray:
        box = {"latitude": self.selection.rows, "longitude": self.selection.columns}
        return read_maps(self.forecast.field(self.name, position), places, self.levels, **box)

    def _written(self, places: np.ndarray, position: int) -> tuple[np.ndarray, np.ndarray]:
        """The maps and places of the forecasts that are there. A hole in one is an error."""
        members = self._read(places, position)
        if (finite := np.isfinite(members)).all():
            return members, places
        written = ~np.isnan(members).all((2, 3, 4)).any(1)
        holes = (~finite).sum((1, 3, 4)) * written[:, None]
        if holes.any():
            at, level = np.argwhere(holes)[0]
            raise WeatherZooError(
                f"The forecast from {format_time(self.forecast.times[places[at]])} has "
                f"{holes[at, level]:,} NaN or infinite values in "
                f"{Channel(self.name, self.levels[level])} at a lead of "
                f"{self.forecast.leads[position] / HOUR:g} h. Score the rest with --variables."
            )
        self.blank.update((place, position) for place in places[~written])
        return members[written], places[written]
