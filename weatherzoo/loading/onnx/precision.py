"""Refuse an ONNX file in physical units that another tool has converted to fewer bits."""

import re
from collections.abc import Iterable, Iterator

import onnx

from weatherzoo.errors import WeatherZooError
from weatherzoo.loading.onnx.file import OnnxFile

_SHORT_FLOATS: dict[int, str] = {
    onnx.TensorProto.FLOAT16: "float16",
    onnx.TensorProto.BFLOAT16: "bfloat16",
}
_QUANTISED_OPERATOR = re.compile(r"[Qq]uantize|^QLinear|Integer|NBits|Bnb4")


def check_full_precision(file: OnnxFile) -> None:
    """Raise an error if any part of the graph computes in 16 bits, or is quantised.

    Converters can keep the ports in float32, so weights, constants and casts are looked at too.
    """
    graph = file.model.graph
    nodes = list(_with_subgraphs(graph.node))
    for function in file.model.functions:
        nodes += _with_subgraphs(function.node)
    types = {port.type.tensor_type.elem_type for port in (*graph.input, *graph.output)}
    types |= {tensor.data_type for tensor in graph.initializer}
    for node in nodes:
        for attribute in node.attribute:
            is_cast = node.op_type == "Cast" and attribute.name == "to"
            types.add(attribute.i if is_cast else attribute.t.data_type)

    found = [name for code, name in _SHORT_FLOATS.items() if code in types]
    if any(_QUANTISED_OPERATOR.search(node.op_type) for node in nodes):
        found.append("quantised numbers")
    if found:
        raise WeatherZooError(
            f"{file.path} has been converted to {' and '.join(found)}, so its forecasts would look "
            "plausible but be wrong: the file works in physical units, and a pressure of "
            "101,325 Pa needs float32. Use the file as it was before the conversion. For speed, "
            "run the model's checkpoint with --precision bfloat16, which keeps states in float32."
        )


def _with_subgraphs(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Yield these nodes, and those inside their branches and loops."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _with_subgraphs(attribute.g.node)
