"""The `weatherzoo` command."""

import atexit
import gc
import logging
import pkgutil
import sys
from importlib import import_module
from typing import Annotated

import typer

from weatherzoo import WeatherZooError, __version__
from weatherzoo.cli import commands

# `--help` lists the commands in the order in which people first need them.
_ORDER = [
    *("demo", "models", "fetch", "inspect"),
    *("rollout", "point", "track", "score", "climatology"),
    *("train", "statistics", "export", "import_"),
]

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _add_commands() -> None:
    """Each module in `commands` holds a function `command`, or a `group` of subcommands."""
    found = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for name in sorted(found, key=[*_ORDER, *found].index):
        module = import_module(f"{commands.__name__}.{name}")
        if hasattr(module, "group"):
            app.add_typer(module.group, name=name)
        else:
            app.command(name.rstrip("_"))(module.command)


_add_commands()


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
