"""The computations whose outputs are kept as golden tensors."""

import hashlib
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tests import naive
from weatherzoo.layers.block import Block
from weatherzoo.layers.conventions import Conventions
from weatherzoo.layers.earth_attention import EarthAttention
from weatherzoo.models import FengWu, Fields, Pangu, ReleasedFengWu

# Neither axis divides into patches, into 2 × 2 tokens, or into the paper's 2 × 6 × 12 windows.
FIELDS = Fields((53, 105), surface=2, upper=2, levels=3, frames=2, context=1)


class Case(NamedTuple):
    module: nn.Module
    shapes: list[tuple[int, ...]]  # of its inputs


def _attention(rank: int, conventions: Conventions) -> Case:
    resolution, window, shift = (5, 14, 30)[-rank:], (2, 6, 12)[-rank:], (1, 3, 6)[-rank:]
    layer = EarthAttention(16, 2, resolution, window, shift, conventions=conventions)
    return Case(layer, [(2, *resolution, 16)])


def _pangu(conventions: Conventions) -> Case:
    network = Pangu(
        FIELDS,
        dim=16,
        depths=(2, 2, 2, 2),
        heads=(2, 4, 4, 2),
        patch=(1, 2, 2),
        conventions=conventions,
    )
    return Case(network, _NETWORK_INPUTS)


def _fengwu(conventions: Conventions) -> Case:
    network = FengWu(
        FIELDS,
        dim=16,
        depths=(2, 2, 2),
        heads=(2, 4),
        patch=(2, 2),
        log_variance=True,
        conventions=conventions,
    )
    return Case(network, _NETWORK_INPUTS)


def _released_fengwu(conventions: Conventions) -> Case:
    network = ReleasedFengWu(
        FIELDS,
        dim=8,
        heads=(1, 2, 2),
        fuser_dim=32,
        fuser_depths=(2, 2),
        fuser_heads=2,
        conventions=conventions,
    )
    return Case(network, _NETWORK_INPUTS)


_NETWORK_INPUTS: list[tuple[int, ...]] = [
    (1, FIELDS.frames, FIELDS.channels, *FIELDS.grid),
    (1, FIELDS.context, *FIELDS.grid),
]
CASES: dict[str, Callable[[Conventions], Case]] = {
    "attention_2d_output.pth": lambda conventions: _attention(2, conventions),
    "attention_3d_output.pth": lambda conventions: _attention(3, conventions),
    "pangu_output.pth": _pangu,
    "fengwu_output.pth": _fengwu,
    "released_fengwu_output.pth": _released_fengwu,
}


def draw(name: str, shape: tuple[int, ...]) -> Tensor:
    """Make pseudo-random values in [-1, 1) that depend only on `name`, and are exact in float32."""
    stream = hashlib.shake_128(name.encode()).digest(2 * math.prod(shape))
    return torch.from_numpy(np.frombuffer(stream, "<i2").astype(np.float32) / 2**15).view(shape)


def weight(name: str, shape: tuple[int, ...]) -> Tensor:
    """Make the values of the parameter `name`, at a scale that suits its kind."""
    values = draw(name, shape)
    if name.endswith("bias_table"):
        return 2 * values
    if name.endswith("norm.weight"):
        return 1 + values / 4
    return values / (math.isqrt(shape[1]) if len(shape) == 2 else 4)


@torch.no_grad()
def run(case: Case, device: torch.device, naively: bool = False) -> Tensor:
    """Compute a case's output. `naively` does so in float64, with the tests' naive attention."""
    dtype = torch.float64 if naively else torch.float32
    module = case.module.eval()
    module.load_state_dict(
        {name: weight(name, tuple(tensor.shape)) for name, tensor in module.state_dict().items()}
    )
    module.to(device, dtype)
    if naively:
        for part in module.modules():
            if isinstance(part, Block | EarthAttention):
                part.register_forward_hook(_naive_output)
    inputs = [
        draw(f"input {number}", shape).to(device, dtype) for number, shape in enumerate(case.shapes)
    ]
    out = module(*inputs)
    if isinstance(out, tuple):
        out = torch.stack([part for part in out if part is not None], 1)
    return out.cpu().contiguous()


def _naive_output(module: Block | EarthAttention, inputs: tuple[Tensor], _: Tensor) -> Tensor:
    """Compute a layer's output with `tests.naive`. As a forward hook, this replaces its own."""
    layer = module.attention if isinstance(module, Block) else module
    layout, rotary_heads = layer.layout, layer.heads if layer.rotary else None
    arguments = (
        module.state_dict(),
        layout.window,
        layout.shift,
        layout.wrap_longitude,
        rotary_heads,
    )
    if isinstance(module, Block):
        return naive.block(*inputs, *arguments, module.mlp_norm.eps)
    return naive.attention(*inputs, *arguments)
