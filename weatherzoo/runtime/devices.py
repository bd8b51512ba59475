"""Choose the device that a network runs on, and its precision. States are always float32."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.gpus import (
    driver_problem,
    gpu_count,
    gpu_index,
    has_tensor_cores,
    kernel_problem,
)

log = logging.getLogger(__name__)


class UnusableGpuError(WeatherZooError):
    """The GPU that was asked for is there, but this build of torch cannot drive it."""


def check_device(device: str | torch.device) -> torch.device:
    """Return the device that was asked for, or raise an error. Another is never substituted.

    `auto` is the first GPU that this torch can drive, or else the CPU. A warning gives the reason
    for each GPU that it passes over.
    """
    if device == "auto":
        chosen, problems = automatic_device()
        for problem in problems:
            log.warning("A GPU is passed over: %s", problem)
        return chosen
    present = _present_devices()
    kind, _, index = str(device).partition(":")
    if kind == "cuda" and (reason := driver_problem()):
        raise UnusableGpuError(f"Cannot use {device}: {reason}")
    if index not in ["", *map(str, range(present.get(kind, 0)))] or kind not in present:
        names = [f"{k}:0 to {k}:{n - 1}" if n > 1 else k for k, n in present.items()]
        raise WeatherZooError(f"There is no {device} device here. Use {' or '.join(names)}.")
    if kind == "cuda" and (reason := kernel_problem(gpu_index(torch.device(device)))):
        raise UnusableGpuError(f"Cannot use {device}: {reason}")
    return torch.device(device)


def automatic_device() -> tuple[torch.device, list[str]]:
    """Return the device that `auto` means, and why each GPU before it was passed over."""
    if not gpu_count():
        problem = driver_problem()
        return torch.device("cpu"), [problem] if problem else []
    current = gpu_index(torch.device("cuda"))
    others = [index for index in range(gpu_count()) if index != current]
    problems: list[str] = []
    for index in [current, *others]:
        problem = kernel_problem(index)
        if problem is None:
            return torch.device("cuda" if index == current else f"cuda:{index}"), problems
        problems.append(problem)
    return torch.device("cpu"), problems


def choose_device(name: str | torch.device = "auto", precision: str = "float32") -> torch.device:
    """Check the device and the precision, log what will be used, and suggest a faster choice."""
    device = check_device(name)
    log.info("Running on %s in %s.", device, check_precision(precision))
    if name == "auto" and "mps" in _present_devices():
        log.info("--device mps would use Apple's GPU, where weatherzoo is untested.")
    if precision == "float32" and has_tensor_cores(device):
        log.info(
            "float32 leaves this GPU's tensor cores idle. --precision tf32 or bfloat16 uses them."
        )
    elif precision == "tf32" and not is_native(precision, device):
        log.warning("tf32 is for NVIDIA's GPUs from Ampere on. Here it is the same as float32.")
    elif precision == "bfloat16" and not is_native(precision, device):
        log.warning("This processor lacks bfloat16 instructions, so float32 would be faster.")
    return device


def is_native(precision: str, device: torch.device) -> bool:
    """Tell whether a device has instructions for a precision, so that choosing it can save time."""
    if precision == "float32":
        return True
    if precision == "tf32" or (device.type == "cuda" and not torch.version.hip):
        return has_tensor_cores(device)
    return device.type != "cpu" or _cpu_has_bfloat16()


def can_pin(device: torch.device) -> bool:
    """Tell whether copies to a device gain from pinned memory. Apple's GPU shares the host's."""
    return device.type not in ("cpu", "mps")


def _present_devices() -> dict[str, int]:
    """Count the devices of each kind that is present."""
    counts = {
        "cuda": gpu_count(),
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    return {kind: count for kind, count in counts.items() if count}


def _cpu_has_bfloat16() -> bool:
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


# The type of the activations. TF32 keeps float32, and rounds only the factors of a matrix product.
PRECISIONS = {"float32": torch.float32, "tf32": torch.float32, "bfloat16": torch.bfloat16}


def check_precision(precision: str) -> str:
    if precision not in PRECISIONS:
        raise WeatherZooError(f"The precision is '{precision}'; use {' or '.join(PRECISIONS)}.")
    return precision


def arithmetic(precision: str, device: torch.device) -> AbstractContextManager[object]:
    """Return the context in which a network's forward pass runs at this precision.

    float32 leaves PyTorch's settings alone.
    """
    if check_precision(precision) == "bfloat16":
        return torch.autocast(device.type, torch.bfloat16)
    return matrix_products(precision)


def matrix_products(precision: str) -> AbstractContextManager[None]:
    """Return the context for a backward pass: TF32 if it was chosen, but never autocast."""
    return _tf32() if precision == "tf32" else nullcontext()


@contextmanager
def _tf32() -> Iterator[None]:
    # PyTorch has an old and a new switch, and reading the old one raises when they disagree.
    # Setting the old one sets both, and the new one can always be read.
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    if before == "tf32":
        yield
        return
    matmul.allow_tf32 = True
    try:
        yield
    finally:
        matmul.allow_tf32 = False
        matmul.fp32_precision = before
