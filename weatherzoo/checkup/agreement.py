"""Compare small networks on a device, in each precision and compiled, with float64 on the CPU."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from weatherzoo.checkup.report import Result, Row, within
from weatherzoo.layers.conventions import PUBLISHED_PANGU
from weatherzoo.layers.tuning.compiling import Compilation, compile_layers
from weatherzoo.models import FengWu, Fields, Network, Pangu, ReleasedFengWu
from weatherzoo.runtime.devices import arithmetic, is_native, matrix_products

# The largest RMS difference, as a share of the expected RMS. A factor in a matrix product keeps
# 24 bits in float32, 11 in TF32 and 8 in bfloat16.
LIMITS = {"float32": 1e-4, "tf32": 1e-2, "bfloat16": 5e-2}

# The networks keep the papers' windows and heads of 32 channels, which decide the attention kernel
# that a GPU takes. The rows do not divide into windows, so that there is padding to mask.
FIELDS = Fields((49, 96), surface=0, upper=2, levels=7)
NETWORKS: dict[str, Callable[[], Network]] = {
    "Pangu-Weather": lambda: Pangu(
        FIELDS, dim=32, depths=(2, 1, 1, 1), heads=(1, 2, 2, 1), conventions=PUBLISHED_PANGU
    ),
    "FengWu": lambda: FengWu(FIELDS, dim=32, depths=(2, 1, 2), heads=(1, 2)),
    "the released FengWu": lambda: ReleasedFengWu(
        FIELDS,
        dim=32,
        depths=(2, 1),
        heads=(1, 2),
        fuser_dim=64,
        fuser_depths=(1, 2),
        fuser_heads=2,
    ),
}
# How PyTorch's errors say that the machine lacks a tool, which is no fault in the compiled code.
_NO_COMPILER = re.compile(
    r"InvalidCxxCompiler|TritonMissing|GPUTooOldForTriton|Failed to find C compiler|is not found"
)
SWITCHED_OFF = Row("skipped", "not compiled: torch.compile is switched off")


def check_precision_agrees(device: torch.device, precision: str) -> Row:
    """Compare the output and the gradients of each network, and report the largest error."""
    if precision == "tf32" and not is_native(precision, device):
        return Row("skipped", "this device has no TF32, so it computes in float32")
    errors = {}
    for name in NETWORKS:
        found = _output_and_gradients(_build(name).to(device), device, precision)
        for part, expected in _expected(name).items():
            errors[f"the {part} of {name}"] = _relative_error(found[part], expected)
    worst = max(errors, key=errors.__getitem__)
    return within(errors[worst], LIMITS[precision], f"largest in {worst}")


def check_compiled_agrees(device: torch.device, precision: str) -> Row:
    """Compare the output of a compiled Pangu-Weather. The row passes only if compiled code ran."""
    if is_compiling_disabled():
        return SWITCHED_OFF
    network = _build("Pangu-Weather").to(device)
    compilation = compile_layers(network)
    assert compilation is not None
    with torch.no_grad(), arithmetic(precision, device):
        output, _ = network(_noise(0).to(device))
    error = _relative_error(output, _expected("Pangu-Weather")["output"])
    return unless_fallen_back(within(error, LIMITS[precision]), compilation)


def is_compiling_disabled() -> bool:
    """Tell whether the user has switched `torch.compile` off, by either of torch's switches."""
    from torch._dynamo import config  # slow to import

    return config.disable or os.environ.get("TORCHDYNAMO_DISABLE") == "1"


def unless_fallen_back(row: Row, compilation: Compilation) -> Row:
    """Return a compiled network's row with a note of what ran, or else say what ran eagerly."""
    if compilation.failure:
        result: Result = "skipped" if _NO_COMPILER.search(compilation.failure) else "FAILED"
        return Row(result, f"not compiled, so the eager path runs: {compilation.failure}")
    if compilation.eager_calls or not compilation.compiled_calls:
        return SWITCHED_OFF
    if compilation.kernel_failure:
        return Row("FAILED", f"the fused attention kernel is off: {compilation.kernel_failure}")
    if compilation.kernel_calls:
        return replace(row, note="with the fused attention kernel")
    reason = f": {compilation.without_kernel}" if compilation.without_kernel else ""
    return replace(row, note=f"with PyTorch's attention{reason}")


def _build(name: str) -> Network:
    """Build a network on the CPU, with the same random weights each time."""
    torch.manual_seed(0)
    network = NETWORKS[name]().eval()
    for parameter_name, parameter in network.named_parameters():
        if parameter_name.endswith("bias_table"):
            torch.nn.init.normal_(parameter)  # large enough that a lost bias shows
    return network


def _noise(seed: int) -> Tensor:
    """Draw (batch, frames, channel, latitude, longitude) from the standard normal."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(1, FIELDS.frames, FIELDS.channels, *FIELDS.grid, generator=generator)


@cache
def _expected(name: str) -> dict[str, Tensor]:
    return _output_and_gradients(_build(name).double(), torch.device("cpu"), "float32")


def _output_and_gradients(
    network: Network, device: torch.device, precision: str
) -> dict[str, Tensor]:
    """Run a forecast step, and then a forward and a backward pass as training does."""
    dtype = next(network.parameters()).dtype
    state, direction = (_noise(seed).to(device, dtype) for seed in (0, 1))
    with torch.no_grad(), arithmetic(precision, device):
        output, _ = network(state)
    with arithmetic(precision, device):
        in_training, _ = network(state.requires_grad_())
    with matrix_products(precision):
        of_state, *of_weights = torch.autograd.grad(
            in_training, [state, *network.parameters()], direction[:, 0], materialize_grads=True
        )
    return {
        "output": output,
        "input's gradient": of_state,
        "weights' gradient": torch.cat([gradient.flatten() for gradient in of_weights]),
    }


def _relative_error(found: Tensor, expected: Tensor) -> float:
    """Return the RMS difference over the expected RMS. It is infinite if any value is NaN."""
    error = (found.cpu().double() - expected).norm() / expected.norm()
    return float(error.nan_to_num(nan=torch.inf, posinf=torch.inf))
