"""What the released FengWu has that the other networks lack. `test_networks.py` has the rest."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from weatherzoo.layers.conventions import Style
from weatherzoo.layers.patches import OverlappingEmbedding, OverlappingRecovery
from weatherzoo.models import Fields, ReleasedFengWu
from weatherzoo.models.roles import Joins, OnTokens, Reads, Serves, Writes

SIZES = {
    "dim": 4,
    "depths": (1, 1, 1),
    "heads": (1, 1, 2),
    "fuser_dim": 8,
    "fuser_depths": (1, 1),
    "fuser_heads": 1,
    "window": (2, 4),
}


def make(fields, **options):
    torch.manual_seed(0)
    state = torch.randn(1, fields.frames, fields.channels, *fields.grid)
    return ReleasedFengWu(fields, **SIZES | options), state


def test_the_released_sizes_have_the_released_number_of_parameters():
    with torch.device("meta"):
        network = ReleasedFengWu(Fields((721, 1440), frames=2))
    assert sum(p.numel() for p in network.parameters()) == 427_437_066
    windows = [layer.layout.window for layer in network.attention_layers().values()]
    assert (windows.count((90, 180)), windows.count((6, 12))) == (4, 80)


@pytest.mark.parametrize("grid", [(1, 1), (2, 3), (9, 8), (10, 11)], ids=str)
@pytest.mark.parametrize("patch", [(2, 2), (4, 3)], ids=str)
@pytest.mark.parametrize("wrap", [True, False])
def test_overlapping_patches_are_convolutions_on_a_padded_grid(grid, patch, wrap):
    torch.manual_seed(0)
    style, x = Style((2, 2), wrap_longitude=wrap), torch.randn(2, 3, *grid)
    embed = OverlappingEmbedding(3, 5, patch, style)
    recover = OverlappingRecovery(5, 3, patch, grid, style)
    for bias in embed.bias, recover.bias:
        torch.nn.init.normal_(bias)
    kernel, columns = (patch[0] + 1, patch[1]), grid[1] + -grid[1] % patch[1]
    rows = next(n for n in range(kernel[0], 99, patch[0]) if n >= grid[0])
    padded = torch.zeros(2, 3, rows, columns)
    for column in range(columns if wrap else grid[1]):
        padded[:, :, : grid[0], column] = x[..., column % grid[1]]

    tokens = F.conv2d(padded, embed.weight.view(5, 3, *kernel), embed.bias, patch)
    torch.testing.assert_close(embed(x), tokens.permute(0, 2, 3, 1))
    maps = F.conv_transpose2d(tokens, recover.weight.T.reshape(5, 3, *kernel), recover.bias, patch)
    torch.testing.assert_close(recover(embed(x)), maps[:, :, : grid[0], : grid[1]])


@pytest.mark.parametrize("grid", [(1, 1), (2, 5), (8, 16), (19, 7)], ids=str)
@pytest.mark.parametrize("wrap", [True, False])
def test_any_grid_gets_a_forecast_in_which_each_cell_counts(grid, wrap):
    network, state = make(Fields(grid, 1, 1, 2, frames=3, wrap_longitude=wrap))
    mean, log_variance = network(state.requires_grad_())
    assert mean.shape == log_variance.shape == (1, 3, *grid)
    mean[0, 0, 0, 0].backward()
    assert state.grad.all()  # through the blocks on the whole grid


@pytest.mark.parametrize("recompute", [False, True])
def test_no_tensor_holds_the_scores_of_the_whole_grid_in_training(recompute):
    class Largest(TorchDispatchMode):
        values = 0

        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            out = operator(*args, **(kwargs or {}))
            sizes = [one.numel() for one in tree_leaves(out) if torch.is_tensor(one)]
            self.values = max([self.values, *sizes])
            return out

    # More tokens than a window with a bias or a mask may have.
    network, state = make(Fields((73, 144), 1, 0, 0), depths=(1,), heads=(1,))
    network.recompute_activations(recompute)
    with Largest() as largest:
        network(state)[0].sum().backward()
    tokens = 36 * 72
    assert network.fuser.whole_grid[0].attention.qkv.weight.grad.any()
    assert tokens < largest.values <= 32 * tokens


def test_blocks_on_the_whole_grid_need_no_shift():
    fields = Fields((33, 64), 1, 0, 0)
    assert not make(fields)[0].never_shifts
    assert make(fields, fuser_depths=(0, 1))[0].never_shifts


@torch.no_grad()
def test_the_token_map_names_a_token_that_a_cell_changes():
    network, state = make(Fields((18, 21), 1, 2, 2))
    layers, seen = network.attention_layers(), {}
    for name, layer in layers.items():
        layer.out.weight.zero_()  # so that a change stays in its token
        layer.register_forward_pre_hook(lambda _, x, name=name: seen.update({name: x[0][0]}))
    network(state)
    before = dict(seen)
    for channel, row, column in [(0, 0, 3), (1, 7, 8), (2, 8, 7), (4, 17, 20)]:
        changed = state.clone()
        changed[:, :, channel, row, column] += 1
        network(changed)
        for name in layers:
            moved, tokens = (seen[name] != before[name]).any(-1), network.token_map(name)
            assert moved.any() == (tokens.level[channel] == 0) or ".decoder." in name, name
            assert tokens.level[channel] < 0 or moved[tokens.row[row], tokens.column[column]], name
            # Two patches share a row, and the last column's patch is filled up with the first.
            assert moved.sum() <= 2 or ".decoder." in name, name


def test_every_tensor_whose_shape_follows_the_task_has_a_role():
    small, _ = make(Fields((9, 16), 1, 2, 2))
    large, _ = make(Fields((20, 30), 2, 3, 3, frames=2, context=1))
    roles, shapes = small.roles(), {name: one.shape for name, one in large.state_dict().items()}
    for name, tensor in small.state_dict().items():
        role = roles.get(name) or roles.get(name.rpartition(".")[0])
        if name.endswith(("position_table", "embed.weight", "recover.weight", "recover.bias")):
            assert isinstance(role, OnTokens | Reads | Writes), name
        else:
            assert tensor.shape == shapes[name], name
    assert isinstance(roles["branches.2"], Serves)
    assert isinstance(roles["branches.2.to_fuser"], Joins)
    assert list(roles["branches.2.recover"].maps) == [3, 4, 8, 9]


def test_a_position_table_says_where_its_tokens_lie():
    roles = make(Fields((17, 24), 1, 0, 0))[0].roles()
    # The first patch has the rows 0 to 2 and two columns; the fuser's first has 0 to 8, and eight.
    fine, coarse = roles["branches.0.position_table"], roles["fuser.position_table"]
    np.testing.assert_array_equal(fine.rows, np.arange(1, 16, 2))
    np.testing.assert_array_equal(fine.columns, np.arange(0.5, 23, 2))
    np.testing.assert_array_equal(coarse.rows, [4, 12])
    np.testing.assert_array_equal(coarse.columns, [3.5, 11.5, 19.5])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"heads": (1, 1)}, "as many stages"),
        ({"heads": (2, 1, 1)}, "multiples of 4"),
        ({"fuser_heads": 4}, "multiples of 4"),
    ],
)
def test_sizes_that_do_not_go_together_are_named(options, message):
    ReleasedFengWu.check_options(SIZES)
    with pytest.raises(ValueError, match=message):
        ReleasedFengWu.check_options(SIZES | options)
