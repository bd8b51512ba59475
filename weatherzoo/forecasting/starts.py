"""The initial times and members of a rollout, and how they are grouped into batches."""

import logging
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from weatherzoo.data.frames import Frames
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.times import HOUR, format_time, parse_times
from weatherzoo.forecasting.options import When

log = logging.getLogger(__name__)

BATCH_CELLS = 2**17  # small grids share a call, up to about two 1° globes
MAX_BATCH = 32


def possible_times(frames: Frames, leads: Sequence[int]) -> np.ndarray:
    """The times from which the data holds each of `leads`."""
    times = frames.times
    for lead in leads:
        times = times[np.isin(times + lead * HOUR, frames.times)]
    return times


def initial_times(frames: Frames, init: When | None, leads: Sequence[int]) -> np.ndarray:
    """The times in `init`, or else the last possible one. The data must hold each of `leads`."""
    offsets = np.array(leads) * HOUR
    if init is None:
        times = possible_times(frames, leads)
        # With no such time, the last one gets the message that says what the data lacks.
        times = (times if len(times) else frames.times)[-1:]
    else:
        times = np.unique(parse_times(init))
    # In parts, since the times and leads of a long hindcast make too large a table.
    for needed in np.array_split(times, 1 + len(times) * len(offsets) // 2**22):
        frames.require(np.unique(needed[:, None] + offsets))
    if init is None:
        log.info("Starting from %s, the last time that the data allows.", format_time(times[0]))
    return times


class ForecastBatch(NamedTuple):
    """Forecasts that go through a model together: each of some members from each of some times.

    Along a tensor's batch axis, the members of one initial time are adjacent.
    """

    times: np.ndarray
    numbers: np.ndarray  # of the members; a single forecast has the number 0
    time_span: slice  # where they lie in the output
    member_span: slice

    @property
    def size(self) -> int:
        return len(self.times) * len(self.numbers)

    @property
    def each_time(self) -> np.ndarray:
        """The initial time of each forecast."""
        return self.times.repeat(len(self.numbers))

    @property
    def each_number(self) -> np.ndarray:
        """The member's number of each forecast."""
        return np.tile(self.numbers, len(self.times))


def batches_of(
    times: np.ndarray, numbers: np.ndarray | None, grid: Grid, variants: int
) -> Iterator[ForecastBatch]:
    """All forecasts, in batches that depend on neither the device nor the number of processes.

    A matrix product may round differently for another batch size, so other batches would give
    slightly different forecasts. Members take `variants` checkpoints in turn, and the members of a
    batch have the same one.
    """
    numbers = np.arange(1) if numbers is None else numbers
    room = min(MAX_BATCH, max(1, BATCH_CELLS // (grid.shape[0] * grid.shape[1])))
    members = min(room, math.ceil(len(numbers) / variants))
    for time_span in _spans(range(len(times)), room // members):
        for variant in range(variants):
            for member_span in _spans(range(variant, len(numbers), variants), members):
                yield ForecastBatch(times[time_span], numbers[member_span], time_span, member_span)


def _spans(positions: range, length: int) -> list[slice]:
    parts = (positions[start : start + length] for start in range(0, len(positions), length))
    return [slice(part[0], part[-1] + 1, part.step) for part in parts]
