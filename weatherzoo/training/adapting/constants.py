"""Carry over the parent's statistics, static fields and mean state.

The parent's weights were trained on inputs that these normalised, so they must stay the same.
"""

from collections.abc import Collection

import torch

from weatherzoo.domain.task import Channel
from weatherzoo.errors import refuse
from weatherzoo.forecaster.card import Card
from weatherzoo.forecaster.torch_forecaster import TorchForecaster
from weatherzoo.training.adapting.maps import covers, is_cut_out, move_maps


def needs_statistics(parent: Card, card: Card) -> bool:
    """Tell whether the adapted model needs statistics or mean maps that the parent lacks."""
    task = card.task
    has_maps = parent.model.mean_state and is_cut_out(parent.grid, card.grid)
    return not (
        all(_changes_alike(parent, card, channel) for channel in task.channels)
        and set(task.forcing) <= {*parent.task.forcing, *parent.task.channels}
        and (parent.has_change_std or not card.has_change_std)
        and (has_maps or not card.model.mean_state)
    )


def static_problems(parent: Card, card: Card, held: Collection[Channel]) -> list[str]:
    """Describe each static field of the adapted model that neither the data nor the parent has.

    `held` lists the static fields of the data.
    """
    brought = parent.task.static if covers(parent.grid, card.grid) else ()
    return [
        f"The data has no {channel.variable}, and the model has none that covers {card.grid}"
        for channel in card.task.static
        if channel not in held and channel not in brought
    ]


def carry_constants(parent: TorchForecaster, child: TorchForecaster) -> list[str]:
    """Replace the child's constants by the parent's, for each field that the parent has.

    Returns the names of the static fields that had to be interpolated to the child's grid.
    """
    _carry_statistics(parent, child)
    if parent.card.model.mean_state and child.card.model.mean_state:
        _carry_mean_state(parent, child)
    return _carry_static(parent, child)


def _changes_alike(parent: Card, card: Card, channel: Channel) -> bool:
    """Tell whether the parent's `change_std` holds for a channel: same step and same role."""
    old, new = parent.task, card.task
    return (
        channel in old.channels
        and old.step_hours == new.step_hours
        and (channel in old.diagnostic) == (channel in new.diagnostic)
    )


def _carry_statistics(parent: TorchForecaster, child: TorchForecaster) -> None:
    """Copy the mean and standard deviation of each known field, and `change_std` where it holds."""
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
    """Return views into the model's mean and standard deviation, for each channel and forcing."""
    scales = {
        channel: (model.mean[index], model.std[index])
        for index, channel in enumerate(model.task.channels)
    }
    for index, channel in enumerate(model.task.forcing):
        scales[channel] = model.forcing_mean[index], model.forcing_std[index]
    return scales


def _carry_mean_state(parent: TorchForecaster, child: TorchForecaster) -> None:
    """Copy the parent's mean maps, if the child's grid is the same or a box within it.

    At another resolution, the mean of the child's own data is better than an interpolated one.
    """
    if is_cut_out(parent.grid, child.grid):
        known = dict(zip(parent.task.channels, parent.mean_state.cpu(), strict=True))
        for channel, ours in zip(child.task.channels, child.mean_state, strict=True):
            if channel in known:
                ours.copy_(move_maps(known[channel], parent.grid, child.grid))


def _carry_static(parent: TorchForecaster, child: TorchForecaster) -> list[str]:
    """Copy the parent's scaling of each static field, and its map where that is better.

    The parent's map is taken if the grid points are the same, or if the data lacks the field, which
    is then NaN in the child. Returns the names of the fields that were interpolated.
    """
    fields, interpolated = child.task.static, []
    held = {
        channel
        for channel, values in zip(fields, child.static, strict=True)
        if values.isfinite().all()
    }
    is_same_points = is_cut_out(parent.grid, child.grid)
    refuse("The model cannot be adapted", static_problems(parent.card, child.card, held))
    for index, channel in enumerate(fields):
        if channel in parent.task.static:
            parent_index = parent.task.static.index(channel)
            child.static_mean[index] = parent.static_mean[parent_index]
            child.static_std[index] = parent.static_std[parent_index]
            if is_same_points or channel not in held:
                known = parent.static[parent_index].cpu()
                child.static[index] = move_maps(known, parent.grid, child.grid, channel.variable)
                if not is_same_points:
                    interpolated.append(channel.variable)
    return interpolated
