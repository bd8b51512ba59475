"""How a rollout's initial times and members are grouped into batches."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from weatherzoo.domain.grid import Grid

BATCH_CELLS = 2**17  # forecasts on small grids share a model call, up to about two 1° globes
MAX_BATCH = 32


class ForecastBatch(NamedTuple):
    """The forecasts that go through a model together: some members from some initial times.

    Along a tensor's batch axis, the members of one initial time are adjacent.
    """

    times: np.ndarray
    numbers: np.ndarray  # the members' numbers; a single forecast has the number 0
    time_span: slice  # where the times lie in the output
    member_span: slice  # where the members lie in the output

    @property
    def name(self) -> str:
        """A name for the batch's saved part, such as `times-0-4-members-0-8`."""
        times, members = self.time_span, self.member_span
        return f"times-{times.start}-{times.stop}-members-{members.start}-{members.stop}"

    @property
    def size(self) -> int:
        """The number of forecasts in the batch."""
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
    times: np.ndarray, numbers: np.ndarray | None, grid: Grid, variants: int, together: int = 0
) -> Iterator[ForecastBatch]:
    """Divide a rollout's initial times and members into batches.

    The division depends on neither the device nor the number of processes, since a matrix product
    may round differently for another batch size. Members take `variants` checkpoints in turn, and
    all members of a batch have the same checkpoint. A batch has `together` initial times or, by
    default, as many as fit.
    """
    numbers = np.arange(1) if numbers is None else numbers
    room = min(MAX_BATCH, max(1, BATCH_CELLS // (grid.shape[0] * grid.shape[1])))
    members = min(room, math.ceil(len(numbers) / variants))
    for time_span in _spans(range(len(times)), together or room // members):
        for variant in range(variants):
            for member_span in _spans(range(variant, len(numbers), variants), members):
                yield ForecastBatch(times[time_span], numbers[member_span], time_span, member_span)


def _spans(positions: range, length: int) -> list[slice]:
    """Cut a range into slices of at most `length` positions each."""
    parts = (positions[start : start + length] for start in range(0, len(positions), length))
    return [slice(part[0], part[-1] + 1, part.step) for part in parts]
