"""B against its formula on the sphere."""

import numpy as np
import pytest
import torch

from weatherzoo.assimilation.covariance import CovarianceRoot, control_size
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Task

GLOBE = Grid.globe(37, 72)
REGION = Grid(tuple(np.arange(70.0, 39, -1).tolist()), tuple(np.arange(340.0, 381).tolist()))
ARCTIC = Grid((90.0, 89.0, 88.0, 87.0), tuple(np.arange(0.0, 300, 10).tolist()))


def column_of_b(root, *place):
    """The covariances of one value with all the others."""
    control = torch.zeros(root.shape, requires_grad=True)
    return root(torch.autograd.grad(root(control)[place], control)[0]).numpy()


def vectors(grid):
    lat, lon = np.deg2rad(np.meshgrid(grid.latitude, grid.longitude, indexing="ij"))
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], -1)


@pytest.mark.parametrize(
    ("grid", "km", "row", "column"),
    [
        *((GLOBE, 700, *cell) for cell in [(18, 0), (9, 71), (1, 3), (0, 40), (36, 0)]),
        (REGION, 150, 15, 20),
        (REGION, 150, 0, 0),
        *((GLOBE, 200, *cell) for cell in [(18, 0), (2, 71), (0, 40)]),
        *((REGION, 60, *cell) for cell in [(0, 0), (15, 40)]),
        (ARCTIC, 60, 1, 0),
    ],
)
def test_it_is_a_gaussian_of_distance_across_the_seam_and_the_poles(grid, km, row, column):
    root = CovarianceRoot(Task.of(6, ["msl"]), grid, np.array([3.0]), km, 24)
    chords = 6371 * np.linalg.norm(vectors(grid) - vectors(grid)[row, column], axis=-1)
    found = column_of_b(root, 0, 0, row, column)[0, 0]
    np.testing.assert_allclose(found / 9, np.exp(-((chords / km) ** 2) / 2), atol=0.02)


@pytest.mark.parametrize("grid", [GLOBE, REGION])
@pytest.mark.parametrize("km", [50, 200, 700])
def test_the_control_follows_the_grid_however_short_the_length_scale(grid, km):
    task = Task.of(6, ["u10", "v10"], frames=2)
    size = np.prod(CovarianceRoot(task, grid, np.ones(2), km, 24).shape)
    assert size == control_size(task, grid, km) <= 4 * 2 * 3 * np.prod(grid.shape)


def test_frames_and_levels_are_correlated_and_variables_are_not():
    task = Task.of(6, ["t2m"], ["t", "z"], [500, 700], frames=2)
    found = column_of_b(CovarianceRoot(task, GLOBE, np.arange(1.0, 6), 900, 96), 1, 1, 9, 9)[
        ..., 9, 9
    ]
    expected = np.array([0, 4, 6 * np.exp(-((np.log(1.4) / 0.3) ** 2) / 2), 0, 0])
    np.testing.assert_allclose(found, [np.exp(-6 / 96) * expected, expected], atol=1e-4)


def test_a_pole_has_one_wind():
    root = CovarianceRoot(Task.of(6, ["v10", "u10"]), GLOBE, np.ones(2), 900, 96)
    v, u = root(torch.randn(root.shape, generator=torch.Generator().manual_seed(0)))[
        0, :, 0
    ].numpy()
    in_space = (1j * u - v) * np.exp(1j * np.deg2rad(GLOBE.longitude))
    assert abs(in_space[0]) > 0.1
    np.testing.assert_allclose(in_space, in_space[0], atol=1e-5)
    np.testing.assert_allclose(column_of_b(root, 0, 0, 9, 9)[0, :, 9, 9], [1, 0], atol=1e-4)
