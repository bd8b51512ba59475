"""Choose which weights a run trains: `training.freeze`, and LoRA (Hu et al., 2022)."""

import copy
import logging
import math
from collections import Counter
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from weatherzoo.errors import WeatherZooError, refuse
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.layers.tuning.products import Linear, linear
from weatherzoo.training.config.schema import LoraConfig, TrainingConfig

log = logging.getLogger(__name__)


class LowRankLinear(nn.Module):
    """A linear layer whose weight gets the correction `scale · up · down`, which starts at zero.

    It takes over the layer's own parameters, so they keep their names.
    """

    def __init__(self, layer: nn.Linear, rank: int, scale: float) -> None:
        super().__init__()
        self.in_features, self.out_features = layer.in_features, layer.out_features
        self.weight, self.bias, self.scale = layer.weight, layer.bias, scale
        self.down_weight = nn.Parameter(layer.weight.new_empty(rank, layer.in_features))
        self.up_weight = nn.Parameter(layer.weight.new_zeros(layer.out_features, rank))
        bound = 1 / math.sqrt(layer.in_features)
        nn.init.uniform_(self.down_weight, -bound, bound)

    def forward(self, x: Tensor) -> Tensor:
        correction = F.linear(self.scale * F.linear(x, self.down_weight), self.up_weight)
        return linear(x, self.weight, self.bias) + correction

    def merged(self) -> nn.Linear:
        """Return a plain linear layer whose weight includes the correction."""
        layer = Linear(self.in_features, self.out_features, device="meta")
        weight = self.weight.addmm(self.up_weight, self.down_weight, alpha=self.scale)
        layer.weight, layer.bias = nn.Parameter(weight), self.bias
        return layer


def choose_trainable(network: nn.Module, config: TrainingConfig, new: Collection[str] = ()) -> None:
    """Add any LoRA adapters to the network, and freeze the weights that must not be trained.

    With LoRA, only the adapters and the parameters named in `new` are trained.
    """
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
    """Return the model with its LoRA adapters merged into the weights, as a copy.

    A model without adapters is returned as it is.
    """
    if not any(isinstance(module, LowRankLinear) for module in forecaster.modules()):
        return forecaster
    plain = copy.deepcopy(forecaster)
    for name, layer in list(plain.named_modules()):
        if isinstance(layer, LowRankLinear):
            plain.set_submodule(name, layer.merged())
    return plain


def _add_adapters(network: nn.Module, config: LoraConfig) -> None:
    """Replace each linear layer that `config.targets` matches by a `LowRankLinear`."""
    layers = {
        name: layer
        for name, layer in network.named_modules()
        # Any other subclass may compute something else, which the adapter would replace.
        if isinstance(layer, nn.Linear) and type(layer) in (nn.Linear, Linear)
    }
    scale = (config.alpha or config.rank) / config.rank
    targets = _matching(layers, config.targets, "training.lora.targets", "linear layer")
    uses = Counter(id(weight) for _, weight in network.named_parameters(remove_duplicate=False))
    refuse(
        "A correction cannot be merged into a weight that several layers share. Leave these out "
        "of training.lora.targets",
        [name for name in targets if uses[id(layers[name].weight)] > 1],
    )
    for name in targets:
        network.set_submodule(name, LowRankLinear(layers[name], config.rank, scale))


def _matching(names: Collection[str], patterns: Iterable[str], key: str, kind: str) -> list[str]:
    """Return the names that a pattern matches, or that lie in a module which a pattern matches.

    A pattern that matches nothing is refused. The config's `key` and the `kind` of thing that is
    named are for that message.
    """

    def matches(name: str, pattern: str) -> bool:
        pattern = pattern.removeprefix("network.")  # as a forecaster's own names begin
        return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")

    unused = [pattern for pattern in patterns if not any(matches(name, pattern) for name in names)]
    examples = {name.partition(".")[0]: name for name in reversed(list(names))}
    hint = f"Names look like {', '.join(reversed(examples.values()))}" if names else "There is none"
    refuse(f"These patterns in {key} match no {kind}. {hint}", unused)
    return [name for name in names if any(matches(name, pattern) for pattern in patterns)]
