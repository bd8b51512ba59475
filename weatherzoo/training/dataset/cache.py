"""Frames by time, from memory as far as a cap in bytes allows."""

import math
from collections.abc import Iterator

import numpy as np

from weatherzoo.data.frames import Frames
from weatherzoo.domain.task import Task
from weatherzoo.runtime.progress import progress_bar

BLOCK_BYTES = 2**25  # read at once, because archives are often chunked many times deep

Member = int | None


class FrameCache:
    """Nothing is ever evicted: samples come in random order, so any frame is as good as another."""

    def __init__(self, frames: Frames, task: Task, max_bytes: float) -> None:
        self.frames = frames
        self.members: list[Member] = [None] if frames.members is None else list(frames.members)
        self.frame_bytes = 4 * len(task.channels) * math.prod(frames.grid.shape)
        self.capacity = int(max_bytes // self.frame_bytes)
        self._held: dict[tuple[np.datetime64, Member], np.ndarray] = {}

    def read(self, times: np.ndarray, member: Member) -> np.ndarray:
        """(time, channel, latitude, longitude). It changes nothing, so threads may share it."""
        absent = self._absent(times, member)
        fresh = iter(self.frames.read(absent, member) if len(absent) else ())
        held = (self._held.get((time, member)) for time in times)
        return np.stack([next(fresh) if frame is None else frame for frame in held])

    def stream(self, times: np.ndarray, member: Member) -> Iterator[np.ndarray]:
        """Each frame in turn, read in blocks and kept while there is room."""
        size = max(1, BLOCK_BYTES // self.frame_bytes)
        for start in range(0, len(times), size):
            block = times[start : start + size]
            for time, frame in zip(block, self.frames.read(block, member), strict=True):
                if len(self._held) < self.capacity:
                    self._held[time, member] = frame.copy()
                yield frame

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
            room = self.capacity - len(self._held)
            for _ in self.stream(self._absent(times, member)[:room], member):
                pass

    def _absent(self, times: np.ndarray, member: Member) -> np.ndarray:
        return times[[(time, member) not in self._held for time in times]]
