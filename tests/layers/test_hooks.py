"""Every module with parameters sees its hooks, and is called if it was wrapped or replaced."""

from collections import Counter
from contextlib import contextmanager

import pytest
import torch
from torch import nn
from torch.nn.modules import module as every_module

from tests.devices import DEVICE
from weatherzoo.layers.block import Block
from weatherzoo.layers.earth_attention import EarthAttention
from weatherzoo.layers.tuning import pieces, products
from weatherzoo.models import FengWu, Fields, Pangu, ReleasedFengWu

pytestmark = pytest.mark.filterwarnings("ignore:Full backward hook")

MODES = ["grad", "recompute", "no_grad", "inference", "autocast"]
FIELDS = Fields((7, 12), surface=1, upper=1, levels=1)
SIZES = {"dim": 4, "window": (2, 2, 4), "drop_path": 0}


@pytest.fixture(autouse=True)
def every_shortcut(monkeypatch):
    """Have small layers take the paths of wide ones on a large grid."""
    monkeypatch.setattr(pieces, "CPU_PIECE", 1)
    monkeypatch.setattr(pieces, "GPU_PIECE", 1)
    monkeypatch.setattr(products, "WIDE", 0)
    monkeypatch.setattr(products, "WIDE_IN_TRAINING", 0)
    monkeypatch.setattr(products, "onednn_is_faster", products.has_onednn)


def make_block():
    torch.manual_seed(0)
    block = Block(EarthAttention(4, 2, (5, 6), (2, 4), (1, 2)), 2, drop_path=0)
    return block.to(DEVICE), torch.randn(2, 5, 6, 4, device=DEVICE, requires_grad=True)


def make_network(kind):
    torch.manual_seed(0)
    if kind is Pangu:
        network = Pangu(FIELDS, depths=(2, 1, 1, 1), heads=[1] * 4, patch=(1, 2, 2), **SIZES)
    elif kind is ReleasedFengWu:
        sizes = {"depths": (1, 1), "heads": (1, 1), "fuser_depths": (1, 1), "fuser_heads": 1}
        network = ReleasedFengWu(FIELDS, dim=4, fuser_dim=4, window=(2, 4), **sizes)
    else:
        network = FengWu(FIELDS, depths=(1, 1, 2), heads=(1, 1), patch=(2, 2), **SIZES)
    return network.to(DEVICE), torch.randn(1, 1, 2, 7, 12, device=DEVICE, requires_grad=True)


def run(model, x, mode):
    for module in model.modules():
        if isinstance(module, pieces.Recomputable):
            module.recompute = mode == "recompute"
    trains = mode in ("grad", "recompute")
    with (
        torch.inference_mode(mode == "inference"),
        torch.set_grad_enabled(trains),
        torch.autocast(DEVICE.type, torch.bfloat16, enabled=mode == "autocast"),
    ):
        out = model(x)
    out = out[0] if isinstance(out, tuple) else out
    if trains:
        out.square().sum().backward()
    return out.detach()


def with_parameters(model):
    """All but bare lists of modules, which nobody can call."""
    return {
        name: module
        for name, module in model.named_modules()
        if list(module.parameters()) and type(module) is not nn.ModuleList
    }


@contextmanager
def counting(register):
    calls = Counter()
    with register(lambda module, *_: calls.update([module])):
        yield calls


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_a_lone_hook_and_a_global_one_fire_once_on_each_part_of_a_block(kind, mode):
    block, x = make_block()
    trains = mode in ("grad", "recompute")
    expected = {1} if trains or "forward" in kind else {0}
    if mode == "recompute" and "forward" in kind:
        expected = {1, 2}
    for name, module in with_parameters(block).items():
        with counting(getattr(module, f"register_{kind}_hook")) as calls:
            run(block, x, mode)
        assert calls[module] in expected, name
    with counting(getattr(every_module, f"register_module_{kind}_hook")) as calls:
        run(block, x, mode)
    assert {calls[module] for module in with_parameters(block).values()} <= expected


def test_hooks_see_the_grid():
    block, x = make_block()
    shapes = []
    for module in block.attention, block.attention.out, block.mlp_in:
        with module.register_forward_hook(lambda _, inputs, out: shapes.append(out.shape)):
            run(block, x, "no_grad")
    assert shapes == [(2, 5, 6, 4), (2, 5, 6, 4), (2, 5, 6, 8)]


class Doubled(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, *inputs, **options):
        return double(self.inner(*inputs, **options))


def double(out):
    return tuple(2 * part for part in out) if isinstance(out, tuple) else 2 * out


@pytest.mark.parametrize("mode", ["recompute", "inference"])
@pytest.mark.parametrize("kind", [Pangu, FengWu, ReleasedFengWu])
def test_a_wrapper_round_any_module_of_a_network_does_what_a_hook_does(kind, mode):
    network, x = make_network(kind)
    plain = run(network, x, mode)
    # One module of each role is enough.
    roles = {
        (name.rsplit(".")[-1], type(module)): (name, module)
        for name, module in with_parameters(network).items()
        if name
    }
    for name, module in roles.values():
        with module.register_forward_hook(lambda _, inputs, out: double(out)):
            hooked = run(network, x, "no_grad")
        assert not torch.equal(hooked, plain), name
        network.set_submodule(name, Doubled(module))
        torch.testing.assert_close(run(network, x, mode), hooked, msg=name)
        network.set_submodule(name, module)


@pytest.mark.parametrize("mode", MODES)
def test_a_patched_forward_and_a_subclass_are_called(mode):
    class Silent(products.Linear):
        def forward(self, x):
            return 0 * super().forward(x)

    block, x = make_block()
    block.attention.forward = torch.zeros_like
    block.mlp_in = Silent(4, 8, device=DEVICE)
    assert torch.equal(run(block, x, mode), x)


class LowRank(nn.Module):
    """A linear layer plus an update of rank two, laid out as peft does it."""

    def __init__(self, base):
        super().__init__()
        self.base, self.in_features, self.sizes = base, base.in_features, []
        self.weight, self.bias = base.weight, base.bias
        self.down = nn.Linear(base.in_features, 2, bias=False, device=DEVICE)
        self.up = nn.Linear(2, base.out_features, bias=False, device=DEVICE)

    def forward(self, x):
        self.sizes.append(x[..., 0].numel())
        return self.base(x) + self.up(self.down(x))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["attention.qkv", "attention.out", "mlp_in", "mlp_out"])
def test_a_low_rank_adapter_acts_as_its_merged_weight_and_still_gets_pieces(name, mode):
    (block, x), (merged, _) = make_block(), make_block()
    adapter = LowRank(block.get_submodule(name))
    block.set_submodule(name, adapter)
    weight = merged.get_submodule(name).weight
    weight.detach().add_(adapter.up.weight @ adapter.down.weight)
    tolerance = 0.05 if mode == "autocast" else 1e-5
    torch.testing.assert_close(run(block, x, mode), run(merged, x, mode), rtol=0, atol=tolerance)
    assert max(adapter.sizes) < x[..., 0].numel()
    if weight.grad is not None:
        expected = weight.grad @ adapter.down.weight.T
        torch.testing.assert_close(adapter.up.weight.grad, expected, rtol=1e-4, atol=1e-4)
