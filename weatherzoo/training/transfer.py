"""Copies between the host and a GPU for which the training thread does not wait."""

from collections.abc import Callable

import torch
from torch import Tensor


class Uploader:
    """Made on the training thread, and called on another. Only CUDA's copies need that care."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.overlaps = device, device.type == "cuda"
        if self.overlaps:
            self._copying = torch.cuda.Stream(device)
            self._computing = torch.cuda.current_stream(device)

    def __call__(self, tensor: Tensor) -> Tensor:
        """On a stream of its own, the copy runs beside the kernels and blocks only this thread."""
        if not self.overlaps:
            return tensor  # `make_batch` moves it
        with torch.cuda.stream(self._copying):
            copy = tensor.pin_memory().to(self.device)
        # Otherwise the next copy could take its memory while kernels are still reading it.
        copy.record_stream(self._computing)
        return copy


def download(tensor: Tensor) -> Callable[[], Tensor]:
    """Start a copy to the host. The result, called on any thread, waits for it and returns it."""
    if tensor.device.type != "cuda":
        return tensor.cpu().contiguous
    copy = tensor.to("cpu", non_blocking=True)
    done = torch.cuda.current_stream(tensor.device).record_event()

    def wait() -> Tensor:
        done.synchronize()
        return copy.contiguous()

    return wait
