"""Scores and spectra as text: a table for people, JSON for programs."""

import json

import numpy as np
import pandas as pd

from weatherzoo.domain.task import Channel

COLUMNS = ("rmse", "persistence_rmse", "bias", "mae", "acc", "crps", "spread")


def field_names(rows: pd.DataFrame) -> list[str]:
    """Each row's field, such as z500."""
    return [
        str(Channel(name, None if pd.isna(level) else level))
        for name, level in zip(rows.variable, rows.level, strict=True)
    ]


def scores_table(scores: pd.DataFrame) -> str:
    shown = scores[(scores.lead_hours != 0) | (scores.rmse != 0)]
    shown = scores if shown.empty else shown
    table = _cases(shown)
    table.insert(1, "units", shown.variable.map(scores.attrs["units"]))
    for name in COLUMNS:
        if name in shown:
            table[name.removesuffix("_rmse")] = shown[name].map(_figure)
    return table.to_string(index=False, col_space=dict.fromkeys(table.columns[1:], 9))


def spectra_table(spectra: pd.DataFrame) -> str:
    """The forecast's energy over the truth's, in octaves of wavenumber."""
    table = _cases(spectra[spectra.wavenumber == 0])
    forecast, truth = (
        spectra[name].to_numpy().reshape(len(table), -1) for name in ("energy", "truth_energy")
    )
    count = forecast.shape[1]
    for first in 2 ** np.arange((count - 1).bit_length()):
        stop = min(2 * first, count)
        with np.errstate(all="ignore"):
            ratio = forecast[:, first:stop].sum(1) / truth[:, first:stop].sum(1)
        table[f"{first}-{stop - 1}" if stop - 1 > first else str(first)] = ratio
    return "Energy of the forecast over that of the truth, by zonal wavenumber:\n" + (
        table.to_string(index=False, col_space=6, float_format="{:.2f}".format, na_rep="-")
    )


def _cases(rows: pd.DataFrame) -> pd.DataFrame:
    """The columns that tell the rows apart."""
    cases = rows.assign(field=field_names(rows), lead=rows.lead_hours.map("{:g} h".format))
    return cases.filter(["field", "region", "lead", "forecast"])


def _figure(value: float) -> str:
    return (
        "-" if pd.isna(value) else f"{value:.0f}" if 1000 <= abs(value) < 1e7 else f"{value:#.4g}"
    )


def as_json(table: pd.DataFrame) -> str:
    # pandas's own JSON keeps ten decimal places, which is five digits of a vorticity.
    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    return json.dumps(rows, indent=1)
