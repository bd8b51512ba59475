"""Estimate how long a run will take, by timing a few passes of its model on its data."""

import math
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import monotonic

import numpy as np
import torch

from weatherzoo.domain.times import HOUR
from weatherzoo.forecaster.base import Statistics
from weatherzoo.layers.tuning.pieces import keep_freed_memory
from weatherzoo.runtime.processes import Processes
from weatherzoo.training.dataset.samples import Samples
from weatherzoo.training.dataset.statistics import Climate, Sums
from weatherzoo.training.initial_model import build_model
from weatherzoo.training.learner import Learner
from weatherzoo.training.loader import Loader, samples_in_a_pass
from weatherzoo.training.loop import backward, build_objective
from weatherzoo.training.plan import Plan
from weatherzoo.training.schedule import TrainingSchedule
from weatherzoo.training.state.replay import ReplayBuffer
from weatherzoo.training.state.resume import Record
from weatherzoo.training.trainable import choose_trainable
from weatherzoo.training.validation import validate
from weatherzoo.training.validation_schedule import ValidationSchedule

# Each length of sample is timed for this many steps, or until this many seconds have passed.
TIMED_STEPS, TIMED_SECONDS = 6, 5
# Once the timing has taken this long, longer samples are taken to cost in proportion.
PATIENCE_SECONDS = 20
TIMED_FRAMES, TIMED_BYTES = 16, 2**28  # the most that is read to time the pass over the data


@dataclass
class Duration:
    """What remains of a run, in seconds, by part. Its text is the dry run's last paragraph."""

    parts: dict[str, float]
    device: torch.device
    left_out: list[str]  # what was not timed

    def __str__(self) -> str:
        total = format_duration(sum(self.parts.values()))
        lines = [f"Estimated duration on {self.device}, from a few timed steps: {total}"]
        lines += [f"  {name}: {format_duration(time)}" for name, time in self.parts.items()]
        return "\n".join([*lines, f"  not timed: {'; '.join(self.left_out)}"])


def format_duration(seconds: float) -> str:
    """Write a duration in seconds, minutes, hours or days, whichever reads best."""
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.3g} s"


def estimate_duration(plan: Plan, record: Record, device: torch.device, processes: int) -> Duration:
    """Time the first process's work on a throwaway model, and add up the steps that remain."""
    keep_freed_memory()
    training, parts = plan.config.training, {}
    if plan.checks_first and not record.step:
        frames = len(plan.times) * len(plan.cache.members)
        parts[f"reading {frames:,} frames first"] = _time_reading(plan) * frames / processes

    schedule = TrainingSchedule(plan, Processes(device))
    remaining = range(record.step, training.steps)
    steps_by_length = Counter(map(schedule.model_steps, remaining))
    trial = _Trial(plan, record.new_weights, device, processes)
    passes = math.ceil(training.batch_size / processes) / trial.samples
    for length, count in sorted(steps_by_length.items()):
        pass_seconds, update_seconds = trial.time_step(length)
        each = passes * pass_seconds + update_seconds
        chained = f" on {length} chained model steps" if length > 1 else ""
        steps = "1 step" if count == 1 else f"{count:,} steps"
        parts[f"{steps}{chained} at {format_duration(each)} each"] = count * each

    validations = ValidationSchedule(plan)
    samples = sum(validations.samples(step + 1) for step in remaining)
    if plan.config.start_from and not record.step:
        samples += len(plan.valid)
    parts["validation"] = trial.time_validation() * samples / processes

    left_out = ["saving"]
    if processes > 1:
        left_out.append(f"the exchange of gradients among {processes} processes")
    if training.compile:
        left_out.append("compiling" if trial.compiles else "what compiling costs and gains")
    return Duration(parts, device, left_out)


