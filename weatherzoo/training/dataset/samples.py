"""Find the times that make a training sample, and turn their frames into a batch."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from weatherzoo.domain.times import HOUR, epoch_seconds
from weatherzoo.forecaster.symmetry import mirror_context, mirror_states
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.runtime.transfer import host_buffer, send
from weatherzoo.training.dataset.cache import FrameCache, Member


class Sample(NamedTuple):
    """Says where a sample lies in the data, and how it is augmented."""

    time: np.datetime64  # of the newest input frame
    member: Member = None
    shift: int = 0  # columns by which the globe is turned
    steps: int = 1  # targets
    mirrored: bool = False  # north for south
    steps_before: int = 0  # of a replayed sample: the model steps that led to its input


class Batch(NamedTuple):
    """The normalised tensors of a pass. The maps are (batch, frame or step, channel, lat, lon)."""

    state: Tensor
    targets: Tensor
    context: Tensor
    # The masked points, which augmentation has moved: (batch, channel, latitude, longitude).
    gaps: Tensor | None = None
    noise: Tensor | None = None  # for an ensemble: (batch, steps, member, *noise_shape)
    weights: Tensor | None = None  # for replayed samples: (batch,), a factor on each one's loss


class Samples:
    """The samples of `steps` targets that all lie in `period`. None spans a gap in the data."""

    def __init__(self, cache: FrameCache, period: np.ndarray, steps: int = 1) -> None:
        self.members, self.steps, task = cache.members, steps, cache.task
        step = task.step_hours * HOUR
        times = period - step
        whole = np.ones(len(times), dtype=bool)
        for offset in range(1 - task.frames, steps + 1):
            whole &= np.isin(times + offset * step, period if offset > 0 else cache.times)
        self.times = times[whole]

    def __len__(self) -> int:
        return len(self.times) * len(self.members)

    def __getitem__(self, index: int) -> Sample:
        time, member = divmod(index, len(self.members))
        return Sample(self.times[time], self.members[member], steps=self.steps)


def read_frames(
    cache: FrameCache, samples: Sequence[Sample], inputs: bool = True, pin: bool = False
) -> Tensor:
    """Read each sample's input frames and then its targets, in physical units.

    The result is (sample, time, field, latitude, longitude). Without `inputs` it has only the
    targets, unless the task needs forcings at the input times. With `pin` it lies in page-locked
    memory, from which a GPU can copy at full speed.
    """
    task = cache.task
    first = 1 - task.frames if inputs or task.forcing else 1
    offsets = np.arange(first, samples[0].steps + 1) * task.step_hours * HOUR
    shape = (len(samples), len(offsets), *cache.frame_shape)
    frames = host_buffer(shape, pin)
    for sample, out in zip(samples, frames.numpy(), strict=True):
        cache.read(sample.time + offsets, sample.member, out)
    return frames


def make_batch(
    forecaster: TorchForecaster,
    samples: Sequence[Sample],
    frames: Tensor,
    state: Tensor | None = None,
) -> Batch:
    """Normalise and augment what `read_frames` gave, on the device.

    A `state` replaces the input frames.
    """
    task, device, steps = forecaster.task, forecaster.device, samples[0].steps
    frames, forcing = frames.tensor_split([len(task.channels)], 2)
    offsets = np.arange(steps) * task.step_hours * HOUR
    times = epoch_seconds(np.concatenate([sample.time + offsets for sample in samples]))
    # Each step sees the forcings of its own input frames and its target.
    windows = [forcing[:, step : step + task.frames + 1] for step in range(steps)]
    context = forecaster.context(
        send(torch.from_numpy(times), device),
        torch.stack(windows, 1).flatten(0, 1) if task.forcing else None,
    )
    context = context.unflatten(0, (len(samples), steps))
    context = _augment(context, samples, partial(mirror_context, forecaster=forecaster))
    frames = forecaster.normalise(frames)
    frames = _augment(frames, samples, partial(mirror_states, forecaster=forecaster))
    gaps = frames[:, -1].isnan() if task.masked else None
    frames = frames if gaps is None else frames.nan_to_num_(0)
    state = frames[:, :-steps] if state is None else state
    return Batch(state, frames[:, -steps:], context, gaps)


def _augment(maps: Tensor, samples: Sequence[Sample], mirror: Callable[[Tensor], Tensor]) -> Tensor:
    """Mirror and rotate each sample's maps, as its `Sample` says."""
    if not any(sample.shift or sample.mirrored for sample in samples):
        return maps
    pairs = zip(maps, samples, strict=True)
    return torch.stack([(mirror(x) if s.mirrored else x).roll(s.shift, -1) for x, s in pairs])
