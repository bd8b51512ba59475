"""Export a forecaster as an ONNX file, and verify it against PyTorch before it gets its name."""

import copy
import logging
from pathlib import Path
from typing import Literal

import onnx
import onnx_ir as ir
import torch
from torch import Tensor, nn

from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.forecaster.checkpoint import list_names
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.interop.onnx_graph import trace
from weatherzoo.loading.onnx.comparison import check_agreement
from weatherzoo.loading.onnx.metadata import write_metadata
from weatherzoo.loading.published import ports as published
from weatherzoo.loading.published.catalogue import GRID
from weatherzoo.runtime.files import atomic_output

log = logging.getLogger(__name__)

INLINE_BYTES = 2_000_000_000  # protobuf stops at 2 GiB, and the operators need room too

Layout = Literal["native", "pangu"]


def export_onnx(forecaster: TorchForecaster, path: Path, layout: Layout = "native") -> float:
    """Write the file, and return its largest difference from PyTorch in standard deviations."""
    if layout == "pangu":
        _check_pangu_layout(forecaster)
    # Work on a copy, so that the caller's model keeps its device, precision and mode.
    forecaster = copy.deepcopy(forecaster).cpu().eval()
    forecaster.precision = "float32"
    with atomic_output(path) as draft:
        log.info("Tracing the network.")
        try:
            _save(_build(forecaster, layout), draft)
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise WeatherZooError(
                f"The network ({forecaster.description}) cannot be exported: {cause}\nIt must use "
                "operators that ONNX has, and not branch on its input's values or batch size."
            ) from error
        onnx.checker.check_model(draft)
        difference = check_agreement(forecaster, draft, f"{path} was not written")
        if data_path(draft).exists():
            path.unlink(missing_ok=True)  # so that no older graph is left with the new weights
            data_path(draft).replace(data_path(path))
            log.info("The weights are in %s. Keep it beside the ONNX file.", data_path(path))
    return difference


def data_path(path: Path) -> Path:
    """Return the path of an ONNX file's external weights, which a model past 2 GB needs."""
    return path.with_name(f"{path.name}.data")


class _NativePorts(nn.Module):
    """A forecaster's step, with arguments that are named as the ports of our own exports."""

    def __init__(self, forecaster: TorchForecaster) -> None:
        super().__init__()
        self.forecaster = forecaster

    def forward(
        self,
        state: Tensor,
        time: Tensor | None = None,
        forcing: Tensor | None = None,
        noise: Tensor | None = None,
    ) -> Tensor:
        if time is None:  # a model with no clock takes only its batch size from the time
            time = state.new_zeros(state.shape[0], dtype=torch.int64)
        return self.forecaster.step(state, time, forcing, noise)


class _PanguPorts(nn.Module):
    """A forecaster's step, with the arguments and results of the published Pangu-Weather files."""

    def __init__(self, forecaster: TorchForecaster) -> None:
        super().__init__()
        self.step, self.task = _NativePorts(forecaster), forecaster.task

    def forward(self, input: Tensor, input_surface: Tensor) -> tuple[Tensor, Tensor]:
        state = published.from_pangu_ports(input, input_surface, self.task)
        return published.to_pangu_ports(self.step(state[None, None])[0], self.task)


def _build(forecaster: TorchForecaster, layout: Layout) -> ir.Model:
    """Trace a forecaster with these ports, on empty tensors, and attach its metadata."""
    task, shape = forecaster.task, forecaster.grid.shape
    if layout == "pangu":
        ports = {"input": torch.empty(5, 13, *shape), "input_surface": torch.empty(4, *shape)}
        model = trace(_PanguPorts(forecaster), ports, published.PANGU_OUTPUTS, batched=False)
    else:
        ports = {"state": torch.empty(2, task.frames, len(task.channels), *shape)}
        if forecaster.card.model.clock:
            ports["time"] = torch.arange(2)
        if task.forcing:
            ports["forcing"] = torch.empty(2, task.frames + 1, len(task.forcing), *shape)
        if forecaster.noise_shape:
            ports["noise"] = torch.empty(2, *forecaster.noise_shape)
        model = trace(_NativePorts(forecaster), ports, ["next_state"])
    channels = published.PANGU_CHANNELS if layout == "pangu" else task.channels
    model.metadata_props.update(write_metadata(forecaster, channels))
    return model


def _save(model: ir.Model, path: Path) -> None:
    """Write the model, with its weights in a second file if they are too large for protobuf."""
    tensors = [value.const_value for value in model.graph.initializers.values()]
    is_large = sum(tensor.nbytes for tensor in tensors if tensor is not None) > INLINE_BYTES
    ir.save(model, path, "protobuf", external_data=data_path(path).name if is_large else None)


def _check_pangu_layout(forecaster: TorchForecaster) -> None:
    """Refuse a model whose inputs do not fit the published Pangu-Weather's ports."""
    ours, theirs = forecaster.task.channels, published.PANGU_CHANNELS
    problems = list_names(
        {
            "it lacks fields": [str(channel) for channel in theirs if channel not in ours],
            "it has other fields": [str(channel) for channel in ours if channel not in theirs],
        }
    )
    if forecaster.task.frames != 1:
        problems.append(f"it takes {forecaster.task.frames} frames, and those ports hold one")
    if forecaster.card.model.clock:
        problems.append("it takes the time, for which there is no port")
    if forecaster.task.forcing or forecaster.noise_shape:
        problems.append("it takes forcings or noise, for which there is no port")
    refuse("This model does not fit Pangu-Weather's ports; leave out --layout pangu", problems)
    if not forecaster.grid.matches(GRID):
        log.warning("The grid is %s, not the published files' 721 × 1440.", forecaster.grid)
