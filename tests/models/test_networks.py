from dataclasses import replace

import pytest
import torch

from tests.devices import DEVICE, DTYPES, forbid_synchronisation
from weatherzoo.layers import kernels
from weatherzoo.layers.block import Block
from weatherzoo.layers.conventions import NATIVE, PHYSICSNEMO, PUBLISHED_PANGU
from weatherzoo.layers.earth_attention import EarthAttention
from weatherzoo.models import FengWu, Fields, Pangu

SIZES = {
    Pangu: {"depths": (2, 2, 1, 1), "heads": (1, 2, 2, 1), "patch": (2, 2, 2)},
    FengWu: {"depths": (2, 2, 2), "heads": (1, 2), "patch": (2, 2)},
}
LEGACY = replace(NATIVE, legacy_mask=True)
FIELDS = Fields((9, 32), surface=2, upper=1, levels=3, frames=2, context=1)


@pytest.fixture(params=SIZES, ids=lambda kind: kind.__name__)
def kind(request):
    return request.param


def make(kind, fields=FIELDS, dtype=torch.float64, **options):
    torch.manual_seed(0)
    network = kind(fields, **({"dim": 8, "window": (2, 2, 4)} | SIZES[kind] | options))
    state = torch.randn(2, fields.frames, fields.channels, *fields.grid)
    context = torch.randn(2, fields.context, *fields.grid)
    return network.to(DEVICE, dtype).eval(), state.to(DEVICE, dtype), context.to(DEVICE, dtype)


@pytest.mark.parametrize(("conventions", "commutes"), [(NATIVE, True), (LEGACY, False)])
@torch.no_grad()
def test_turning_the_globe_by_a_coarse_window_turns_the_forecast(kind, conventions, commutes):
    network, *inputs = make(kind, conventions=conventions)
    turned, _ = network(*(x.roll(16, -1) for x in inputs))
    assert torch.allclose(turned, network(*inputs)[0].roll(16, -1), 0, 1e-10) == commutes


@pytest.mark.parametrize("columns", [64, 65, 66, 70, 75])
@pytest.mark.parametrize("wrap", [True, False])
@torch.no_grad()
def test_weather_crosses_the_edge_of_every_global_grid_and_no_regional_one(kind, columns, wrap):
    fields = replace(FIELDS, grid=(4, columns), wrap_longitude=wrap)
    network, state, context = make(kind, fields, window=(2, 2, 2))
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


@torch.no_grad()
def test_log_variance_stays_within_its_bounds(kind):
    network, state, context = make(kind, log_variance=True)
    _, log_variance = network(1000 * state, context)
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
    monkeypatch.setattr(kernels, "PIECE_VALUES", 1)
    torch.testing.assert_close(run(True), whole)


@pytest.mark.parametrize(
    "conventions", [NATIVE, LEGACY, PHYSICSNEMO], ids=["ours", "cut", "centre"]
)
@torch.no_grad()
def test_overwriting_between_blocks_shows_neither_in_the_result_nor_to_hooks(
    kind, conventions, monkeypatch
):
    fields = replace(FIELDS, grid=(9, 27))  # so that the padding repeats columns
    monkeypatch.setattr(kernels, "PIECE_VALUES", 1)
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
    depths = (2, 1, 1, 1) if kind is Pangu else (1, 1, 2)
    network, *inputs = make(kind, dtype=torch.float32, depths=depths)
    compiled = torch.compile(network, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(*inputs)[0], network(*inputs)[0])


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


def test_the_paper_sized_pangu_has_the_published_number_of_parameters():
    with torch.device("meta"):
        network = Pangu(Fields((721, 1440)), built_in_maps=True, conventions=PUBLISHED_PANGU)
    assert sum(p.numel() for p in network.parameters()) == 64_226_528


def test_a_misshapen_input_is_refused(kind):
    network, state, context = make(kind)
    with pytest.raises(ValueError, match="must have the shapes"):
        network(state[:, :1], context)
