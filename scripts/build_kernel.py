"""Compile the fused attention kernel for NVIDIA's GPUs, none of which need be present.

For each program, this prints one line of JSON with its registers, the bytes that it spills, and its
shared memory. The layer is a shifted one of Pangu-Weather's or FengWu's second stage.
"""

import argparse
import json
import re
import subprocess
import tempfile
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget

from weatherzoo.layers.tuning.kernel import operator, programs
from weatherzoo.layers.tuning.kernel.tables import as_text
from weatherzoo.layers.windows import WindowLayout
from weatherzoo.runtime.devices import PRECISIONS

LAYOUTS = {
    "3d": WindowLayout((8, 91, 180), (2, 6, 12), (1, 3, 6)),
    "2d": WindowLayout((91, 180), (6, 12), (3, 6)),
}


def build(
    architecture: int,
    precision: str,
    layout: WindowLayout,
    backward: bool = True,
    heads: int = 12,
    head_size: int = 32,
) -> list[dict[str, Any]]:
    """Call the operator on meta tensors, and compile each program with the arguments it gets."""
    rows = []

    def compile_only(program: str, count: int, **arguments: Any) -> None:
        built = getattr(programs, program).warmup(grid=(count,), **arguments)
        rows.append({"program": program, "architecture": architecture, **_resources(built)})

    # Triton keeps a target for each device's number, so each architecture is a device of its own.
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: GPUTarget("cuda", architecture, 32),
            get_current_device=lambda: architecture,
            get_current_stream=lambda device: 0,
        )
    )
    tokens, text = torch.Size(layout.resolution).numel(), as_text(layout)
    qkv = torch.empty(1, tokens + 1, 3 * heads * head_size, device="meta")
    qkv = qkv.to(PRECISIONS[precision])
    table = torch.empty(layout.types, heads, layout.bias_rows().max() + 1, device="meta")
    with patch.object(operator, "launch", compile_only):
        out, log_sums = operator.attend(qkv, table, text)
        if backward:
            operator.gradients(out, qkv, table, out, log_sums, text)
    return rows


def _resources(built: Any) -> dict[str, Any]:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(built.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        usage = dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(command, text=True)))
    return {
        "registers": int(usage["REG"]),
        "spilled_bytes": int(usage["STACK"]),
        "shared_bytes": built.metadata.shared,
        "uses_tensor_cores": "mma" in built.asm["ptx"],
        "uses_atomics": bool(re.search(r"\b(atom|red)\.", built.asm["ptx"])),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--architectures", type=int, nargs="+", default=[80, 89, 90])
    parser.add_argument("--precision", choices=["bfloat16", "tf32"], default="bfloat16")
    parser.add_argument("--layout", choices=LAYOUTS, default="3d")
    options = parser.parse_args()
    for architecture in options.architectures:
        for row in build(architecture, options.precision, LAYOUTS[options.layout]):
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
