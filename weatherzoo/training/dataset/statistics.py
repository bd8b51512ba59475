"""Means and standard deviations of the training period, in one pass and in float64."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from weatherzoo.domain.times import HOUR
from weatherzoo.forecaster.base import Statistics
from weatherzoo.runtime.processes import Processes
from weatherzoo.runtime.progress import progress_bar
from weatherzoo.training.dataset.cache import FrameCache

log = logging.getLogger(__name__)


class Climate(NamedTuple):
    """The statistics and mean maps of a task's channels, followed by those of its forcings."""

    statistics: Statistics
    maps: np.ndarray | None  # the mean at each point, (field, latitude, longitude)
    periods: tuple[str, ...] = ()  # that a file of statistics was measured on


class Sums:
    """Running sums over frames. Those of several processes or attempts can be added up."""

    def __init__(self, cache: FrameCache, period: np.ndarray, maps: bool) -> None:
        self.cache, self.period, self.step = cache, period, cache.task.step_hours * HOUR
        # Sums of squares keep their digits when they are taken about a value near the mean.
        first = cache.read(period[:1], cache.members[0])[0]
        self.centre = np.array([np.nanmean(field, dtype=np.float64) for field in first])
        self._masked = [cache.fields.index(channel) for channel in cache.task.masked]
        shapes = {"states": (3, len(first)), "changes": (3, len(first)), "frames": (1,)}
        shapes |= {"maps": first.shape} if maps else {}
        self.totals = {name: np.zeros(shape) for name, shape in shapes.items()}

    def in_reading_order(self, times: np.ndarray) -> np.ndarray:
        """Sort times so that those one model step apart are neighbours, and each is read once."""
        return times[np.argsort((times - self.period[0]) % self.step, kind="stable")]

    def add(self, times: np.ndarray) -> Iterator[int]:
        """Add each time's frames, and their change over the step before, to the sums.

        Yields the index of each time once it has been added.
        """
        totals, follows = self.totals, np.isin(times - self.step, self.period)
        at_hand = np.append(False, np.diff(times) == self.step)[: len(times)]
        wanted = np.stack([follows & ~at_hand, np.ones_like(follows)], 1)
        read = np.stack([times - self.step, times], 1)[wanted]
        streams = [self.cache.stream(read, member) for member in self.cache.members]
        previous = [np.empty(0)] * len(streams)
        for index in range(len(times)):
            for member, stream in enumerate(streams):
                before = next(stream) if wanted[index, 0] else previous[member]
                frame = previous[member] = next(stream)
                totals["frames"] += 1
                totals["states"] += self._moments(frame - self.centre[:, None, None])
                if follows[index]:
                    totals["changes"] += self._moments(np.subtract(frame, before, dtype=np.float64))
                if "maps" in totals:
                    totals["maps"] += frame
            yield index

    def climate(self) -> Climate:
        """Turn the sums into statistics. A constant channel gets a standard deviation of 1."""
        states, maps = self.totals["states"], self.totals.get("maps")
        mean, std = self.centre + states[1] / states[0], _std(states)
        change_std = _std(self.totals["changes"])
        rounding = np.finfo(np.float32).eps * np.abs(mean)
        if (constant := std <= rounding).any():
            names = ", ".join(str(self.cache.fields[index]) for index in np.flatnonzero(constant))
            log.warning("These are constant over the training period: %s.", names)
        std = np.where(constant, 1, std)
        statistics = Statistics(mean, std, np.where(change_std <= rounding, std, change_std))
        return Climate(statistics, None if maps is None else maps / self.totals["frames"])

    def _moments(self, values: np.ndarray) -> np.ndarray:
        """Return the count, sum and sum of squares, (3, channel), without the masked points."""
        values = values.reshape(len(values), -1)
        count = np.full(len(values), values.shape[1])
        for channel in self._masked:
            gaps = np.isnan(values[channel])
            values[channel, gaps], count[channel] = 0, (~gaps).sum()
        return np.stack([count, values.sum(1), np.einsum("cx,cx->c", values, values)])


def measure_statistics(
    cache: FrameCache, period: np.ndarray, processes: Processes, maps: bool = False
) -> Climate:
    """Measure a period's statistics and, with `maps`, its mean at each point.

    Each process reads a share of the times.
    """
    sums = Sums(cache, period, maps)
    times = sums.in_reading_order(period)[processes.share(len(period))]
    with processes.apart(), progress_bar(processes.first) as bar:
        reading = bar.add_task("Statistics", total=len(times))
        for _ in sums.add(times):
            bar.advance(reading)
    sums.totals = {name: processes.sum(total) for name, total in sums.totals.items()}
    return sums.climate()


def _std(moments: np.ndarray) -> np.ndarray:
    _, mean, square = moments / np.maximum(moments[0], 1)
    return np.sqrt(np.maximum(square - mean**2, 0))
