"""Run a graph in ONNX Runtime, on the device that was asked for and in little memory."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import onnxruntime
import torch
from torch import Tensor

from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.forecaster.tensor_file import CARD_KEY
from weatherzoo.loading.onnx.file import OnnxFile
from weatherzoo.runtime.devices import check_device

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
# onnxruntime and onnxruntime-gpu install the same files, so with both present CUDA may be missing.
INSTALL_GPU = (
    "run `pip uninstall onnxruntime onnxruntime-gpu`, and then `pip install onnxruntime-gpu`"
)


def runtime_devices() -> list[str]:
    """List the kinds of device that the installed ONNX Runtime supports, the fastest first."""
    return ["cuda", "cpu"] if CUDA in onnxruntime.get_available_providers() else ["cpu"]


def check_runtime(model: object, device: str | torch.device, precision: str) -> torch.device:
    """Return the device to run an ONNX file on, or raise an error. Another is never substituted.

    The precision must be float32 or tf32. `model` names the file in the message.
    """
    present = runtime_devices()
    if device == "auto":
        device = check_device("auto") if "cuda" in present else "cpu"
    problems = []
    if str(device).partition(":")[0] not in present:
        remedy = f", or {INSTALL_GPU}" if str(device).startswith("cuda") else ""
        problems.append(f"this ONNX Runtime has no {device} device: use --device cpu{remedy}")
    if precision not in ("float32", "tf32"):
        problems.append(f"an ONNX file runs in float32, not {precision}: use a checkpoint for that")
    refuse(f"Cannot run {model}", problems)
    return torch.device(device)


class Session:
    """An ONNX Runtime session whose device and precision can be changed.

    The graph is loaded on its first run, so that describing a file does not have to wait for it.
    """

    def __init__(self, file: OnnxFile, device: str | torch.device, precision: str) -> None:
        self.path, self.inputs = file.path.absolute(), file.inputs
        # Constant folding would expand the biases and masks of all an export's blocks at once.
        self._disabled = ["ConstantFolding"] if CARD_KEY in file.metadata else []
        self.device, self.precision = check_runtime(self.path, device, precision), precision

    def configure(self, device: str | torch.device, precision: str) -> None:
        """Change the device or the precision. If either differs, the next run reloads the graph."""
        device = check_runtime(self.path, device, precision)
        if (device, precision) != (self.device, self.precision):
            self.device, self.precision = device, precision
            vars(self).pop("_session", None)

    def run(self, outputs: list[str] | None, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        """Run the graph on CPU tensors, and return the named `outputs` (None for all) on the CPU.

        Inputs for which the graph has no port are ignored.
        """
        feeds = {name: inputs[name].contiguous().numpy() for name in self.inputs}
        session, options = self._session, onnxruntime.RunOptions()
        # Release the session's memory after each run, since a rollout may hold four models.
        arenas = f"cpu:0;gpu:{self.device.index or 0}" if self.device.type == "cuda" else "cpu:0"
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", arenas)
        try:
            return [torch.from_numpy(result) for result in session.run(outputs, feeds, options)]
        except Exception as error:  # ONNX Runtime's errors have no other common base class
            raise WeatherZooError(f"ONNX Runtime failed to run {self.path}: {error}") from error

    @cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        # Both options keep large buffers for later use, which costs gigabytes at 0.25°.
        options.enable_mem_pattern = options.enable_mem_reuse = False
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = 4  # errors are raised, and need not be printed too
        providers: list[tuple[str, dict[str, Any]]] = [(CPU, {})]
        if self.device.type == "cuda":
            settings = {
                "device_id": self.device.index or 0,
                "use_tf32": int(self.precision == "tf32"),
                # By default the pool of memory doubles when it grows, which overflows a GPU sooner.
                "arena_extend_strategy": "kSameAsRequested",
            }
            providers.insert(0, (CUDA, settings))
        try:
            session = onnxruntime.InferenceSession(
                self.path, options, providers, enable_fallback=0, disabled_optimizers=self._disabled
            )
        except Exception as error:
            raise WeatherZooError(f"ONNX Runtime cannot load {self.path}: {error}") from error
        if providers[0][0] not in session.get_providers():
            raise WeatherZooError("ONNX Runtime could not start CUDA. Use --device cpu.")
        return session
