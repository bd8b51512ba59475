"""The files that `score`, `spectra` and `evaluate` write: a CSV, curves and a scorecard.

Matplotlib is imported only when a picture is asked for.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from weatherzoo.arguments import local_path
from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.output import has_recipe
from weatherzoo.tables.csv_files import check_csv, write_csv

log = logging.getLogger(__name__)

OptionalPath = str | Path | None


class ScoreOutputs:
    """Checks the output files of a table of scores before the work, and writes them after it."""

    def __init__(
        self, out: OptionalPath, plot: OptionalPath, scorecard: OptionalPath, overwrite: bool
    ) -> None:
        self.csv, self._plot, self._scorecard = (
            None if name is None else local_path(name) for name in (out, plot, scorecard)
        )
        self._overwrite = overwrite

    def check(self, inputs: Sequence[object], has_differences: bool, resume: bool = False) -> None:
        """Refuse a file that cannot be written, or that would replace one of the `inputs`.

        `has_differences` says that the table will compare forecasts by lead, as a scorecard needs.
        With `resume`, the CSV file may exist already. If it does, the job has finished once, and
        the pictures that are there are kept, so that a requeued script passes.
        """
        if self._scorecard:
            is_same_file = self._plot and self._plot.resolve() == self._scorecard.resolve()
            if is_same_file or not has_differences:
                raise WeatherZooError(
                    "--scorecard needs --compare and its own file, and takes no --by-init."
                )
        if resume and not self._overwrite and self.csv and has_recipe(self.csv):
            self._plot, self._scorecard = map(_unless_drawn, (self._plot, self._scorecard))
        for picture in filter(None, (self._plot, self._scorecard)):
            from weatherzoo.plotting.pictures import check_picture

            check_picture(picture, self._overwrite, inputs)
        if self.csv:
            check_csv(self.csv, self._overwrite or resume, inputs)

    def write(self, table: pd.DataFrame) -> None:
        """Write the CSV file and the pictures that were asked for."""
        if self.csv:
            write_csv(table, self.csv)
        self.draw(table)

    def draw(self, table: pd.DataFrame) -> None:
        """Write only the pictures."""
        if self._plot:
            from weatherzoo.plotting.curves import plot_scores, plot_spectra

            plot = plot_spectra if "wavenumber" in table else plot_scores
            plot(table, self._plot, overwrite=self._overwrite)
        if self._scorecard:
            from weatherzoo.plotting.scorecards import plot_scorecard

            plot_scorecard(table, self._scorecard, overwrite=self._overwrite)


def _unless_drawn(picture: Path | None) -> Path | None:
    """Return the path of a picture that is still to be drawn, or None if it exists."""
    if picture and picture.is_file():
        log.info("%s exists, and is not drawn again.", picture)
        return None
    return picture
