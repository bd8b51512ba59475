"""The arithmetic inside a network. States and their normalisation are always float32."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from weatherzoo.errors import WeatherZooError

# The type of the activations. TF32 keeps float32, and rounds only the factors of a matrix product.
PRECISIONS = {"float32": torch.float32, "tf32": torch.float32, "bfloat16": torch.bfloat16}


def check_precision(precision: str) -> str:
    if precision not in PRECISIONS:
        raise WeatherZooError(f"The precision is '{precision}'; use {' or '.join(PRECISIONS)}.")
    return precision


def arithmetic(precision: str, device: torch.device) -> AbstractContextManager[object]:
    """The context for a network's forward pass. float32 leaves PyTorch's settings alone."""
    if check_precision(precision) == "bfloat16":
        return torch.autocast(device.type, torch.bfloat16)
    return matrix_products(precision)


def matrix_products(precision: str) -> AbstractContextManager[None]:
    """The part of a precision that also holds for a backward pass, which autocast must not wrap."""
    return _tf32() if precision == "tf32" else nullcontext()


@contextmanager
def _tf32() -> Iterator[None]:
    # PyTorch has an old and a new switch, and reading the old one raises when they disagree.
    # Setting the old one sets both, and the new one can always be read.
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    if before == "tf32":
        yield
        return
    matmul.allow_tf32 = True
    try:
        yield
    finally:
        matmul.allow_tf32 = False
        matmul.fp32_precision = before
