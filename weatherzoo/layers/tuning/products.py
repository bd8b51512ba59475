"""Linear layers and the MLP, by the faster of torch's two libraries for matrix products."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from weatherzoo.layers.tuning import onednn
from weatherzoo.layers.tuning.hooks import is_stock

# The fewest weights of a layer that is worth tuning: below it, the set-up costs more than it saves.
WIDE = 2**13
WIDE_IN_TRAINING = 192**2  # higher, because our backward passes are written in Python


class Linear(nn.Linear):
    """`nn.Linear`, with our initial weights and the faster matrix product."""

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=self.in_features**-0.5 / 2)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`."""
    if not torch.is_grad_enabled():
        return _infer(x, weight, bias)
    if _onednn_type(x, weight) == torch.float32:
        return _OneDnnLinear.apply(x, weight, bias)
    return F.linear(x, weight, bias)


def mlp(x: Tensor, first: Linear, second: Linear, keep_hidden: bool = False) -> Tensor:
    """`second(gelu(first(x)))`, with the exact GELU.

    Training on a CPU recomputes a wide hidden layer, unless told to `keep_hidden`.
    """
    if is_stock(first) and is_stock(second) and _is_wide_on_cpu(x, first.weight):
        if not torch.is_grad_enabled():
            return second(_infer(x, first.weight, first.bias, gelu=True))
        if not (keep_hidden or torch.is_autocast_enabled("cpu")):
            return _RecomputedMlp.apply(x, first.weight, first.bias, second.weight, second.bias)
    return second(F.gelu(first(x)))


def _is_wide_on_cpu(x: Tensor, weight: Tensor) -> bool:
    if x.device.type != "cpu" or torch.compiler.is_compiling():
        return False
    least = WIDE_IN_TRAINING if torch.is_grad_enabled() else WIDE
    # Subclasses of tensors, such as quantised weights, know only the public operators.
    is_plain = type(weight) in (nn.Parameter, Tensor) and weight.dtype == torch.float32
    return is_plain and weight.numel() >= least


def _onednn_type(x: Tensor, weight: Tensor) -> torch.dtype | None:
    """The type in which oneDNN should multiply these, or None if it should not."""
    if not _is_wide_on_cpu(x, weight):
        return None
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
    return dtype if onednn.is_preferred(dtype) else None


def _infer(x: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool = False) -> Tensor:
    if dtype := _onednn_type(x, weight):
        return onednn.product(x.to(dtype), weight.to(dtype), bias, gelu)
    out = F.linear(x, weight, bias)
    return F.gelu(out) if gelu else out


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return onednn.product(x, weight, bias)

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
        return _infer(_infer(x, first, bias, gelu=True), second, last)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x, first, bias, second), needs = ctx.saved_tensors, ctx.needs_input_grad
        hidden = linear(x, first, bias)
        of_gelu, *late = _linear_gradients(gradients[0], F.gelu(hidden), second, (True, *needs[3:]))
        of_hidden = torch.ops.aten.gelu_backward(of_gelu, hidden)
        return *_linear_gradients(of_hidden, x, first, needs[:3]), *late


def _linear_gradients(
    gradient: Tensor, x: Tensor, weight: Tensor, needs: Sequence[bool]
) -> tuple[Tensor | None, ...]:
    """Those of the input, the weight and the bias. They can be differentiated again."""
    rows = gradient.reshape(-1, len(weight)).contiguous()
    of_weight = None
    if needs[1]:
        inputs = x.reshape(len(rows), -1)
        # oneDNN copies a transposed first factor, so that is the narrower one.
        if rows.shape[1] <= inputs.shape[1]:
            of_weight = linear(rows.T, inputs.T)
        else:
            of_weight = linear(inputs.T, rows.T).T
    of_x = linear(rows, weight.T).view(x.shape) if needs[0] else None
    return of_x, of_weight, rows.sum(0) if needs[2] else None
