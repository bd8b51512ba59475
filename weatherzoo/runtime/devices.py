"""Where a network runs and in what arithmetic. States are always float32."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from weatherzoo.errors import WeatherZooError, for_caller

log = logging.getLogger(__name__)


def check_device(device: str | torch.device) -> torch.device:
    """The device that was asked for, never a fallback. `auto` is CUDA if present, else the CPU."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    present = _present_devices()
    kind, _, index = str(device).partition(":")
    if index not in ["", *map(str, range(present.get(kind, 0)))] or kind not in present:
        names = [f"{k}:0 to {k}:{n - 1}" if n > 1 else k for k, n in present.items()]
        raise WeatherZooError(f"There is no {device} device here. Use {' or '.join(names)}.")
    return torch.device(device)


def choose_device(name: str | torch.device = "auto", precision: str = "float32") -> torch.device:
    """Check the device and the precision, say what will be used, and name a faster choice."""
    device = check_device(name)
    log.info("Running on %s in %s.", device, check_precision(precision))
    if name == "auto" and "mps" in _present_devices():
        log.info(for_caller("--device mps would use Apple's GPU, where weatherzoo is untested."))
    # Tensor cores take TF32 and bfloat16 from Ampere on, which has compute capability 8.
    nvidia = device.type == "cuda" and not torch.version.hip
    tensor_cores = nvidia and torch.cuda.get_device_capability(device) >= (8, 0)
    if precision == "float32" and tensor_cores:
        log.info(
            for_caller(
                "float32 leaves this GPU's tensor cores idle. "
                "--precision tf32 or bfloat16 uses them."
            )
        )
    elif precision == "tf32" and not tensor_cores:
        log.warning("tf32 is for NVIDIA's GPUs from Ampere on. Here it is the same as float32.")
    elif precision == "bfloat16" and (
        (nvidia and not tensor_cores) or (device.type == "cpu" and not _cpu_has_bfloat16())
    ):
        log.warning("This processor lacks bfloat16 instructions, so float32 would be faster.")
    return device


def can_pin(device: torch.device) -> bool:
    """Whether copies to this device gain from page-locked memory. Apple's GPU shares the host's."""
    return device.type not in ("cpu", "mps")


def _present_devices() -> dict[str, int]:
    """How many there are of each kind."""
    counts = {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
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
    """The context for a network's forward pass. float32 leaves PyTorch's settings alone."""
    if check_precision(precision) == "bfloat16":
        return torch.autocast(device.type, torch.bfloat16)
    return matrix_products(precision)


def matrix_products(precision: str) -> AbstractContextManager[None]:
    """The part of a precision that also holds for a backward pass, which autocast must not wrap."""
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
