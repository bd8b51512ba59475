"""Charts of scores and spectra."""

import json
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, MultipleLocator, NullFormatter, StrMethodFormatter

from weatherzoo.domain.variables import era5_units
from weatherzoo.keywords import checks_keywords
from weatherzoo.plotting.charts import typeset
from weatherzoo.plotting.pictures import Picture, deliver, headline_fields, require_columns, style
from weatherzoo.tables.score_rows import field_names

FIELD_COLUMNS = ["variable", "level", "trained_on"]
MAX_PANELS = 12  # of one kind
MAX_HOURS = 120  # longer leads are shown in days
HEADLINES = ("z500", "t850", "q700", "u850", "v850", "msl", "t2m", "u10", "v10", "tp06")
ERRORS: dict[str, tuple[str, dict]] = {
    "rmse": ("RMSE", {"marker": "."}),
    "crps": ("CRPS", {"linestyle": "-."}),
    "spread": ("spread", {"linestyle": ":"}),
}
PERSISTENCE: dict = {"linestyle": "--", "color": "grey"}
CLIMATOLOGY: dict = {"linestyle": (0, (6, 2)), "color": "black", "linewidth": 1}
IDEAL: dict = {"color": "black", "linewidth": 0.8}


@checks_keywords
@style
def plot_scores(
    scores: pd.DataFrame, out: str | Path | None = None, *, overwrite: bool = False
) -> Figure:
    """Draw scores against lead, beside persistence and any climatology.

    Each field and region has a panel for each kind of score, and each forecast has a colour. Scores
    by initial time are drawn against that time. Of many fields, the headline ones are drawn.

    Args:
        scores: Rows of `weatherzoo.score` or `weatherzoo.evaluate`, or of the CSV that they write.
        out: A `.png`, `.pdf` or `.svg` file to write.
        overwrite: Replace `out` if it exists.

    Returns:
        The Matplotlib figure.
    """
    require_columns(scores, ["lead_hours", "rmse", *FIELD_COLUMNS], "weatherzoo.score")
    kinds = {"init": _by_init} if "init" in scores else _KINDS
    groups = [
        [(draw, title, rows) for column, draw in kinds.items() if _has(rows, column)]
        for title, rows in _panels(scores, MAX_PANELS).items()
    ]
    if (most := max(map(len, groups))) == 1:
        regions = scores.region.nunique() if "region" in scores else 1
        groups = [[panel for group in groups for panel in group]]
        columns = min(regions if regions > 1 else 3, len(groups[0]), 5)
    else:
        columns = most if most <= 4 else 3
    lines = [group[at : at + columns] for group in groups for at in range(0, len(group), columns)]
    figure = Picture((2 + 3.4 * columns, 1 + 2.6 * len(lines)))
    for row, line in enumerate(lines):
        for at, (draw, title, rows) in enumerate(line, row * columns + 1):
            units = _units(scores, rows.variable.iloc[0])
            draw(figure.add_subplot(len(lines), columns, at), rows, title, units)
    _finish(figure, scores)
    return deliver(figure, out, overwrite)


def _units(table: pd.DataFrame, variable: str) -> str:
    """Typeset a variable's units. A table that was read back from CSV has ERA5's."""
    return typeset(table.attrs.get("units", {}).get(variable, era5_units(variable)))


def _has(rows: pd.DataFrame, column: str) -> bool:
    return column in rows and bool(rows[column].notna().any())


def _errors(axes: Axes, rows: pd.DataFrame, title: str, units: str) -> None:
    """Draw RMSE, and an ensemble's CRPS and spread, against lead, with the baselines."""
    for colour, label, forecast_rows in _forecasts(rows):
        for column, (name, line) in ERRORS.items():
            if _has(forecast_rows, column):
                axes.plot(
                    forecast_rows.lead_hours,
                    forecast_rows[column],
                    c=colour,
                    label=label + name,
                    **line,
                )
    axes.plot(
        forecast_rows.lead_hours, forecast_rows.persistence_rmse, label="persistence", **PERSISTENCE
    )
    if _has(forecast_rows, "climatology_rmse"):
        axes.plot(
            forecast_rows.lead_hours,
            forecast_rows.climatology_rmse,
            label="climatology",
            **CLIMATOLOGY,
        )
    axes.set(title=title, ylabel=units, ylim=(0, None))
    _lead_axis(axes, rows)


def _by_lead(axes: Axes, rows: pd.DataFrame, column: str, title: str) -> None:
    for colour, _, forecast_rows in _forecasts(rows):
        axes.plot(forecast_rows.lead_hours, forecast_rows[column], c=colour, marker=".")
    axes.set_title(title)
    _lead_axis(axes, rows)


