"""The numbers that a run records as it goes: in its folder, for TensorBoard and for a tracker."""

import csv
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.files import atomic_output
from weatherzoo.tables.csv_files import as_csv
from weatherzoo.training.validation import Validation

# New columns go at the end, so that a script that counts columns keeps working.
METRICS_COLUMNS = (
    *("step", "loss", "learning_rate", "gradient_norm"),
    *("valid_loss", "valid_rmse", "persistence_rmse"),
    *("seconds", "valid_samples", "replay_loss"),
)
VALIDATION_COLUMNS = ("step", "channel", "rmse", "persistence_rmse")

OnLog = Callable[[int, dict[str, float]], object]


def flat_values(values: Mapping[str, float], scores: Validation | None) -> dict[str, float]:
    """Gather a step's values and its validation in one dict, as trackers take them.

    Weights & Biases can sort only by names of letters, digits and underscores, so those are used.
    """
    flat = dict(values)
    if scores:
        flat |= scores.summary()
        for channel, (rmse, persistence) in scores.by_channel.items():
            name = re.sub(r"\W", "_", channel)
            flat |= {f"rmse_{name}": rmse, f"persistence_rmse_{name}": persistence}
    return {name: float(value) for name, value in flat.items()}


def check_log(path: Path, columns: Sequence[str]) -> None:
    """Refuse to add to or replace a file, unless its header begins as that of our log does."""
    if not path.is_file():
        return
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        header = file.readline(1000).strip()
    if header and header.split(",")[:2] != list(columns[:2]):
        raise WeatherZooError(
            f"{path} is not the table that a run writes there, which has the columns "
            f"{','.join(columns)}. Move it away, or choose another folder."
        )


class StepTable:
    """A CSV file whose rows begin with a step, open for appending."""

    def __init__(self, path: Path, columns: Sequence[str], steps_taken: int) -> None:
        """Keep the rows up to `steps_taken`: later steps were never saved, and will be repeated.

        Columns that the file lacks are added, and stay empty in the rows that it has.
        """
        lines = []
        if path.exists():
            with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
                lines = [line for line in file if line.endswith("\n")]  # a kill may cut the last
        reader = csv.DictReader(lines)
        self.columns = list(dict.fromkeys([*columns, *(reader.fieldnames or ())]))
        with atomic_output(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, self.columns, extrasaction="ignore", lineterminator="\n")
            writer.writeheader()
            for row in reader:
                if row["step"].isdecimal() and int(row["step"]) <= steps_taken:
                    writer.writerow(row)
        self.file = path.open("a", encoding="utf-8", newline="", buffering=1)


class Logs:
    """Writes `metrics.csv`, `validation.csv` and any TensorBoard events, with each step once."""

    def __init__(
        self, metrics: Path, validation: Path, tensorboard: Path | None, steps_taken: int
    ) -> None:
        self._metrics = StepTable(metrics, METRICS_COLUMNS, steps_taken)
        self._validation = StepTable(validation, VALIDATION_COLUMNS, steps_taken)
        self._rows = csv.DictWriter(self._metrics.file, self._metrics.columns, lineterminator="\n")
        self._board = None
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(
                str(tensorboard), purge_step=steps_taken + 1, filename_suffix=".weatherzoo"
            )

    def add(self, step: int, values: Mapping[str, float], scores: Validation | None) -> None:
        """Record a step's values, and its validation if there was one."""
        row = {**values, **(scores.summary() if scores else {})}
        self._rows.writerow({"step": step} | {name: f"{row[name]:.7g}" for name in row})
        if scores:
            channels = [
                (step, channel, f"{rmse:.7g}", f"{persistence:.7g}")
                for channel, (rmse, persistence) in scores.by_channel.items()
            ]
            # A channel may have any name from the user's files, and `as_csv` keeps that as text.
            _header, _, text = as_csv(pd.DataFrame(channels)).partition("\n")
            self._validation.file.write(text)
        if self._board:
            for name, value in flat_values(values, scores).items():
                self._board.add_scalar(name, value, step)

    def flush(self) -> None:
        """Bring all that has been recorded to the disk."""
        for table in (self._metrics, self._validation):
            os.fsync(table.file.fileno())
        if self._board:
            self._board.flush()

    def close(self) -> None:
        for table in (self._metrics, self._validation):
            table.file.close()
        if self._board:
            self._board.close()
