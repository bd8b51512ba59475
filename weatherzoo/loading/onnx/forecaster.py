"""ONNX files as forecasters: our exports, and the published Pangu-Weather and FengWu."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch import Tensor

from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Task
from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.forecaster.checkpoint import CARD_KEY, parse_card
from weatherzoo.forecaster.torch_forecaster import Statistics
from weatherzoo.loading.npy_files import read_array
from weatherzoo.loading.onnx.file import OnnxFile
from weatherzoo.loading.published import ports as published
from weatherzoo.loading.published.pangu_weights import stored_statistics

STATISTICS_KEY = "statistics"
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class OnnxForecaster:
    """A `Forecaster` in ONNX Runtime. A subclass supplies `step` for one kind of ports."""

    device = torch.device("cpu")  # of the tensors that go in and out, wherever the graph runs

    def __init__(
        self,
        file: OnnxFile,
        name: str,
        task: Task,
        grid: Grid,
        statistics: Statistics | None,
        runs_on: torch.device,
    ) -> None:
        self.task, self.grid, self.statistics = task, grid, statistics
        self.description = f"{name} in ONNX, {task.step_hours} h step"
        self.path, self._inputs, self._runs_on = file.path.absolute(), list(file.inputs), runs_on
        # Folding would expand the bias and mask of all the blocks in an export at once.
        self._disabled = ["ConstantFolding"] if CARD_KEY in file.metadata else []

    def __call__(self, state: Tensor, time: Tensor) -> Tensor:
        expected = (self.task.frames, len(self.task.channels), *self.grid.shape)
        if state.shape[1:] != expected:
            raise ValueError(
                f"expected the shape (batch, *{expected}), but got {tuple(state.shape)}"
            )
        return self.step(state.detach().float().cpu(), time.long().cpu())

    def step(self, state: Tensor, time: Tensor) -> Tensor:
        raise NotImplementedError

    def _run(self, outputs: list[str] | None, **inputs: Tensor) -> list[Tensor]:
        feeds = {name: inputs[name].contiguous().numpy() for name in self._inputs}
        session, options = self._session, onnxruntime.RunOptions()
        # Give the memory back afterwards: a rollout may have four models.
        arenas = "cpu:0" + (f";gpu:{self._runs_on.index or 0}" * (self._runs_on.type == "cuda"))
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", arenas)
        try:
            return [torch.from_numpy(result) for result in session.run(outputs, feeds, options)]
        except Exception as error:  # its errors have no other base class
            raise WeatherZooError(f"ONNX Runtime failed to run {self.path}: {error}") from error

    @cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        """Made on first use, so that describing a file does not wait for it."""
        options = onnxruntime.SessionOptions()
        # These keep large buffers for later use, which costs gigabytes at 0.25°.
        options.enable_mem_pattern = options.enable_mem_reuse = False
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = 4  # errors are raised, and need not be printed too
        providers: list[tuple[str, dict[str, Any]]] = [(CPU, {})]
        if self._runs_on.type == "cuda":
            providers.insert(0, (CUDA, {"device_id": self._runs_on.index or 0, "use_tf32": 0}))
        try:
            session = onnxruntime.InferenceSession(
                self.path, options, providers, enable_fallback=0, disabled_optimizers=self._disabled
            )
        except Exception as error:
            raise WeatherZooError(f"ONNX Runtime cannot load {self.path}: {error}") from error
        if providers[0][0] not in session.get_providers():
            raise WeatherZooError("ONNX Runtime could not start CUDA. Use --device cpu.")
        return session


class _NativePorts(OnnxForecaster):
    def step(self, state: Tensor, time: Tensor) -> Tensor:
        return self._run(["next_state"], state=state, time=time)[0]


class _PanguPorts(OnnxForecaster):
    def step(self, state: Tensor, time: Tensor) -> Tensor:
        return torch.stack([self._step_one(frames[0]) for frames in state])

    def _step_one(self, state: Tensor) -> Tensor:
        upper, surface = published.to_pangu_ports(state, self.task)
        upper, surface = self._run(published.PANGU_OUTPUTS, input=upper, input_surface=surface)
        return published.from_pangu_ports(upper, surface, self.task)


class _FengWuPorts(OnnxForecaster):
    def step(self, state: Tensor, time: Tensor) -> Tensor:
        assert self.statistics is not None
        mean, std = (torch.from_numpy(values)[:, None, None] for values in self.statistics[:2])
        # One at a time, since a file may fix its batch at 1. The log-variance follows the mean.
        results = [
            self._run(None, input=((frames - mean) / std).flatten(0, 1)[None])[0][0, : len(mean)]
            for frames in state
        ]
        return torch.stack(results) * std + mean


def load_onnx(
    path: str | Path, device: str | torch.device = "cpu", precision: str = "float32"
) -> OnnxForecaster:
    """Open an ONNX file, which is recognised by its card or by its ports."""
    runs_on = _check_runtime(path, device, precision)
    file = OnnxFile(path)
    statistics: Statistics | None
    if CARD_KEY in file.metadata:
        card = parse_card(file.metadata[CARD_KEY], file.path)
        kind = _PanguPorts if published.has_pangu_ports(file) else _NativePorts
        if kind is _PanguPorts or file.inputs.keys() - {"time"} == {"state"}:
            statistics = _exported_statistics(file, card.task)
            return kind(file, card.model.name, card.task, card.grid, statistics, runs_on)
    elif published.has_pangu_ports(file):
        task, grid = published.pangu_task(file.path), published.grid_of(file.inputs["input"])
        statistics = stored_statistics(file, task)
        return _PanguPorts(file, "published Pangu-Weather", task, grid, statistics, runs_on)
    elif published.has_fengwu_ports(file):
        task, grid = published.FENGWU_TASK, published.grid_of(file.inputs["input"])
        statistics = _fengwu_statistics(file.path)
        return _FengWuPorts(file, "published FengWu", task, grid, statistics, runs_on)
    raise WeatherZooError(
        f"{file.path} is not a weatherzoo export, and has the ports of neither the published "
        f"Pangu-Weather nor FengWu ({file.ports})."
    )


def runtime_devices() -> list[str]:
    return ["cuda", "cpu"] if CUDA in onnxruntime.get_available_providers() else ["cpu"]


def _check_runtime(path: str | Path, device: str | torch.device, precision: str) -> torch.device:
    present = runtime_devices()
    device = present[0] if device == "auto" else device
    problems = []
    if str(device).partition(":")[0] not in present:
        remedy = ", or install onnxruntime-gpu" if str(device).startswith("cuda") else ""
        problems.append(f"this ONNX Runtime has no {device} device: use --device cpu{remedy}")
    if precision != "float32":
        problems.append(f"an ONNX file runs in float32, not {precision}: use a checkpoint for that")
    refuse(f"Cannot run {path}", problems)
    return torch.device(device)


def _exported_statistics(file: OnnxFile, task: Task) -> Statistics:
    try:
        stored = json.loads(file.metadata[STATISTICS_KEY])
        values = np.array([stored[name] for name in Statistics._fields], np.float32)
        return Statistics(*values.reshape(-1, len(task.channels)))
    except (KeyError, TypeError, ValueError) as error:
        raise WeatherZooError(
            f"The statistics in the metadata of {file.path} are damaged. Export the model again."
        ) from error


def _fengwu_statistics(path: Path) -> Statistics:
    problems: list[str] = []
    shape = (len(published.FENGWU_TASK.channels),)
    mean = read_array(path.with_name("data_mean.npy"), shape, problems)
    std = read_array(path.with_name("data_std.npy"), shape, problems, positive=True)
    refuse(f"{path} needs FengWu's published data_mean.npy and data_std.npy beside it", problems)
    return Statistics(mean, std, std)
