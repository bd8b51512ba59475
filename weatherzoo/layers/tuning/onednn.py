"""oneDNN's matrix product, and whether to use it.

In float32, `F.linear` goes to MKL. oneDNN is three times as fast on some processors and slower on
others, so the two are timed. They round differently, and a run must be repeatable, so each kind of
machine is timed once and the verdict is kept in a file.
"""

import hashlib
import os
import platform
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

MARGIN = 1.1  # how much faster oneDNN must be, since `F.linear` is the better supported


def product(x: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool = False) -> Tensor:
    """`F.linear`, and then the exact GELU if asked. It has no derivative."""
    # This is the operator that `torch.compile` emits. No public one fuses the GELU.
    activation, approximation = ("gelu", "none") if gelu else ("none", "")
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, activation, [], approximation)


def is_preferred(dtype: torch.dtype) -> bool:
    """Whether products in `dtype` should go to `product`."""
    if not (torch.backends.mkldnn.enabled and is_usable()):
        return False
    if dtype == torch.bfloat16:  # `F.linear` uses oneDNN too, but leaves the GELU apart
        return torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return dtype == torch.float32 and _is_faster()


@cache
def is_usable() -> bool:
    """The operators are private, so they may be missing. torch's compiler avoids them on Arm."""
    operators = ("_linear_pointwise", "_is_mkldnn_bf16_supported")
    return (
        platform.machine().lower() in ("x86_64", "amd64")
        and torch.backends.mkldnn.is_available()
        and all(hasattr(torch.ops.mkldnn, name) for name in operators)
    )


@cache
def _is_faster() -> bool:
    processor = torch.cpu.get_capabilities().get("cpu_name", platform.processor())
    instructions = torch.backends.cpu.get_cpu_capability()
    machine = hashlib.sha256(f"{processor} {instructions} {torch.__version__}".encode())
    verdict = Path(torch.hub.get_dir(), "weatherzoo", f"matrix-product-{machine.hexdigest()[:16]}")
    try:
        if not verdict.exists():
            verdict.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=verdict.parent) as folder:
                draft = Path(folder, "verdict")
                draft.write_text("onednn" if _speed_up() > MARGIN else "torch")
                # A link never replaces a file, so of several processes all follow the first.
                with suppress(FileExistsError):
                    os.link(draft, verdict)
        return verdict.read_text().strip() == "onednn"
    except OSError:
        # A timing that cannot be kept might differ next time. oneDNN's gains come from AVX-512.
        return instructions == "AVX512"


def _speed_up() -> float:
    """How many times faster oneDNN runs an MLP of the papers' size. This takes under a second."""
    x, first, second = (
        torch.full(shape, 0.01, dtype=torch.float32, device="cpu")
        for shape in ((1152, 384), (1536, 384), (384, 1536))
    )

    def seconds(work: Callable[[], Tensor]) -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        rounds = [
            (
                seconds(lambda: F.linear(F.gelu(F.linear(x, first)), second)),
                seconds(lambda: product(product(x, first, None, gelu=True), second, None)),
            )
            for _ in range(6)
        ]
    plain, fused = map(min, zip(*rounds, strict=True))
    return plain / fused
