import logging
from pathlib import Path
from typing import Annotated

import typer

from weatherzoo.cli.options import Overwrite

log = logging.getLogger(__name__)


def command(
    data: Annotated[list[str], typer.Argument(help="A forecast, or files of analyses.")],
    at: Annotated[list[str], typer.Option(help="A place: LAT,LON. May be repeated.")],
    out: Annotated[Path, typer.Option(help="A .csv; or a .png, .pdf or .svg for a meteogram.")],
    init: Annotated[str | None, typer.Option(help="Only this initial time.")] = None,
    variables: Annotated[str | None, typer.Option(help="Only these, like t2m,z500.")] = None,
    levels: Annotated[str | None, typer.Option(help="Only these, like 500,850.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """The weather at places, as a table or a meteogram."""
    from weatherzoo.plotting.meteograms import point

    point(data, at, out=out, init=init, variables=variables, levels=levels, overwrite=overwrite)
    log.info("Wrote %s.", out)
