"""Copies between the host and a GPU for which the computing thread does not wait."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from weatherzoo.runtime.devices import can_pin


def threads_on(device: torch.device, count: int, name: str) -> ThreadPoolExecutor:
    """Start a thread pool whose threads have `device` as their current GPU.

    A new thread's current GPU is the first. Pinning, or leaving a stream's block, would make a
    CUDA context there, and so every process of a node would take some of the first GPU's memory.
    """
    if not can_pin(device):
        return ThreadPoolExecutor(count, name)
    gpu = torch.get_device_module(device)
    index = gpu.current_device() if device.index is None else device.index
    return ThreadPoolExecutor(count, name, gpu.set_device, (index,))


def host_buffer(shape: Sequence[int], pin: bool) -> Tensor:
    """Allocate an empty float32 tensor on the host. If pinned, a GPU copies it at full speed."""
    if pin:
        return torch.empty(shape, dtype=torch.float32, device="cpu", pin_memory=True)
    return torch.from_numpy(np.empty(shape, np.float32))  # NumPy asks for huge pages


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a small tensor to the device, without waiting for the kernels that are queued there."""
    return tensor.to(device, non_blocking=can_pin(device))


class Uploader:
    """Copies tensors to a device, on a separate stream if copies can overlap its kernels.

    Create it on the computing thread. If `overlaps` is true, it may be called on another thread.
    """

    def __init__(self, device: torch.device) -> None:
        self.device, self.overlaps = device, can_pin(device)
        if self.overlaps:
            self._gpu = torch.get_device_module(device)
            self._copying = self._gpu.Stream(device)
            self._computing = self._gpu.current_stream(device)

    def __call__(self, tensor: Tensor) -> Tensor:
        """Copy a tensor to the device. Only the calling thread waits, and the kernels go on."""
        if not self.overlaps:
            return tensor.to(self.device)
        with self._gpu.stream(self._copying):
            copy = tensor.pin_memory().to(self.device)
        # Otherwise the next copy could take its memory while kernels are still reading it.
        copy.record_stream(self._computing)
        return copy


def download(tensor: Tensor) -> Callable[[], Tensor]:
    """Start copying a tensor to the host, and return a function that waits for the copy."""
    device = tensor.device
    if not can_pin(device):
        return tensor.cpu().contiguous
    copy = tensor.to("cpu", non_blocking=True)
    done = torch.get_device_module(device).current_stream(device).record_event()

    def wait() -> Tensor:
        done.synchronize()
        return copy.contiguous()

    return wait
