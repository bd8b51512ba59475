"""The style of all pictures, and how they are checked and saved."""

import io
import logging
from collections.abc import Iterable
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from weatherzoo.arguments import local_path
from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.files import atomic_output, check_output

log = logging.getLogger(__name__)

STILL = (".png", ".pdf", ".svg")
DPI = 150
NOTEBOOK_DPI = 100

style = matplotlib.rc_context(
    {
        # Names and units come from users' files, so a $ in them must not start a formula.
        "text.parse_math": False,
        "text.usetex": False,
        "axes.formatter.use_mathtext": False,
        "figure.constrained_layout.use": True,
        "pdf.fonttype": 42,  # TrueType, since many journals refuse Type 3 fonts
    }
)


class Picture(Figure):
    """A Matplotlib figure that a notebook shows even if `pyplot` was never imported."""

    @style
    def _repr_png_(self) -> bytes:
        stream = io.BytesIO()
        self.savefig(stream, format="png", dpi=NOTEBOOK_DPI, bbox_inches="tight")
        return stream.getvalue()


def check_picture(
    path: Path, overwrite: bool, inputs: Iterable[object], formats: tuple[str, ...] = STILL
) -> None:
    """Refuse a picture's path if its suffix is unknown, or writing it would lose a file."""
    if path.suffix.lower() not in formats:
        raise WeatherZooError(f"The name {path} must end in one of {', '.join(formats)}.")
    check_output(path, overwrite, inputs)


def require_columns(table: pd.DataFrame, columns: Iterable[str], source: str) -> None:
    """Refuse a table that has no rows, or that is not what the function `source` returns."""
    if absent := [column for column in columns if column not in table]:
        raise WeatherZooError(f"The table lacks {', '.join(absent)}. Give the result of {source}.")
    if table.empty:
        raise WeatherZooError("The table has no rows to draw.")


def headline_fields(names: list[str], most: int, headlines: Iterable[str]) -> list[str]:
    """Choose at most `most` fields to draw: all if they fit, or else the `headlines` among them."""
    if len(names) <= most:
        return names
    shown = ([name for name in headlines if name in names] or names)[:most]
    log.info(
        "The picture shows %s, of %d fields. --variables chooses others.",
        *(", ".join(shown), len(names)),
    )
    return shown


@style
def save(figure: Figure, path: Path, dpi: float = DPI) -> None:
    """Write a figure to a path that has been checked. The file appears only when it is whole."""
    with atomic_output(path) as draft:
        figure.savefig(draft, dpi=dpi, bbox_inches="tight", pad_inches=0.12)


def deliver(figure: Figure, out: str | Path | None, overwrite: bool) -> Figure:
    """Check and write a plotting function's `out`, if one was given, and return the figure."""
    if out is not None:
        path = local_path(out)
        check_picture(path, overwrite, [])
        save(figure, path)
    return figure
