import logging
from pathlib import Path
from typing import Annotated

import typer

from weatherzoo.cli.options import Data, Overwrite

log = logging.getLogger(__name__)


def command(
    data: Data,
    out: Annotated[Path, typer.Option(help="The .nc or .zarr file to write.")],
    time: Annotated[
        str | None, typer.Option(help="START/END: the training period. Default: all the data.")
    ] = None,
    variables: Annotated[str | None, typer.Option(help="Only these, like z,msl.")] = None,
    levels: Annotated[str | None, typer.Option(help="Only these, like 500,850.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Average a period, as the reference for ACC."""
    from weatherzoo.evaluation.climatology.averaging import climatology

    climatology(
        data, out, time=time, variables=variables, levels=levels, overwrite=overwrite, progress=True
    ).close()
    log.info("Wrote %s.", out)
