"""Decide whether a model's samples may be rotated in longitude, or mirrored north for south."""

from collections.abc import Callable, Collection

import numpy as np

from weatherzoo.domain.grid import TOLERANCE
from weatherzoo.domain.variables import changes_sign, lookup
from weatherzoo.forecaster.card import Card, Symmetry
from weatherzoo.training.config.schema import Config
from weatherzoo.training.parent import has_own_maps


def usable_symmetries(card: Card, wanted: Collection[str]) -> tuple[Symmetry, ...]:
    """Return those of the `wanted` symmetries that nothing in the model or its grid rules out."""
    return tuple(name for name in OBSTACLES if name in wanted and not OBSTACLES[name](card))


def member_symmetries(card: Card, config: Config, parent: Card | None) -> tuple[Symmetry, ...]:
    """Return the symmetries that each member of an ensemble applies at random to its input.

    They are the parent's, and those with which the ensemble is trained. A symmetry that the parent
    is known to have been trained without is left out, since a short fine-tune cannot teach it.
    """
    wanted = set(parent.symmetries if parent else ())
    before = parent.history[-1].symmetries if parent and parent.history else None
    if config.loss.ensemble_size:
        trained = (name for name in OBSTACLES if getattr(config.training, name))
        wanted |= {name for name in trained if before is None or name in before}
    return usable_symmetries(card, wanted)


def obstacle_to_turning(card: Card) -> str | None:
    """Say why samples cannot be rotated in longitude, or return None if they can."""
    if not card.grid.wraps:
        return "The grid is regional"
    if card.model.network_class.has_position_tables and "imported" in card.origin:
        return "The model's position tables hold its geography"
    return "The model has built-in maps" if has_own_maps(card) else None


def obstacle_to_mirroring(card: Card) -> str | None:
    """Say why north and south cannot be swapped in samples, or return None if they can."""
    latitude = np.array(card.grid.latitude)
    if not np.allclose(latitude, -latitude[::-1], 0, TOLERANCE):
        return "The grid is not symmetric about the equator"
    for field in (*card.task.channels, *card.task.forcing):
        if not lookup(field.variable):
            return f"It is not known whether {field.variable} changes sign in a mirror"
        if field.masked and changes_sign(field.variable):
            return f"The masked field {field} would change sign in a mirror"
    return obstacle_to_turning(card)


OBSTACLES: dict[Symmetry, Callable[[Card], str | None]] = {
    "roll": obstacle_to_turning,
    "mirror": obstacle_to_mirroring,
}
