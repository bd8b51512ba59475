import math
from itertools import product

import numpy as np
import torch

from weatherzoo.domain.grid import Grid
from weatherzoo.forecasting.perlin import PerlinNoise

CPU = torch.device("cpu")


def textbook(angles, y, x):
    """Perlin's noise at one point, by interpolation between the four corners of its cell."""
    row, column = int(y), int(x)
    v, u = (6 * t**5 - 15 * t**4 + 10 * t**3 for t in (y - row, x - column))
    total = 0
    for down, along in product((0, 1), repeat=2):
        angle = angles[row + down, (column + along) % angles.shape[1]]
        dot = math.cos(angle) * (y - row - down) + math.sin(angle) * (x - column - along)
        total += dot * (v if down else 1 - v) * (u if along else 1 - u)
    return math.sqrt(2) * total


def test_away_from_the_poles_it_is_three_octaves_of_perlins_noise():
    random, expected = np.random.default_rng([7, 1]), np.zeros((2, 11, 17))
    for periods, amplitude in [(12, 0.2), (24, 0.1), (48, 0.05)]:
        angles = random.uniform(0, 2 * np.pi, (2, periods + 1, periods))
        for c, i, j in np.ndindex(expected.shape):
            expected[c, i, j] += amplitude * textbook(angles[c], periods * i / 11, periods * j / 17)
    noise = PerlinNoise(Grid.globe(11, 17), CPU)(2, [7, 1])
    np.testing.assert_allclose(noise[:, 1:-1], expected[:, 1:-1], atol=1e-5)


def test_it_has_no_seam_and_keeps_within_its_amplitudes():
    noise = PerlinNoise(Grid.globe(91, 480), CPU)(3, [0]).numpy()
    jumps = np.abs(noise - np.roll(noise, 1, -1)).mean((0, 1))
    assert jumps[0] < 1.2 * jumps[1:].max()
    assert 0.15 < np.abs(noise).max() <= 0.35


def test_a_pole_has_one_value_and_no_cliff_beside_it():
    noise = PerlinNoise(Grid.globe(181, 360), CPU)(3, [0]).numpy()
    assert not np.ptp(noise[:, [0, -1]], axis=-1).any()
    steps = np.abs(np.diff(noise, axis=1)).max((0, 2))
    assert max(steps[0], steps[-1]) < 0.1 * np.median(steps)


def test_a_regions_edges_are_perturbed_like_its_inside():
    region = Grid(tuple(np.linspace(70, 40, 31).tolist()), tuple(map(float, range(50))))
    spread = PerlinNoise(region, CPU)(20, [0]).std((0, 2))
    assert spread.min() > 0.5 * spread.max()
