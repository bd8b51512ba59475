"""Give compiled blocks the fused kernels that a compiler cannot write by itself.

One is our attention kernel, in `kernel/`. The other is cuBLAS's product with a GELU. Which of them
a call gets is decided before it enters compiled code, so an export or a user's own `torch.compile`
never meets them.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from weatherzoo.layers.partition import Windows
from weatherzoo.layers.tuning.compiling import Compilation, run_compiled, should_compile
from weatherzoo.layers.tuning.hooks import is_known
from weatherzoo.layers.tuning.products import Linear

Function = Callable[..., Tensor]


class Fusion(NamedTuple):
    """The fused kernels that one call of a block uses."""

    kernel: tuple[str, torch.dtype] | None = None  # as in `Windows`
    fuses_gelu: bool = False

    def branches(self, block: Any) -> tuple[Function, Function]:
        """The block's attention and its MLP, with these kernels in them."""
        attention = partial(_attend, block.attention, self) if self.kernel else block.attention
        return attention, partial(_mlp_with_fused_gelu, block) if self.fuses_gelu else block.mlp


UNFUSED: Fusion = Fusion()


def compilable_block(method: Function) -> Function:
    """Run a block's method compiled and with fused kernels, if the block is set to compile.

    The method's signature is `method(x, noise, kept, overwrite, fusion)`.
    """

    @wraps(method)
    def run(block: Any, x: Tensor, noise: Tensor | None, kept: Any, overwrite: bool) -> Tensor:
        if should_compile(block):
            fusion = _choose(block, x, block.compilation)
            eagerly = partial(method, block, x, noise, kept, overwrite)
            # Compiled code never overwrites its input, and one graph serves both kinds of call.
            inputs = x, noise, kept, False, fusion
            return run_compiled(method, block, inputs, eagerly, bool(fusion.kernel))
        if x.is_meta and torch.compiler.is_compiling() and not torch.compiler.is_exporting():
            # A step is traced on the meta device to count the work of the compiled path on a GPU.
            return method(block, x, noise, kept, False, _choose(block, x, Compilation()))
        return method(block, x, noise, kept, overwrite)

    return run


def compilable_attention(forward: Function) -> Function:
    """Run `forward(x, windows)` compiled, for an attention layer that is outside any block."""

    @wraps(forward)
    def run(layer: Any, x: Tensor, windows: Windows | None = None) -> Tensor:
        if windows is not None or not should_compile(layer):
            return forward(layer, x, windows)
        layer.check_shape(x)
        fusion = Fusion(_choose_kernel(layer, x, layer.compilation))
        eagerly = partial(forward, layer, x)
        return run_compiled(
            _attend_alone, layer, (forward, x, fusion), eagerly, bool(fusion.kernel)
        )

    return run


def fusable(mix: Function) -> Function:
    """Have the fused kernel do the work of an attention layer's `mix`, if `windows` ask for it."""

    @wraps(mix)
    def run(layer: Any, qkv: Tensor, windows: Windows) -> Tensor:
        # A replaced projection may give another type than that with which the kernel was checked.
        if windows.kernel is None or windows.kernel[1] != qkv.dtype:
            return mix(layer, qkv, windows)
        table = layer.bias_table.float()
        return torch.ops.weatherzoo.earth_attention(qkv, table, windows.kernel[0])[0]

    return run


def _choose(block: Any, x: Tensor, compilation: Compilation) -> Fusion:
    if not (is_known(block) and is_known(block.attention)):
        compilation.without_kernel = "a block or its attention was replaced"
        return UNFUSED
    block.attention.check_shape(x)
    fuses_gelu = (
        x.device.type in ("cuda", "meta")
        and not torch.is_grad_enabled()
        and type(block.mlp_in) is Linear
        and block.mlp_in.bias is not None
        and _type_of_products(x) == torch.bfloat16
    )
    return Fusion(_choose_kernel(block.attention, x, compilation), fuses_gelu)


def _choose_kernel(
    layer: Any, x: Tensor, compilation: Compilation
) -> tuple[str, torch.dtype] | None:
    """Choose the fused kernel's layout and type, or return None and record why it is unused."""
    # The kernel's modules register the operator and load Triton, which only this path needs.
    from weatherzoo.layers.tuning.kernel.check import why_not_served, why_not_trusted
    from weatherzoo.layers.tuning.kernel.tables import as_text

    dtype = _type_of_products(x)
    if not is_known(layer):
        compilation.without_kernel = "the attention was replaced"
    elif reason := why_not_served(layer, dtype, x.device):
        compilation.without_kernel = reason
    elif reason := why_not_trusted(layer, dtype, x.device, len(x)):
        compilation.without_kernel = compilation.kernel_failure = reason
    else:
        return as_text(layer.layout), dtype
    return None


def _type_of_products(x: Tensor) -> torch.dtype:
    """The type that a linear layer gives for `x`, which autocast may decide."""
    nothing = x.new_empty(0, 1)
    return F.linear(nothing, nothing).dtype


def _attend(layer: Any, fusion: Fusion, x: Tensor) -> Tensor:
    return layer(x, layer.partition.windows()._replace(kernel=fusion.kernel))


def _attend_alone(layer: Any, forward: Function, x: Tensor, fusion: Fusion) -> Tensor:
    """Run an attention layer's `forward` with the fused kernel, without firing its hooks again."""
    return forward(layer, x, layer.partition.windows()._replace(kernel=fusion.kernel))


def _mlp_with_fused_gelu(block: Any, x: Tensor) -> Tensor:
    """A block's MLP in bfloat16, whose hidden layer is written once and not three times.

    cuBLAS approximates the GELU by tanh, which is off by under 0.0005. In return the GELU's input
    is not rounded to bfloat16, which on the whole is the larger error. There is no gradient.
    """
    first = block.mlp_in
    rows, weight, bias = (part.bfloat16() for part in (x.flatten(0, -2), first.weight, first.bias))
    hidden = torch._addmm_activation(bias, rows, weight.T, use_gelu=True)
    return block.mlp_out(hidden.unflatten(0, x.shape[:-1]))
