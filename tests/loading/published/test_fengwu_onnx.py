"""Stand-ins for the released files, exported from the plain implementation."""

import shutil
from dataclasses import replace

import onnx
import onnxruntime
import pytest
import torch
from onnx import helper

from tests import plain_fengwu
from weatherzoo.errors import WeatherZooError
from weatherzoo.loading.onnx.file import OnnxFile
from weatherzoo.loading.published import fengwu_onnx
from weatherzoo.loading.published.fengwu_onnx import read_fengwu_onnx
from weatherzoo.loading.published.fengwu_weights import AnotherNetwork

TINY = plain_fengwu.Sizes()
# As few blocks as will do, since the export takes a tenth of a second for each.
LEAST = replace(TINY, groups=(1, 2), depths=(1,), heads=(2,), grid=(9, 16))


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder, network = tmp_path_factory.mktemp("stand-ins"), plain_fengwu.make(TINY)
    return {
        opset: plain_fengwu.export(network, folder / f"{opset}.onnx", opset) for opset in (13, 17)
    }


def read(path):
    return read_fengwu_onnx(OnnxFile(path))[0]


def check_import(path, sizes):
    """Against ONNX Runtime, on an input that the import has not seen."""
    weights, maps = read(path), plain_fengwu.example(sizes)
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"input": maps.numpy()})
    with torch.no_grad():
        found = weights.network().advance(maps.unflatten(1, (sizes.frames, -1)), maps[:, :0])
    torch.testing.assert_close(found.flatten(1, 2), torch.tensor(expected), rtol=0, atol=1e-4)
    return weights


def edited(source, folder, edit):
    model = onnx.load(source)
    edit(model.graph)
    onnx.save(model, folder / "edited.onnx")
    return folder / "edited.onnx"


def swap(first, second):
    """Have the nodes that read one value read the other."""

    def edit(graph):
        assert {first, second} <= {one for node in graph.node for one in node.input}
        for node in graph.node:
            node.input[:] = [{first: second, second: first}.get(one, one) for one in node.input]

    return edit


@pytest.mark.parametrize("opset", [13, 17])
@pytest.mark.parametrize("form", [shutil.copy, plain_fengwu.scramble, plain_fengwu.simplify])
def test_each_stand_in_imports_and_agrees(stand_ins, tmp_path, opset, form):
    weights = check_import(form(stand_ins[opset], tmp_path / "fengwu.onnx"), TINY)
    fields = weights.fields
    assert (fields.grid, fields.surface, fields.upper, fields.levels) == ((17, 32), 2, 2, 3)
    assert weights.sizes == {
        "dim": 8,
        "depths": (1, 2),
        "heads": (1, 2),
        "fuser_dim": 24,
        "fuser_depths": (1, 2),
        "fuser_heads": 3,
        "patch": (2, 2),
        "window": (2, 4),
        "mlp_ratio": 4,
        "log_variance": True,
    }


def test_weights_swapped_between_branches_follow_the_graph_and_not_their_names(stand_ins, tmp_path):
    names = [f"enc.enc_list.{branch}.patch_embed.proj.weight" for branch in (1, 2)]
    weights = check_import(edited(stand_ins[13], tmp_path, swap(*names)), TINY)
    named = plain_fengwu.make(TINY).state_dict()
    assert torch.equal(weights.state["branches.1.embed.weight"], named[names[1]].flatten(1))


def test_another_window_frame_count_and_order_of_joining_are_read_from_the_graph(tmp_path):
    sizes = replace(LEAST, window=(3, 2), grid=(13, 16), frames=1, reverse_join=True)
    path = plain_fengwu.export(plain_fengwu.make(sizes), tmp_path / "fengwu.onnx")
    assert check_import(path, sizes).sizes["window"] == (3, 2)


def test_open_sizes_shared_weights_and_unfolded_transposes_import(tmp_path):
    network = plain_fengwu.make(LEAST)
    for name, parameter in network.named_parameters():
        if "norm" in name:  # as before training, so that the exporter keeps one copy
            parameter.fill_(name.endswith("weight"))
    options = {"dynamic_axes": {"input": [0, 2, 3]}, "do_constant_folding": False}
    path = plain_fengwu.export(network, tmp_path / "fengwu.onnx", **options)
    assert check_import(path, LEAST).fields.grid == (9, 16)


def test_a_norm_whose_scale_and_bias_were_simplified_away_imports(stand_ins, tmp_path):
    def edit(graph):
        for node in graph.node:
            if any(one.startswith("enc.enc_list.1.norm.") for one in node.input):
                node.op_type, node.input[:] = "Identity", node.input[:1]

    weights = check_import(edited(stand_ins[13], tmp_path, edit), TINY)
    assert (weights.state["branches.1.encoder_norm.weight"] == 1).all()


@pytest.mark.parametrize(
    "sizes",
    [
        replace(LEAST, masks_longitude=True),
        replace(
            LEAST,
            flat_angles=True,
            grid=(17, 32),
            dim=12,
            depths=(1, 1, 1),
            heads=(3, 6, 6),
            fuser_heads=6,
        ),
    ],
    ids=["longitude mask", "a window that the graph does not show"],
)
def test_what_only_a_step_can_show_is_refused(tmp_path, sizes):
    path = plain_fengwu.export(plain_fengwu.make(sizes), tmp_path / "fengwu.onnx")
    with pytest.raises(AnotherNetwork, match="differs from ONNX Runtime's by"):
        read(path)


def nodes(graph, operator):
    return [node for node in graph.node if node.op_type == operator]


def swap_frames(graph):
    first = next(node for node in graph.node if nodes(graph, "Conv")[0].input[0] in node.output)
    first.input.reverse()  # the newer frame first


def swap_outputs(graph):
    swap(*(node.output[0] for node in nodes(graph, "ConvTranspose")[1:]))(graph)


def skip_a_norm(graph):
    node = nodes(graph, "LayerNormalization")[-1]
    node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output))


def use_relu(graph):
    nodes(graph, "Erf")[0].op_type = "Relu"


def keep_one_branch(graph):
    graph.output[0].name = nodes(graph, "Conv")[0].output[0]


def add_a_port(graph):
    graph.input.append(helper.make_tensor_value_info("time", onnx.TensorProto.FLOAT, [1]))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (swap_frames, "encoder 1 does not read the input's channels"),
        (swap_outputs, "differs from ONNX Runtime's"),
        (use_relu, "differs from ONNX Runtime's"),
        (skip_a_norm, "in decoder 3, layer 27 should be a norm, but is a transposed convolution"),
        (keep_one_branch, "does not join several encoders"),
        (add_a_port, "one stack of maps"),
    ],
)
def test_another_network_is_refused_with_the_reason(stand_ins, tmp_path, edit, message):
    with pytest.raises(AnotherNetwork, match=f"is not the released FengWu: .*{message}"):
        read(edited(stand_ins[17], tmp_path, edit))


def test_a_machine_that_cannot_hold_the_comparison_does_not_begin_it(stand_ins, monkeypatch):
    monkeypatch.setattr(fengwu_onnx, "memory_of", lambda: 100_000)
    monkeypatch.setattr(fengwu_onnx, "Session", pytest.fail)
    with pytest.raises(WeatherZooError, match=r"needs about .* this machine has 100.0 kB"):
        read(stand_ins[13])
