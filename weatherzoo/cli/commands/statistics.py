from pathlib import Path
from typing import Annotated

import typer

from weatherzoo.cli.commands.train import ConfigArgument, OptionalData, Overrides
from weatherzoo.cli.options import Overwrite


def command(
    config: ConfigArgument,
    out: Annotated[Path, typer.Option(metavar="FILE.nc", help="The file to write.")],
    data: OptionalData = None,
    overrides: Overrides = None,
    sample: Annotated[
        int | None,
        typer.Option(metavar="N", help="Read only N times, spread over the training period."),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Finish a pass that was interrupted, if there is one.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Measure a config's statistics once, so that training starts at once."""
    from weatherzoo.training.statistics_job import statistics

    statistics(
        config,
        data or [],
        out=out,
        settings=overrides or (),
        sample=sample,
        resume=resume,
        overwrite=overwrite,
    )
    print(out)
