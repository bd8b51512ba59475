"""In inference on a CPU, give each thread a piece of its own.

Otherwise all threads share each operator, and wait for the slowest at its end and for Python
before the next.
"""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from weatherzoo.layers.tuning.hooks import is_tunable

MAX_WORKERS = 4  # each holds a piece in memory; with more threads, each worker gets several
LEAST_VALUES = 2**18  # on a smaller grid, the workers would mostly wait for Python's lock

Piece = TypeVar("Piece")
Result = TypeVar("Result")

# The first `set_num_threads` also fixes how MKL divides a product, which may change the rounding.
# `_pool` must call that function, and must change nothing in the middle of a run.
torch.set_num_threads(torch.get_num_threads())


def count_workers(layer: nn.Module, x: Tensor, rows: int) -> int:
    """How many pieces of the `rows` rows of `x` should pass through `layer` at the same time."""
    if torch.compiler.is_compiling() or torch.is_grad_enabled() or x.device.type != "cpu":
        return 1
    workers = math.gcd(torch.get_num_threads(), MAX_WORKERS)
    divides_evenly = rows % workers == 0 or rows >= 8 * workers
    if x.numel() < LEAST_VALUES or not divides_evenly or _must_stay_on_this_thread(x):
        return 1
    # A user's module may draw random numbers or keep state, and then the order matters.
    is_known = all(map(is_tunable, layer.modules()))
    return workers if is_known and torch.backends.openmp.is_available() else 1


def share_out(work: Callable[[Piece], Result], pieces: list[Piece], workers: int) -> list[Result]:
    """Do the work on each piece, without gradients and under the caller's autocast."""
    if workers == 1:
        return list(map(work, pieces))
    is_inference = torch.is_inference_mode_enabled()
    dtype, is_autocast = torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu")

    def run(piece: Piece) -> Result:
        with (
            torch.inference_mode(is_inference),
            torch.no_grad(),
            torch.autocast("cpu", dtype, is_autocast),
        ):
            return work(piece)

    return list(_pool(workers, torch.get_num_threads(), os.getpid()).map(run, pieces))


def _must_stay_on_this_thread(x: Tensor) -> bool:
    """Tell whether a profiler, tracer, `vmap` or torch mode is on. Each sees only its thread."""
    return (
        torch.overrides.has_torch_function((x,))
        or is_in_torch_dispatch_mode()
        or torch.jit.is_tracing()
        or torch.autograd._profiler_enabled()
        or torch._C._are_functorch_transforms_active()
    )


@cache
def _pool(workers: int, threads: int, process: int) -> ThreadPoolExecutor:
    """Return this process's pool of worker threads.

    `process` is in the cache's key, because a forked process has none of these threads.
    """
    all_started = Barrier(workers)

    def take_share(_: int) -> None:
        torch.get_num_threads()  # a thread's first call would reset its count to the default
        torch.set_num_threads(threads // workers)
        all_started.wait()

    pool = ThreadPoolExecutor(workers, "grid-piece")
    list(pool.map(take_share, range(workers)))
    torch.set_num_threads(threads)  # the workers also changed the default for new threads
    return pool
