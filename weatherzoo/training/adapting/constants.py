"""The statistics, static fields and mean state, which fix the units that the weights work in."""

from collections.abc import Collection

import torch

from weatherzoo.domain.task import Channel
from weatherzoo.errors import refuse
from weatherzoo.forecaster.card import Card
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.training.adapting.maps import covers, is_cut_out, move_maps


def needs_statistics(parent: Card, card: Card) -> bool:
    """Whether the new model needs any statistic or mean map that the parent does not hold."""
    task = card.task
    has_maps = parent.model.mean_state and is_cut_out(parent.grid, card.grid)
    return not (
        all(_changes_alike(parent, card, channel) for channel in task.channels)
        and set(task.forcing) <= {*parent.task.forcing, *parent.task.channels}
        and (parent.has_change_std or not card.has_change_std)
        and (has_maps or not card.model.mean_state)
    )


def static_problems(parent: Card, card: Card, held: Collection[Channel]) -> list[str]:
    """The static fields that neither the data, which has those `held`, nor the parent can give."""
    brought = parent.task.static if covers(parent.grid, card.grid) else ()
    return [
        f"The data has no {one.variable}, and the model has none that covers {card.grid}"
        for one in card.task.static
        if one not in held and one not in brought
    ]


def carry_constants(parent: TorchForecaster, child: TorchForecaster) -> list[str]:
    """Overwrite the child's where the parent knows the field. Returns what was interpolated."""
    _carry_statistics(parent, child)
    if parent.card.model.mean_state and child.card.model.mean_state:
        _carry_mean_state(parent, child)
    return _carry_static(parent, child)


def _changes_alike(parent: Card, card: Card, channel: Channel) -> bool:
    old, new = parent.task, card.task
    return (
        channel in old.channels
        and old.step_hours == new.step_hours
        and (channel in old.diagnostic) == (channel in new.diagnostic)
    )


def _carry_statistics(parent: TorchForecaster, child: TorchForecaster) -> None:
    known = _scales(parent)
    for channel, scales in _scales(child).items():
        for ours, theirs in zip(scales, known.get(channel, ()), strict=False):
            ours.copy_(theirs)
    place = {channel: index for index, channel in enumerate(parent.task.channels)}
    for index, channel in enumerate(child.task.channels):
        if parent.card.has_change_std and _changes_alike(parent.card, child.card, channel):
            child.change_std[index] = parent.change_std[place[channel]]
            if child.card.model.relax:
                child.relaxation[index] = parent.relaxation[place[channel]]


def _scales(model: TorchForecaster) -> dict[Channel, tuple[torch.Tensor, torch.Tensor]]:
    """Views of the mean and standard deviation of each channel and forcing."""
    scales = {one: (model.mean[at], model.std[at]) for at, one in enumerate(model.task.channels)}
    for at, one in enumerate(model.task.forcing):
        scales[one] = model.forcing_mean[at], model.forcing_std[at]
    return scales


def _carry_mean_state(parent: TorchForecaster, child: TorchForecaster) -> None:
    """At another resolution, the data's own mean is better than an interpolated one."""
    if is_cut_out(parent.grid, child.grid):
        known = dict(zip(parent.task.channels, parent.mean_state.cpu(), strict=True))
        for channel, ours in zip(child.task.channels, child.mean_state, strict=True):
            if channel in known:
                ours.copy_(move_maps(known[channel], parent.grid, child.grid))


def _carry_static(parent: TorchForecaster, child: TorchForecaster) -> list[str]:
    """A map that the data lacks is NaN in the child."""
    fields, interpolated = child.task.static, []
    held = {
        one for one, values in zip(fields, child.static, strict=True) if values.isfinite().all()
    }
    is_same_points = is_cut_out(parent.grid, child.grid)
    refuse("The model cannot be adapted", static_problems(parent.card, child.card, held))
    for ours, one in enumerate(fields):
        if one in parent.task.static:
            theirs = parent.task.static.index(one)
            child.static_mean[ours] = parent.static_mean[theirs]
            child.static_std[ours] = parent.static_std[theirs]
            if is_same_points or one not in held:
                known = parent.static[theirs].cpu()
                child.static[ours] = move_maps(known, parent.grid, child.grid, one.variable)
                interpolated += [] if is_same_points else [one.variable]
    return interpolated
