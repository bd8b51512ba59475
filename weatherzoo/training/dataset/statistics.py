"""Means and standard deviations of the training period, in one pass and in float64."""

import logging

import numpy as np

from weatherzoo.domain.task import Task
from weatherzoo.domain.times import HOUR
from weatherzoo.forecaster.torch_forecaster import Statistics
from weatherzoo.runtime.processes import Processes
from weatherzoo.runtime.progress import progress_bar
from weatherzoo.training.dataset.cache import FrameCache

log = logging.getLogger(__name__)


def measure_statistics(
    cache: FrameCache, times: np.ndarray, task: Task, processes: Processes, maps: bool = False
) -> tuple[Statistics, np.ndarray | None]:
    """With `maps`, also the mean at each point. Each process reads a share of the times."""
    step = task.step_hours * HOUR
    # In this order frames one step apart are neighbours, so only one has to be remembered.
    times = times[np.argsort((times - times[0]) % step, kind="stable")]
    follows = np.append(False, np.diff(times) == step)
    share = processes.share(len(times))
    indices = range(max(share.start - 1, 0), share.stop)

    # Sums of squares keep their digits when they are taken about a value near the mean.
    centre = cache.read(times[:1], cache.members[0])[0].mean((1, 2), dtype=np.float64)
    states, changes = sums = np.zeros((2, 3, len(centre)))
    total = np.zeros((len(centre), *cache.frames.grid.shape)) if maps else None
    with progress_bar(processes.first) as bar:
        reading = bar.add_task("Statistics", total=len(indices) * len(cache.members))
        for member in cache.members:
            previous = np.empty(0)
            for index, frame in zip(indices, cache.stream(times[indices], member), strict=True):
                if index in share:
                    states += _moments(frame - centre[:, None, None])
                    if total is not None:
                        total += frame
                    if follows[index]:
                        changes += _moments(np.subtract(frame, previous, dtype=np.float64))
                previous = frame
                bar.advance(reading)

    states, changes = processes.sum(sums)
    mean, std, change_std = centre + states[1] / states[0], _std(states), _std(changes)
    rounding = np.finfo(np.float32).eps * np.abs(mean)
    if (constant := std <= rounding).any():
        names = ", ".join(str(task.channels[index]) for index in np.flatnonzero(constant))
        log.warning("These are constant over the training period: %s.", names)
    std = np.where(constant, 1, std)
    statistics = Statistics(mean, std, np.where(change_std <= rounding, std, change_std))
    count = len(times) * len(cache.members)
    return statistics, None if total is None else processes.sum(total) / count


def _moments(values: np.ndarray) -> np.ndarray:
    """Count, sum and sum of squares, by channel."""
    values = values.reshape(len(values), -1)
    count = np.full(len(values), values.shape[1])
    return np.stack([count, values.sum(1), np.einsum("cx,cx->c", values, values)])


def _std(moments: np.ndarray) -> np.ndarray:
    _, mean, square = moments / np.maximum(moments[0], 1)
    return np.sqrt(np.maximum(square - mean**2, 0))
