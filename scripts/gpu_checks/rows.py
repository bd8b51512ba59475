"""What all the checks share."""

from collections.abc import Callable
from typing import NamedTuple

import torch

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")


class Outcome(NamedTuple):
    result: str  # passed, FAILED, measured, skipped, out of memory or out of time
    note: str = ""
    milliseconds: float | None = None
    peak_gb: float | None = None


class Check(NamedTuple):
    name: str
    run: Callable[[], Outcome]
    needs: tuple[str, ...] = ()  # the modules without which it is skipped


def verdict(passed: bool, note: str = "") -> Outcome:
    return Outcome("passed" if passed else "FAILED", note)


def within(error: float, limit: float, note: str = "") -> Outcome:
    """An error that is NaN fails too."""
    return verdict(error <= limit, f"error {error:.1e} (limit {limit:.0e}) {note}".strip())


def attention_kernels(work: Callable[[], object]) -> str:
    """Do the work, and name the kernels of `scaled_dot_product_attention` that it ran."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        work()
    names = {event.name for event in profile.events() if "::_scaled_dot_product" in event.name}
    kinds = [kind for kind in ("cudnn", "efficient", "flash", "math") if kind in " ".join(names)]
    return f"kernel {' + '.join(kinds)}" if kinds else ""
