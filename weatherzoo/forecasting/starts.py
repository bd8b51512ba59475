"""Each batch's initial states, read once: the first before any step, and the others meanwhile."""

import zlib
from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from weatherzoo.domain.times import HOUR
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecasting.batches import ForecastBatch
from weatherzoo.forecasting.plan import RolloutPlan
from weatherzoo.runtime.reading import Waiting

# The bytes of states that are read before the first step. Most jobs on coarse grids fit whole.
ROOM = 2**28
# A CPU takes minutes for a step with more bytes than this, so reading meanwhile would gain nothing.
MOST_MEANWHILE = 2**29

Key = tuple[np.datetime64, int | None]  # a state's time, and its member if the data has any


class LateDataError(WeatherZooError):
    """Data that cannot be used, and that was reached after earlier forecasts had been made."""


class Start(NamedTuple):
    """A batch, all of whose data has been checked."""

    batch: ForecastBatch
    # By lead, a (channel, latitude, longitude) for each initial time, or for each forecast if the
    # data has members. Other batches may share the arrays.
    states: dict[int, list[np.ndarray]]
    checksum: int  # of those, the forcings and the rim
    size: int  # the bytes that were read for it, and not for an earlier batch


class Starts:
    """Reads `room` bytes at once, and each later batch while the one before it runs.

    `checksums` has those of the batches that have been read, by name.
    """

    def __init__(self, plan: RolloutPlan, batches: Sequence[ForecastBatch], room: float) -> None:
        self.batches, self._is_on_cpu = batches, plan.models.first.device.type == "cpu"
        self._can_overlap = plan.can_overlap
        self._ready: deque[Start] = deque()
        self.checksums: dict[str, int] = {}
        self._unread = _read(plan, batches)
        while room > 0 and self._read_next():
            room -= self._ready[-1].size

    def __iter__(self) -> Generator[Start, None, None]:
        remedy = "Use a local Zarr store, chunked one time deep and on the model's grid."
        waiting = Waiting("its initial states", remedy)
        with ThreadPoolExecutor(1, "weatherzoo-reader") as reader:
            while self._ready:
                start = self._ready.popleft()
                is_slow = self._is_on_cpu and start.size > MOST_MEANWHILE
                is_early = self._can_overlap and not is_slow
                coming = reader.submit(self._read_next) if is_early and not self._ready else None
                yield start
                try:
                    with waiting:
                        if coming:
                            coming.result()
                        elif not self._ready:
                            self._read_next()
                except WeatherZooError as error:
                    raise LateDataError(str(error)) from error

    def _read_next(self) -> bool:
        if start := next(self._unread, None):
            self._ready.append(start)
            self.checksums[start.batch.name] = start.checksum
        return start is not None


def checksums_of(plan: RolloutPlan, batches: Sequence[ForecastBatch]) -> dict[str, int]:
    """Check the data of these batches, and keep none of it."""
    return {start.batch.name: start.checksum for start in _read(plan, batches)}


def _read(plan: RolloutPlan, batches: Sequence[ForecastBatch]) -> Iterator[Start]:
    """Members share a state, and so may the frames of two initial times."""
    inputs, leads = plan.inputs, plan.steps.initial

    def keys(batch: ForecastBatch, lead: int) -> list[Key]:
        times = batch.times + lead * HOUR
        return [(time, member) for time in times for member in inputs.members_of(batch)]

    uses = Counter(key for batch in batches for lead in leads for key in keys(batch, lead))
    held: dict[Key, tuple[np.ndarray, int]] = {}

    def read_missing(wanted: list[Key], member: int | None) -> int:
        times = [time for time, whose in wanted if whose == member and (time, whose) not in held]
        if not times:
            return 0
        states = inputs.read_states(np.array(times), member)
        for time, state in zip(times, states, strict=True):
            held[time, member] = state, zlib.crc32(state.data)
        return states.nbytes

    def start(batch: ForecastBatch, checksum: int) -> Start:
        states, size = {}, 0
        for lead in leads:
            wanted = keys(batch, lead)
            size += sum(read_missing(wanted, member) for member in inputs.members_of(batch))
            states[lead] = [held[key][0] for key in wanted]
            for key in wanted:
                uses[key] -= 1
                _, crc = held[key] if uses[key] else held.pop(key)
                checksum = zlib.crc32(crc.to_bytes(4), checksum)
        return Start(batch, states, checksum, size)

    checked: list[Key] = []
    for batch in batches:
        if keys(batch, 0) != checked:
            checked, of_later = keys(batch, 0), inputs.check_later(batch, plan.steps)
        yield start(batch, of_later)
