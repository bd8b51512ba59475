"""The C allocator, for training on a CPU."""

import ctypes
import platform

IS_GLIBC = platform.libc_ver()[0] == "glibc"


def keep_freed_memory() -> None:
    """Stop glibc from handing activations back after each step, only to fault them in again.

    This holds for the whole process, so only the training loop asks for it.
    """
    if IS_GLIBC:
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)


def return_freed_memory(*_: object) -> None:
    """Hand back the holes that a grid's pieces leave in the heap, where no whole grid fits."""
    if IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
