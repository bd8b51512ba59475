"""Scores and spectra as text: a table for people, JSON for programs."""

import json

import numpy as np
import pandas as pd

from weatherzoo.domain.task import Channel, channel_names

HEADINGS = {
    "rmse": "rmse",
    "persistence_rmse": "persistence",
    "climatology_rmse": "climatology",
    "bias": "bias",
    "mae": "mae",
    "acc": "acc",
    "crps": "crps",
    "spread": "spread",
    "spread_skill": "spread/skill",
}
EVENT_HEADINGS = {"brier": "brier", "persistence_brier": "persistence", "frequency": "frequency"}
COMPARED = ("rmse", "crps", "acc", "brier")


def field_names(rows: pd.DataFrame) -> list[str]:
    """Each row's field, such as z500. No two fields have the same name."""
    channels = [
        Channel(name, None if pd.isna(level) else level)
        for name, level in zip(rows.variable, rows.level, strict=True)
    ]
    return channel_names([*channels, *map(Channel, rows.attrs.get("surface", ()))])[: len(rows)]


def scores_table(scores: pd.DataFrame) -> str:
    """The errors and then, where there are any, the Brier scores and the differences."""
    shown = scores[(scores.lead_hours != 0) | (scores.rmse != 0)]
    shown = scores if shown.empty else shown
    errors = _cases(shown).join(_figures(shown, HEADINGS))
    errors.insert(1, "units", shown.variable.map(scores.attrs["units"]))
    tables = {"": errors if "init" in shown else errors.assign(cases=shown.cases)}
    tables[""] = tables[""].join(shown.filter(["observations"]))
    if "threshold" in shown:
        rows = shown.dropna(subset="threshold")
        cases = _cases(rows).assign(field=rows.threshold).rename(columns={"field": "event"})
        tables["Brier scores:\n"] = cases.join(_figures(rows, EVENT_HEADINGS))
    if "rmse_difference" in shown:
        first = scores.forecast.iloc[0]
        rows = shown[shown.forecast != first]
        intervals = {
            name: _intervals(rows, name) for name in COMPARED if f"{name}_difference" in rows
        }
        heading = f"Differences from {first}, with 95% confidence intervals:\n"
        if rows.rmse_difference_low.isna().all():
            heading = f"Differences from {first}, from too few days for a confidence interval:\n"
        tables[heading] = _cases(rows).assign(**intervals)
    texts = [
        heading + table.to_string(index=False, col_space=dict.fromkeys(table.columns[1:], 9))
        for heading, table in tables.items()
    ]
    if "future_inputs" in scores:
        read = ", ".join(filter(None, scores.future_inputs.unique()))
        texts.append(f"Read from the future: {read}.")
    return "\n\n".join(texts)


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
    if "init" in rows:
        cases["init"] = rows.init.dt.strftime("%Y-%m-%dT%H:%M")
    if rows.trained_on.any():
        cases["trained on"] = rows.trained_on.map({True: "yes", False: "no"})
    return cases.filter(["field", "region", "lead", "forecast", "init", "trained on"])


def _figures(rows: pd.DataFrame, headings: dict[str, str]) -> pd.DataFrame:
    return rows.filter(list(headings)).map(_figure).rename(columns=headings)


def _intervals(rows: pd.DataFrame, name: str) -> list[str]:
    ends = rows[[f"{name}_difference{end}" for end in ("", "_low", "_high")]].to_numpy()
    return [
        _figure(found) + ("" if np.isnan(low) else f" [{_figure(low)}, {_figure(high)}]")
        for found, low, high in ends
    ]


def _figure(value: float) -> str:
    return (
        "-" if pd.isna(value) else f"{value:.0f}" if 1000 <= abs(value) < 1e7 else f"{value:#.4g}"
    )


def as_json(table: pd.DataFrame) -> str:
    # pandas's own JSON keeps ten decimal places, which is five digits of a vorticity.
    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    return json.dumps(rows, indent=1, default=pd.Timestamp.isoformat)
