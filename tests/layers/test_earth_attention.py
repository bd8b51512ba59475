"""The properties that docs/earth-attention.md promises, in its order."""

import itertools
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from tests import naive
from tests.devices import DEVICE, DTYPES, forbid_synchronisation
from weatherzoo.layers.conventions import NATIVE
from weatherzoo.layers.earth_attention import EarthAttention
from weatherzoo.layers.tuning import pieces

DIM, HEADS = 16, 2
# (resolution, window, shift); every axis is padded.
SHAPES = {"2d": ((7, 10), (4, 4), (2, 2)), "3d": ((5, 7, 10), (2, 4, 4), (1, 2, 2))}
TOLERANCE = {torch.float64: 1e-11, torch.float32: 2e-5, torch.bfloat16: 0.1, torch.float16: 0.02}


@pytest.fixture(params=SHAPES)
def shape(request):
    return SHAPES[request.param]


@pytest.fixture(params=DTYPES, ids=str)
def dtype(request):
    return request.param


def make(shape, dtype=torch.float32, wrap=True, conventions=NATIVE, batch=2, rotary=False):
    torch.manual_seed(0)
    layer = EarthAttention(DIM, HEADS, *shape, wrap, conventions=conventions, rotary=rotary)
    for name, parameter in layer.named_parameters():
        torch.nn.init.normal_(parameter, std=1 if name == "bias_table" else 0.25)
    x = torch.randn(batch, *shape[0], DIM)
    return layer.to(DEVICE, dtype), x.to(DEVICE, dtype)


def reached_by(layer, x, index):
    """Which tokens' outputs change when `x[index]` does."""
    changed = x.clone()
    changed[index] += 1
    return (layer(changed) != layer(x)).any(-1).any(0)