def _acc(axes: Axes, rows: pd.DataFrame, title: str, _: str) -> None:
    _by_lead(axes, rows, "acc", f"{title}: ACC")
    axes.set_ylim(min(0.5, axes.get_ylim()[0]), 1.02)


def _spread_skill(axes: Axes, rows: pd.DataFrame, title: str, _: str) -> None:
    # At lead 0 the error is next to nothing, so the ratio is huge and says nothing.
    _by_lead(axes, rows[rows.lead_hours > 0], "spread_skill", f"{title}: spread / skill")
    axes.axhline(1, **IDEAL)
    axes.set_ylim(0, max(1.2, axes.get_ylim()[1]))


def _rank_histogram(axes: Axes, rows: pd.DataFrame, title: str, _: str) -> None:
    """Draw the last lead's rank histogram, scaled so that a flat one is 1 for any size."""
    lead = rows.lead_hours.max()
    for colour, _, forecast_rows in _forecasts(rows[rows.lead_hours == lead]):
        for cell in forecast_rows.rank_histogram.dropna():
            shares = json.loads(cell) if isinstance(cell, str) else cell  # a CSV holds it as text
            edges, heights = np.arange(len(shares) + 1) - 0.5, len(shares) * np.array(shares)
            axes.stairs(heights, edges, color=colour, fill=True, alpha=0.25)
            axes.stairs(heights, edges, color=colour, linewidth=1.5)
    axes.axhline(1, **IDEAL)
    axes.set(title=f"{title}: ranks at {lead:g} h", xlabel="members below the truth")
    axes.set_ylabel("frequency / ideal")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _brier(axes: Axes, rows: pd.DataFrame, title: str, _: str) -> None:
    region = f", {rows.region.iloc[0]}" if "region" in rows else ""
    _by_lead(axes, rows, "brier", rows.threshold.iloc[0] + region)
    forecast_rows = rows.drop_duplicates("lead_hours")
    axes.plot(forecast_rows.lead_hours, forecast_rows.persistence_brier, **PERSISTENCE)
    axes.set(ylabel="Brier score", ylim=(0, None))


def _differences(axes: Axes, rows: pd.DataFrame, title: str, units: str) -> None:
    """Draw each forecast's difference from the first against lead, with its 95% interval."""
    for colour, _, forecast_rows in list(_forecasts(rows))[1:]:
        for column in ("rmse", "crps"):
            if (name := f"{column}_difference") in forecast_rows:
                axes.plot(
                    forecast_rows.lead_hours, forecast_rows[name], c=colour, **ERRORS[column][1]
                )
                low, high = forecast_rows[f"{name}_low"], forecast_rows[f"{name}_high"]
                axes.fill_between(
                    forecast_rows.lead_hours, low, high, color=colour, alpha=0.2, linewidth=0
                )
    axes.axhline(0, color="C0", linewidth=1)
    axes.set(title=f"{title}: difference, 95% interval", ylabel=units)
    _lead_axis(axes, rows)


# Each kind of panel is drawn if the scores have the column under which it stands here.
_KINDS: dict[str, Callable[[Axes, pd.DataFrame, str, str], None]] = {
    "rmse": _errors,
    "acc": _acc,
    "rmse_difference": _differences,
    "spread_skill": _spread_skill,
    "rank_histogram": _rank_histogram,
    "brier": _brier,
}


def _by_init(axes: Axes, rows: pd.DataFrame, title: str, units: str) -> None:
    """Draw the RMSE at a few leads against the initial time."""
    leads = _few_leads(rows)
    for (_, label, forecast_rows), lead in product(_forecasts(rows), leads):
        line = forecast_rows[forecast_rows.lead_hours == lead]
        axes.plot(
            pd.to_datetime(line.init), line.rmse, marker=".", label=f"{label}RMSE at {lead:g} h"
        )
    axes.plot(
        pd.to_datetime(line.init),
        line.persistence_rmse,
        label=f"persistence at {lead:g} h",
        **PERSISTENCE,
    )
    if _has(line, "climatology_rmse"):
        axes.plot(
            pd.to_datetime(line.init), line.climatology_rmse, label="climatology", **CLIMATOLOGY
        )
    axes.set(title=title, xlabel="initial time", ylabel=units, ylim=(0, None))
    axes.xaxis.set_major_locator(ticks := AutoDateLocator(minticks=2, maxticks=7))
    axes.xaxis.set_major_formatter(ConciseDateFormatter(ticks))


def lead_units(last: float) -> tuple[int, str]:
    """Choose hours or days for an axis up to `last` hours. Return the unit's hours and a label."""
    return (1, "lead (h)") if last <= MAX_HOURS else (24, "lead (days)")


