"""The loss and the validation errors of training runs, as curves."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from weatherzoo.arguments import Names, as_list, as_words, local_path
from weatherzoo.domain.headlines import choose_headlines
from weatherzoo.domain.task import Channel, parse_channel
from weatherzoo.domain.times import parse_hours
from weatherzoo.errors import WeatherZooError, abridged, refuse
from weatherzoo.keywords import checks_keywords
from weatherzoo.plotting.pictures import Picture, check_picture, deliver, style
from weatherzoo.tables.csv_files import read_table
from weatherzoo.training.config.plain_yaml import MAX_BYTES, parse_yaml

log = logging.getLogger(__name__)

DEFAULT_CHANNELS, MAX_CHANNELS = 2, 40
# How each kind of line is drawn, by its name in the legend. Each run has its own colour.
LINES: dict[str, dict[str, Any]] = {
    "training": {"alpha": 0.35, "linewidth": 1},
    "replayed steps": {"alpha": 0.35, "linewidth": 1, "linestyle": ":"},
    "validation": {"marker": "o", "markersize": 4},
    "model": {"marker": "o", "markersize": 4},
    "persistence": {"linestyle": "--", "marker": "_", "linewidth": 1},
    "on a few samples": {"linestyle": "", "marker": "o", "markersize": 4, "mfc": "white"},
}
REQUIRED = ("loss", "valid_loss", "valid_rmse", "persistence_rmse")
OPTIONAL = ("replay_loss", "seconds", "valid_samples")


@checks_keywords
@style
def plot_training(
    runs: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    *,
    variables: Names | None = None,
    against: Literal["steps", "seconds"] = "steps",
    overwrite: bool = False,
) -> Figure:
    """Draw the loss and the validation RMSE of training runs, beside persistence's.

    The first two panels have the loss, and the RMSE over all channels in normalised units. Each
    further panel has one channel's RMSE in its own units. A hollow point is a validation on only a
    few of the samples. A run need not have ended.

    Args:
        runs: One or more training folders.
        out: A `.png`, `.pdf` or `.svg` file to write.
        variables: The channels to draw, such as `"z500,t2m"`. A variable without a level stands
            for all its levels. By default, two headline fields.
        against: The horizontal axis: `steps`, or the `seconds` spent training.
        overwrite: Replace `out` if it exists.

    Returns:
        The Matplotlib figure.
    """
    paths = [local_path(run) for run in as_list(runs)]
    if not paths:
        raise WeatherZooError("Name at least one training folder.")
    if out is not None:
        check_picture(local_path(out), overwrite, paths)
    logs = [_RunLog(path, against) for path in paths]
    channels = _choose_channels(logs, as_words(variables))
    leads = [run.lead for run in logs]
    shared_lead = leads[0] if len(set(leads)) == 1 else ""

    columns = 2 if len(channels) <= 4 else 3
    rows = math.ceil((2 + len(channels)) / columns)
    figure = Picture((4.75 * columns, 0.4 + 3.2 * rows + 0.2 * len(logs) ** 0.5))
    loss, overall, *others = (
        figure.add_subplot(rows, columns, place + 1) for place in range(2 + len(channels))
    )
    for number, run in enumerate(logs):
        colour, metrics = f"C{number}", run.metrics
        run.draw(loss, "training", metrics.loss, colour)
        if "replay_loss" in metrics and metrics.replay_loss.notna().any():
            run.draw(loss, "replayed steps", metrics.replay_loss, colour)
        run.draw(loss, "validation", metrics.valid_loss, colour)
        run.draw(overall, "model", metrics.valid_rmse, colour)
        run.draw(overall, "persistence", metrics.persistence_rmse, colour)
        for axes, channel in zip(others, channels, strict=True):
            errors = run.validation[run.validation.channel == channel]
            run.draw(axes, "model", errors.rmse, colour)
            run.draw(axes, "persistence", errors.persistence_rmse, colour)

    loss.set_title("loss")
    overall.set_title(f"validation RMSE{shared_lead}, normalised")
    for axes, channel in zip(others, channels, strict=True):
        units = {run.units[channel] for run in logs if channel in run.units}
        axes.set(title=f"{channel} RMSE{shared_lead}", ylabel=" or ".join(sorted(units)))
    for axes in figure.axes:
        axes.set_xlabel("step" if against == "steps" else "seconds of training")
        axes.xaxis.set_major_locator(
            MaxNLocator(6, steps=[1, 2, 5, 10], integer=against == "steps")
        )
        axes.grid(alpha=0.3)
    for axes in (loss, overall):
        ink = "C0" if len(logs) == 1 else "0.2"
        kinds = dict.fromkeys(str(line.get_label()) for line in axes.lines)
        axes.legend(handles=[Line2D([], [], color=ink, label=key, **LINES[key]) for key in kinds])
    if len(logs) > 1:
        _name_runs(figure, paths, [""] * len(logs) if shared_lead else leads)
    return deliver(figure, out, overwrite)


@dataclass
class _RunLog:
    """What one training folder has recorded. `path` is the folder, or its `metrics.csv`."""

    path: Path
    against: str

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """The numbers of `metrics.csv`, by step."""
        file = self.path / "metrics.csv" if self.path.is_dir() else self.path
        try:
            table = read_table(file, ["step", *REQUIRED], optional=OPTIONAL)
        except WeatherZooError as error:
            raise WeatherZooError(f"{error} It is not a training run's metrics.csv.") from error
        table.cells.replace("inf", "nan", inplace=True)  # a rollout that ran away
        metrics = table.numbers("step", *REQUIRED, *OPTIONAL).set_index("step")
        if self.against == "seconds" and metrics.filter(["seconds"]).isna().all(axis=None):
            raise WeatherZooError(f"{file} does not record seconds. Draw it against steps.")
        return metrics

    @cached_property
    def validation(self) -> pd.DataFrame:
        """The rows of `validation.csv`, by step. There are none before the first validation."""
        file, errors = self.folder / "validation.csv", ["rmse", "persistence_rmse"]
        if not file.is_file() or file.read_bytes().count(b"\n") < 2:
            return pd.DataFrame(columns=["channel", *errors])
        table = read_table(file, ["step", "channel", *errors], optional=())
        table.cells.replace("inf", "nan", inplace=True)
        return (
            table.numbers("step", *errors).assign(channel=table.text("channel")).set_index("step")
        )

    @cached_property
    def lead(self) -> str:
        """Words such as " at 72 h" if the run validates a rollout, and otherwise none."""
        for name in (
            "resolved.yaml",
            "config.yaml",
        ):  # the first is there if the second is a user's
            if (self.folder / name).is_file():
                with (self.folder / name).open("rb") as stream:
                    config = parse_yaml(stream.read(MAX_BYTES + 1), str(self.folder / name))
                match config:
                    case {"training": {"valid_lead": str(lead)}}:
                        return f" at {parse_hours(lead)} h"
                break
        return ""

    @cached_property
    def units(self) -> dict[str, str]:
        """Each channel's units, from the model's card. They are unknown until a model is saved."""
        from weatherzoo.forecaster.checkpoint import read_card  # which imports PyTorch

        try:
            task = read_card(self.folder).task
        except WeatherZooError:
            return {}
        return {
            name: channel.units for name, channel in zip(task.names, task.channels, strict=True)
        }

    def draw(self, axes: Axes, kind: str, values: pd.Series, colour: str) -> None:
        """Draw values by step as one of the `LINES`, and mark those of only a few samples."""
        values = values.dropna()
        rows = self.metrics.reindex(values.index)
        places = rows.seconds if self.against == "seconds" else values.index.to_series()
        axes.plot(places.to_numpy(), values.to_numpy(), color=colour, label=kind, **LINES[kind])
        if kind in ("validation", "model") and "valid_samples" in rows:
            partial = rows.valid_samples < self.metrics.valid_samples.max()
            if partial.any():
                few = "on a few samples"
                axes.plot(places[partial], values[partial], color=colour, label=few, **LINES[few])


def _choose_channels(logs: Sequence[_RunLog], words: Sequence[str]) -> list[str]:
    """Return the names of the channels that `words` mean, or by default two headline fields."""
    names = list(dict.fromkeys(name for run in logs for name in run.validation.channel.unique()))
    if not words:
        return choose_headlines(names, DEFAULT_CHANNELS)
    without = [str(run.folder) for run in logs if run.validation.empty]
    if not names:
        raise WeatherZooError(f"No channel's RMSE is recorded in {', '.join(without)}.")
    if without:
        log.warning("No channel's RMSE is recorded in %s.", ", ".join(without))
    meant = {word: [name for name in names if _means(word, name)] for word in words}
    unknown = [word for word in words if not meant[word]]
    refuse(f"The runs have the channels {abridged(names, 80)}, and not these", unknown)
    chosen = list(dict.fromkeys(name for word in words for name in meant[word]))
    if len(chosen) > MAX_CHANNELS:
        raise WeatherZooError(
            f"That is {len(chosen)} channels, and a picture holds {MAX_CHANNELS}."
        )
    return chosen


def _means(word: str, name: str) -> bool:
    """Whether a user's word, such as `z`, `z500` or `geopotential`, covers a channel's name."""
    wanted = parse_channel(word)
    channel = parse_channel(name, upper=[wanted.variable])
    return word == name or wanted in (channel, Channel(channel.variable))


def _name_runs(figure: Figure, paths: Sequence[Path], leads: Sequence[str]) -> None:
    """Add a legend of the runs' colours, with the folders' names or, if two are alike, paths."""
    names = [path.absolute().name for path in paths]
    if len(set(names)) < len(paths):
        names = list(map(str, paths))
    labels = [name + lead for name, lead in zip(names, leads, strict=True)]
    lines = [Line2D([], [], color=f"C{number}", **LINES["model"]) for number in range(len(paths))]
    figure.legend(lines, labels, loc="outside lower center", ncols=4, frameon=False)
