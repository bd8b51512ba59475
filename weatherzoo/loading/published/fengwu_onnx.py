"""Read the weights from an ONNX file of the released FengWu, by following its graph.

The tensors' names in the released files are not known, and a simplifier may have renamed and merged
them. So the layers are identified by how they are connected. The imported network is then compared
with ONNX Runtime, which catches what connections cannot show: shifts, masks, rotary angles, and the
order of channels inside a layer.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from rich.filesize import decimal
from torch import Tensor

from weatherzoo.errors import WeatherZooError
from weatherzoo.loading.onnx.file import OnnxFile
from weatherzoo.loading.onnx.session import Session
from weatherzoo.loading.published.fengwu_weights import (
    AnotherNetwork,
    FengWuWeights,
    Kind,
    Layer,
    Layers,
    assemble,
)
from weatherzoo.runtime.memory import memory_of

log = logging.getLogger(__name__)

TOLERANCE = 1e-3  # of the output's standard deviation
_RESHAPING = {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
_WEIGHTED: dict[str, Kind] = {
    "Conv": "convolution",
    "ConvTranspose": "transposed convolution",
    "Gemm": "linear map",
    "MatMul": "linear map",
    "LayerNormalization": "norm",
}


def read_fengwu_onnx(file: OnnxFile) -> tuple[FengWuWeights, float]:
    """Read the file's weights, and verify them against ONNX Runtime on one step.

    Returns the weights, and the largest difference in standard deviations of the output. Raises
    `AnotherNetwork` if the file is not the released FengWu, and a `WeatherZooError` if this machine
    has too little memory for the comparison.
    """
    shape = next(iter(file.inputs.values()), ())
    if len(file.inputs) != 1 or len(file.outputs) != 1 or len(shape) != 4:
        raise AnotherNetwork(file.path, f"it should map one stack of maps to one ({file.ports})")
    graph, (_, _, rows, columns) = _Graph(file), shape
    layers, reads = graph.layers()
    weights = assemble(file.path, layers, (rows, columns) if rows and columns else None)
    _check_channels(file, weights, reads)
    return weights, _compare(file, weights)


class _Graph:
    """The data flow of an ONNX graph: the values that depend on the numbers in its input.

    A value is a node's output, known by its name. Constants, and values that depend only on the
    input's shape, are not part of the flow.
    """

    def __init__(self, file: OnnxFile) -> None:
        self.file, self.input = file, next(iter(file.inputs))
        self.nodes = {
            value: node for node in file.model.graph.node for value in node.output if value
        }
        # For each value of the flow, in order, its operands that are in the flow too.
        self.operands: dict[str, list[str]] = {self.input: []}
        for value in self._upstream(file.outputs):
            node = self.nodes.get(value)
            if node and node.op_type not in ("Shape", "Size"):
                given = node.input[:1] if node.op_type == "CastLike" else node.input
                if operands := [name for name in given if name in self.operands]:
                    self.operands[value] = operands

    def layers(self) -> tuple[Layers, list[list[int]]]:
        """Sort the layers into encoders, fuser and decoders, and list each encoder's channels.

        A layer belongs to an encoder if just one convolution (a patch embedding) is upstream of it,
        and to a decoder if just one transposed convolution is downstream. A decoder is paired with
        the encoder whose skip connections it takes.
        """
        found = self._find_layers()
        # For each value, the convolutions upstream of it, in the order in which they are joined.
        starts: dict[str, tuple[str, ...]] = {}
        for value, operands in self.operands.items():
            inherited = tuple(
                dict.fromkeys(start for operand in operands for start in starts[operand])
            )
            starts[value] = (value,) if self._is(value, "Conv") else inherited
        # For each value, the transposed convolutions downstream of it.
        ends: dict[str, set[str]] = defaultdict(set)
        for value, operands in reversed(self.operands.items()):
            ends[value] = {value} if self._is(value, "ConvTranspose") else ends[value]
            for operand in operands:
                ends[operand] |= ends[value]

        parts: dict[str, list[Layer]] = defaultdict(list)
        for value, layer in found.items():
            owners = starts[value] if len(starts[value]) == 1 else tuple(ends[value])
            parts[owners[0] if len(owners) == 1 else "fuser"].append(layer)
        # A skip connection leads from a value of one encoder into a value of one decoder.
        skips = {
            (starts[operand][0], *ends[value])
            for value, operands in self.operands.items()
            for operand in operands
            if len(starts[operand]) == len(ends[value]) == 1 < len(starts[value])
        }
        joined = next((several for several in starts.values() if len(several) > 1), ())
        decoder_of = {pair[0]: pair[1] for pair in skips}
        branches = len(set(decoder_of.values()))
        if not (1 < len(joined) == len(skips) == branches and decoder_of.keys() == set(joined)):
            raise AnotherNetwork(
                self.file.path,
                "it does not join several encoders, each with skips to a decoder of its own",
            )
        reads = dict(zip(joined, self._channels_read(joined), strict=True))
        order = sorted(joined, key=lambda start: sorted(reads[start]))
        layers = Layers(
            [parts[start] for start in order],
            parts["fuser"],
            [parts[decoder_of[start]] for start in order],
            [joined.index(start) for start in order],
        )
        return layers, [reads[start] for start in order]

    def _find_layers(self) -> dict[str, Layer]:
        """Find all the layers in order of flow, each under the output of its first node."""
        layers: dict[str, Layer] = {}
        # A layer's scale and bias can be separate nodes. So keep the layer behind each value that
        # is its result, or a reshaping of that.
        results: dict[str, Layer] = {}
        for value, operands in list(self.operands.items())[1:]:
            node, before = self.nodes[value], results.get(operands[0])
            if layer := self._layer(node):
                layers[value] = results[value] = layer
            elif node.op_type == "Softmax":
                layers[value] = self._attention(value, layers)
            elif before and node.op_type in _RESHAPING:
                results[value] = before
            elif before and (constant := self._other_operand(value)) is not None:
                axes = constant.squeeze().ndim
                if node.op_type == "Add" and axes > 1:
                    layers[value] = Layer("table", constant)
                elif node.op_type == "Add" and axes == 1 and before.bias is None:
                    before.bias, results[value] = constant.flatten(), before
                elif node.op_type == "Mul" and axes == 1 and before.weight is None:
                    before.weight, results[value] = constant.flatten(), before
        return layers

    def _layer(self, node: onnx.NodeProto) -> Layer | None:
        """Return the layer that begins at this node, or None if none does."""
        if node.op_type == "Div":  # before opset 17, a layer norm is written out
            is_norm = node.input[1] in self.operands and self._is(node.input[1], "Sqrt")
            return Layer("norm") if is_norm else None
        if node.op_type not in _WEIGHTED:
            return None
        weight, bias = (self._constant(name) for name in [*node.input, "", ""][1:3])
        if weight is None:  # an attention's two products have no stored weight
            return None
        kind = _WEIGHTED[node.op_type]
        if kind == "linear map" and not _attribute(node, "transB"):
            weight = weight.movedim(0, -1)
        return Layer(kind, weight, None if bias is None else bias.flatten())

    def _attention(self, softmax: str, layers: dict[str, Layer]) -> Layer:
        """Describe the attention around a softmax, with its heads and window if they can be found.

        They follow from the rotary cosines, whose shape is (row, column, head size / 4). Walking
        back from the softmax to the `qkv` layer passes the product of the query with them.
        """
        value, cosines = self.operands[softmax][0], None
        while value not in layers and self.operands[value]:
            factor = self._other_operand(value) if self._is(value, "Mul") else None
            if factor is not None and factor.ndim >= 3 and min(factor.shape[-3:-1]) > 1:
                cosines = factor.shape[-3:]
            value = self.operands[value][0]
        if cosines is None or value not in layers or layers[value].kind != "linear map":
            return Layer("attention")
        heads = layers[value].shape[-1] // (4 * cosines[2])
        return Layer("attention", heads=heads or None, window=tuple(cosines[:2]))

    def _other_operand(self, value: str) -> Tensor | None:
        """Return the stored constant of the Add or Mul that gives `value`, if it has one."""
        node = self.nodes[value]
        others = [name for name in node.input if name not in self.operands]
        return self._constant(others[0]) if node.op_type in ("Add", "Mul") and others else None

    def _constant(self, value: str) -> Tensor | None:
        """Return the stored tensor behind a value, following any Identity, Cast or Transpose."""
        if value in self.file.weights:
            return self.file.tensor(value)
        node = self.nodes.get(value)
        if node is None or value in self.operands:
            return None
        if node.op_type == "Constant" and (stored := _attribute(node, "value")):
            return torch.tensor(numpy_helper.to_array(stored, str(self.file.path.parent)))
        if node.op_type not in ("Identity", "Cast", "CastLike", "Transpose"):
            return None
        tensor = self._constant(node.input[0])
        if tensor is None or node.op_type != "Transpose":
            return tensor
        return tensor.permute(_attribute(node, "perm") or list(range(tensor.ndim))[::-1])

    def _channels_read(self, convolutions: Sequence[str]) -> list[list[int]]:
        """Find which of the input's channels each convolution reads, in order.

        The nodes before the convolutions are run on maps that hold their own channel's number.
        """
        wanted = [self.operands[value][0] for value in convolutions]
        values = self._upstream(wanted)
        producers = (self.nodes[value] for value in values if value in self.nodes)
        nodes = {node.output[0]: node for node in producers}  # a node may give several values
        shape = [size or 1 for size in self.file.inputs[self.input]]
        numbers = np.broadcast_to(np.arange(shape[1], dtype=np.float32)[:, None, None], shape)
        stored = [value for value in values if value in self.file.weights]
        feeds = {value: self.file.tensor(value).numpy() for value in stored}
        opsets = {entry.domain: entry.version for entry in self.file.model.opset_import}
        try:
            graph = helper.make_graph(list(nodes.values()), "split", [], [])
            maps: Any = ReferenceEvaluator(graph, opsets).run(wanted, feeds | {self.input: numbers})
            return [stack[0, :, 0, 0].tolist() for stack in maps]
        except Exception as error:  # each operator raises errors of its own
            reason = "its encoders do not each read some of the input's channels"
            raise AnotherNetwork(self.file.path, reason) from error

    def _upstream(self, results: Iterable[str]) -> list[str]:
        """List `results` and all the values that they depend on, in topological order."""
        needs: dict[str, Sequence[str]] = {}
        waiting = list(results)
        while waiting:
            if (value := waiting.pop()) not in needs:
                needs[value] = self.nodes[value].input if value in self.nodes else ()
                waiting += needs[value]
        try:
            return list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            raise WeatherZooError(f"{self.file.path} is damaged: its graph has a loop.") from error

    def _is(self, value: str, operator: str) -> bool:
        """Tell whether `value` is the output of a node of this operator."""
        return value in self.nodes and self.nodes[value].op_type == operator


def _attribute(node: onnx.NodeProto, name: str) -> Any:
    """Return the value of a node's attribute, or None if the node lacks it."""
    return next(
        (helper.get_attribute_value(entry) for entry in node.attribute if entry.name == name), None
    )


