"""The style of all pictures, and how they are checked and saved."""

import logging
from collections.abc import Iterable
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from weatherzoo.errors import WeatherZooError
from weatherzoo.runtime.files import atomic_output, check_output

log = logging.getLogger(__name__)

STILL = (".png", ".pdf", ".svg")
DPI = 150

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


def check_picture(
    path: Path, overwrite: bool, inputs: Iterable[object], formats: tuple[str, ...] = STILL
) -> None:
    if path.suffix.lower() not in formats:
        raise WeatherZooError(f"The name {path} must end in one of {', '.join(formats)}.")
    check_output(path, overwrite, inputs)


def headline_fields(names: list[str], most: int, headlines: Iterable[str]) -> list[str]:
    """Choose at most `most` fields to draw: all if they fit, or else the `headlines` among them."""
    if len(names) <= most:
        return names
    shown = ([name for name in headlines if name in names] or names)[:most]
    log.warning(
        "The picture shows %s, of %d fields. --variables chooses others.",
        *(", ".join(shown), len(names)),
    )
    return shown


@style
def save(figure: Figure, path: Path, dpi: float = DPI) -> None:
    with atomic_output(path) as draft:
        figure.savefig(draft, dpi=dpi, bbox_inches="tight", pad_inches=0.12)
