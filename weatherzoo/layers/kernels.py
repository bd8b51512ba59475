"""All the tuning for CPUs. Each function gives what its plain PyTorch namesake gives."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PIECE_VALUES = 2**19  # tokens × width in one piece of a grid, so that its work stays in cache
ONEDNN_WEIGHTS = 2**14  # smaller products do not repay oneDNN's set-up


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
        if self._suits_onednn(x):
            # `F.linear` goes to MKL, which is slow on AMD. This is the operator that
            # `torch.compile` emits; no public one fuses the GELU.
            fused = ("gelu", [], "none") if self.gelu else ("none", [], "")
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, *fused)
        x = F.linear(x, self.weight, self.bias)
        return F.gelu(x) if self.gelu else x

    def _suits_onednn(self, x: Tensor) -> bool:
        return (
            is_eager_cpu(x)
            and not torch.is_grad_enabled()
            and not torch.is_autocast_enabled("cpu")
            and x.dtype == torch.float32
            and self.weight.numel() >= ONEDNN_WEIGHTS
            and torch.backends.mkldnn.is_available()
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
        ctx.save_for_backward(query, key, value, bias)
        return F.scaled_dot_product_attention(query, key, value, bias.detach())

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        query, key, value, bias = ctx.saved_tensors
        scale = query.shape[-1] ** -0.5
        exact = torch.promote_types(query.dtype, torch.float32)  # as inside the fused kernel
        query, key, value, gradient = (
            part.to(exact).contiguous() for part in (query, key, value, *gradients)
        )
        query = query * scale
        weights = (query @ key.mT).add_(bias).softmax(-1)
        weighted = (gradient @ value.mT).mul_(weights)
        logits = torch.addcmul(weighted, weights, weighted.sum(-1, keepdim=True), value=-1)
        return (
            (logits @ key).mul_(scale),
            logits.mT @ query,
            weights.mT @ gradient,
            logits.sum(0, keepdim=True),
        )
