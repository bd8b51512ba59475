"""One variable of the forecasts beside the truth, read a block of initial times at a time."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np
import xarray as xr

from weatherzoo.data.masks import are_few
from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import within
from weatherzoo.domain.units import conversion
from weatherzoo.errors import WeatherZooError
from weatherzoo.evaluation.climatologies import Climatology
from weatherzoo.evaluation.lazy_forecast import Forecast
from weatherzoo.evaluation.reference import frames_of, mask_of

log = logging.getLogger(__name__)

BLOCK_VALUES = 2**21  # small grids are read several initial times at once, up to this


class Maps(NamedTuple):
    """Each is (time, level, latitude, longitude), and 0 in the cells that are masked."""

    members: np.ndarray  # with one more axis, after time
    truth: np.ndarray
    initial: np.ndarray
    climate: np.ndarray | None


class Cases(NamedTuple):
    """One forecast at one lead, from some of its initial times. `lead` and `starts` are indices."""

    label: str
    lead: int
    is_trained_on: bool
    starts: np.ndarray
    maps: Maps


@dataclass
class Comparison:
    forecasts: dict[str, Forecast]  # by label; all with the same times, leads and grid
    name: str
    levels: list[float | None]
    data: xr.Dataset
    climate: Climatology | None
    blank: set = field(default_factory=set)  # the steps found never to have been written

    def __post_init__(self) -> None:
        self.main = main = next(iter(self.forecasts.values()))
        self.channels = [Channel(self.name, level) for level in self.levels]
        units = main.units(self.name) or self.data[self.name].attrs.get("units", "")
        self.truth = frames_of(self.data, self.name, self.levels, units)
        for label, forecast in self.forecasts.items():
            unit = conversion(own := forecast.units(self.name), units)
            if own and not (unit and unit.is_identity):
                raise WeatherZooError(
                    f"{label} has {self.name} in {own}, and the first forecast in {units}. "
                    "Convert one of them, or leave it out with --variables."
                )
        self.is_diagnostic = any(
            one.is_diagnostic(self.channels[0]) for one in self.forecasts.values()
        )
        self.starts_from_state = not (main.leads[0] or self.is_diagnostic)
        self.has_initial = np.isin(main.times, self.truth.times)

        # The masks are (initial time, lead). A diagnostic has nothing to score at lead 0.
        self.valid = main.times[:, None] + main.leads
        is_forecast = main.leads.astype(bool) | (not self.is_diagnostic)
        for forecast in self.forecasts.values():
            is_forecast = is_forecast & forecast.held(self.name)
        has_truth = np.isin(self.valid, self.truth.times)
        self.is_scored, self.lacks_truth = is_forecast & has_truth, is_forecast & ~has_truth
        periods = [period for one in self.forecasts.values() for period in one.trained_on]
        self.is_trained_on = within(self.valid, periods)
        if len(main.leads) > 1 and not main.leads[0]:  # no run learns to forecast lead 0
            self.is_trained_on[:, 0] = self.is_trained_on[:, 1]
        self.mask = self._fix_mask()

    def _fix_mask(self) -> np.ndarray:
        """(level, latitude, longitude): where the truth or any forecast has no values."""
        times = np.union1d(self.valid[self.is_scored], self.main.times[self.has_initial])
        mask = self.truth.find_mask(times[-1:])
        if any(points.any() for points in mask.values()):
            mask = self.truth.find_mask(times)
        own = np.any([one.mask(self.name, self.levels) for one in self.forecasts.values()], 0)
        for channel, points in zip(self.channels, own, strict=True) if mask else ():
            if not are_few(lost := mask[channel] & ~points, points) and lost.any():
                share = lost.sum() / (~points).sum()
                log.warning(
                    "The truth lacks %s at %.0f%% of the points, which are left out.",
                    channel,
                    100 * share,
                )
            mask[channel] = mask[channel] | points
        self.truth.fix_mask(mask)
        return mask_of(self.truth)

    def read(self, advance: Callable[[int], None]) -> Iterator[Cases]:
        """`advance` is told of the steps done."""
        members = sum(forecast.size for forecast in self.forecasts.values())
        size = max(1, BLOCK_VALUES // (members * len(self.levels) * prod(self.main.grid.shape)))
        verifiable = np.flatnonzero(self.is_scored.any(1))
        for block in np.split(verifiable, range(size, len(verifiable), size)):
            initial = self._initial(block)
            for lead, is_seen in product(range(len(self.main.leads)), (False, True)):
                starts = block[
                    self.is_scored[block, lead] & (self.is_trained_on[block, lead] == is_seen)
                ]
                if not len(starts):
                    continue
                advance(len(starts))
                predicted, starts = self._written(starts, lead)
                if not len(starts):
                    continue
                valid, climate = self.valid[starts, lead], None
                if self.climate:
                    climate = self._unmasked(self.climate.read(self.truth, valid))
                truth = self._unmasked(self.truth.read(valid))
                held = initial[np.searchsorted(block, starts)]
                for label, members_maps in predicted.items():
                    yield Cases(
                        label, lead, is_seen, starts, Maps(members_maps, truth, held, climate)
                    )

    def _unmasked(self, maps: np.ndarray) -> np.ndarray:
        """Masked cells have no weight in a score, but even so a NaN there would spoil it."""
        return np.where(self.mask, 0, maps) if self.mask.any() else maps

    def _initial(self, starts: np.ndarray) -> np.ndarray:
        """What persistence holds: the truth at the initial time, or else the forecast's lead 0.

        Of an accumulation, that is the sum over the period that ends then.
        """
        shape = len(starts), len(self.levels), *self.main.grid.shape
        initial, known = np.full(shape, np.nan, np.float32), self.has_initial[starts]
        if known.any():
            initial[known] = self.truth.read(self.main.times[starts[known]])
        if not known.all() and self.starts_from_state:
            initial[~known] = self.main.read(self.name, self.levels, starts[~known], 0)[:, 0]
        return self._unmasked(initial)

    def _written(self, starts: np.ndarray, lead: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The maps and starts of the steps that every forecast has. A hole in one is an error."""
        predicted, in_all = {}, np.ones(len(starts), bool)
        for label, forecast in self.forecasts.items():
            stored = forecast.read(self.name, self.levels, starts, lead)
            predicted[label] = self._unmasked(stored)
            if (finite := np.isfinite(predicted[label])).all():
                continue
            written = ~np.isnan(stored).all((2, 3, 4)).any(1)
            if (holes := (~finite).sum((1, 3, 4)) * written[:, None]).any():
                at, level = np.argwhere(holes)[0]
                raise WeatherZooError(
                    f"{label} has {holes[at, level]:,} NaN or infinite values in "
                    f"{forecast.name_of(self.channels[level])} where the truth has none, "
                    f"{forecast.describe_step(starts[at], lead)}. Score the rest with --variables."
                )
            in_all &= written
        if in_all.all():
            return predicted, starts
        self.blank.update((start, lead) for start in starts[~in_all])
        return {label: maps[in_all] for label, maps in predicted.items()}, starts[in_all]
