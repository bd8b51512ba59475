"""Read the weights from a PyTorch checkpoint of the FengWu authors' training code."""

import logging
import re
from pathlib import Path

import torch
import yaml
from pydantic import BaseModel, PositiveInt, ValidationError
from torch import Tensor

from weatherzoo.arguments import local_path
from weatherzoo.errors import WeatherZooError
from weatherzoo.loading.published.fengwu_weights import (
    FUSER_HEADS,
    HEADS,
    WINDOW,
    AnotherNetwork,
    FengWuWeights,
    Kind,
    Layer,
    Layers,
    assemble,
)

log = logging.getLogger(__name__)

OPTIONS_FILE = "training_options.yaml"  # the authors' code writes it beside the checkpoints
NETWORK = "lgunet_all"
LOSS_TENSORS = ("max_logvar", "min_logvar")  # learnt bounds, which the forward pass does not use

Pair = tuple[PositiveInt, PositiveInt]


class _Options(BaseModel):
    """The sizes that cannot be read from a state dict, under their names in the authors' config."""

    enc_heads: tuple[PositiveInt, ...] = HEADS
    lg_heads: tuple[PositiveInt, ...] | None = None
    window_size: Pair = WINDOW
    img_size: Pair | None = None
    stride: Pair = (2, 2)
    use_globalattn: bool = True
    pre_norm: bool = True


def read_fengwu_checkpoint(path: str | Path) -> FengWuWeights:
    """Read FengWu's weights from a training checkpoint or a bare state dict, running no code in it.

    A checkpoint does not record heads and windows. They come from `training_options.yaml`, if it
    lies beside the file, and are otherwise those of the authors' published config.
    """
    path = local_path(path)
    tensors, options = _Tensors(path), _read_options(path.with_name(OPTIONS_FILE))
    stages, groups = tensors.count("enc.enc_list.0.layers"), tensors.count("net.layers")
    if not (stages and groups):
        raise AnotherNetwork(path, "it has no tensors named enc.enc_list.* and net.layers.*")
    heads, fuser_heads = options.enc_heads, options.lg_heads or (FUSER_HEADS,) * groups
    if (len(heads), len(fuser_heads)) != (stages, groups):
        raise WeatherZooError(
            f"{path} has {stages} stages and {groups} groups in its fuser, and their heads are "
            f"not known. Put the run's own {OPTIONS_FILE} beside it."
        )
    if not options.pre_norm:
        raise AnotherNetwork(path, "its layer norms follow the residual sums")

    window, branches = options.window_size, range(tensors.count("enc.enc_list"))
    encoders = [_encoder(tensors, f"enc.enc_list.{at}", heads, window) for at in branches]
    decoders = [_decoder(tensors, at, heads, window) for at in branches]
    fuser = [tensors.layer("linear map", "enc.proj"), tensors.table("net.pos_embed")]
    for group, count in enumerate(fuser_heads):
        is_whole = options.use_globalattn and not group
        # The authors start shifting anew in each group, while we alternate through all windowed
        # blocks. The two agree only if each group but the last has an even number of blocks.
        if not is_whole and group < groups - 1 and tensors.count(f"net.layers.{group}.blocks") % 2:
            raise AnotherNetwork(path, "a group in its fuser has an odd number of blocks")
        fuser += _blocks(tensors, f"net.layers.{group}", count, None if is_whole else window)
    fuser.append(tensors.layer("linear map", "dec.proj"))
    if tensors.unused:
        raise AnotherNetwork(path, f"it has other tensors too, such as {min(tensors.unused)}")

    weights = assemble(path, Layers(encoders, fuser, decoders, list(branches)), options.img_size)
    _check_grid(path, weights, options)
    return weights


