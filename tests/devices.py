"""The device that the layer and model tests run on. `make gpu-check` sets it."""

import os
from contextlib import contextmanager

import torch

DEVICE = torch.device(os.environ.get("WEATHERZOO_TEST_DEVICE", "cpu"))
DTYPES = [torch.float32, torch.bfloat16, torch.float64]
if "WEATHERZOO_TEST_DEVICE" in os.environ:
    DTYPES.append(torch.float16)


@contextmanager
def forbid_synchronisation():
    if DEVICE.type == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        if DEVICE.type == "cuda":
            torch.cuda.set_sync_debug_mode("default")
