"""Muon (Jordan et al., 2024): momentum whose matrix is made orthogonal before each step."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from weatherzoo.layers.tuning.products import linear, onednn_is_faster

# Each Newton-Schulz iteration takes a singular value s to a s + b s³ + c s⁵.
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
ITERATIONS = 5
# A wide matrix takes its iterations in these groups, each on one Gram matrix. In a longer group
# the rounding of TF32 could grow without limit.
GROUPED_ITERATIONS = (2, 3)
ONEDNN_ROWS = 128  # from this size on, a call of oneDNN for each matrix beats one batched call


class Muon(torch.optim.Optimizer):
    """The Muon optimiser for weight matrices, scaled so that it takes AdamW's learning rates.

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
                ahead = [self._look_ahead(weight, group["momentum"]) for weight in weights]
                directions = orthogonalise(torch.stack([part.flatten(1) for part in ahead]))
                # The factor gives the update a root mean square of 0.2, about AdamW's.
                rate = group["lr"] * 0.2 * max(shape) ** 0.5
                for weight, direction in zip(weights, directions, strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(direction.reshape_as(weight), alpha=rate)

    def _look_ahead(self, weight: Tensor, momentum: float) -> Tensor:
        """Update a weight's mean gradient, and return Nesterov's direction."""
        assert weight.grad is not None
        if not self.state[weight]:
            self.state[weight]["mean"] = torch.zeros_like(weight)
        mean = self.state[weight]["mean"].lerp_(weight.grad, 1 - momentum)
        return weight.grad.lerp(mean, momentum)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of each of (batch, rows, columns) near 1, and keep its vectors."""
    rows, columns = matrices.shape[1:]
    if rows > columns:
        return orthogonalise(matrices.mT.contiguous()).mT
    x = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-7)
    groups = GROUPED_ITERATIONS if columns > 1.5 * rows else (1,) * ITERATIONS
    if x.device.type == "cpu" and rows >= ONEDNN_ROWS and onednn_is_faster():
        return torch.stack([_iterate(matrix, groups) for matrix in x])
    return _iterate(x, groups)


def _iterate(x: Tensor, groups: Iterable[int]) -> Tensor:
    """Run Newton-Schulz iterations on a wide matrix X, or on a batch of them.

    An iteration multiplies X by a polynomial of its Gram matrix X Xᵀ. Within a group, only the
    small Gram matrix is updated, and X is multiplied once by the product of the polynomials.
    """
    a, b, c = NEWTON_SCHULZ
    for count in groups:
        gram, total = _times_transpose(x, x), None
        for iteration in range(count):
            factor = _times_transpose(gram, gram).mul_(c).add_(gram, alpha=b)
            factor.diagonal(dim1=-2, dim2=-1).add_(a)
            # All these matrices are symmetric and commute, so no transpose is needed.
            total = factor if total is None else _times_transpose(total, factor)
            if iteration + 1 < count:
                gram = _times_transpose(_times_transpose(factor, gram), factor)
        assert total is not None
        x = _times_transpose(total, x.mT)
    return x


def _times_transpose(left: Tensor, right: Tensor) -> Tensor:
    return linear(left, right) if left.ndim == 2 else left @ right.mT
