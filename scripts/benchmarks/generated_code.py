"""Count the work and memory of the CUDA code that Inductor generates for a graph, without a GPU.

Inductor is told that it has an H100, and is stopped once it has chosen its kernels. This needs g++
and Triton, leans on private parts of torch 2.13, and leaves the process unfit for other work.
"""

import copy
import ctypes
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
import triton
from torch import Tensor, fx
from torch._dynamo.device_interface import CudaInterface
from torch._inductor import config, memory, scheduler
from torch._inductor.compile_fx import compile_fx
from torch._inductor.fx_passes import joint_graph
from torch._inductor.graph import GraphLowering
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._ordered_set import OrderedSet
from torch.utils._pytree import tree_map_only
from triton.backends.compiler import GPUTarget

from scripts.benchmarks.work import Work, WorkLedger, bytes_of
from weatherzoo.layers.tuning.kernel import operator

H100 = SimpleNamespace(
    name="H100",
    gcnArchName="",
    major=9,
    minor=0,
    multi_processor_count=132,
    regs_per_multiprocessor=2**16,
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    warp_size=32,
    total_memory=80 * 2**30,
    L2_cache_size=50 * 2**20,
    shared_memory_per_block_optin=227 * 2**10,
    shared_memory_per_multiprocessor=228 * 2**10,
)
DEVICE_GUARD = """
#include <c10/core/impl/DeviceGuardImplInterface.h>
static c10::impl::NoOpDeviceGuardImpl<c10::DeviceType::CUDA> guard;
static c10::impl::DeviceGuardImplRegistrar registrar(c10::DeviceType::CUDA, &guard);
"""
# The thirds of `of_qkv` that each of the backward programs writes.
THIRDS_WRITTEN = {"forward": 0, "query_gradients": 1, "key_gradients": 2}


class Cost(NamedTuple):
    work: Work
    peak_bytes: int  # of the tensors that the code makes, its results included


class _Counted(BaseException):
    """Raised to stop Inductor and carry the counts out. It would wrap an ordinary exception."""


def pretend_h100() -> None:
    """Answer Inductor's questions about the device, and turn off what would run on it."""
    if not torch.backends.cuda.is_built():  # even fake tensors need a device guard
        home = Path(torch.__file__).parent
        with tempfile.TemporaryDirectory() as folder:
            command = ["g++", "-std=c++20", "-shared", "-fPIC", f"-I{home}/include", "-xc++", "-"]
            command += [f"-L{home}/lib", "-lc10", "-o", f"{folder}/guard.so"]
            subprocess.run(command, input=DEVICE_GUARD, text=True, check=True)
            ctypes.CDLL(f"{folder}/guard.so")
    answers = [
        (torch.cuda, "get_device_properties", H100),
        (torch.cuda, "get_device_capability", (9, 0)),
        (torch.cuda, "current_device", 0),
        (CudaInterface.Worker, "get_device_properties", H100),
        (CudaInterface, "get_device_properties", H100),
        (CudaInterface, "get_compute_capability", 90),
        (CudaInterface, "current_device", 0),
        (CudaInterface, "is_bf16_supported", True),
        (torch.utils._triton, "has_triton", True),
        (scheduler, "has_triton", True),
        (joint_graph, "lazy_init", None),
    ]
    for owner, name, answer in answers:
        setattr(owner, name, staticmethod(lambda *_, answer=answer, **__: answer))
    target = GPUTarget("cuda", 90, 32)
    triton.runtime.driver.set_active(SimpleNamespace(get_current_target=lambda: target))
    config.force_disable_caches = True
    config.shape_padding = config.joint_graph_constant_folding = config.pattern_matcher = False


def cost_of(graph: fx.GraphModule) -> Cost:
    """Count the work and memory of a graph of ATen's operators, traced on the meta device."""
    examples = [node.meta["val"] for node in graph.graph.find_nodes(op="placeholder")]
    on_cuda = fx.GraphModule(graph, copy.deepcopy(graph.graph))
    for node in on_cuda.graph.nodes:
        node.meta = {}
        if "device" in node.kwargs:
            node.update_kwarg("device", torch.device("cuda", 0))
    on_cuda.recompile()
    with (
        patch.object(GraphLowering, "compile_to_module", _count_and_stop),
        FakeTensorMode(allow_non_fake_inputs=True),
        torch.no_grad(),
    ):
        try:
            compile_fx(on_cuda, [_blank(example, "cuda") for example in examples])
        except _Counted as counted:
            lowering, peak = counted.args
    work = Work()
    for moved, call in lowering:
        if call is None:
            work.add(moved)
        else:
            _count_kernel(work, *call)
    return Cost(work, peak)


def _count_and_stop(graph: GraphLowering) -> None:
    """Count each launch's bytes and the peak memory, and raise `_Counted` with the result."""
    graph.init_wrapper_code()
    graph._update_scheduler()
    plan = graph.scheduler
    launches: list[tuple[int, tuple[Any, ...] | None]] = []
    for step in plan.nodes:
        if isinstance(step, scheduler.NopKernelSchedulerNode):
            continue
        if not step.is_extern():
            launches.append((step.get_read_write_buffers_sizes(), None))
        elif type(step.node).__name__ != "MultiOutput":
            launches.append(_library_call(step.node))
    inputs, outputs = OrderedSet(graph.graph_inputs), OrderedSet(graph.get_output_names())
    peak, _ = memory.prepare_planning_info(
        plan.nodes, plan.name_to_buf, plan.name_to_fused_node, inputs, outputs
    )
    raise _Counted(launches, peak)


def _library_call(kernel: Any) -> tuple[int, tuple[Any, ...] | None]:
    name = kernel.get_kernel_name().removesuffix(".default").rpartition(".")[2]
    calls = [node for node in kernel.origins if name in str(node.target)]
    call = (calls or [kernel.origin_node or next(iter(kernel.origins))])[0]
    arguments, options = fx.map_arg((call.args, call.kwargs), lambda node: node.meta["val"])
    own = (name, arguments) if name.startswith("earth_attention") else None
    return bytes_of(arguments, options, call.meta["val"]), own


def _count_kernel(work: Work, name: str, arguments: tuple[Any, ...]) -> None:
    """Add what our operator does inside: its programs with their tables, and PyTorch's kernels."""

    def launch(program: str, count: int, of_qkv: Tensor | None = None, **others: Any) -> None:
        work.add(bytes_of(others) + bytes_of(of_qkv) * THIRDS_WRITTEN[program] // 3)

    body = operator.attend if name == "earth_attention" else operator.gradients
    arguments = tree_map_only(Tensor, lambda tensor: _blank(tensor, "meta"), tuple(arguments))
    with patch.object(operator, "launch", lambda *_, **__: None):
        body(*arguments)  # the first call makes the tables
    with patch.object(operator, "launch", launch), WorkLedger() as ledger:
        body(*arguments)
    work.add(ledger.work.bytes, ledger.work.launches)


def _blank(example: Tensor, device: str) -> Tensor:
    return torch.empty_strided(example.shape, example.stride(), dtype=example.dtype, device=device)
