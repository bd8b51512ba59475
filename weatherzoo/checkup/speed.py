"""Measure the time and the peak memory of a forecast step."""

import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch

from weatherzoo.checkup.agreement import SWITCHED_OFF, is_compiling_disabled, unless_fallen_back
from weatherzoo.checkup.report import Row
from weatherzoo.layers.conventions import PUBLISHED_PANGU
from weatherzoo.layers.tuning.compiling import compile_layers
from weatherzoo.models import Fields, Pangu
from weatherzoo.runtime.devices import arithmetic

REPEATS = 3
ENOUGH_SECONDS = 2  # a step that takes this long is timed only once
_PROCESS_STATUS = Path("/proc/self/status")


def timing_grid(device: torch.device) -> tuple[int, int]:
    """Return 0.25° for a CUDA device, and 2° elsewhere, where a full step could take minutes."""
    return (721, 1440) if device.type == "cuda" else (91, 180)


def time_forecast_step(device: torch.device, precision: str, compile: bool = False) -> Row:
    """Time one step of the published Pangu-Weather's network, with random weights."""
    if compile and is_compiling_disabled():
        return SWITCHED_OFF
    fields = Fields(timing_grid(device))
    network = Pangu(fields, built_in_maps=True, conventions=PUBLISHED_PANGU).to(device).eval()
    compilation = compile_layers(network, compile)
    state = torch.randn(1, fields.frames, fields.channels, *fields.grid, device=device)

    def step() -> None:
        with torch.no_grad(), arithmetic(precision, device):
            network(state)

    row = measure(step, device)
    return unless_fallen_back(row, compilation) if compilation else row


def measure(step: Callable[[], object], device: torch.device) -> Row:
    """Return the median time of a step after one to warm up, and the peak memory.

    The memory is that of the tensors on a CUDA device, and the whole process's on Linux's CPU.
    """

    def seconds() -> float:
        start = time.perf_counter()
        step()
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        return time.perf_counter() - start

    seconds()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    times = [seconds()]
    if times[0] < ENOUGH_SECONDS:
        times += [seconds() for _ in range(REPEATS - 1)]
    return Row("noted", milliseconds=1000 * statistics.median(times), peak_gb=_peak_gb(device))


def _peak_gb(device: torch.device) -> float | None:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e9
    if device.type != "cpu" or not _PROCESS_STATUS.exists():
        return None
    # `getrusage` would include the peak of the process that started this one.
    peak = re.search(r"VmHWM:\s*(\d+) kB", _PROCESS_STATUS.read_text())
    return int(peak[1]) * 1024 / 1e9 if peak else None