def _check_channels(file: OnnxFile, weights: FengWuWeights, reads: list[list[int]]) -> None:
    """Check that each encoder reads its own modality's channels of every frame, oldest first."""
    fields = weights.fields
    numbers = np.arange(fields.frames * fields.channels).reshape(fields.frames, -1)
    ends = fields.surface + fields.levels * np.arange(fields.upper)
    for number, (read, own) in enumerate(zip(reads, np.split(numbers, ends, 1), strict=True), 1):
        if read != own.ravel().tolist():
            reason = f"encoder {number} does not read the input's channels {own.ravel().tolist()}"
            raise AnotherNetwork(file.path, reason)


@torch.inference_mode()
def _compare(file: OnnxFile, weights: FengWuWeights) -> float:
    """Run one step from seeded noise in ONNX Runtime and in PyTorch, and compare all the output.

    Returns the largest difference in standard deviations, or raises an error above `TOLERANCE`.
    """
    fields, needed = weights.fields, _comparison_bytes(weights)
    if needed > memory_of():
        raise WeatherZooError(
            f"Checking the weights of {file.path} against ONNX Runtime needs about "
            f"{decimal(needed)} of memory, and this machine has {decimal(memory_of())}."
        )
    log.info("Comparing one step of %s in ONNX Runtime and in PyTorch.", file.path.name)
    ((port, shape),) = file.inputs.items()
    shape = (shape[0] or 1, fields.frames, fields.channels, *fields.grid)
    state = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    # The session is freed before PyTorch runs, so that their peaks of memory do not add up.
    (theirs,) = Session(file, "cpu", "float32").run(None, {port: state.flatten(1, 2)})
    ours = weights.network().advance(state, state[:, 0, :0]).flatten(1, 2)
    if theirs.shape != ours.shape:
        raise AnotherNetwork(file.path, f"it gives {tuple(theirs.shape)}, not {tuple(ours.shape)}")
    difference = float(ours.sub_(theirs).abs_().max() / theirs.std())
    if not difference <= TOLERANCE:
        raise AnotherNetwork(
            file.path,
            f"its tensors fit, but one step differs from ONNX Runtime's by {difference:.2g} "
            f"standard deviations, and the limit is {TOLERANCE:g}",
        )
    return difference


def _comparison_bytes(weights: FengWuWeights) -> int:
    """Estimate the memory that `_compare` needs, which is 19 GB at 0.25°.

    ONNX Runtime stores the attention scores of a block on the whole grid twice, before and after
    the softmax. The weights are held three times: by the file, by `weights` and by ONNX Runtime.
    The size of a fourth copy is allowed for the other activations.
    """
    tokens = math.prod(weights.state["fuser.position_table"].shape[:2])
    scores = weights.sizes["fuser_heads"] * tokens**2 if weights.sizes["fuser_depths"][0] else 0
    parameters = sum(tensor.numel() for tensor in weights.state.values())
    return 4 * (2 * scores + 4 * parameters)
