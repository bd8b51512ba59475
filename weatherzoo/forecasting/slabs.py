"""From a batch's states to the arrays that are written, one variable at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from weatherzoo.domain.selection import Selection
from weatherzoo.domain.task import Channel
from weatherzoo.domain.variables import DEVIATION
from weatherzoo.forecasting.starts import ForecastBatch
from weatherzoo.forecasting.stepping import Step, channel_index


class Slab(NamedTuple):
    """One variable of one batch at one lead, as it is written: `array[place] = values`."""

    name: str
    place: tuple  # the initial times, the lead and, in an ensemble, the members
    values: np.ndarray

    def without_lead(self) -> "Slab":
        return self._replace(place=(self.place[0], *self.place[2:]))


class Slicer:
    """Cuts out the selection on the device, so that only what is written is copied from there."""

    def __init__(
        self, channels: list[Channel], selection: Selection, ensemble: bool, device: torch.device
    ) -> None:
        self.selection, self.ensemble = selection, ensemble
        self.channels = channel_index(channels, selection.channels, device)
        self.columns: slice | Tensor = (
            selection.columns
            if isinstance(selection.columns, slice)
            else torch.from_numpy(selection.columns).to(device)
        )

    def __call__(self, step: Step, batch: ForecastBatch, position: int) -> Iterator[Slab]:
        """`position` is the lead's place among those that are written."""
        place = (batch.time_span, position, batch.member_span)[: 2 + self.ensemble]
        forecasts = (len(batch.times), len(batch.numbers))[: 1 + self.ensemble]
        for suffix, state in (("", step.state), (DEVIATION, step.deviation)):
            if state is not None:
                for name, values in self._fields(state):
                    yield Slab(name + suffix, place, values.reshape(*forecasts, *values.shape[1:]))

    def _fields(self, state: Tensor) -> Iterator[tuple[str, np.ndarray]]:
        chosen = self.selection
        box = state[:, :, chosen.rows][:, self.channels][..., self.columns].cpu().numpy()
        maps = dict(zip(chosen.channels, box.swapaxes(0, 1), strict=True))
        absent = np.broadcast_to(np.float32(np.nan), box[:, 0].shape)
        for name in chosen.variables:
            if name in chosen.upper:
                levels = [maps.get(Channel(name, level), absent) for level in chosen.levels]
                yield name, np.stack(levels, 1)
            else:
                yield name, maps[Channel(name)]
