"""Which of the globe's symmetries a model can use."""

import numpy as np

from weatherzoo.domain.grid import TOLERANCE
from weatherzoo.domain.variables import changes_sign, identify, lookup
from weatherzoo.forecaster.card import Card, Symmetry
from weatherzoo.training.config.schema import Config
from weatherzoo.training.fine_tuning import has_own_maps


def with_symmetries(card: Card, config: Config, parent: Card | None) -> Card:
    """An ensemble's members use the symmetries that it is trained with, and those of its parent."""
    obstacles: dict[Symmetry, str | None] = {
        "roll": obstacle_to_turning(card),
        "mirror": obstacle_to_mirroring(card),
    }
    wanted = set(parent.symmetries if parent else ())
    if config.loss.ensemble_size:
        wanted |= {name for name in obstacles if getattr(config.training, name)}
    usable = tuple(name for name in obstacles if name in wanted and not obstacles[name])
    return card.model_copy(update={"symmetries": usable})


def obstacle_to_turning(card: Card) -> str | None:
    if not card.grid.wraps:
        return "The grid is regional"
    return "The model has built-in maps" if has_own_maps(card) else None


def obstacle_to_mirroring(card: Card) -> str | None:
    latitude = np.array(card.grid.latitude)
    if not np.allclose(latitude, -latitude[::-1], 0, TOLERANCE):
        return "The grid is not symmetric about the equator"
    task = card.task
    # Runs of the first release were not mirrored if they forecast a variable that `lookup` lacks,
    # and they must resume as they began.
    special = {*task.diagnostic, *task.forcing, *task.masked}
    for field in (*task.channels, *task.forcing):
        if not (identify if field in special else lookup)(field.variable):
            return f"It is not known whether {field.variable} changes sign in a mirror"
        if field in task.masked and changes_sign(field.variable):
            return f"The masked field {field} would change sign in a mirror"
    return obstacle_to_turning(card)
