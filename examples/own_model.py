"""Train a network of your own, and forecast with it:  python examples/own_model.py"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import weatherzoo
from weatherzoo.models import Fields, Network

STEPS = 300


@weatherzoo.register_model("cnn")
class CNN(Network):
    """A small convolutional network. Its keywords become keys of the config's `model` section."""

    def __init__(self, fields: Fields, *, width: int = 16, depth: int = 3) -> None:
        super().__init__(fields, log_variance=False)
        sizes = [fields.frames * fields.channels + fields.context] + [width] * depth
        self.hidden = nn.ModuleList(nn.Conv2d(size, width, 3) for size in sizes[:-1])
        self.head = nn.Conv2d(width, fields.channels, 1)

    def advance(self, state: Tensor, context: Tensor) -> Tensor:
        """Map normalised (batch, frame, channel, lat, lon) to (batch, 1, channel, lat, lon)."""
        x = torch.cat([state.flatten(1, 2), context], 1)
        for convolution in self.hidden:
            # The last column is the western neighbour of the first.
            x = F.pad(torch.cat([x[..., -1:], x, x[..., :1]], -1), (0, 0, 1, 1), "replicate")
            x = F.gelu(convolution(x))
        return self.head(x)[:, None]


def main() -> None:
    config = {
        "model": {"name": "cnn", "width": 24, "residual": True, "clock": ["day"]},
        "task": {"frames": 2},
        "data": {"train": "2026-01-31/2026-02-05", "valid": "2026-02-06/2026-02-06"},
        "loss": {"scale_by_change": True},
        "optimizer": {"name": "muon", "learning_rate": 0.01},
        "training": {"steps": STEPS, "batch_size": 2},
    }
    model = weatherzoo.train(config, "sample", out="cnn", overwrite=True)
    forecast = weatherzoo.rollout(model, "sample", "2026-02-07", lead="24h")
    scores = weatherzoo.score(forecast, "sample", variables="msl")
    print(scores[["lead_hours", "rmse", "persistence_rmse"]].round(1))


if __name__ == "__main__":
    main()
