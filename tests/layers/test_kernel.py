"""The fused attention kernel, on a GPU or in Triton's interpreter."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from tests import naive
from tests.compiling import graphs, kernel  # noqa: F401
from tests.devices import DEVICE, forbid_synchronisation
from weatherzoo.layers.block import Block
from weatherzoo.layers.conventions import NATIVE, PHYSICSNEMO, PUBLISHED_PANGU
from weatherzoo.layers.earth_attention import EarthAttention
from weatherzoo.layers.tuning import compiling, fusing
from weatherzoo.layers.tuning.kernel import check, operator
from weatherzoo.layers.tuning.kernel.tables import as_text, from_text
from weatherzoo.models import Fields, Pangu

pytestmark = pytest.mark.usefixtures("kernel")

SMALL = (3, 6), (2, 4), (1, 2)  # the resolution, the window and the shift; both axes are padded
# Of a result's largest value. The interpreter does not round as TF32 does.
TOLERANCE = {torch.float32: 1e-2 if DEVICE.type == "cuda" else 1e-5, torch.bfloat16: 0.04}


def make(shape=SMALL, wrap=True, conventions=NATIVE, batch=1, dim=8, heads=1):
    torch.manual_seed(0)
    layer = EarthAttention(dim, heads, *shape, wrap, conventions=conventions)
    for name, parameter in layer.named_parameters():
        torch.nn.init.normal_(parameter, std=1 if name == "bias_table" else dim**-0.5)
    return layer.to(DEVICE), torch.randn(batch, *shape[0], dim).to(DEVICE).requires_grad_()


def fused(layer, x, dtype=torch.float32):
    """The layer's result through the kernel, with no compiler and no check before it."""
    windows = layer.partition.windows()._replace(kernel=(as_text(layer.layout), dtype))
    with torch.autocast(DEVICE.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
        return layer(x, windows)


def with_gradients(out, layer, x):
    return out, *torch.autograd.grad(out.double().sin().sum(), [x, *layer.parameters()])


def assert_agree(found, expected, dtype=torch.float32):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).abs().max() <= TOLERANCE[dtype] * theirs.abs().max()


@pytest.fixture
def launches(monkeypatch):
    """The names of the programs that are launched."""
    names, launch = [], operator.launch
    monkeypatch.setattr(
        operator, "launch", lambda name, *xs, **kw: names.append(name) or launch(name, *xs, **kw)
    )
    return names


@pytest.mark.parametrize(
    ("shape", "options", "dtype"),
    [
        pytest.param(((2, 5, 17), (2, 6, 12), (1, 3, 6)), {"dim": 32}, torch.float32, id="paper"),
        pytest.param(((6, 24), (6, 12), (3, 6)), {"dim": 32}, torch.bfloat16, id="paper-2d"),
        pytest.param(SMALL, {"batch": 2, "dim": 6, "heads": 2}, torch.float32, id="odd-heads"),
        pytest.param(SMALL, {"wrap": False, "batch": 2}, torch.float32, id="regional"),
        pytest.param(((3, 2, 3), (2, 2, 5), (1, 0, 2)), {}, torch.bfloat16, id="narrow"),
        pytest.param(((4, 8), (2, 4), (0, 0)), {}, torch.float32, id="no-padding"),
        pytest.param(((5, 30), (5, 30), (2, 0)), {}, torch.float32, id="wide-window"),
    ],
)
def test_values_and_gradients_agree_with_the_naive_attention(shape, options, dtype, launches):
    layer, x = make(shape, **options)
    weights = dict(layer.named_parameters())
    expected = naive.attention(x, weights, *shape[1:], options.get("wrap", True))
    # This mode fills each new tensor with NaN, so a value that is never written shows.
    torch.use_deterministic_algorithms(DEVICE.type == "cpu")
    try:
        with forbid_synchronisation():
            found = with_gradients(fused(layer, x, dtype), layer, x)
    finally:
        torch.use_deterministic_algorithms(False)
    assert set(launches) == {"forward", "query_gradients", "key_gradients"}
    assert_agree(found, with_gradients(expected, layer, x), dtype)


