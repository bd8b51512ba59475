"""The usual weather at each valid time, read from WeatherBench 2's layout for climatologies."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from weatherzoo.data.channels import provide
from weatherzoo.data.frames import Frames
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Channel, Task
from weatherzoo.domain.times import HOUR
from weatherzoo.domain.variables import accumulation_hours
from weatherzoo.errors import WeatherZooError
from weatherzoo.evaluation.forecasts import PathOrDataset, label_of, open_raw
from weatherzoo.evaluation.lazy_forecast import fields_of
from weatherzoo.evaluation.reference import (
    check_units,
    frames_of,
    mask_of,
    open_on_grid,
)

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
        self._data = provide(open_on_grid([raw], grid, regrid, "climatology", needed), needed)
        self._frames: dict[Task, Frames] = {}

    def require(self, truth: Frames, valid: np.ndarray) -> None:
        """Check that it has what `truth` reads, one variable, at these times. Call this first."""
        channels = truth.task.channels
        name, levels = channels[0].variable, [level for _, level in channels]
        hint = f" For a sum, make it with --variables {Channel(name)}." * bool(
            accumulation_hours(name)
        )
        held = fields_of(self._data).channels
        if absent := [str(one) for one in channels if one not in held]:
            raise WeatherZooError(
                f"The climatology lacks {', '.join(absent)}. "
                f"Score the rest with --variables and --levels.{hint}"
            )
        frames = self._frames[truth.task] = frames_of(self._data, name, levels)
        check_units(name, truth.units[name], frames.units[name], "climatology")
        if holes := (mask_of(frames) & ~mask_of(truth)).sum():
            raise WeatherZooError(
                f"The climatology of {Channel(name)} has {holes:,} NaN values where the truth has "
                "none. Make it from the same data as the truth."
            )
        if len(lacking := pd.DatetimeIndex(np.setdiff1d(self._dates(valid), frames.times))):
            day = f" on day {lacking[0].day_of_year} of the year" if self._daily else ""
            raise WeatherZooError(
                f"The climatology has nothing for {lacking[0]:%H:%M}{day}, when the forecast is "
                f"valid. Make it from data at the same hours.{hint}"
            )

    def read(self, truth: Frames, valid: np.ndarray) -> np.ndarray:
        return self._frames[truth.task].read(self._dates(valid))

    def _dates(self, valid: np.ndarray) -> np.ndarray:
        times = pd.DatetimeIndex(valid)
        hours = self._daily * 24 * (times.day_of_year - 1) + self._hourly * times.hour
        return NEW_YEAR + hours.to_numpy() * HOUR
