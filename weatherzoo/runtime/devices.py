"""Where, and in what precision, a network runs."""

import logging

import torch

from weatherzoo.errors import WeatherZooError

log = logging.getLogger(__name__)

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16}


def check_device(device: str | torch.device) -> torch.device:
    """The device that was asked for, never a fallback; `auto` takes the best one present."""
    kinds = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    present = [*(kind for kind in kinds if kinds[kind]), "cpu"]
    if device == "auto":
        return torch.device(present[0])
    if str(device).partition(":")[0] not in present:
        raise WeatherZooError(f"There is no {device} device here. Use {' or '.join(present)}.")
    return torch.device(device)


def choose_device(name: str = "auto", precision: str = "float32") -> torch.device:
    """Check the device, and tell the user what will be used."""
    device = check_device(name)
    if device.type == "cpu" and precision == "bfloat16" and not _cpu_has_bfloat16():
        log.warning("This processor lacks bfloat16 instructions, so float32 would be faster.")
    log.info("Running on %s in %s.", device, precision)
    return device


def _cpu_has_bfloat16() -> bool:
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
