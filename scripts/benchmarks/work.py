"""Count the kernels that a GPU would launch, and the bytes that they would move.

The networks run on meta tensors, which have a size and no values. A kernel counts as reading each
of its arguments and writing each of its results once. PhysicsNeMo's Python runs this file too.
"""

import json
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from scripts.benchmarks.cases import CASES
from scripts.benchmarks.jobs import build

# Operators that are no views, and yet launch no kernel.
WITHOUT_KERNEL = ("empty", "new_empty", "_unsafe_view", "lift_fresh", "scalar_tensor")
# The functions that these networks call, and whose arguments CUDA's autocast would cast.
AUTOCAST = [
    (F, "linear", torch.bfloat16),
    (F, "conv2d", torch.bfloat16),
    (F, "conv3d", torch.bfloat16),
    (F, "conv_transpose2d", torch.bfloat16),
    (F, "conv_transpose3d", torch.bfloat16),
    (F, "scaled_dot_product_attention", torch.bfloat16),
    (Tensor, "__matmul__", torch.bfloat16),
    (F, "layer_norm", torch.float32),
    (F, "softmax", torch.float32),
    (F, "softplus", torch.float32),
]


@dataclass
class Work:
    launches: int = 0
    bytes: int = 0

    def add(self, moved: int, launches: int = 1) -> None:
        self.launches += launches
        self.bytes += moved


def bytes_of(*trees: object) -> int:
    """Add up the bytes of all the tensors in these containers. A broadcast axis counts once."""
    total = 0
    for tensor in filter(torch.is_tensor, tree_leaves(trees)):
        sizes = [size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride]
        total += tensor.itemsize * math.prod(sizes)
    return total


class Ledger(TorchDispatchMode):
    """A dispatch mode that sees each eager operator, and lets compiled layers stay compiled."""

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True


class WorkLedger(Ledger):
    """Adds up the work of the operators that run within it."""

    def __init__(self) -> None:
        super().__init__()
        self.work = Work()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), func._opname
        if func.is_view or name.startswith(WITHOUT_KERNEL):
            return result
        if name in ("index_select", "index"):  # these read only the rows that they take
            moved = min(bytes_of(args[0]), bytes_of(result)) + bytes_of(args[1:], result)
        elif name == "index_copy_":  # this writes only the rows that it is given
            moved = bytes_of(args[2:], args[3])
        elif name in ("copy_", "fill_", "zero_") or "_like" in name or name.startswith("new_"):
            moved = bytes_of(args[1:], result)  # these do not read their first argument
        else:
            moved = bytes_of(args, kwargs, result)
        if moved:
            self.work.add(moved)
        return result


def cuda_attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, **_: object
) -> Tensor:
    """Call the kernel that CUDA chooses for attention. A bias gets a gradient for each window."""
    bias = None if attn_mask is None else attn_mask.expand(*query.shape[:-1], key.shape[-2])
    kernel = torch.ops.aten._scaled_dot_product_efficient_attention
    return kernel(query, key, value, bias, compute_log_sumexp=torch.is_grad_enabled())[0]


@contextmanager
def as_on_cuda(precision: str) -> Iterator[None]:
    """Give meta tensors CUDA's attention kernel and, for bfloat16, the casts of its autocast."""

    def casting(function: Callable[..., Tensor], dtype: torch.dtype) -> Callable[..., Tensor]:
        def cast(*arguments: Any, **options: Any) -> Tensor:
            values = [x.to(dtype) if isinstance(x, Tensor) else x for x in arguments]
            return function(*values, **options)

        return cast

    with ExitStack() as stack:
        stack.enter_context(patch.object(F, "scaled_dot_product_attention", cuda_attention))
        if precision == "bfloat16":
            for owner, name, dtype in AUTOCAST:
                stack.enter_context(patch.object(owner, name, casting(getattr(owner, name), dtype)))
        yield


def count_physicsnemo() -> Work:
    """Count the work of one forward pass of PhysicsNeMo's Pangu at 0.25°, in bfloat16."""
    model, x = build("physicsnemo", CASES["pangu-721"])
    model, x = torch.nn.Module.to(model, "meta"), x.to("meta")
    with torch.no_grad(), as_on_cuda("bfloat16"), WorkLedger() as ledger:
        model(x)
    return ledger.work


if __name__ == "__main__":
    print(json.dumps(asdict(globals()[sys.argv[1]]())))
