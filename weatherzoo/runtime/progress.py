"""Progress bars, on standard error."""

from importlib.util import find_spec

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

# In a notebook without ipywidgets, Rich's live display would warn at every update.
console = Console(
    stderr=True,
    markup=False,
    highlight=False,
    emoji=False,
    force_jupyter=None if find_spec("ipywidgets") else False,
)


def progress_bar(show: bool = True) -> Progress:
    """Make a progress bar, to be used as a context manager. Without `show` it draws nothing."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        console=console,
        disable=not show,
        redirect_stdout=False,
    )
