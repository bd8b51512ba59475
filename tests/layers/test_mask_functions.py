import itertools

import pytest
import torch

from weatherzoo.layers.earth_attention import (
    get_shift_window_mask,
    window_partition,
    window_reverse,
)


@pytest.mark.parametrize(("ndim", "shape"), [(3, (4, 16, 144, 144)), (2, (4, 4, 72, 72))])
def test_the_mask_separates_what_the_roll_brought_together_but_not_in_longitude(ndim, shape):
    resolution, window, shift = (8, 24, 48)[-ndim:], (2, 6, 12)[-ndim:], (1, 3, 6)[-ndim:]
    mask = get_shift_window_mask(resolution, window, shift, ndim=ndim)
    assert mask.shape == shape
    # Neighbours on the unrolled grid lie less than a window apart in pressure and latitude.
    coordinates = torch.stack(torch.meshgrid(*map(torch.arange, resolution), indexing="ij"), -1)
    rolled = coordinates.roll([-s for s in shift], list(range(ndim)))
    windows = window_partition(rolled[None], window, ndim).flatten(2, -2)[..., :-1]
    far = ((windows[:, :, :, None] - windows[:, :, None]).abs() >= torch.tensor(window[:-1])).any(
        -1
    )
    assert torch.equal(mask, -100.0 * far)
    assert mask.stride(0) == 0


def test_a_zero_shift_masks_nothing_on_its_axis():
    assert not get_shift_window_mask((4, 12, 24), (2, 6, 12), (0, 0, 6)).any()
    mask = get_shift_window_mask((4, 12, 24), (2, 6, 12), (0, 3, 6))
    assert mask[0].flatten(1).any(1).tolist() == [False, True, False, True]


def test_partition_orders_windows_by_batch_longitude_pressure_and_latitude():
    x = torch.randn(2, 4, 6, 8, 3)
    windows = window_partition(x, (2, 2, 4))
    assert windows.shape == (4, 6, 2, 2, 4, 3)
    for b, lon, pl, lat in itertools.product(range(2), range(2), range(2), range(3)):
        expected = x[b, 2 * pl : 2 * pl + 2, 2 * lat : 2 * lat + 2, 4 * lon : 4 * lon + 4]
        assert torch.equal(windows[2 * b + lon, 3 * pl + lat], expected)
    assert torch.equal(window_reverse(windows, (2, 2, 4), Pl=4, Lat=6, Lon=8), x)


def test_partition_and_reverse_in_2d():
    x = torch.randn(2, 6, 8, 3)
    windows = window_partition(x, (2, 4), ndim=2)
    assert torch.equal(windows[3, 1], x[1, 2:4, 4:])
    assert torch.equal(window_reverse(windows, (2, 4), Lat=6, Lon=8, ndim=2), x)


def test_a_grid_that_does_not_divide_is_refused():
    with pytest.raises(ValueError, match="does not divide"):
        get_shift_window_mask((7, 24), (6, 12), (3, 6), ndim=2)
