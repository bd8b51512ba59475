"""Turn a list of the released FengWu's layers into the sizes and state dict of our network.

`fengwu_onnx.py` and `fengwu_checkpoint.py` each list a file's layers in the order in which the
data passes through them. The sizes follow from those lists, and so does each tensor's name.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from einops import rearrange
from torch import Tensor

from weatherzoo import __version__
from weatherzoo.domain.grid import Grid
from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.forecaster.base import Statistics
from weatherzoo.forecaster.card import Card
from weatherzoo.forecaster.model_config import config_class
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.loading.npy_files import read_array
from weatherzoo.loading.published.catalogue import FENGWU_TASK, HISTORY
from weatherzoo.models import Fields, ReleasedFengWu

# The sizes that no weight's shape shows, at the authors' published values.
HEADS, FUSER_HEADS, WINDOW, WHOLE_GRID_BLOCKS = (3, 6, 6), 6, (6, 12), 4
# The files of FengWu's statistics: their authors' names, and those of the copy on Hugging Face.
STATISTICS = (("data_mean.npy", "data_std.npy"), ("global_means.npy", "global_stds.npy"))


Kind = Literal["convolution", "transposed convolution", "table", "norm", "linear map", "attention"]


class FengWuWeights(NamedTuple):
    """Imported weights: `state` is a state dict for `ReleasedFengWu(fields, **sizes)`."""

    fields: Fields
    sizes: dict[str, Any]
    state: dict[str, Tensor]

    def network(self) -> ReleasedFengWu:
        """Build the network in evaluation mode. Its parameters share their memory with `state`."""
        # Building draws initial weights, which must not disturb the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            network = ReleasedFengWu(self.fields, **self.sizes)
        network.load_state_dict(self.state, assign=True)
        return network.eval()

    def forecaster(
        self, path: Path, statistics: Statistics, step_hours: int | None, **origin: str
    ) -> TorchForecaster:
        """Build a forecaster with the released files' 69 channels, on a grid from pole to pole.

        `path` is the file that the weights came from, and `origin` is added to the card's.
        """
        fields, step = self.fields, step_hours or FENGWU_TASK.step_hours
        if (fields.surface, fields.upper, fields.levels) != (4, 5, 13):
            raise AnotherNetwork(
                path,
                f"it forecasts {fields.surface} surface fields and {fields.upper} variables at "
                f"{fields.levels} levels, not 4 and 5 at 13",
            )
        card = Card(
            model=config_class("fengwu-released").model_validate(self.sizes),
            task=replace(FENGWU_TASK, step_hours=step, frames=fields.frames),
            grid=Grid.globe(*fields.grid),
            history=HISTORY,
            has_change_std=False,
            # The authors' loss bounds the log-variance by maps that are not part of the network.
            has_trained_variance=False,
            origin={"weatherzoo": __version__, "imported": path.name} | origin,
        )
        with torch.random.fork_rng(devices=[]):
            forecaster = TorchForecaster(card, statistics)
        forecaster.network.load_state_dict(self.state, assign=True)
        return forecaster.eval()


def statistics_beside(path: Path) -> Statistics:
    """Read FengWu's means and standard deviations from the `.npy` files beside its weights."""
    problems: list[str] = []
    shape = (len(FENGWU_TASK.channels),)
    names = max(STATISTICS, key=lambda pair: path.with_name(pair[0]).exists())
    mean = read_array(path.with_name(names[0]), shape, problems)
    std = read_array(path.with_name(names[1]), shape, problems, positive=True)
    refuse(f"{path} needs FengWu's published data_mean.npy and data_std.npy beside it", problems)
    return Statistics(mean, std)


class AnotherNetwork(WeatherZooError):
    """The error for a readable file whose network is not the released FengWu."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path} is not the released FengWu: {reason}.")


@dataclass
class Layer:
    """One layer in a file, with its tensors laid out as in PyTorch."""

    kind: Kind
    weight: Tensor | None = None  # a norm may lack it, and then scales by one
    bias: Tensor | None = None
    # Only an attention has these, and only if the file reveals them.
    heads: int | None = None
    window: tuple[int, ...] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.weight is None else tuple(self.weight.shape)


class Layers(NamedTuple):
    """All the layers of a file. Encoders and decoders are in the order of their channels."""

    encoders: list[list[Layer]]
    fuser: list[Layer]  # with the linear maps into it and out of it
    decoders: list[list[Layer]]
    places: list[int]  # the position of each branch's slice in those two maps


def assemble(path: Path, layers: Layers, grid: tuple[int, int] | None) -> FengWuWeights:
    """Infer the network's sizes from a file's layers, check every layer, and name its tensors.

    `grid` is (rows, columns). If it is None, the position table is taken to cover the globe.
    """
    try:
        for layer in chain(*layers.encoders, layers.fuser, *layers.decoders):
            if layer.weight is not None and not _is_possible(layer):
                raise ValueError(f"it has {_with_article(layer.kind)} of shape {layer.shape}")
        fields, sizes = _measure(layers, grid)
        ReleasedFengWu.check_options(sizes)
        with torch.device("meta"):
            network = ReleasedFengWu(fields, **sizes)
        state: dict[str, Tensor] = {}
        for part, found, expected in _parts(layers, network):
            _check_kinds(part, found, [kind for kind, _ in expected])
            for layer, (_, name) in zip(found, expected, strict=True):
                state |= _convert(layer, name, network)
    except ValueError as error:
        raise AnotherNetwork(path, str(error)) from error
    if damaged := [name for name, tensor in state.items() if not tensor.isfinite().all()]:
        raise WeatherZooError(f"{path} is damaged: the tensor for {damaged[0]} is not finite.")
    return FengWuWeights(fields, sizes, state)


def _is_possible(layer: Layer) -> bool:
    """Tell whether a layer's weight has the right number of axes for its kind, none empty."""
    axes = {"norm": [1], "linear map": [2], "table": [2, 3, 4]}.get(layer.kind, [4])
    return len(layer.shape) in axes and all(layer.shape)


