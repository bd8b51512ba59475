"""The `weatherzoo` command.

Each command imports what it needs when it runs, so that `--help` waits for nothing.
"""

import atexit
import gc
import logging
import sys
from contextlib import suppress
from typing import Annotated

import typer

from weatherzoo import WeatherZooError, __version__
from weatherzoo.cli.data_commands import fetch, inspect
from weatherzoo.cli.evaluation_commands import climatology, point, score, track
from weatherzoo.cli.forecast_commands import assimilate, demo, rollout
from weatherzoo.cli.forms import checking_forms
from weatherzoo.cli.help import PlainCommand
from weatherzoo.cli.model_commands import doctor, export, import_, models
from weatherzoo.cli.out_of_memory import explain_out_of_memory
from weatherzoo.cli.plot_commands import group
from weatherzoo.cli.training_commands import statistics, train
from weatherzoo.errors import NoticeWording, command_line, without_secrets
from weatherzoo.runtime.signals import exit_on_signals

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


# `--help` lists the commands in the order in which people first need them.
for _command in (
    demo,
    doctor,
    models,
    fetch,
    inspect,
    rollout,
    point,
    track,
    score,
    climatology,
    assimilate,
    train,
    statistics,
    export,
    import_,
):
    if _command in (rollout, score, assimilate):
        _command = checking_forms(_command)
    app.command(_command.__name__.rstrip("_"), cls=PlainCommand)(_command)
app.add_typer(group, name="plot")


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
    """Prints log messages to standard error.

    It looks the stream up for each message, because a progress bar redirects it while it shows.
    """

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        with suppress(OSError):  # a closed terminal must not stop a run from saving
            print(prefix + record.getMessage(), file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit: with one message and status 2 if the user can put an error right."""
    # The garbage collector would spend a second on the many objects that importing torch and
    # xarray creates. So it runs less often, and skips them at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    log = logging.getLogger("weatherzoo")
    log.handlers = [NoticeWording(), _Notices()]
    log.setLevel(logging.INFO)
    command = next(iter(sys.argv[1:] if arguments is None else arguments), "")
    with command_line():
        try:
            with exit_on_signals(), explain_out_of_memory(command):
                app(arguments, prog_name="weatherzoo")
        except (WeatherZooError, OSError) as error:
            print(without_secrets(f"Error: {error}"), file=sys.stderr)
            sys.exit(2)
