"""Fine-tune a trained model with a loss of your own:  python examples/own_loss.py"""

import torch.nn.functional as F
from torch import Tensor

import weatherzoo

STEPS = 50


@weatherzoo.register_loss("huber")
def huber(prediction: Tensor, target: Tensor, *, delta: float = 1.0) -> Tensor:
    """Return the loss of each cell of the normalised fields. weatherzoo weights and averages it."""
    return F.huber_loss(prediction, target, reduction="none", delta=delta)


def main() -> None:
    config = {
        "data": {"train": "2026-01-31/2026-02-05", "valid": "2026-02-06/2026-02-06"},
        "loss": {"name": "huber", "delta": 0.5, "area_weights": True, "scale_by_change": True},
        "optimizer": {"learning_rate": 5e-5},
        "training": {"steps": STEPS, "batch_size": 2},
    }
    tuned = weatherzoo.train(config, "sample", out="huber", start_from="sample", overwrite=True)
    for name, model in {"before": weatherzoo.load("sample"), "after": tuned}.items():
        forecast = weatherzoo.rollout(model, "sample", "2026-02-07", lead="24h")
        day = weatherzoo.score(forecast, "sample", variables="msl").iloc[-1]
        print(f"{name}: at 24 h, msl has an RMSE of {day.rmse:.1f} and an MAE of {day.mae:.1f} Pa")


if __name__ == "__main__":
    main()