def _measure(layers: Layers, grid: tuple[int, int] | None) -> tuple[Fields, dict[str, Any]]:
    """Infer the network's fields and keyword arguments from the first encoder and the fuser.

    `assemble` then checks all the other layers against a network of these sizes.
    """
    encoder, fuser = layers.encoders[0], layers.fuser
    _check_kinds("the first encoder", encoder[:8], ["convolution", "table", *_BLOCK.values()][:8])
    _check_kinds("the fuser", [*fuser[:2], *fuser[-1:]], ["linear map", "table", "linear map"])
    dim, inputs, *kernel = encoder[0].shape
    if kernel[0] != kernel[1] + 1:
        raise ValueError(f"its patches of {tuple(kernel)} cells do not overlap by one row")
    patch = kernel[1]
    grid = grid or _globe(math.prod(encoder[1].shape) // dim, patch)

    for decoder in layers.decoders:
        _check_kinds("the end of a decoder", decoder[-1:], ["transposed convolution"])
    surface, *upper = modalities = [decoder[-1].shape[1] // 2 for decoder in layers.decoders]
    if len(set(upper)) != 1 or min(modalities) < 1 or inputs < surface:
        raise ValueError(
            f"its branches give {modalities} channels, not the surface's and then as many levels "
            "of each upper-air variable"
        )
    fields = Fields(grid, surface, len(upper), upper[0], frames=inputs // surface)

    # Blocks of one width form a stage. An attention's width is that of the `qkv` layer before it.
    attentions = [index for index, layer in enumerate(encoder) if layer.kind == "attention"]
    stages = {encoder[index - 1].shape[-1:]: encoder[index] for index in attentions}
    depths = Counter(encoder[index - 1].shape[-1:] for index in attentions)
    heads = tuple(layer.heads for layer in stages.values())
    mixing = [layer for layer in fuser if layer.kind == "attention"]
    window = encoder[attentions[0]].window
    whole_grid = sum(layer.window != window for layer in mixing) if window else WHOLE_GRID_BLOCKS
    whole_grid = min(whole_grid, len(mixing))
    return fields, {
        "dim": dim,
        "depths": tuple(depths.values()),
        "heads": heads if all(heads) else HEADS,
        "fuser_dim": fuser[0].shape[0],
        "fuser_depths": (whole_grid, len(mixing) - whole_grid),
        "fuser_heads": (mixing and mixing[0].heads) or FUSER_HEADS,
        "patch": (patch, patch),
        "window": window or WINDOW,
        "mlp_ratio": max(1, encoder[7].shape[0] // dim),
        "log_variance": True,
    }


def _globe(tokens: int, patch: int) -> tuple[int, int]:
    """Infer (rows, columns) from the number of tokens, for a globe with one spacing on both axes.

    Such a grid has twice as many tokens along longitude as along latitude.
    """
    rows = math.isqrt(tokens // 2)
    if not tokens or 2 * rows**2 != tokens:
        raise ValueError(f"its {tokens:,} tokens do not cover a globe from pole to pole")
    return rows * patch + 1, 2 * rows * patch


# The kinds and names of some of our layers, in the order in which the data passes through them.
Names = list[tuple[Kind, str]]
_BLOCK: dict[str, Kind] = {
    "attention_norm": "norm",
    "attention.qkv": "linear map",
    "attention": "attention",
    "attention.out": "linear map",
    "mlp_norm": "norm",
    "mlp_in": "linear map",
    "mlp_out": "linear map",
}


def _parts(layers: Layers, network: ReleasedFengWu) -> Iterator[tuple[str, list[Layer], Names]]:
    """Yield each encoder, each decoder and the fuser: its label, the file's layers, and our names.

    The file has one linear map into the fuser and one out of it. Our network keeps a slice of each
    in every branch, so they are split here.
    """
    into, *fuser, out_of = layers.fuser

    def share(tensor: Tensor | None, axis: int, place: int) -> Tensor | None:
        # The slice is copied, since a checkpoint cannot hold tensors that share memory.
        branches = len(layers.places)
        return None if tensor is None else tensor.tensor_split(branches, axis)[place].clone()

    for number, place in enumerate(layers.places):
        branch = f"branches.{number}"
        to_fuser = Layer("linear map", share(into.weight, 1, place))
        from_fuser = Layer(
            "linear map", share(out_of.weight, 0, place), share(out_of.bias, 0, place)
        )
        yield (
            f"encoder {number + 1}",
            [*layers.encoders[number], to_fuser],
            _encoder(network, branch),
        )
        yield (
            f"decoder {number + 1}",
            [from_fuser, *layers.decoders[number]],
            _decoder(network, branch),
        )

    bias = Layer("table", torch.zeros(into.shape[0]) if into.bias is None else into.bias)
    names: Names = [("table", "fuser.bias"), ("table", "fuser.position_table")]
    names += _blocks(network, "fuser.whole_grid") + _blocks(network, "fuser.windows")
    yield "the fuser", [bias, *fuser], names


def _encoder(network: ReleasedFengWu, branch: str) -> Names:
    """List the kinds and names of the layers in one of our encoders, in order of flow."""
    names: Names = [("convolution", f"{branch}.embed"), ("table", f"{branch}.position_table")]
    for stage in range(network.stages):
        if stage:
            down = f"{branch}.down.{stage - 1}"
            names += [("norm", f"{down}.norm"), ("linear map", f"{down}.linear")]
        names += _blocks(network, f"{branch}.encoder.{stage}")
    return [*names, ("norm", f"{branch}.encoder_norm"), ("linear map", f"{branch}.to_fuser")]


def _decoder(network: ReleasedFengWu, branch: str) -> Names:
    """List the kinds and names of the layers in one of our decoders, in order of flow."""
    names: Names = [("linear map", f"{branch}.from_fuser")]
    for stage in reversed(range(network.stages)):
        names += [("linear map", f"{branch}.join.{stage}.linear")]
        names += _blocks(network, f"{branch}.decoder.{stage}")
        if stage:
            up = f"{branch}.up.{stage - 1}"
            names += [("linear map", f"{up}.expand"), ("norm", f"{up}.norm")]
    names += [("norm", f"{branch}.decoder_norm")]
    return [*names, ("transposed convolution", f"{branch}.recover")]


def _blocks(network: ReleasedFengWu, stage: str) -> Names:
    """List the kinds and names of the layers in one of our stages, in order of flow."""
    numbers = [number for number, _ in network.get_submodule(stage).named_children()]
    return [(kind, f"{stage}.{at}.{name}") for at in numbers for name, kind in _BLOCK.items()]


def _check_kinds(part: str, found: list[Layer], expected: Sequence[str]) -> None:
    """Raise `ValueError` at the first layer of a `part` that is not of the expected kind."""
    kinds = zip_longest((layer.kind for layer in found), expected)
    for number, pair in enumerate(kinds, 1):
        if pair[0] != pair[1]:
            given, wanted = (_with_article(kind) if kind else "absent" for kind in pair)
            raise ValueError(f"in {part}, layer {number} should be {wanted}, but is {given}")


def _with_article(kind: str) -> str:
    """Put the indefinite article before a kind of layer."""
    return f"an {kind}" if kind == "attention" else f"a {kind}"


def _convert(layer: Layer, name: str, network: ReleasedFengWu) -> dict[str, Tensor]:
    """Convert one of the file's layers into the entries of our state dict under `name`.

    Its shapes are checked against `network`, which is on the meta device.
    """
    if layer.kind == "attention":
        ours = network.attention_layers()[name]
        for what, found, size in [
            ("heads", layer.heads, ours.heads),
            ("a window", layer.window, ours.layout.window),
        ]:
            if found not in (None, size):
                raise ValueError(f"{name} has {what} of {found}, where the others imply {size}")
        return {}
    if layer.kind == "table":
        assert layer.weight is not None
        shape = network.get_parameter(name).shape
        if layer.weight.numel() != shape.numel() or layer.shape[-1] != shape[-1]:
            raise ValueError(f"the table for {name} is {layer.shape}, not {tuple(shape)}")
        return {name: layer.weight.reshape(shape).float()}

    tensors = {"weight": layer.weight, "bias": layer.bias}
    if layer.weight is not None and layer.kind.endswith("convolution"):
        matrix = layer.weight.flatten(1)
        tensors["weight"] = matrix if layer.kind == "convolution" else matrix.T
    shapes = {
        part: parameter.shape for part, parameter in network.get_submodule(name).named_parameters()
    }
    state = {}
    for part, tensor in tensors.items():
        if tensor is None and part in shapes:  # a simplifier drops a bias of 0 and a scale of 1
            tensor = torch.full(shapes[part], float(part == "weight"))
        if tensor is None:
            continue
        if tensor.shape != shapes.get(part):
            wanted = tuple(shapes[part]) if part in shapes else "absent"
            raise ValueError(f"{name}.{part} is {tuple(tensor.shape)}, and should be {wanted}")
        if ".down." in name:  # the authors join 2 × 2 tokens column by column
            tensor = rearrange(
                tensor, "... (column row dim) -> ... (row column dim)", row=2, column=2
            )
        state[f"{name}.{part}"] = tensor.float().contiguous()
    return state
