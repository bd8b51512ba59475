"""The device that the checks run on, and what their rows share."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import torch

from weatherzoo.checkup.isolation import Check
from weatherzoo.checkup.report import Row
from weatherzoo.runtime.devices import automatic_device

DEVICE, _ = automatic_device()
ON_GPU = DEVICE.type == "cuda"


def needing(check: Check, *modules: str) -> Check:
    """Return the check or, if any of these modules is not installed, one that is skipped."""
    if missing := [module for module in modules if find_spec(module) is None]:
        return check._replace(run=partial(Row, "skipped", f"needs {', '.join(missing)}"))
    return check


def attention_kernels(work: Callable[[], object]) -> str:
    """Do the work, and name the kernels of `scaled_dot_product_attention` that it ran."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        work()
    names = {event.name for event in profile.events() if "::_scaled_dot_product" in event.name}
    kinds = [kind for kind in ("cudnn", "efficient", "flash", "math") if kind in " ".join(names)]
    return f"kernel {' + '.join(kinds)}" if kinds else ""
