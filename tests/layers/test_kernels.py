import pytest
import torch
import torch.nn.functional as F

from weatherzoo.layers import kernels


@pytest.mark.parametrize("gelu", [False, True])
@pytest.mark.parametrize("bias", [False, True])
def test_linear_gives_the_plain_values_and_derivatives(gelu, bias):
    torch.manual_seed(0)
    layer = kernels.Linear(96, 160, bias, gelu)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    x = torch.randn(7, 2, 96).transpose(0, 1).requires_grad_()
    assert layer._suits_onednn(x) == torch.backends.mkldnn.is_available()
    plain = F.linear(x, layer.weight, layer.bias)
    plain = F.gelu(plain) if gelu else plain

    def derivatives(out):
        inputs = [x, *layer.parameters()]
        first = torch.autograd.grad(out.sin().sum(), inputs, create_graph=True)
        return first, torch.autograd.grad(sum(g.square().mean() for g in first), inputs)

    with torch.no_grad():
        torch.testing.assert_close(layer(x), plain)
    torch.testing.assert_close(derivatives(layer(x)), derivatives(plain), rtol=1e-4, atol=1e-4)


def test_attention_has_the_right_first_and_second_derivatives():
    torch.manual_seed(0)
    shapes = [(2, 2, 3, 2)] * 3 + [(1, 2, 3, 3)]
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(kernels.attention, inputs)
    assert torch.autograd.gradgradcheck(kernels.attention, inputs)
