from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.devices import DEVICE, DTYPES, forbid_synchronisation
from weatherzoo.layers.block import Block
from weatherzoo.layers.conventions import NATIVE, PHYSICSNEMO, PUBLISHED_PANGU
from weatherzoo.layers.earth_attention import EarthAttention
from weatherzoo.layers.tuning import pieces
from weatherzoo.models import FengWu, Fields, Pangu, ReleasedFengWu

SIZES = {
    Pangu: {"depths": (2, 2, 1, 1), "heads": (1, 2, 2, 1), "patch": (2, 2, 2)},
    FengWu: {"depths": (2, 2, 2), "heads": (1, 2), "patch": (2, 2)},
    ReleasedFengWu: {
        "depths": (2, 2),
        "heads": (1, 2),
        "patch": (2, 2),
        "fuser_dim": 16,
        "fuser_depths": (1, 2),
        "fuser_heads": 2,
        "log_variance": False,
    },
}
LEGACY = replace(NATIVE, legacy_mask=True)
FIELDS = Fields((9, 32), surface=2, upper=1, levels=3, frames=2, context=1)


@pytest.fixture(params=SIZES, ids=lambda kind: kind.__name__)
def kind(request):
    return request.param


def make(kind, fields=FIELDS, dtype=torch.float64, **options):
    torch.manual_seed(0)
    options = {"dim": 8, "window": (2, 2, 4)} | SIZES[kind] | options
    if kind is ReleasedFengWu:
        options["window"] = options["window"][-2:]
    network = kind(fields, **options)
    state = torch.randn(2, fields.frames, fields.channels, *fields.grid)
    context = torch.randn(2, fields.context, *fields.grid)
    return network.to(DEVICE, dtype).eval(), state.to(DEVICE, dtype), context.to(DEVICE, dtype)


def make_local(kind, *arguments, **options):
    """Without what ties the released FengWu to a longitude: tables, and a whole grid's angles."""
    if kind is ReleasedFengWu:
        options["fuser_depths"] = (0, 2)
    network, *inputs = make(kind, *arguments, **options)
    for name, parameter in network.named_parameters():
        if name.endswith("position_table"):
            parameter.detach().zero_()
    return network, *inputs


@pytest.mark.parametrize(("conventions", "commutes"), [(NATIVE, True), (LEGACY, False)])
@torch.no_grad()
def test_turning_the_globe_by_a_coarse_window_turns_the_forecast(kind, conventions, commutes):
    network, *inputs = make_local(kind, conventions=conventions)
    turned, _ = network(*(x.roll(16, -1) for x in inputs))
    assert torch.allclose(turned, network(*inputs)[0].roll(16, -1), 0, 1e-10) == commutes


@pytest.mark.parametrize("columns", [64, 65, 66, 70, 75])
@pytest.mark.parametrize("wrap", [True, False])
@torch.no_grad()
def test_weather_crosses_the_edge_of_every_global_grid_and_no_regional_one(kind, columns, wrap):
    fields = replace(FIELDS, grid=(4, columns), wrap_longitude=wrap)
    network, state, context = make_local(kind, fields, window=(2, 2, 2))
    for source, target in [(0, -1), (-1, 0)]:
        changed = state.clone()
        changed[..., source] += 1
        moved = (network(changed, context)[0] != network(state, context)[0])[..., target]
        assert moved.all() if wrap else not moved.any()


@pytest.mark.parametrize(
    ("surface", "upper", "levels"), [(3, 0, 0), (0, 2, 5), (1, 1, 1), (0, 1, 1)]
)
@pytest.mark.parametrize("context", [0, 2])
def test_any_set_of_fields_trains_every_parameter(kind, surface, upper, levels, context):
    fields = Fields((7, 11), surface, upper, levels, context=context)
    network, *inputs = make(kind, fields, torch.float32, log_variance=True)
    mean, log_variance = network(*inputs)
    assert mean.shape == log_variance.shape == (2, fields.channels, 7, 11)
    (mean + log_variance).square().sum().backward()
    assert [name for name, p in network.named_parameters() if not p.grad.any()] == []
    assert network.uses_every_weight