@pytest.mark.parametrize("lead", [100, 1e6])
@pytest.mark.parametrize("training", [True, False])
def test_an_excluded_key_has_no_effect_however_large_its_logit(shape, dtype, lead, training):
    layer, x = make(shape, dtype)
    # Every query is one constant, so a key's logit is 1000 times its first feature.
    with torch.no_grad():
        layer.qkv.weight[: 2 * DIM] = 0
        layer.qkv.bias[: 2 * DIM] = 0
        layer.qkv.bias[0] = 1000 * (DIM // HEADS) ** 0.5
        layer.qkv.weight[DIM, 0] = 1
    x[..., 0] = 0
    # The roll puts the first row and the last into one window.
    loud = x.clone()
    loud[..., 0, :, :] += 1
    loud[..., 0, :, 0] = min(lead, torch.finfo(dtype).max / 2) / 1000
    loud.requires_grad_(training)
    with torch.set_grad_enabled(training):
        before, after = layer(x), layer(loud)
    assert torch.equal(before[..., -1, :, :], after[..., -1, :, :])
    assert not torch.equal(before[..., 1, :, :], after[..., 1, :, :])
    if training:
        after[..., -1, :, :].sum().backward()
        assert not loud.grad[..., 0, :, :].any()
        assert loud.grad[..., -1, :, :].any()


def test_a_very_negative_bias_does_not_overflow_the_mask(shape, dtype):
    layer, x = make(shape, dtype)
    torch.nn.init.constant_(layer.bias_table, -1000)
    assert not reached_by(layer, x, (..., 0, slice(None), slice(None)))[..., -1, :].any()
    assert layer(x).isfinite().all()


def test_exclusion_is_exact_under_autocast(shape):
    layer, x = make(shape)
    with torch.autocast(DEVICE.type, torch.bfloat16):
        reached = reached_by(layer, 30 * x, (..., 0, slice(None), slice(None)))
    assert reached[..., 0, :].any()
    assert not reached[..., -1, :].any()


@pytest.mark.parametrize("wrap", [True, False])
def test_padding_has_no_effect(shape, dtype, wrap):
    layer, x = make(shape, dtype, wrap)
    # Padding holds no token, so its value would be the bias alone. Cancel that in real tokens.
    with torch.no_grad():
        layer.qkv.weight[2 * DIM :] = 0
        layer.qkv.weight[2 * DIM :, 0] = -1
        layer.qkv.bias[2 * DIM :] = 64
    x[..., 0] = 64
    assert torch.equal(layer(x), layer.out.bias.expand_as(x))


def test_a_nan_does_not_travel_through_the_padding(dtype):
    layer, x = make(((7, 10), (4, 4), None), dtype, wrap=False)
    x[:, 0, 0] = torch.nan
    assert layer(x)[:, 4:].isfinite().all()


def test_other_samples_have_no_effect(shape, dtype):
    layer, x = make(shape, dtype, batch=3)
    other = x.clone()
    other[0], other[2] = torch.nan, 100
    assert torch.equal(layer(x)[1], layer(other)[1])


@pytest.mark.parametrize("rank", [2, 3])
def test_rows_of_padding_alone_give_finite_first_and_second_derivatives(rank, dtype):
    # One real row in a window of four: the shift leaves a region with nothing but padding.
    layer, x = make(((1, 1, 5)[-rank:], (2, 4, 4)[-rank:], (1, 2, 2)[-rank:]), dtype, wrap=False)
    inputs = [x.requires_grad_(), *layer.parameters()]
    with sdpa_kernel(SDPBackend.MATH):
        out = layer(x)
        first = torch.autograd.grad(out.square().mean(), inputs, create_graph=True)
        second = torch.autograd.grad(sum(g.square().mean() for g in first), inputs)
    assert all(tensor.isfinite().all() and tensor.any() for tensor in (out, *first, *second))


@pytest.mark.parametrize("wrap", [True, False])
def test_no_value_is_read_on_the_host(shape, dtype, wrap):
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            tags.update(operator.tags)
            names.add(operator.name())
            return operator(*args, **(kwargs or {}))

    tags, names = set(), set()
    layer, x = make(shape, dtype, wrap)
    with Recorder(), forbid_synchronisation():
        layer(x).sum().backward()
    assert "aten::index_add" in names  # the backward pass was seen too
    assert not tags & {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


@pytest.mark.parametrize("wrap", [True, False])
def test_agrees_with_the_naive_attention(shape, dtype, wrap):
    layer, x = make(shape, dtype, wrap)
    expected = naive.attention(x, layer.state_dict(), *shape[1:], wrap)
    for grad in (True, False):
        with torch.set_grad_enabled(grad):
            torch.testing.assert_close(layer(x).double(), expected, rtol=0, atol=TOLERANCE[dtype])


@given(st.data())
def test_any_layout_in_any_pieces_agrees_with_the_naive_attention(data):
    rank, wrap = data.draw(st.integers(2, 3)), data.draw(st.booleans())
    resolution = [data.draw(st.integers(1, most)) for most in (3, 6, 9)[-rank:]]
    window = [data.draw(st.integers(1, most)) for most in (2, 4, 5)[-rank:]]
    shift = [data.draw(st.integers(0, extent - 1)) for extent in window]
    rotary = rank == 2 and data.draw(st.booleans())
    layer, x = make((resolution, window, shift), torch.float64, wrap, rotary=rotary)
    inputs = [x.requires_grad_(), *layer.parameters()]
    expected = naive.attention(
        x, dict(layer.named_parameters()), window, shift, wrap, rotary * HEADS
    )
    with pytest.MonkeyPatch.context() as patch:
        values = data.draw(st.sampled_from([1, 1000, 2**19]))
        patch.setattr(pieces, "CPU_PIECE", values)
        patch.setattr(pieces, "GPU_PIECE", values)
        with torch.no_grad():
            torch.testing.assert_close(layer(x), expected)
        gradients = [torch.autograd.grad(out.sin().sum(), inputs) for out in (layer(x), expected)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("wrap", [True, False])
@torch.no_grad()
def test_attention_weights_mix_the_values_into_the_naive_output(shape, wrap):
    layer, x = make(shape, torch.float64, wrap)
    expected = naive.attention(x, layer.state_dict(), *shape[1:], wrap)
    values = layer.qkv(x)[..., 2 * DIM :].flatten(1, -2).unflatten(-1, (HEADS, -1))
    for token in itertools.product(*((0, size // 2, size - 1) for size in shape[0])):
        weights = layer.attention_weights(x, token)
        reached = {tuple(at) for at in weights.sum((0, 1)).nonzero().tolist()}
        assert reached == set(naive.neighbours(token, *shape, wrap)[1])
        mixed = torch.einsum("bhk,bkhd->bhd", weights.flatten(2), values).flatten(1)
        torch.testing.assert_close(layer.out(mixed), expected[:, *token])
    with pytest.raises(ValueError, match="no token"):
        layer.attention_weights(x, shape[0])


@pytest.mark.parametrize("shape", [SHAPES["2d"], ((7, 10), (7, 10), (0, 0))], ids=["cut", "whole"])
@pytest.mark.parametrize("wrap", [True, False])
def test_rotary_positions_agree_with_the_naive_attention(shape, dtype, wrap):
    layer, x = make(shape, dtype, wrap, rotary=True)
    assert layer.state_dict().keys() == {"qkv.weight", "qkv.bias", "out.weight", "out.bias"}
    expected = naive.attention(x, layer.state_dict(), *shape[1:], wrap, HEADS)
    with forbid_synchronisation():
        found = layer(x)
    torch.testing.assert_close(found.double(), expected, rtol=0, atol=TOLERANCE[dtype])
    values = layer.qkv(x)[..., 2 * DIM :].flatten(1, -2).unflatten(-1, (HEADS, -1))
    for token in (0, 0), (3, 5), (6, 9):
        weights = layer.attention_weights(x, token).flatten(2)
        found = layer.out(torch.einsum("bhk,bkhd->bhd", weights, values).flatten(1)).double()
        torch.testing.assert_close(found, expected[:, *token], rtol=0, atol=TOLERANCE[dtype])


def test_with_rotary_positions_too_one_pole_has_no_effect_on_the_other(dtype):
    layer, x = make(((8, 8), (4, 4), (2, 2)), dtype, rotary=True)
    loud = x.clone()
    loud[:, 0] *= 100
    reached = (layer(loud) != layer(x)).any(-1).any(0)
    assert reached[:2].all()
    assert not reached[2:].any()


def test_the_naive_bias_row_is_the_published_one():
    for query, key in itertools.product([(0, 0, 0), (1, 5, 11), (1, 2, 7)], repeat=2):
        (zq, hq, wq), (zk, hk, wk) = query, key
        row = 828 * (zq + 2 * zk) + 23 * (hq + 6 * hk) + (wq - wk + 11)
        assert naive.bias_row(query, key, (2, 6, 12)) == row
    assert EarthAttention(4, 2, (8, 24, 48), (2, 6, 12)).bias_table.shape == (16, 2, 3312)
    assert EarthAttention(4, 2, (24, 48), (6, 12)).bias_table.shape == (4, 2, 828)


@pytest.mark.parametrize("columns", [3, 4, 5, 7, 8, 9, 12])
def test_the_first_and_last_column_are_neighbours_on_a_globe_alone(shape, dtype, columns):
    shape = ((*shape[0][:-1], columns), *shape[1:])
    cases = [
        (make(shape, dtype), True),
        (make(shape, dtype, wrap=False), False),
        (make(shape, dtype, conventions=replace(NATIVE, legacy_mask=True)), False),
    ]
    for (layer, x), joined in cases:
        for source, target in [(0, -1), (-1, 0)]:
            reached = reached_by(layer, x, (..., source, slice(None)))[..., target]
            assert reached.all() if joined else not reached.any()


def test_one_end_of_latitude_or_pressure_does_not_reach_the_other(shape, dtype):
    # Without padding, so that the roll brings the very ends together.
    layer, x = make(((4, 8, 8)[-len(shape[0]) :], *shape[1:]), dtype)
    for axis, (source, target) in itertools.product(range(x.ndim - 3), [(0, -1), (-1, 0)]):
        reached = reached_by(layer, x, (*[slice(None)] * (axis + 1), source))
        assert reached.select(axis, source).all()
        assert not reached.select(axis, target).any()


def test_with_a_local_start_each_head_favours_another_neighbour():
    layer = EarthAttention(8, 4, (4, 4), (4, 4))
    layer.favour_neighbours()
    keys = list(itertools.product(range(4), repeat=2))
    rows = [naive.bias_row((1, 1), key, (4, 4)) for key in keys]
    favourites = [keys[at] for at in layer.bias_table[0, :, rows].argmax(1)]
    assert favourites == [(1, 2), (2, 1), (1, 0), (0, 1)]


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="limit is 2,048"):
        EarthAttention(8, 2, (64, 64), (64, 64))
    with pytest.raises(ValueError, match="limit is 16,777,216"):
        EarthAttention(8, 2, (2**20, 1), (1, 32))  # nearly all of them padding
    with pytest.raises(ValueError, match="limit is 2,048"):
        EarthAttention(8, 2, (64, 64), (64, 64), (0, 32), rotary=True)  # which would need a mask
    with pytest.raises(ValueError, match="multiple of 4"):
        EarthAttention(12, 2, (4, 4), (2, 2), rotary=True)
    with pytest.raises(ValueError, match="grid of two axes"):
        EarthAttention(8, 2, (4, 4, 4), (2, 2, 2), rotary=True)
    with pytest.raises(ValueError, match="multiple of heads"):
        EarthAttention(10, 3, (4, 4), (2, 2))
    with pytest.raises(ValueError, match="two axes"):
        EarthAttention(8, 2, (4, 4, 4), (2, 2))
    with pytest.raises(ValueError, match=r"\(batch, 4, 6, 8\)"):
        EarthAttention(8, 2, (4, 6), (2, 2))(torch.zeros(1, 6, 4, 8))
