"""Where, and in what precision, a network runs."""

import logging

import torch

from weatherzoo.errors import WeatherZooError

log = logging.getLogger(__name__)


def choose_device(name: str = "auto", precision: str = "float32") -> torch.device:
    """The device that was asked for, never a fallback; `auto` takes the best one present."""
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if name == "auto":
        name = next(kind for kind in present if present[kind])
    if not present.get(name):
        usable = ", ".join(kind for kind in present if present[kind])
        raise WeatherZooError(f"There is no {name} device here. Choose from: {usable}.")
    if name == "cpu" and precision == "bfloat16" and not _cpu_has_bfloat16():
        log.warning("This processor lacks bfloat16 instructions, so float32 would be faster.")
    log.info("Running on %s in %s.", name, precision)
    return torch.device(name)


def _cpu_has_bfloat16() -> bool:
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
