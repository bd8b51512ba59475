"""The papers' networks at 0.25°, or narrow ones on a small grid where there is no GPU."""

from typing import Any

import torch
from torch import Tensor, nn

from scripts.benchmarks.cases import Case
from scripts.benchmarks.jobs import build
from scripts.gpu_checks.rows import DEVICE, ON_GPU
from weatherzoo.models import FengWu, Fields, Network, Pangu

GRID = (721, 1440) if ON_GPU else (24, 96)
LEVELS = {"Pangu": 13, "FengWu": 37 if ON_GPU else 13}
_SMALL: dict[str, dict[str, Any]] = {
    "Pangu": {"dim": 8, "depths": (2, 1, 1, 1), "heads": (1, 1, 1, 1)},
    "FengWu": {"dim": 8, "depths": (2, 1, 1), "heads": (1, 1)},
}


def build_network(name: str) -> tuple[Network, list[Tensor]]:
    """An untrained network and its inputs, on the device."""
    torch.manual_seed(0)
    fields = Fields(GRID, levels=LEVELS[name], context=3 if name == "Pangu" else 0)
    network = (Pangu if name == "Pangu" else FengWu)(fields, **({} if ON_GPU else _SMALL[name]))
    shapes = (1, 1, fields.channels, *GRID), (1, fields.context, *GRID)
    return network.to(DEVICE), [torch.randn(shape, device=DEVICE) for shape in shapes]


def build_physicsnemo(name: str) -> tuple[nn.Module, list[Tensor]]:
    sizes = {} if ON_GPU else {"embed_dim": 8, "num_heads": (1, 1, 1, 1)}
    model, x = build("physicsnemo", Case(name.capitalize(), GRID, LEVELS[name]), **sizes)
    return model.to(DEVICE), [x.to(DEVICE)]
