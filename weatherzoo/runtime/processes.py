"""The processes of a run: one, or those that `torchrun` started."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.devices import choose_device


@dataclass(frozen=True)
class Processes:
    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def first(self) -> bool:
        return self.rank == 0

    def share(self, total: int) -> range:
        """This process's part of `total` things. Each thing goes to exactly one process."""
        return range(total * self.rank // self.count, total * (self.rank + 1) // self.count)

    def sum(self, values: ArrayLike) -> np.ndarray:
        """The sum over all processes, in float64."""
        total = np.array(values, dtype=np.float64)
        if self.count > 1:
            distributed.all_reduce(torch.from_numpy(total))
        return total

    def gather(self, number: int) -> list[int]:
        """Each process's number."""
        return self.sum(number * (np.arange(self.count) == self.rank)).astype(int).tolist()

    def wait(self) -> None:
        # Not a `sum`: this ends a run, and gloo's threads need the GIL to free a Python array.
        if self.count > 1:
            distributed.barrier()

    def parallel(self, module: nn.Module) -> nn.Module:
        """A module whose gradients are averaged over the processes."""
        if self.count == 1:
            return module
        # After its first step DDP regroups the gradients, which changes the order of a sum of three
        # or more: a resumed run would differ in the last bit. Looking for unused ones prevents it.
        fixed_order = self.device.type == "cpu" and self.count > 2
        return DistributedDataParallel(module, find_unused_parameters=fixed_order)


@contextmanager
def join_processes(device_name: str, precision: str) -> Iterator[Processes]:
    rank, count = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if count == 1:
        yield Processes(choose_device(device_name, precision))
        return
    if rank:
        logging.getLogger("weatherzoo").setLevel(logging.ERROR)
    device = choose_device(device_name, precision)
    if device.type == "mps":
        raise WeatherZooError("Several processes need --device cuda or --device cpu.")
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        if device.index >= (present := torch.cuda.device_count()):
            raise WeatherZooError(f"This node has {present} GPUs. Start one process for each.")
        torch.cuda.set_device(device)
    distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield Processes(device, rank, count)
    finally:
        distributed.destroy_process_group()
