"""The time and peak memory of a forward pass, and of a training step that recomputes."""

import itertools
import statistics
import time
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from scripts.gpu_checks.networks import build_network, build_physicsnemo
from scripts.gpu_checks.rows import DEVICE, ON_GPU, Check, Outcome, attention_kernels
from weatherzoo.runtime.devices import arithmetic, matrix_products

# `naive` is ours on PyTorch's plain attention kernel, which stores every logit. Compiling comes
# last, because it alone may use up the time.
VARIANTS = ["eager", "naive", "physicsnemo", "compiled"]


def speed_checks(variant: str) -> Iterator[Check]:
    precisions = ["bfloat16", "float32", *["tf32"] * (variant == "eager")]
    needs = ("physicsnemo",) if variant == "physicsnemo" else ()
    rows = itertools.product(precisions, ["Pangu", "FengWu"], ["forward", "train"])
    for precision, name, work in rows:
        run = partial(_measure, variant, name, work == "train", precision)
        yield Check(f"{name} {work}, {precision}, {variant}", run, needs)


def _prepare(variant: str, name: str, trains: bool) -> tuple[nn.Module, list[Tensor]]:
    if variant == "physicsnemo":
        return build_physicsnemo(name)
    network, inputs = build_network(name)
    network.recompute_activations(trains)
    if variant == "compiled":
        torch.compiler.reset()  # or the rows before this one count towards the limit on recompiling
        # On the CPU only the tracing is of interest, and generating code would take minutes.
        network.compile(fullgraph=True, backend="inductor" if ON_GPU else "eager")
    return network, inputs


def _measure(variant: str, name: str, trains: bool, precision: str) -> Outcome:
    model, inputs = _prepare(variant, name, trains)
    optimiser = torch.optim.AdamW(model.train(trains).parameters(), fused=True)

    def step() -> float:
        start = time.perf_counter()
        with (
            sdpa_kernel(SDPBackend.MATH) if variant == "naive" else nullcontext(),
            matrix_products(precision),
            torch.set_grad_enabled(trains),
        ):
            with arithmetic(precision, DEVICE):
                outputs = [output for output in model(*inputs) if output is not None]
            if trains:
                torch.stack([output.abs().mean() for output in outputs]).sum().backward()
                optimiser.step()
                optimiser.zero_grad()
        torch.get_device_module(DEVICE).synchronize()
        return time.perf_counter() - start

    step()
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
    milliseconds = round(1000 * statistics.median(step() for _ in range(3)), 1)
    peak_gb = round(torch.cuda.max_memory_allocated() / 1e9, 2) if ON_GPU else None
    return Outcome("measured", attention_kernels(step), milliseconds, peak_gb)
