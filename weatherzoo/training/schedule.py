"""The schedule of a run: each step's samples, learning rate and random numbers.

All depend on the seed and the step alone. So a resumed run needs no record of data order or random
state, and a batch is the same however many processes share it. Steps count from 0 here.
"""

import math
from collections.abc import Iterable
from contextlib import AbstractContextManager
from enum import IntEnum
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.runtime.processes import Processes
from weatherzoo.runtime.transfer import send
from weatherzoo.training.dataset.samples import Sample
from weatherzoo.training.plan import Plan


class Draw(IntEnum):
    """Independent streams of random numbers."""

    ORDER = 0
    ROLL = 1
    DROP_PATH = 2
    REPLAY = 3
    MIRROR = 4
    NOISE = 5
    VALIDATION_NOISE = 6


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed torch's generators. A run on the CPU leaves those of any GPUs alone."""
    (torch.default_generator if device.type == "cpu" else torch).manual_seed(seed)


def private_random_state(device: torch.device) -> AbstractContextManager[None]:
    """Return a context that restores, on exit, every generator that `seed_torch` touches."""
    count = 0 if device.type == "cpu" else torch.get_device_module(device).device_count()
    return torch.random.fork_rng(range(count), device_type=device.type)


class TrainingSchedule:
    """Says what one process of a run does at each step."""

    def __init__(self, plan: Plan, processes: Processes) -> None:
        self.plan, self.config, self.processes = plan, plan.config, processes
        self._order = lru_cache(4)(self._shuffle)

    def random(self, draw: Draw, *position: int) -> np.random.Generator:
        """Return the generator of one stream at a position, such as a step and a sample."""
        key = (int(draw), *position)
        return np.random.default_rng(
            np.random.SeedSequence(self.config.training.seed, spawn_key=key)
        )

    def learning_rate(self, step: int) -> float:
        """Return the step's rate: a linear warm-up, a hold, and a cosine decay to zero."""
        optimizer, steps = self.config.optimizer, self.config.training.steps
        warmup = round(optimizer.warmup * steps)
        if step < warmup:
            return optimizer.learning_rate * (step + 1) / warmup
        hold = max(warmup, round(optimizer.hold * steps))
        angle = math.pi * max(step - hold, 0) / max(steps - hold, 1)
        return optimizer.learning_rate * (1 + math.cos(angle)) / 2

    def model_steps(self, step: int) -> int:
        """Return how many model steps are chained in each sample of this step."""
        training = self.config.training
        begun = [share for share in training.multi_step if step >= round(share * training.steps)]
        return training.multi_step[max(begun)] if begun else 1

    def replays(self, step: int) -> bool:
        """Return whether this step trains on the replay buffer, and not on real data."""
        return self._real_steps(step + 1) == self._real_steps(step)

    def passes(self, step: int) -> list[list[Sample]]:
        """Return this process's samples for a step, in micro-batches."""
        training, grid = self.config.training, self.plan.card.grid
        samples, size = self.plan.train[self.model_steps(step)], training.batch_size
        turns = grid.shape[1] if "roll" in self.plan.symmetries else 1
        shifts = self.random(Draw.ROLL, step).integers(turns, size=size)
        sides = 2 if "mirror" in self.plan.symmetries else 1
        mirrored = self.random(Draw.MIRROR, step).integers(sides, size=size)
        mine = []
        for position in self.processes.share(size):
            epoch, place = divmod(self._real_steps(step) * size + position, len(samples))
            sample = samples[self._order(epoch, len(samples))[place]]
            mine.append(
                sample._replace(shift=int(shifts[position]), mirrored=bool(mirrored[position]))
            )
        return self.split(mine)

    def noise(
        self, forecaster: TorchForecaster, steps: int, draws: Iterable[np.random.Generator]
    ) -> Tensor | None:
        """Draw an ensemble's noise, (sample, step, member, *noise_shape), or None without members.

        `draws` has a generator for each sample.
        """
        members = self.config.loss.ensemble_size
        if not members:
            return None
        shape = (steps, members, *forecaster.noise_shape)
        noise = np.stack([random.standard_normal(shape, np.float32) for random in draws])
        return send(torch.from_numpy(noise), forecaster.device)

    def replay_weights(self, samples: list[Sample], device: torch.device) -> Tensor | None:
        """Return a factor on the loss of each replayed sample, or None for real ones.

        A replayed step is blamed for all the error of the steps before it. At full weight that
        error would drown the real steps, and the model would learn to blur.
        """
        if not any(sample.steps_before for sample in samples):
            return None
        assert self.config.replay.step_power is not None
        places = torch.tensor([sample.steps_before + 1.0 for sample in samples])
        return send(places**-self.config.replay.step_power, device)

    def split(self, samples: list[Sample]) -> list[list[Sample]]:
        """Divide this process's samples into micro-batches."""
        training = self.config.training
        share = math.ceil(training.batch_size / self.processes.count)
        size = min(training.micro_batch or share, share)
        return [samples[start : start + size] for start in range(0, len(samples), size)]

    def _shuffle(self, epoch: int, count: int) -> np.ndarray:
        return self.random(Draw.ORDER, epoch).permutation(count)

    def _real_steps(self, step: int) -> int:
        """Count the steps before this one that trained on real data."""
        replay = self.config.replay
        if not replay.size:
            return step
        share = self.config.training.batch_size // self.processes.count
        filling = max(1, math.ceil(replay.start * replay.size / share))
        return min(step, filling) + max(step - filling, 0) // (replay.ratio + 1)
