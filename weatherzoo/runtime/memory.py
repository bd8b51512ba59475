"""How much memory a process may have."""

import os
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

_MEMBERSHIP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def memory_of(device: "torch.device | None" = None) -> int:
    """All the bytes on a GPU; otherwise this machine's, or its container's or job's limit."""
    if device is not None and device.type == "cuda":
        import torch

        return torch.cuda.get_device_properties(device).total_memory
    if not hasattr(os, "sysconf"):  # Windows does not say, so assume a workstation
        return 2**35
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_group_limits()])


def _group_limits() -> list[int]:
    """Docker and Slurm limit memory through this process's control group, or one above it."""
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
