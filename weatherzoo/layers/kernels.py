"""All the tuning for CPUs. Each function gives what its plain PyTorch namesake gives."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PIECE_VALUES = 2**19  # tokens × width in one piece of a grid, so that its work stays in cache
ONEDNN_WEIGHTS = 2**13  # smaller products do not repay oneDNN's set-up


def is_eager_cpu(x: Tensor) -> bool:
    """Elsewhere, and under compile and export, plain operators on the whole grid are best."""
    return x.device.type == "cpu" and not torch.compiler.is_compiling()


class Linear(nn.Linear):
    """`nn.Linear`, optionally followed by the exact GELU."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True, gelu: bool = False) -> None:
        super().__init__(inputs, outputs, bias)
        self.gelu = gelu

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=self.in_features**-0.5 / 2)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        if not self._suits_onednn(x):
            x = F.linear(x, self.weight, self.bias)
        elif torch.is_grad_enabled():
            x = _OneDnnLinear.apply(x, self.weight, self.bias)
        else:
            return _onednn_linear(x, self.weight, self.bias, self.gelu)
        return F.gelu(x) if self.gelu else x

    def _suits_onednn(self, x: Tensor) -> bool:
        return (
            is_eager_cpu(x)
            and not torch.is_autocast_enabled("cpu")
            and x.dtype == torch.float32
            and self.weight.numel() >= ONEDNN_WEIGHTS
            and torch.backends.mkldnn.is_available()
            and bool(torch.backends.mkldnn.enabled)
        )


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
        rows = gradients[0].reshape(-1, len(weight)).contiguous()
        of_x, of_weight, of_bias = ctx.needs_input_grad
        product = _OneDnnLinear.apply  # and so there are second derivatives
        return (
            product(rows, weight.T, None).view(x.shape) if of_x else None,
            product(x.reshape(len(rows), -1).T, rows.T, None).T if of_weight else None,
            rows.sum(0) if of_bias else None,
        )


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
