"""The initial times and members of a rollout, and the states that it takes from the data."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from weatherzoo.data.frames import Frames
from weatherzoo.data.plausibility import check_range
from weatherzoo.domain.times import HOUR, Time, epoch_seconds, format_time, parse_when
from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.torch_forecaster import Forecaster
from weatherzoo.forecasting.perlin import perturbation

log = logging.getLogger(__name__)

MAX_MEMBERS = 1000
BATCH_CELLS = 2**17  # small grids share a call, up to about two 1° globes
MAX_BATCH = 32

When = Time | Iterable[Time]


def possible_times(frames: Frames, leads: Sequence[int]) -> np.ndarray:
    """The times from which the data holds each of `leads`."""
    times = frames.times
    for lead in leads:
        times = times[np.isin(times + lead * HOUR, frames.times)]
    return times


def initial_times(frames: Frames, init: When | None, leads: Sequence[int]) -> np.ndarray:
    """The times in `init`, or else the last possible one. The data must hold each of `leads`."""
    offsets = np.array(leads) * HOUR
    if init is None:
        times = possible_times(frames, leads)
        # With no such time, the last one gets the message that says what the data lacks.
        times = (times if len(times) else frames.times)[-1:]
    else:
        whens = [init] if isinstance(init, Time) else list(np.atleast_1d(np.asarray(init, None)))
        if not whens:
            raise WeatherZooError("init holds no time. Leave it out to start from the last one.")
        times = np.unique(np.concatenate([parse_when(when) for when in whens]))
    for needed in np.array_split(times, 1 + len(times) * len(offsets) // 2**22):
        frames.require(np.unique(needed[:, None] + offsets))
    if init is None:
        log.info("Starting from %s, the last time that the data allows.", format_time(times[0]))
    return times


class Batch(NamedTuple):
    """Forecasts that share their calls: each of these members from each of these times."""

    times: slice
    members: slice


class Starts:
    def __init__(
        self,
        frames: Frames,
        model: Forecaster,
        times: np.ndarray,
        members: int | None = None,
        seed: int = 0,
    ) -> None:
        """The ensemble is the data's own, or else `members` perturbed copies of one state."""
        self.frames, self.model, self.times, self.seed = frames, model, times, seed
        self.numbers = None if frames.members is None else np.asarray(frames.members)
        self.perturbed = members is not None
        if members is None:
            return
        if self.numbers is not None:
            raise WeatherZooError(
                f"The data has {len(self.numbers)} members of its own. Leave out --members."
            )
        if not (1 <= members <= MAX_MEMBERS and 0 <= seed < 2**63):
            raise WeatherZooError(
                f"--members must be from 1 to {MAX_MEMBERS} and --seed from 0 to 2⁶³ − 1, "
                f"but they are {members} and {seed}."
            )
        if model.statistics is None:
            log.info("The model has no statistics, so each field's own deviation scales the noise.")
        self.numbers = np.arange(members)

    @property
    def size(self) -> int:
        """The number of forecasts from each initial time."""
        return 1 if self.numbers is None else len(self.numbers)

    def batches(self) -> Iterator[Batch]:
        rows, columns = self.model.grid.shape
        room = min(MAX_BATCH, max(1, BATCH_CELLS // (rows * columns)))
        members = min(room, self.size)
        times = room // members
        for time in range(0, len(self.times), times):
            for member in range(0, self.size, members):
                yield Batch(
                    slice(time, min(time + times, len(self.times))),
                    slice(member, min(member + members, self.size)),
                )

    def times_of(self, batch: Batch) -> np.ndarray:
        """The initial time of each forecast in a batch; the members of one time are adjacent."""
        return self.times[batch.times].repeat(batch.members.stop - batch.members.start)

    def read(self, batch: Batch, lead: int) -> Tensor:
        """The data at a lead, checked, as (batch, channel, latitude, longitude)."""
        times = self.times[batch.times] + lead * HOUR
        if self.numbers is None or self.perturbed:
            count = batch.members.stop - batch.members.start
            states = self.frames.read(times)
            states = states if count == 1 else states.repeat(count, 0)
        else:
            each = [self.frames.read(times, number) for number in self.numbers[batch.members]]
            states = np.stack(each, 1).reshape(-1, *each[0].shape[1:])
        if (statistics := self.model.statistics) is not None:
            check_range(states, self.model.task, statistics.mean, statistics.std)
        return torch.from_numpy(states)

    def initial(self, batch: Batch, lead: int) -> Tensor:
        """An input frame. A member's frames all get the same noise, and member 0 gets none."""
        states = self.read(batch, lead)
        if not self.perturbed:
            return states
        members = np.resize(np.arange(self.size)[batch.members], len(states))
        # Seeds cannot be negative, as times before 1970 are.
        seconds = epoch_seconds(self.times_of(batch)).astype(np.uint64)
        if (statistics := self.model.statistics) is not None:
            scales = torch.as_tensor(statistics.std).expand(len(states), -1)
        else:
            scales = (states if lead == 0 else self.read(batch, 0)).std((2, 3))
        for state, member, second, scale in zip(states, members, seconds, scales, strict=True):
            if member:
                noise = perturbation(state.shape, [self.seed, int(member), int(second)])
                state += torch.from_numpy(noise).mul_(scale[:, None, None])
        return states

    def check(self, leads: Sequence[int]) -> None:
        """Read now what would be read later, so that bad data stops the rollout before it runs."""
        for index, batch in enumerate(self.batches()):
            if not (self.perturbed and batch.members.start):
                for lead in leads:
                    # The first batch's initial frames are read before any call in any case.
                    if index or lead > 0:
                        self.read(batch, lead)
