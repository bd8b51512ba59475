"""Read an ONNX file's ports, metadata and tensors, without running it."""

from pathlib import Path

import onnx
import torch
from google.protobuf.message import DecodeError
from onnx import numpy_helper
from torch import Tensor

from weatherzoo.arguments import local_path
from weatherzoo.errors import WeatherZooError, refuse

Shape = tuple[int | None, ...]  # None where the file leaves a size open


class OnnxFile:
    """A parsed ONNX file. Opening it refuses one that is damaged or lacks its external weights.

    `inputs` and `outputs` map the ports' names to their shapes. `weights` holds the initializers by
    name, and `constants` the tensors of the `Constant` nodes by the node's name.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = path = local_path(path)
        if not path.is_file():
            raise WeatherZooError(f"There is no file at {path}.")
        try:
            model = onnx.load(path, format="protobuf", load_external_data=False)
        except DecodeError:
            model = onnx.ModelProto()
        if not model.HasField("graph"):
            raise WeatherZooError(f"{path} is cut short, or is not an ONNX file.")

        self.model = model
        self.metadata = {entry.key: entry.value for entry in model.metadata_props}
        self.weights = {tensor.name: tensor for tensor in model.graph.initializer}
        self.constants = {
            node.name: node.attribute[0].t
            for node in model.graph.node
            if node.op_type == "Constant" and node.attribute and node.attribute[0].name == "value"
        }
        # Old exporters list the weights among the inputs.
        ports = [port for port in model.graph.input if port.name not in self.weights]
        self.inputs = {port.name: _shape(port) for port in ports}
        self.outputs = {port.name: _shape(port) for port in model.graph.output}
        self._check_external_data()

    def tensor(self, name: str) -> Tensor:
        """Load an initializer, or the value of a `Constant` node, as a PyTorch tensor."""
        stored = self.weights[name] if name in self.weights else self.constants[name]
        try:
            return torch.tensor(numpy_helper.to_array(stored, str(self.path.parent)))
        except (ValueError, TypeError, onnx.checker.ValidationError) as error:
            raise WeatherZooError(f"The tensor {name} in {self.path} is damaged.") from error

    @property
    def ports(self) -> str:
        """The names and shapes of the inputs and outputs, as text for a message."""

        def listed(ports: dict[str, Shape]) -> str:
            return ", ".join(f"{name} {shape}" for name, shape in ports.items()) or "none"

        return f"inputs: {listed(self.inputs)}; outputs: {listed(self.outputs)}"

    def _check_external_data(self) -> None:
        names = {
            entry.value
            for tensor in self.weights.values()
            for entry in tensor.external_data
            if entry.key == "location"
        }
        absent = [name for name in sorted(names) if not (self.path.parent / name).is_file()]
        refuse(f"{self.path} keeps its weights in files that must lie beside it, and lacks", absent)


def _shape(port: onnx.ValueInfoProto) -> Shape:
    return tuple(max(size.dim_value, 0) or None for size in port.type.tensor_type.shape.dim)
