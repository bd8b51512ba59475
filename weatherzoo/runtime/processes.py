"""Connect the processes that `torchrun` started, and let them share work."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from importlib import import_module
from time import monotonic, sleep
from typing import Any, NamedTuple, TypeVar
from uuid import uuid4

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.runtime.devices import check_device, choose_device, matrix_products
from weatherzoo.runtime.output import digest

# How long to wait for a process that reads by itself. One may read much more slowly than another.
PATIENCE = timedelta(days=2)

Value = TypeVar("Value")


@dataclass(frozen=True)
class Processes:
    """This process's device and rank, and the operations that all the processes do together.

    Every process must call those operations, in the same order. With one process they are trivial.
    """

    device: torch.device
    rank: int = 0
    count: int = 1
    _wrappers: list[nn.Module] = field(default_factory=list, compare=False, repr=False)

    @property
    def first(self) -> bool:
        return self.rank == 0

    def share(self, total: int) -> range:
        """Return the indices of this process's part of `total` items. The parts do not overlap."""
        return range(total * self.rank // self.count, total * (self.rank + 1) // self.count)

    def sum(self, values: ArrayLike) -> np.ndarray:
        """Add up an array over all the processes, in float64."""
        total = np.array(values, dtype=np.float64)
        if self.count > 1:
            distributed.all_reduce(torch.from_numpy(total))
        return total

    def gather(self, number: int) -> list[int]:
        """Return every process's `number`, in the order of their ranks."""
        return self.sum(number * (np.arange(self.count) == self.rank)).astype(int).tolist()

    def collect(self, value: Value) -> list[Value]:
        """Return every process's `value`, which may be any picklable object, in order of rank."""
        values = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value)
        return values

    def agree(self, value: object) -> bool:
        """Tell whether all the processes hold the same value."""
        return len(set(self.gather(int(digest(value)[:12], 16)))) == 1

    @contextmanager
    def together(self) -> Iterator[None]:
        """Wait for all processes after a block. If one raises a `WeatherZooError` in it, all do."""
        try:
            yield
        except WeatherZooError:
            self.sum(1)
            raise
        if self.sum(0):
            raise WeatherZooError("Stopping, since another process has. Its message says why.")

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Let each process work by itself in the block, and wait up to `PATIENCE` at its end.

        That wait has a process group of its own, so a hung training step still times out soon.
        """
        if self.count == 1:
            yield
            return
        patient = distributed.new_group(backend="gloo", timeout=PATIENCE)
        try:
            yield
            distributed.all_reduce(torch.zeros(1), group=patient)
            self.sum(0)  # until none is using the group
        finally:
            distributed.destroy_process_group(patient)
            del patient  # otherwise a traceback would keep its threads alive

    def wait(self) -> None:
        """Return once all processes have come this far."""
        if self.count > 1:
            distributed.barrier()

    def parallel(self, module: nn.Module, skips_weights: bool = False) -> nn.Module:
        """Wrap a module so that its gradients are averaged over the processes.

        `skips_weights` says that a forward pass may leave some trainable weights unused.
        """
        if self.count == 1:
            return module
        # After its first step, DDP regroups the gradients into new buckets. With three or more
        # processes that changes the order of the additions, so a resumed run would differ from a
        # whole one in the last bit. DDP does not regroup while it looks for unused parameters.
        fixed_order = self.device.type == "cpu" and self.count > 2
        shared = DistributedDataParallel(
            module, find_unused_parameters=fixed_order or skips_weights
        )
        # Our buffers are constants, so sending them once is enough. The argument for this was
        # renamed after torch 2.11, but the attribute works in every version.
        shared.broadcast_buffers = False
        self._wrappers.append(shared)
        return shared


@contextmanager
def join_processes(
    device_name: str | torch.device, precision: str, timeout: timedelta | None = None
) -> Iterator[Processes]:
    """Choose this process's device and connect to the other processes, for the block.

    With the precision `tf32`, that also holds for backward passes in the block. `timeout` is how
    long one process waits for another. PyTorch's default is 10 to 30 minutes.
    """
    count = process_count()
    with matrix_products(precision):
        if count == 1:
            yield Processes(choose_device(device_name, precision))
            return
        kind = check_device(device_name).type
        if kind == "mps":
            raise WeatherZooError("Several processes need --device cuda or --device cpu.")
        rank, local_rank = read_place(count, on_gpu=kind == "cuda")
        if rank:
            logging.getLogger("weatherzoo").setLevel(logging.ERROR)
        device = choose_device(_own_gpu(local_rank) if kind == "cuda" else kind, precision)
        with _process_group(kind, timeout) as wrappers:
            yield Processes(device, rank, count, wrappers)


@contextmanager
def _process_group(kind: str, timeout: timedelta | None) -> Iterator[list[nn.Module]]:
    """Connect the processes, and at the end stop the threads that carried their messages.

    Those threads need Python's lock (the GIL) to free a tensor. If they outlive the run, they can
    crash an interpreter that is exiting, or deadlock with a DDP wrapper that waits for them while
    it holds the lock. They stop safely only if the last reference to the group is our own.
    """
    # This module would keep the group for ever, as a default argument, if DDP imported it later.
    import_module("torch.distributed.nn")
    try:
        backend = "cpu:gloo,cuda:nccl" if kind == "cuda" else "gloo"
        waiting: dict[str, Any] = {} if timeout is None else {"timeout": timeout}
        store, rank, count = next(distributed.rendezvous("env://", **waiting))
        store = _fresh_keys(store, rank, count, timeout or distributed.default_pg_timeout)
        distributed.init_process_group(
            backend, store=store, rank=rank, world_size=count, timeout=timeout
        )
    except distributed.DistError as error:
        raise WeatherZooError(
            f"The processes could not meet at MASTER_ADDR and MASTER_PORT: {error}"
        ) from None
    wrappers: list[nn.Module] = []
    try:
        yield wrappers
    finally:
        for wrapper in wrappers:  # a traceback may keep them alive, so empty them
            vars(wrapper).clear()
        distributed.destroy_process_group()


def _fresh_keys(
    store: distributed.Store, rank: int, count: int, timeout: timedelta
) -> distributed.Store:
    """Agree with the other processes on a part of the store that no earlier attempt has used.

    `torchrun` keeps its store when it restarts the workers, so a new worker could read the address
    of a dead one there. To prevent that, each process asks under a random name, and the first
    process answers with its own random name, which becomes the prefix of all further keys.
    """
    store.set_timeout(timeout)
    name = uuid4().hex
    if rank:
        store.set(f"weatherzoo/question/{rank}", name)
        fresh = distributed.PrefixStore(store.get(f"weatherzoo/answer/{name}").decode(), store)
        fresh.add("joined", 1)
        return fresh
    fresh, deadline = distributed.PrefixStore(name, store), monotonic() + timeout.total_seconds()
    while fresh.add("joined", 0) < count - 1:
        if monotonic() > deadline:
            raise distributed.DistStoreError(f"not all {count} of them started in time")
        for other in range(1, count):  # a question may be a dead worker's, so look again
            asking = store.get(f"weatherzoo/question/{other}").decode()
            store.set(f"weatherzoo/answer/{asking}", name)
        sleep(0.01)
    return fresh


def _own_gpu(local_rank: int) -> torch.device:
    """Make the GPU with this process's local rank the current one, and return it."""
    if local_rank >= (present := torch.cuda.device_count()):
        raise WeatherZooError(f"This node has {present} GPUs. Start one process for each.")
    torch.cuda.set_device(local_rank)
    return torch.device("cuda", local_rank)


