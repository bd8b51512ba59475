"""One variable of the forecasts beside the truth, read a block of initial times at a time."""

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


Send = Callable[[np.ndarray], Array]  # to where the scores are taken


class Cases(NamedTuple):
    """One lead, from some of the initial times. `lead` and `starts` are indices.

    The maps are (time, level, latitude, longitude), and 0 in the cells that are masked.
    """

    lead: int
    is_trained_on: bool
    starts: np.ndarray
    blank: np.ndarray  # the starts that are left out, since a forecast has only NaN there
    members: dict[str, Array]  # by label, with one more axis after time; no planned forecast's
    truth: Array
    initial: Array
    climate: Array | None


@dataclass
class Comparison:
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
        record = Provenance.merged(forecast.provenance for forecast in self.forecasts.values())
        self.is_trained_on = within(self.valid, record.trained_on)
        if len(main.leads) > 1 and not main.leads[0]:  # no run learns to forecast lead 0
            self.is_trained_on[:, 0] = self.is_trained_on[:, 1]
        nudged = np.any([one.nudged(main.grid) for one in self.forecasts.values()], 0)
        sides = [self.data.attrs, *(forecast.attrs for forecast in self.forecasts.values())]
        self.mask = self._fix_mask() | nudged | unlike_cells(self.name, sides, main.grid)
        self.is_masked = bool(self.mask.any())
        self.checksums: dict[np.datetime64, int] | None = None  # if set, of the truth that is read

    def _fix_mask(self) -> np.ndarray:
        """(level, latitude, longitude): where the truth or any forecast has no values."""
        times = np.union1d(self.valid[self.is_scored], self.main.times[self.has_initial])
        mask = self.truth.find_mask(times[-1:], below_ground=True)
        if any(points.any() for points in mask.values()):
            mask = self.truth.find_mask(times, below_ground=True)
        own = np.any([one.mask(self.name, self.levels) for one in self.forecasts.values()], 0)
        for channel, points in zip(self.channels, own, strict=True):
            if channel not in mask:
                continue
            if not are_few(lost := mask[channel] & ~points, points) and lost.any():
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
        """The starts that can be verified, as many at a time as are read together."""
        members = sum(forecast.size for forecast in self.forecasts.values())
        size = max(1, BLOCK_VALUES // (members * len(self.levels) * prod(self.main.grid.shape)))
        verifiable = np.flatnonzero(self.is_scored.any(1))
        return np.split(verifiable, range(size, len(verifiable), size))

    def reads(self, block: np.ndarray, send: Send) -> Iterator[list[Callable[[], Cases]]]:
        """For each lead, the readings of a block of starts. Any thread may do any of them."""
        lock, read_once = Lock(), cache(lambda: send(self._initial(block)))

        def read(starts: np.ndarray, lead: int, is_seen: bool) -> Cases:
            with lock:
                initial = read_once()
            members, is_written = self._written(starts, lead)
            starts, blank = starts[is_written], starts[~is_written]
            if not len(starts):
                return Cases(lead, is_seen, starts, blank, {}, None, None, None)
            if len(starts) < len(block):
                initial = initial[np.searchsorted(block, starts)]
            valid, climate = self.valid[starts, lead], None
            if self.climate:
                climate = send(self._unmasked(self.climate.read(self.truth, valid)))
            is_initial = not self.main.leads[lead]
            truth = initial if is_initial else send(self._unmasked(self._truth_at(valid)))
            members = {label: send(maps) for label, maps in members.items()}
            return Cases(lead, is_seen, starts, blank, members, truth, initial, climate)

        for lead in range(len(self.main.leads)):
            scored, seen = self.is_scored[block, lead], self.is_trained_on[block, lead]
            kinds = {is_seen: block[scored & (seen == is_seen)] for is_seen in (False, True)}
            yield [
                partial(read, some, lead, is_seen) for is_seen, some in kinds.items() if len(some)
            ]

    def checksum(self, block: np.ndarray) -> int:
        """Of all the truth that scores these starts, and of their last lead's other maps."""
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
        others += [self.climate.read(self.truth, self.valid[starts, lead])] if self.climate else []
        return sum(known[time] for time in times) + sum(crc32(one.ravel().data) for one in others)

    def _truth_at(self, times: np.ndarray) -> np.ndarray:
        maps, known = self.truth.read(times), self.checksums
        if known is not None:
            new = (at for at, time in enumerate(times) if time not in known)
            known.update({times[at]: crc32(maps[at].data) for at in new})
        return maps

    def _unmasked(self, maps: np.ndarray) -> np.ndarray:
        """Masked cells have no weight in a score, but even so a NaN there would spoil it."""
        return np.where(self.mask, 0, maps) if self.is_masked else maps

    def _initial(self, starts: np.ndarray) -> np.ndarray:
        """What persistence holds: the truth at the initial time, or else the forecast's lead 0.

        Of an accumulation, that is the sum over the period that ends then.
        """
        if (known := self.has_initial[starts]).all():
            return self._unmasked(self._truth_at(self.main.times[starts]))
        shape = len(starts), len(self.levels), *self.main.grid.shape
        initial = np.full(shape, np.nan, np.float32)
        if known.any():
            initial[known] = self._truth_at(self.main.times[starts[known]])
        if self.starts_from_state and not self.main.is_planned:
            initial[~known] = self.main.read(self.name, self.levels, starts[~known], 0)[:, 0]
        return self._unmasked(initial)

    def _check_limits(self, label: str, values: np.ndarray, starts: np.ndarray, lead: int) -> None:
        """Refuse a forecast whose values (time, level, …), or their extremes, are no weather."""
        forecast = self.forecasts[label]
        for level, channel in enumerate(self.channels):
            try:
                forecast.check(channel, values[:, level], "", label)
            except WeatherZooError:  # Only now is it worth finding the case.
                for start, own in zip(starts, values[:, level], strict=True):
                    forecast.check(channel, own, f" {forecast.describe_step(start, lead)}", label)
                raise

    def _written(self, starts: np.ndarray, lead: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The maps of the steps that every forecast has, and their places. A hole is an error."""
        predicted, in_all = {}, np.ones(len(starts), bool)
        for label, forecast in self.forecasts.items():
            if forecast.is_planned:
                continue
            stored = forecast.read(self.name, self.levels, starts, lead)
            predicted[label] = self._unmasked(stored)
            ends = np.stack([stored.min((1, 3, 4)), stored.max((1, 3, 4))], -1)
            is_finite = np.isfinite(ends).all()
            self._check_limits(label, ends if is_finite else stored.swapaxes(1, 2), starts, lead)
            if is_finite or np.isfinite([predicted[label].min(), predicted[label].max()]).all():
                continue
            finite = np.isfinite(predicted[label])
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
            return predicted, in_all
        return {label: maps[in_all] for label, maps in predicted.items()}, in_all
