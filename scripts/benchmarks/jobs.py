"""Measurements that each need a process of their own. PhysicsNeMo's Python runs this file too."""

import json
import resource
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from scripts.benchmarks.cases import CASES, Case

Result = dict[str, float]


def build(library: str, case: Case, **options: Any) -> tuple[nn.Module, Tensor]:
    """Build PhysicsNeMo's class or our drop-in for it, and an input for the network."""
    theirs = f"physicsnemo.models.{case.model.lower()}"
    module = import_module(
        theirs if library.startswith("physicsnemo") else "weatherzoo.physicsnemo"
    )
    if case.model == "Fengwu":
        options["pressure_level"] = case.levels
    with warnings.catch_warnings(action="ignore"):
        model = getattr(module, case.model)(img_size=case.grid, **options)
    if library == "physicsnemo-compiled":
        model.compile()
    return model.train(case.trains), random_input(case)


def random_input(case: Case) -> Tensor:
    channels = 4 + 5 * case.levels + (3 if case.model == "Pangu" else 0)
    return torch.randn(1, channels, *case.grid, generator=torch.Generator().manual_seed(0))


def build_native(case: Case, step_hours: int = 6) -> Any:
    """Build an untrained forecaster of the paper's preset, with its normalisation and frames."""
    from weatherzoo.domain.grid import Grid
    from weatherzoo.domain.task import Task
    from weatherzoo.domain.variables import STANDARD_LEVELS
    from weatherzoo.forecaster.card import Card
    from weatherzoo.forecaster.torch_forecaster import TorchForecaster
    from weatherzoo.training.config.reading import load_config

    config = load_config("pangu-6h" if case.model == "Pangu" else "fengwu")
    fields = config.task.model_dump(include={"surface", "upper", "levels", "static", "frames"})
    if case.levels == len(STANDARD_LEVELS):
        fields["levels"] = STANDARD_LEVELS
    task = Task.of(step_hours, **fields)
    forecaster = TorchForecaster(Card(model=config.model, task=task, grid=Grid.globe(*case.grid)))
    return forecaster.train(case.trains)


def prepare(contender: str, case: Case, folder: Path) -> Callable[[], object]:
    """Return the work to time: a forward pass or, for a case that trains, a step of AdamW."""
    if contender == "physicsnemo-onnx":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(folder / "physicsnemo.onnx", options)
        feed = {session.get_inputs()[0].name: random_input(case).numpy()}
        return lambda: session.run(None, feed)

    model: Any
    if contender.startswith("native"):
        import weatherzoo

        is_export = contender == "native-onnx"
        model = weatherzoo.load(folder / "native.onnx") if is_export else build_native(case)
        state = torch.randn(1, model.task.frames, len(model.task.channels), *case.grid)
        inputs = [state, torch.zeros(1, dtype=torch.int64)]
    else:
        model, *inputs = build(contender, case)
    if case.recomputes:
        model.network.recompute_activations()
    optimiser = torch.optim.AdamW(model.parameters()) if case.trains else None

    def step() -> None:
        with (
            torch.inference_mode(not case.trains),
            torch.autocast("cpu", enabled=contender == "bfloat16"),
        ):
            outputs = model(*inputs)
        if optimiser:
            torch.stack([output.abs().mean() for output in outputs]).sum().backward()
            optimiser.step()
            optimiser.zero_grad()

    return step


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def peak_bytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def measure(contender: str, name: str, folder: str) -> Result:
    step = prepare(contender, CASES[name], Path(folder))
    if not CASES[name].is_long:
        step()
    return {"seconds": seconds(step), "bytes": peak_bytes()}


def count_operations(name: str) -> Result:
    """Count the operations of the drop-in's matrix products; three times as many in training."""
    model, x = build("drop-in", CASES[name])
    with FlopCounterMode(display=False) as counter:
        model.to("meta")(x.to("meta"))
    return {"operations": counter.get_total_flops() * (3 if CASES[name].trains else 1)}


@torch.inference_mode()
def product_rates() -> Result:
    """Measure the best rate of a large matrix product, in operations a second, for each dtype."""
    from weatherzoo.layers.tuning.products import has_onednn, onednn_linear

    size, rates = 2048, {}
    products: list[Callable[..., Tensor]] = [F.linear]
    if has_onednn():
        products.append(onednn_linear)
    for precision in ("float32", "bfloat16"):
        x, weight = torch.randn(2, size, size, dtype=getattr(torch, precision))
        tried = products if precision == "float32" else products[:1]
        repeats = 20 if precision == "float32" else 5
        best = min(seconds(partial(f, x, weight, None)) for _ in range(repeats) for f in tried)
        rates[precision] = 2 * size**3 / best
    return rates


@torch.no_grad()
def run_physicsnemo(name: str, folder: str, *peers: str) -> Result:
    """Run PhysicsNeMo, save its weights and outputs in `folder`, and check its compiled form."""
    case = CASES[name]
    model, x = build("physicsnemo", case)
    expected = model(x)
    torch.save((model.state_dict(), expected), f"{folder}/physicsnemo.pt")
    if "physicsnemo-onnx" in peers:
        torch.export.save(torch.export.export(model, (x,)), f"{folder}/physicsnemo.pt2")
    if "physicsnemo-compiled" not in peers:
        return {}
    model.compile()
    with torch.inference_mode():  # as when it is timed, so that torch's cache of code is warm
        return {"physicsnemo-compiled": _largest_difference(model(x), expected)}


@torch.no_grad()
def compare(name: str, folder: str, *peers: str) -> Result:
    """Return each contender's largest difference from the outputs that `run_physicsnemo` saved."""
    case = CASES[name]
    state, expected = torch.load(f"{folder}/physicsnemo.pt", weights_only=True)
    model, x = build("drop-in", case, legacy_mask=True)
    model.load_state_dict(state)
    outputs: dict[str, Any] = {"drop-in": model(x)}
    if "physicsnemo-onnx" in peers:
        program = torch.export.load(f"{folder}/physicsnemo.pt2")
        torch.onnx.export(program, (x,), f"{folder}/physicsnemo.onnx", verbose=False)
        outputs["physicsnemo-onnx"] = prepare("physicsnemo-onnx", case, Path(folder))()
    return {contender: _largest_difference(out, expected) for contender, out in outputs.items()}


def export_native(name: str, folder: str) -> Result:
    """Export our model to ONNX, and return its difference from PyTorch in standard deviations."""
    from weatherzoo.interop.onnx_export import export_onnx

    return {"native-onnx": export_onnx(build_native(CASES[name]), Path(folder, "native.onnx"))}


def _largest_difference(found: Sequence[Any], expected: Sequence[Tensor]) -> float:
    gaps = [(torch.as_tensor(a) - b).abs().max() for a, b in zip(found, expected, strict=True)]
    return float(torch.stack(gaps).max())


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
