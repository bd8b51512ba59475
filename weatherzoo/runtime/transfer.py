"""Copies between the host and a GPU for which the computing thread does not wait."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from weatherzoo.runtime.devices import can_pin


def threads_on(device: torch.device, count: int, name: str) -> ThreadPoolExecutor:
    """Threads that may pin memory, or copy to and from the device.

    A new thread's current GPU is the first. Pinning, or leaving a stream's block, would make a
    CUDA context there, and so every process of a node would take some of the first GPU's memory.
    """
    if not can_pin(device):
        return ThreadPoolExecutor(count, name)
    gpu = torch.get_device_module(device)
    index = gpu.current_device() if device.index is None else device.index
    return ThreadPoolExecutor(count, name, gpu.set_device, (index,))


def host_buffer(shape: Sequence[int], pin: bool) -> Tensor:
    """Empty float32. A GPU copies to and from it at full speed if it is pinned."""
    if pin:
        return torch.empty(shape, dtype=torch.float32, device="cpu", pin_memory=True)
    return torch.from_numpy(np.empty(shape, np.float32))  # NumPy asks for huge pages


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Queue the copy of a small tensor behind the device's kernels."""
    return tensor.to(device, non_blocking=can_pin(device))


class Uploader:
    """Made on the computing thread, and called on another if the copy `overlaps` the kernels."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.overlaps = device, can_pin(device)
        if self.overlaps:
            self._gpu = torch.get_device_module(device)
            self._copying = self._gpu.Stream(device)
            self._computing = self._gpu.current_stream(device)

    def __call__(self, tensor: Tensor) -> Tensor:
        """On a stream of its own, the copy runs beside the kernels and blocks only this thread."""
        if not self.overlaps:
            return tensor.to(self.device)
        with self._gpu.stream(self._copying):
            copy = tensor.pin_memory().to(self.device)
        # Otherwise the next copy could take its memory while kernels are still reading it.
        copy.record_stream(self._computing)
        return copy


def download(tensor: Tensor) -> Callable[[], Tensor]:
    """Start a copy to the host. The result, called on any thread, waits for it and returns it."""
    device = tensor.device
    if not can_pin(device):
        return tensor.cpu().contiguous
    copy = tensor.to("cpu", non_blocking=True)
    done = torch.get_device_module(device).current_stream(device).record_event()

    def wait() -> Tensor:
        done.synchronize()
        return copy.contiguous()

    return wait
