"""Scores as text: a table for people, JSON for programs."""

import json

import pandas as pd

from weatherzoo.task import Channel

COLUMNS = ("rmse", "persistence_rmse", "bias", "mae", "acc", "crps", "spread")


def field_names(scores: pd.DataFrame) -> list[str]:
    """Each row's field, such as z500."""
    return [
        str(Channel(name, None if pd.isna(level) else level))
        for name, level in zip(scores.variable, scores.level, strict=True)
    ]


def as_table(scores: pd.DataFrame) -> str:
    shown = scores[(scores.lead_hours != 0) | (scores.rmse != 0)]
    shown = scores if shown.empty else shown
    table = pd.DataFrame(
        {
            "field": field_names(shown),
            "units": shown.variable.map(scores.attrs["units"]),
            "lead": shown.lead_hours.map("{:g} h".format),
        }
        | {
            name.removesuffix("_rmse"): shown[name].map(_figure)
            for name in COLUMNS
            if name in shown
        }
    )
    return table.to_string(index=False, col_space=dict.fromkeys(table.columns[1:], 9))


def _figure(value: float) -> str:
    return (
        "-" if pd.isna(value) else f"{value:.0f}" if 1000 <= abs(value) < 1e7 else f"{value:#.4g}"
    )


def as_json(scores: pd.DataFrame) -> str:
    # pandas's own JSON keeps ten decimal places, which is five digits of a vorticity.
    rows = scores.astype(object).where(scores.notna(), None).to_dict("records")
    return json.dumps(rows, indent=1)
