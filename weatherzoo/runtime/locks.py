"""A lock that a killed run does not keep, also on a cluster's file system that has no locks."""

import errno
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, LeaseCompromise, SoftFileLease, Timeout

log = logging.getLogger(__name__)

# What `flock` answers on Lustre, NFS and others. 524 is the kernel's own ENOTSUPP, from Cray's DVS.
NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, 524)
LEASE_SECONDS = 60.0


@contextmanager
def holding(file: Path, wait: bool = False) -> Iterator[None]:
    """Hold the lock `file`. If a live process has it, `wait`, or raise filelock's `Timeout`.

    The operating system frees the lock of a process that dies. Where it has no locks, a thread
    keeps renewing a lease, which another node may take once it has seen no renewal for a minute.
    """
    lock: BaseFileLock = FileLock(file, fallback_to_soft=False)
    try:
        lock.acquire(timeout=-1 if wait else 0)
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise
        lock = _lease(file.with_name(f"{file.name}.lease"), wait)
    try:
        yield
    finally:
        lock.release()


def _lease(file: Path, wait: bool) -> SoftFileLease:
    """Take a lease in place of a lock, waiting long enough to see if its holder is alive."""
    lease = SoftFileLease(
        file,
        lease_duration=LEASE_SECONDS,
        heartbeat_interval=LEASE_SECONDS / 12,
        on_compromise=_give_way,
    )
    try:
        lease.acquire(timeout=LEASE_SECONDS / 60)  # a dead process of this node is known at once
    except Timeout:
        log.info("Watching %s for %g s, to see whether its run is alive.", file, LEASE_SECONDS)
        lease.acquire(timeout=-1 if wait else 1.25 * LEASE_SECONDS)
    return lease


def _give_way(loss: LeaseCompromise) -> None:
    """Exit at once if another run has taken the lease, as after a long suspension of this one.

    Saving or cleaning up would harm the other run's files.
    """
    if loss.reason == "refresh-failed":
        log.warning("Cannot renew %s, so a second run would not be kept out.", loss.lock_file)
        return
    log.error("Stopping at once, since %s was deleted or taken by another run.", loss.lock_file)
    os._exit(2)
