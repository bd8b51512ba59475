"""Which weights a run trains: `training.freeze`, and low-rank adapters (Hu et al., 2022)."""

import copy
import logging
import math
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.layers.patches import PatchEmbedding, PatchRecovery
from weatherzoo.training.config.schema import LoraConfig, TrainingConfig

log = logging.getLogger(__name__)


class LowRank(nn.Module):
    """A correction `scale · up · down` to a linear layer's weight, which starts at zero."""

    def __init__(self, layer: nn.Linear, rank: int, scale: float) -> None:
        super().__init__()
        bound = 1 / math.sqrt(layer.in_features)
        self.down_weight = nn.Parameter(layer.weight.new_empty(rank, layer.in_features))
        self.up_weight = nn.Parameter(layer.weight.new_zeros(layer.out_features, rank))
        nn.init.uniform_(self.down_weight, -bound, bound)
        self.scale = scale

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(self.scale * F.linear(x, self.down_weight), self.up_weight)


def choose_trainable(network: nn.Module, config: TrainingConfig, new: Collection[str] = ()) -> None:
    """Add the adapters and freeze weights. LoRA still trains the parameters named in `new`."""
    if config.lora:
        for name, parameter in network.named_parameters():
            parameter.requires_grad_(parameter.requires_grad and name in new)
        _add_adapters(network, config.lora)
    parameters = dict(network.named_parameters())
    for name in _matching(parameters, config.freeze, "training.freeze", "parameter"):
        parameters[name].requires_grad_(False)
    if not any(parameter.requires_grad for parameter in parameters.values()):
        raise WeatherZooError("Every weight is frozen, so there is nothing to train.")
    if stuck := [name for name in new if not parameters[name].requires_grad]:
        log.warning("training.freeze holds new weights, which cannot learn: %s.", ", ".join(stuck))


@torch.no_grad()
def merged(forecaster: TorchForecaster) -> TorchForecaster:
    """An ordinary model that computes the same: a copy, if there are adapters to fold in."""
    if not any(isinstance(module, LowRank) for module in forecaster.modules()):
        return forecaster
    plain = copy.deepcopy(forecaster)
    for layer in list(plain.modules()):
        if isinstance(layer, nn.Linear) and isinstance(
            lora := getattr(layer, "lora", None), LowRank
        ):
            layer.weight.add_(lora.up_weight @ lora.down_weight, alpha=lora.scale)
            for key, hook in list(layer._forward_hooks.items()):
                if hook is _add_correction:
                    del layer._forward_hooks[key]
            del layer.lora
    return plain


def _add_adapters(network: nn.Module, config: LoraConfig) -> None:
    """A hook, unlike a wrapper, leaves every weight its name."""
    layers = {
        name: layer
        for name, layer in network.named_modules()
        # These two take and give whole fields, so a correction does not fit their ends.
        if isinstance(layer, nn.Linear) and not isinstance(layer, PatchEmbedding | PatchRecovery)
    }
    scale = (config.alpha or config.rank) / config.rank
    for name in _matching(layers, config.targets, "training.lora.targets", "linear layer"):
        layers[name].lora = LowRank(layers[name], config.rank, scale)
        layers[name].register_forward_hook(_add_correction)


def _add_correction(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    return output + layer.get_submodule("lora")(inputs[0])


def _matching(names: Collection[str], patterns: Iterable[str], key: str, kind: str) -> list[str]:
    """The names that a pattern matches, or that lie in a module which it matches."""

    def matches(name: str, pattern: str) -> bool:
        pattern = pattern.removeprefix("network.")  # as a forecaster's own names begin
        return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")

    idle = [pattern for pattern in patterns if not any(matches(name, pattern) for name in names)]
    examples = {name.partition(".")[0]: name for name in reversed(list(names))}
    hint = f"Names look like {', '.join(reversed(examples.values()))}" if names else "There is none"
    refuse(f"These patterns in {key} match no {kind}. {hint}", idle)
    return [name for name in names if any(matches(name, pattern) for pattern in patterns)]
