"""Batches for training and validation, read ahead of their use.

The readers are threads: netCDF handles and Zarr's event loop do not survive a fork, and threads
share one frame cache.
"""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from torch import Tensor

from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.training.dataset.samples import Batch, Sample, make_batch, read_frames
from weatherzoo.training.plan import Plan
from weatherzoo.training.schedule import Draw, TrainingSchedule
from weatherzoo.training.state.replay import ReplayBuffer


def read_ahead(plan: Plan, passes: Iterable[list[Sample]]) -> Generator[Tensor, None, None]:
    """The frames of each pass, in order."""
    cache, task, workers = plan.cache, plan.card.task, plan.config.data.workers
    if not workers:
        yield from (read_frames(cache, task, samples) for samples in passes)
        return
    with ThreadPoolExecutor(workers, "weatherzoo-reader") as pool:
        waiting: deque[Future[Tensor]] = deque()
        for samples in passes:
            waiting.append(pool.submit(read_frames, cache, task, samples))
            if len(waiting) > workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


class Loader:
    """The training batches of consecutive steps, from `start` on."""

    def __init__(
        self,
        schedule: TrainingSchedule,
        forecaster: TorchForecaster,
        replay: ReplayBuffer,
        start: int,
    ) -> None:
        self.schedule, self.forecaster, self.replay = schedule, forecaster, replay
        steps = range(start, schedule.config.training.steps)
        real = (
            one for step in steps if not schedule.replays(step) for one in schedule.passes(step)
        )
        self._frames = read_ahead(schedule.plan, real)

    def close(self) -> None:
        self._frames.close()

    def passes(self, step: int) -> Iterator[tuple[list[Sample], Batch, bool]]:
        """Each micro-batch, and whether it is the step's last."""
        schedule, cache, task = self.schedule, self.schedule.plan.cache, self.forecaster.task
        passes = schedule.passes(step)
        random = schedule.random(Draw.REPLAY, step, schedule.processes.rank)
        for number, samples in enumerate(passes, 1):
            state = None
            if not schedule.replays(step):
                frames = next(self._frames)
            elif self.replay.entries:
                samples, state = self.replay.draw(len(samples), random)
                frames = read_frames(cache, task, samples, inputs=False)
            else:  # every prediction so far lay at the end of the period
                frames = read_frames(cache, task, samples)
            yield (
                samples,
                make_batch(self.forecaster, samples, frames, state),
                number == len(passes),
            )
