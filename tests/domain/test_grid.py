import numpy as np
import pytest

from weatherzoo.domain.grid import Grid


def test_area_weights_on_a_globe():
    expected = [0.190301, 1.352990, 1.913417, 1.352990, 0.190301]
    assert Grid.globe(5, 8).area_weights() == pytest.approx(expected, abs=1e-6)


def test_a_regional_grid_ends_half_a_cell_out():
    assert Grid((60, 50, 40), (0, 10)).latitude_edges().tolist() == [65, 55, 45, 35]


def test_a_gaussian_grid_covers_the_poles():
    latitude = np.rad2deg(np.arcsin(np.polynomial.legendre.leggauss(32)[0]))[::-1]
    edges = Grid(tuple(latitude), Grid.globe(2, 64).longitude).latitude_edges()
    assert edges[[0, -1]].tolist() == [90, -90]


def test_only_a_whole_circle_wraps():
    longitude = tuple(np.arange(0, 360, 0.1, dtype=np.float32).tolist())
    assert Grid((0,), longitude).wraps
    assert not Grid((0,), longitude[:-1]).wraps
    assert not Grid((0,), (10,)).wraps


def test_grids_match_to_rounding_but_not_across_a_shift():
    grid = Grid((0.1,), (0.1, 0.2))
    assert grid.matches(Grid((float(np.float32(0.1)),), (0.1, 0.2)))
    assert not grid.matches(Grid((0.1,), (0.15, 0.25)))
