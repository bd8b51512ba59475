import logging
from pathlib import Path
from typing import Annotated

import typer

from weatherzoo.cli.options import Overwrite

log = logging.getLogger(__name__)


def command(
    data: Annotated[list[str], typer.Argument(help="A forecast, or files of analyses.")],
    start: Annotated[str, typer.Option(help="Where the cyclone is at first: LAT,LON.")],
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    time: Annotated[str | None, typer.Option(help="When it is there. Default: at first.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Follow a cyclone."""
    from weatherzoo.evaluation.cyclones import track

    tracks = track(data, start, time, out=out, overwrite=overwrite)
    log.info("Wrote %d positions to %s.", len(tracks), out)
