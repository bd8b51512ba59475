import math
from itertools import product

import numpy as np

from weatherzoo.forecasting.perlin import perlin, perturbation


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


def test_it_is_perlins_noise():
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, (4, 5))
    expected = [[textbook(angles, 3 * i / 11, 5 * j / 17) for j in range(17)] for i in range(11)]
    np.testing.assert_allclose(perlin(angles, 11, 17), expected, atol=1e-5)


def test_it_has_no_seam_and_keeps_within_its_amplitudes():
    noise = perturbation((3, 91, 480), [0])
    jumps = np.abs(noise - np.roll(noise, 1, -1)).mean((0, 1))
    assert jumps[0] < 1.2 * jumps[1:].max()
    assert 0.15 < np.abs(noise).max() <= 0.35
