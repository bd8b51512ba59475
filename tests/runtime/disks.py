"""A disk that fills up, and one that has no locks."""

import fcntl
import os
import resource
from contextlib import contextmanager


@contextmanager
def disk_of(size):
    """Writes past `size` bytes of a file fail, as they do on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def without_locks(monkeypatch, number):
    """`flock` fails with this errno, as on some clusters."""

    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", flock)
