"""Decide whether the fused kernel may run a layer's attention.

The kernel must serve the layer, and must have agreed with PyTorch's kernel for that shape on that
device, gradients included. This comparison is made once in a process, on random values.
"""

import copy
import logging
import math
import os
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from weatherzoo.layers.tuning.compiling import first_line
from weatherzoo.layers.tuning.kernel.operator import earth_attention
from weatherzoo.layers.tuning.kernel.tables import as_text

log = logging.getLogger(__name__)

# Beyond these sizes, a program's share of the bias and of the tokens would not fit its registers.
MAX_PLACES = 512
MAX_HEAD_SIZE = 128
MAX_KEY_BYTES = 36 * 2**10  # of one head's keys in a window, which pass through shared memory
MAX_VALUES = 2**31  # of one sample's queries, keys and values, which have 32-bit offsets

PIECE = 2**22  # the values that PyTorch's kernel gets at once, so that the check needs little room
# The differences that rounding explains, as shares of the expected values' own norm and maximum.
NORM_TOLERANCE = 0.015
PEAK_TOLERANCE = 0.05

HAS_TRITON = find_spec("triton") is not None

_verdicts: dict[tuple[Any, ...], str] = {}


def why_not_served(layer: Any, dtype: torch.dtype, device: torch.device) -> str:
    """Why the kernel does not serve an `EarthAttention` with products in `dtype`, or else ""."""
    is_interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    if layer.rotary:
        return "rotary positions have no bias"
    if not (is_interpreted or device.type == "meta" or _has_tensor_cores(device)):
        return "it needs one of NVIDIA's GPUs from Ampere on"
    if not HAS_TRITON:
        return "Triton is not installed"
    may_round = is_interpreted or torch.backends.cuda.matmul.fp32_precision == "tf32"
    if not (dtype == torch.bfloat16 or (dtype == torch.float32 and may_round)):
        return "it needs the precision bfloat16 or tf32"
    if layer.places > MAX_PLACES:
        return f"a window has over {MAX_PLACES} tokens"
    head_size = layer.dim // layer.heads
    if head_size > MAX_HEAD_SIZE or layer.places * head_size * dtype.itemsize > MAX_KEY_BYTES:
        return f"heads of {head_size} channels are too wide for windows of {layer.places} tokens"
    if 3 * layer.dim * (math.prod(layer.layout.counts) * layer.places + 1) >= MAX_VALUES:
        return "the grid is too large for 32-bit offsets"
    return ""


def why_not_trusted(layer: Any, dtype: torch.dtype, device: torch.device, batch: int) -> str:
    """How the kernel failed its comparison for this layer's shape, or "" if it passed."""
    if device.type == "meta":  # there are no values that could be wrong
        return ""
    # All batches of several samples run the same code, and two samples show any mistake in it.
    batch = min(batch, 2)
    shape = layer.layout, layer.dim, layer.heads, dtype, device, batch
    if shape not in _verdicts:
        try:
            failure = _compare(layer, dtype, device, batch)
        except Exception as error:
            failure = f"it could not run ({first_line(error)})"
        if failure and not any(_verdicts.values()):
            log.warning(
                "The fused attention kernel failed its check on %s: %s. PyTorch's kernel runs in "
                "its place, so the results are right. Please report this.",
                device,
                failure,
            )
        _verdicts[shape] = failure
    return _verdicts[shape]


def _has_tensor_cores(device: torch.device) -> bool:
    is_nvidia = device.type == "cuda" and not torch.version.hip
    return is_nvidia and torch.cuda.get_device_capability(device) >= (8, 0)


def _compare(layer: Any, dtype: torch.dtype, device: torch.device, batch: int) -> str:
    """Name the first of the kernel's results that differs from PyTorch's, or return ""."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
        # A `checkpoint` round the caller must not count the tensors that are saved here.
        torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor),
    ):
        for name, found, expected in _results(layer, dtype, device, batch):
            error, expected = (found.detach() - expected).abs(), expected.abs()
            is_close = (
                error.norm() <= NORM_TOLERANCE * expected.norm()
                and error.max() <= PEAK_TOLERANCE * expected.max()
            )
            if not is_close:
                return f"{name} differs from PyTorch's by up to {error.max():.2g}"
    return ""


def _results(
    layer: Any, dtype: torch.dtype, device: torch.device, batch: int
) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Each result's name, and its values from the kernel and from the layer's own equations.

    The kernel runs on the whole grid. The equations run in float32, one piece at a time.
    """
    generator = torch.Generator(device).manual_seed(0)

    def draw(*shape: int, dtype: torch.dtype) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=dtype, device=device)

    layer = copy.deepcopy(layer)
    layer.bias_table = table = nn.Parameter(draw(*layer.bias_table.shape, dtype=torch.float32))
    tokens, partition = math.prod(layer.layout.resolution), layer.partition
    rows = tokens + 1 if partition.is_padded else tokens
    qkv = draw(batch, rows, 3 * layer.dim, dtype=dtype).requires_grad_()
    of_out = draw(batch, tokens, layer.dim, dtype=dtype)
    out, _ = earth_attention(qkv, table, as_text(layer.layout))
    of_qkv, of_table = torch.autograd.grad(out, (qkv, table), of_out)

    padding = qkv.detach()[:, tokens:].float().requires_grad_()
    step = max(1, partition.types * PIECE // out.numel())
    for own, windows in partition.pieces([*range(0, partition.types, step), partition.types]):
        part = qkv.detach()[:, own].float().requires_grad_()
        mixed = layer.mix(torch.cat([part, padding], 1), windows)
        mixed.backward(of_out[:, own].float())
        assert part.grad is not None
        yield "its output", out[:, own], mixed.detach()
        for third, name in enumerate(["queries", "keys", "values"]):
            channels = slice(third * layer.dim, (third + 1) * layer.dim)
            yield f"its gradient of the {name}", of_qkv[:, own, channels], part.grad[..., channels]
    assert table.grad is not None and padding.grad is not None
    yield "its gradient of the bias", of_table, table.grad
    if partition.is_padded:
        yield "its gradient of the padding", of_qkv[:, tokens:], padding.grad
