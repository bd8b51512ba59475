"""Linear layers, by the faster of torch's two libraries for matrix products.

In float32, `F.linear` goes to MKL, which leaves AVX-512 unused on AMD's processors. There oneDNN
is two to three times as fast. The two libraries round differently, so the choice follows from the
processor alone, and runs are repeatable.
"""

from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from weatherzoo.layers.tuning.hooks import is_tunable, tunable

# The fewest weights of a layer that is worth tuning. In a smaller layer the set-up costs more.
WIDE = 2**13
WIDE_IN_TRAINING = 192**2  # higher, because our backward passes are written in Python


@tunable
class Linear(nn.Linear):
    """`nn.Linear`, with our initial weights and the faster matrix product."""

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=self.in_features**-0.5 / 2)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Apply a linear layer as `F.linear` does, through oneDNN where that is faster."""
    if _is_wide_on_cpu(x, weight) and torch.backends.mkldnn.enabled and onednn_is_faster():
        product = _OneDnnLinear.apply if torch.is_grad_enabled() else onednn_linear
        return product(x, weight, bias)
    return F.linear(x, weight, bias)


def recomputed_mlp(mlp: Callable[[Any, Tensor], Tensor]) -> Callable[[Any, Tensor], Tensor]:
    """In training on a CPU, have a block's `mlp` redo its hidden layer in the backward pass.

    The hidden layer would be half of a block's activations, and is as quick to redo as to store.
    """

    @wraps(mlp)
    def run(block: Any, x: Tensor) -> Tensor:
        first, second = block.mlp_in, block.mlp_out
        is_stored = torch.is_grad_enabled() and not block.recompute
        if is_stored and all(map(is_tunable, (first, second))) and _is_wide_on_cpu(x, first.weight):
            return _RecomputedMlp.apply(x, first.weight, first.bias, second.weight, second.bias)
        return mlp(block, x)

    return run


@cache
def onednn_is_faster() -> bool:
    """Whether this is one of AMD's processors with AVX-512, and torch has oneDNN's product."""
    is_amd = torch.cpu.get_capabilities().get("sse4a", False)  # no other maker has SSE4a
    return is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512" and has_onednn()


def has_onednn() -> bool:
    """Tell whether this build of torch has the private operator that `onednn_linear` calls."""
    return torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Apply a linear layer by oneDNN's operator, which has no derivative."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def _is_wide_on_cpu(x: Tensor, weight: Tensor) -> bool:
    """Whether this is a large product in float32, on a CPU and outside a compiler."""
    if x.device.type != "cpu" or torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"):
        return False
    least = WIDE_IN_TRAINING if torch.is_grad_enabled() else WIDE
    # Subclasses of tensors, such as quantised weights, know only the public operators.
    is_plain = type(weight) in (nn.Parameter, Tensor) and x.dtype == weight.dtype == torch.float32
    return is_plain and weight.numel() >= least


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return onednn_linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        return _linear_gradients(gradients[0], x, weight, ctx.needs_input_grad)


class _RecomputedMlp(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, first: Tensor, bias: Tensor | None, second: Tensor, last: Tensor | None
    ) -> Tensor:
        ctx.save_for_backward(x, first, bias, second)
        return linear(F.gelu(linear(x, first, bias)), second, last)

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
    """The gradients of the input, the weight and the bias, which can be differentiated again."""
    rows = gradient.reshape(-1, len(weight)).contiguous()
    of_weight = None
    if needs[1]:
        inputs = x.reshape(len(rows), -1)
        # oneDNN copies a transposed first factor, so the narrower factor goes first.
        if rows.shape[1] <= inputs.shape[1]:
            of_weight = linear(rows.T, inputs.T)
        else:
            of_weight = linear(inputs.T, rows.T).T
    of_x = linear(rows, weight.T).view(x.shape) if needs[0] else None
    return of_x, of_weight, rows.sum(0) if needs[2] else None
