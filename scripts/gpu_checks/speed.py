"""The time and peak memory of a forward pass, and of a training step that recomputes."""

import itertools
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from scripts.gpu_checks.networks import build_network, build_physicsnemo
from scripts.gpu_checks.rows import DEVICE, ON_GPU, attention_kernels, needing
from weatherzoo.checkup.agreement import unless_fallen_back
from weatherzoo.checkup.isolation import Check
from weatherzoo.checkup.report import Row
from weatherzoo.checkup.speed import measure
from weatherzoo.layers.tuning import compiling
from weatherzoo.runtime.devices import arithmetic, matrix_products

# `naive` is ours on PyTorch's plain attention kernel, which stores every logit. Compiling comes
# last, because it alone may use up the time.
VARIANTS = ["eager", "naive", "physicsnemo", "compiled"]


def speed_checks(variant: str) -> Iterator[Check]:
    precisions = ["bfloat16", "float32", "tf32"] if variant == "eager" else ["bfloat16", "float32"]
    rows = itertools.product(precisions, ["Pangu", "FengWu"], ["forward", "train"])
    for precision, name, work in rows:
        run = partial(_time_step, variant, name, work == "train", precision)
        check = Check(f"{name} {work}, {precision}, {variant}", run, is_optional=True)
        yield needing(check, "physicsnemo") if variant == "physicsnemo" else check


def _time_step(variant: str, name: str, trains: bool, precision: str) -> Row:
    model: nn.Module
    if variant == "physicsnemo":
        model, inputs = build_physicsnemo(name)
    else:
        model, inputs = build_network(name)
        model.recompute_activations(trains)
    if not ON_GPU:  # a rehearsal only traces, since generating code would take minutes
        compiling.BACKEND = "eager"
    compilation = compiling.compile_layers(model, variant == "compiled")
    optimiser = torch.optim.AdamW(model.train(trains).parameters(), fused=True)

    def step() -> None:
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

    row = measure(step, DEVICE)
    if compilation:
        return unless_fallen_back(row, compilation)
    return replace(row, note=attention_kernels(step))