@torch.no_grad()
def test_log_variance_stays_within_its_bounds(kind):
    network, state, context = make(kind, log_variance=True)
    for name, parameter in network.named_parameters():
        parameter.mul_(1000 if "recover" in name else 1)
    _, log_variance = network(state, context)
    assert log_variance.min().item() == pytest.approx(-10, abs=1e-3)
    assert log_variance.max().item() == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_forward_and_backward_are_finite_without_synchronisation(kind, dtype):
    network, *inputs = make(kind, dtype=dtype)
    with forbid_synchronisation():
        network.train()(*inputs)[0].square().mean().backward()
    assert all(p.grad.isfinite().all() for p in network.parameters())


@pytest.mark.parametrize("conventions", [NATIVE, PUBLISHED_PANGU], ids=["before", "after"])
def test_pieces_and_recomputation_change_neither_values_nor_gradients(
    kind, conventions, monkeypatch
):
    def run(recompute):
        fields = replace(FIELDS, wrap_longitude=False)
        network, *inputs = make(kind, fields, window=(2, 4, 8), conventions=conventions)
        network.train().recompute_activations(recompute)
        with torch.no_grad():
            inferred = network(*inputs)[0]
        network(*inputs)[0].square().sum().backward()
        return inferred, [p.grad for p in network.parameters()]

    whole = run(False)
    monkeypatch.setattr(pieces, "CPU_PIECE", 1)
    monkeypatch.setattr(pieces, "GPU_PIECE", 1)
    monkeypatch.setattr(pieces, "LARGE_GRID", 1)
    torch.testing.assert_close(run(True), whole)


@pytest.mark.parametrize(
    "conventions", [NATIVE, LEGACY, PHYSICSNEMO], ids=["ours", "cut", "centre"]
)
@torch.no_grad()
def test_overwriting_between_blocks_shows_neither_in_the_result_nor_to_hooks(
    kind, conventions, monkeypatch
):
    fields = replace(FIELDS, grid=(9, 27))  # so that the padding repeats columns
    monkeypatch.setattr(pieces, "CPU_PIECE", 1)
    monkeypatch.setattr(pieces, "GPU_PIECE", 1)
    network, *inputs = make(kind, fields, conventions=conventions)
    with torch.enable_grad():  # under which nothing is overwritten
        expected = network(*inputs)[0]
    torch.testing.assert_close(network(*inputs)[0], expected)

    seen = []
    first = next(module for module in network.modules() if isinstance(module, Block))
    first.register_forward_hook(lambda _, inputs, out: seen.extend([out, out.clone()]))
    network(*inputs)
    assert torch.equal(*seen)


def test_compiles_without_a_graph_break(kind):
    # FengWu in inference, and the others in training, with all that they can switch on.
    trains = kind is not FengWu
    options = {
        Pangu: {"depths": (2, 1, 1, 1), "noise": 2},
        FengWu: {"depths": (1, 1, 2)},
        ReleasedFengWu: {"depths": (1, 1), "noise": 2},
    }[kind]
    fields = replace(FIELDS, surface=0)
    network, *inputs = make(kind, fields, torch.float32, log_variance=trains, **options)
    network.train(trains).recompute_activations(trains)
    outputs = []
    for model in network, torch.compile(network, fullgraph=True, backend="eager"):
        torch.manual_seed(0)
        with torch.set_grad_enabled(trains):
            outputs.append(model(*inputs))
    torch.testing.assert_close(*outputs)


@torch.no_grad()
def test_drop_path_skips_whole_samples_and_keeps_the_mean():
    torch.manual_seed(0)
    block = Block(EarthAttention(4, 1, (2, 2), (2, 2)), mlp_ratio=1, drop_path=0.25)
    block.mlp_out.weight.zero_()
    x = torch.randn(1, 2, 2, 4).expand(2000, -1, -1, -1)
    branch, dropped = block.eval()(x) - x, block.train()(x) - x
    kept = dropped.flatten(1).any(1)
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.04)
    torch.testing.assert_close(dropped[kept], branch[kept] / 0.75)


