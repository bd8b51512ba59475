"""Compiled layers compute what eager ones do, from few graphs, and step aside where they must."""

import copy
import pickle

import pytest
import torch
from einops import rearrange
from torch import nn
from torch._dynamo.utils import counters
from torch.utils._python_dispatch import TorchDispatchMode

from tests.compiling import graphs  # noqa: F401
from tests.devices import DEVICE
from weatherzoo.layers.block import Block, Stage
from weatherzoo.layers.conventions import Style
from weatherzoo.layers.tuning import compiling
from weatherzoo.layers.tuning.compiling import Compilation, compile_layers
from weatherzoo.models import FengWu, Fields, Network, Pangu, ReleasedFengWu
from weatherzoo.training.config.schema import LoraConfig, TrainingConfig
from weatherzoo.training.trainable import choose_trainable

# ruff: noqa: F811  (the tests take the imported fixture)

SIZES = {
    Pangu: {"depths": (2, 1, 1, 1), "heads": (1, 1, 1, 1), "patch": (2, 2, 2), "drop_path": 0.5},
    FengWu: {"depths": (1, 1, 1), "heads": (1, 1), "patch": (2, 2), "drop_path": 0},
    ReleasedFengWu: {
        "depths": (1, 1),
        "heads": (1, 1),
        "fuser_dim": 8,
        "fuser_depths": (1, 0),
        "fuser_heads": 1,
    },
}


def make_stage(depth=2, drop_paths=None):
    torch.manual_seed(0)
    stage = Stage(8, 2, (4, 8), drop_paths or [0] * depth, Style((2, 4)))
    return stage.to(DEVICE), torch.randn(2, 4, 8, 8, device=DEVICE)


def values_and_gradients(module, *inputs):
    torch.manual_seed(1)
    outputs = module(*inputs)
    outputs = [outputs] if torch.is_tensor(outputs) else [x for x in outputs if x is not None]
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    loss = sum(x.sin().sum() for x in outputs)
    return outputs, torch.autograd.grad(loss, trained)


@pytest.mark.parametrize("kind", SIZES, ids=lambda kind: kind.__name__)
def test_every_layer_of_a_network_compiles_whole_and_trains_alike(kind, graphs):
    """Pangu has noise, drop path and recomputation; FengWu a region, LoRA and a variance."""
    torch.manual_seed(0)
    fields = Fields((7, 12), surface=0, upper=1, levels=2, wrap_longitude=kind is not FengWu)
    window = (2, 4) if kind is ReleasedFengWu else (2, 2, 4)
    noise = 0 if kind is FengWu else 2
    network = kind(
        fields, dim=4, window=window, noise=noise, log_variance=kind is FengWu, **SIZES[kind]
    )
    if kind is FengWu:
        choose_trainable(network, TrainingConfig(lora=LoraConfig()))
    network.to(DEVICE).recompute_activations(kind is Pangu)
    state = torch.randn(1, 1, 2, 7, 12, device=DEVICE)
    inputs = state, None, torch.randn(1, noise, device=DEVICE) if noise else None
    expected, compilation = values_and_gradients(network, *inputs), compile_layers(network)
    torch.testing.assert_close(values_and_gradients(network, *inputs), expected)
    blocks = sum(isinstance(module, Block) for module in network.modules())
    assert compilation.compiled_calls >= blocks + 4
    assert (compilation.eager_calls, compilation.failure) == (0, "")


def test_blocks_models_and_batch_sizes_share_their_graphs(graphs, caplog):
    rates = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]
    stage, _ = make_stage(drop_paths=rates)
    for model in stage, make_stage(drop_paths=rates[:3])[0], pickle.loads(pickle.dumps(stage)):
        compile_layers(model)
        for batch in 4, 3, 2, 8, 6:
            model(torch.randn(batch, 4, 8, 8, device=DEVICE, requires_grad=True))
        assert len(graphs) == 2  # with and without the shift
        # As in an export, einops meets a type of tensor that is new to it.
        rearrange(torch.zeros(1).as_subclass(type("New", (torch.Tensor,), {})), "a -> a")
    stage(torch.randn(1, 4, 8, 8, device=DEVICE, requires_grad=True))
    assert len(graphs) == 4
    assert caplog.text.count("Compiling") == 1


@torch.no_grad()
def test_past_the_limit_on_graphs_new_layers_run_eagerly(graphs, monkeypatch, caplog):
    monkeypatch.setattr(compiling, "MAX_GRAPHS", 1)
    stage, x = make_stage(4)
    expected, compilation = stage(x), compile_layers(stage)
    for _ in range(2):
        torch.testing.assert_close(stage(x), expected)
    assert (len(graphs), compilation.compiled_calls, compilation.eager_calls) == (1, 4, 4)
    assert caplog.text.count("cannot be compiled") == 1


