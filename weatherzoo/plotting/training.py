"""The course of training runs."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from weatherzoo.errors import WeatherZooError
from weatherzoo.plotting.pictures import save, style
from weatherzoo.tables.csv_files import read_table

# By column: its panel, its name and its line. Each run has its own colour.
CURVES: dict[str, tuple[int, str, dict]] = {
    "loss": (0, "training", {"alpha": 0.35, "linewidth": 1}),
    "valid_loss": (0, "validation", {"marker": "o", "markersize": 4}),
    "valid_rmse": (1, "model", {"marker": "o", "markersize": 4}),
    "persistence_rmse": (1, "persistence", {"linestyle": "--", "marker": "_", "linewidth": 1}),
}


@style
def plot_training(runs: Sequence[Path], path: Path) -> Figure:
    """The curves in the metrics.csv of each training folder."""
    files = [run / "metrics.csv" if run.is_dir() else run for run in runs]
    figure = Figure((9.5, 3.6 + 0.2 * len(runs) ** 0.5))
    panels = figure.subplots(1, 2)
    for colour, metrics in enumerate(map(_metrics, files)):
        for column, (panel, _, line) in CURVES.items():
            panels[panel].plot(metrics[column].dropna(), color=f"C{colour}", **line)
    leads = list(map(_lead, files))
    shared = leads[0] * (len(set(leads)) == 1)
    titles = "loss", f"validation RMSE{shared}, normalised"
    for panel, title in enumerate(titles):
        axes, ink = panels[panel], "C0" if len(runs) == 1 else "0.2"
        axes.set(title=title, xlabel="step")
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
        axes.grid(alpha=0.3)
        kinds = [(name, line) for at, name, line in CURVES.values() if at == panel]
        axes.legend(handles=[Line2D([], [], color=ink, label=name, **line) for name, line in kinds])
    if len(runs) > 1:
        short = [run.absolute().name for run in runs]
        labels = short if len(set(short)) == len(runs) else list(map(str, runs))
        labels = [name + lead * (not shared) for name, lead in zip(labels, leads, strict=True)]
        lines = panels[1].lines[::2]
        figure.legend(lines, labels, loc="outside lower center", ncols=4, frameon=False)
    save(figure, path)
    return figure


def _metrics(file: Path) -> pd.DataFrame:
    try:
        table = read_table(file, ["step", *CURVES], optional=())
    except WeatherZooError as error:
        raise WeatherZooError(f"{error} It is not a training run's metrics.csv.") from error
    table.cells.replace("inf", "nan", inplace=True)  # a rollout that ran away
    return table.numbers("step", *CURVES).set_index("step")


def _lead(metrics: Path) -> str:
    """Such as " at 72 h", if the run validated a rollout. Parsing its config would load torch."""
    configs = filter(Path.is_file, map(metrics.with_name, ("resolved.yaml", "config.yaml")))
    text = "".join(file.read_text("utf-8", "replace") for file in configs)
    return f" at {found[1]} h" if (found := re.search(r"valid_lead: (\d+)h", text)) else ""
