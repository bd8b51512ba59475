"""Pangu-Weather's perturbations of the initial state: three octaves of Perlin noise."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from weatherzoo.domain.grid import Grid

AMPLITUDE = 0.2  # of the first octave, in standard deviations
OCTAVES = {12: 1, 24: 0.5, 48: 0.25}  # periods along each axis: share of the amplitude
POLAR_CAP = 10  # degrees from a pole, within which the noise fades


class PerlinNoise:
    """Draws Perlin noise on a grid, periodic in longitude, on `device`.

    Each node of an octave's lattice adds the dot product of its gradient and the offset from it,
    faded with distance. Offset and fade both split into a factor for the row and one for the
    column, so the sum over all nodes is a product of matrices.
    """

    def __init__(self, grid: Grid, device: torch.device, amplitude: float = AMPLITUDE) -> None:
        rows, columns = grid.shape
        by_row, self.by_column = [], []
        for periods, share in OCTAVES.items():
            south = np.arange(rows)[:, None] * periods / rows - np.arange(periods + 1)
            east = np.arange(columns) * periods / columns - np.arange(periods)[:, None]
            east = (east + periods / 2) % periods - periods / 2
            weight = amplitude * share * math.sqrt(2) * _fade(south)  # unscaled, it peaks at 1/√2
            by_row += [weight * south, weight]
            self.by_column += [_tensor(_fade(east) * factor, device) for factor in (1, east)]
        # A pole is one point. Only zero is a single value there for winds as well as for scalars,
        # since the directions of u and v turn with the longitude.
        from_pole = 90 - np.abs(np.array(grid.latitude))[:, None]
        self.by_row = _tensor(np.hstack(by_row) * (1 - _fade(from_pole / POLAR_CAP)), device)

    def __call__(self, channels: int, seed: Sequence[int]) -> Tensor:
        """Draw noise of shape (channel, latitude, longitude), independently for each channel."""
        # The few random numbers come from NumPy, since torch's differ from one device to another.
        random = np.random.default_rng(seed)
        gradients = []
        for periods in OCTAVES:
            drawn = random.uniform(0, 2 * np.pi, (channels, periods + 1, periods))
            angles = _tensor(drawn, self.by_row.device)
            gradients += [angles.cos(), angles.sin()]
        lines = [part @ factor for part, factor in zip(gradients, self.by_column, strict=True)]
        return self.by_row @ torch.cat(lines, 1)


def _fade(offset: np.ndarray) -> np.ndarray:
    """Compute Perlin's smooth step, which falls from 1 at no offset to 0 at an offset of 1."""
    near = np.maximum(1 - np.abs(offset), 0)
    return near**3 * (10 - 15 * near + 6 * near**2)


def _tensor(values: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(values.astype(np.float32)).to(device)