@torch.no_grad()
def test_a_hook_inside_a_block_sends_that_block_alone_down_the_eager_path(graphs):
    stage, x = make_stage()
    compilation = compile_layers(stage)
    plain = stage(x)
    with stage[0].mlp_in.register_forward_hook(lambda _, inputs, out: 2 * out):
        hooked = stage(x)
    assert (compilation.compiled_calls, compilation.eager_calls) == (3, 1)
    with stage[0].register_forward_hook(lambda _, inputs, out: out.zero_()):
        assert not torch.equal(stage(x), plain)
    assert torch.equal(stage(x), plain)
    compile_layers(stage, enabled=False)
    for parameter in stage[0].mlp_in.parameters():
        parameter.mul_(2)
    torch.testing.assert_close(stage(x), hooked)
    assert (compilation.compiled_calls, len(graphs)) == (7, 2)


@torch.no_grad()
def test_a_dispatch_mode_and_torchs_own_switch_get_the_eager_path(graphs):
    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            return operator(*args, **(kwargs or {}))

    stage, x = make_stage(1)
    expected, compilation = stage(x), compile_layers(stage)
    for context in Watching(), torch._dynamo.config.patch(disable=True):
        with context:
            assert torch.equal(stage(x), expected)
    assert compilation == Compilation(eager_calls=2)


@torch.no_grad()
def test_an_export_does_not_meet_the_compiler(graphs):
    stage, x = make_stage(1)
    expected, compilation = stage(x), compile_layers(stage)
    torch.testing.assert_close(torch.export.export(stage, (x,)).module()(x), expected)
    assert not graphs and compilation == Compilation()


def test_a_wrong_input_gets_its_own_error_and_compiling_goes_on(graphs, caplog):
    stage, x = make_stage(1)
    compilation = compile_layers(stage)
    with pytest.raises(ValueError, match="expected the shape"):
        stage(x[:, 1:])
    with pytest.raises(RuntimeError, match="type"):
        stage(x.long())
    stage(x)
    assert (compilation.compiled_calls, compilation.failure) == (1, "")
    assert "cannot be compiled" not in caplog.text


def test_a_network_of_your_own_is_compiled_whole(graphs):
    class Own(Network):
        def __init__(self):
            super().__init__(Fields((3, 4), surface=2, upper=0))
            self.mix = nn.Conv2d(2, 2, 1)

        def advance(self, state, context):
            return self.mix(state[:, -1])[:, None]

    network, state = Own(), torch.randn(2, 1, 2, 3, 4)
    expected, compilation = network(state), compile_layers(network)
    torch.testing.assert_close(network(state), expected)
    assert compilation.compiled_calls == len(graphs) == 1
    with torch.no_grad():
        other = copy.deepcopy(network)
        other.mix.weight.zero_(), other.mix.bias.zero_()
        assert not other(state)[0].any()


@pytest.mark.filterwarnings("ignore:dynamo_pgo force disabled")
@pytest.mark.skipif(DEVICE.type != "cpu", reason="a GPU's code needs no C++ compiler")
def test_with_no_compiler_one_notice_says_why_and_the_eager_path_runs(graphs, monkeypatch, caplog):
    monkeypatch.setattr(compiling, "BACKEND", "inductor")
    stage, x = make_stage(3)
    expected, compilation = values_and_gradients(stage, x), compile_layers(stage)
    settings = {"cpp.cxx": (None, "no-such-compiler"), "force_disable_caches": True}
    with torch._inductor.config.patch(settings):
        torch.testing.assert_close(values_and_gradients(stage, x), expected, rtol=0, atol=0)
    assert (compilation.compiled_calls, compilation.eager_calls) == (0, 3)
    assert len(compilation.failed_layers) == 1
    assert caplog.text.count("cannot be compiled") == 1 and "C++ compiler" in caplog.text


def test_generated_code_agrees_and_is_cached_between_runs(graphs, monkeypatch):
    monkeypatch.setattr(compiling, "BACKEND", "inductor")
    stage, x = make_stage(2)
    block, x = stage[1], x[:1]
    expected, compilation = values_and_gradients(block, x), compile_layers(block)
    for _ in range(2):
        counters.clear()
        torch.compiler.reset()  # as in a new process
        with torch._inductor.config.patch(compile_threads=1):
            found = values_and_gradients(block, x)
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    assert (compilation.compiled_calls, compilation.failure) == (2, "")
    assert counters["aot_autograd"]["autograd_cache_hit"] == 1
