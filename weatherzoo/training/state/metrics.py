"""metrics.csv, with each step once, and the same numbers for TensorBoard."""

import csv
import os

from weatherzoo.training.state.folder import RunFolder
from weatherzoo.training.validation import Validation

COLUMNS = ("step", "loss", "learning_rate", "gradient_norm", *Validation._fields)


class Metrics:
    def __init__(self, folder: RunFolder, steps_taken: int, tensorboard: bool) -> None:
        """Rows after `steps_taken` were never saved, and are dropped."""
        with folder.metrics.open("ab+") as file:
            file.seek(0)
            end = 0
            for line in file:
                step = line.partition(b",")[0]
                if not line.endswith(b"\n") or (step.isdigit() and int(step) > steps_taken):
                    break
                end += len(line)
            file.truncate(end)
        self.file = folder.metrics.open("a", newline="", buffering=1)
        self.table = csv.DictWriter(self.file, COLUMNS, lineterminator="\n")
        if not end:
            self.table.writeheader()
        self.board = None
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self.board = SummaryWriter(
                str(folder.tensorboard), purge_step=steps_taken + 1, filename_suffix=".weatherzoo"
            )

    def add(self, step: int, values: dict[str, float]) -> None:
        self.table.writerow({"step": step} | {name: f"{values[name]:.7g}" for name in values})
        if self.board:
            for name, value in values.items():
                self.board.add_scalar(name, value, step)

    def flush(self) -> None:
        os.fsync(self.file.fileno())
        if self.board:
            self.board.flush()

    def close(self) -> None:
        self.file.close()
        if self.board:
            self.board.close()
