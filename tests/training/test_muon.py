import pytest
import torch

from weatherzoo.training.muon import Muon, orthogonalise


@pytest.mark.parametrize("shape", [(6, 20), (20, 6)])
def test_a_step_follows_the_gradient_with_its_singular_values_levelled(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    weight = torch.ones(shape, requires_grad=True)
    weight.grad = left @ torch.logspace(0, 1.5, 6).diag() @ right
    other = torch.ones(shape, requires_grad=True)  # in the same batch, at another scale
    other.grad = 1e4 * torch.randn(shape)
    optimizer = Muon([other, weight], momentum=0.9, weight_decay=0.5)
    optimizer.param_groups[0]["lr"] = 0.1
    optimizer.step()
    direction = left.T @ (0.95 - weight.detach()) @ right.T / (0.1 * 0.2 * 20**0.5)
    torch.testing.assert_close(direction, direction.diag().diag(), rtol=0, atol=1e-3)
    assert direction.diag().tolist() == pytest.approx([1] * 6, abs=0.35)


def test_a_convolution_steps_as_its_matrix_does_and_a_frozen_weight_stays():
    torch.manual_seed(0)
    kernel, matrix = (torch.ones(shape, requires_grad=True) for shape in [(6, 5, 2, 2), (6, 20)])
    matrix.grad, frozen = torch.randn(6, 20), torch.ones(6, 20)
    kernel.grad = matrix.grad.view(6, 5, 2, 2)
    for weights in ([kernel, frozen], [matrix]):
        optimizer = Muon(weights, momentum=0.9, weight_decay=0.5)
        optimizer.param_groups[0]["lr"] = 0.1
        optimizer.step()
    torch.testing.assert_close(kernel.flatten(1), matrix)
    assert (frozen == 1).all() and (matrix != 1).all()


@pytest.mark.parametrize("shape", [(16, 16), (16, 64), (48, 16), (128, 128), (384, 128)])
def test_each_singular_value_takes_five_newton_schulz_steps(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(2, *shape).double(), full_matrices=False)
    values = torch.logspace(0, -5, min(shape)).double()
    expected = values / values.norm()
    for _ in range(5):
        expected = 3.4445 * expected - 4.775 * expected**3 + 2.0315 * expected**5
    with torch.no_grad():
        result = orthogonalise((left * values @ right).float())
    torch.testing.assert_close(result, (left * expected @ right).float(), rtol=0, atol=2e-4)