_REMEDY = "Start several processes with torchrun, or unset WORLD_SIZE to run one"


class Place(NamedTuple):
    rank: int  # among the processes of all nodes
    local_rank: int  # among those of this node


def process_count() -> int:
    """Return the number of processes, from `WORLD_SIZE`, without connecting to them."""
    text = os.environ.get("WORLD_SIZE", "").strip() or "1"
    if not (text.isdecimal() and int(text)):
        raise WeatherZooError(f"WORLD_SIZE is '{text}', and not a number from 1 up. {_REMEDY}.")
    return int(text)


def read_place(count: int, on_gpu: bool) -> Place:
    """Read this process's ranks from the environment, or refuse one that is incomplete."""
    problems = [] if os.environ.get("MASTER_ADDR") else ["MASTER_ADDR is not set"]

    def number(name: str, limit: int) -> int:
        text = os.environ.get(name, "").strip()
        if text.isdecimal() and int(text) < limit:
            return int(text)
        fault = f"'{text}', and not a number below {limit}" if text else "not set"
        problems.append(f"{name} is {fault}")
        return 0

    number("MASTER_PORT", 2**16)
    place = Place(number("RANK", count), number("LOCAL_RANK", count) if on_gpu else 0)
    refuse(f"WORLD_SIZE is {count}, but the processes cannot meet. {_REMEDY}", problems)
    return place
