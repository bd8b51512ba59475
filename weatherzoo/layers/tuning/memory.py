"""The C allocator's settings for training on a CPU."""

import ctypes
import platform


def keep_freed_memory() -> None:
    """Stop glibc from handing activations back after each step, only to fault them in again.

    This holds for the whole process, so only the training loop asks for it.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
