"""softmax(Q Kᵀ / √d + B) V, by a kernel that does not keep the logits."""

import warnings
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.backends import cuda

CACHED_LOGITS = 2**19  # the CPU's backward pass takes as many windows at once as have this many


def attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """Attention over (window, head, place, d), with a bias (1, head, place, place) or none."""
    is_eager = not torch.compiler.is_compiling()
    if bias is not None and bias.requires_grad:
        if is_eager and query.device.type == "cpu":
            return _RecomputedAttention.apply(query, key, value, bias)
        if not (query.requires_grad or key.requires_grad or value.requires_grad):
            # CUDA's kernel would keep nothing for the backward pass, and then crash there
            # (pytorch 148476). Adding an empty sum makes the query need a gradient too.
            query = query + bias[..., :0].sum()
    if is_eager and query.is_cuda:
        _warn_of_plain_kernel(query, key, value, bias)
    return F.scaled_dot_product_attention(query, key, value, bias)


def _warn_of_plain_kernel(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> None:
    if not (cuda.mem_efficient_sdp_enabled() or cuda.cudnn_sdp_enabled()):
        return  # the user has chosen the kernel
    call = cuda.SDPAParams(query, key, value, bias, 0.0, False, False)
    fused = (
        cuda.can_use_efficient_attention,
        cuda.can_use_cudnn_attention,
        cuda.can_use_flash_attention,
    )
    if not any(can_use(call) for can_use in fused):
        warnings.warn(
            f"This GPU has no fused attention kernel for heads of size {query.shape[-1]} in "
            f"{query.dtype}, so PyTorch's plain one runs, which is slower and stores every logit. "
            "The fused ones need dim / heads to be a multiple of 8 (4 in float32), no float64, "
            "and for bfloat16 an Ampere GPU or newer.",
            stacklevel=1,
        )


class _RecomputedAttention(torch.autograd.Function):
    """The fused CPU kernel gives the bias no gradient, and the plain one stores every logit."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(query, key, value, bias)
        return F.scaled_dot_product_attention(query, key, value, bias.detach())

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        *inputs, bias = ctx.saved_tensors
        windows = max(1, CACHED_LOGITS // bias.numel())
        of_inputs, of_bias = [], bias.new_zeros(())
        for part in zip(*(tensor.split(windows) for tensor in (*inputs, *gradients)), strict=True):
            *of_part, of_logits = _gradients(bias, *part)
            of_inputs.append(of_part)
            of_bias = of_bias + (of_logits.sum(0, keepdim=True) if windows > 1 else of_logits)
        return *map(torch.cat, zip(*of_inputs, strict=True)), of_bias


def _gradients(bias: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
    """The gradients of query, key, value and logits, from those three and the result's gradient."""
    exact = torch.promote_types(bias.dtype, torch.float32)  # as inside the fused kernel
    query, key, value, gradient = (tensor.to(exact).contiguous() for tensor in tensors)
    scale = query.shape[-1] ** -0.5
    query = query * scale
    weights = (query @ key.mT).add_(bias).softmax(-1)
    of_logits = torch.ops.aten._softmax_backward_data(gradient @ value.mT, weights, -1, exact)
    return (of_logits @ key).mul_(scale), of_logits.mT @ query, weights.mT @ gradient, of_logits
