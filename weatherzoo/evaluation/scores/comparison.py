"""One variable of the forecasts beside the truth, read a block of initial times at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

import numpy as np
import xarray as xr

from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import HOUR, format_time
from weatherzoo.errors import WeatherZooError
from weatherzoo.evaluation.climatology.reading import Climatology
from weatherzoo.evaluation.forecasts import Forecast
from weatherzoo.evaluation.reference import frames_of, read_maps

BLOCK_VALUES = 2**21  # small grids are read several initial times at once, up to this


class Maps(NamedTuple):
    """One forecast at one lead. Each is (time, level, latitude, longitude)."""

    members: np.ndarray  # with one more axis, after time
    truth: np.ndarray
    initial: np.ndarray
    climate: np.ndarray | None


@dataclass
class Comparison:
    forecasts: dict[str, Forecast]  # by label; all with the same times, leads and grid
    name: str
    levels: list[float | None]
    data: xr.Dataset
    climate: Climatology | None
    blank: set = field(default_factory=set)  # the steps found never to have been written

    def __post_init__(self) -> None:
        self.main = next(iter(self.forecasts.values()))
        self.truth = frames_of(self.data, self.name, self.levels)
        self.valid = self.main.times[:, None] + self.main.leads
        self.known = np.isin(self.valid, self.truth.times)
        self.seen = np.isin(self.main.times, self.truth.times)
        if self.climate:
            self.climate.require(self.name, self.levels, self.valid[self.known])

    def read(self, advance: Callable[[int], None]) -> Iterator[tuple[str, int, Maps]]:
        """A label, a place among the leads and its maps. `advance` is told of the steps done."""
        members = sum(forecast.size for forecast in self.forecasts.values())
        room = max(1, BLOCK_VALUES // (members * len(self.levels) * prod(self.main.grid.shape)))
        verifiable = np.flatnonzero(self.known.any(1))
        for block in np.split(verifiable, range(room, len(verifiable), room)):
            initial = self._initial(block)
            for position in np.flatnonzero(self.known[block].any(0)).tolist():
                places = block[self.known[block, position]]
                advance(len(places))
                said, places = self._written(places, position)
                if len(places):
                    valid = self.valid[places, position]
                    rest = (
                        self.truth.read(valid),
                        initial[np.searchsorted(block, places)],
                        self.climate.read(self.name, self.levels, valid) if self.climate else None,
                    )
                    yield from ((label, position, Maps(said[label], *rest)) for label in said)

    def _initial(self, places: np.ndarray) -> np.ndarray:
        """What persistence holds: the truth at the initial time, or else the forecast's lead 0."""
        shape = len(places), len(self.levels), *self.main.grid.shape
        initial, seen = np.full(shape, np.nan, np.float32), self.seen[places]
        if seen.any():
            initial[seen] = self.truth.read(self.main.times[places[seen]])
        if not seen.all() and not self.main.leads[0]:
            own = read_maps(self.main.field(self.name, 0), places[~seen], self.levels)
            initial[~seen] = own[:, 0]
        return initial

    def _written(
        self, places: np.ndarray, position: int
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The maps and places of the steps that every forecast has. A hole in one is an error."""
        said, in_all = {}, np.ones(len(places), bool)
        for label, forecast in self.forecasts.items():
            said[label] = maps = read_maps(forecast.field(self.name, position), places, self.levels)
            if (finite := np.isfinite(maps)).all():
                continue
            written = ~np.isnan(maps).all((2, 3, 4)).any(1)
            if (holes := (~finite).sum((1, 3, 4)) * written[:, None]).any():
                at, level = np.argwhere(holes)[0]
                raise WeatherZooError(
                    f"{label}: the forecast from {format_time(forecast.times[places[at]])} has "
                    f"{holes[at, level]:,} NaN or infinite values in "
                    f"{Channel(self.name, self.levels[level])} at a lead of "
                    f"{forecast.leads[position] / HOUR:g} h. Score the rest with --variables."
                )
            in_all &= written
        if in_all.all():
            return said, places
        self.blank.update((place, position) for place in places[~in_all])
        return {label: maps[in_all] for label, maps in said.items()}, places[in_all]
