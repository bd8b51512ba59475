"""FengWu's replay buffer: the model's latest predictions, on disk, a file each."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from weatherzoo.domain.times import HOUR
from weatherzoo.runtime.files import atomic_output
from weatherzoo.training.dataset.samples import Sample
from weatherzoo.training.plan import Plan


class ReplayBuffer:
    """Entries are numbered as they come, and the buffer is the last `size` of them.

    So their count is all that a save must record, as long as that save's files outlive it.
    """

    def __init__(self, folder: Path, plan: Plan, count: int = 0) -> None:
        self.folder, self.size, self.count = folder, plan.config.replay.size, count
        self.step = plan.card.task.step_hours * HOUR
        self.has_target = set(plan.train[1].times)
        self.mark_saved()

    @property
    def entries(self) -> range:
        return range(max(self.count - self.size, 0), self.count)

    def add(self, samples: Sequence[Sample], states: Tensor) -> None:
        """Keep the frames that `samples` led to, if the training period goes on after them."""
        if not self.size:
            return
        for sample, state in zip(samples, states, strict=True):
            time = sample.time + self.step
            if time not in self.has_target:
                continue
            if self.count - self.size >= self.saved:
                self._file(self.count - self.size).unlink()
            member = None if sample.member is None else int(sample.member)
            about = {"sample": json.dumps([str(time), member, sample.shift])}
            about |= {"mirrored": "yes"} if sample.mirrored else {}
            with atomic_output(self._file(self.count)) as draft:
                save_file({"state": state.cpu().contiguous()}, draft, about)
            self.count += 1

    def draw(self, count: int, random: np.random.Generator) -> tuple[list[Sample], Tensor]:
        samples, states = [], []
        for entry in random.choice(self.entries, count, replace=count > len(self.entries)):
            with safe_open(self._file(entry), "pt") as file:
                about = file.metadata()
                states.append(file.get_tensor("state"))
            time, member, shift = json.loads(about["sample"])
            mirrored = "mirrored" in about
            samples.append(Sample(np.datetime64(time, "ns"), member, shift, mirrored=mirrored))
        return samples, torch.stack(states)

    def mark_saved(self) -> None:
        """The present count is on disk, so no other entries can be needed again."""
        self.saved = self.count
        for file in self.folder.glob("entry-*.safetensors"):
            if int(file.stem.removeprefix("entry-")) not in self.entries:
                file.unlink()

    def _file(self, entry: int) -> Path:
        return self.folder / f"entry-{entry}.safetensors"
