import platform
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from weatherzoo.layers import earth_attention
from weatherzoo.layers.block import Stage
from weatherzoo.layers.conventions import NATIVE, PUBLISHED_PANGU
from weatherzoo.layers.style import Style
from weatherzoo.layers.tuning import attention, onednn, products, threads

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
    assert bool(products._onednn_type(x, first.weight)) == uses_onednn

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
        monkeypatch.setattr(torch.hub, "get_dir", lambda at=first: tmp_path / str(at))
        for speed_up in first, later:
            monkeypatch.setattr(onednn, "_speed_up", lambda found=speed_up: found)
            assert new_process() == (first > 1)


def test_of_two_processes_that_time_at_once_both_follow_the_first(monkeypatch, tmp_path):
    def overtaken():
        monkeypatch.setattr(onednn, "_speed_up", lambda: 2.0)
        assert onednn._is_faster.__wrapped__()
        return 0.5

    monkeypatch.setattr(torch.hub, "get_dir", lambda: tmp_path)
    monkeypatch.setattr(onednn, "_speed_up", overtaken)
    assert onednn._is_faster.__wrapped__()


@pytest.mark.parametrize("instructions", ["AVX2", "AVX512"])
def test_a_timing_that_cannot_be_kept_is_not_used(monkeypatch, tmp_path, instructions):
    (tmp_path / "file").touch()
    monkeypatch.setattr(torch.hub, "get_dir", lambda: tmp_path / "file/folder")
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


@pytest.fixture
def threaded_stage(monkeypatch):
    """A stage, an input, and the threads on which its attention runs."""
    monkeypatch.setattr(threads, "LEAST_VALUES", 0)
    seen, before = set(), torch.get_num_threads()

    def noting(*inputs):
        seen.add((threading.current_thread(), torch.get_num_threads()))
        return attention.attention(*inputs)

    monkeypatch.setattr(earth_attention, "attention", noting)
    torch.manual_seed(0)
    torch.set_num_threads(2)
    yield Stage(8, 2, (15, 10), [0, 0], Style((4, 4))), torch.randn(2, 15, 10, 8), seen
    torch.set_num_threads(before)


@pytest.mark.skipif(not torch.backends.openmp.is_available(), reason="needs OpenMP")
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("autocast", [False, True])
def test_workers_give_one_threads_result_in_the_callers_mode(threaded_stage, mode, autocast):
    stage, x, seen = threaded_stage
    with torch.autocast("cpu", enabled=autocast):
        expected = stage(x).detach()
        seen.clear()
        with mode():
            out = stage(x)
    torch.testing.assert_close(out, expected)
    assert not out.requires_grad
    assert {(one is threading.current_thread(), count) for one, count in seen} == {(False, 1)}
    with ThreadPoolExecutor(1) as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 2


@pytest.mark.parametrize("reason", ["profiler", "mode", "own module"])
@torch.no_grad()
def test_what_sees_only_the_callers_thread_keeps_the_work_there(threaded_stage, reason):
    stage, x, seen = threaded_stage
    if reason == "own module":
        for block in stage:
            block.attention.out = torch.nn.Linear(8, 8)
    watchers = {"profiler": torch.profiler.profile, "mode": lambda: torch.device("cpu")}
    with watchers.get(reason, nullcontext)():
        stage(x)
    assert seen == {(threading.current_thread(), 2)}


@pytest.mark.parametrize("conventions", [NATIVE, PUBLISHED_PANGU], ids=["before", "after"])
def test_a_dropped_branch_is_not_run_and_changes_no_value_or_gradient(conventions):
    def run(hooked):
        torch.manual_seed(0)
        stage = Stage(8, 2, (4, 8), [0.5] * 6, Style((2, 4), conventions=conventions))
        x = torch.randn(1, 4, 8, 8, requires_grad=True)
        for module in stage.modules() if hooked else ():
            module.register_forward_pre_hook(lambda *_: None)
        with torch.profiler.profile() as profile:
            out = stage(x)
        out.square().sum().backward()
        linears = sum(event.name == "aten::linear" for event in profile.events())
        return linears, (out, x.grad, [p.grad for p in stage.parameters()])

    (fewer, skipping), (every, computing) = run(hooked=False), run(hooked=True)
    assert 0 < fewer < every == 6 * 4
    torch.testing.assert_close(skipping, computing, rtol=0, atol=0)
