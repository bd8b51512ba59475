"""The papers' losses, over one model step or several."""

import torch
from torch import Tensor, nn

from weatherzoo.forecaster.torch_forecaster import Prediction, TorchForecaster
from weatherzoo.training.config.schema import LossConfig
from weatherzoo.training.dataset.samples import Batch


class Loss:
    def __init__(self, config: LossConfig, forecaster: TorchForecaster) -> None:
        self.name = config.name
        channels = forecaster.task.channels
        weights = torch.tensor([float(config.weights.get(one.variable, 1)) for one in channels])
        if config.surface_weight is None:
            weights /= len(channels)
        else:
            surface = len(forecaster.task.surface)
            weights[:surface] *= config.surface_weight / max(surface, 1)
            weights[surface:] /= max(len(channels) - surface, 1)
        rows = torch.tensor(forecaster.grid.area_weights(), dtype=torch.float32)
        rows = rows if config.area_weights else torch.ones_like(rows)
        self.weights = (weights[:, None] * rows / len(rows)).to(forecaster.device)
        unit = (forecaster.change_std / forecaster.std)[:, None, None]
        self.unit = unit if config.scale_by_change else torch.ones_like(unit)

    def __call__(self, prediction: Prediction, target: Tensor) -> Tensor:
        """One value for each sample."""
        error = (prediction.mean - target) / self.unit
        cells = error.abs() if self.name == "l1" else error.square()
        if self.name == "nll":
            assert prediction.log_variance is not None
            log_variance = prediction.log_variance - 2 * self.unit.log()
            cells = (cells * torch.exp(-log_variance) + log_variance) / 2
        return (cells.mean(-1) * self.weights).sum((1, 2))


class Objective(nn.Module):
    """A batch's whole rollout as one forward pass, which is what data parallelism expects."""

    def __init__(self, forecaster: TorchForecaster, loss: Loss) -> None:
        super().__init__()
        self.network, self.predict, self.loss = forecaster.network, forecaster.predict, loss

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each sample's loss, averaged over its steps, and the frames that would go in next."""
        state, losses = batch.state, []
        for target, context in zip(batch.targets.unbind(1), batch.context.unbind(1), strict=True):
            prediction = self.predict(state, context)
            losses.append(self.loss(prediction, target))
            state = torch.cat([state[:, 1:], prediction.mean[:, None]], 1)
        # Squared errors grow about as the lead's square, so later steps would drown the first.
        weights = 1 / torch.arange(1, len(losses) + 1, device=state.device) ** 2
        return (torch.stack(losses, 1) * weights).sum(1) / weights.sum(), state.detach()
