"""Pangu-Weather's perturbations of the initial state: three octaves of Perlin noise."""

from collections.abc import Sequence

import numpy as np

OCTAVES = {12: 0.2, 24: 0.1, 48: 0.05}  # periods along each axis: amplitude in normalised units


def perturbation(shape: tuple[int, int, int], seed: Sequence[int]) -> np.ndarray:
    """Independent noise for each channel of (channel, latitude, longitude)."""
    random = np.random.default_rng(seed)
    noise = np.zeros(shape, np.float32)
    for periods, amplitude in OCTAVES.items():
        angles = random.uniform(0, 2 * np.pi, (shape[0], periods + 1, periods))
        noise += amplitude * perlin(angles.astype(np.float32), *shape[1:])
    return noise


def perlin(angles: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Noise within ±1, periodic in longitude, from the gradients' directions on a lattice.

    Each node adds its fade times the dot product of its gradient and the offset from it. Both
    factors split by axis, so the sum over the nodes is two matrix products.
    """
    nodes_down, nodes_round = angles.shape[-2:]
    down = np.arange(rows)[:, None] * (nodes_down - 1) / rows - np.arange(nodes_down)
    along = np.arange(columns) * nodes_round / columns - np.arange(nodes_round)[:, None]
    along = (along + nodes_round / 2) % nodes_round - nodes_round / 2
    down, along = down.astype(np.float32), along.astype(np.float32)
    noise = (_fade(down) * down) @ np.cos(angles) @ _fade(along)
    noise += _fade(down) @ np.sin(angles) @ (_fade(along) * along)
    return noise * 2**0.5


def _fade(offset: np.ndarray) -> np.ndarray:
    near = np.maximum(1 - np.abs(offset), 0)
    return near**3 * (10 - 15 * near + 6 * near**2)