@pytest.mark.parametrize(
    ("conventions", "wrap"),
    [
        (PUBLISHED_PANGU, True),
        (replace(PUBLISHED_PANGU, dense_bias=True), True),
        (PHYSICSNEMO, False),
        (replace(PHYSICSNEMO, legacy_mask=True), True),
        (replace(NATIVE, legacy_mask=True), True),
    ],
    ids=["published", "dense-bias", "regional-physicsnemo", "physicsnemo", "legacy"],
)
def test_other_conventions_agree_with_the_layer_in_float64(conventions, wrap):
    layer, x = make(wrap=wrap, conventions=conventions)
    assert from_text(as_text(layer.layout)) == layer.layout
    found = with_gradients(fused(layer, x), layer, x)
    layer, x = layer.double(), x.double()
    assert_agree(found, with_gradients(layer(x), layer, x))


@pytest.mark.parametrize(("conventions", "is_exact"), [(NATIVE, True), (PUBLISHED_PANGU, False)])
def test_only_an_exact_mask_excludes_a_key_whose_logit_leads_by_far(conventions, is_exact):
    layer, _ = make(((4, 4), (2, 4), (1, 0)), conventions=conventions)
    qkv = torch.ones(1, 16, 24, device=DEVICE)
    qkv[:, :4, 8:] = 1e5  # the first row's keys and values; the last row shares their window
    table = layer.bias_table.detach()
    out, _ = operator.earth_attention(qkv.requires_grad_(), table, as_text(layer.layout))
    (gradient,) = torch.autograd.grad(out[:, -4:].sum(), qkv)
    assert bool(out[:, -4:].max() < 1.01) == is_exact
    assert bool(gradient[:, :4].any()) != is_exact


def test_gradients_are_repeatable_and_no_logit_is_kept():
    (layer, x), kept = make(((4, 8), (4, 8), (2, 4)), batch=2, dim=4), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
        out = fused(layer, x)
    assert max(tensor.numel() for tensor in kept) < 2 * 32 * 32
    first, second = with_gradients(out, layer, x), with_gradients(fused(layer, x), layer, x)
    assert all(map(torch.equal, first, second))


def test_the_operator_declares_its_results_rightly():
    layer, _ = make(((2, 3), (2, 2), (0, 1)))
    qkv = torch.randn(1, 6, 24, device=DEVICE, requires_grad=True)
    inputs = qkv, layer.bias_table, as_text(layer.layout)
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    torch.library.opcheck(operator.earth_attention, inputs, test_utils=checks)


def test_a_network_trains_and_forecasts_through_the_kernel(monkeypatch, launches):
    monkeypatch.setattr(compiling, "BACKEND", "aot_eager")
    torch.manual_seed(0)
    sizes = {"depths": (2, 1, 1, 1), "heads": (1, 1, 1, 1), "patch": (2, 2, 2), "window": (2, 2, 4)}
    network = Pangu(Fields((6, 8), 1, 1, 2), dim=8, drop_path=0, **sizes).to(DEVICE)
    state = torch.randn(1, 1, 3, 6, 8, device=DEVICE, requires_grad=True)
    network.recompute_activations()
    expected = with_gradients(network(state)[0], network, state)
    for stage in network.stage1, network.stage2:
        compilation = compiling.compile_layers(stage)
    assert_agree(with_gradients(network(state)[0], network, state), expected)
    with torch.inference_mode():
        assert_agree([network(state)[0]], expected[:1])
    assert compilation == compiling.Compilation(compiled_calls=2, kernel_calls=2)
    # Three blocks, which are checked, trained with recomputation, and run once more.
    assert launches.count("forward") == 3 * 4
    assert launches.count("key_gradients") == 3 * 2


def _without_mask(arguments):
    arguments["regions"] = torch.zeros_like(arguments["regions"])


def _bias_transposed(arguments):
    arguments["bias_rows"] = arguments["bias_rows"].T.contiguous()


def _one_wrong_key(arguments):
    arguments["key_tokens"] = arguments["key_tokens"].clone()
    arguments["key_tokens"][-1, 0, 0] = 0


def _one_sample_only(arguments):
    arguments["batch"] = 1


def _does_not_compile(arguments):
    raise RuntimeError("out of resource: shared memory")


