"""Find how much memory a process may have, and refuse a job that needs more."""

import os
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from rich.filesize import decimal

from weatherzoo.errors import WeatherZooError

if TYPE_CHECKING:
    import torch

_MEMBERSHIP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def memory_of(device: "torch.device | None" = None) -> int:
    """Return all the bytes on a GPU or else on this machine, or any lower limit on this process."""
    if device is not None and device.type == "cuda":
        import torch

        return torch.cuda.get_device_properties(device).total_memory
    if not hasattr(os, "sysconf"):  # Windows does not say, so assume a workstation
        return 2**35
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *_group_limits(), *_process_limits()])


def check_memory(size: int, job: str, remedy: str, device: "torch.device | None" = None) -> None:
    """Refuse a job that is known to hold at least `size` bytes at once, if they are not there."""
    available = memory_of(device)
    if size > available:
        place = "the GPU" if device is not None and device.type == "cuda" else "this machine or job"
        raise WeatherZooError(
            f"{job} needs at least {decimal(size)} of memory, but {place} has "
            f"{decimal(available)}. {remedy}"
        )


def reuse_freed_memory() -> None:
    """Prepare for a loop that frees and takes some megabytes at each turn.

    glibc hands freed memory back to the system, only to fault it in again, beyond twice the largest
    block that has been freed so far (see mallopt(3)). So this frees the largest that it heeds.
    """
    bytes(2**25 - 2**13)  # No page of it is touched.


def _process_limits() -> list[int]:
    """List the limits that `ulimit -d` and `ulimit -v` have set, as some schedulers do."""
    import resource  # Windows has none.

    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS))
    return [limit for limit in limits if limit != resource.RLIM_INFINITY]


def _group_limits() -> list[int]:
    """List the limits of this process's control groups, which Docker and Slurm set."""
    files = []
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, name = line.split(":", 2)
        group = PurePosixPath(name.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:  # version 2
                files.append(_GROUPS / folder / "memory.max")
            elif controllers == "memory":  # version 1
                files.append(_GROUPS / "memory" / folder / "memory.limit_in_bytes")
    limits = []
    for file in files:
        with suppress(OSError, ValueError):  # a group with no limit has no file, or says "max"
            limits.append(int(file.read_text()))
    return limits
