"""From a batch's states to the arrays of a forecast, one variable at a time."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from weatherzoo.domain.task import Channel
from weatherzoo.domain.variables import DEVIATION
from weatherzoo.forecasting.batches import ForecastBatch
from weatherzoo.forecasting.plan import RolloutPlan
from weatherzoo.forecasting.stepping import Step, channel_index
from weatherzoo.runtime.storage import Arrays


class Writer:
    """Cuts out the selection on the device, so that only what is written is copied from there."""

    def __init__(self, plan: RolloutPlan) -> None:
        self.selection, device = plan.selection, plan.models.first.device
        self.is_ensemble = plan.members.numbers is not None
        self.channels = channel_index(plan.task.channels, plan.selection.channels, device)
        columns = plan.selection.columns
        self.columns = (
            columns if isinstance(columns, slice) else torch.from_numpy(columns).to(device)
        )
        self.times = self.leads = 0  # how far along each axis it has come

    def write(self, arrays: Arrays, step: Step, batch: ForecastBatch, position: int) -> None:
        """`position` is the step's place along the arrays' axis of leads."""
        place = (batch.time_span, position, batch.member_span)[: 2 + self.is_ensemble]
        forecasts = (len(batch.times), len(batch.numbers))[: 1 + self.is_ensemble]
        for suffix, state in (("", step.state), (DEVIATION, step.deviation)):
            for name, values in () if state is None else self._fields(state):
                arrays[name + suffix][place] = values.reshape(*forecasts, *values.shape[1:])
        self.times, self.leads = batch.time_span.stop, max(self.leads, position + 1)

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
