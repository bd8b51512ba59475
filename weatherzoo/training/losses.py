"""The losses that a config can name."""

import inspect
from collections.abc import Callable
from itertools import combinations
from typing import Annotated, Any, TypeVar

import torch
from annotated_types import Interval
from torch import Tensor

from weatherzoo.keywords import checks_keywords
from weatherzoo.runtime.registry import Registry

LOSSES: Registry[Callable[..., Tensor]] = Registry("loss", "weatherzoo.losses")
SUPPLIED = ("log_variance", "lead_hours")  # arguments that training fills in, and no config does
FULL_INFLATION_HOURS = 24

Inflation = Annotated[float, Interval(ge=0.5, le=2)]
SomeLoss = TypeVar("SomeLoss", bound=Callable[..., Tensor])


@checks_keywords
def register_loss(name: str) -> Callable[[SomeLoss], SomeLoss]:
    """Make a function available as `loss: {name: NAME}`.

    It takes `prediction` and `target`, both (batch, channel, latitude, longitude) and normalised,
    and returns a value for each cell in the same shape. Training applies the weights and masks.
    With `loss.scale_by_change`, the unit is the standard deviation of the one-step change.

    A function with an argument `log_variance` is also given the model's, in the same units, and
    one with `lead_hours` the prediction's lead in its chain of steps. Its other arguments become
    keys of the config's `loss` section. One named `members` makes it an ensemble's loss: the
    prediction then has a first axis with that many draws of the noise.

    Args:
        name: The name that configs use: letters, digits, `_`, `-` and `.`.

    Returns:
        A decorator that registers the function and returns it unchanged.
    """

    def register(function: SomeLoss) -> SomeLoss:
        LOSSES.add(name, function)
        return function

    return register


def supplied_arguments(name: str) -> list[str]:
    """Return the names of those arguments of a loss that training fills in."""
    return [key for key in inspect.signature(LOSSES[name]).parameters if key in SUPPLIED]


def takes_log_variance(name: str) -> bool:
    """Return whether a loss needs the model's predicted log-variance."""
    return "log_variance" in supplied_arguments(name)


@register_loss("l1")
def absolute_error(prediction: Tensor, target: Tensor) -> Tensor:
    """The absolute error in each cell."""
    return (prediction - target).abs()


@register_loss("mse")
def squared_error(prediction: Tensor, target: Tensor) -> Tensor:
    """The squared error in each cell."""
    return (prediction - target).square()


@register_loss("nll")
def negative_log_likelihood(prediction: Tensor, target: Tensor, log_variance: Tensor) -> Tensor:
    """The negative log-likelihood of the target under a Gaussian, without its constant."""
    return ((prediction - target).square() * torch.exp(-log_variance) + log_variance) / 2


@register_loss("crps")
def almost_fair_crps(
    prediction: Tensor,
    target: Tensor,
    *,
    lead_hours: int = FULL_INFLATION_HOURS,
    members: Annotated[int, Interval(ge=2, le=64), "Forecasts for each sample."] = 2,
    alpha: Annotated[
        float, Interval(ge=0, le=1), "1 is the fair CRPS, and 0 the plain one."
    ] = 0.95,
    inflation: Annotated[
        Inflation | dict[str, Inflation] | None,
        "The spread to aim for from 24 h on, over the error: one factor, or one by variable or "
        "channel. Left out: measured on the parent.",
    ] = None,
) -> Tensor:
    """The almost fair CRPS of AIFS-CRPS (Lang et al., 2024), for members on a first axis.

    Under the fair CRPS, one member may stray without penalty if all the others are right. An
    `alpha` below 1 mixes in the plain CRPS, which penalises that.

    A model errs less on its training period than afterwards, so it would learn too little spread.
    `inflation` raises the reward for spread until, for Gaussian errors, the best spread is that
    many times the error. It grows from 1 to its full value over the first day of a forecast.
    """
    full: Any = 1 if inflation is None else inflation  # training turns a mapping into a tensor
    factor = 1 + (full - 1) * min(1, lead_hours / FULL_INFLATION_HOURS)
    error = (prediction - target).abs().mean(0)
    distances = sum((first - second).abs() for first, second in combinations(prediction, 2))
    reward = (1 - (1 - alpha) / members) * factor * (2 / (1 + factor**2)) ** 0.5
    return error - reward * distances / (members * (members - 1))