def _lead_axis(axes: Axes, rows: pd.DataFrame) -> None:
    hours, label = lead_units(last := rows.lead_hours.max())
    step = 6 * 2 ** int(last // 36).bit_length()  # 6 h, 12 h or 24 h
    if hours > 1:
        days = MaxNLocator(8, steps=[1, 2, 5, 10], integer=True).tick_values(0, last / hours)
        step = hours * (days[1] - days[0])
    axes.xaxis.set_major_locator(MultipleLocator(step))
    axes.xaxis.set_major_formatter(lambda lead, _: f"{lead / hours:g}")
    axes.set_xlabel(label)


def _few_leads(table: pd.DataFrame) -> np.ndarray:
    """Choose leads to draw: the first, middle and last, or only the last for several forecasts."""
    leads = np.unique(table.lead_hours)
    leads = leads[leads > 0] if leads.any() else leads
    return np.unique(leads[[-1] if "forecast" in table else [0, (len(leads) - 1) // 2, -1]])


@checks_keywords
@style
def plot_spectra(
    spectra: pd.DataFrame, out: str | Path | None = None, *, overwrite: bool = False
) -> Figure:
    """Draw zonal energy spectra at a few leads, and their ratio to the truth's.

    Args:
        spectra: Rows of `weatherzoo.spectra`. Each field and region gets a row of two panels.
        out: A `.png`, `.pdf` or `.svg` file to write.
        overwrite: Replace `out` if it exists.

    Returns:
        The Matplotlib figure.
    """
    require_columns(spectra, ["wavenumber", "energy", *FIELD_COLUMNS], "weatherzoo.spectra")
    leads = _few_leads(spectra)
    shown = spectra[spectra.lead_hours.isin(leads) & (spectra.wavenumber > 0)]
    panels = _panels(shown, MAX_PANELS // 2)
    figure = Picture((9.5, 1 + 2.8 * len(panels)))
    rows = figure.subplots(len(panels), 2, squeeze=False)
    for (title, panel), (energy, ratio) in zip(panels.items(), rows, strict=True):
        for (_, label, forecast_rows), lead in product(_forecasts(panel), leads):
            line = forecast_rows[forecast_rows.lead_hours == lead]
            energy.plot(line.wavenumber, line.energy, label=f"{label}{lead:g} h")
            ratio.plot(line.wavenumber, line.energy / line.truth_energy)
        energy.plot(line.wavenumber, line.truth_energy, "k--", label=f"truth at {lead:g} h")
        ratio.axhline(1, color="black", linestyle="--")
        units = _units(spectra, panel.variable.iloc[0])
        energy.set(title=title, ylabel=f"energy, m ({units})²", yscale="log")
        ratio.set(title="forecast / truth", ylim=(0, min(3, max(1.2, ratio.get_ylim()[1]))))
        for axes in (energy, ratio):
            _wavenumber_axis(axes)
    _finish(figure, spectra)
    return deliver(figure, out, overwrite)


def _panels(table: pd.DataFrame, most: int) -> dict[str, pd.DataFrame]:
    """Group the rows into titled panels by field and region. Of many fields, keep the headlines."""
    if table.trained_on.any():
        kinds = table.trained_on.map({True: "trained on", False: "new cases"})
        table = table.assign(region=table.region + ", " + kinds if "region" in table else kinds)
    fields = dict(list(table.groupby(np.array(field_names(table)), sort=False)))
    regions = table.region.nunique() if "region" in table else 1
    names = headline_fields(list(map(str, fields)), max(1, most // regions), HEADLINES)
    if "region" not in table:
        return {name: fields[name] for name in names}
    return {
        f"{name}, {region!s}": rows
        for name in names
        for region, rows in fields[name].groupby("region", sort=False)
    }


def _forecasts(rows: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yield each forecast's colour, the prefix of its labels, and its rows."""
    if "forecast" not in rows:
        yield "C0", "", rows
        return
    for index, (name, forecast_rows) in enumerate(rows.groupby("forecast", sort=False)):
        yield f"C{index}", f"{name!s}, ", forecast_rows


def _wavenumber_axis(axes: Axes) -> None:
    axes.set_xscale("log", base=2)
    axes.set_xlabel("zonal wavenumber")
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    # Matplotlib's own labels for a logarithmic axis are formulas, which `style` turns off.
    if axes.get_yscale() == "log":
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:.0e}"))
        axes.yaxis.set_minor_formatter(NullFormatter())


def _finish(figure: Figure, table: pd.DataFrame) -> None:
    """Add grid lines, one legend for all panels, and a heading if the data is synthetic."""
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    lines = figure.axes[0].get_lines()
    labels = [str(line.get_label()) for line in lines]
    across = int(figure.get_figwidth() / (0.7 + 0.08 * max(map(len, labels))))
    figure.legend(lines, labels, loc="outside lower center", ncols=max(1, across), frameon=False)
    if table.attrs.get("synthetic"):
        figure.suptitle("On synthetic data")
