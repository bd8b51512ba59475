"""Line charts: error against lead, and the course of a training run."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator

from weatherzoo.errors import WeatherZooError
from weatherzoo.evaluation.pictures import save, style
from weatherzoo.evaluation.tables import field_names

MAX_PANELS = 12
HEADLINES = ("z500", "t850", "q700", "u850", "v850", "msl", "t2m", "u10", "v10")
LINES: dict[str, dict] = {
    "rmse": {"label": "RMSE", "color": "tab:blue", "marker": "."},
    "persistence_rmse": {"label": "persistence RMSE", "color": "grey", "linestyle": "--"},
    "crps": {"label": "CRPS", "color": "tab:orange"},
    "spread": {"label": "spread", "color": "tab:green", "linestyle": ":"},
}
TRAINING: dict[str, tuple[int, dict]] = {
    "loss": (0, {"label": "training", "color": "tab:blue", "alpha": 0.6}),
    "valid_loss": (0, {"label": "validation", "color": "tab:orange", "marker": "."}),
    "valid_rmse": (1, {"label": "model", "color": "tab:orange", "marker": "."}),
    "persistence_rmse": (1, {"label": "persistence", "color": "grey", "marker": "."}),
}


@style
def plot_scores(scores: pd.DataFrame, path: Path) -> Figure:
    """A panel for each field or, of many, for those that are usually reported."""
    fields = dict(list(scores.groupby(np.array(field_names(scores)), sort=False)))
    names = list(fields)
    if len(names) > MAX_PANELS:
        names = [name for name in HEADLINES if name in fields] or names[:MAX_PANELS]
    columns = min(3, len(names))
    rows = -(-len(names) // columns)
    doublings = int(scores.lead_hours.max() // 36).bit_length()  # ticks every 6 h, 12 h, 24 h, …
    figure = Figure((1 + 3.6 * columns, 0.6 + 2.6 * rows))
    for at, name in enumerate(names, 1):
        axes, field = figure.add_subplot(rows, columns, at), fields[name]
        for column, line in LINES.items():
            if column in field:
                axes.plot(field.lead_hours, field[column], **line)
        units = scores.attrs["units"][field.variable.iloc[0]]
        axes.set(title=name, xlabel="lead (h)", ylabel=units, ylim=(0, None))
        axes.xaxis.set_major_locator(MultipleLocator(6 * 2**doublings))
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    if scores.attrs["synthetic"]:
        figure.suptitle("Scores on synthetic data")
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
