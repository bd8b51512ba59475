"""From a trained model to one for another task or grid."""

import torch
from torch import Tensor

from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.training.adapting.constants import carry_constants
from weatherzoo.training.adapting.first_forecast import Trial, compare, shares_of_change
from weatherzoo.training.adapting.labels import input_labels
from weatherzoo.training.adapting.report import Fate, Report
from weatherzoo.training.adapting.weights import Weights

PENALTIES = (2, 4, 6, 8, 12, 16, 32)  # on the attention logits of known tokens towards new ones
SHUT = 100
LEAK = 0.02  # how far new tokens may move the first forecast, as a share of the forecast change


@torch.no_grad()
def adapt(parent: TorchForecaster, child: TorchForecaster, trial: Trial | None = None) -> Report:
    """Fill `child` with all that `parent` can give it. `parent` is left as it is.

    The child is on the CPU, newly built with its own data's constants. Given a `trial`, both
    models forecast from it, and the report says how far they lie apart.
    """
    interpolated = carry_constants(parent, child)
    weights = Weights(parent, child)
    report = Report(
        parent.card,
        child.card,
        weights.fates | dict.fromkeys(interpolated, Fate.INTERPOLATED),
        weights.dropped,
        new=[
            name
            for name, _ in child.network.named_parameters()
            if weights.fates[name] in (Fate.NEW, Fate.EXTENDED)
        ],
    )
    if not weights.roles and input_labels(parent.card) != input_labels(child.card):
        report.notes.append(
            f"The network '{child.card.model.name}' has no `roles` method, so its tensors were "
            "matched by name and shape alone, whatever fields they were trained on."
        )

    if weights.towards_new:
        _hold_back(child, weights.towards_new, trial)
        report.notes.append("Known tokens start with a bias against attending to the new ones.")
    if trial:
        try:
            report.moved = compare(parent, child, trial)
        except WeatherZooError as error:
            reason = " ".join(str(error).split())
            report.notes.append(f"The first forecast was not compared with the parent's. {reason}")
    return report


def _hold_back(
    child: TorchForecaster, towards_new: list[tuple[Tensor, Tensor]], trial: Trial | None
) -> None:
    """Keep known tokens from attending to new ones, by the least penalty that is enough.

    A larger one would leave no gradient, and the known variables could never gain from the new.
    """
    unheld = [table.clone() for table, _ in towards_new]

    def penalise(amount: int) -> None:
        for (table, entries), values in zip(towards_new, unheld, strict=True):
            table.copy_(values - amount * entries)

    penalise(SHUT)
    if trial is None:
        return
    start, forecast = trial.prepare(child)
    shut = forecast()
    for amount in PENALTIES:
        penalise(amount)
        moved = shares_of_change(start, shut, forecast(), child.grid.area_weights())
        if max(moved.values()) <= LEAK:
            return
    penalise(SHUT)
