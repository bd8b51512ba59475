"""Count the launches, bytes and memory of a GPU's step at 0.25° in bfloat16. Nothing is timed.

Compiled layers go through Dynamo and AOTAutograd as they do on a GPU, block by block. Their graphs
are then counted as the code that Inductor generates. All that lies between them counts as eager.
"""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, fx
from torch.utils._python_dispatch import _disable_current_modes

from scripts.benchmarks.processes import run_apart
from scripts.benchmarks.simulation import GRID, MemoryLedger
from scripts.benchmarks.work import Work, WorkLedger, as_on_cuda
from weatherzoo.domain.grid import Grid
from weatherzoo.domain.task import Task
from weatherzoo.domain.variables import STANDARD_LEVELS
from weatherzoo.forecaster.card import Card
from weatherzoo.forecaster.sizing import meta_model
from weatherzoo.layers.conventions import NATIVE, PUBLISHED_PANGU
from weatherzoo.layers.tuning import compiling
from weatherzoo.loading.published.pangu_weights import SIZES

STEPS = {
    "pangu": "the published Pangu-Weather",
    "fengwu": "the released FengWu",
    "training": "Pangu-Weather, forward and backward",
}


@dataclass(eq=False)
class GraphCalls:
    """A back end that hides graphs from the ledgers. It notes each call, and the memory in use."""

    memory: MemoryLedger
    calls: list[tuple[fx.GraphModule, int]] = field(default_factory=list)

    def __call__(self, graph: fx.GraphModule, examples: list[Tensor]) -> Callable[..., Any]:
        from torch._dynamo.backends.common import aot_autograd
        from torch._functorch.partitioners import min_cut_rematerialization_partition
        from torch._inductor.decomposition import select_decomp_table

        backend = aot_autograd(
            fw_compiler=self._stand_in,
            bw_compiler=self._stand_in,
            partition_fn=partial(min_cut_rematerialization_partition, compiler="inductor"),
            decompositions=select_decomp_table(),
        )
        return backend(graph, examples)

    def _stand_in(self, graph: fx.GraphModule, _: list[Tensor]) -> Callable[..., Any]:
        def run(inputs: list[Tensor]) -> Any:
            self.calls.append((graph, self.memory.total))
            with _disable_current_modes():
                results = graph(*inputs)
            for result in filter(torch.is_tensor, results):
                self.memory.note(result.untyped_storage())
            return results

        run._boxed_call = True  # type: ignore[attr-defined]
        return run


def count(step: str, path: str) -> dict[str, float]:
    """Count the work of a model's second step, and the peak memory of its first two."""
    is_fengwu, trains = step == "fengwu", step == "training"
    task = Task.of(6, ["msl", "u10", "v10", "t2m"], "zqtuv", STANDARD_LEVELS, frames=1 + is_fengwu)
    sizes: Any = {"name": "fengwu-released"} if is_fengwu else SIZES
    card = Card(
        model=sizes,
        conventions=PUBLISHED_PANGU if step == "pangu" else NATIVE,
        task=task,
        grid=Grid.globe(*GRID),
    )
    model, memory, ledger = meta_model(card).train(trains), MemoryLedger(), WorkLedger()
    backend = GraphCalls(memory)
    model.compile_layers(path == "compiled")
    with (
        as_on_cuda("bfloat16"),
        torch.set_grad_enabled(trains),
        patch.object(compiling, "BACKEND", backend),
        _checking_the_kernel() if path == "compiled" else nullcontext(),
        memory,
    ):
        model.to_empty(device="meta")
        state = torch.empty(1, task.frames, len(task.channels), *GRID, device="meta")
        time = torch.empty(1, dtype=torch.long, device="meta")
        for counting in nullcontext(), ledger:
            backend.calls.clear()
            model.zero_grad()
            with counting:
                ahead = model.step(state, time, None, None)
                if trains:
                    (ahead - state[:, -1]).abs().mean().backward()
            del ahead
    work, peak = ledger.work, memory.peak
    if model.compilation:
        assert not model.compilation.eager_calls, model.compilation
        peak = max(peak, _add_graphs(work, backend.calls))
    return {"launches": work.launches, "bytes": work.bytes, "peak": peak}


def _checking_the_kernel() -> AbstractContextManager[object]:
    """Go through the kernel's first-use check for its memory, although there are no values."""
    from weatherzoo.layers.tuning.kernel import check

    shapes, seeded = set(), torch.Generator()

    def rehearse(layer: Any, dtype: torch.dtype, device: torch.device, batch: int) -> str:
        if layer.layout not in shapes:
            shapes.add(layer.layout)
            with torch.enable_grad(), patch.object(torch, "Generator", lambda _: seeded):
                for _ in check._results(layer, dtype, device, batch):
                    pass
        return ""

    return patch.object(check, "why_not_trusted", rehearse)


def _add_graphs(work: Work, calls: list[tuple[fx.GraphModule, int]]) -> int:
    """Add the work of these calls of graphs, and return the peak memory within any of them."""
    from scripts.benchmarks.generated_code import cost_of, pretend_h100

    pretend_h100()
    costs = {graph: cost_of(graph) for graph in dict(calls)}
    for graph, _ in calls:
        work.add(costs[graph].work.bytes, costs[graph].work.launches)
    return max(in_use + costs[graph].peak_bytes for graph, in_use in calls)


def gpu_counts(_: Path, peer: str | None = None) -> Iterator[str]:
    """Yield the table of counts. `peer` is the Python of an environment that has PhysicsNeMo."""

    def row(name: str, counts: dict[str, float], has_peak: bool) -> str:
        peak = f"{counts['peak'] / 1e9:9.1f}" if has_peak else ""
        return f"{name:50}{counts['launches']:9,}{counts['bytes'] / 1e9:10.1f}{peak}"

    yield "Counted at 0.25° in bfloat16, and not timed"
    yield f"{'':50}{'launches':>9}{'GB moved':>10}{'peak GB':>9}"
    if peer:
        counts = run_apart("work", "count_physicsnemo", python=peer)
        yield row("PhysicsNeMo's Pangu, eager", counts, has_peak=False)
    for step, name in STEPS.items():
        for path in "eager", "compiled":
            if path == "compiled" and not find_spec("triton"):
                yield f"{name}, compiled: not counted, since Triton is not installed"
            else:
                counts = run_apart("counts", "count", step, path)
                yield row(f"{name}, {path}", counts, has_peak=step != "training")


if __name__ == "__main__":
    print(json.dumps(count(*sys.argv[2:])))
