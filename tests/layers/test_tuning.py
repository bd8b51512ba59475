import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from weatherzoo.layers import earth_attention
from weatherzoo.layers.block import Block, Stage
from weatherzoo.layers.conventions import NATIVE, PUBLISHED_PANGU, Style
from weatherzoo.layers.tuning import attention, products, threads

needs_onednn = pytest.mark.skipif(not products.has_onednn(), reason="this torch has no oneDNN")


@pytest.fixture(params=[pytest.param(True, marks=needs_onednn), False], ids=["onednn", "torch"])
def uses_onednn(request, monkeypatch):
    """Whether oneDNN counts as the faster, and a list that grows with each of its products."""
    calls, product = [], products.onednn_linear
    monkeypatch.setattr(products, "onednn_is_faster", lambda: request.param)
    monkeypatch.setattr(products, "onednn_linear", lambda *xs: calls.append(1) or product(*xs))
    return request.param, calls


def make_mlp(bias=True):
    torch.manual_seed(0)
    block = Block(earth_attention.EarthAttention(160, 1, (1, 1), (1, 1)), 2, drop_path=0)
    block.mlp_in, block.mlp_out = products.Linear(160, 256, bias), products.Linear(256, 160, bias)
    for parameter in block.parameters():
        torch.nn.init.normal_(parameter, std=0.07)
    return block, torch.randn(7, 2, 160).transpose(0, 1).requires_grad_()


def plain_mlp(block, x):
    first, second = block.mlp_in, block.mlp_out
    return F.linear(F.gelu(F.linear(x, first.weight, first.bias)), second.weight, second.bias)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("recompute", [False, True])
def test_the_mlp_gives_the_plain_values_and_derivatives(bias, recompute, uses_onednn):
    (block, x), (is_faster, calls) = make_mlp(bias), uses_onednn
    block.recompute = recompute

    def derivatives(out):
        inputs = [x, *block.mlp_in.parameters(), *block.mlp_out.parameters()]
        slopes = torch.autograd.grad(out.sin().sum(), inputs, create_graph=True)
        return out, slopes, torch.autograd.grad(sum(g.square().mean() for g in slopes), inputs)

    with torch.no_grad():
        torch.testing.assert_close(block.mlp(x), plain_mlp(block, x))
    assert len(calls) == 2 * is_faster
    ours, plain = derivatives(block.mlp(x)), derivatives(plain_mlp(block, x))
    torch.testing.assert_close(ours, plain, rtol=1e-4, atol=1e-3)


def test_training_does_not_keep_the_hidden_layer():
    (block, x), kept = make_mlp(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda one: kept.append(one.shape), pytest.fail):
        block.mlp(x)
    assert x.shape in kept
    assert (2, 7, 256) not in kept


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("training", [False, True])
def test_the_mlp_follows_autocast(dtype, training, uses_onednn):
    block, x = make_mlp()
    with torch.autocast("cpu", dtype), torch.set_grad_enabled(training):
        reduced = block.mlp(x)
    assert reduced.dtype == dtype
    torch.testing.assert_close(reduced.float(), plain_mlp(block, x), rtol=0, atol=0.02)


def test_attention_has_the_right_first_and_second_derivatives():
    torch.manual_seed(0)
    shapes = [(2, 2, 3, 2)] * 3 + [(1, 2, 3, 3)]
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(attention.attention, inputs)
    assert torch.autograd.gradgradcheck(attention.attention, inputs)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_gpu_kernel_never_gets_a_bias_that_alone_needs_a_gradient(frozen, monkeypatch):
    class OnGpu(torch.Tensor):
        device = torch.device("cuda")

    def kernel(query, key, value, bias):
        # CUDA's kernel prepares for a backward pass only if one of these three needs a gradient.
        assert query.requires_grad or key.requires_grad or value.requires_grad
        out = (query @ key.mT / query.shape[-1] ** 0.5 + bias).softmax(-1) @ value
        return out.as_subclass(torch.Tensor)

    torch.manual_seed(0)
    inputs, bias = torch.randn(3, 2, 2, 3, 4).requires_grad_(not frozen), torch.randn(1, 2, 3, 3)
    bias[..., 0, 1:] = torch.finfo(bias.dtype).min  # a sum of the bias would overflow
    expected = attention.attention(*inputs, bias.requires_grad_())
    monkeypatch.setattr(F, "scaled_dot_product_attention", kernel)
    found = attention.attention(*inputs.as_subclass(OnGpu), bias)
    torch.testing.assert_close(found, expected)
    slopes = [torch.autograd.grad(out.sin().sum(), bias) for out in (found, expected)]
    torch.testing.assert_close(*slopes)


@needs_onednn
@pytest.mark.parametrize(
    ("is_amd", "instructions", "expected"),
    [(True, "AVX512", True), (True, "AVX2", False), (False, "AVX512", False)],
)
def test_the_processor_alone_decides_for_onednn(monkeypatch, is_amd, instructions, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"sse4a": is_amd})
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: instructions)
    assert products.onednn_is_faster.__wrapped__() == expected


@pytest.mark.parametrize("reason", ["arm", "no operator", "switched off"])
@torch.no_grad()
def test_the_private_operator_is_left_alone(reason, monkeypatch):
    monkeypatch.setattr(products, "onednn_is_faster", products.onednn_is_faster.__wrapped__)
    monkeypatch.setattr(products, "onednn_linear", pytest.fail)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    capabilities = {"neon": True} if reason == "arm" else {"sse4a": True}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    if reason == "no operator":
        monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace())
    elif reason == "switched off":
        monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    block, x = make_mlp()
    assert torch.equal(block.mlp(x), plain_mlp(block, x))


@pytest.mark.filterwarnings("error")
def test_falling_to_the_plain_kernel_on_a_gpu_gives_a_warning(monkeypatch):
    class OnGpu(torch.Tensor):
        is_cuda = True

    # Only torch's answers are pretended: a build without CUDA has no fused kernel to ask about.
    monkeypatch.setattr(torch.backends.cuda, "can_use_cudnn_attention", lambda call: False)
    monkeypatch.setattr(torch.backends.cuda, "can_use_flash_attention", lambda call: False)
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
