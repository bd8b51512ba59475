"""Whether the layer and the networks compute the right values on this device."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from scripts import regen_reference
from scripts.gpu_checks.networks import build_network
from scripts.gpu_checks.rows import DEVICE, attention_kernels, needing
from tests import naive
from weatherzoo.checkup.isolation import Check
from weatherzoo.checkup.report import Row, verdict, within
from weatherzoo.layers.earth_attention import EarthAttention
from weatherzoo.runtime.devices import arithmetic

ROOT = Path(__file__).parents[2]

# The papers' windows of 144 tokens and heads of 32, which decide the kernel that CUDA takes.
WINDOW, SHIFT, DIM, HEADS = (2, 6, 12), (1, 3, 6), 64, 2
TOKENS = (3, 8, 30)  # no axis divides into windows
# As a share of the largest value. bfloat16 keeps 8 bits of a number, and TF32 keeps 11.
LIMITS = {"float32": 1e-4, "tf32": 5e-3, "bfloat16": 3e-2}


def test_checks() -> Iterator[Check]:
    yield needing(Check("the layer's and the models' tests", _run_tests), "pytest", "hypothesis")


def golden_checks(folder: Path) -> Iterator[Check]:
    yield Check("goldens: captured here, checked on the CPU", partial(_check_goldens, folder))


def compiled_golden_checks() -> Iterator[Check]:
    yield Check("goldens: checked here, compiled", _check_compiled_goldens, is_optional=True)


def precision_checks() -> Iterator[Check]:
    cases = {"global": (False, True), "regional": (False, False), "gradients": (True, True)}
    for precision in LIMITS:
        for work, (gradients, wrap) in cases.items():
            name = f"144-token windows, {precision}: {work}"
            yield Check(name, partial(_check_windows, precision, gradients, wrap))
    for model in ("Pangu", "FengWu"):
        run = partial(_check_network, model)  # at full size, which a small GPU may not hold
        yield Check(f"{model}: bfloat16 against float32", run, is_optional=True)


def _run_tests() -> Row:
    import pytest

    os.environ["WEATHERZOO_TEST_DEVICE"] = str(DEVICE)
    folders = [str(ROOT / "tests/layers"), str(ROOT / "tests/models")]
    return verdict(pytest.main(["-q", *folders]) == 0)


def _check_goldens(folder: Path) -> Row:
    regen_reference.capture(folder, str(DEVICE))
    failures = regen_reference.check(folder, "cpu")
    return verdict(not failures, "; ".join(failures))


def _check_compiled_goldens() -> Row:
    failures = regen_reference.check(ROOT / "reference_outputs", str(DEVICE), compile=True)
    return verdict(not failures, "; ".join(failures))


def _check_windows(precision: str, gradients: bool, wrap: bool) -> Row:
    torch.manual_seed(0)
    layer = EarthAttention(DIM, HEADS, TOKENS, WINDOW, SHIFT, wrap)
    torch.nn.init.normal_(layer.bias_table)  # large enough that a lost bias shows
    x, direction = torch.randn(1, *TOKENS, DIM, requires_grad=True), torch.randn(1, *TOKENS, DIM)

    def with_gradients(out: Tensor) -> list[Tensor]:
        wanted = [x, *layer.parameters()]
        found = torch.autograd.grad(out, wanted, direction.to(out)) if gradients else []
        return [tensor.detach().cpu() for tensor in (out, *found)]

    def run() -> list[Tensor]:
        with arithmetic(precision, DEVICE), torch.set_grad_enabled(gradients):
            out = layer(x.to(DEVICE))
        return with_gradients(out)

    weights = dict(layer.named_parameters())
    expected = with_gradients(naive.attention(x, weights, WINDOW, SHIFT, wrap))
    layer.to(DEVICE)
    error = torch.stack(list(map(_error, run(), expected))).max()
    return within(float(error), LIMITS[precision], attention_kernels(run))


@torch.inference_mode()
def _check_network(name: str) -> Row:
    network, inputs = build_network(name)
    expected = network.eval()(*inputs)[0].cpu().double()
    with arithmetic("bfloat16", DEVICE):
        found = network(*inputs)[0].cpu()
    # The root mean square, since the largest of so many errors would grow with the grid.
    return within(float((found - expected).norm() / expected.norm()), 5e-2)


def _error(found: Tensor, expected: Tensor) -> Tensor:
    return (found - expected).abs().max() / expected.abs().max()
