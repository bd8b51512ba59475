"""The course of a training run."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from weatherzoo.errors import WeatherZooError
from weatherzoo.plotting.pictures import save, style

TRAINING: dict[str, tuple[int, dict]] = {
    "loss": (0, {"label": "training", "color": "tab:blue", "alpha": 0.6}),
    "valid_loss": (0, {"label": "validation", "color": "tab:orange", "marker": "."}),
    "valid_rmse": (1, {"label": "model", "color": "tab:orange", "marker": "."}),
    "persistence_rmse": (1, {"label": "persistence", "color": "grey", "marker": "."}),
}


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
