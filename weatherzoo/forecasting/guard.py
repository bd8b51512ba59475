"""Stops a forecast that has blown up: to NaN or infinity, or past a variable's physical limits."""

import logging
import math

import numpy as np
import torch
from torch import Tensor

from weatherzoo.data.plausibility import is_possible, to_era5
from weatherzoo.domain.times import format_time
from weatherzoo.domain.units import Unit
from weatherzoo.domain.variables import era5_units
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.base import Forecaster
from weatherzoo.forecasting.batches import ForecastBatch

log = logging.getLogger(__name__)

# From this size on, a CPU finds the extremes ten times faster map by map than along an axis.
LARGE_MAP_CELLS = 2**12


class BlowUpError(WeatherZooError):
    """A model gave NaN, infinity, or a value that no weather has."""


class StateGuard:
    """Checks each state of one batch for NaN, infinity and values past the physical limits."""

    def __init__(self, model: Forecaster, batch: ForecastBatch, allow_unphysical: bool) -> None:
        self._task, self._batch = model.task, batch
        self._allow_unphysical, self._has_warned = allow_unphysical, False
        self._units = [to_era5(channel) for channel in model.task.channels]
        self._gaps = {
            index: torch.from_numpy(np.array(model.mask[channel])).to(model.device)
            for index, channel in enumerate(model.task.channels)
            if channel in model.mask
        }

    def check(self, state: Tensor, lead: int, limits: bool = True) -> None:
        """Raise `BlowUpError` for a state (batch, channel, latitude, longitude) that has blown up.

        Values that are not finite are always refused. The physical limits are checked only with
        `limits`, and with `allow_unphysical` passing them gives one warning in place of an error.
        """
        lows, highs = self._extremes(state)
        if len(faults := np.argwhere(~(np.isfinite(lows) & np.isfinite(highs)))):
            raise BlowUpError(f"{self._describe('non-finite', lead, faults)}.")
        if not limits or self._has_warned:
            return
        lows, highs = np.stack([*map(Unit.convert, self._units, np.stack([lows.T, highs.T], 1))], 2)
        is_sound = np.stack([*map(is_possible, self._task.channels, lows.T, highs.T)], 1)
        if len(faults := np.argwhere(~is_sound)):
            sample, index = faults[0]
            channel = self._task.channels[index]
            low, high = lows[sample, index], highs[sample, index]
            message = (
                f"{self._describe('unphysical', lead, faults)}: {self._task.names[index]} runs "
                f"from {low:.6g} to {high:.6g} {era5_units(channel.variable)}."
            )
            if not self._allow_unphysical:
                raise BlowUpError(f"{message} To go on all the same, pass --allow-unphysical.")
            self._has_warned = True
            log.warning(message)

    def _extremes(self, state: Tensor) -> np.ndarray:
        """Find each map's least and greatest value in one pass: (2, batch, channel).

        Both are NaN if the map has NaN outside its mask.
        """
        maps = state.flatten(2)
        if state.is_cpu and maps.shape[-1] >= LARGE_MAP_CELLS:
            pairs = [end for sample in maps for values in sample for end in values.aminmax()]
            ends = torch.stack(pairs).view(*maps.shape[:2], 2).permute(2, 0, 1)
        else:
            ends = torch.stack(maps.aminmax(dim=2))
        for index, gaps in self._gaps.items():
            ends[0, :, index] = state[:, index].masked_fill(gaps, math.inf).amin((1, 2))
            ends[1, :, index] = state[:, index].masked_fill(gaps, -math.inf).amax((1, 2))
        return ends.cpu().numpy()

    def _describe(self, fault: str, lead: int, faults: np.ndarray) -> str:
        """Say which forecast and channel failed first. `faults` holds (sample, channel) pairs."""
        sample, index = faults[0]
        others = (faults[:, 0] == sample).sum() - 1
        more = f" and {others} more" if others else ""
        return (
            f"The forecast from {format_time(self._batch.each_time[sample])} turned {fault} at a "
            f"lead of {lead} h, in {self._task.names[index]}{more}"
        )
