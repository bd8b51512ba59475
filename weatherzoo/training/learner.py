"""The weights, their optimiser and their moving average."""

import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor

from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.training.config.schema import Config
from weatherzoo.training.muon import Muon


class Learner:
    def __init__(self, forecaster: TorchForecaster, config: Config) -> None:
        self.forecaster, self.config = forecaster, config
        # What is validated and goes into checkpoints.
        self.result = copy.deepcopy(forecaster) if config.training.average else forecaster
        self.parameters = {
            name: one for name, one in forecaster.named_parameters() if one.requires_grad
        }
        self._averaged = [
            (self.result.get_parameter(name), one) for name, one in self.parameters.items()
        ]
        settings = config.optimizer
        matrices: list[Any] = []
        others: list[Any] = []
        for name, parameter in self.parameters.items():
            is_matrix = name.endswith("weight") and parameter.ndim > 1
            (matrices if is_matrix else others).append((name, parameter))
        adam = partial(
            torch.optim.Adam,
            betas=settings.betas,
            decoupled_weight_decay=settings.name == "adamw",
            fused=True,
        )
        self.optimizers: list[torch.optim.Optimizer] = [adam(others)] if others else []
        if matrices:
            kind = partial(Muon, momentum=settings.betas[0]) if settings.name == "muon" else adam
            self.optimizers.append(kind(matrices, weight_decay=settings.weight_decay))

    def clip_gradients(self) -> Tensor:
        """Returns their norm before clipping."""
        parameters = list(self.parameters.values())
        norm = torch.nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])
        if self.config.optimizer.clip:
            torch.nn.utils.clip_grads_with_norm_(parameters, self.config.optimizer.clip, norm)
        return norm

    @torch.no_grad()
    def update(self, step: int, learning_rate: float) -> None:
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate
            optimizer.step()
            optimizer.zero_grad()
        if self.result is not self.forecaster:
            # A short memory at first, or the initial weights would linger in a short run.
            decay = min(self.config.training.average, step / (step + 9))
            for mean, now in self._averaged:
                mean.lerp_(now, 1 - decay)

    @torch.no_grad()
    def settle(self) -> TorchForecaster:
        """The model to validate or save. Buffers, such as a batch norm's, are not averaged."""
        for ours, theirs in zip(
            self.result.network.buffers(), self.forecaster.network.buffers(), strict=True
        ):
            if ours is not theirs:
                ours.copy_(theirs)
        return self.result

    def tensors(self) -> dict[str, Tensor]:
        groups = {"weights": self.forecaster.state_dict()}
        if self.result is not self.forecaster:
            groups["average"] = self.settle().state_dict()
        moments = {key: one for each in self.optimizers for key, one in each.state.items()}
        for name, parameter in self.parameters.items():
            groups[f"optimizer/{name}"] = moments.get(parameter, {})
        return {
            f"{group}/{name}": tensor.cpu().contiguous()
            for group, tensors in groups.items()
            for name, tensor in tensors.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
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
                    saved["state"][index] = {key: one.clone() for key, one in moments.items()}
            optimizer.load_state_dict(saved)
