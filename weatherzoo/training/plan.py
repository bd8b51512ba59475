"""All that is settled about a run before any long work."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from weatherzoo.domain.times import HOUR
from weatherzoo.forecaster.card import Card
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.training.config.schema import Config
from weatherzoo.training.dataset.cache import FrameCache
from weatherzoo.training.dataset.samples import Samples
from weatherzoo.training.dataset.statistics import Climate
from weatherzoo.training.dataset.statistics_file import read_statistics
from weatherzoo.training.dataset.symmetry import obstacle_to_mirroring, obstacle_to_turning


@dataclass
class Plan:
    config: Config  # with nothing left to the data or a checkpoint
    card: Card
    data: xr.Dataset  # all that was opened, neither cut nor regridded
    cache: FrameCache
    period: np.ndarray  # the times that training may use as targets
    train: dict[int, Samples]  # by the number of model steps in a sample
    valid: Samples
    parent: TorchForecaster | None  # the model that a new run starts from, until it has started

    @cached_property
    def times(self) -> np.ndarray:
        """Every time that training or validation reads."""
        task = self.card.task
        offsets = np.arange(1 - task.frames, 2) * task.step_hours * HOUR
        return np.unique(np.append(self.train[1].times, self.valid.times)[:, None] + offsets)

    @cached_property
    def turns(self) -> bool:
        return self.config.training.roll and not obstacle_to_turning(self.card)

    @cached_property
    def mirrors(self) -> bool:
        return self.config.training.mirror and not obstacle_to_mirroring(self.card)

    @cached_property
    def climate(self) -> Climate | None:
        """What `data.statistics` holds, if the run needs statistics of its own."""
        path, keeps_parents = self.config.data.statistics, self.parent and not self.config.adapt
        return read_statistics(path, self.card) if path and not keeps_parents else None

    @property
    def checks_first(self) -> bool:
        """Whether every frame is read before the first step."""
        return self.config.training.steps > 0 and not self.config.data.statistics

    @property
    def replay_bytes(self) -> int:
        """In each process: the buffer now, and as it was at the last save."""
        task = self.card.task
        state = 4 * task.frames * len(task.channels) * math.prod(self.card.grid.shape)
        return 2 * self.config.replay.size * state
