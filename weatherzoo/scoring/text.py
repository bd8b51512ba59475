"""Scores and spectra as text: a table for people, JSON for programs."""

import json

import numpy as np
import pandas as pd

from weatherzoo.domain.headlines import choose_headlines
from weatherzoo.tables.score_rows import field_names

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
SHORT_ROWS = 30  # a table of up to this many rows is shown whole
HEADLINE_FIELDS = 7
HEADLINE_DAYS = (1, 3, 5, 7, 10, 15, 30)  # shown if there is no room for every day


def scores_table(scores: pd.DataFrame, all_fields: bool = False) -> str:
    """Lay scores out for reading: the errors, then any Brier scores and any differences.

    Of many rows, only the headline fields at a few whole days are shown. `all_fields` keeps every
    field, for a user who has chosen them.
    """
    informative = scores[(scores.lead_hours != 0) | (scores.rmse != 0)]
    if informative.empty:
        informative = scores
    shown = _headline_rows(informative, all_fields)

    errors = _cases(shown).join(_figures(shown, HEADINGS))
    errors.insert(1, "units", shown.variable.map(scores.attrs["units"]))
    if "init" not in shown:
        errors["cases"] = shown.cases
    texts = [_as_text(errors.join(shown.filter(["observations"])))]
    if "threshold" in shown:
        rows = shown.dropna(subset="threshold")
        cases = _cases(rows).assign(field=rows.threshold).rename(columns={"field": "event"})
        texts.append("Brier scores:\n" + _as_text(cases.join(_figures(rows, EVENT_HEADINGS))))
    if "rmse_difference" in shown:
        texts.append(_differences(shown, first=scores.forecast.iloc[0]))
    if len(shown) < len(informative):
        texts.append(
            f"These are {len(shown):,} of {len(scores):,} rows. --variables chooses the fields, "
            "and --csv or --out gives every row."
        )
    if "future_inputs" in scores:
        read = ", ".join(filter(None, scores.future_inputs.unique()))
        texts.append(f"Read from the future: {read}.")
    return "\n\n".join(texts)


def _headline_rows(rows: pd.DataFrame, all_fields: bool) -> pd.DataFrame:
    """Cut a long table down to the headline fields and any with an event, at a few whole days."""
    if len(rows) <= SHORT_ROWS:
        return rows
    fields = pd.Series(field_names(rows), rows.index)
    names = fields.unique().tolist()
    chosen = choose_headlines(names, len(names) if all_fields else HEADLINE_FIELDS)
    if "threshold" in rows:
        chosen += fields[rows.threshold.notna()].unique().tolist()
    rows = rows[fields.isin(chosen)]
    if len(rows) <= SHORT_ROWS:
        return rows
    # Each field has its own leads, since a sum over several days has none before its first period.
    most_days = max(len(HEADLINE_DAYS), SHORT_ROWS // len(chosen))
    by_field = rows.lead_hours.groupby(fields)
    is_shown = by_field.transform(_are_headline_leads, most_days).astype(bool)
    rank = {name: place for place, name in enumerate(dict.fromkeys(chosen))}
    return rows.loc[fields[rows.index[is_shown]].map(rank).sort_values(kind="stable").index]


def _are_headline_leads(hours: pd.Series, most_days: int) -> pd.Series:
    """Mark the whole days among a field's leads, and the last lead. Of many days, mark a few."""
    days = hours / 24
    is_shown = (days % 1 == 0) & (days > 0)
    if days[is_shown].nunique() > most_days:
        is_shown = days.isin(HEADLINE_DAYS)
    return is_shown | (hours == hours.max())


def _differences(shown: pd.DataFrame, first: str) -> str:
    """Lay out how each other forecast's scores differ from those of the `first`."""
    rows = shown[shown.forecast != first]
    intervals = {name: _intervals(rows, name) for name in COMPARED if f"{name}_difference" in rows}
    heading = f"Differences from {first}, with 95% confidence intervals:\n"
    if rows.rmse_difference_low.isna().all():
        heading = f"Differences from {first}, from too few days for a confidence interval:\n"
    return heading + _as_text(_cases(rows).assign(**intervals))


def _as_text(table: pd.DataFrame) -> str:
    return table.to_string(index=False, col_space=dict.fromkeys(table.columns[1:], 9))


def spectra_table(spectra: pd.DataFrame) -> str:
    """Lay out the ratio of the forecast's energy to the truth's, in octaves of wavenumber."""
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
    """Return the columns that identify each row, such as its field and its lead, as text."""
    cases = rows.assign(field=field_names(rows), lead=rows.lead_hours.map("{:g} h".format))
    if "init" in rows:
        cases["init"] = rows.init.dt.strftime("%Y-%m-%dT%H:%M")
    if rows.trained_on.any():
        cases["trained on"] = rows.trained_on.map({True: "yes", False: "no"})
    return cases.filter(["field", "region", "lead", "forecast", "init", "trained on"])


def _figures(rows: pd.DataFrame, headings: dict[str, str]) -> pd.DataFrame:
    """Format those of the columns in `headings` that the rows have, under their headings."""
    return rows.filter(list(headings)).map(_figure).rename(columns=headings)


def _intervals(rows: pd.DataFrame, name: str) -> list[str]:
    """Write each row's difference in the score `name`, with its confidence interval if known."""
    ends = rows[[f"{name}_difference{end}" for end in ("", "_low", "_high")]].to_numpy()
    return [
        _figure(found) + ("" if np.isnan(low) else f" [{_figure(low)}, {_figure(high)}]")
        for found, low, high in ends
    ]


def _figure(value: float) -> str:
    """Write a number with at least four significant digits, or a dash if it is missing."""
    if pd.isna(value):
        return "-"
    return f"{value:.0f}" if 1000 <= abs(value) < 1e7 else f"{value:#.4g}"


def as_json(table: pd.DataFrame) -> str:
    """Write a table as a JSON list with an object for each row, and null for missing values."""
    # pandas's own JSON keeps ten decimal places, which is five digits of a vorticity.
    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    return json.dumps(rows, indent=1, default=pd.Timestamp.isoformat)
