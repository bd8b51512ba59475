"""Where a network runs, and what the user should know about that."""

import logging

import torch

from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.precision import check_precision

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
        log.info("--device mps would use Apple's GPU, on which weatherzoo has not been tested.")
    # Tensor cores take TF32 and bfloat16 from Ampere on, which has compute capability 8.
    nvidia = device.type == "cuda" and not torch.version.hip
    tensor_cores = nvidia and torch.cuda.get_device_capability(device) >= (8, 0)
    if precision == "float32" and tensor_cores:
        log.info(
            "float32 leaves this GPU's tensor cores idle. --precision tf32 or bfloat16 uses them."
        )
    elif precision == "tf32" and not tensor_cores:
        log.warning("tf32 is for NVIDIA's GPUs from Ampere on. Here it is the same as float32.")
    elif precision == "bfloat16" and (
        (nvidia and not tensor_cores) or (device.type == "cpu" and not _cpu_has_bfloat16())
    ):
        log.warning("This processor lacks bfloat16 instructions, so float32 would be faster.")
    return device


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
