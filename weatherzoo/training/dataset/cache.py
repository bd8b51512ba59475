"""Read training frames through a memory cache, and check them against those of a saved run."""

import math
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from weatherzoo.data.forcings import Forcings
from weatherzoo.data.frames import Frames, Mask
from weatherzoo.domain.task import Task
from weatherzoo.domain.times import format_time
from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.processes import Processes
from weatherzoo.runtime.progress import progress_bar

# Fingerprints are whole multiples of this, so that sums over processes are exact.
UNIT = 1e-8
# How far a channel may differ, as a share of its size. A checksum would also refuse the last-bit
# differences that regridding gives on another processor.
TOLERANCE = 1e-6
ROWS = 64  # a fingerprint takes so many rows at once, which fit the processor's cache


class Fingerprints:
    """One number for each frame that a run has read, so that it cannot resume on other values.

    `values` is int64 (time, member), with 0 for a frame that has not been read.
    """

    def __init__(self, times: np.ndarray, members: int, points: int) -> None:
        self.times = times
        self.values = np.zeros((len(times), members), np.int64)
        self._checked = np.zeros(self.values.shape, bool)
        # The legacy generator is the one whose numbers NumPy promises never to change.
        self._pattern = np.random.RandomState(0).standard_normal(points) / points**0.5

    def check(self, time: np.datetime64, member: int, frame: np.ndarray) -> None:
        """Record a frame's fingerprint, or compare it with the one from before the run resumed."""
        place = min(int(np.searchsorted(self.times, time)), len(self.times) - 1), member
        if self._checked[place] or self.times[place[0]] != time:  # or no sample uses it
            return
        value, before = self._measure(frame), self.values[place]
        if before and abs(value - before) * UNIT > TOLERANCE * len(frame) ** 0.5:
            raise WeatherZooError(
                f"The data has other values at {format_time(time)} than when this run read it "
                "before. Resume on the same data, or train into a new folder with --from."
            )
        self.values[place], self._checked[place] = before or value, True

    def of_all(self, processes: Processes) -> np.ndarray:
        """Return the fingerprints of the frames that any of the processes has read."""
        values = self.values.copy()  # reader threads may be adding to them
        total, count = processes.sum([values, values != 0])
        return np.rint(total / np.maximum(count, 1)).astype(np.int64)

    def _measure(self, frame: np.ndarray) -> int:
        """Reduce a frame to one integer, from each field's size and a fixed random projection."""
        total, pattern = 0.0, self._pattern.reshape(frame.shape[1:])
        for weight, field in zip(np.linspace(0.5, 1, len(frame)), frame, strict=True):
            square = along = 0.0
            for first in range(0, len(field), ROWS):
                values = field[first : first + ROWS].astype(np.float64)
                values[np.isnan(values)] = 0
                square += np.vecdot(values, values).sum()
                along += np.vecdot(values, pattern[first : first + ROWS]).sum()
            if size := np.sqrt(square / field.size):
                total += weight * (along / size + np.log(size))
        return round(total / UNIT) or 1


BLOCK_BYTES = 2**25  # read at once, because archives are often chunked many times deep

Member = int | None


class FrameCache:
    """Reads frames by time, and keeps up to `max_bytes` of them in memory.

    A frame holds `fields`: the task's channels, and then its forcings. Nothing is ever evicted,
    since samples come in random order and any frame is as useful as another.
    """

    def __init__(self, frames: Frames, forcings: Forcings, task: Task, max_bytes: float) -> None:
        self.frames, self.forcings, self.task = frames, forcings, task
        self.fields = [*task.channels, *task.forcing]
        self.times: np.ndarray = frames.times[forcings.covers(frames.times)]
        self.members: list[Member] = [None] if frames.members is None else list(frames.members)
        self.frame_shape = (len(self.fields), *frames.grid.shape)
        self.frame_bytes = 4 * math.prod(self.frame_shape)
        self.capacity = int(max_bytes // self.frame_bytes)
        self.fingerprints: Fingerprints | None = None  # if set, all that is read is checked by it
        self._held: dict[tuple[np.datetime64, Member], np.ndarray] = {}

    @property
    def missing(self) -> np.ndarray:
        """Where each of the task's masked fields is NaN, (field, latitude, longitude)."""
        masks = self.frames.mask | self.forcings.mask if self.task.masked else {}
        return np.array([masks[field] for field in self.task.masked], bool).reshape(
            -1, *self.frame_shape[1:]
        )

    def fix_mask(self, mask: Mask) -> None:
        """Give the masked fields NaN at just these points. Call it before any frame is read."""
        self.frames.fix_mask(mask)
        self.forcings.fix_mask(mask)

    def read(self, times: np.ndarray, member: Member, out: np.ndarray | None = None) -> np.ndarray:
        """Return (time, field, latitude, longitude), in physical units. It is safe in threads."""
        out = np.empty((len(times), *self.frame_shape), np.float32) if out is None else out
        first = 0
        for is_held, run in groupby([(time, member) in self._held for time in times]):
            span = slice(first, first + len(list(run)))
            first = span.stop
            if is_held:
                np.stack([self._held[time, member] for time in times[span]], out=out[span])
            else:
                self._fetch(times[span], member, out[span])
        return out

    def stream(self, times: np.ndarray, member: Member) -> Iterator[np.ndarray]:
        """Yield the frame of each time in turn. They are read in blocks."""
        size = max(1, BLOCK_BYTES // self.frame_bytes)
        for start in range(0, len(times), size):
            yield from self.read(times[start : start + size], member)

    def scan(self, times: np.ndarray, show: bool) -> None:
        """Read all these frames, so that a fault in one shows now."""
        with progress_bar(show) as bar:
            reading = bar.add_task("Checking", total=len(times) * len(self.members))
            for member in self.members:
                for _ in self.stream(times, member):
                    bar.advance(reading)

    def fill(self, times: np.ndarray) -> None:
        """Read as many of these frames as there is still room for."""
        for member in self.members:
            room = max(self.capacity - len(self._held), 0)
            for _ in self.stream(self._absent(times, member)[:room], member):
                pass

    def _absent(self, times: np.ndarray, member: Member) -> np.ndarray:
        return times[[(time, member) not in self._held for time in times]]

    def _fetch(self, times: np.ndarray, member: Member, frames: np.ndarray) -> None:
        """Fill `frames` from the data, and keep them while there is room."""
        channels = len(self.task.channels)
        self.frames.read(times, member, frames[:, :channels])
        if self.task.forcing:
            frames[:, channels:] = self.forcings.read(times, member)
        for time, frame in zip(times, frames, strict=True):
            if self.fingerprints:
                self.fingerprints.check(time, self.members.index(member), frame)
            if len(self._held) < self.capacity:
                self._held[time, member] = frame.copy()
