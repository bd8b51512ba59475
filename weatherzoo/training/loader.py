"""Batches for training and validation, read and copied to the device ahead of their use.

The readers are threads, not a `DataLoader`'s processes: netCDF handles and Zarr's event loop do
not survive a fork, and threads share one frame cache.
"""

import math
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from functools import partial

import torch
from torch import Tensor

from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.runtime.devices import can_pin
from weatherzoo.runtime.memory import memory_of
from weatherzoo.runtime.processes import process_count
from weatherzoo.runtime.reading import READERS, Waiting, map_ahead
from weatherzoo.runtime.transfer import Uploader, threads_on
from weatherzoo.training.config.schema import TrainingConfig
from weatherzoo.training.dataset.samples import Batch, Sample, make_batch, read_frames
from weatherzoo.training.plan import Plan
from weatherzoo.training.schedule import Draw, TrainingSchedule
from weatherzoo.training.state.replay import ReplayBuffer

AHEAD_SHARE = 1 / 16  # of a node's memory, for the frames that one process reads ahead


def samples_in_a_pass(training: TrainingConfig, processes: int) -> int:
    """Return the most samples that one process puts through the network at once."""
    share = math.ceil(training.batch_size / processes)
    return min(training.micro_batch or share, share)


def pass_bytes(plan: Plan, samples: int, steps: int, pinned: bool) -> int:
    """Return the host memory that holds a pass's frames, for samples of `steps` targets.

    PyTorch rounds each block of pinned memory up to a power of two.
    """
    size = samples * (plan.card.task.frames + steps) * plan.cache.frame_bytes
    return 1 << (size - 1).bit_length() if pinned else size


def count_workers(plan: Plan, pinned: bool = False) -> int:
    """Choose how many threads read ahead, each of which holds the frames of one pass.

    One thread can keep up if all the frames are in the cache.
    """
    cache, config = plan.cache, plan.config
    if config.data.workers is not None:
        return config.data.workers
    if cache.capacity >= len(cache.times) * len(cache.members):
        return 1
    samples = samples_in_a_pass(config.training, process_count())
    size = pass_bytes(plan, samples, max(plan.train), pinned)
    return max(1, min(READERS, int(AHEAD_SHARE * memory_of()) // size))


def read_ahead_bytes(plan: Plan, samples: int, pinned: bool) -> int:
    """Return the most host memory that the passes of training and validation hold together."""
    # Beside those of the readers, one pass is in use and one may be on its way to the device.
    passes = count_workers(plan, pinned) + (2 if pinned else 1)
    sizes = {pass_bytes(plan, samples, steps, pinned) for steps in plan.train}
    # Pinned blocks are kept for reuse, so those of every size add up. Training's passes wait
    # while validation reads its own.
    training = sum(sizes) if pinned else max(sizes)
    return passes * (training + pass_bytes(plan, samples, 1, pinned))


def read_ahead(
    plan: Plan, passes: Iterable[list[Sample]], device: torch.device
) -> Generator[Tensor, None, None]:
    """Yield each pass's frames on the device, in order, while threads read the next ones.

    A pass is one micro-batch. At most one pass waits on the device.
    """
    upload = Uploader(device)
    read = partial(read_frames, plan.cache, pin=upload.overlaps)
    workers = count_workers(plan, upload.overlaps)
    readers = threads_on(device, max(workers, 1), "weatherzoo-reader")
    with closing(map_ahead(read, passes, readers, workers)) as on_host:
        sender = threads_on(device, 1, "weatherzoo-sender")
        yield from map_ahead(upload, on_host, sender, int(upload.overlaps))


class Loader:
    """Supplies the training batches of consecutive steps, from the step `start` on.

    Call `keep` with the predictions of each pass before taking the next.
    """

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
            samples
            for step in steps
            if not schedule.replays(step)
            for samples in schedule.passes(step)
        )
        self._frames = read_ahead(schedule.plan, real, forecaster.device)
        workers = count_workers(schedule.plan, can_pin(forecaster.device))
        self.waiting = Waiting(
            "data",
            f"Raise data.workers (now {workers}) if there are idle cores, or "
            "data.cache_gb. Zarr that is chunked one time deep is fastest.",
        )
        self._replays = self._start_replays(steps if replay.size else range(0))
        self._replayed = next(self._replays, None)

    def passes(self, step: int) -> Iterator[tuple[list[Sample], Batch, bool]]:
        """Yield each micro-batch of a step: its samples, its batch, and whether it is the last."""
        schedule, passes = self.schedule, self.schedule.passes(step)
        places = iter(schedule.processes.share(schedule.config.training.batch_size))
        for number, samples in enumerate(passes, 1):
            with self.waiting:
                replayed = self._replayed and self._replayed.result()
                samples, frames, state = replayed or (samples, next(self._frames), None)
            del replayed
            batch = make_batch(self.forecaster, samples, frames, state)
            del frames  # a whole copy, which need not last through the pass
            draws = (schedule.random(Draw.NOISE, step, next(places)) for _ in samples)
            noise = schedule.noise(self.forecaster, samples[0].steps, draws)
            weights = schedule.replay_weights(samples, self.forecaster.device)
            yield samples, batch._replace(noise=noise, weights=weights), number == len(passes)

    def keep(self, samples: list[Sample], states: Tensor) -> None:
        """Offer a pass's predictions to the replay buffer, and start to read what follows.

        The next pass may draw these very predictions, so its reading cannot start any sooner.
        """
        self.replay.add(samples, states)
        self._replayed = next(self._replays, None)

    def close(self) -> None:
        self._frames.close()
        self._replays.close()

    def _start_replays(
        self, steps: range
    ) -> Generator[Future[tuple[list[Sample], Tensor, Tensor | None]] | None, None, None]:
        """Start to read each pass that replays predictions, as it is asked for.

        Yields a future of the pass's samples, frames and replayed state, or None for a pass on real
        data.
        """
        schedule, upload = self.schedule, Uploader(self.forecaster.device)
        read = partial(read_frames, schedule.plan.cache, pin=upload.overlaps)

        def fetch(
            samples: list[Sample], entries: list[int]
        ) -> tuple[list[Sample], Tensor, Tensor | None]:
            if not entries:  # every prediction so far lay at the end of the period
                return samples, upload(read(samples)), None
            samples, state = self.replay.read(entries)
            return samples, upload(read(samples, inputs=False)), upload(state)

        with threads_on(upload.device, 1, "weatherzoo-replay") as pool:
            for step in steps:
                random = schedule.random(Draw.REPLAY, step, schedule.processes.rank)
                for samples in schedule.passes(step):
                    if schedule.replays(step):
                        yield pool.submit(fetch, samples, self.replay.draw(len(samples), random))
                    else:
                        yield None
