"""Find out which GPUs this build of torch can drive, and why it cannot drive the others."""

import os
import re
import shutil
import warnings
from collections.abc import Sequence

import torch

Capability = tuple[int, int]

# Binaries for these integrated GPUs (Jetson) and for desktop GPUs do not run on each other.
_INTEGRATED = {(5, 3), (6, 2), (7, 2), (8, 7), (10, 1)}
# An entry of `torch.cuda.get_arch_list()`, such as `sm_90a` or `compute_120`.
_ARCHITECTURE = re.compile(r"(sm|compute)_(\d+)(\d)([af]?)")
# How `torch.cuda.init()` says that the machine has no GPU at all.
_NO_GPU = re.compile(r"Found no NVIDIA driver|No (CUDA|HIP) GPUs are available")
_BUILDS = "https://pytorch.org/get-started/locally/"


def gpu_count() -> int:
    """Count the GPUs that CUDA shows. The count is 0 if CUDA cannot start."""
    # torch warns of an old driver once in a process. `driver_problem` reports it on request.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "CUDA initialization")
        return torch.cuda.device_count() if torch.cuda.is_available() else 0


def gpu_index(device: torch.device) -> int:
    """Return the number of the GPU that a CUDA device means. Plain `cuda` is the current one."""
    if device.index is not None:
        return device.index
    return torch.cuda.current_device() if torch.cuda.is_initialized() else 0


def driver_problem() -> str | None:
    """Explain why CUDA cannot start on a machine that seems to have a GPU.

    Returns None if CUDA starts, if the machine has no GPU, or if the user has hidden them all.
    """
    if gpu_count() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    if not (torch.version.cuda or torch.version.hip):
        if shutil.which("nvidia-smi") is None:
            return None
        return (
            f"NVIDIA's driver is installed, but torch {torch.__version__} is built without CUDA. "
            f"Install a CUDA build from {_BUILDS}"
        )
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        if _NO_GPU.search(str(error)):
            return None
        first_sentence = re.split(r"\.\s|\n", str(error).strip())[0].rstrip(".")
        built_for = f"CUDA {torch.version.cuda}" if torch.version.cuda else "ROCm"
        return (
            f"torch {torch.__version__}, which is built for {built_for}, cannot start the GPU: "
            f"{first_sentence}. Update the driver, or install a build for the CUDA version that "
            f"nvidia-smi shows, from {_BUILDS}"
        )
    return None


def kernel_problem(index: int) -> str | None:
    """Explain why this torch has no kernels for a GPU, or return None if it has them.

    Only NVIDIA's architectures are judged. No kernel is launched, so no GPU memory is taken.
    """
    architectures = [name for name in torch.cuda.get_arch_list() if _ARCHITECTURE.fullmatch(name)]
    if not architectures:
        return None
    major, minor = torch.cuda.get_device_capability(index)
    if has_kernels(architectures, (major, minor)):
        return None
    hint = " Its builds for CUDA 12.6, up to torch 2.14, serve older GPUs." if major < 8 else ""
    return (
        f"torch {torch.__version__} has no kernels for cuda:{index}, whose compute capability is "
        f"{major}.{minor}. It is built for {', '.join(architectures)}.{hint} Install a build for "
        f"this GPU from {_BUILDS}"
    )


def has_kernels(architectures: Sequence[str], gpu: Capability) -> bool:
    """Tell whether code for any of these architectures runs on a GPU of this compute capability.

    A binary (`sm_80`) runs on the same or a later minor version of its major version. PTX
    (`compute_80`) is compiled by the driver for any later GPU. The suffix `a` ties either to one
    capability, and `f` to one major version.
    """
    for match in filter(None, map(_ARCHITECTURE.fullmatch, architectures)):
        kind, major, minor, suffix = match.groups()
        built = int(major), int(minor)
        if suffix == "a" or (kind == "sm" and _INTEGRATED & {built, gpu}):
            runs = gpu == built
        elif kind == "sm" or suffix == "f":
            runs = gpu[0] == built[0] and gpu >= built
        else:
            runs = gpu >= built
        if runs:
            return True
    return False


def has_tensor_cores(device: torch.device) -> bool:
    """Tell whether a device is an NVIDIA GPU from Ampere on, which has TF32 and bfloat16."""
    is_nvidia = device.type == "cuda" and not torch.version.hip
    return is_nvidia and torch.cuda.get_device_capability(device) >= (8, 0)
