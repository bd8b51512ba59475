"""A model in a few lines of text, for `print(model)` and `weatherzoo inspect`."""

from typing import TYPE_CHECKING

from weatherzoo.text import fact_table

if TYPE_CHECKING:
    from weatherzoo.forecaster.base import Forecaster


def summarise(model: "Forecaster", description: str) -> str:
    """List a model's `description`, grid, channels, training periods and further details."""
    history = model.history
    facts = {
        "model": description,
        "grid": str(model.grid),
        **model.task.facts(),
        "trained on": ", ".join(period for run in history for period in run.periods),
        "validated on": ", ".join(run.valid for run in history if run.valid),
        "loss": ", then ".join(run.loss["name"] for run in history if run.loss),
    }
    details = {name: fact for name, fact in model.details.items() if name not in facts}
    return fact_table(facts | details)
