"""Line charts: error against lead, spectra, and the course of a training run."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator, NullFormatter, StrMethodFormatter

from weatherzoo.errors import WeatherZooError
from weatherzoo.evaluation.scores.tables import field_names
from weatherzoo.plotting.charts import typeset
from weatherzoo.plotting.pictures import save, style

MAX_PANELS = 12
HEADLINES = ("z500", "t850", "q700", "u850", "v850", "msl", "t2m", "u10", "v10")
SCORES: dict[str, tuple[str, dict]] = {
    "rmse": ("RMSE", {"marker": "."}),
    "crps": ("CRPS", {"linestyle": "-."}),
    "spread": ("spread", {"linestyle": ":"}),
}
TRAINING: dict[str, tuple[int, dict]] = {
    "loss": (0, {"label": "training", "color": "tab:blue", "alpha": 0.6}),
    "valid_loss": (0, {"label": "validation", "color": "tab:orange", "marker": "."}),
    "valid_rmse": (1, {"label": "model", "color": "tab:orange", "marker": "."}),
    "persistence_rmse": (1, {"label": "persistence", "color": "grey", "marker": "."}),
}


@style
def plot_scores(scores: pd.DataFrame, path: Path) -> Figure:
    """A panel for each field and region, with a colour for each forecast."""
    panels = _panels(scores, MAX_PANELS)
    regions = scores.region.nunique() if "region" in scores else 1
    columns = min(regions if regions > 1 else 3, len(panels), 5)
    rows = -(-len(panels) // columns)
    doublings = int(scores.lead_hours.max() // 36).bit_length()  # ticks every 6 h, 12 h, 24 h, …
    figure = Figure((2 + 3.4 * columns, 1 + 2.6 * rows))
    for at, (title, panel) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, at)
        for colour, (label, own) in enumerate(_forecasts(panel)):
            for column, (name, line) in SCORES.items():
                if column in own and own[column].notna().any():
                    axes.plot(
                        own.lead_hours, own[column], c=f"C{colour}", label=label + name, **line
                    )
        axes.plot(own.lead_hours, own.persistence_rmse, "--", c="grey", label="persistence RMSE")
        units = scores.attrs["units"][panel.variable.iloc[0]]
        axes.set(title=title, xlabel="lead (h)", ylabel=typeset(units), ylim=(0, None))
        axes.xaxis.set_major_locator(MultipleLocator(6 * 2**doublings))
    return _finish(figure, scores, path)


@style
def plot_spectra(spectra: pd.DataFrame, path: Path) -> Figure:
    """For each field and region: the spectra, and their ratio to the truth's, at a few leads."""
    leads = np.unique(spectra.lead_hours)
    leads = leads[leads > 0] if leads.any() else leads
    # Several forecasts are shown at the last lead; one alone also at the first and the middle.
    leads = np.unique(leads[[-1] if "forecast" in spectra else [0, (len(leads) - 1) // 2, -1]])
    shown = spectra[spectra.lead_hours.isin(leads) & (spectra.wavenumber > 0)]
    panels = _panels(shown, MAX_PANELS // 2)
    figure = Figure((9.5, 1 + 2.8 * len(panels)))
    rows = figure.subplots(len(panels), 2, squeeze=False)
    for (title, panel), (energy, ratio) in zip(panels.items(), rows, strict=True):
        for (label, own), lead in product(_forecasts(panel), leads):
            line = own[own.lead_hours == lead]
            energy.plot(line.wavenumber, line.energy, label=f"{label}{lead:g} h")
            ratio.plot(line.wavenumber, line.energy / line.truth_energy)
        energy.plot(line.wavenumber, line.truth_energy, "k--", label=f"truth at {lead:g} h")
        ratio.axhline(1, color="black", linestyle="--")
        units = spectra.attrs["units"][panel.variable.iloc[0]]
        energy.set(title=title, ylabel=f"energy, m ({typeset(units)})²", yscale="log")
        ratio.set(title="forecast / truth", ylim=(0, min(3, max(1.2, ratio.get_ylim()[1]))))
        for axes in (energy, ratio):
            _wavenumber_axis(axes)
    return _finish(figure, spectra, path)


def _panels(table: pd.DataFrame, most: int) -> dict[str, pd.DataFrame]:
    """The rows of each field in each region. Of many fields, those that are usually reported."""
    fields = dict(list(table.groupby(np.array(field_names(table)), sort=False)))
    names = list(fields)
    room = max(1, most // (table.region.nunique() if "region" in table else 1))
    if len(names) > room:
        names = ([name for name in HEADLINES if name in fields] or names)[:room]
    if "region" not in table:
        return {str(name): fields[name] for name in names}
    return {
        f"{name}, {region!s}": rows
        for name in names
        for region, rows in fields[name].groupby("region", sort=False)
    }


def _forecasts(panel: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each forecast's rows, after the start of its label."""
    if "forecast" not in panel:
        yield "", panel
    else:
        yield from ((f"{name!s}, ", own) for name, own in panel.groupby("forecast", sort=False))


def _wavenumber_axis(axes: Axes) -> None:
    axes.set_xscale("log", base=2)
    axes.set_xlabel("zonal wavenumber")
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    # Matplotlib's own labels for a logarithmic axis are formulas, which `style` turns off.
    if axes.get_yscale() == "log":
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:.0e}"))
        axes.yaxis.set_minor_formatter(NullFormatter())


def _finish(figure: Figure, table: pd.DataFrame, path: Path) -> Figure:
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    lines = figure.axes[0].get_lines()
    labels = [str(line.get_label()) for line in lines]
    across = int(figure.get_figwidth() / (0.7 + 0.08 * max(map(len, labels))))
    figure.legend(lines, labels, loc="outside lower center", ncols=max(1, across), frameon=False)
    if table.attrs["synthetic"]:
        figure.suptitle("On synthetic data")
    save(figure, path)
    return figure


@style
def plot_training(run: Path, path: Path) -> Figure:
    """The curves in a training folder's metrics.csv."""
    file = run / "metrics.csv" if run.is_dir() else run
    try:
        metrics = pd.read_csv(file, usecols=["step", *TRAINING], index_col="step", dtype=float)
    except ValueError as error:
        raise WeatherZooError(f"{file} is not a training run's metrics.csv ({error}).") from error
    figure = Figure((9, 3.4))
    panels = figure.subplots(1, 2)
    for column, (panel, line) in TRAINING.items():
        panels[panel].plot(metrics[column].dropna(), **line)
    for axes, title in zip(panels, ("loss", "validation RMSE, normalised"), strict=True):
        axes.set(title=title, xlabel="step")
        axes.grid(alpha=0.3)
        axes.legend()
    save(figure, path)
    return figure
