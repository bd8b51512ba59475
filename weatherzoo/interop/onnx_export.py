"""A forecaster as an ONNX file, which gets its name only once it has matched PyTorch."""

import json
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import onnx
import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from onnxscript import optimizer
from torch import Tensor, nn

from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.forecaster.checkpoint import CARD_KEY, list_names
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.loading.onnx.forecaster import STATISTICS_KEY, load_onnx
from weatherzoo.loading.published import ports as published
from weatherzoo.runtime.files import atomic_output

log = logging.getLogger(__name__)

OPSET = 18
TOLERANCE = 1e-3  # standard deviations
INLINE_BYTES = 2_000_000_000  # protobuf stops at 2 GiB, and the operators need room too
FOLDED_VALUES = 64  # folding anything larger could write an expanded bias or mask into the file
CHECK_TIME = -1_234_567_890  # before 1970, where the two kinds of integer remainder differ

Layout = Literal["native", "pangu"]


def export_onnx(forecaster: TorchForecaster, path: Path, layout: Layout = "native") -> float:
    """Write the file, and return its largest difference from PyTorch in standard deviations."""
    if layout == "pangu":
        _check_pangu_layout(forecaster)
    with atomic_output(path) as draft:
        log.info("Tracing the network.")
        _save(_build(forecaster.eval(), layout), draft)
        onnx.checker.check_model(draft)
        log.info("Comparing ONNX Runtime with PyTorch.")
        difference = _difference(forecaster, draft)
        if not difference <= TOLERANCE:
            raise WeatherZooError(
                f"ONNX Runtime differs from PyTorch by {difference:.2g} standard deviations, and "
                f"the limit is {TOLERANCE:g}, so {path} was not written."
            )
        if data_path(draft).exists():
            path.unlink(missing_ok=True)  # an older graph must never meet these weights
            data_path(draft).replace(data_path(path))
            log.info("The weights are in %s. Keep it beside the ONNX file.", data_path(path))
    return difference


def data_path(path: Path) -> Path:
    """Where the weights go if they are too large for the file itself."""
    return path.with_name(f"{path.name}.data")


def trace(
    module: nn.Module, inputs: Mapping[str, Tensor], outputs: Sequence[str], batched: bool = True
) -> ir.Model:
    """The module's graph in standard operators. Batched examples must hold at least two items."""
    batch = {0: torch.export.Dim("batch")} if batched else None
    with torch.no_grad(), _quiet_exporter():
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=[batch] * len(inputs),
            opset_version=OPSET,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
        assert program is not None
        model = program.model
        optimizer.optimize_ir(model, output_size_limit=FOLDED_VALUES)
    # Blocks share their index arrays, which the exporter writes once for each.
    passes.DeduplicateHashedInitializersPass()(model)
    # The exporter's notes hold stack traces, with the paths of this computer.
    passes.ClearMetadataAndDocStringPass()(model)
    for value in ir.convenience.create_value_mapping(model.graph).values():
        value.metadata_props.clear()
    return model


class _WithoutClock(nn.Module):
    def __init__(self, forecaster: TorchForecaster) -> None:
        super().__init__()
        self.forecaster = forecaster

    def forward(self, state: Tensor) -> Tensor:
        return self.forecaster(state, state.new_zeros(state.shape[0], dtype=torch.int64))


class _WithPanguPorts(nn.Module):
    def __init__(self, forecaster: TorchForecaster) -> None:
        super().__init__()
        self.step, self.task = _WithoutClock(forecaster), forecaster.task

    def forward(self, upper: Tensor, surface: Tensor) -> tuple[Tensor, Tensor]:
        state = published.from_pangu_ports(upper, surface, self.task)
        return published.to_pangu_ports(self.step(state[None, None])[0], self.task)


def _build(forecaster: TorchForecaster, layout: Layout) -> ir.Model:
    task, shape = forecaster.task, forecaster.grid.shape
    state = torch.empty(2, task.frames, len(task.channels), *shape)  # tracing reads no values
    if layout == "pangu":
        ports = {"input": torch.empty(5, 13, *shape), "input_surface": torch.empty(4, *shape)}
        model = trace(_WithPanguPorts(forecaster), ports, published.PANGU_OUTPUTS, batched=False)
    elif forecaster.card.model.clock:
        model = trace(forecaster, {"state": state, "time": torch.arange(2)}, ["next_state"])
    else:
        model = trace(_WithoutClock(forecaster), {"state": state}, ["next_state"])

    channels = published.PANGU_CHANNELS if layout == "pangu" else task.channels
    statistics = {name: values.tolist() for name, values in forecaster.statistics._asdict().items()}
    model.metadata_props.update(
        {
            "channels": json.dumps([str(channel) for channel in channels]),
            CARD_KEY: forecaster.card.model_dump_json(),
            STATISTICS_KEY: json.dumps(statistics),
        }
    )
    return model


def _save(model: ir.Model, path: Path) -> None:
    tensors = [value.const_value for value in model.graph.initializers.values()]
    is_large = sum(tensor.nbytes for tensor in tensors if tensor is not None) > INLINE_BYTES
    ir.save(model, path, "protobuf", external_data=data_path(path).name if is_large else None)


@torch.no_grad()
def _difference(forecaster: TorchForecaster, path: Path) -> float:
    """One step from noise, at another batch size than was traced."""
    task = forecaster.task
    shape = (1, task.frames, len(task.channels), *forecaster.grid.shape)
    state = forecaster.denormalise(torch.randn(shape, generator=torch.Generator().manual_seed(0)))
    time = torch.tensor([CHECK_TIME])
    # One after the other, so that their peaks of memory do not add up.
    expected = forecaster(state, time)
    actual = load_onnx(path)(state, time)
    # A field that hardly varies can have a standard deviation near the rounding of its mean.
    rounding = 4 * torch.finfo(torch.float32).eps * forecaster.mean.abs()
    scale = forecaster.std.maximum(rounding / TOLERANCE)
    return float(((actual - expected).abs_().amax((0, 2, 3)) / scale).max())


def _check_pangu_layout(forecaster: TorchForecaster) -> None:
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
    refuse("This model does not fit Pangu-Weather's ports; leave out --layout pangu", problems)
    if not forecaster.grid.matches(published.grid_of(published.SHAPE)):
        log.warning("The grid is %s, not the published files' 721 × 1440.", forecaster.grid)


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """Its warnings concern its own workings. The comparison with PyTorch judges the result."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
