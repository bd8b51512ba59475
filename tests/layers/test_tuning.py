import platform
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from weatherzoo.layers.tuning import attention, onednn, products

needs_onednn = pytest.mark.skipif(not onednn.is_usable(), reason="oneDNN is not used here")


@pytest.fixture(params=[pytest.param(True, marks=needs_onednn), False], ids=["onednn", "torch"])
def uses_onednn(request, monkeypatch):
    monkeypatch.setattr(onednn, "_is_faster", lambda: request.param)
    return request.param


def make_mlp(bias=True):
    torch.manual_seed(0)
    layers = torch.nn.ModuleList([products.Linear(160, 256, bias), products.Linear(256, 64, bias)])
    for parameter in layers.parameters():
        torch.nn.init.normal_(parameter, std=0.07)
    return torch.randn(7, 2, 160).transpose(0, 1).requires_grad_(), *layers


def plain_mlp(x, first, second):
    return F.linear(F.gelu(F.linear(x, first.weight, first.bias)), second.weight, second.bias)


@pytest.mark.parametrize("bias", [False, True])
def test_the_mlp_gives_the_plain_values_and_derivatives(bias, uses_onednn):
    x, first, second = parts = make_mlp(bias)
    assert products._suits_onednn(x, first.weight) == uses_onednn

    def derivatives(out):
        inputs = [x, *first.parameters(), *second.parameters()]
        slopes = torch.autograd.grad(out.sin().sum(), inputs, create_graph=True)
        return out, slopes, torch.autograd.grad(sum(g.square().mean() for g in slopes), inputs)

    with torch.no_grad():
        torch.testing.assert_close(products.mlp(*parts), plain_mlp(*parts))
    ours, plain = derivatives(products.mlp(*parts)), derivatives(plain_mlp(*parts))
    torch.testing.assert_close(ours, plain, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@torch.no_grad()
def test_the_mlp_follows_autocast(dtype):
    parts = make_mlp()
    with torch.autocast("cpu", dtype):
        reduced = products.mlp(*parts)
    assert reduced.dtype == dtype
    torch.testing.assert_close(reduced.float(), plain_mlp(*parts), rtol=0, atol=0.02)


def test_attention_has_the_right_first_and_second_derivatives():
    torch.manual_seed(0)
    shapes = [(2, 2, 3, 2)] * 3 + [(1, 2, 3, 3)]
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(attention.attention, inputs)
    assert torch.autograd.gradgradcheck(attention.attention, inputs)


def test_the_first_timing_on_a_machine_decides_for_every_later_run(monkeypatch, tmp_path):
    new_process = onednn._is_faster.__wrapped__
    for first, later in [(2.0, 0.5), (0.5, 2.0)]:
        monkeypatch.setattr(onednn, "user_state_path", lambda _, at=first: tmp_path / str(at))
        for speed_up in first, later:
            monkeypatch.setattr(onednn, "_speed_up", lambda found=speed_up: found)
            assert new_process() == (first > 1)


def test_of_two_processes_that_time_at_once_both_follow_the_first(monkeypatch, tmp_path):
    def overtaken():
        monkeypatch.setattr(onednn, "_speed_up", lambda: 2.0)
        assert onednn._is_faster.__wrapped__()
        return 0.5

    monkeypatch.setattr(onednn, "user_state_path", lambda _: tmp_path)
    monkeypatch.setattr(onednn, "_speed_up", overtaken)
    assert onednn._is_faster.__wrapped__()


@pytest.mark.parametrize("instructions", ["AVX2", "AVX512"])
def test_a_timing_that_cannot_be_kept_is_not_used(monkeypatch, tmp_path, instructions):
    (tmp_path / "file").touch()
    monkeypatch.setattr(onednn, "user_state_path", lambda _: tmp_path / "file/folder")
    monkeypatch.setattr(onednn, "_speed_up", pytest.fail)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: instructions)
    assert onednn._is_faster.__wrapped__() == (instructions == "AVX512")


@needs_onednn
def test_the_timing_draws_no_random_numbers():
    state = torch.get_rng_state()
    assert onednn._speed_up() > 0
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("reason", ["arm", "no operator", "switched off"])
@torch.no_grad()
def test_the_private_operator_is_left_alone(reason, monkeypatch):
    monkeypatch.setattr(onednn, "_is_faster", lambda: True)
    monkeypatch.setattr(onednn, "is_usable", onednn.is_usable.__wrapped__)
    monkeypatch.setattr(onednn, "product", pytest.fail)
    if reason == "arm":
        monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    elif reason == "no operator":
        monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace())
    else:
        monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    parts = make_mlp()
    assert torch.equal(products.mlp(*parts), plain_mlp(*parts))


@pytest.mark.filterwarnings("error")
def test_falling_to_the_plain_kernel_on_a_gpu_gives_a_warning(monkeypatch):
    class OnGpu(torch.Tensor):
        is_cuda = True

    # Only torch's answers are pretended: a build without CUDA has no fused kernel to ask about.
    monkeypatch.setattr(torch.backends.cuda, "can_use_cudnn_attention", lambda call: False)
    monkeypatch.setattr(
        torch.backends.cuda, "can_use_efficient_attention", lambda call: call.query.shape[-1] == 8
    )

    def attend(size):
        x = torch.zeros(1, 1, 2, size).as_subclass(OnGpu)
        attention.attention(x, x, x, torch.zeros(1, 1, 2, 2))

    attend(8)
    with pytest.warns(UserWarning, match="heads of size 6 .* multiple of 8"):
        attend(6)
    with sdpa_kernel(SDPBackend.MATH):
        attend(6)
