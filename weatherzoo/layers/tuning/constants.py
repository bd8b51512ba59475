"""Work out once the tensors that are the same at every step, such as indices."""

from collections.abc import Callable, Hashable
from functools import lru_cache, wraps
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch._guards import active_fake_mode

KEPT = 64  # results of each function; the released FengWu has nine layouts

Result = TypeVar("Result")


def constant(make: Callable[..., Result]) -> Callable[..., Result]:
    """Keep the tensors that `make` returns, for all layers that pass the same arguments."""
    # A tensor that was made in inference mode could not be used in training later.
    kept = lru_cache(KEPT)(torch.inference_mode(False)(make))

    @wraps(make)
    def get(*arguments: Hashable) -> Result:
        return make(*arguments) if is_traced() else kept(*arguments)

    return get


def is_traced() -> bool:
    """Whether new tensors are a tracer's stand-ins, which must not be kept after the trace."""
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or active_fake_mode() is not None
    )


def index_tensor(array: np.ndarray, device: torch.device, dtype: type = np.int32) -> Tensor:
    """Copy an array of indices to a device, without waiting for the device."""
    tensor = torch.from_numpy(np.ascontiguousarray(array, dtype))
    return tensor.to(device, non_blocking=device.type == "cuda")
