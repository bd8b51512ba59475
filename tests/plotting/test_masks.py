import numpy as np
import pytest
import torch

import weatherzoo
from weatherzoo.layers.earth_attention import EarthAttention
from weatherzoo.plotting.masks import MASKS, influence


@pytest.mark.parametrize("name", MASKS)
def test_the_drawn_reach_is_that_of_real_layers(name):
    grid, window, shift, token = (3, 9, 22), (2, 4, 4), (1, 2, 2), (1, 4, 21)
    torch.manual_seed(0)
    x = torch.randn(1, *grid, 4, dtype=torch.float64).repeat(2, 1, 1, 1, 1)
    x[1, *token] += 1
    layers = [EarthAttention(4, 1, grid, window, s, conventions=MASKS[name]) for s in (None, shift)]
    first = influence(layers[1].layout, token, 3)
    for block in range(3):
        x = x + layers[block % 2].double()(x)
        assert np.array_equal((x[0] - x[1]).abs().amax(-1) > 1e-13, first <= block + 1)
    assert np.isnan(first[..., 0]).all() == (name != "corrected")


def test_the_command_draws_and_refuses(cli, tmp_path):
    out = tmp_path / "mask.png"
    for bad in (["--window=2,6,12"], ["--grid=a,b"], ["--window=0"], ["--grid=9999,9999"]):
        assert cli("plot", "mask", *bad, "--out", out).status == 2
    assert cli("plot", "mask", "--grid=3,7,30", "--window=2,6,12", "--out", out).status == 0
    assert out.read_bytes().startswith(b"\x89PNG")


def test_the_function_returns_a_figure_that_a_notebook_can_show_and_keeps_a_file(tmp_path):
    figure = weatherzoo.plot_mask((8, 12), 4, blocks=3)
    assert figure.get_suptitle() == "8 × 12 tokens, windows of 4 × 4, shifted by 2 × 2"
    assert figure._repr_png_().startswith(b"\x89PNG")
    (out := tmp_path / "mask.png").write_text("mine")
    with pytest.raises(weatherzoo.WeatherZooError, match="exists"):
        weatherzoo.plot_mask(out=out)
    assert out.read_text() == "mine"
