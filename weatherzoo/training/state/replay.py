"""FengWu's replay buffer: the model's latest predictions, on disk, a file each."""

import json
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from weatherzoo.domain.times import HOUR
from weatherzoo.runtime.files import atomic_output
from weatherzoo.runtime.transfer import download, threads_on
from weatherzoo.training.dataset.samples import Sample
from weatherzoo.training.plan import Plan


class ReplayBuffer:
    """One process's latest `replay.size` predictions, from which later steps start again.

    Entries are numbered as they come, so a save records only their count. The files of the last
    save stay on disk until the next. A thread writes the files, and a later call raises its errors.
    """

    def __init__(self, folder: Path, plan: Plan, device: torch.device, count: int = 0) -> None:
        self.folder, self.size, self.count = folder, plan.config.replay.size, count
        self.step = plan.card.task.step_hours * HOUR
        self.has_target = set(plan.train[1].times)
        self._writer = threads_on(device, 1, "weatherzoo-replay")
        self._writes: dict[int, Future[None]] = {}  # by entry
        self.mark_saved()

    @property
    def entries(self) -> range:
        """The numbers of the entries that are now in the buffer."""
        return range(max(self.count - self.size, 0), self.count)

    def add(self, samples: Sequence[Sample], states: Tensor) -> None:
        """Store the frames that `samples` led to, unless the training period ends with them."""
        if not self.size:
            return
        self.flush()  # so that no more than one pass waits in memory
        for sample, state in zip(samples, states, strict=True):
            time = sample.time + self.step
            if time in self.has_target:
                ahead = sample._replace(time=time, steps_before=sample.steps_before + 1)
                self._writes[self.count] = self._writer.submit(
                    self._write, self.count, ahead, download(state)
                )
                self.count += 1

    def draw(self, count: int, random: np.random.Generator) -> list[int]:
        """Choose `count` entries at random, or none if the buffer is empty."""
        if not self.entries:
            return []
        return random.choice(self.entries, count, replace=count > len(self.entries)).tolist()

    def read(self, entries: Sequence[int]) -> tuple[list[Sample], Tensor]:
        """Return the samples and their normalised frames, (batch, frames, channel, lat, lon)."""
        samples, states = [], []
        for entry in entries:
            if write := self._writes.get(entry):
                write.result()
            with safe_open(self._file(entry), "pt") as file:
                about = file.metadata()
                states.append(file.get_tensor("state"))
            time, member, shift = json.loads(about["sample"])
            sample = Sample(np.datetime64(time, "ns"), member, shift, mirrored="mirrored" in about)
            # Entries from before version 4 of the training folder do not record their lead.
            samples.append(sample._replace(steps_before=int(about.get("steps_before", 1))))
        return samples, torch.stack(states)

    def flush(self) -> None:
        """Wait until every entry is on disk."""
        for write in self._writes.values():
            write.result()
        self._writes = {}

    def close(self) -> None:
        self._writer.shutdown()

    def mark_saved(self) -> None:
        """Note that the run has been saved, and delete the files that resuming no longer needs."""
        self.saved = self.count
        for file in self.folder.glob("entry-*.safetensors"):
            if int(file.stem.removeprefix("entry-")) not in self.entries:
                file.unlink()

    def _write(self, entry: int, sample: Sample, state: Callable[[], Tensor]) -> None:
        if entry - self.size >= self.saved:
            self._file(entry - self.size).unlink()
        member = None if sample.member is None else int(sample.member)
        about = {"sample": json.dumps([str(sample.time), member, sample.shift])}
        about["steps_before"] = str(sample.steps_before)
        if sample.mirrored:
            about["mirrored"] = "yes"
        with atomic_output(self._file(entry)) as draft:
            save_file({"state": state()}, draft, about)

    def _file(self, entry: int) -> Path:
        return self.folder / f"entry-{entry}.safetensors"
