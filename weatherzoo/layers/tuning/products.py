"""Linear layers and the MLP, by the faster of torch's two libraries for matrix products."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from weatherzoo.layers.tuning import onednn
from weatherzoo.layers.tuning.hooks import is_stock

# For smaller weights, oneDNN's set-up takes longer than it saves.
ONEDNN_WEIGHTS = 2**13
# In training the limit is higher, because its backward pass is written in Python.
ONEDNN_TRAINING_WEIGHTS = 192**2


class Linear(nn.Linear):
    """`nn.Linear`, with our initial weights and the faster matrix product."""

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=self.in_features**-0.5 / 2)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear`."""
    if not _suits_onednn(x, weight):
        return F.linear(x, weight, bias)
    if torch.is_grad_enabled():
        return _OneDnnLinear.apply(x, weight, bias)
    return _infer(x, weight, bias)


def mlp(x: Tensor, first: Linear, second: Linear) -> Tensor:
    """`second(gelu(first(x)))`, with the exact GELU."""
    if not (is_stock(first) and is_stock(second) and _suits_onednn(x, first.weight)):
        return second(F.gelu(first(x)))
    if torch.is_grad_enabled():
        return _RecomputedMlp.apply(x, first.weight, first.bias, second.weight, second.bias)
    return second(_infer(x, first.weight, first.bias, gelu=True))


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    if x.device.type != "cpu" or torch.compiler.is_compiling():
        return False
    least = ONEDNN_TRAINING_WEIGHTS if torch.is_grad_enabled() else ONEDNN_WEIGHTS
    # Subclasses of tensors, such as quantised weights, know only the public operators.
    if weight.numel() < least or type(weight) not in (nn.Parameter, Tensor):
        return False
    if not torch.is_autocast_enabled("cpu"):
        return x.dtype == torch.float32 and onednn.is_preferred(torch.float32)
    return (
        weight.dtype == torch.float32
        and not torch.is_grad_enabled()
        and onednn.is_preferred(torch.get_autocast_dtype("cpu"))
    )


def _infer(x: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool = False) -> Tensor:
    dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32
    return onednn.product(x.to(dtype), weight.to(dtype), bias, gelu)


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
        return onednn.product(onednn.product(x, first, bias, gelu=True), second, last)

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
