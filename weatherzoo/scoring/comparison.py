"""Reads one variable of the forecasts and of the truth, a block of initial times at a time."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from math import prod
from threading import Lock
from typing import NamedTuple
from zlib import crc32

import numpy as np
import xarray as xr

from weatherzoo.data.forecasts.forecast import Forecast
from weatherzoo.data.forecasts.reference import frames_of, mask_of
from weatherzoo.data.physics.derivations import unlike_cells
from weatherzoo.data.physics.masks import are_few
from weatherzoo.data.provenance import Provenance
from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import within
from weatherzoo.domain.units import conversion
from weatherzoo.errors import WeatherZooError
from weatherzoo.scoring.climatologies import Climatology
from weatherzoo.scoring.formulas import Array

log = logging.getLogger(__name__)

BLOCK_VALUES = 2**21  # small grids are read several initial times at once, up to this


Send = Callable[[np.ndarray], Array]  # moves maps to the device that scores them


class Cases(NamedTuple):
    """The maps that are scored together: one lead, from some of the initial times.

    `lead` and `starts` are indices of the forecast's leads and initial times. The maps are (time,
    level, latitude, longitude), and 0 in the cells that are masked.
    """

    lead: int
    is_trained_on: bool
    starts: np.ndarray
    blank: np.ndarray  # the starts that are left out, since a forecast has only NaN there
    members: dict[str, Array]  # each stored forecast's, by label, with members after time
    truth: Array
    initial: Array
    climate: Array | None


@dataclass
class Comparison:
    """Some levels of one variable of the forecasts, matched with the truth in `data`.

    `valid`, `is_scored`, `lacks_truth` and `is_trained_on` are (initial time, lead). `mask` is
    (level, latitude, longitude), and true in the cells that are left out. `main` is the first
    forecast.
    """

    forecasts: dict[str, Forecast]  # by label; all with the same times, leads and grid
    name: str
    levels: list[float | None]
    data: xr.Dataset
    climate: Climatology | None

    def __post_init__(self) -> None:
        self.main = main = next(iter(self.forecasts.values()))
        self.channels = [Channel(self.name, level) for level in self.levels]
        units = main.units(self.name) or self.data[self.name].attrs.get("units", "")
        self.truth = frames_of(self.data, self.name, self.levels, units)
        for label, forecast in self.forecasts.items():
            own = forecast.units(self.name)
            unit = conversion(own, units)
            if own and not (unit and unit.is_identity):
                raise WeatherZooError(
                    f"{label} has {self.name} in {own}, and the first forecast in {units}. "
                    "Convert one of them, or leave it out with --variables."
                )
        self.is_diagnostic = any(
            forecast.is_diagnostic(self.channels[0]) for forecast in self.forecasts.values()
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
        record = Provenance.merged(forecast.provenance for forecast in self.forecasts.values())
        self.is_trained_on = within(self.valid, record.trained_on)
        if len(main.leads) > 1 and not main.leads[0]:  # no run learns to forecast lead 0
            self.is_trained_on[:, 0] = self.is_trained_on[:, 1]
        nudged = np.any([forecast.nudged(main.grid) for forecast in self.forecasts.values()], 0)
        sides = [self.data.attrs, *(forecast.attrs for forecast in self.forecasts.values())]
        self.mask = self._fix_mask() | nudged | unlike_cells(self.name, sides, main.grid)
        self.is_masked = bool(self.mask.any())
        # A job that can resume sets this to a dict, which collects the truth's checksums by time.
        self.checksums: dict[np.datetime64, int] | None = None

    def _fix_mask(self) -> np.ndarray:
        """Find the cells where the truth or any forecast has no values, and mask the truth there.

        Returns that mask, as (level, latitude, longitude).
        """
        times = np.union1d(self.valid[self.is_scored], self.main.times[self.has_initial])
        mask = self.truth.find_mask(times[-1:], below_ground=True)
        if any(points.any() for points in mask.values()):
            mask = self.truth.find_mask(times, below_ground=True)
        own = np.any(
            [forecast.mask(self.name, self.levels) for forecast in self.forecasts.values()], 0
        )
        for channel, points in zip(self.channels, own, strict=True):
            if channel not in mask:
                continue
            lost = mask[channel] & ~points
            if not are_few(lost, points) and lost.any():
                share = lost.sum() / (~points).sum()
                log.warning(
                    "The truth lacks %s at %.2g%% of the points, which are left out.",
                    channel,
                    100 * share,
                )
            mask[channel] = mask[channel] | points
        self.truth.fix_mask(mask)
        return mask_of(self.truth)

    def blocks(self) -> list[np.ndarray]:
        """Split the indices of the initial times that can be scored into blocks for reading."""
        members = sum(forecast.size for forecast in self.forecasts.values())
        size = max(1, BLOCK_VALUES // (members * len(self.levels) * prod(self.main.grid.shape)))
        verifiable = np.flatnonzero(self.is_scored.any(1))
        return np.split(verifiable, range(size, len(verifiable), size))

    def reads(self, block: np.ndarray, send: Send) -> Iterator[list[Callable[[], Cases]]]:
        """Yield for each lead the functions that read its `Cases` for a block of initial times.

        Cases that the model was trained on have a function of their own. Any thread may call any of
        the functions, and the initial states are read only once.
        """
        lock, read_once = Lock(), cache(lambda: send(self._initial(block)))

        def read(starts: np.ndarray, lead: int, is_trained_on: bool) -> Cases:
            with lock:
                initial = read_once()
            members, is_written = self._written(starts, lead)
            starts, blank = starts[is_written], starts[~is_written]
            if not len(starts):
                return Cases(lead, is_trained_on, starts, blank, {}, None, None, None)
            if len(starts) < len(block):
                initial = initial[np.searchsorted(block, starts)]
            valid, climate = self.valid[starts, lead], None
            if self.climate:
                climate = send(self._unmasked(self.climate.read(self.truth, valid)))
            is_initial = not self.main.leads[lead]
            truth = initial if is_initial else send(self._unmasked(self._truth_at(valid)))
            members = {label: send(maps) for label, maps in members.items()}
            return Cases(lead, is_trained_on, starts, blank, members, truth, initial, climate)

        for lead in range(len(self.main.leads)):
            scored, trained_on = self.is_scored[block, lead], self.is_trained_on[block, lead]
            kinds = {
                is_trained_on: block[scored & (trained_on == is_trained_on)]
                for is_trained_on in (False, True)
            }
            yield [
                partial(read, starts, lead, is_trained_on)
                for is_trained_on, starts in kinds.items()
                if len(starts)
            ]

    def checksum(self, block: np.ndarray) -> int:
        """Return a checksum of the data that a block of initial times is scored against.

        It covers all the truth, and the climatology and stored forecasts at the last lead.
        """
        scored, known = self.is_scored[block], self.checksums
        if known is None or not scored.any():
            return 0
        times = np.union1d(
            self.valid[block][scored], self.main.times[block[self.has_initial[block]]]
        )
        for time in times:
            if time not in known:
                self._truth_at(time[None])
        lead = np.flatnonzero(scored.any(0))[-1]
        starts = block[scored[:, lead]]
        others = [*self._written(starts, lead)[0].values()]
        if self.climate:
            others.append(self.climate.read(self.truth, self.valid[starts, lead]))
        return sum(known[time] for time in times) + sum(crc32(maps.ravel().data) for maps in others)

    def _truth_at(self, times: np.ndarray) -> np.ndarray:
        """Read the truth at some times, and note their checksums if those are being collected."""
        maps, known = self.truth.read(times), self.checksums
        if known is not None:
            new = (index for index, time in enumerate(times) if time not in known)
            known.update({times[index]: crc32(maps[index].data) for index in new})
        return maps

    def _unmasked(self, maps: np.ndarray) -> np.ndarray:
        """Set the masked cells to 0. They have no weight, but a NaN there would spoil a score."""
        return np.where(self.mask, 0, maps) if self.is_masked else maps

    def _initial(self, starts: np.ndarray) -> np.ndarray:
        """Read the persistence forecast: the truth at the initial times, or else lead 0.

        For an accumulation, that is the sum over the period that ends at the initial time.
        """
        known = self.has_initial[starts]
        if known.all():
            return self._unmasked(self._truth_at(self.main.times[starts]))
        shape = len(starts), len(self.levels), *self.main.grid.shape
        initial = np.full(shape, np.nan, np.float32)
        if known.any():
            initial[known] = self._truth_at(self.main.times[starts[known]])
        if self.starts_from_state and not self.main.is_planned:
            initial[~known] = self.main.read(self.name, self.levels, starts[~known], 0)[:, 0]
        return self._unmasked(initial)

    def _check_limits(self, label: str, values: np.ndarray, starts: np.ndarray, lead: int) -> None:
        """Refuse a forecast whose values (time, level, …) lie beyond the physical limits."""
        forecast = self.forecasts[label]
        for level, channel in enumerate(self.channels):
            try:
                forecast.check(channel, values[:, level], "", label)
            except WeatherZooError:  # Only now is it worth finding the case.
                for start, own in zip(starts, values[:, level], strict=True):
                    forecast.check(channel, own, f" {forecast.describe_step(start, lead)}", label)
                raise

    def _written(self, starts: np.ndarray, lead: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Read the stored forecasts at one lead, leaving out the starts at which any is all NaN.

        Returns the maps by label, and a mask of the starts that are kept. A map that is NaN only in
        part, outside the mask, is refused.
        """
        predicted, in_all = {}, np.ones(len(starts), bool)
        for label, forecast in self.forecasts.items():
            if forecast.is_planned:
                continue
            stored = forecast.read(self.name, self.levels, starts, lead)
            predicted[label] = self._unmasked(stored)
            extremes = np.stack([stored.min((1, 3, 4)), stored.max((1, 3, 4))], -1)
            is_finite = np.isfinite(extremes).all()
            self._check_limits(
                label, extremes if is_finite else stored.swapaxes(1, 2), starts, lead
            )
            if is_finite or np.isfinite([predicted[label].min(), predicted[label].max()]).all():
                continue
            finite = np.isfinite(predicted[label])
            written = ~np.isnan(stored).all((2, 3, 4)).any(1)
            if (holes := (~finite).sum((1, 3, 4)) * written[:, None]).any():
                case, level = np.argwhere(holes)[0]
                raise WeatherZooError(
                    f"{label} has {holes[case, level]:,} NaN or infinite values in "
                    f"{forecast.name_of(self.channels[level])} where the truth has none, "
                    f"{forecast.describe_step(starts[case], lead)}. "
                    "Score the rest with --variables."
                )
            in_all &= written
        if in_all.all():
            return predicted, in_all
        return {label: maps[in_all] for label, maps in predicted.items()}, in_all
