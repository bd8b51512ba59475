"""All the tuning for CPUs. None of it changes a result, beyond rounding."""

import ctypes
import math
import platform
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PIECE_VALUES = 2**19  # tokens × width in one piece of a grid, so that its work stays in cache
ONEDNN_WEIGHTS = 2**13  # smaller products do not repay oneDNN's set-up
ONEDNN_TRAINING_WEIGHTS = 192**2  # nor, in training, the cost of a backward pass in Python


def keep_freed_memory() -> None:
    """Stop glibc from handing activations back after each step, only to fault them in again.

    This holds for the whole process, so only the training loop asks for it.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)


def is_eager_cpu(x: Tensor) -> bool:
    """Elsewhere, and under compile and export, plain operators on the whole grid are best."""
    return x.device.type == "cpu" and not torch.compiler.is_compiling()


def works_in_pieces(x: Tensor) -> bool:
    """Autograd would pay for each piece with a gradient of the whole grid."""
    return is_eager_cpu(x) and not torch.is_grad_enabled()


def by_rows(function: Callable[..., Tensor], *grids: Tensor, axis: int, to_axis: int) -> Tensor:
    """`function(*grids)`, where each row along `axis` alone gives one row along `to_axis`.

    Temporaries the size of the grid cost more in page faults than in arithmetic.
    """
    if not works_in_pieces(grids[0]) or grids[0].numel() <= PIECE_VALUES:
        return function(*grids)
    rows = grids[0].shape[axis]
    height = math.ceil(rows * PIECE_VALUES / grids[0].numel())
    out = None
    for number, bands in enumerate(zip(*(grid.split(height, axis) for grid in grids), strict=True)):
        band = function(*bands)
        if out is None:
            shape = list(band.shape)
            shape[to_axis] = rows
            out = band.new_empty(shape)
        out.narrow(to_axis, number * height, band.shape[to_axis]).copy_(band)
    assert out is not None
    return out


class Linear(nn.Linear):
    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=self.in_features**-0.5 / 2)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        if not _suits_onednn(x, self.weight):
            return F.linear(x, self.weight, self.bias)
        if torch.is_grad_enabled():
            return _OneDnnLinear.apply(x, self.weight, self.bias)
        return _infer(x, self)


def mlp(x: Tensor, first: Linear, second: Linear) -> Tensor:
    """`second(gelu(first(x)))`, with the exact GELU."""
    if not _suits_onednn(x, first.weight):
        return second(F.gelu(first(x)))
    if torch.is_grad_enabled():
        return _RecomputedMlp.apply(x, first.weight, first.bias, second.weight, second.bias)
    return second(_infer(x, first, gelu=True))


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    least = ONEDNN_TRAINING_WEIGHTS if torch.is_grad_enabled() else ONEDNN_WEIGHTS
    if not is_eager_cpu(x) or weight.numel() < least:
        return False
    if not (torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled):
        return False
    if not torch.is_autocast_enabled("cpu"):
        return x.dtype == torch.float32
    return (
        torch.get_autocast_dtype("cpu") == torch.bfloat16
        and weight.dtype == torch.float32
        and not torch.is_grad_enabled()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def _infer(x: Tensor, layer: Linear, gelu: bool = False) -> Tensor:
    dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32
    return _onednn_linear(x.to(dtype), layer.weight.to(dtype), layer.bias, gelu)


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool = False) -> Tensor:
    # `F.linear` goes to MKL, which is slow on AMD processors. This is the operator that
    # `torch.compile` emits; no public one fuses the GELU.
    activation, approximation = ("gelu", "none") if gelu else ("none", "")
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, activation, [], approximation)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _onednn_linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        return _linear_gradients(gradients[0], x, weight, ctx.needs_input_grad)


class _RecomputedMlp(torch.autograd.Function):
    """The hidden layer would be half of a block's activations, and as quick to redo as to store."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, first: Tensor, bias: Tensor | None, second: Tensor, last: Tensor | None
    ) -> Tensor:
        ctx.save_for_backward(x, first, bias, second)
        return _onednn_linear(_onednn_linear(x, first, bias, gelu=True), second, last)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x, first, bias, second), needs = ctx.saved_tensors, ctx.needs_input_grad
        hidden = _OneDnnLinear.apply(x, first, bias)
        of_gelu, *late = _linear_gradients(gradients[0], F.gelu(hidden), second, (True, *needs[3:]))
        of_hidden = torch.ops.aten.gelu_backward(of_gelu, hidden)
        return *_linear_gradients(of_hidden, x, first, needs[:3]), *late


def _linear_gradients(
    gradient: Tensor, x: Tensor, weight: Tensor, needs: Sequence[bool]
) -> tuple[Tensor | None, ...]:
    """Those of the input, the weight and the bias."""
    product = _OneDnnLinear.apply  # and so there are second derivatives
    rows = gradient.reshape(-1, len(weight)).contiguous()
    of_weight = None
    if needs[1]:
        inputs = x.reshape(len(rows), -1)
        # oneDNN copies a transposed first factor, so that is the narrower one.
        if rows.shape[1] <= inputs.shape[1]:
            of_weight = product(rows.T, inputs.T, None)
        else:
            of_weight = product(inputs.T, rows.T, None).T
    of_x = product(rows, weight.T, None).view(x.shape) if needs[0] else None
    return of_x, of_weight, rows.sum(0) if needs[2] else None


def attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
    """Attention over (windows, heads, tokens, channels), with a bias that the windows share."""
    if is_eager_cpu(query) and bias.requires_grad:
        return _RecomputedAttention.apply(query, key, value, bias)
    return F.scaled_dot_product_attention(query, key, value, bias)


class _RecomputedAttention(torch.autograd.Function):
    """The fused CPU kernel gives the bias no gradient, and the plain one stores every logit."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        out = F.scaled_dot_product_attention(query, key, value, bias.detach())
        ctx.save_for_backward(query, key, value, bias, out)
        return out

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        query, key, value, bias, out = ctx.saved_tensors
        scale = query.shape[-1] ** -0.5
        exact = torch.promote_types(query.dtype, torch.float32)  # as inside the fused kernel
        query, key, value, gradient = (
            part.to(exact).contiguous() for part in (query, key, value, *gradients)
        )
        query = query * scale
        weights = (query @ key.mT).add_(bias).softmax(-1)
        expected = (gradient * out).sum(-1, keepdim=True)  # the softmax's mean of the next product
        logits = (gradient @ value.mT).sub_(expected).mul_(weights)
        return (
            (logits @ key).mul_(scale),
            logits.mT @ query,
            weights.mT @ gradient,
            logits.sum(0, keepdim=True),
        )
