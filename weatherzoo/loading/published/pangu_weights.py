"""Import a published Pangu-Weather ONNX file as a PyTorch forecaster."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from weatherzoo import __version__
from weatherzoo.domain.task import Task
from weatherzoo.errors import abridged, refuse
from weatherzoo.forecaster.base import Statistics
from weatherzoo.forecaster.card import Card, PanguConfig
from weatherzoo.forecaster.checkpoint import list_names
from weatherzoo.forecaster.sizing import meta_model
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.layers.conventions import PUBLISHED_PANGU
from weatherzoo.layers.windows import WindowLayout
from weatherzoo.loading.onnx.file import OnnxFile
from weatherzoo.loading.onnx.precision import check_full_precision
from weatherzoo.loading.published import ports as published
from weatherzoo.loading.published.catalogue import HISTORY, LICENCE, is_published_file

log = logging.getLogger(__name__)

SIZES = PanguConfig.model_validate({"built_in_maps": True})

# The numbers of the Constant nodes that hold the statistics, as (upper air, surface).
_INPUT_STATISTICS = {"mean": (9, 11), "std": (10, 12)}
_OUTPUT_STATISTICS = {"mean": (3292, 3294), "std": (3291, 3293)}
_STATISTICS_SHAPES = {
    f"/b1/Constant_{number}": shape
    for shape, numbers in {
        (13, 1, 1, 5): (9, 10),
        (4,): (11, 12),
        (5, 1, 13, 1, 1): (3291, 3292),
        (4, 1, 1, 1): (3293, 3294),
    }.items()
    for number in numbers
}


def import_pangu(
    file: OnnxFile, step_hours: int | None = None, will_verify: bool = False
) -> TorchForecaster:
    """Build a PyTorch forecaster from the weights in a Pangu-Weather ONNX file.

    An initializer that our network has no place for could be an added layer, so it is refused.
    It is ignored if the file has a published checksum, or if the caller `will_verify` the result
    against ONNX Runtime.
    """
    check_full_precision(file)
    card = Card(
        model=SIZES,
        conventions=PUBLISHED_PANGU,
        task=published.pangu_task(file.path, step_hours),
        grid=published.grid_of(file.inputs["input"]),
        history=HISTORY,
        has_change_std=False,
        origin={
            "weatherzoo": __version__,
            "imported": file.path.name,
            "licence": LICENCE,
        },
    )
    problems = _problems(file, meta_model(card), will_verify)
    refuse(f"{file.path} does not hold Pangu-Weather's tensors", problems)
    statistics = _agreed_statistics(file, card.task)

    names = dict(_names())
    tables = {ours: _fold(file.tensor(names[ours])) for ours in names if "bias_table" in ours}
    if any(table is None for table in tables.values()):
        log.info("The position bias does not fold into tables, so it is kept whole.")
        card = card.model_copy(update={"conventions": replace(PUBLISHED_PANGU, dense_bias=True)})
        tables = {}
    # Building draws initial weights, which must not disturb the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        forecaster = TorchForecaster(card, statistics)
    for ours, target in forecaster.network.state_dict().items():
        source = tables[ours] if ours in tables else file.tensor(names[ours])
        assert source is not None
        target.copy_(source.T if "MatMul" in names[ours] else source.reshape(target.shape))
    return forecaster.eval()


def stored_statistics(file: OnnxFile, task: Task) -> Statistics | None:
    """Read the mean and standard deviation with which the graph normalises its input.

    Returns None if the file does not keep them in the same nodes as the published files.
    """
    if any(_stored_shape(file, name) != shape for name, shape in _STATISTICS_SHAPES.items()):
        return None
    found = {}
    for kind, numbers in _INPUT_STATISTICS.items():
        upper, surface = (file.tensor(f"/b1/Constant_{number}") for number in numbers)
        # The upper-air statistics alone are stored (level, variable), and from the top down.
        found[kind] = published.from_pangu_ports(upper.squeeze().T.flip(1), surface, task).numpy()
    return Statistics(**found)


def _agreed_statistics(file: OnnxFile, task: Task) -> Statistics:
    """Read the input's statistics, and check that the output is denormalised with the same ones."""
    statistics = stored_statistics(file, task)
    assert statistics is not None
    problems = [] if (statistics.std > 0).all() else ["a standard deviation is not positive"]
    for kind, numbers in _OUTPUT_STATISTICS.items():
        upper, surface = (file.tensor(f"/b1/Constant_{number}").squeeze() for number in numbers)
        after = published.from_pangu_ports(upper, surface, task).numpy()
        if (abs(after - getattr(statistics, kind)) > 1e-4 * abs(statistics.std)).any():
            problems.append(f"the {kind} of the output differs from that of the input")
    refuse(f"The statistics in {file.path} cannot be imported", problems)
    return statistics


