"""Reads each batch's initial states once: the first before any step, the rest while others run."""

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
    """A batch with its initial states. All the data that it will read has been checked."""

    batch: ForecastBatch
    # By lead, a (channel, latitude, longitude) for each initial time, or for each forecast if the
    # data has members. Other batches may share the arrays.
    states: dict[int, list[np.ndarray]]
    checksum: int  # of those states, the forcings and the rim
    size: int  # the bytes that were read for it, and not for an earlier batch


class Starts:
    """Iterates over batches with their initial states, reading ahead of the forecast.

    The first `room` bytes are read at once, and each later batch while the one before it runs.
    `checksums` holds the checksum of each batch that has been read, by the batch's name.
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
        """Yield each batch's `Start`. Bad data that is read meanwhile raises `LateDataError`."""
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
        """Read one more batch, and tell whether there was one."""
        if start := next(self._unread, None):
            self._ready.append(start)
            self.checksums[start.batch.name] = start.checksum
        return start is not None


def checksums_of(plan: RolloutPlan, batches: Sequence[ForecastBatch]) -> dict[str, int]:
    """Read and check the data of these batches, and return only their checksums, by name."""
    return {start.batch.name: start.checksum for start in _read(plan, batches)}


def _read(plan: RolloutPlan, batches: Sequence[ForecastBatch]) -> Iterator[Start]:
    """Yield each batch with its initial states, reading no state twice.

    Members share a state, and so may the frames of two initial times. A state is held only until
    the last batch that needs it.
    """
    inputs, leads = plan.inputs, plan.steps.initial

    def keys(batch: ForecastBatch, lead: int) -> list[Key]:
        times = batch.times + lead * HOUR
        return [(time, member) for time in times for member in inputs.members_of(batch)]

    uses = Counter(key for batch in batches for lead in leads for key in keys(batch, lead))
    held: dict[Key, tuple[np.ndarray, int]] = {}

    def read_missing(wanted: list[Key], member: int | None) -> int:
        times = [
            time
            for time, its_member in wanted
            if its_member == member and (time, its_member) not in held
        ]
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
            # Batches that differ only in perturbed members read the same forcings and rim.
            checked, later_checksum = keys(batch, 0), inputs.check_later(batch, plan.steps)
        yield start(batch, later_checksum)
