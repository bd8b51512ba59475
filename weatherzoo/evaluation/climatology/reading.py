"""The usual weather at each valid time, read from WeatherBench 2's layout for climatologies."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from weatherzoo.data.frames import Frames
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel
from weatherzoo.domain.times import HOUR
from weatherzoo.errors import WeatherZooError
from weatherzoo.evaluation.forecasts import PathOrDataset, label_of, open_raw
from weatherzoo.evaluation.reference import frames_of, mask_of, open_on_grid, shared_levels

NEW_YEAR = np.datetime64("2000-01-01", "ns")  # of a leap year, in which every day has a date


class Climatology:
    """A file with an `hour` axis, a `dayofyear` axis or both, on the forecast's grid."""

    def __init__(
        self, source: PathOrDataset, grid: Grid, regrid: bool, needed: Collection[str]
    ) -> None:
        raw = open_raw(source)
        if raw is None or "time" in raw.dims:
            raise WeatherZooError(
                f"{label_of(source)} is not a climatology, which has the axes hour and dayofyear "
                "in place of time. `weatherzoo climatology` makes one."
            )
        self._hourly, self._daily = "hour" in raw.dims, "dayofyear" in raw.dims
        # With its days as initial times and its hours as steps, it opens like any other data.
        hours = raw.hour.values if self._hourly else 0
        days = raw.dayofyear.values if self._daily else 1
        raw = raw.drop_vars(["time", "step", "valid_time"], errors="ignore").assign_coords(
            time=(["dayofyear"] if self._daily else [], NEW_YEAR + (days - 1) * 24 * HOUR),
            step=(["hour"] if self._hourly else [], hours * HOUR),
        )
        self._data = open_on_grid([raw], grid, regrid, "climatology", needed)
        self._frames: dict[tuple, Frames] = {}

    def require(
        self, name: str, levels: Sequence[float | None], valid: np.ndarray, mask: np.ndarray
    ) -> None:
        """Call this before `read`. The climatology may be NaN only within the truth's `mask`."""
        if absent := [level for level in levels if not shared_levels(self._data, name, [level])]:
            names = ", ".join(str(Channel(name, level)) for level in absent)
            raise WeatherZooError(
                f"The climatology lacks {names}. Score the rest with --variables and --levels."
            )
        frames = self._frames[name, *levels] = frames_of(self._data, name, levels)
        if holes := (mask_of(frames) & ~mask).sum():
            raise WeatherZooError(
                f"The climatology of {Channel(name)} has {holes:,} NaN values where the truth has "
                "none. Make it from the same data as the truth."
            )
        if len(lacking := pd.DatetimeIndex(np.setdiff1d(self._dates(valid), frames.times))):
            day = f" on day {lacking[0].day_of_year} of the year" if self._daily else ""
            raise WeatherZooError(
                f"The climatology has nothing for {lacking[0]:%H:%M}{day}, when the forecast is "
                "valid. Make it from data at the same hours."
            )

    def read(self, name: str, levels: Sequence[float | None], valid: np.ndarray) -> np.ndarray:
        return self._frames[name, *levels].read(self._dates(valid))

    def _dates(self, valid: np.ndarray) -> np.ndarray:
        times = pd.DatetimeIndex(valid)
        hours = self._daily * 24 * (times.day_of_year - 1) + self._hourly * times.hour
        return NEW_YEAR + hours.to_numpy() * HOUR
