"""One number for each frame that a run has read, so that it cannot resume on other values."""

import numpy as np

from weatherzoo.domain.times import format_time
from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.processes import Processes

# Fingerprints are whole multiples of this, so that sums over processes are exact.
UNIT = 1e-8
# For each channel, as a share of its size. A checksum would also refuse the last-bit differences
# that regridding gives on another processor.
TOLERANCE = 1e-6


class Fingerprints:
    """`values` is int64 (time, member), with 0 for a frame that has not been read."""

    def __init__(self, times: np.ndarray, members: int, points: int) -> None:
        self.times = times
        self.values = np.zeros((len(times), members), np.int64)
        self._checked = np.zeros(self.values.shape, bool)
        # The legacy generator is the one whose numbers NumPy promises never to change.
        self._pattern = np.random.RandomState(0).standard_normal(points) / points**0.5

    def check(self, time: np.datetime64, member: int, frame: np.ndarray) -> None:
        """Note a frame, or compare it with the note from before the run was resumed."""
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
        """What any of the processes has read."""
        values = self.values.copy()  # reader threads may be adding to them
        total, count = processes.sum([values, values != 0])
        return np.rint(total / np.maximum(count, 1)).astype(np.int64)

    def _measure(self, frame: np.ndarray) -> int:
        total = 0.0
        for weight, field in zip(np.linspace(0.5, 1, len(frame)), frame, strict=True):
            values = field.ravel().astype(np.float64)
            values[np.isnan(values)] = 0
            if size := np.sqrt(values @ values / len(values)):
                total += weight * (values @ self._pattern / size + np.log(size))
        return round(total / UNIT) or 1
