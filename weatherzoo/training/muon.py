"""Muon (Jordan et al., 2024): momentum whose matrix is made orthogonal before each step."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


class Muon(torch.optim.Optimizer):
    """For weight matrices, at AdamW's learning rates.

    A convolution's weight counts as a matrix with one row for each output channel.
    `torch.optim.Muon` works in bfloat16, which many processors emulate at a tenth of the speed.
    """

    def __init__(self, params: Iterable[Any], momentum: float, weight_decay: float) -> None:
        super().__init__(params, {"lr": 0.0, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)  # small matrices are far quicker in batches
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[weight.flatten(1).shape].append(weight)
            for shape, weights in by_shape.items():
                ahead = torch.stack(
                    [self._look_ahead(one, group["momentum"]).flatten(1) for one in weights]
                )
                for weight, direction in zip(weights, orthogonalise(ahead), strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    # The factor gives the update a root mean square of 0.2, about AdamW's.
                    rate = group["lr"] * 0.2 * max(shape) ** 0.5
                    weight.sub_(direction.reshape_as(weight), alpha=rate)

    def _look_ahead(self, weight: Tensor, momentum: float) -> Tensor:
        """Update the mean gradient, and give Nesterov's direction."""
        assert weight.grad is not None
        if not self.state[weight]:
            self.state[weight]["mean"] = torch.zeros_like(weight)
        mean = self.state[weight]["mean"].lerp_(weight.grad, 1 - momentum)
        return weight.grad.lerp(mean, momentum)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of each matrix in a batch near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ
    x = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