@pytest.mark.parametrize(
    "conventions", [NATIVE, replace(PHYSICSNEMO, top_down=True)], ids=["ours", "centred"]
)
@pytest.mark.parametrize("kind", [Pangu, FengWu])
@torch.no_grad()
def test_the_token_map_names_the_token_that_a_cell_changes(kind, conventions):
    fields = Fields((9, 13), surface=1, upper=2, levels=4)
    patch = (3, 4, 4)[-len(SIZES[kind]["patch"]) :]
    network, state, _ = make(kind, fields, patch=patch, conventions=conventions)
    layers, seen = network.attention_layers(), {}
    for name, layer in layers.items():
        layer.out.weight.zero_()  # so that a change stays in its token
        layer.register_forward_pre_hook(lambda _, x, name=name: seen.update({name: x[0][0]}))
    network(state)
    before = dict(seen)
    for channel, row, column in [(0, 0, 3), (1, 3, 6), (4, 7, 7), (6, 8, 12)]:
        changed = state.clone()
        changed[:, :, channel, row, column] += 1
        network(changed)
        for name, layer in layers.items():
            moved = (seen[name] != before[name]).any(-1).view(-1, *layer.layout.resolution[-2:])
            tokens = network.token_map(name)
            level = tokens.level[channel]
            assert moved.any() == (level >= 0), name
            assert level < 0 or moved[level, tokens.row[row], tokens.column[column]], name
            # On the way back up, a change spreads over the four tokens that were merged.
            assert moved.sum() <= (4 if "stage4" in name else 1), name


@pytest.mark.parametrize("conventions", [NATIVE, PUBLISHED_PANGU], ids=["before", "after"])
def test_zero_noise_gives_the_parent_and_other_noise_trains_its_weights(kind, conventions):
    parent, *inputs = make(kind, conventions=conventions)
    network, *_ = make(kind, conventions=conventions, noise=3)
    new = network.load_state_dict(parent.state_dict(), strict=False).missing_keys
    assert len(new) == 2 * len(network.attention_layers())
    assert all("noise" in name for name in new)
    expected = parent(*inputs)[0]
    assert torch.equal(network(*inputs)[0], expected)

    noise = torch.tensor([[0, 0, 0], [1, -1, 0.5]]).to(expected)
    network.recompute_activations()
    out = network(*inputs, noise)[0]
    assert torch.equal(out[0], expected[0])
    assert 0 < (out[1] - expected[1]).std() < 0.3 * expected.std()
    out.square().sum().backward()
    assert all(network.get_parameter(name).grad.any() for name in new)
    with pytest.raises(ValueError, match=r"shape \(2, 3\)"):
        network(*inputs, noise[:1])
    with pytest.raises(ValueError, match="takes no noise"):
        parent(*inputs, noise)


@torch.no_grad()
def test_noise_adds_a_pattern_and_changes_the_layer_norms_own_scale_and_shift(monkeypatch):
    monkeypatch.setattr(pieces, "CPU_PIECE", 1)
    torch.manual_seed(0)
    block = Block(EarthAttention(4, 1, (2, 4, 4), (2, 2, 2)), 1, drop_path=0, noise=3)
    x, noise = torch.randn(1, 2, 4, 4, 4), 30 * torch.randn(1, 3)
    noisy = block(x, noise=noise)
    changes = (block.noise.to_norms.weight @ noise[0] / 3**0.5).view(2, 2, 4)
    for norm, (scale, shift) in zip((block.attention_norm, block.mlp_norm), changes, strict=True):
        norm.weight += scale
        norm.bias += shift
    # Trained models depend on this very table.
    picks = np.random.RandomState(0).randint(6, size=(4, 4, 8))
    picked = noise[0, picks % 3] * torch.from_numpy(np.where(picks < 3, 1, -1))
    torch.testing.assert_close(noisy, block(x + picked @ block.noise.to_tokens.weight.T))


@pytest.mark.parametrize("kind", [Pangu, FengWu])
def test_a_network_says_when_no_window_shifts(kind):
    ones = [1] * len(SIZES[kind]["depths"])
    assert make(kind, depths=ones)[0].never_shifts
    assert not make(kind, depths=[*ones[1:], 2])[0].never_shifts
    assert not make(kind, depths=ones, window=(8, 8, 16))[0].never_shifts  # one window holds all


def test_the_paper_sized_pangu_has_the_published_number_of_parameters():
    with torch.device("meta"):
        network = Pangu(Fields((721, 1440)), built_in_maps=True, conventions=PUBLISHED_PANGU)
    assert sum(p.numel() for p in network.parameters()) == 64_226_528


def test_a_misshapen_input_is_refused(kind):
    network, state, context = make(kind)
    with pytest.raises(ValueError, match="must have the shapes"):
        network(state[:, :1], context)