class _Tensors:
    """A checkpoint's state dict. `unused` holds the names of the tensors not yet taken from it."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise WeatherZooError(f"There is no file at {path}.")
        try:
            # mmap leaves the optimiser's state, which is twice the weights' size, on the disk.
            stored = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        except Exception as error:  # a file of another kind can raise almost anything
            raise WeatherZooError(
                f"{path} is cut short, is not a PyTorch checkpoint, or holds objects that could "
                "run code. In the last case, save its state dict alone with `torch.save`."
            ) from error
        for key in ("model", NETWORK):
            stored = stored.get(key, stored) if isinstance(stored, dict) else stored
        if not (isinstance(stored, dict) and all(map(torch.is_tensor, stored.values()))):
            raise AnotherNetwork(path, f"it holds no state dict under model.{NETWORK}")
        self.path = path
        self.stored = {str(name).removeprefix("module."): tensor for name, tensor in stored.items()}
        self.unused = self.stored.keys() - set(LOSS_TENSORS)

    def count(self, prefix: str) -> int:
        """Count the modules in the `ModuleList` with this name."""
        pattern = re.compile(rf"{re.escape(prefix)}\.(\d+)\.")
        return len({match[1] for name in self.stored if (match := pattern.match(name))})

    def layer(self, kind: Kind, name: str, has_bias: bool = True) -> Layer:
        """Take the weight and the bias of the module with this name."""
        bias = self._take(f"{name}.bias") if has_bias else None
        return Layer(kind, self._take(f"{name}.weight"), bias)

    def table(self, name: str) -> Layer:
        """Take the position table with this name."""
        return Layer("table", self._take(name))

    def _take(self, name: str) -> Tensor:
        if name not in self.stored:
            raise AnotherNetwork(self.path, f"it lacks the tensor {name}")
        self.unused.discard(name)
        return self.stored[name].detach().clone()  # so that nothing depends on the mapped file


def _read_options(path: Path) -> _Options:
    """Read the sizes from a run's config, or return the published ones if there is no file."""
    if not path.is_file():
        log.info("With no %s, heads and windows are taken to be the published ones.", path)
        return _Options()
    try:
        networks = yaml.safe_load(path.read_bytes())["model"]["params"]["sub_model"]
        return _Options.model_validate(networks[NETWORK])
    except (yaml.YAMLError, LookupError, TypeError, ValidationError) as error:
        raise WeatherZooError(
            f"{path} does not give the sizes under model.params.sub_model.{NETWORK}. Put the "
            "run's own file there, or remove it if the run had the published heads and windows."
        ) from error


def _blocks(tensors: _Tensors, stage: str, heads: int, window: Pair | None) -> list[Layer]:
    """List the layers of a stage's blocks in order. A `window` of None is the whole grid."""
    layers = []
    for number in range(tensors.count(f"{stage}.blocks")):
        block = f"{stage}.blocks.{number}"
        layers += [
            tensors.layer("norm", f"{block}.norm"),
            tensors.layer("linear map", f"{block}.attn.qkv"),
            Layer("attention", heads=heads, window=window),
            tensors.layer("linear map", f"{block}.attn.proj"),
            tensors.layer("norm", f"{block}.norm2"),
            tensors.layer("linear map", f"{block}.mlp.fc1"),
            tensors.layer("linear map", f"{block}.mlp.fc2"),
        ]
    return layers


def _encoder(tensors: _Tensors, name: str, heads: tuple[int, ...], window: Pair) -> list[Layer]:
    """List one encoder's layers in the order in which the data passes through them."""
    layers = [
        tensors.layer("convolution", f"{name}.patch_embed.proj"),
        tensors.table(f"{name}.absolute_pos_embed"),
    ]
    for number, count in enumerate(heads):
        stage = f"{name}.layers.{number}"
        if number:
            layers.append(tensors.layer("norm", f"{stage}.downsample.norm"))
            layers.append(tensors.layer("linear map", f"{stage}.downsample.reduction", False))
        layers += _blocks(tensors, stage, count, window)
    return [*layers, tensors.layer("norm", f"{name}.norm")]


def _decoder(tensors: _Tensors, branch: int, heads: tuple[int, ...], window: Pair) -> list[Layer]:
    """List one decoder's layers in the order in which the data passes through them."""
    name, layers = f"dec.dec_list.{branch}", []
    for number, count in enumerate(reversed(heads)):
        stage = f"{name}.layers_up.{number}"
        layers.append(tensors.layer("linear map", f"{name}.concat_back_dim.{number}"))
        layers += _blocks(tensors, stage, count, window)
        if number < len(heads) - 1:
            layers.append(tensors.layer("linear map", f"{stage}.upsample.expand", False))
            layers.append(tensors.layer("norm", f"{stage}.upsample.norm"))
    last = tensors.layer("transposed convolution", f"dec.final_proj_list.{branch}")
    return [*layers, tensors.layer("norm", f"{name}.norm_up"), last]


def _check_grid(path: Path, weights: FengWuWeights, options: _Options) -> None:
    """Refuse a grid on which our network would not compute what the authors' does.

    Their code pads nothing, and masks in its own way where an axis has only one window.
    """
    if options.stride != weights.sizes["patch"]:
        raise AnotherNetwork(path, f"its patches do not overlap by one row at {options.stride}")
    rows, columns = weights.fields.grid
    scale = 2 ** (len(options.enc_heads) - 1)
    for cells, stride, window in zip(
        (rows - 1, columns), options.stride, options.window_size, strict=True
    ):
        if cells % (stride * scale * window) or cells < 2 * stride * scale * window:
            raise AnotherNetwork(
                path,
                f"its grid of {rows} × {columns} does not divide into two or more windows of "
                f"{options.window_size} along each axis. If the run had another grid or window, "
                f"put its {OPTIONS_FILE} beside the checkpoint",
            )