def _time_reading(plan: Plan) -> float:
    """Return the seconds that the pass for the statistics takes over each frame."""
    cache = plan.cache
    count = min(TIMED_FRAMES, TIMED_BYTES // cache.frame_bytes) // len(cache.members)
    sums = Sums(cache, plan.period, plan.card.model.mean_state)
    times = sums.in_reading_order(plan.period)[-max(count, 2) :]  # the first has been read
    began = monotonic()
    for _ in sums.add(times):
        pass
    return (monotonic() - began) / (len(times) * len(cache.members))


def _rough_climate(plan: Plan) -> Climate:
    """Take statistics from the first frame alone, which is enough to keep a model finite."""
    frame = plan.cache.read(plan.period[:1], plan.cache.members[0])[0]
    mean, std = np.nanmean(frame, (1, 2)), np.nanstd(frame, (1, 2))
    std = np.where(std > 0, std, 1)
    return Climate(Statistics(mean, std, std), frame)


class _Trial:
    """The run's model with new weights, trained alone on batches of one pass."""

    def __init__(self, plan: Plan, new: list[str], device: torch.device, processes: int) -> None:
        config = plan.config
        self.samples = samples_in_a_pass(config.training, processes)
        # Compiling for a CPU takes far longer than the rest of a dry run.
        self.compiles = config.training.compile and device.type != "cpu"
        config = config.changed("replay", size=0).changed(
            "training", steps=TIMED_STEPS + 1, batch_size=self.samples, compile=self.compiles
        )
        if "inflation" in config.loss.options:
            config = config.changed("loss", inflation=1.0)
        self.plan, self.processes = replace(plan, config=config), Processes(device)

        model = build_model(plan, _rough_climate(plan))
        model.precision = config.training.precision
        choose_trainable(model.network, config.training, new)
        self.learner = Learner(model.to(device), config, new)
        self.objective, self.loss = build_objective(model, self._schedule(1))
        self._began = monotonic()
        self._timed: tuple[int, float, float] | None = None

    def time_step(self, length: int) -> tuple[float, float]:
        """Return the seconds of a pass with `length` chained steps, and those of an update."""
        is_slow = monotonic() - self._began > PATIENCE_SECONDS and not self.compiles
        if self._timed is None or not is_slow:
            self._timed = (length, *self._take_steps(self._schedule(length)))
        timed_length, pass_seconds, update_seconds = self._timed
        return pass_seconds * length / timed_length, update_seconds

    def time_validation(self) -> float:
        """Return the seconds that the validation of one sample takes."""
        valid = self.plan.valid
        if not len(valid):
            return 0
        # The steps of a rollout all cost the same, so one is enough.
        one_step = Samples(self.plan.cache, self.plan.held_out)
        schedule = TrainingSchedule(replace(self.plan, valid=one_step), self.processes)
        count, seconds = min(len(valid), self.samples), math.inf
        for _ in range(2):  # the first fills the cache, and may compile
            began = monotonic()
            validate(self.learner.averaged(), self.loss, schedule, count)
            seconds = monotonic() - began
            if seconds > TIMED_SECONDS and not self.compiles:
                break
        return seconds / count * valid.steps

    def _schedule(self, length: int) -> TrainingSchedule:
        config = self.plan.config.changed("training", multi_step={0: length})
        return TrainingSchedule(replace(self.plan, config=config), self.processes)

    def _take_steps(self, schedule: TrainingSchedule) -> tuple[float, float]:
        """Return the median seconds of a pass and of an update, after a step to warm up."""
        self._fill_cache(schedule)
        model, timings = self.learner.forecaster, []
        with (
            TemporaryDirectory() as unused,
            closing(ReplayBuffer(Path(unused), schedule.plan, model.device)) as no_replay,
            closing(Loader(schedule, model, no_replay, 0)) as loader,
            torch.enable_grad(),
        ):
            for step in range(TIMED_STEPS + 1):
                began = monotonic()
                backward(self.objective, loader, step)
                self.learner.clip_gradients().item()  # waits for the device
                passed = monotonic()
                self.learner.update(step, learning_rate=0)
                model.mean[0].item()  # likewise
                timings.append((passed - began, monotonic() - passed))
                # A slow first step is hardly slower than the others, unless it compiled.
                counted = timings[1:] if self.compiles else timings
                if sum(map(sum, counted)) > TIMED_SECONDS:
                    break
        pass_seconds, update_seconds = zip(*(timings[1:] or timings), strict=True)
        return median(pass_seconds), median(update_seconds)

    def _fill_cache(self, schedule: TrainingSchedule) -> None:
        """If the run will hold all its frames in memory, read the timed steps' frames now."""
        cache, task = self.plan.cache, self.plan.card.task
        if cache.capacity < len(self.plan.times) * len(cache.members):
            return
        for step in range(TIMED_STEPS + 1):
            for sample in schedule.passes(step)[0]:
                offsets = np.arange(1 - task.frames, sample.steps + 1) * task.step_hours * HOUR
                cache.read(sample.time + offsets, sample.member)
