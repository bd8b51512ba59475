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
from weatherzoo.evaluation.reference import frames_of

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
        self.has_truth = np.isin(self.valid, self.truth.times)  # (initial time, lead)
        self.has_initial = np.isin(self.main.times, self.truth.times)
        if self.climate:
            self.climate.require(self.name, self.levels, self.valid[self.has_truth])

    def read(self, advance: Callable[[int], None]) -> Iterator[tuple[str, int, Maps]]:
        """A label, a lead's index and its maps. `advance` is told of the steps done."""
        members = sum(forecast.size for forecast in self.forecasts.values())
        block_size = max(
            1, BLOCK_VALUES // (members * len(self.levels) * prod(self.main.grid.shape))
        )
        verifiable = np.flatnonzero(self.has_truth.any(1))
        for block in np.split(verifiable, range(block_size, len(verifiable), block_size)):
            initial = self._initial(block)
            for lead in np.flatnonzero(self.has_truth[block].any(0)).tolist():
                starts = block[self.has_truth[block, lead]]
                advance(len(starts))
                predicted, starts = self._written(starts, lead)
                if len(starts):
                    valid = self.valid[starts, lead]
                    rest = (
                        self.truth.read(valid),
                        initial[np.searchsorted(block, starts)],
                        self.climate.read(self.name, self.levels, valid) if self.climate else None,
                    )
                    yield from ((label, lead, Maps(predicted[label], *rest)) for label in predicted)

    def _initial(self, starts: np.ndarray) -> np.ndarray:
        """What persistence holds: the truth at the initial time, or else the forecast's lead 0."""
        shape = len(starts), len(self.levels), *self.main.grid.shape
        initial, has_initial = np.full(shape, np.nan, np.float32), self.has_initial[starts]
        if has_initial.any():
            initial[has_initial] = self.truth.read(self.main.times[starts[has_initial]])
        if not has_initial.all() and not self.main.leads[0]:
            own = self.main.read(self.name, self.levels, starts[~has_initial], 0)
            initial[~has_initial] = own[:, 0]
        return initial

    def _written(self, starts: np.ndarray, lead: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The maps and starts of the steps that every forecast has. A hole in one is an error."""
        predicted, in_all = {}, np.ones(len(starts), bool)
        for label, forecast in self.forecasts.items():
            predicted[label] = maps = forecast.read(self.name, self.levels, starts, lead)
            if (finite := np.isfinite(maps)).all():
                continue
            written = ~np.isnan(maps).all((2, 3, 4)).any(1)
            if (holes := (~finite).sum((1, 3, 4)) * written[:, None]).any():
                at, level = np.argwhere(holes)[0]
                raise WeatherZooError(
                    f"{label}: the forecast from {format_time(forecast.times[starts[at]])} has "
                    f"{holes[at, level]:,} NaN or infinite values in "
                    f"{Channel(self.name, self.levels[level])} at a lead of "
                    f"{forecast.leads[lead] / HOUR:g} h. Score the rest with --variables."
                )
            in_all &= written
        if in_all.all():
            return predicted, starts
        self.blank.update((start, lead) for start in starts[~in_all])
        return {label: maps[in_all] for label, maps in predicted.items()}, starts[in_all]
