"""The rows that describe the software and the device, and whether the two fit together."""

import platform
from importlib import metadata

import torch

from weatherzoo import __version__
from weatherzoo.checkup.report import Row
from weatherzoo.runtime.devices import UnusableGpuError, automatic_device, check_device
from weatherzoo.runtime.gpus import gpu_count, gpu_index
from weatherzoo.runtime.memory import memory_of

TESTED_TORCH = "2.13"
LIBRARIES = ("triton", "numpy", "xarray", "zarr", "onnxruntime", "onnxruntime-gpu")


def version_rows() -> dict[str, Row]:
    """Describe weatherzoo, Python, the system, torch's build and the main libraries."""
    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    if torch.version.cuda:
        build = f"built for CUDA {torch.version.cuda}"
    elif torch.version.hip:
        build = f"built for ROCm {torch.version.hip}"
    else:
        build = "built without CUDA"
    if not torch.__version__.startswith(f"{TESTED_TORCH}."):
        build += f"; weatherzoo is tested with torch {TESTED_TORCH}"
    installed = [
        f"{name} {found.version}"
        for name in LIBRARIES
        for found in metadata.distributions(name=name)
    ]
    return {
        "weatherzoo": Row("noted", f"{__version__} on {system}"),
        "torch": Row("noted", f"{torch.__version__}, {build}"),
        "libraries": Row("noted", ", ".join(dict.fromkeys(installed))),
    }


def device_rows(asked: str | torch.device) -> tuple[torch.device | None, dict[str, Row]]:
    """Choose the device to check, and say whether this torch has kernels for the machine's GPU.

    A GPU that torch cannot drive is a failed row, unless `auto` finds another. The device is None
    if that GPU was asked for by name. A device that is not there at all raises an error.
    """
    device: torch.device | None
    if asked == "auto":
        device, problems = automatic_device()
    else:
        try:
            device, problems = check_device(asked), []
        except UnusableGpuError as error:
            device, problems = None, [str(error)]

    rows = {}
    if device is not None:
        rows["device"] = Row("noted", _describe(device))
    if device is not None and device.type == "cuda":
        built_for = f"torch is built for {', '.join(torch.cuda.get_arch_list())}"
        rows["GPU kernels"] = Row("passed", ". Passed over: ".join([built_for, *problems]))
    elif problems:
        cards = [_describe_gpu(index) for index in range(gpu_count())]
        rows["GPU kernels"] = Row("FAILED", ". ".join([*cards, *problems]))
    else:
        rows["GPU kernels"] = Row("skipped", "no CUDA device is in use")
    return device, rows


def _describe(device: torch.device) -> str:
    if device.type == "cuda":
        return _describe_gpu(gpu_index(device))
    memory = f"{memory_of() / 1e9:.0f} GB"
    if device.type != "cpu":
        return f"{device}, {memory}"
    instructions = torch.backends.cpu.get_cpu_capability()
    return f"cpu with {instructions}, {memory}, threads: {torch.get_num_threads()}"


def _describe_gpu(index: int) -> str:
    gpu = torch.cuda.get_device_properties(index)
    return (
        f"cuda:{index}, {gpu.name}, {gpu.total_memory / 1e9:.0f} GB, "
        f"compute capability {gpu.major}.{gpu.minor}"
    )
