from pathlib import Path
from typing import Annotated

import typer

from weatherzoo.cli.options import Overwrite


def command(
    out: Annotated[Path, typer.Option(help="The folder to fill.")] = Path("demo"),
    overwrite: Overwrite = False,
) -> None:
    """Forecast real weather, then train, run, score and draw both models on synthetic data."""
    from weatherzoo.cli.demonstration import run_demo

    for summary in run_demo(out.expanduser(), overwrite):
        print(summary, flush=True)
