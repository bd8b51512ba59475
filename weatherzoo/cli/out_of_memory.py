"""Turns a command's out-of-memory error into a message that lists the settings that would help."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from weatherzoo.errors import refuse

# Most libraries have no exception of their own for it, so it is known by their wording.
_ON_GPU = re.compile(r"(CUDA|HIP|MPS).{0,20}out of memory|(CUBLAS|CUDNN)_STATUS\w*_ALLOC\w*_FAILED")
_ON_CPU = re.compile(r"DefaultCPUAllocator|bad[_ ]alloc|Cannot allocate memory")
_IN_ONNX_RUNTIME = re.compile(r"Failed to allocate memory")

_FEWER_FIELDS = "fewer fields, with --variables and --levels"
_REMEDIES = {
    "train": [
        "--set training.micro_batch=1, which takes the same batch one sample at a time",
        "--set training.recompute_activations=true",
        "--precision bfloat16",
        "a smaller model or grid; --dry-run estimates what a run needs",
    ],
    "rollout": [
        "--precision bfloat16",
        "a checkpoint in place of an ONNX file; `weatherzoo import` makes one of Pangu-Weather",
        "fewer --model, since all are held at once",
    ],
    "score": [_FEWER_FIELDS, "a smaller --area"],
    "climatology": [_FEWER_FIELDS],
}


@contextmanager
def explain_out_of_memory(command: str) -> Iterator[None]:
    """Replace an out-of-memory error in this block by a message with remedies for the command.

    Only the command line uses this. In Python, PyTorch's own error stays, since programs catch it.
    """
    try:
        yield
    except Exception as error:
        text = str(error)
        remedies = _REMEDIES.get(command, [])
        if _ON_GPU.search(text):
            place, last = "GPU memory", "a GPU that no other program uses, or --device cpu"
        elif isinstance(error, MemoryError) or _ON_CPU.search(text):
            place, last = "memory", "a machine or a job with more memory"
        elif _IN_ONNX_RUNTIME.search(text):
            place, last = "memory in ONNX Runtime", "a device with more memory"
        else:
            raise
        size = re.search(r"allocate ([\d.]+ \w+)", text)
        asked = f", on asking for another {size[1]}" if size else ""
        refuse(f"Out of {place}{asked}. What helps", [*remedies, last])
