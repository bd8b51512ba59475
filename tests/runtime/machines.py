"""Machines with GPUs, described to PyTorch's queries. No kernel can run on them."""

import warnings
from types import SimpleNamespace

import torch

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update it."
NO_DRIVER = "Found no NVIDIA driver on your system. Please check that you have an NVIDIA GPU."


def pretend_gpus(monkeypatch, *capabilities, failure=NO_DRIVER):
    """Pretend that torch is built for CUDA 13. With no GPUs, starting CUDA raises `failure`."""

    def is_available():
        if failure == OLD_DRIVER:
            warnings.warn(f"CUDA initialization: {failure}", stacklevel=1)
        return bool(capabilities)

    def init():
        raise RuntimeError(failure)

    def capability(device):
        return capabilities[device if isinstance(device, int) else device.index or 0]

    def properties(device):
        major, minor = capability(device)
        return SimpleNamespace(name="Pretended GPU", total_memory=16e9, major=major, minor=minor)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    monkeypatch.setattr(torch.cuda, "init", init)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: CUDA_13)
    monkeypatch.setattr(torch.cuda, "get_device_capability", capability)
    monkeypatch.setattr(torch.cuda, "get_device_properties", properties)
