"""Adapt a trained model, the parent, to another task or grid: the steps of `--adapt`, in order."""

import torch
from torch import Tensor

from weatherzoo.errors import WeatherZooError
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.training.adapting.constants import carry_constants
from weatherzoo.training.adapting.first_forecast import FirstForecast, compare, shares_of_change
from weatherzoo.training.adapting.projections import input_labels
from weatherzoo.training.adapting.report import Carried, Report
from weatherzoo.training.adapting.weights import Weights

# What may be subtracted from the attention logits of known tokens towards new ones.
PENALTIES = (2, 4, 6, 8, 12, 16, 32)
FULL_PENALTY = 100  # leaves the new tokens no attention at all
LEAK = 0.02  # how far new tokens may move the first forecast, as a share of the forecast change


@torch.no_grad()
def adapt(
    parent: TorchForecaster, child: TorchForecaster, first: FirstForecast | None = None
) -> Report:
    """Copy the parent's weights and constants into `child`, as far as they apply to it.

    Args:
        parent: The trained model, which is not changed.
        child: A newly built model on the CPU, with its own data's statistics and static fields.
        first: If given, both models make this forecast, and the report says how far they differ.

    Returns:
        A report of what was kept, interpolated, added and dropped.
    """
    interpolated = carry_constants(parent, child)
    weights = Weights(parent, child)
    report = Report(
        parent.card,
        child.card,
        weights.carried | dict.fromkeys(interpolated, Carried.INTERPOLATED),
        weights.dropped,
        new=[
            name
            for name, _ in child.network.named_parameters()
            if weights.carried[name] in (Carried.NEW, Carried.EXTENDED)
        ],
    )
    if not weights.roles and input_labels(parent.card) != input_labels(child.card):
        report.notes.append(
            f"The network '{child.card.model.name}' has no `roles` method, so its tensors were "
            "matched by name and shape alone, whatever fields they were trained on."
        )

    if weights.towards_new:
        _hold_back(child, weights.towards_new, first)
        report.notes.append("Known tokens start with a bias against attending to the new ones.")
    if first:
        try:
            report.moved = compare(parent, child, first)
        except WeatherZooError as error:
            reason = " ".join(str(error).split())
            report.notes.append(f"The first forecast was not compared with the parent's. {reason}")
    return report


def _hold_back(
    child: TorchForecaster, towards_new: list[tuple[Tensor, Tensor]], first: FirstForecast | None
) -> None:
    """Lower the position bias from known tokens to new ones, so that the forecast hardly moves.

    `towards_new` pairs each bias table with a mask of those entries. The smallest penalty that is
    enough is used: a larger one would leave no gradient, and the known variables could never learn
    from the new ones.
    """
    originals = [table.clone() for table, _ in towards_new]

    def penalise(amount: int) -> None:
        for (table, entries), values in zip(towards_new, originals, strict=True):
            table.copy_(values - amount * entries)

    penalise(FULL_PENALTY)
    if first is None:
        return
    start, forecast = first.prepare(child)
    undisturbed = forecast()
    for amount in PENALTIES:
        penalise(amount)
        moved = shares_of_change(start, undisturbed, forecast(), child.grid.area_weights())
        if max(moved.values()) <= LEAK:
            return
    penalise(FULL_PENALTY)
