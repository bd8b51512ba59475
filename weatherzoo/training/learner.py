"""Update a model's weights, and save and restore the state of its optimisers."""

import copy
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.runtime.devices import matrix_products
from weatherzoo.training.config.schema import Config, OptimizerConfig
from weatherzoo.training.muon import Muon


class Learner:
    """A model in training, with its optimisers and the moving average of its weights."""

    def __init__(
        self, forecaster: TorchForecaster, config: Config, new: Collection[str] = ()
    ) -> None:
        """`new` names the network's parameters that take `optimizer.new_learning_rate`."""
        self.forecaster, self.config = forecaster, config
        # The result is the model that is validated and goes into checkpoints.
        self.result = copy.deepcopy(forecaster) if config.training.average else forecaster
        self.parameters = {
            name: parameter
            for name, parameter in forecaster.named_parameters()
            if parameter.requires_grad
        }
        self._averaged = [
            (self.result.get_parameter(name), parameter)
            for name, parameter in self.parameters.items()
        ]
        # Each optimiser maps to its multiple of the scheduled learning rate.
        self.optimizers = _make_optimizers(self.parameters, config.optimizer, new)

    def clip_gradients(self) -> Tensor:
        """Clip the gradients to `optimizer.clip`, and return their norm before clipping."""
        parameters = list(self.parameters.values())
        norm = torch.nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])
        if self.config.optimizer.clip:
            torch.nn.utils.clip_grads_with_norm_(parameters, self.config.optimizer.clip, norm)
        return norm

    @torch.no_grad()
    def update(self, step: int, learning_rate: float) -> None:
        """Take an optimiser step, clear the gradients, and update the moving average."""
        # In float32, Muon's matrix products would take a third of a large model's step on a GPU.
        uses_tensor_cores = (
            self.config.training.precision == "bfloat16" and self.forecaster.device.type == "cuda"
        )
        for optimizer, factor in self.optimizers.items():
            optimizer.param_groups[0]["lr"] = learning_rate * factor
            with matrix_products("tf32" if uses_tensor_cores else "float32"):
                optimizer.step()
            optimizer.zero_grad()
        if self.result is not self.forecaster:
            # The decay starts low, or the initial weights would linger in a short run.
            decay = min(self.config.training.average, step / (step + 9))
            for mean, now in self._averaged:
                mean.lerp_(now, 1 - decay)

    @torch.no_grad()
    def averaged(self) -> TorchForecaster:
        """Return the model to validate or save. Its buffers are copied, and not averaged."""
        for ours, theirs in zip(
            self.result.network.buffers(), self.forecaster.network.buffers(), strict=True
        ):
            if ours is not theirs:
                ours.copy_(theirs)
        return self.result

    def tensors(self) -> dict[str, Tensor]:
        """Return all that resuming needs: the weights, their average and the moments."""
        groups = {"weights": self.forecaster.state_dict()}
        if self.result is not self.forecaster:
            groups["average"] = self.averaged().state_dict()
        moments: dict[Tensor, Any] = {}
        for optimizer in self.optimizers:
            moments |= optimizer.state
        for name, parameter in self.parameters.items():
            groups[f"optimizer/{name}"] = moments.get(parameter, {})
        return {
            f"{group}/{name}": tensor
            for group, tensors in groups.items()
            for name, tensor in tensors.items()
        }

    def fits(self, tensors: dict[str, Tensor]) -> bool:
        """Return whether saved tensors have the names and shapes that this learner would save."""
        groups = {"weights", "average" if self.result is not self.forecaster else "weights"}
        state = self.forecaster.state_dict()
        expected = {f"{group}/{name}": state[name].shape for group in groups for name in state}
        stepped = {key.rpartition("/")[0] for key in tensors}
        for optimizer in self.optimizers:
            moments = ["mean"] if isinstance(optimizer, Muon) else ["step", "exp_avg", "exp_avg_sq"]
            for name in optimizer.param_groups[0]["param_names"]:
                if f"optimizer/{name}" not in stepped:  # the parameter never had a gradient
                    continue
                for moment in moments:
                    shape = () if moment == "step" else self.parameters[name].shape
                    expected[f"optimizer/{name}/{moment}"] = shape
        return expected == {key: tensor.shape for key, tensor in tensors.items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """Load what the method `tensors` returned in an earlier process."""
        groups: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            group, _, name = key.rpartition("/")
            groups.setdefault(group, {})[name] = tensor
        self.forecaster.load_state_dict(groups["weights"])
        self.result.load_state_dict(groups.get("average", groups["weights"]))
        for optimizer in self.optimizers:
            saved = optimizer.state_dict()
            settings = saved["param_groups"][0]
            for index, name in zip(settings["params"], settings["param_names"], strict=True):
                if moments := groups.get(f"optimizer/{name}"):
                    saved["state"][index] = {key: value.clone() for key, value in moments.items()}
            optimizer.load_state_dict(saved)


def _make_optimizers(
    parameters: Mapping[str, Tensor], settings: OptimizerConfig, new: Collection[str]
) -> dict[torch.optim.Optimizer, float]:
    """Return the optimisers, each with its multiple of the scheduled learning rate.

    Weight matrices take the config's optimiser and weight decay. The rest take Adam without decay.
    """
    adam = partial(
        torch.optim.Adam,
        betas=settings.betas,
        decoupled_weight_decay=settings.name == "adamw",
        fused=True,
    )
    kind = partial(Muon, momentum=settings.betas[0]) if settings.name == "muon" else adam
    for_matrices = partial(kind, weight_decay=settings.weight_decay)
    faster = (settings.new_learning_rate or settings.learning_rate) / settings.learning_rate
    groups: dict[tuple[bool, float], list[Any]] = defaultdict(list)
    for name, parameter in parameters.items():
        is_matrix = name.endswith("weight") and parameter.ndim > 1
        factor = faster if name.removeprefix("network.") in new else 1
        groups[is_matrix, factor].append((name, parameter))
    return {
        (for_matrices if is_matrix else adam)(group): factor
        for (is_matrix, factor), group in groups.items()
    }
