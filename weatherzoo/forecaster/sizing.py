"""Refuse a network that is too large, before its weights are allocated."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import get_ident

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.card import Card
from weatherzoo.forecaster.torch_forecaster import TorchForecaster

MAX_PARAMETERS = 2**34  # forty times FengWu's


@contextmanager
def parameter_limit(limit: int, refusal: str) -> Iterator[None]:
    """Stop the building of a network once it passes `limit` parameters.

    A layer registers its weights before it fills them, and until then they take no memory.
    """
    counts: dict[tuple[int, str], int] = {}
    seen: set[int] = set()
    thread, total = get_ident(), 0

    def count(module: nn.Module, name: str, parameter: Tensor) -> None:
        nonlocal total
        if get_ident() == thread and id(parameter) not in seen:  # tied weights count once
            seen.add(id(parameter))
            total += parameter.numel() - counts.get((id(module), name), 0)
            counts[id(module), name] = parameter.numel()
            if total > limit:
                raise WeatherZooError(refusal)

    with register_module_parameter_registration_hook(count):
        yield


def meta_model(card: Card) -> TorchForecaster:
    """Build a model on the meta device, where tensors have shapes but take no memory."""
    refusal = (
        f"The model would have over {MAX_PARAMETERS:,} parameters, which is the limit. "
        "Make it narrower or shallower."
    )
    with torch.device("meta"), parameter_limit(MAX_PARAMETERS, refusal):
        return TorchForecaster(card)
