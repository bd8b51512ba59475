import pytest
import torch
import torch.nn.functional as F

from weatherzoo.layers import kernels


def make_mlp(bias=True):
    torch.manual_seed(0)
    layers = torch.nn.ModuleList([kernels.Linear(160, 256, bias), kernels.Linear(256, 64, bias)])
    for parameter in layers.parameters():
        torch.nn.init.normal_(parameter, std=0.07)
    return torch.randn(7, 2, 160).transpose(0, 1).requires_grad_(), *layers


def plain_mlp(x, first, second):
    return F.linear(F.gelu(F.linear(x, first.weight, first.bias)), second.weight, second.bias)


@pytest.mark.parametrize("bias", [False, True])
def test_the_mlp_gives_the_plain_values_and_derivatives(bias):
    x, first, second = parts = make_mlp(bias)
    assert kernels._suits_onednn(x, first.weight) == torch.backends.mkldnn.is_available()

    def derivatives(out):
        inputs = [x, *first.parameters(), *second.parameters()]
        slopes = torch.autograd.grad(out.sin().sum(), inputs, create_graph=True)
        return out, slopes, torch.autograd.grad(sum(g.square().mean() for g in slopes), inputs)

    with torch.no_grad():
        torch.testing.assert_close(kernels.mlp(*parts), plain_mlp(*parts))
    ours, plain = derivatives(kernels.mlp(*parts)), derivatives(plain_mlp(*parts))
    torch.testing.assert_close(ours, plain, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@torch.no_grad()
def test_the_mlp_follows_autocast(dtype):
    parts = make_mlp()
    with torch.autocast("cpu", dtype):
        reduced = kernels.mlp(*parts)
    assert reduced.dtype == dtype
    torch.testing.assert_close(reduced.float(), plain_mlp(*parts), rtol=0, atol=0.02)


def test_attention_has_the_right_first_and_second_derivatives():
    torch.manual_seed(0)
    shapes = [(2, 2, 3, 2)] * 3 + [(1, 2, 3, 3)]
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(kernels.attention, inputs)
    assert torch.autograd.gradgradcheck(kernels.attention, inputs)
