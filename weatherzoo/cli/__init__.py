"""The `weatherzoo` command."""

import atexit
import gc
import logging
import sys
from typing import Annotated

import typer

from weatherzoo import WeatherZooError, __version__
from weatherzoo.cli.commands import (
    climatology,
    demo,
    export,
    fetch,
    import_,
    inspect,
    plot,
    rollout,
    score,
    track,
    train,
)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (demo, fetch, inspect, train, rollout, score, climatology, track, export, import_):
    app.command(module.__name__.rpartition(".")[2].rstrip("_"))(module.command)
app.add_typer(plot.group, name="plot")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"weatherzoo {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Train, run and score Pangu-Weather and FengWu."""


class _Notices(logging.Handler):
    """Looks standard error up each time, because a progress bar redirects it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    # Searching torch's and xarray's objects for cycles, on import and at exit, takes a second.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    log = logging.getLogger("weatherzoo")
    log.handlers = [_Notices()]
    log.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="weatherzoo")
    except (WeatherZooError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