def _names() -> Iterator[tuple[str, str]]:
    """Yield each tensor's name in our state dict, with its name in the published file.

    The published names hold serial numbers of modules and of graph values, which are counted here.
    """
    yield "static_upper", "/b1/Constant_17"
    yield "static_surface", "/b1/Constant_44"
    for ours, value in {"down.linear": 9066, "up.expand": 9787, "up.mix": 9788}.items():
        yield f"{ours}.weight", f"onnx::MatMul_{value}"
    modules = {"embed_upper": 1, "embed_surface": 2, "down.norm": 26, "up.norm": 125}
    modules |= {"recover_upper": 142, "recover_surface": 143}

    # `starts` has the serial numbers of each stage's first module and first value. A block uses
    # 8 module numbers. Blocks use 107 and 13 value numbers in turn, starting with 107.
    starts = [(12, 8946), (30, 9072), (78, 9432), (129, 9794)]
    for stage, (depth, start) in enumerate(zip(SIZES.options["depths"], starts, strict=True), 1):
        for number in range(depth):
            block, module = f"stage{stage}.{number}", start[0] + 8 * number
            value = start[1] + 13 * (number // 2) + 107 * ((number + 1) // 2)
            modules |= {f"{block}.attention_norm": module + 2, f"{block}.mlp_norm": module + 3}
            yield f"{block}.attention.bias_table", f"onnx::Add_{value + 4}"
            for ours, weight, bias in [
                ("attention.qkv", value, f"{module}"),
                ("attention.out", value + 5, f"{module + 1}"),
                ("mlp_in", value + 6, f"{module + 4}.fc1"),
                ("mlp_out", value + 7, f"{module + 4}.fc2"),
            ]:
                yield f"{block}.{ours}.weight", f"onnx::MatMul_{weight}"
                yield f"{block}.{ours}.bias", f"b1.a{bias}.bias"
    for ours, module in modules.items():
        yield from ((f"{ours}.{part}", f"b1.a{module}.{part}") for part in ("weight", "bias"))


def _published_shape(ours: str, theirs: str, shape: torch.Size) -> tuple[int, ...]:
    """Work out the shape that a tensor has in the published file, from its `shape` in ours."""
    if "MatMul" in theirs:
        return tuple(reversed(shape))
    if "bias_table" in ours:
        places = torch.Size(SIZES.options["window"]).numel()
        return (1, *shape[:2], places, places)
    if ours.startswith("static"):
        return (1, *shape) if ours == "static_surface" else (1, 1, *shape)
    return (*shape, 1) if len(shape) == 2 else tuple(shape)  # embeddings are 1D convolutions


def _stored_shape(file: OnnxFile, name: str) -> tuple[int, ...] | None:
    """Return the shape of an initializer or a constant, or None if the file lacks it."""
    stored = file.weights.get(name) or file.constants.get(name)
    return None if stored is None else tuple(stored.dims)


def _problems(file: OnnxFile, forecaster: TorchForecaster, will_verify: bool) -> list[str]:
    """List the file's missing, unexpected, misshapen and non-finite tensors, reading one by one."""
    state = forecaster.network.state_dict()
    expected = {
        theirs: _published_shape(ours, theirs, state[ours].shape) for ours, theirs in _names()
    } | _STATISTICS_SHAPES
    found = {name: shape for name in expected if (shape := _stored_shape(file, name)) is not None}
    unexpected = [name for name in file.weights if name not in expected]
    if unexpected and (will_verify or is_published_file(file.path)):
        log.info("The import has no use for these tensors: %s.", abridged(unexpected))
        unexpected = []
    return list_names(
        {
            "missing": [name for name in expected if name not in found],
            "unexpected": unexpected,
            "misshapen": [
                f"{name} is {shape}, not {expected[name]}"
                for name, shape in found.items()
                if shape != expected[name]
            ],
            "not finite": [name for name in found if not file.tensor(name).isfinite().all()],
        }
    )


def _fold(bias: Tensor) -> Tensor | None:
    """Compress an expanded position bias (1, type, head, query, key) into our table.

    Returns (type, head, row), or None if no table expands to exactly these values.
    """
    window = SIZES.options["window"]
    rows = torch.from_numpy(WindowLayout(window, window, (0, 0, 0)).bias_rows().ravel())
    pairs = bias[0].flatten(2)
    table = pairs.new_zeros(*pairs.shape[:2], int(rows.max()) + 1).index_copy_(2, rows, pairs)
    return table if torch.equal(table.index_select(2, rows), pairs) else None