@pytest.mark.parametrize(
    ("program", "fault", "named"),
    [
        ("forward", _without_mask, "its output"),
        ("forward", _one_wrong_key, "its output"),
        ("key_gradients", _bias_transposed, "gradient of the keys"),
        ("query_gradients", _one_sample_only, "gradient of the queries"),
        ("key_gradients", _does_not_compile, "shared memory"),
    ],
)
def test_a_planted_fault_is_caught_and_the_result_is_right(
    program, fault, named, monkeypatch, caplog, request
):
    def faulty(name, count, launch=operator.launch, **arguments):
        if name == program:
            fault(arguments)
        launch(name, count, **arguments)

    request.getfixturevalue("graphs")
    monkeypatch.setattr(operator, "launch", faulty)
    layer, x = make(batch=2)
    expected = with_gradients(layer(x), layer, x)
    compilation = compiling.compile_layers(layer)
    for _ in range(2):
        assert_agree(with_gradients(layer(x), layer, x), expected)
    assert (compilation.compiled_calls, compilation.kernel_calls) == (2, 0)
    assert named in compilation.kernel_failure
    assert caplog.text.count("failed its check") == 1


@pytest.mark.usefixtures("graphs")
@pytest.mark.parametrize("mode", ["inference", "checkpoint"])
def test_the_check_runs_once_in_any_mode_and_draws_no_random_number(mode, launches):
    def states():
        return torch.get_rng_state(), *torch.cuda.get_rng_state_all()

    with torch.inference_mode(mode == "inference"), torch.autocast(DEVICE.type, torch.bfloat16):
        layer, x = make()
        compilation, before = compiling.compile_layers(layer), states()
        out = checkpoint(lambda x: layer(layer(x).float()), x, use_reentrant=False)
    assert all(map(torch.equal, before, states()))
    assert launches.count("key_gradients") == 1
    assert compilation.kernel_calls == 2 and layer.bias_table.grad is None
    if mode == "checkpoint":
        out.sum().backward()


@pytest.mark.usefixtures("graphs")
@pytest.mark.parametrize("reason", ["float64", "rotary", "window", "subclass"])
def test_what_the_kernel_does_not_serve_takes_pytorchs(reason, launches, monkeypatch):
    class Unmasked(EarthAttention):
        def mask(self, bias, region):
            return bias

    kind = Unmasked if reason == "subclass" else EarthAttention
    block = Block(kind(8, 1, *SMALL, rotary=reason == "rotary"), 2, drop_path=0)
    dtype = torch.float64 if reason == "float64" else torch.float32
    block, x = block.to(DEVICE, dtype), torch.randn(1, 3, 6, 8).to(DEVICE, dtype)
    if reason == "window":
        monkeypatch.setattr(check, "MAX_PLACES", 7)
    expected, compilation = block(x), compiling.compile_layers(block)
    torch.testing.assert_close(block(x), expected)
    assert compilation.compiled_calls == 1 and compilation.without_kernel and not launches


@pytest.mark.parametrize(
    ("capability", "dtype", "products", "is_served"),
    [
        ((8, 0), torch.bfloat16, "ieee", True),
        ((9, 0), torch.float32, "tf32", True),
        ((9, 0), torch.float32, "ieee", False),
        ((9, 0), torch.float16, "tf32", False),
        ((7, 5), torch.bfloat16, "tf32", False),
    ],
)
def test_a_gpu_never_gets_tf32_unasked(capability, dtype, products, is_served, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.backends.cuda, "matmul", SimpleNamespace(fp32_precision=products))
    layer = EarthAttention(8, 1, *SMALL)
    assert (not check.why_not_served(layer, dtype, torch.device("cuda"))) == is_served
    assert check.why_not_served(layer, dtype, torch.device("cpu"))


@torch.no_grad()
def test_the_fused_gelu_gives_the_mlps_values():
    layer, x = make(batch=2)
    block = Block(layer, 4, drop_path=0).to(DEVICE)
    for parameter in block.mlp_in.parameters():
        parameter.normal_()
    _, mlp = fusing.Fusion(fuses_gelu=True).branches(block)
    with torch.autocast(DEVICE.type, torch.bfloat16):
        found = mlp(x)
    assert_agree([found], [block.mlp(x)], torch.bfloat16)


def test_the_programs_compile_for_three_generations_of_gpus():
    environment = {name: text for name, text in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, Path(__file__).parents[2] / "scripts/build_kernel.py"]
    lines = subprocess.check_output(command, env=environment, text=True).splitlines()
    rows = list(map(json.loads, lines))
    assert len(rows) == 3 * 3 and {row["architecture"] for row in rows} == {80, 89, 90}
    for row in rows:
        assert row["uses_tensor_cores"] and not row["uses_atomics"]
        assert row["shared_bytes"] <= 99 * 1024  # what a program may have on sm_89
        assert row["program"] != "forward" or row["spilled_bytes"] == 0
